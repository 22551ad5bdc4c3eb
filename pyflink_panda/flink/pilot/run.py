"""Runs a copy of the job on a sample, in a mini-cluster and Python workers of its own."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence

from py4j.protocol import Py4JError

from pyflink_panda.errors import TuningError
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.generation import Environment, java_environment, stream_graph_of
from pyflink_panda.flink.jvm.java import Java, java_class, java_list, set_field
from pyflink_panda.flink.jvm.transformations import Node, Transformations
from pyflink_panda.flink.pilot.environment import insert_probe, pilot_environment, sample_of
from pyflink_panda.flink.pilot.second_worker import part_live_functions
from pyflink_panda.flink.pilot.taps import emitted_by_udfs, key_taps, output_tap, with_counts
from pyflink_panda.flink.pilot.timer_firing import timer_firings
from pyflink_panda.flink.runtime.jobs import root_cause, running_job
from pyflink_panda.flink.runtime.worker_settings import imported_variables
from pyflink_panda.profile.samples.runs import Sampling
from pyflink_panda.worker.link import WorkerLink
from pyflink_panda.worker.report import Assignment, Report

_LONGEST_PILOT_SECONDS = 150
_POLL_SECONDS = 0.1
_ENDING_SECONDS = 15


class PilotFailure(TuningError):
    """The pilot's job failed. `reports` are those that had come by then."""

    def __init__(self, cause: str, reports: dict[str, Report]) -> None:
        super().__init__(f"the pilot failed: {cause}")
        self.reports = reports


def run_pilot(
    captured: Captured,
    assignments: Sequence[Assignment],
    on_progress: Callable[[Mapping[str, Report]], None] = lambda _: None,
    sampling: Sampling = Sampling.HEAD,
    on_udf_rows: Callable[[Mapping[str, Java]], None] = lambda _: None,
) -> dict[str, Report]:
    """Runs the pilot, and gives its reports by operator id. They hold no records, unlike UDFs' rows."""
    reports: dict[str, Report] = {}
    with WorkerLink(
        imported_variables(captured.graph), lambda got: reports.update({got.operator_id: got})
    ) as link:
        environment = pilot_environment(captured, link)
        java = java_environment(environment)
        copy, outputs = _on_samples(captured, environment, sampling)
        wanted = [each for each in assignments if captured.nodes[each.operator_id] in copy.nodes]
        if not wanted:
            return {}
        probes = [each for each in wanted if each.operator_id in captured.functions]
        for assignment in part_live_functions(captured, copy, probes, Configuration.of(java)):
            insert_probe(captured, copy, assignment, link, Configuration.of(java))
        nodes = {each.operator_id: copy.nodes[captured.nodes[each.operator_id]] for each in wanted}
        tapped = [at for at, node in nodes.items() if outputs[node.id] is not node.java]
        keyed = [tap for at, node in nodes.items() for tap in key_taps(node, captured.graph[at])]
        roots = [*(node.java for node in nodes.values()), *(outputs[nodes[at].id] for at in tapped), *keyed]
        roots += timer_firings(captured, copy, probes)

        stream_graph = stream_graph_of(environment, java_list(roots))[0]
        stream_graph.setJobName("PANDA pilot")
        # The worker goes first: the job cannot be cancelled while a function hangs in it.
        with running_job(java, stream_graph) as (_, result), contextlib.closing(link):
            _watch(result, reports, None if tapped else len(probes), on_progress)
            if result.isDone():
                _await_last_reports(link, reports, len(probes))
            if result.isCompletedExceptionally():
                raise PilotFailure(root_cause(result), reports)
            is_stuck = any(report.abandoned for report in list(reports.values()))
            counted = _ending(result) if (tapped or keyed) and not is_stuck else None
    # Only now, with the link closed, has every report been read that the worker sent before its job ended.
    if counted is None:
        return reports
    on_udf_rows(emitted_by_udfs(captured, tapped, counted))
    return with_counts(captured, tapped, reports, counted)


def _on_samples(
    captured: Captured, environment: Environment, sampling: Sampling
) -> tuple[Transformations, dict[int, Java]]:
    """Copies what the harmless sources feed, at parallelism 1 in one slot. Also gives each node's output."""
    samples = {
        captured.emitter_of(op).id: sample_of(captured, op, environment, sampling)
        for op in captured.graph.sources
    }
    stand_ins = {at: sample for at, sample in samples.items() if sample is not None}
    outputs: dict[int, Java] = {}

    def prepared(node: Node) -> Java:
        node.java.setParallelism(1)
        set_field(node.java, "slotSharingGroup", java_class("java.util.Optional").empty())
        outputs[node.id] = output_tap(node)
        return outputs[node.id]

    return captured.transformations.copy(stand_ins, prepared), outputs


def _watch(
    result: Java,
    reports: dict[str, Report],
    expected: int | None,
    on_progress: Callable[[Mapping[str, Report]], None],
) -> None:
    """Waits for the expected number of final reports, or else for the job to end."""
    deadline = time.monotonic() + _LONGEST_PILOT_SECONDS
    while True:
        ended, seen = result.isDone(), dict(reports)
        on_progress(seen)
        all_final = len(seen) == expected and all(report.finished for report in seen.values())
        if all_final or any(report.abandoned for report in seen.values()):
            return
        if ended or time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)


def _await_last_reports(link: WorkerLink, reports: dict[str, Report], expected: int) -> None:
    """Waits for the final reports: Flink ends a job without waiting for its workers to close functions."""
    deadline = time.monotonic() + _ENDING_SECONDS
    while link.has_workers and time.monotonic() < deadline:
        if sum(report.finished for report in dict(reports).values()) == expected:
            return
        time.sleep(_POLL_SECONDS)


def _ending(result: Java) -> Java | None:
    """Waits for the job's result, which has the taps' counts and comes a moment after the last reports."""
    with contextlib.suppress(Py4JError):
        return result.get(_ENDING_SECONDS, java_class("java.util.concurrent.TimeUnit").SECONDS)
    return None
