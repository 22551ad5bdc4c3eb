"""Joins the pilot's reports, the user's hints and the estimates into one profile."""

import statistics
from collections.abc import Mapping
from dataclasses import replace

from jax_model.key_classes import classes_in
from jax_model.workload import Cost, Keys
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.outputs import MAIN_OUTPUT
from pyflink_panda.core.profile import Basis, OperatorProfile, Overheads, Profile
from pyflink_panda.core.traits import OTHER_ROWS
from pyflink_panda.profile.assignments import unreachable_reason
from pyflink_panda.profile.estimate import estimate
from pyflink_panda.profile.jvm_costs import JvmCost, share_timed
from pyflink_panda.worker.report import Report, StopCause

_HOT_KEYS = 32
_UNKNOWN_KEYS = Keys(1000)
_UNCHECKED = ("variables that the pilot had no time to check",)
_DISAGREED = ("something that makes its copies disagree",)


def assemble(
    graph: LogicalGraph, reports: Mapping[str, Report], jvm_costs: Mapping[str, JvmCost] | None = None
) -> Profile:
    """Gives each operator's profile. A hint beats a measurement, and that an estimate."""
    profile = {}
    for operator in graph.operators:
        found = estimate(graph, operator)
        report = reports.get(operator.id)
        obstacle = _obstacle(graph, operator, reports)
        if report:
            found = replace(
                found,
                state=_state(operator, report),
                copies_differ=report.behaviour.copies_differ,
                needs_order=report.behaviour.needs_order,
                records=report.records,
                service=report.service,
                encodes=report.outputs.encodes,
                crashed=report.is_stopped_by(StopCause.ERROR),
                harmless=report.behaviour.harmless,
                acts_on_import=report.behaviour.acts_on_import,
                would_act=report.is_stopped_by(StopCause.EFFECT),
            )
        if not (report and report.records and report.finished and not report.stopped):
            found = replace(found, state=tuple(dict.fromkeys([*found.state, *_state_by_type(operator)])))
        if report and not obstacle:
            found = _measured(found, operator, report)
        elif operator.function:
            found = replace(found, unmeasured_because=obstacle)
        if timed := (jvm_costs or {}).get(operator.id):
            found = _timed_in_the_jvm(found, timed, share_timed(graph, operator, jvm_costs or {}))
        if operator.keyed:
            found = replace(found, keys=_keys(graph, operator, reports))
        profile[operator.id] = _hinted(found, operator)
    return profile


def speed_during(reports: Mapping[str, Report]) -> float | None:
    """Gives the core's speed while the functions were timed, if any was."""
    speeds = [report.costs.speed for report in reports.values() if report.costs.speed]
    return statistics.median(speeds) if speeds else None


def _state(operator: Operator, report: Report) -> tuple[str, ...]:
    if not report.finished and (not report.stopped or report.is_stopped_by(StopCause.FAILURE)):
        return _UNCHECKED
    is_explained = report.behaviour.state or (operator.function and operator.function.state)
    return _DISAGREED if report.behaviour.copies_differ and not is_explained else report.behaviour.state


def _state_by_type(operator: Operator) -> list[str]:
    labels = operator.function.state_by_type if operator.function else ()
    return [label for label in labels if label != OTHER_ROWS or operator.gets_arbitrary_batches]


def _obstacle(graph: LogicalGraph, operator: Operator, reports: Mapping[str, Report]) -> str:
    """Says why the operator was not measured. The text is empty if it was."""
    own, before = reports.get(operator.id), graph.upstream_of(operator.id)
    if not own and (reason := unreachable_reason(graph, operator)):
        return reason
    if not reports:
        return "no pilot ran"
    for upstream in before:
        if (report := reports.get(upstream.id)) and report.stopped and not (own and own.stopped):
            return f"it comes after {graph.shown_as(upstream.id).name}, which the pilot stopped"
    if own and own.stopped:
        return f"it {own.stopped}"
    if not own or not own.records:
        unfired = any(
            each.window and not reports[each.id].outputs.counts for each in before if each.id in reports
        )
        return "the sample ended before any window did" if unfired else "no record reached it in the pilot"
    return "" if own.finished else "the pilot ran out of time"


