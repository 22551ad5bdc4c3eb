"""Which functions are fanned out in order, and what the plan says. Each limit beside its safe twin."""

from dataclasses import replace

import pytest
from graphs import (
    HOST,
    ORIGINS,
    context,
    discard,
    function,
    keyed,
    line,
    planned,
    report,
    sink,
    source,
    topic,
    unaligned,
)

from jax_model.workload import Kind, Partitioning, Workers
from pyflink_panda.core.graph import Checkpoints, Operator, Relation, Udfs
from pyflink_panda.core.source import Source
from pyflink_panda.core.traits import Access, Batching, Effects, HazardKind, ThreadHazard, Traits
from pyflink_panda.explain.summary import summary
from pyflink_panda.guard.overrides import overrides_of
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.solve.problem_building import build_problem

COMPUTES = report("score", 0.002)
SERIAL = Traits(state=("self.seen",))
UNPROVEN = ThreadHazard(HazardKind.UNPROVEN, "its copies share CLIENT")


def job(*reports, before=(), after=(), graph=None, options=None, **fields):
    """A pure-Python function in front of keyed state, all at parallelism 1."""
    steps = (*before, function("score", **fields), *after, keyed("ledger"))
    return context(
        line(source(), *steps, sink(), **graph or {}), COMPUTES, *reports, **options or {"slots": 4}
    )


def fannable(known):
    """The most subtasks of each function that may be fanned out."""
    problem = build_problem(known, limits_of(known), HOST)
    return {
        known.graph.operators[at].id: choice.most
        for choice in problem.choices
        for at in choice.stages
        if at in problem.fannable
    }


def test_a_function_that_computes_is_fanned_out_over_the_cores_and_keeps_the_whole_order():
    graph = line(source(), function("score"), function("text", serves="score"), sink())
    plan = planned(context(graph, COMPUTES, slots=4))
    layout = plan.layout
    assert (layout.parallelism, layout.fanned_out, layout.threads) == ((1, 4, 1, 1), (1,), ())
    assert layout.workers is not Workers.LOOPBACK
    assert plan.forecast.throughput.value > 3 * plan.forecast.throughput_as_written
    assert plan.rows[1].reason == "holds the GIL for 2 ms a record; fanned out, and put back in order"
    assert "Order" not in dict(summary(plan))


@pytest.mark.parametrize(
    ("traits", "is_fanned_out"), [(Traits(), False), (Traits(thread_hazards=(UNPROVEN,)), True)]
)
def test_in_loopback_only_a_function_that_may_have_no_threads_is_fanned_out(traits, is_fanned_out):
    graph = line(source(), function("score", traits=traits), keyed("ledger"), sink())
    known = context(graph, report("score", 0.01, cpu=0.0005), slots=4)
    problem = build_problem(known, limits_of(known), HOST)

    def fanned_out(workers):
        return problem.uniform(replace(problem.start, workers=workers), 4).fanned_out

    assert bool(fanned_out(Workers.LOOPBACK)) is is_fanned_out
    assert fanned_out(Workers.PER_SLOT)


def test_there_is_no_fan_out_where_plain_subtasks_will_do():
    unseen = context(line(source(), function("score"), discard()), COMPUTES)
    partitioned = context(line(topic(), function("score"), keyed("ledger"), sink()), COMPUTES)
    assert fannable(job(options={"order": "any"})) == fannable(unseen) == fannable(partitioned) == {}


def test_a_topic_of_one_partition_and_strict_order_leave_it_open():
    single = context(line(topic(1), function("score"), keyed("ledger"), sink()), COMPUTES, slots=4)
    assert fannable(single) == fannable(job(options={"order": "strict", "slots": 4})) == {"score": 4}


@pytest.mark.parametrize("seconds", [25e-6, 50e-6, 80e-6])
def test_a_function_of_some_tens_of_microseconds_is_fanned_out(seconds):
    plan = planned(context(line(source(), function("score"), sink()), report("score", seconds), slots=2))
    assert plan.layout.fanned_out == (1,)
    assert plan.forecast.throughput.value > 1.3 * plan.forecast.throughput_as_written


@pytest.mark.parametrize("with_large_records", ["parse", "score"])
def test_large_records_are_dealt_out_only_for_a_function_that_takes_longer(with_large_records):
    def offered(seconds):
        costs = {"parse": 5e-6, "score": seconds}
        reports = [report(x, costs[x], output_bytes=40_000 * (x == with_large_records)) for x in costs]
        return "score" in fannable(job(*reports, before=[function("parse")]))

    assert (offered(80e-6), offered(120e-6)) == (False, True)


def test_a_cheap_function_is_fanned_out_only_beside_a_costly_one():
    assert fannable(job(report("score", 2e-5))) == {}
    assert set(fannable(job(before=[function("parse")], after=[function("tag")]))) == {
        "parse",
        "score",
        "tag",
    }


@pytest.mark.parametrize(
    ("cost", "fields", "is_fannable"),
    [
        ({"wall": 0.02, "cpu": 1e-5}, {}, False),
        ({"wall": 0.02, "cpu": 1e-5}, {"hints": {"threads": 1}}, True),
        ({"wall": 0.02, "cpu": 1e-5}, {"traits": Traits(thread_hazards=(UNPROVEN,))}, True),
        ({"wall": 0.02, "cpu": 1e-5}, {"hints": {"max_parallelism": 1000}}, True),
        ({"wall": 0.02, "cpu": 2e-3}, {}, True),
        ({"wall": 0.02, "gil": 1e-5}, {}, True),
    ],
    ids=["waits", "hinted", "not thread-safe", "needs more", "also computes", "needs cores"],
)
def test_a_function_that_waits_is_fanned_out_only_if_threads_do_not_suffice(cost, fields, is_fannable):
    assert bool(fannable(job(report("score", **cost), **fields))) is is_fannable


