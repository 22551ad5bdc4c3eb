"""Decides whether a pilot that went wrong is run again and how, and what is kept of one that failed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, Sampling, sampling_for
from pyflink_panda.worker.report import Assignment, Report, Stop, StopCause

_ENDED_ITS_WORKER = Stop(StopCause.ERROR, "ended its worker process")
_CUT_SHORT = Stop(StopCause.FAILURE, "was cut short when the pilot failed")


class PilotAttempt(NamedTuple):
    """What one run of the pilot is given."""

    assignments: Sequence[Assignment]
    sampling: Sampling


def first_attempt(graph: LogicalGraph, assignments: Sequence[Assignment]) -> PilotAttempt:
    sizes = [op.source.records for op in graph.sources if op.source and not op.source.origin.is_remote]
    has_gaps = any(size is None or size > SAMPLE_RECORDS for size in sizes)
    return PilotAttempt(assignments, sampling_for(graph) if has_gaps else Sampling.HEAD)


def next_attempt(
    graph: LogicalGraph, last: PilotAttempt, reports: Mapping[str, Report], has_failed: bool
) -> PilotAttempt | None:
    """An attempt that leaves out what may have gone wrong in the last. Side effects must not repeat."""
    assignments = last.assignments
    if any(each.allow_side_effects for each in assignments):
        return None
    crashed = [graph[at] for at, report in reports.items() if report.is_stopped_by(StopCause.ERROR)]
    behind = graph.downstream_of(crashed)
    if any(report.stopped == _CUT_SHORT and at not in behind for at, report in reports.items()):
        stops = {operator.id: reports[operator.id].stopped for operator in crashed}
        refused = [replace(each, refusal=stops.get(each.operator_id, each.refusal)) for each in assignments]
        if refused != list(assignments):
            return last._replace(assignments=refused)
    before = [each for operator in crashed for each in (operator, *graph.upstream_of(operator.id))]
    remembers = any(op.keyed or (op.function and op.function.state) for op in before)
    if remembers and last.sampling is not Sampling.HEAD:  # It may have missed a record that lay in a gap.
        return last._replace(sampling=Sampling.HEAD)
    fewer = _up_to_the_functions(graph, assignments)  # SQL can fail on a sample alone, as by dividing by 0.
    return last._replace(assignments=fewer) if has_failed and 0 < len(fewer) < len(assignments) else None


def kept_after_a_failure(reports: Mapping[str, Report]) -> dict[str, Report]:
    """Keeps the final reports. A function that was starting when the pilot failed takes the blame."""

    def stop_of(report: Report) -> Stop | None:
        if report.is_starting:
            return _ENDED_ITS_WORKER
        return report.stopped or (None if report.finished and report.records else _CUT_SHORT)

    return {at: replace(report, stopped=stop_of(report)) for at, report in reports.items()}


def _up_to_the_functions(graph: LogicalGraph, assignments: Sequence[Assignment]) -> list[Assignment]:
    """Leaves out the assignments of the JVM's operators that feed no Python function."""
    functions = [each.operator_id for each in assignments if graph[each.operator_id].function]
    feeding = {operator.id for at in functions for operator in graph.upstream_of(at)}
    return [each for each in assignments if each.operator_id in feeding.union(functions)]
