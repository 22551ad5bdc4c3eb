"""Decides which of the JVM's operators are timed, and turns the readings of their threads into costs."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jax_model.workload import Cost, Kind
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.options import Options
from pyflink_panda.core.sinks import WritesTo
from pyflink_panda.profile.assignments import unreachable_reason
from pyflink_panda.worker.report import Report

LEAST_RECORDS = 100_000  # Fewer leave the JVM cold, and are soon done anyway.
_PERIODS = 4  # Of equal length. The first is for warming up, and the last gives the cost.
_LEAST_RECORDS_IN_A_PERIOD = 1000
_MOST_BACKGROUND_SHARE = 1.0
_COMPILING_SECONDS_IF_WARM = 0.3
_WITHIN, _FOR_EACH_DOUBLING, _MOST_WIDENING = 1.25, 1.1, 4.0
_SHARE_OF_AN_ENDLESS_INPUT = 0.1
_WITHIN_IN_BATCH_MODE = 2.0
_DEAR_UDF_SECONDS = 0.3e-3
_MOST_PAIRS_OF_REPLAYED_ROWS = 2  # For each row into a join. More may come of joining on repeated results.
_STATEFUL = (Kind.PROCESS, Kind.WINDOW, Kind.CO_PROCESS)


class OperatorReading(NamedTuple):
    """An operator's records so far, and the CPU seconds of each thread of its chain."""

    records_in: int
    records_out: int
    thread_seconds: Mapping[str, float]

    def records_of(self, operator: Operator) -> int:
        return self.records_out if operator.source else self.records_in


class JvmReading(NamedTuple):
    """The running operators at one moment, by id, so many `seconds` after the start.

    The whole JVM has by then spent `cpu_seconds`, and `compiling_seconds` besides.
    """

    operators: Mapping[str, OperatorReading]
    cpu_seconds: float
    seconds: float = 0.0
    compiling_seconds: float = 0.0


@dataclass(frozen=True)
class JvmCost:
    """What a warm JVM spends on an operator's input record, after so many `records`.

    A chain's time is that of its first operator. A `selectivity` of 0 is not known. `growth` is how many
    times dearer a record had become since the cheapest period, while the state grew. An operator with a cache
    for so many `cached_keys` took `share_without_misses` of its cost when it had room for all.
    """

    cost: Cost
    selectivity: float
    records: int
    growth: float
    cached_keys: float = 0.0
    share_without_misses: float = 1.0

    def within(self, share: float) -> float:
        """The factor by which the cost may be off, if the timing saw this share of what fills the state.

        A cost that grew is taken to grow as much again with each doubling of the records.
        """
        doublings = -math.log2(share)
        return _WITHIN * min((self.growth * _FOR_EACH_DOUBLING) ** doublings, _MOST_WIDENING)


def operators_to_time(
    graph: LogicalGraph, options: Options, replayed: Collection[str] = ()
) -> list[Operator]:
    """The SQL operators to time, if one of them holds state or the job has no Python function.

    Their sources must have records enough that can be read harmlessly. They come before any function, but
    for the UDFs whose results are `replayed`.
    """
    timed: dict[str, Operator] = {}
    for operator in graph.operators if options.pilot != "off" else ():
        inputs = graph.inputs(operator.id)
        is_fed = all(edge.upstream in timed for edge in inputs) if inputs else has_its_whole_input(operator)
        runs_no_python = not operator.function or operator.id in replayed
        if is_fed and operator.relation and runs_no_python and not unreachable_reason(graph, operator):
            timed[operator.id] = operator
    sizes = [op.source.records for op in timed.values() if op.source]
    has_enough = None in sizes or sum(filter(None, sizes)) >= LEAST_RECORDS
    matters = any(op.keyed or op.kind in _STATEFUL for op in timed.values()) or not any(
        op.function for op in graph.operators
    )
    return list(timed.values()) if has_enough and matters else []


