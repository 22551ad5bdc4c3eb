"""Gives a job a global parameter, which Flink's REST API shows for as long as the job runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply.operator_ids import hashes_of
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.configuration import JOB_PARAMETERS
from pyflink_panda.flink.jvm.generation import Generated, java_environment
from pyflink_panda.flink.jvm.own_fields import job_parameters_of, set_job_parameters


def can_be_reached(captured: Captured) -> bool:
    """Whether `observe` can find the job. A local job's REST port is unknown, unless the job sets one."""
    configuration = captured.configuration
    return not captured.graph.batch and (not configuration.is_local or configuration.has("rest.port"))


def names_in_flink(captured: Captured, generated: Generated) -> list[tuple[str, str]]:
    """The id and the name of the Flink operator that each of the graph's operators runs in."""
    hashes = hashes_of(generated)
    nodes = (generated.placed[captured.nodes[operator.id]] for operator in captured.graph.operators)
    return [(bytes(hashes.get(node.getId())).hex(), node.getOperatorName()) for node in nodes]


@contextmanager
def with_parameter(captured: Captured, key: str, value: str) -> Iterator[None]:
    """Sets the parameter inside the block. A stream graph reads it from the environment when submitted."""
    configuration, java = captured.configuration, java_environment(captured.environment)
    if configuration.locked_among([JOB_PARAMETERS]):
        raise TuningError(f"execution.program-config.wildcards does not list {JOB_PARAMETERS}")
    with configuration.restored():
        given = java.getConfig().getGlobalJobParameters()
        set_job_parameters(java, job_parameters_of(java) | {key: value})
        try:
            yield
        finally:
            java.getConfig().setGlobalJobParameters(given)