HELD = {
    "state": {"traits": SERIAL},
    "reads its subtask": {"traits": Traits(reads_subtask=True)},
    "prints": {"traits": Traits(effects=Effects(prints_per_record=True))},
    "appends": {"traits": Traits(effects=Effects(Access.APPENDS))},
    "writes": {"traits": Traits(effects=Effects(Access.WRITES))},
    "writes from threads": {"traits": Traits(effects=Effects(Access.WRITES)), "hints": {"threads": 4}},
    "pinned by the job": {"pinned_by_user": True},
    "pinned, with threads": {"pinned_by_user": True, "hints": {"threads": 4}},
    "non-parallel": {"max_parallelism": 1},
    "hinted to one copy": {"hints": {"max_parallelism": 1}},
    "keyed": {"keyed": True},
    "two inputs": {"kind": Kind.CO_PROCESS},
    "a table aggregate": {"kind": Kind.PROCESS, "relation": Relation()},
    "batch mode": {"graph": {"batch": True}},
    "gets broadcasts": {"graph": {"partitioning": {"score": Partitioning.BROADCAST}}},
    "behind rescale": {"graph": {"partitioning": {"score": Partitioning.RESCALE}}},
}


@pytest.mark.parametrize("fields", HELD.values(), ids=HELD)
def test_these_are_not_fanned_out(fields):
    assert fannable(job(**fields)) == {}


@pytest.mark.parametrize(
    "fields",
    [
        *({"kind": kind} for kind in (Kind.MAP, Kind.FILTER, Kind.FLAT_MAP, Kind.PROCESS)),
        {"traits": Traits(effects=Effects(Access.READS, connects=True))},
        {"traits": SERIAL, "hints": {"stateless": True}},
        {"relation": Relation(), "udfs": Udfs(batched=True)},
        {"before": [function("count", traits=SERIAL)]},
        {"before": [Operator("sums", "sums", Kind.PROCESS, relation=Relation(updates=True))]},
        {"after": [Operator("marks", "marks", Kind.WATERMARKS)]},
        {"after": [function("save", traits=Traits(effects=Effects(Access.WRITES)))]},
        {"graph": {"partitioning": {"score": Partitioning.FORWARD}}},
        {"graph": {"checkpoints": Checkpoints(1, 600)}},
    ],
)
def test_these_are(fields):
    assert fannable(job(**fields)) == {"score": 4}


@pytest.mark.parametrize("fields", [{"max_parallelism": 3}, {"hints": {"max_parallelism": 3}}])
def test_a_cap_counts_the_real_subtasks(fields):
    assert fannable(job(**fields)) == {"score": 3}


def test_functions_that_must_stay_fused_are_fanned_out_together_or_not_at_all():
    lazy = Traits(emits_unpicklables=True)
    known = job(traits=lazy, after=[function("drain")])
    assert (1, 2) in [each.stages for each in build_problem(known, limits_of(known), HOST).choices]
    assert fannable(known) == {"score": 4, "drain": 4}
    assert fannable(job(traits=lazy, after=[function("drain", traits=SERIAL)])) == {}


@pytest.mark.parametrize(
    ("known", "reason"),
    [
        (replace(job(), graph=unaligned(job().graph)), "the job's checkpoints are unaligned"),
        (job(graph={"batch": True}), "the job runs in batch mode"),
        (job(**HELD["prints"]), "what it prints keeps its order"),
        (job(**HELD["writes"]), "it may write, and its writes keep their order"),
        (
            job(traits=Traits(emits_unpicklables=True), after=[function("drain", traits=SERIAL)]),
            "the output of score may not survive pickling",
        ),
    ],
    ids=["unaligned", "batch", "prints", "writes", "tied"],
)
def test_where_it_cannot_hold_the_plan_says_why(known, reason):
    plan = planned(replace(known, options=known.options._replace(slots=2)))
    assert (plan.layout.fanned_out, plan.rows[1].after) == ((), 1)
    assert plan.rows[1].reason.endswith(f"; not fanned out: {reason}")


def test_a_ban_on_a_fan_out_does_not_hide_the_flag_that_would_end_it():
    across_rows = function(
        "rank", traits=Traits(batching=Batching(looks_across_rows=True)), udfs=Udfs(batched=True)
    )
    known = context(line(source(), function("score"), across_rows, sink()), COMPUTES, slots=4)
    assert fannable(known) == {}
    assert ("--panda-hint rank.stateless=true",) in [x.flags for x in overrides_of(known, limits_of(known))]


@pytest.mark.parametrize(
    ("splits", "sink_class", "is_fanned_out"),
    [((1.0,), "FileSink", True), ((0.5, 0.5), "FileSink", False), ((1.0,), "PrintSinkFunction", False)],
)
def test_a_wide_chain_that_reads_one_file_goes_to_one_around_a_fan_out(splits, sink_class, is_fanned_out):
    files = Operator("source", "source", Kind.SOURCE, 4, source=Source(ORIGINS["files"], splits=splits))
    graph = line(files, function("score", parallelism=4), sink(sink_class=sink_class, parallelism=4))
    layout = planned(context(graph, COMPUTES)).layout
    assert (layout.parallelism, layout.fanned_out) == (
        ((1, 4, 1), (1,)) if is_fanned_out else ((4, 4, 4), ())
    )