def may_be_replayed(operator: Operator, report: Report) -> bool:
    """Whether these are row-by-row UDFs that are cheap enough for the JVM's work behind them to count."""
    is_measured = report.records and report.finished and not report.stopped
    is_cheap = report.costs.cpu_seconds < _DEAR_UDF_SECONDS
    return bool(operator.kind in (Kind.MAP, Kind.FLAT_MAP) and is_measured and is_cheap)


def has_its_whole_input(operator: Operator) -> bool:
    """Whether it is a source that can give more than a sample, if it can be read at all."""
    source = operator.source
    return bool(source and not source.sample and (source.has_a_history or not source.origin.is_remote))


def is_still_compiling(readings: Sequence[JvmReading]) -> bool:
    """Whether the JVM's compilers were busy in the last two seconds, so that the costs will still fall."""
    recent = [each.compiling_seconds for each in readings if each.seconds > readings[-1].seconds - 2]
    return bool(recent) and recent[-1] - recent[0] > _COMPILING_SECONDS_IF_WARM


def costs_from(graph: LogicalGraph, readings: Sequence[JvmReading]) -> dict[str, JvmCost]:
    """The cost of each operator whose chain got records enough.

    A chain with state costs what it did last. Any other costs the least that it did, since noise only adds.
    """
    chains: dict[frozenset[str], list[Operator]] = {}
    for operator in graph.operators:
        if seen := [each.operators[operator.id] for each in readings if operator.id in each.operators]:
            chains.setdefault(frozenset(x for each in seen for x in each.thread_seconds), []).append(operator)
    # A batch job runs one chain at a time, and leaves another core to the JVM's own work.
    background, costs = 0 if graph.batch else _background_share(readings[len(readings) // 2 :]), {}
    for head, *rest in chains.values():
        busy = [each for each in readings if all(op.id in each.operators for op in (head, *rest))]
        of_the_head = [each.operators[head.id] for each in busy]
        if periods := (_cost_of_all if graph.batch else _costs_by_period)(head, of_the_head):
            least = min(periods, key=lambda each: each.cpu_seconds)
            counted = periods[-1] if head.keyed else least
            last = Cost(counted.wall_seconds, counted.cpu_seconds * (1 + background))
            growth = counted.cpu_seconds / least.cpu_seconds
            for operator in (head, *rest):
                final, is_head = busy[-1].operators[operator.id], operator is head
                records = final.records_of(operator)
                selectivity = final.records_out / max(records, 1)
                costs[operator.id] = JvmCost(
                    last if is_head else Cost(), selectivity, records, growth if is_head else 1
                )
    costs = _without_artefacts_of_replays(graph, costs)
    for sink in (op for op in graph.operators if op.sink_class and op.writes_to is WritesTo.NOWHERE):
        if all(edge.upstream in costs for edge in graph.inputs(sink.id)):  # The timing had the like of it.
            costs[sink.id] = JvmCost(Cost(), 0, 0, 1)
    return costs


def _without_artefacts_of_replays(graph: LogicalGraph, costs: Mapping[str, JvmCost]) -> dict[str, JvmCost]:
    """Replayed results repeat. So behind them only a window's selectivity counts, and no join that grew."""
    replayed = graph.downstream_of([op for op in graph.operators if op.function])
    joins = (graph[at] for at in costs if at in replayed and graph[at].kind is Kind.CO_PROCESS)
    inflated = graph.downstream_of(
        [x for x in joins if costs[x.id].selectivity > _MOST_PAIRS_OF_REPLAYED_ROWS]
    )
    return {
        at: replace(cost, selectivity=0) if at in replayed and not graph[at].window else cost
        for at, cost in costs.items()
        if at not in inflated
    }


def with_misses_told_apart(
    graph: LogicalGraph,
    costs: Mapping[str, JvmCost],
    with_room: Mapping[str, JvmCost],
    cached_keys: Mapping[str, float],
) -> dict[str, JvmCost]:
    """The costs, given those of a second run in which the operators with `cached_keys` had room for all.

    Misses also make garbage, whose collection the first run charged to every chain.
    """
    told = dict(costs)
    for at in (each for each in costs.keys() & with_room.keys() if costs[each].cost.cpu_seconds):
        share = min(with_room[at].cost.cpu_seconds / costs[at].cost.cpu_seconds, 1)
        if cached_keys.get(at):
            told[at] = replace(costs[at], cached_keys=cached_keys[at], share_without_misses=share)
        elif share < 1 and not graph[at].keyed:
            told[at] = replace(costs[at], cost=with_room[at].cost)
    return told


def uncertainty_of(graph: LogicalGraph, operator: Operator, costs: Mapping[str, JvmCost]) -> float:
    """The factor by which the operator's cost may be off. A batch job's last steps run only once, cold."""
    within = costs[operator.id].within(share_timed(graph, operator, costs))
    return max(within, _WITHIN_IN_BATCH_MODE) if graph.batch else within


def share_timed(graph: LogicalGraph, operator: Operator, costs: Mapping[str, JvmCost]) -> float:
    """The share of the records that fill the operator's state which the timing saw. 1 if it has no state."""
    sources = [op for op in graph.upstream_of(operator.id) if op.source and op.id in costs]
    sizes = [op.source.records if op.source else None for op in sources]
    if not (operator.keyed and sources):
        return 1
    if None in sizes:
        return _SHARE_OF_AN_ENDLESS_INPUT
    return min(sum(costs[op.id].records for op in sources) / sum(filter(None, sizes)), 1)


def _costs_by_period(head: Operator, readings: Sequence[OperatorReading]) -> list[Cost]:
    """A record's cost in each period but the first. Empty if the chain got too few records in one.

    The wall time is that of the chain's busiest thread.
    """
    moving = [
        later
        for earlier, later in itertools.pairwise(readings)
        if later.records_of(head) > earlier.records_of(head)
    ]
    ends = (
        [moving[(len(moving) - 1) * period // _PERIODS] for period in range(1, _PERIODS + 1)]
        if moving
        else []
    )
    costs = []
    for earlier, later in itertools.pairwise(ends):
        records, spent = later.records_of(head) - earlier.records_of(head), _spent(earlier, later)
        if records < _LEAST_RECORDS_IN_A_PERIOD or not any(spent.values()):
            return []
        costs.append(Cost(max(spent.values()) / records, sum(spent.values()) / records))
    return costs


def _cost_of_all(head: Operator, readings: Sequence[OperatorReading]) -> list[Cost]:
    """A record's cost in a batch job, as one period: the least while records came, and its share of the rest.

    A chain that got its records too fast for periods is charged with all its time since the first.
    """
    running = [each for each in readings if each.thread_seconds]
    if not running or (records := readings[-1].records_of(head)) < _LEAST_RECORDS_IN_A_PERIOD:
        return []
    periods = _costs_by_period(head, running)
    if periods:
        since = next(each for each in running if each.records_of(head) == running[-1].records_of(head))
    else:
        since = [OperatorReading(0, 0, {}), *(each for each in running if not each.records_of(head))][-1]
    spent = _spent(since, running[-1]).values()
    reading = min(periods, key=lambda each: each.cpu_seconds, default=Cost())
    cost = reading + Cost(max(spent) / records, sum(spent) / records)
    return [cost] if cost.cpu_seconds else []


def _spent(earlier: OperatorReading, later: OperatorReading) -> dict[str, float]:
    return {
        thread: seconds - earlier.thread_seconds.get(thread, 0)
        for thread, seconds in later.thread_seconds.items()
    }


def _background_share(readings: Sequence[JvmReading]) -> float:
    """What collecting garbage, compacting RocksDB and the like add to each second of the tasks' CPU time."""
    by_tasks = 0.0
    for earlier, later in itertools.pairwise(readings):
        pairs = (
            (earlier.operators[at], each) for at, each in later.operators.items() if at in earlier.operators
        )
        by_tasks += sum({thread: x for pair in pairs for thread, x in _spent(*pair).items()}.values())
    if not by_tasks:
        return 0
    return min(
        max((readings[-1].cpu_seconds - readings[0].cpu_seconds) / by_tasks - 1, 0), _MOST_BACKGROUND_SHARE
    )
