"""What is state only for some types of values, and so counts until the pilot has seen the types."""

import datetime
import functools
from urllib.parse import urlsplit

import pytest
from graphs import context, discard, function, line, report, source

from pyflink_panda.analysis.code.reach import reach
from pyflink_panda.analysis.state.caches import caches_that_may_confuse
from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.core.graph import Udfs
from pyflink_panda.guard.functions import state_of

NOON = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.timezone.utc)
NOON_IN_PARIS = NOON.astimezone(datetime.timezone(datetime.timedelta(hours=1)))


def shown(*arguments):
    return str(arguments)


def is_held_after(cache, *calls):
    for arguments in calls:
        cache(*arguments)
    return bool(list(caches_that_may_confuse(reach([lambda record: cache(record)]))))


@pytest.mark.parametrize(
    ("first", "equal", "typed"),
    [
        ((1, "kg"), (1.0, "kg"), False),
        ((1.0,), (True,), False),
        ((0.0,), (-0.0,), True),
        (((1, 2),), ((1.0, 2),), True),
        ((NOON,), (NOON_IN_PARIS,), True),
    ],
)
def test_a_cache_is_held_if_an_equal_argument_could_get_another_ones_result(first, equal, typed):
    cache = functools.lru_cache(typed=typed)(shown)
    assert is_held_after(cache, first)
    assert cache(*equal) != shown(*equal)


@pytest.mark.parametrize(
    ("arguments", "typed"),
    [((1,), False), (("a",), False), ((object(), "a", None, NOON.date()), False), ((1, "kg"), True)],
)
def test_a_cache_of_texts_or_of_one_integer_is_no_state(arguments, typed):
    assert not is_held_after(functools.lru_cache(typed=typed)(shown), arguments)


def test_a_cache_that_no_record_reached_is_held_unless_it_takes_no_argument():
    assert is_held_after(functools.cache(shown))
    assert not is_held_after(functools.cache(lambda: "a model"))


def test_a_librarys_own_cache_is_left_to_the_library():
    assert not list(caches_that_may_confuse(reach([lambda record: urlsplit(record)])))


CACHED = functools.cache(shown)


@pytest.mark.parametrize(
    ("code", "is_batched", "is_held"),
    [
        (lambda record: CACHED(record), False, True),
        (lambda record: shown(record), False, False),
        (lambda due: due.astype(str), True, True),
        (lambda rows: rows.apply(abs), True, True),
        (lambda due: due.dt.strftime("%F"), True, False),
        (lambda record: record.astype(str), False, False),
    ],
)
def test_it_counts_as_state_until_the_pilot_has_run_the_function(code, is_batched, is_held):
    operator = function("f", traits=read_traits([code]), udfs=Udfs(batched=is_batched), hints={"cost": 0.01})
    graph = line(source(), operator, discard())
    unseen = context(graph, piloted=False), context(graph, report("f", records=0))
    stopped = context(graph, report("f", stopped="was about to connect"))
    assert [bool(state_of(each, operator)) for each in (*unseen, stopped)] == [is_held] * 3
    assert not state_of(context(graph), operator)
