"""Applies a layout to a copy of the job, and checks Flink's stream graph before it is submitted."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from jax_model.workload import Layout, Workers
from pyflink_panda.analysis.sharing.affinity import may_be_bound_to_a_thread
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply.fan_out.checks import check_fan_outs
from pyflink_panda.flink.apply.operators import edit_operators
from pyflink_panda.flink.apply.restoring import keep_restorable
from pyflink_panda.flink.apply.unfusing import (
    part_as_restored,
    parts_functions,
)
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.generation import Generated, generate, java_environment
from pyflink_panda.flink.jvm.own_fields import with_buffer_timeout
from pyflink_panda.flink.jvm.transformations import configuration_of, replace_functions
from pyflink_panda.flink.runtime.envelope import loaded_in_turn, on_a_home_thread, seal, with_capacity
from pyflink_panda.flink.runtime.mini_cluster import size_the_mini_cluster
from pyflink_panda.flink.runtime.threads import in_threads
from pyflink_panda.flink.runtime.worker_settings import configure_workers, imported_variables
from pyflink_panda.worker.link import WorkerLink
from pyflink_panda.worker.whole_lines import printing_whole_lines


@contextmanager
def applied(captured: Captured, layout: Layout, outlives: bool = False) -> Iterator[Generated]:
    """The stream graph to submit inside the block. The user's transformations are never changed.

    The configuration is put back on leaving. `outlives` says that the job runs on after the block.
    """
    graph = captured.graph
    configuration = captured.configuration
    with configuration.restored(), ExitStack() as stack:
        copy = captured.transformations.copy()
        added_roots = edit_operators(captured, copy, layout)
        part_as_restored(captured, copy)
        size_the_mini_cluster(configuration, graph, layout)
        leaves_loopback = graph.workers is Workers.LOOPBACK and layout.workers is not Workers.LOOPBACK
        link = stack.enter_context(WorkerLink(imported_variables(graph))) if leaves_loopback else None
        prints = any(function.traits.effects.prints_per_record for function in captured.functions.values())
        if prints and layout.workers is Workers.LOOPBACK:
            stack.enter_context(printing_whole_lines())
        configure_workers(configuration, graph.as_written, layout, link)
        is_widened_in_one_process = (
            layout.workers is Workers.LOOPBACK and layout.slots > graph.as_written.slots
        )
        imports_at_once = is_widened_in_one_process or parts_functions(captured, layout)
        for operator_id, function in captured.functions.items():
            node = copy.nodes[captured.nodes[operator_id]]
            threads = layout.threads_of(graph.position(operator_id))
            stays = threads == 1 and layout != graph.as_written and may_be_bound_to_a_thread(function.traits)
            stays = stays and not graph[operator_id].is_embedded  # Its subtask has only one thread.
            capacity = dict(layout.capacities).get(graph.position(operator_id))
            if (
                link
                or capacity
                or stays
                or imports_at_once
                or threads > 1
                or not configuration_of(node).equals(configuration.java)
            ):
                own = Configuration(configuration_of(node)).copy()
                configure_workers(own, graph.as_written, layout, link)
                payloads = [seal(each, link.address) if link else each for each in function.payloads]
                payloads = [loaded_in_turn(each) if imports_at_once else each for each in payloads]
                payloads = [on_a_home_thread(each) if stays else each for each in payloads]
                payloads = [with_capacity(each, capacity) if capacity else each for each in payloads]
                payloads = in_threads(payloads, graph, operator_id, threads)
                replace_functions(node, payloads, own.java)
        with with_buffer_timeout(java_environment(captured.environment), graph.as_written, layout):
            generated = generate(captured.environment, copy, captured.planned, added_roots)
        _read_back(captured, layout, generated)
        if graph.batch:
            _insist_on_parallelism(captured, layout, generated)
        keep_restorable(captured, layout, generated)
        check_fan_outs(captured, layout, generated)
        yield generated
        if outlives:
            stack.pop_all()  # The link closes when the script ends.


def _insist_on_parallelism(captured: Captured, layout: Layout, generated: Generated) -> None:
    """Marks each changed parallelism as set by the user.

    Fusion drops that mark, and the batch scheduler would then choose by the size of the input.
    """
    for operator, parallelism in zip(captured.graph.operators, layout.parallelism, strict=True):
        if parallelism != operator.parallelism:
            node = generated.placed[captured.nodes[operator.id]]
            generated.stream_graph.setParallelism(node.getId(), parallelism, True)


def _read_back(captured: Captured, layout: Layout, generated: Generated) -> None:
    """Raises TuningError unless the stream graph has the planned parallelism, groups, chains and fusions."""
    for operator, *planned in zip(captured.graph.operators, layout.parallelism, layout.groups, strict=True):
        node = generated.placed[captured.nodes[operator.id]]
        deployed = [node.getParallelism(), node.getSlotSharingGroup()]
        if deployed != planned:
            raise TuningError(f"Flink would deploy {operator.id} as {deployed}, not as the planned {planned}")
    # The chain of a fanned-out function starts at its feeder.
    for operator in map(
        captured.graph.operators.__getitem__, set(layout.new_chains) - set(layout.fanned_out)
    ):
        factory = generated.placed[captured.nodes[operator.id]].getOperatorFactory()
        if factory.getChainingStrategy().name() == "ALWAYS":
            raise TuningError(f"Flink would not start a new chain at {operator.id}")
    for edge in captured.graph.edges:
        up, down = captured.nodes[edge.upstream], captured.nodes[edge.downstream]
        was_fused, is_fused = (
            each.placed[up] is each.placed[down] for each in (captured.as_written, generated)
        )
        if is_fused and not was_fused:
            raise TuningError(f"Flink would fuse {edge.upstream} and {edge.downstream}, which were apart")
