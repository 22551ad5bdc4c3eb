"""Which of the JVM's operators are timed, what their readings come to, and what a plan makes of that."""

from dataclasses import replace

import pytest
from graphs import HOST, discard, function, line, planned, source, topic

from jax_model.analytical.model import AnalyticalModel
from jax_model.gnn.model import LearnedModel
from jax_model.weights import shipped_weights
from jax_model.workload import Cost, Host, Kind
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import Operator, Relation
from pyflink_panda.core.options import Options
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.profile.jvm_costs import (
    JvmCost,
    JvmReading,
    OperatorReading,
    costs_from,
    is_still_compiling,
    operators_to_time,
    with_misses_told_apart,
)
from pyflink_panda.profile.workload import workload_of
from pyflink_panda.solve.problem_building import build_problem
from pyflink_panda.solve.search import best_layout

SUMS = Operator("sums", "sums", Kind.PROCESS, keyed=True, relation=Relation())
CALC = Operator("calc", "calc", Kind.MAP, relation=Relation())
UDF = function("udf", relation=Relation())


def job(*steps, records=4_000_000, **fields):
    return line(source(origin="files", records=records, relation=Relation()), *steps, discard(), **fields)


@pytest.mark.parametrize(
    ("graph", "options", "timed"),
    [
        (job(CALC), {}, ["source", "calc"]),
        (job(SUMS, UDF, CALC), {}, ["source", "sums"]),
        (job(CALC, UDF, SUMS), {}, []),
        (job(SUMS, records=None), {}, ["source", "sums"]),
        (job(SUMS, records=5000), {}, []),
        (job(SUMS, batch=True), {}, ["source", "sums"]),
        (job(SUMS), {"pilot": "off"}, []),
        (line(replace(topic(has_a_history=True), relation=Relation()), SUMS), {}, ["topic", "sums"]),
        (line(replace(topic(), relation=Relation()), SUMS), {}, []),
        (line(source(origin="unknown", relation=Relation()), SUMS), {}, []),
    ],
)
def test_sql_is_timed_where_it_may_matter_and_has_records_enough(graph, options, timed):
    assert [operator.id for operator in operators_to_time(graph, Options(**options))] == timed


def test_sql_behind_a_udf_is_timed_if_its_results_are_replayed():
    timed = operators_to_time(job(CALC, UDF, SUMS), Options(), replayed=["udf"])
    assert [operator.id for operator in timed] == ["source", "calc", "udf", "sums"]


def readings(microseconds_by_period, background=0.0):
    """Made up: each step has 10,000 records. The source takes 1 and 2 microseconds in its two threads."""
    taken, spent = [], 0.0
    for step, microseconds in enumerate([0, 0, *(each for each in microseconds_by_period for _ in range(3))]):
        records, spent = 10_000 * step, spent + microseconds / 100
        operators = {
            "source": OperatorReading(0, records, {"task": step / 100, "fetcher": step / 50}),
            "sums": OperatorReading(records, 2 * records, {"keyed": spent}),
            "calc": OperatorReading(2 * records, records // 2, {"keyed": spent}),
        }
        taken.append(JvmReading(operators, (spent + 3 * step / 100) * (1 + background)))
    return taken


def test_a_chain_is_charged_its_last_period_and_not_its_warming_up():
    costs = costs_from(job(SUMS, CALC), readings([90, 4, 5, 6], background=0.5))
    figures = {
        at: (1e6 * x.cost.wall_seconds, 1e6 * x.cost.cpu_seconds, x.selectivity, x.growth)
        for at, x in costs.items()
    }
    assert figures == {
        "source": pytest.approx((2, 4.5, 1, 1)),
        "sums": pytest.approx((6, 9, 2, 1.5)),
        "calc": (0, 0, 0.25, 1),
        "sink": (0, 0, 0, 1),
    }


def test_a_run_that_ends_at_once_gives_no_costs():
    assert costs_from(job(SUMS, CALC), readings([5])[:3]) == costs_from(job(SUMS, CALC), []) == {}


def timed(graph, growth=1.0, **options):
    costs = {
        "source": JvmCost(Cost(1e-6, 1e-6), 1, 500_000, 1),
        "sums": JvmCost(Cost(2e-5, 2e-5), 1, 500_000, growth),
    }
    return PlanningContext(
        graph, assemble(graph, {}, costs | {"sink": JvmCost(Cost(), 0, 0, 1)}), Options(**options)
    )


def test_the_prediction_is_the_timed_cost_and_growth_widens_its_interval():
    def predicted(records, growth):
        known = timed(job(SUMS, records=records), growth)
        workload = workload_of(known.graph, known.profile)
        return LearnedModel(shipped_weights()).predict(workload, [known.graph.as_written], HOST)[0]

    whole, part, growing = predicted(500_000, 1.3), predicted(4_000_000, 1), predicted(4_000_000, 1.3)
    assert [each.throughput for each in (whole, part, growing)] == pytest.approx([50_000] * 3)
    assert 1.25 < whole.spread < part.spread < growing.spread


def test_the_plan_says_how_the_cost_grew():
    reason = planned(timed(job(SUMS), growth=1.5)).rows[1].reason
    assert reason.startswith(
        "its chain takes 20 us a record in the JVM, which grew 1.5 times over 500,000 records"
    )


class FondOfSubtasks(AnalyticalModel):
    """Sees a gain of half a percent in each slot, as a network may far outside its training."""

    def predict(self, workload, layouts, hardware):
        plain = super().predict(workload, layouts, hardware)
        return [
            replace(each, throughput=each.throughput * 1.005**layout.slots)
            for each, layout in zip(plain, layouts, strict=True)
        ]


@pytest.mark.parametrize(("sums_seconds", "slots"), [(2e-6, 1), (6e-5, 3)])
def test_a_goal_out_of_reach_takes_no_slots_that_bring_nothing(sums_seconds, slots):
    """A source of one split is the limit, once the aggregate has subtasks enough."""
    graph, seconds = job(SUMS), {"source": 2.2e-5, "sums": sums_seconds, "sink": 0}
    costs = {name: JvmCost(Cost(each, each), 1, 500_000, 1) for name, each in seconds.items()}
    known = PlanningContext(graph, assemble(graph, {}, costs), Options(rate=1e8, slots=32))
    problem = build_problem(known, limits_of(known), Host(64, 64 * 2**30, 25))
    assert best_layout(problem, FondOfSubtasks()).slots == slots


def test_the_timing_goes_on_while_the_jvm_compiles():
    def after(*compiling_seconds):
        return [JvmReading({}, 0, second, spent) for second, spent in enumerate(compiling_seconds)]

    assert is_still_compiling(after(0, 1, 2, 2.5))
    assert not is_still_compiling(after(0, 1, 2, 2.1))


def test_a_run_with_room_for_all_keys_tells_the_misses_and_the_cost_of_the_source():
    first, again = (
        {"source": JvmCost(Cost(x, x), 1, 1, 1), "sums": JvmCost(Cost(y, y), 1, 1, 1)}
        for x, y in ((3, 8), (2, 2))
    )
    told = with_misses_told_apart(job(SUMS), first, again, {"sums": 100})
    assert (told["source"].cost, told["sums"].cost) == (Cost(2, 2), Cost(8, 8))
    assert (told["sums"].cached_keys, told["sums"].share_without_misses) == (100, 0.25)
