"""What a function sets for its thread or process, each case beside a safe twin."""

import atexit
import calendar
import contextvars
import decimal
import functools
import locale
import logging
import os
import sys
import threading
import time
import warnings
from decimal import getcontext

import numpy as np
import pytest
from graphs import context, discard, function, keyed, line, source
from test_guard import free, keeps_workers
from test_guard_of_effects import flags

from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.guard.limits import Tie
from pyflink_panda.guard.rules import limits_of

LOG, LOCAL, TENANT = logging.getLogger("ambient"), threading.local(), contextvars.ContextVar("tenant")


def passes_on(record):
    return record


def opened_by(code):
    return read_traits([passes_on], [code])


def adds_a_handler():
    log = logging.getLogger("alerts")
    log.addHandler(logging.StreamHandler(sys.stdout))


def adds_the_first_handler():
    if not LOG.handlers:
        LOG.addHandler(logging.StreamHandler())


def returns_if_it_has_handlers():
    if LOG.hasHandlers():
        return
    LOG.addHandler(logging.StreamHandler())


def replaces_the_handlers():
    log = logging.getLogger("alerts")
    log.handlers.clear()
    log.addHandler(logging.StreamHandler())


REPEATED = [
    adds_a_handler,
    lambda: LOG.addFilter(len),
    lambda: logging.getLogger().handlers.append(logging.StreamHandler()),
    lambda: atexit.register(print, "done"),
    eval("lambda: LOG.addHandler(logging.StreamHandler())"),
]
IDEMPOTENT = [
    adds_the_first_handler,
    returns_if_it_has_handlers,
    replaces_the_handlers,
    lambda: logging.basicConfig(level=logging.INFO),
    lambda: LOG.setLevel(logging.INFO),
    lambda: LOG.addHandler(logging.NullHandler()),
    lambda: warnings.simplefilter("ignore"),
]


@pytest.mark.parametrize("code", REPEATED + IDEMPOTENT)
def test_a_function_that_adds_to_a_registry_is_not_copied(code):
    job = context(line(source(), function("a"), function("b", traits=opened_by(code)), discard()))
    assert free(job) == ({"a"} if code in REPEATED else {"a", "b"})
    assert not keeps_workers(job)
    assert flags(job) == set()


def rounds_half_up():
    decimal.getcontext().rounding = decimal.ROUND_HALF_UP


def traps_through_a_variable():
    current = getcontext()
    current.traps[decimal.Inexact] = True


def names_the_tenant():
    LOCAL.tenant = "a"


def sets_the_region():
    os.environ["REGION"] = "eu"


def sets_the_locale():
    locale.setlocale(locale.LC_ALL, "de_DE")


def yields_in_a_context():
    with decimal.localcontext(prec=3):
        yield 1


def computes_in_a_context():
    with decimal.localcontext() as own, np.errstate(all="raise"):
        own.prec = 3
        decimal.getcontext().rounding = decimal.ROUND_UP
        third = decimal.Decimal(1) / 3
    yield third


def divides(amount):
    return amount / 3


def waits(record):
    time.sleep(1)


def is_kept_fused(setter, other, is_behind=True):
    pair = [function("sets", traits=opened_by(setter)), function("other", traits=read_traits([other]))]
    limits = limits_of(context(line(source(), *(pair if is_behind else pair[::-1]), discard())))
    return any(isinstance(limit, Tie) and limit.fused for limit in limits)


@pytest.mark.parametrize(
    ("setter", "feels", "cannot_feel"),
    [
        (rounds_half_up, divides, passes_on),
        (traps_through_a_variable, divides, passes_on),
        (yields_in_a_context, divides, passes_on),
        (lambda: np.seterr(all="raise"), divides, passes_on),
        (names_the_tenant, lambda _: LOCAL.tenant, divides),
        (lambda: TENANT.set("a"), lambda _: TENANT.get(), divides),
        (sets_the_region, lambda _: os.getenv("REGION"), waits),
        (sets_the_locale, lambda day: day.strftime("%A"), divides),
        (adds_the_first_handler, lambda record: LOG.info(record), waits),
    ],
)
def test_functions_stay_fused_with_one_whose_setting_they_could_feel(setter, feels, cannot_feel):
    assert is_kept_fused(setter, feels)
    assert is_kept_fused(setter, feels, is_behind=False)
    assert not is_kept_fused(setter, cannot_feel)


