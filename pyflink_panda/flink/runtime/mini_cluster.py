"""The configuration of a local mini-cluster: its slots and memory, and the limits that the job's own set."""

import math
from dataclasses import replace

from jax_model.analytical.footprint import BufferPool, Exchange
from jax_model.workload import Layout, Partitioning
from pyflink_panda.core.graph import LocalMemory, LogicalGraph
from pyflink_panda.flink.jvm import configuration as keys
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.java import Java, flink_class, items

FOR_MEASURING = {
    "restart-strategy.type": "none",
    "jobmanager.bind-host": "localhost",
    "taskmanager.bind-host": "localhost",
    "rest.bind-address": "localhost",
    "task.cancellation.timeout": "0",  # Otherwise a task that does not stop ends the whole JVM.
}

MANAGED_MEMORY = "taskmanager.memory.managed.size"
NETWORK_MEMORY = ("taskmanager.memory.network.min", "taskmanager.memory.network.max")
_SORT_BUFFERS = "taskmanager.network.sort-shuffle.min-buffers"
_TASK_MANAGERS = ("minicluster.number-of-taskmanagers", "local.number-taskmanager")

# The mini-cluster's defaults.
_MANAGED_MEGABYTES, _NETWORK_MEGABYTES, _BUFFERS_PER_SORT = 128, 64, 16

# More than Flink reserves, since a job that has only its reserve runs slowly.
_AMPLE = BufferPool(math.inf, slots=math.inf, per_channel=3, per_input=16, per_output=16)


def size_the_mini_cluster(configuration: Configuration, graph: LogicalGraph, layout: Layout) -> None:
    """Gives a local job the slots and memory that its layout needs, unless it sets those itself.

    A mini-cluster that lacks slots hangs, and one that lacks buffers fails.
    """
    if not configuration.is_local:
        return
    written = graph.as_written
    wanted = {
        keys.SLOTS: layout.slots,
        MANAGED_MEMORY: f"{_MANAGED_MEGABYTES * -(-layout.slots // written.slots)} mb",
    }
    if _fixed_network_bytes(configuration) is None:
        needed = _ample_buffers(configuration, graph, layout) * _buffer_bytes(configuration)
        wanted |= dict.fromkeys(NETWORK_MEMORY, f"{max(_NETWORK_MEGABYTES, (needed >> 20) + 1)} mb")
    for key, value in wanted.items():
        if not configuration.has(key):
            configuration.set(key, value)


def local_memory(configuration: Configuration, graph: LogicalGraph, stream_graph: Java) -> LocalMemory:
    """The limits on a plan that follow from the memory sizes that a local job sets itself."""
    if not configuration.is_local:
        return LocalMemory()
    return LocalMemory(_own_buffers(configuration, graph), _most_slots(configuration, graph, stream_graph))


def _own_buffers(configuration: Configuration, graph: LogicalGraph) -> BufferPool | None:
    """The network buffers that the job has fixed. A channel within one task manager reserves none."""
    if (network_bytes := _fixed_network_bytes(configuration)) is None:
        return None
    is_alone = all(configuration.get(key, "1") == "1" for key in _TASK_MANAGERS)
    return BufferPool(
        network_bytes // _buffer_bytes(configuration),
        slots=math.inf,
        per_channel=0 if is_alone else BufferPool.per_channel,
        per_blocking_output=_sort_buffers(configuration) if graph.has_blocking_exchanges else None,
    )


def _most_slots(configuration: Configuration, graph: LogicalGraph, stream_graph: Java) -> int | None:
    """The most slots that each get their managed memory as written, or else a mini-cluster's default."""
    size = configuration.option("TaskManagerOptions", "MANAGED_MEMORY_SIZE")
    if size is None or configuration.has(keys.SLOTS) or not _uses_managed_memory(graph, stream_graph):
        return None
    return max(graph.as_written.slots, int(size.getMebiBytes()) // _MANAGED_MEGABYTES)


def _uses_managed_memory(graph: LogicalGraph, stream_graph: Java) -> bool:
    """Whether the job sorts, hashes or holds state in it. Python workers are not held to their share."""
    nodes = items(stream_graph.getStreamNodes())
    return (graph.state_is_off_heap and any(operator.keyed for operator in graph.operators)) or not all(
        node.getManagedMemoryOperatorScopeUseCaseWeights().isEmpty() for node in nodes
    )


def _fixed_network_bytes(configuration: Configuration) -> int | None:
    """The network memory that the job sets. A mini-cluster takes either bound for both, and no fraction."""
    options = flink_class("configuration.TaskManagerOptions")
    given = filter(configuration.java.contains, (options.NETWORK_MEMORY_MIN, options.NETWORK_MEMORY_MAX))
    return next((int(configuration.java.get(option).getBytes()) for option in given), None)


def _buffer_bytes(configuration: Configuration) -> int:
    return int(configuration.option("TaskManagerOptions", "MEMORY_SEGMENT_SIZE").getBytes())


def _sort_buffers(configuration: Configuration) -> int:
    return int(configuration.get(_SORT_BUFFERS, str(_BUFFERS_PER_SORT)))


def _ample_buffers(configuration: Configuration, graph: LogicalGraph, layout: Layout) -> int:
    """Enough buffers for the layout even if nothing is chained, and every exchange runs at once."""
    per_output = max(_AMPLE.per_output, _sort_buffers(configuration) if graph.batch else 0)
    exchanges = []
    for edge in graph.edges:
        upstream, downstream = graph.position(edge.upstream), graph.position(edge.downstream)
        senders, receivers = layout.parallelism[upstream], layout.parallelism[downstream]
        is_pointwise = edge.partitioning.between(senders, receivers) is Partitioning.FORWARD
        exchanges.append(Exchange(upstream, downstream, senders, receivers, is_pointwise))
    return replace(_AMPLE, per_output=per_output).needed_by(exchanges)
