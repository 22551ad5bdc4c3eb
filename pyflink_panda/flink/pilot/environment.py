"""What the pilot and a trial share: a local environment of their own, samples, and wrapped functions."""

import contextlib
from typing import Any

from pyflink.common.typeinfo import Types, _from_java_type

from jax_model.workload import Kind
from pyflink_panda.analysis.sharing.affinity import may_be_bound_to_a_thread
from pyflink_panda.core.graph import Operator
from pyflink_panda.flink.apply.unfusing import fused_edges
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.connectors.connector import SampleRequest, in_place_of
from pyflink_panda.flink.connectors.recording import played
from pyflink_panda.flink.connectors.registry import sample_stream
from pyflink_panda.flink.connectors.samples import stream_of
from pyflink_panda.flink.jvm import configuration as keys
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.generation import Environment, environment_around, java_environment
from pyflink_panda.flink.jvm.java import Java, flink_class
from pyflink_panda.flink.jvm.own_fields import job_parameters_of, set_job_parameters
from pyflink_panda.flink.jvm.transformations import Node, Transformations, replace_functions
from pyflink_panda.flink.pilot.execution_modes import into_process_mode
from pyflink_panda.flink.pilot.float_fields import float_fields
from pyflink_panda.flink.pilot.probes import FlinkRecords, FunctionKind, in_a_trials_worker, probed
from pyflink_panda.flink.pilot.udf_probes import probed_udfs
from pyflink_panda.flink.runtime.envelope import on_a_home_thread
from pyflink_panda.flink.runtime.mini_cluster import FOR_MEASURING
from pyflink_panda.flink.runtime.threads import in_threads
from pyflink_panda.flink.runtime.worker_settings import use_process_workers
from pyflink_panda.levers.bundle_size import BATCH_SIZE, BUNDLE_SIZE
from pyflink_panda.levers.flush_intervals import BUNDLE_TIME
from pyflink_panda.levers.state_caches import STATE_CACHE
from pyflink_panda.levers.workers import MANAGED_WORKERS
from pyflink_panda.profile.assignments import blocked_reason
from pyflink_panda.profile.samples.runs import Sampling
from pyflink_panda.worker.link import WorkerLink
from pyflink_panda.worker.report import Assignment

_KINDS = {Kind.WINDOW: FunctionKind.WINDOW, Kind.ASYNC: FunctionKind.ASYNC}
_PANDAS_ROWS = 200  # In a batch. A slow function could not get through Flink's 1,000 in time.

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
    *("fs.", "s3.", "table."),
)
_OWN = {
    **FOR_MEASURING,
    "execution.target": "local",
    "execution.attached": True,
    "parallelism.default": 1,
    "rest.bind-port": "0",
    keys.SLOTS: 1,
    keys.EXECUTION_MODE: "process",  # Only there can a function be probed, and its effects stopped.
    MANAGED_WORKERS: True,
    BUNDLE_TIME.key: 100,
    BUNDLE_SIZE.key: 1000,
    STATE_CACHE.key: 100_000,  # With room for the whole sample, only a key's first record is a miss.
    "python.profile.enabled": False,
}


def pilot_environment(captured: Captured, link: WorkerLink) -> Environment:
    java = local_environment(captured)
    configuration = Configuration.of(java)
    use_process_workers(configuration, link)
    if any(operator.relation for operator in captured.graph.operators):
        java.getConfig().enableObjectReuse()  # A copy of a padded row could fail on its nulls.
        _configure_for_tables(configuration, captured)
    return environment_around(java)


def local_environment(captured: Captured) -> Java:
    """Makes a Java environment for a mini-cluster, with the settings that the job's functions need.

    Under `flink run`, the usual ways to get an environment give the cluster's, or refuse.
    """
    fresh = captured.configuration.copy()
    for key in fresh.keys():  # noqa: SIM118
        if not key.startswith(_INHERITED):
            fresh.remove(key)
    for key, value in _OWN.items():
        fresh.set(key, value)
    java = flink_class("streaming.api.environment.StreamExecutionEnvironment")(fresh.java)
    set_job_parameters(java, job_parameters_of(java_environment(captured.environment)))
    return java


def _configure_for_tables(configuration: Configuration, captured: Captured) -> None:
    configuration.set(BATCH_SIZE.key, _PANDAS_ROWS)
    if captured.configuration.is_batch:
        configuration.set("execution.runtime-mode", "batch")


def sample_of(
    captured: Captured, source: Operator, environment: Environment, sampling: Sampling
) -> Java | None:
    """The transformation that stands in for a source, if it has a sample or can be read harmlessly."""
    java, node = java_environment(environment), captured.emitter_of(source)
    if source.id in captured.samples:
        return stream_of(captured.samples[source.id], node, environment).getTransformation()
    if source.id in captured.recorded:
        return played(node, captured.recorded[source.id], java)
    if source.id in captured.newest:
        return in_place_of(node, captured.newest[source.id], java)
    if blocked_reason(captured.graph, source):
        return None
    return sample_stream(captured.node_of(source), SampleRequest(java, node, sampling))


def insert_probe(
    captured: Captured,
    copy: Transformations,
    assignment: Assignment,
    link: WorkerLink,
    configuration: Configuration,
    threads: int = 1,
) -> None:
    """Puts an operator's functions behind a probe or, in a trial, behind a meter in so many `threads`."""
    node = copy.nodes[captured.nodes[assignment.operator_id]]
    into_process_mode(node)
    payloads = _probed_payloads(captured, node, assignment, link.address)
    if threads > 1:
        pooled = in_threads(payloads, captured.graph, assignment.operator_id, threads)
        payloads = [in_a_trials_worker(each, link.address) for each in pooled]
    elif may_be_bound_to_a_thread(captured.functions[assignment.operator_id].traits):
        payloads = [on_a_home_thread(each) for each in payloads]
    replace_functions(node, payloads, configuration.java)


def _probed_payloads(captured: Captured, node: Node, assignment: Assignment, address: str) -> list[bytes]:
    function = captured.functions[assignment.operator_id]
    if node.function_info is None:
        return probed_udfs(function.payloads, address, assignment, node.operator_class)
    output_type: Any = Types.PICKLED_BYTE_ARRAY()
    if all(edge.upstream != assignment.operator_id for edge in fused_edges(captured)):
        with contextlib.suppress(TypeError):  # PyFlink cannot express every type.
            output_type = _from_java_type(node.java.getOutputType())
    operator = captured.graph[assignment.operator_id]
    floats = float_fields(captured, operator) if operator.keyed and not assignment.in_a_trial else ()
    records = FlinkRecords(output_type, function.kind is Kind.KEY_BY, floats)
    return [
        probed(
            function.payloads[0], address, assignment, records, _KINDS.get(function.kind, FunctionKind.PLAIN)
        )
    ]
