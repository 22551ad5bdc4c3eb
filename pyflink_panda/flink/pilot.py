"""Runs a copy of the job on a sample, in a mini-cluster and a Python worker of its own."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from py4j.protocol import Py4JError
from pyflink.common.typeinfo import _from_java_type

from jax_model.workload import Kind
from pyflink_panda.errors import TuningError
from pyflink_panda.flink import configuration as keys
from pyflink_panda.flink.apply import imported_variables, use_process_workers
from pyflink_panda.flink.capture import Captured
from pyflink_panda.flink.configuration import Configuration
from pyflink_panda.flink.generation import Environment, java_environment, stream_graph_of
from pyflink_panda.flink.java import Java, flink_class, java_class, set_field
from pyflink_panda.flink.jobs import running
from pyflink_panda.flink.probes import FlinkRecords, probed
from pyflink_panda.flink.samples import stream_of
from pyflink_panda.flink.sources import sample_stream
from pyflink_panda.flink.transformations import Transformations, replace_function
from pyflink_panda.profile.assignments import barrier
from pyflink_panda.workers.link import Link
from pyflink_panda.workers.report import Assignment, Report

_LONGEST_PILOT_SECONDS = 90
_POLL_SECONDS = 0.1

# What a function needs in order to run as it would in the job. Everything else is left out, and with it
# recovery, checkpoints, high availability and metric reporters.
_INHERITED = (
    *(
        "python.",
        "pipeline.jars",
        "pipeline.classpaths",
        "pipeline.cached-files",
        "pipeline.serialization-config",
    ),
    *("pipeline.global-job-parameters", "fs.", "s3."),
)
_OWN = {
    "restart-strategy.type": "none",
    "jobmanager.bind-host": "localhost",
    "taskmanager.bind-host": "localhost",
    "rest.bind-address": "localhost",
    "rest.bind-port": "0",
    "task.cancellation.timeout": "0",  # Otherwise a task that does not stop ends the whole JVM.
    keys.SLOTS: 1,
    keys.MANAGED_WORKERS: True,
    keys.BUNDLE_MILLISECONDS: 100,
    keys.BUNDLE_SIZE: 1000,
    "python.profile.enabled": False,
}


def run_pilot(
    captured: Captured,
    assignments: Sequence[Assignment],
    on_progress: Callable[[Mapping[str, Report]], None] = lambda _: None,
) -> dict[str, Report]:
    """The assigned functions' reports."""
    reports: dict[str, Report] = {}
    with Link(imported_variables(captured.graph), lambda got: reports.update({got.operator_id: got})) as link:
        java = _local_environment(captured)
        configuration = Configuration(java)
        use_process_workers(configuration, link)
        # PyFlink's constructor would start a loopback server for it.
        environment = object.__new__(type(captured.environment))
        environment._j_stream_execution_environment, environment.serializer = (
            java,
            captured.environment.serializer,
        )
        copy = _on_samples(captured, environment)
        wanted = [each for each in assignments if captured.nodes[each.operator_id] in copy.nodes]
        if not wanted:
            return {}
        for assignment in wanted:
            _insert_probe(captured, copy, assignment, link, configuration)
        copy = replace(copy, roots=tuple(captured.nodes[each.operator_id] for each in wanted))

        stream_graph = stream_graph_of(environment, copy)[0]
        stream_graph.setJobName("PANDA pilot")
        # The worker goes first: the job cannot be cancelled while a function hangs in it.
        with running(java, stream_graph) as result, contextlib.closing(link):
            return _watch(result, reports, len(wanted), on_progress)


def _local_environment(captured: Captured) -> Java:
    own = Configuration(java_environment(captured.environment))
    fresh = flink_class("configuration.Configuration")(own.java)
    for key in own.keys():  # noqa: SIM118
        if not key.startswith(_INHERITED):
            fresh.removeKey(key)
    java = flink_class("streaming.api.environment.StreamExecutionEnvironment").createLocalEnvironment(
        1, fresh
    )
    for key, value in _OWN.items():
        Configuration(java).set(key, value)
    return java


def _on_samples(captured: Captured, environment: Environment) -> Transformations:
    """A copy at parallelism 1, in one slot, of whatever the harmless sources feed."""
    java, stand_ins = java_environment(environment), {}
    for operator in captured.graph.sources:
        node = captured.transformations.nodes[captured.nodes[operator.id]]
        assert operator.source
        if operator.id in captured.samples:
            stream = stream_of(captured.samples[operator.id], node, environment)
        elif barrier(operator):
            continue
        else:
            stream = sample_stream(node, operator.source.origin, java, _local_environment(captured))
        stand_ins[node.id] = stream.getTransformation()
    copy = captured.transformations.copy(stand_ins)
    for node in copy.nodes.values():
        node.java.setParallelism(1)
        set_field(node.java, "slotSharingGroup", java_class("java.util.Optional").empty())
    return copy


def _insert_probe(
    captured: Captured,
    copy: Transformations,
    assignment: Assignment,
    link: Link,
    configuration: Configuration,
) -> None:
    node, function = (
        copy.nodes[captured.nodes[assignment.operator_id]],
        captured.functions[assignment.operator_id],
    )
    output_type: Any = None
    with contextlib.suppress(TypeError):
        output_type = _from_java_type(node.java.getOutputType())
    records = FlinkRecords(output_type, computes_keys=function.kind is Kind.KEY_BY)
    payload = probed(function.payload, link.address, assignment, records, function.kind is Kind.WINDOW)
    replace_function(node, payload, configuration.java)


def _watch(
    result: Java,
    reports: dict[str, Report],
    expected: int,
    on_progress: Callable[[Mapping[str, Report]], None],
) -> dict[str, Report]:
    deadline = time.monotonic() + _LONGEST_PILOT_SECONDS
    while True:
        ended, seen = result.isDone(), dict(reports)
        on_progress(seen)
        if len(seen) == expected and all(report.finished for report in seen.values()):
            return seen
        if any(report.abandoned for report in seen.values()):
            return seen
        if ended and result.isCompletedExceptionally():
            raise TuningError(f"the pilot failed: {_root_cause(result)}")
        if ended or time.monotonic() > deadline:
            return seen
        time.sleep(_POLL_SECONDS)


def _root_cause(result: Java) -> str:
    try:
        result.get()
    except Py4JError as error:
        causes = [line for line in str(error).splitlines() if line.strip() and not line[0].isspace()]
        return causes[-1].removeprefix("Caused by: ")
    return "unknown"
