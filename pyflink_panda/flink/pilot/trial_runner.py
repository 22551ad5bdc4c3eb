"""Runs a part of the job in a planned layout, on a looped sample, in a mini-cluster of its own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from jax_model.workload import Layout
from pyflink_panda.core.graph import Operator
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply.fan_out.regions import Region, regions_of
from pyflink_panda.flink.apply.operators import edit_operators
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm import configuration as keys
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.generation import java_environment, stream_graph_of
from pyflink_panda.flink.jvm.java import flink_class, get_field, java_list
from pyflink_panda.flink.jvm.transformations import Transformations
from pyflink_panda.flink.pilot.environment import insert_probe, pilot_environment
from pyflink_panda.flink.pilot.looping_source import LoopingSource
from pyflink_panda.flink.runtime.jobs import root_cause, running_job
from pyflink_panda.flink.runtime.mini_cluster import size_the_mini_cluster
from pyflink_panda.flink.runtime.worker_settings import imported_variables
from pyflink_panda.levers.table import configuration_for
from pyflink_panda.profile.assignments import sharing_workers
from pyflink_panda.worker.link import WorkerLink
from pyflink_panda.worker.report import Assignment, MeterReading

# Until the buffers before a slow function are full, those before it run faster than the job can.
_SMALL_BUFFERS = {"taskmanager.memory.segment-size": "4kb"}


class TrialRunner:
    """Runs the trials of one job. The `assignments` are of the functions that `source` feeds."""

    def __init__(self, captured: Captured, source: Operator, assignments: Sequence[Assignment]) -> None:
        self._captured, self._source, self._assignments = captured, source, sharing_workers(assignments)
        self._loop = LoopingSource(captured, source)

    @contextlib.contextmanager
    def running(self, planned: Layout, bundle_size: int) -> Iterator[Callable[[], list[MeterReading]]]:
        """Runs a trial in the `planned` layout, but with bundles of this size.

        Gives a function that returns every reading so far, or raises if the trial has failed.
        """
        captured, graph = self._captured, self._captured.graph
        layout = replace(planned, bundle_size=bundle_size)
        readings: list[MeterReading] = []
        with WorkerLink(imported_variables(graph), readings.append) as link:
            environment = pilot_environment(captured, link)
            java = java_environment(environment)
            configuration = Configuration.of(java)
            self._configure(configuration, layout)
            if not java_environment(captured.environment).isChainingEnabled():
                java.disableOperatorChaining()
            java.setBufferTimeout(round(layout.buffer_timeout_seconds * 1000))  # No duration can say -1.
            at = graph.position(graph.emitter_of(self._source).id)
            loop = self._loop.transformation(java, layout.parallelism[at], layout.groups[at])
            copy = captured.transformations.copy({captured.emitter_of(self._source).id: loop})
            for operator in graph.operators:  # Those that only inherit theirs would take this environment's.
                if node := copy.nodes.get(captured.nodes[operator.id]):
                    node.java.setParallelism(operator.parallelism)
            probed = [each.operator_id for each in self._assignments]
            added_roots = edit_operators(captured, copy, layout, probed)
            if bundle_size < planned.bundle_size:
                _unchain_dealers(captured, copy, regions_of(graph, layout, probed))
            loop.setParallelism(layout.parallelism[at])
            for assignment in self._assignments:
                threads = layout.threads_of(graph.position(assignment.operator_id))
                insert_probe(captured, copy, assignment, link, configuration, threads)
            roots = [copy.nodes[captured.nodes[operator_id]].java for operator_id in probed]
            stream_graph = stream_graph_of(environment, java_list([*roots, *added_roots]))[0]
            stream_graph.setJobName("PANDA trial")
            # The workers go first: the job cannot be cancelled while a function hangs in one.
            with running_job(java, stream_graph) as (_, result), contextlib.closing(link):

                def so_far() -> list[MeterReading]:
                    if result.isDone():
                        raise TuningError(f"a trial failed: {root_cause(result)}")
                    return list(readings)

                yield so_far

    def _configure(self, configuration: Configuration, layout: Layout) -> None:
        configuration.remove(keys.SLOTS)
        size_the_mini_cluster(configuration, self._captured.graph, layout)
        for key, value in (configuration_for(layout) | _SMALL_BUFFERS).items():
            configuration.set(key, value)


def _unchain_dealers(captured: Captured, copy: Transformations, regions: Sequence[Region]) -> None:
    """Gives a thread of its own to each dealer that has a function before it.

    A worker hands over the results of a long bundle each second, and works on while they are dealt out. Those
    of a shortened bundle come all at its end, so in one chain the function and the fan-out would take turns.
    """
    for first in (region.members[0] for region in regions):
        if any(operator.function for operator in captured.graph.upstream_of(first)):
            feeder = get_field(copy.nodes[captured.nodes[first]].java, "input")
            dealer = feeder.getInputs().get(0).getInputs().get(0)  # A partitioning stands between them.
            dealer.setChainingStrategy(flink_class("streaming.api.operators.ChainingStrategy").HEAD)
