"""The settings that an environment keeps in fields before Flink 1.19, and in its configuration since."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from jax_model.workload import Layout
from pyflink_panda.flink.jvm.java import Java, flink_class, swapped_field
from pyflink_panda.flink.jvm.version import is_at_least


def job_parameters_of(environment: Java) -> dict[str, str]:
    return dict(environment.getConfig().getGlobalJobParameters().toMap())


def set_job_parameters(environment: Java, parameters: Mapping[str, str]) -> None:
    given = flink_class("configuration.Configuration")()
    for key, value in parameters.items():
        given.setString(key, value)
    environment.getConfig().setGlobalJobParameters(given)


@contextmanager
def with_buffer_timeout(environment: Java, written: Layout, layout: Layout) -> Iterator[None]:
    """Makes the layout's timeout, which has been put into the configuration, count inside the block."""
    if is_at_least(1, 19) or layout.buffer_timeout_seconds == written.buffer_timeout_seconds:
        yield
        return
    with swapped_field(environment, "bufferTimeout", round(1000 * layout.buffer_timeout_seconds)):
        yield