def test_a_setting_inside_a_with_is_felt_by_nobody():
    assert not is_kept_fused(computes_in_a_context, divides)


def test_functions_between_the_two_stay_fused_and_all_scale_together():
    first, last = (
        function("a", traits=opened_by(rounds_half_up)),
        function("c", traits=read_traits([divides])),
    )
    job = context(line(source(), first, function("b"), last, discard()))
    assert {x.operator for x in limits_of(job) if isinstance(x, Tie) and x.fused} == {"b", "c"}
    assert free(job) == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("setter", "other", "stays"),
    [
        (adds_the_first_handler, lambda record: LOG.info(record), True),
        (sets_the_locale, lambda day: day.strftime("%A"), True),
        (adds_the_first_handler, lambda record: logging.getLogger("ambient.child").info(record), True),
        (adds_the_first_handler, lambda record: logging.getLogger(f"a{record}").info(record), True),
        (adds_the_first_handler, lambda record: logging.getLogger("other").info(record), False),
        (adds_the_first_handler, lambda record: adds_the_first_handler() or LOG.info(record), False),
        (adds_the_first_handler, waits, False),
        (lambda: warnings.simplefilter("error"), lambda record: np.log(record), True),
        (lambda: warnings.simplefilter("ignore"), lambda record: np.log(record), False),
        (rounds_half_up, divides, False),
    ],
)
def test_a_setting_of_the_process_keeps_those_that_feel_it_in_the_script(setter, other, stays):
    pair = function("sets", traits=opened_by(setter)), keyed("other", traits=read_traits([other]))
    assert keeps_workers(context(line(source(), *pair, discard()))) is stays


def widens_on_a_large_amount(amount):
    if amount > 10**9:
        decimal.getcontext().prec = 50


def always_widens(amount):
    decimal.getcontext().prec = 50


def takes_the_records_locale(record):
    locale.setlocale(locale.LC_ALL, record["locale"])


def test_a_setting_that_depends_on_the_records_is_state():
    cases = widens_on_a_large_amount, takes_the_records_locale, always_widens
    found = [[label for label in read_traits([each]).state if "settings" in label] for each in cases]
    assert found == [["the settings of decimal"], ["the settings of locale"], []]


@functools.cache
def label(price):
    return str(price)


def counts_on_its_thread(record):
    if record == 1000:
        thread = threading.current_thread()
        thread.count = getattr(thread, "count", 0) + 1


def moves_the_week(record):
    if record == 1000:
        calendar.setfirstweekday(calendar.firstweekday() + 1)


def moves_the_week_past_a_guard(record):
    if record != 1000:
        return
    calendar.setfirstweekday(6)


@pytest.mark.parametrize(
    ("code", "is_state"),
    [
        (counts_on_its_thread, True),
        (lambda record: threading.current_thread().name, False),
        (moves_the_week, True),
        (moves_the_week_past_a_guard, True),
        (lambda record: record == 1000 and calendar.setfirstweekday(6), True),
        (lambda record: calendar.firstweekday(), False),
        (lambda record: LOG.setLevel(LOG.level + 1), True),
        (lambda record: LOG.info(record, LOG.level), False),
        (lambda record: getcontext().flags[decimal.Inexact], True),
        (lambda record: label(decimal.Decimal(record)), True),
        (lambda record: label(record), False),
    ],
)
def test_what_the_standard_library_remembers_of_a_rare_record_is_state(code, is_state):
    assert bool(read_traits([code]).state) is is_state