def _measured(estimated: OperatorProfile, operator: Operator, report: Report) -> OperatorProfile:
    selectivity = {tag: report.outputs.counts.get(tag, 0) / report.records for tag in estimated.selectivity}
    window, most_of_a_key = operator.window, max(report.keys.received, default=0)
    if window and (not report.outputs.counts or (window.counted and 0 < most_of_a_key < window.slide)):
        # The sample ended before any window did, or filled none.
        selectivity = dict(estimated.selectivity)
    if not operator.function:  # The sample is too short to time the JVM on.
        return replace(
            estimated,
            selectivity=selectivity,
            output_bytes=report.outputs.record_bytes or estimated.output_bytes,
        )
    return replace(
        estimated,
        basis=Basis.MEASURED,
        cost=Cost(report.costs.wall_seconds, report.costs.cpu_seconds, report.costs.gil_seconds),
        selectivity=selectivity,
        output_bytes=report.outputs.record_bytes or estimated.output_bytes,
        setup_seconds=report.costs.setup_seconds,
        memory_bytes=report.costs.memory_bytes,
        overheads=Overheads(report.outputs.coding_seconds, Cost(*report.costs.miss_seconds)),
    )


def _timed_in_the_jvm(counted: OperatorProfile, timed: JvmCost, share: float) -> OperatorProfile:
    """The profile with the timing's cost. Its selectivity counts too, unless no window had closed yet."""
    return replace(
        counted,
        basis=Basis.MEASURED,
        cost=timed.cost,
        selectivity={MAIN_OUTPUT: timed.selectivity} if timed.selectivity else counted.selectivity,
        records=timed.records,
        overheads=Overheads(growth=timed.growth, timed_within=timed.within(share)),
    )


def _keys(graph: LogicalGraph, operator: Operator, reports: Mapping[str, Report]) -> Keys:
    seen = [
        reports[edge.upstream].keys.selected for edge in graph.inputs(operator.id) if edge.upstream in reports
    ]
    own = reports.get(operator.id, Report(operator.id))
    counts = max(seen, key=sum, default=()) or own.keys.received  # A tap tells keys only by their hashes.
    return replace(keys_from(counts), group_counts=own.keys.by_group) if counts else _UNKNOWN_KEYS


def keys_from(counts: tuple[int, ...]) -> Keys:
    """Estimates a key distribution from the counts of a sample's keys, in descending order."""
    distinct = _distinct_keys(counts)
    hot = [count for count in counts[:_HOT_KEYS] if count > 1 or distinct == len(counts)]
    return Keys(distinct, tuple(count / sum(counts) for count in hot), classes=classes_in(counts, distinct))


def _distinct_keys(counts: tuple[int, ...]) -> int:
    """Chao's estimate: keys seen once or twice tell how many were not seen at all."""
    once, twice = counts.count(1), counts.count(2)
    return len(counts) + once * (once - 1) // (2 * (twice + 1))


def _hinted(found: OperatorProfile, operator: Operator) -> OperatorProfile:
    hints = operator.hints
    if hints.give_the_time:
        cost = found.cost
        computing = Cost(min(cost.cpu_seconds, cost.wall_seconds), cost.cpu_seconds, cost.gil_seconds)
        waiting = cost.wall_seconds - computing.wall_seconds if hints.wait is None else hints.wait
        if hints.cost is not None:
            computing = Cost(hints.cost, hints.cost, hints.cost)
        found = replace(found, basis=Basis.HINTED, cost=computing + Cost(waiting))
    if hints.selectivity is not None:
        found = replace(found, selectivity={**found.selectivity, MAIN_OUTPUT: hints.selectivity})
    if hints.keys is not None and operator.keyed:
        found = replace(found, keys=Keys(hints.keys))
    if hints.memory is not None:
        found = replace(found, memory_bytes=hints.memory)
    return found
