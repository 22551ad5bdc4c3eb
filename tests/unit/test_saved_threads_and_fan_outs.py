"""Saved plans with threads and ordered fan-outs: applied as made, edited by hand, and under other hints."""

import functools
import json
from dataclasses import replace

import pytest
from graphs import context, function, keyed, line, planned, report, sink, source
from outputs import replay, save_plan
from test_replay import edit

from pyflink_panda.core.concurrency import RampEnd, ServiceLimit
from pyflink_panda.core.options import Options
from pyflink_panda.core.traits import Access, Effects, Traits
from pyflink_panda.errors import OptionError, TuningError

WAITS, COMPUTES = report("lookup", 0.02, cpu=1e-5), report("score", 0.002)
READS = Traits(effects=Effects(Access.READS, connects=True))


def job(lookup=None, ledger=None, **fields):
    steps = function("lookup", **{"traits": READS} | (lookup or {})), function("score")
    text = function("text", serves="score")
    return line(source(), *steps, text, keyed("ledger", **ledger or {}), sink(), **fields)


@functools.cache
def with_both():
    return planned(context(job(), WAITS, COMPUTES, slots=2))


@pytest.fixture
def path(tmp_path):
    save_plan(tmp_path / "plan.json", None, with_both())
    return tmp_path / "plan.json"


def applied(path, graph=None, **options):
    return replay(path, graph or job(), Options(**options), None)


def test_both_levers_come_back_from_a_file_of_format_2(path):
    layout = with_both().layout
    assert layout.threads_of(1) > 1
    assert (2 in layout.fanned_out, layout.parallelism[2:4]) == (True, (2, 1))
    assert json.loads(path.read_text())["format"] == 2
    assert applied(path).layout == applied(path, order="strict").layout == layout
    (said,) = applied(path).lines
    assert f"score fanned out in order, lookup in {layout.threads_of(1)} threads" in said


def test_a_plan_with_neither_is_of_format_1_and_says_if_keys_interleave_differently(path):
    graph = line(source(), keyed("ledger"), sink())
    save_plan(path, None, planned(context(graph, report("ledger", 0.002), slots=2)))
    assert json.loads(path.read_text())["format"] == 1
    assert applied(path, graph).lines[1].startswith("the order is kept for each key, but the keys interleave")
    with pytest.raises(TuningError, match="keeps the order into sink"):
        applied(path, graph, order="strict")


def test_a_cache_that_may_be_state_counts_unless_the_plans_pilot_cleared_it(tmp_path):
    graph = line(source(), function("score", traits=Traits(state_by_type=("the cache of rate",))), sink())
    save_plan(path := tmp_path / "plan.json", None, planned(context(graph, COMPUTES, slots=2)))
    assert applied(path, graph).layout.parallelism[1] == 2
    edit(path, "score", pilot={"encodes": True})  # As release 0.1.0 wrote it.
    with pytest.raises(TuningError, match=r"keeps state in the cache of rate.*Make a new plan"):
        applied(path, graph)


def test_a_safe_edit_is_applied(path):
    edit(path, "lookup", threads=5)
    edit(path, "score", parallelism=3)
    layout = applied(path).layout
    assert (layout.threads, layout.parallelism[2:4], 2 in layout.fanned_out) == (((1, 5),), (3, 1), True)


def test_a_function_that_is_only_widened_is_fanned_out_if_its_order_must_be_kept(path):
    edit(path, "score", ordered_fan_out=False)
    assert 2 in applied(path).layout.fanned_out
    assert 2 not in applied(path, order="any").layout.fanned_out


@pytest.mark.parametrize(
    ("operator", "fields", "cause"),
    [
        ("ledger", {"threads": 4}, "ledger: a keyed function has one thread"),
        ("sink", {"threads": 4}, "sink: this kind of operator has one thread"),
        ("ledger", {"parallelism": 2, "ordered_fan_out": True}, "ledger: it is keyed"),
        (
            "sink",
            {"parallelism": 2, "ordered_fan_out": True},
            "sink: only a Python function can be fanned out",
        ),
    ],
)
def test_an_edit_that_cannot_be_applied_is_refused_with_its_cause(path, operator, fields, cause):
    edit(path, operator, **fields)
    with pytest.raises(TuningError, match=cause):
        applied(path)


@pytest.mark.parametrize("threads", [0, 257, "many"])
def test_a_bad_number_of_threads_is_refused(path, threads):
    edit(path, "lookup", threads=threads)
    with pytest.raises(OptionError, match=r"operators\[1\]: threads"):
        applied(path)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (job({"traits": Traits(effects=Effects(Access.WRITES))}), r"lookup: it may write.*lookup\.unordered"),
        (job({"traits": Traits(state=("self.seen",))}), r"lookup: keeps state in self\.seen"),
        (job({"hints": {"max_parallelism": 2}}), "lookup: a hint allows 2 at most"),
        (job(batch=True), "score: the job runs in batch mode"),
    ],
)
def test_the_guard_checks_both_against_the_job_as_it_is_now(path, graph, cause):
    with pytest.raises(TuningError, match=cause):
        applied(path, graph)


def test_a_function_that_the_pilot_stopped_for_an_effect_gets_no_threads_by_an_edit(path):
    graph = job({"traits": Traits(), "hints": {"wait": 0.02}})
    save_plan(path, None, planned(context(graph, report("lookup", stopped="was about to write"), slots=1)))
    assert applied(path, graph).layout.threads == ()
    edit(path, "lookup", threads=8)
    with pytest.raises(TuningError, match="lookup: it may write"):
        applied(path, graph)


@pytest.mark.parametrize("threads", [1, 7])
def test_a_hint_outranks_the_file(path, threads):
    assert applied(path, job({"hints": {"threads": threads}})).layout.threads_of(1) == threads


@pytest.mark.parametrize(
    ("graph", "service", "threads", "reason"),
    [
        (job({"hints": {"threads": 8, "max_parallelism": 3}}), None, 3, "a hint allows 3 at most"),
        (job({"hints": {"threads": 8}, "traits": Traits(state=("n",))}), None, 1, "keeps state in n"),
        (
            job({"hints": {"threads": 1}}, {"hints": {"threads": 8}}),
            None,
            1,
            "a keyed function has one thread",
        ),
        (
            job({"hints": {"threads": 8}}),
            ServiceLimit(4, 200, RampEnd.ERRORS, errors_at=6),
            4,
            "its service gave errors at 6 calls at once",
        ),
    ],
    ids=["cap", "state", "keyed", "errors"],
)
def test_a_hint_that_the_plan_could_not_follow_is_not_followed_when_it_is_applied(
    path, graph, service, threads, reason
):
    plan = planned(context(graph, replace(WAITS, service=service), slots=1))
    save_plan(path, None, plan)
    assert plan.layout.threads_of(1) == threads
    assert applied(path, graph).layout == plan.layout
    assert applied(path, graph).lines[-1].endswith(f"does not get the 8 threads of its hint: {reason}")
