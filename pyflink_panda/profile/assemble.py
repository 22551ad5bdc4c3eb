"""Joins the pilot's reports, the user's hints and the estimates into one profile."""

import statistics
from collections.abc import Mapping
from dataclasses import replace

from jax_model.key_classes import miss_share
from jax_model.workload import Cost, Keys, Layout, StateUse
from pyflink_panda.analysis.script.changes import fixed_hash_seed
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.outputs import MAIN_OUTPUT
from pyflink_panda.core.profile import Basis, KeyedState, OperatorProfile, Overheads, Profile
from pyflink_panda.core.traits import OTHER_ROWS
from pyflink_panda.profile.assignments import unreachable_reason
from pyflink_panda.profile.estimate import estimate
from pyflink_panda.profile.jvm_costs import JvmCost, uncertainty_of
from pyflink_panda.profile.keys import keys_of
from pyflink_panda.worker.report import MeasuredCosts, Report, StateCounts, StopCause

_MOST_OF_A_BATCH = 0.95  # That is taken not to depend on its rows.
_LEAST_MISSES = 0.05  # Of the records. The cost of fewer is lost in the noise.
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
                event_rate=report.event_rate,
                service=report.service,
                encodes=report.outputs.encodes,
                crashed=report.is_stopped_by(StopCause.ERROR),
                harmless=report.behaviour.harmless,
                acts_on_import=report.behaviour.acts_on_import,
                would_act=report.is_stopped_by(StopCause.EFFECT),
            )
        is_checked = report and report.records and report.finished and not report.stopped
        found = replace(found, checked=True) if is_checked else unchecked(found, operator)
        if report and not obstacle:
            found = _measured(found, graph, operator, report)
        elif operator.function:
            found = replace(found, unmeasured_because=obstacle)
        if timed := (jvm_costs or {}).get(operator.id):
            found = _timed_in_the_jvm(found, timed, uncertainty_of(graph, operator, jvm_costs or {}))
        if operator.keyed:
            found = replace(found, keys=keys_of(graph, operator, reports))
        if report and report.state and found.keys and not obstacle:
            found = replace(found, keyed_state=_keyed_state(report.state, found.keys))
        if timed and timed.cached_keys:
            found = _with_misses_apart(found, timed)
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


def unchecked(found: OperatorProfile, operator: Operator) -> OperatorProfile:
    """Adds the state that a function may have by its code, for as long as no pilot has cleared it."""
    labels = operator.function.state_by_type if operator.function else ()
    suspected = (label for label in labels if label != OTHER_ROWS or operator.gets_arbitrary_batches)
    return replace(found, state=tuple(dict.fromkeys([*found.state, *suspected])))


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


def _measured(
    estimated: OperatorProfile, graph: LogicalGraph, operator: Operator, report: Report
) -> OperatorProfile:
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
    cost, batch_seconds = _in_the_jobs_batches(report.costs, graph.as_written)
    return replace(
        estimated,
        basis=Basis.MEASURED,
        cost=cost,
        selectivity=selectivity,
        output_bytes=report.outputs.record_bytes or estimated.output_bytes,
        setup_seconds=report.costs.setup_seconds,
        memory_bytes=report.costs.memory_bytes,
        overheads=Overheads(
            report.outputs.coding_seconds,
            Cost(*report.costs.miss_seconds),
            batch_seconds=batch_seconds,
            firing_share=report.costs.firing_share,
        ),
    )


def _keyed_state(counts: StateCounts, keys: Keys) -> KeyedState:
    """Without a fixed hash seed, a set of text has another order in each run anyway."""
    lossy = counts.lossy_state or ("" if fixed_hash_seed() is None else counts.state_with_a_set)
    return KeyedState(round(keys.count * counts.entries), lossy, counts.unseen_state)


def _in_the_jobs_batches(costs: MeasuredCosts, written: Layout) -> tuple[Cost, float]:
    """A record's cost, and that of a pandas UDF's batch. The job's batches are larger than the pilot's."""
    cost = Cost(costs.wall_seconds, costs.cpu_seconds, costs.gil_seconds)
    besides_its_row = costs.one_row_seconds - cost.wall_seconds
    if (batch_seconds := min(besides_its_row, _MOST_OF_A_BATCH * cost.wall_seconds * costs.batch_rows)) <= 0:
        return cost, 0
    more_calls = 1 / max(min(written.bundle_size, written.batch_size), 1) - 1 / costs.batch_rows
    return cost * (1 + more_calls * batch_seconds / cost.wall_seconds), batch_seconds


def _timed_in_the_jvm(counted: OperatorProfile, timed: JvmCost, within: float) -> OperatorProfile:
    """The profile with the timing's cost. Its selectivity counts too, unless no window had closed yet."""
    return replace(
        counted,
        basis=Basis.MEASURED,
        cost=timed.cost,
        selectivity={MAIN_OUTPUT: timed.selectivity} if timed.selectivity else counted.selectivity,
        records=timed.records,
        event_rate=0.0,
        overheads=Overheads(growth=timed.growth, timed_within=within),
    )


def _with_misses_apart(known: OperatorProfile, timed: JvmCost) -> OperatorProfile:
    """Parts the cost of an operator with a cache of its own, which misses less in more subtasks."""
    if not (known.keys and (misses := miss_share(known.keys, timed.cached_keys)) >= _LEAST_MISSES):
        return known
    return replace(
        known,
        cost=timed.cost * timed.share_without_misses,
        keys=replace(known.keys, state=StateUse(cached_keys=timed.cached_keys)),
        overheads=replace(known.overheads, miss=timed.cost * ((1 - timed.share_without_misses) / misses)),
    )


def _hinted(found: OperatorProfile, operator: Operator) -> OperatorProfile:
    hints = operator.hints
    if hints.give_the_time:
        cost = found.cost
        computing = Cost(min(cost.cpu_seconds, cost.wall_seconds), cost.cpu_seconds, cost.gil_seconds)
        waiting = cost.wall_seconds - computing.wall_seconds if hints.wait is None else hints.wait
        if hints.cost is not None:
            computing = Cost(hints.cost, hints.cost, hints.cost)
        overheads = replace(found.overheads, firing_share=0)
        found = replace(found, basis=Basis.HINTED, cost=computing + Cost(waiting), overheads=overheads)
    if hints.selectivity is not None:
        found = replace(found, selectivity={**found.selectivity, MAIN_OUTPUT: hints.selectivity})
    if hints.memory is not None:
        found = replace(found, memory_bytes=hints.memory)
    return found
