"""When a plan raises an async function's capacity. Each limit beside its safe twin."""

from dataclasses import replace

import pytest
from graphs import context, function, line, planned, report, sink, source
from outputs import replay, save_plan

from jax_model.workload import Kind
from pyflink_panda.core.concurrency import RampEnd, ServiceLimit
from pyflink_panda.core.graph import AsyncCalls, Relation, Udfs
from pyflink_panda.core.options import Options
from pyflink_panda.core.traits import Access, Effects, Traits
from pyflink_panda.errors import TuningError
from pyflink_panda.worker.timing import slowdown_in_order

READS = Traits(effects=Effects(access=Access.READS, connects=True))
WRITES = Traits(effects=Effects(access=Access.WRITES, connects=True))
WAITS = report("call", 0.1, cpu=5e-5)


def job(capacity=4, is_ordered=True, timeout_seconds=60, **fields):
    udfs = Udfs(async_calls=AsyncCalls(capacity, is_ordered, timeout_seconds))
    return line(source(), function("call", Kind.ASYNC, udfs=udfs, **fields), sink())


def capacity_in(plan):
    return dict(plan.layout.capacities).get(1)


def test_an_async_function_is_predicted_with_its_capacity():
    hinted = planned(context(job(traits=READS, hints={"wait": 0.1}), piloted=False))
    assert hinted.forecast.throughput.value == pytest.approx(4 / 0.1, rel=0.1)
    assert hinted.forecast.bottleneck == "the capacity of call"
    assert "--panda-hint call.max_parallelism=COUNT" in hinted.notes[0].lines[1]


@pytest.mark.parametrize(
    ("fields", "capacity"),
    [
        ({}, 100),
        ({"traits": READS}, None),
        ({"traits": READS, "hints": {"max_parallelism": 20}}, 20),
        ({"traits": WRITES, "hints": {"max_parallelism": 20}}, None),
        ({"traits": WRITES, "hints": {"threads": 20}}, 20),
        ({"traits": Traits(state=("self.seen",))}, None),
        ({"hints": {"threads": 1}}, None),
        ({"timeout_seconds": 1}, None),
        ({"timeout_seconds": 1, "hints": {"max_parallelism": 20}}, 20),
        ({"capacity": 1}, 100),
        ({"capacity": 1, "is_ordered": False}, None),
        ({"relation": Relation()}, None),
    ],
)
def test_the_capacity_rises_only_where_more_calls_may_overlap(fields, capacity):
    plan = planned(context(job(**fields), WAITS))
    assert (capacity_in(plan), plan.layout.parallelism, plan.layout.threads) == (capacity, (1, 1, 1), ())


def test_a_measured_service_gets_as_many_calls_as_it_took_and_a_rate_no_more_than_it_needs():
    measured = replace(WAITS, service=ServiceLimit(16, 160, RampEnd.KNEE))
    assert capacity_in(planned(context(job(traits=READS), measured))) == 16
    assert capacity_in(planned(context(job(), WAITS, rate=50))) == 8


def test_a_saved_capacity_is_applied_unless_the_function_has_come_to_write(tmp_path):
    save_plan(tmp_path / "plan.json", None, plan := planned(context(job(), WAITS)))
    assert plan.rows[1].reason == "waits 100 ms a record; capacity 4 -> 100"
    assert replay(tmp_path / "plan.json", job(), Options(), None).layout == plan.layout
    with pytest.raises(TuningError, match="call: it may write"):
        replay(tmp_path / "plan.json", job(traits=WRITES), Options(), None)


def test_results_that_leave_in_order_wait_for_the_slowest_call():
    even, uneven = [0.01] * 20, [0.005, 0.015] * 10
    assert slowdown_in_order(even, 8) == pytest.approx(1)
    assert slowdown_in_order(uneven, 1) == 1
    assert 1.3 < slowdown_in_order(uneven, 8) <= 1.5 * 1.1
