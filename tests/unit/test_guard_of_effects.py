"""Overwrites, throttles and disproved flags, each beside the nearest job that needs no rule."""

import pytest
from graphs import context, discard, function, keyed, line, report, sink, source
from test_guard import free

from pyflink_panda.core.graph import Udfs
from pyflink_panda.core.hints import Hints
from pyflink_panda.core.traits import CURRENT_KEY, Access, Batching, Effects, Traits
from pyflink_panda.guard.limits import Tie
from pyflink_panda.guard.order import order_into_overwrites
from pyflink_panda.guard.rules import limits_of

STOPPED = {"stopped": "was about to open a connection"}


@pytest.mark.parametrize(
    ("access", "seen", "is_held"),
    [
        (Access.WRITES, STOPPED, True),
        (Access.WRITES, {"harmless": True}, True),
        (Access.UNKNOWN, {}, True),
        (Access.NONE, STOPPED, True),
        (Access.UNKNOWN, {"harmless": True}, False),
        (Access.READS, STOPPED, False),
    ],
)
def test_order_is_kept_into_a_function_that_may_overwrite(access, seen, is_held):
    graph = line(
        source(),
        function("enrich"),
        function("store", traits=Traits(effects=Effects(access=access))),
        discard(),
    )
    assert ("enrich" not in free(context(graph, report("store", **seen)))) is is_held
    assert "enrich" in free(context(graph, report("store", **seen), order="any"))


def test_order_is_kept_into_a_function_that_appends_although_it_overwrites_nothing():
    journal = function("journal", traits=Traits(effects=Effects(access=Access.APPENDS)))
    known = context(line(source(), function("enrich"), journal, discard()), report("journal", **STOPPED))
    assert (free(known), list(order_into_overwrites(known))) == (set(), [])


def test_a_call_whose_answer_goes_nowhere_may_overwrite():
    graph = line(
        source(), function("enrich"), function("call", traits=Traits(effects=Effects(access=Access.READS)))
    )
    assert free(context(graph, report("call", **STOPPED))) == set()


def test_only_each_keys_order_is_kept_into_a_function_that_overwrites_under_its_key():
    store = keyed("store", traits=Traits(effects=Effects(Access.WRITES, writes_under=(CURRENT_KEY,))))
    assert free(context(line(source(), function("parse"), store))) == {"store"}


@pytest.mark.parametrize(
    ("sink_class", "is_held"),
    [("JdbcSink", True), ("KafkaSink", True), ("FileSink", False), ("PrintSinkFunction", False)],
)
def test_order_is_kept_into_a_sink_that_may_overwrite(sink_class, is_held):
    known = context(line(source(), function("a"), sink(sink_class=sink_class)))
    assert any(limit.operator == "a" for limit in order_into_overwrites(known)) is is_held


def test_a_logs_order_is_kept_into_an_effect_that_the_pilot_did_not_meet():
    rare = function("a", traits=Traits(effects=Effects(access=Access.APPENDS)))
    graph = line(source(origin="unknown"), rare, sink(hints=Hints(unordered=True)))
    assert free(context(graph, report("a", harmless=True))) == set()


def throttled(caller, **hints):
    pause = function("pause", traits=Traits(effects=Effects(throttles=True)), hints=hints)
    return context(line(source(), pause, function("call", traits=caller), discard()))


def test_a_throttle_stays_in_step_with_the_calls_behind_it():
    calls = Traits(effects=Effects(access=Access.READS, connects=True))
    assert free(throttled(calls)) == set()
    assert Tie("call", "pause", "a throttle and its calls stay in step", fused=True) in limits_of(
        throttled(calls)
    )
    assert free(throttled(Traits())) == free(throttled(calls, max_parallelism=4)) == {"pause", "call"}


@pytest.mark.parametrize(
    "traits", [Traits(reads_subtask=True), Traits(effects=Effects(acts_per_subtask=True))]
)
def test_work_for_each_subtask_pins_the_function_alone(traits):
    def job(**hints):
        return context(line(source(), function("a"), function("b", traits=traits, hints=hints), discard()))

    assert (free(job()), free(job(stateless=True))) == ({"a"}, {"a", "b"})


def test_what_open_prints_pins_a_function_only_beside_printed_records():
    header = function("a", traits=Traits(effects=Effects(prints_per_subtask=True)))
    ends = [sink(sink_class=name, hints=Hints(unordered=True)) for name in ("PrintSinkFunction", "FileSink")]
    assert [free(context(line(source(), header, end))) for end in ends] == [set(), {"a"}]


def test_a_function_that_looks_across_rows_stays_only_if_it_gets_batches():
    def job(batched):
        return line(
            source(),
            function(
                "a", traits=Traits(batching=Batching(looks_across_rows=True)), udfs=Udfs(batched=batched)
            ),
            discard(),
        )

    assert (free(context(job(True))), free(context(job(False)))) == (set(), {"a"})


def flags(known):
    return {flag for limit in limits_of(known) for flag in limit.override_flags}


def test_no_flag_is_offered_that_the_pilot_has_shown_to_be_untrue():
    ordered = line(source(), function("a"), keyed("alert"), discard())
    assert flags(context(ordered)) == {"--panda-hint alert.unordered=true"}
    assert flags(context(ordered, report("alert", needs_order=True))) == set()
    assert flags(context(ordered, report("a", **STOPPED))) == {"--panda-hint a.unordered=true"}
    cached = line(source(), function("a"), function("memo", traits=Traits(state=("self.cache",))), discard())
    assert flags(context(cached)) == {"--panda-hint memo.stateless=true"}
    assert flags(context(cached, report("memo", copies_differ=True))) == set()
    journal = function("journal", traits=Traits(state=("self.file",), effects=Effects(Access.APPENDS)))
    assert flags(context(line(source(), journal, discard()))) == set()
