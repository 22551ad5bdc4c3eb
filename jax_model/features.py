"""Describes one layout of a workload as a graph of operator, worker and host nodes, with no names in it."""

from enum import IntEnum
from math import log, log1p

import jraph
import numpy as np

from jax_model.analytical import REFERENCE_SPEED
from jax_model.prediction import Part, Prediction, Resource
from jax_model.workload import Host, Kind, Layout, Partitioning, Stage, Workers, Workload

_KINDS = tuple(Kind)
_OPERATOR_WIDTH, _SHARED_WIDTH, _LINK_WIDTH = len(_KINDS) + 22, 3, 5
_NODE_BUCKETS = (32, 128, 512, 2048)
_EDGES_PER_NODE = 6


class Route(IntEnum):
    """An edge's first features say in which phase it carries messages."""

    TO_RESOURCE = 0
    FROM_RESOURCE = 1
    DATA_FLOW = 2


def graph_of(workload: Workload, layout: Layout, host: Host, backbone: Prediction) -> jraph.GraphsTuple:
    """The stages come first, in their order. Loads are ratios to the bottleneck's, so they transfer."""
    placement, loads = backbone.placement, backbone.loads * backbone.throughput
    stages = range(len(workload.stages))
    workers = sorted({worker for worker in placement.workers if worker is not None})
    nodes = np.zeros((len(stages) + len(workers) + 1, _OPERATOR_WIDTH + 2 * _SHARED_WIDTH), np.float32)
    edges: list[tuple[int, int, Route, list[float]]] = []

    def uses(stage: int, node: int) -> None:
        edges.append((stage, node, Route.TO_RESOURCE, [0.0] * _LINK_WIDTH))
        edges.append((node, stage, Route.FROM_RESOURCE, [0.0] * _LINK_WIDTH))

    for at, stage in enumerate(workload.stages):
        nodes[at, :_OPERATOR_WIDTH] = [*_stage(stage), *_deployed(at, layout, backbone), *loads[at]]
        uses(at, len(nodes) - 1)
    for node, worker in enumerate(workers, start=len(stages)):
        guests = [at for at in stages if placement.workers[at] == worker]
        copies = layout.parallelism if layout.workers is Workers.LOOPBACK else [1] * len(stages)
        threads = sum(copies[at] for at in guests if placement.enters[at])
        nodes[node, _OPERATOR_WIDTH:-_SHARED_WIDTH] = [1, loads[worker, Resource.GIL], log1p(threads) / 2]
        for guest in guests:
            uses(guest, node)
    crowding = log1p(placement.processes / host.cores) / 2
    nodes[-1, -_SHARED_WIDTH:] = [loads[0, Resource.CORES], crowding, log(host.speed / REFERENCE_SPEED)]

    for link, chained, fused in zip(workload.links, placement.chained, placement.fused, strict=True):
        senders, receivers = layout.parallelism[link.upstream], layout.parallelism[link.downstream]
        partitioning = link.partitioning.between(senders, receivers)
        forward, hashed = partitioning is Partitioning.FORWARD, partitioning is Partitioning.HASH
        channels = log(senders * (1 if forward else receivers)) / 4
        edges.append(
            (link.upstream, link.downstream, Route.DATA_FLOW, [forward, hashed, chained, fused, channels])
        )

    return jraph.GraphsTuple(
        nodes=nodes,
        edges=np.array(
            [[*(route is each for each in Route), *link] for *_, route, link in edges], np.float32
        ),
        senders=np.array([edge[0] for edge in edges], np.int32),
        receivers=np.array([edge[1] for edge in edges], np.int32),
        globals=np.array([_job(layout)], np.float32),
        n_node=np.array([len(nodes)], np.int32),
        n_edge=np.array([len(edges)], np.int32),
    )


def stacked(graphs: list[jraph.GraphsTuple]) -> jraph.GraphsTuple:
    """Pads the graphs to one of a few sizes, so that few shapes are ever compiled, and stacks them."""
    needed = max(max(len(graph.nodes) + 1, len(graph.edges) / _EDGES_PER_NODE) for graph in graphs)
    size = next(size for size in _NODE_BUCKETS if size >= needed)
    padded = [jraph.pad_with_graphs(graph, size, size * _EDGES_PER_NODE) for graph in graphs]
    return jraph.GraphsTuple(*(np.stack(field) for field in zip(*padded, strict=True)))


def _stage(stage: Stage) -> list[float]:
    cost, window = stage.cost, stage.window
    wall = cost.wall_seconds + 1e-6
    return [
        *(stage.kind is kind for kind in _KINDS),
        stage.python,
        log1p(stage.inflow),
        log1p(stage.selectivity),
        log1p(stage.output_bytes / 100) / 2,
        log1p(wall / 20e-6) / 4,
        log1p(cost.cpu_seconds / wall),
        cost.gil_seconds / wall,
        log1p(stage.keys.count) / 8 if stage.keys else 0,
        bool(window and window.counted),
        log1p(window.length) / 4 if window else 0,
        window.slide / window.length if window and window.length else 0,
    ]


def _deployed(at: int, layout: Layout, backbone: Prediction) -> list[float]:
    placement, demands, width = backbone.placement, backbone.demands[at], layout.parallelism[at]
    return [
        log(width) / 3,
        log(placement.shares[at] * width),
        placement.enters[at],
        placement.exits[at],
        backbone.parts[at, Part.FUNCTION, Resource.THREAD] / max(demands[Resource.THREAD], 1e-12),
        *demands * backbone.throughput,
    ]


def _job(layout: Layout) -> list[float]:
    return [
        *(layout.workers is workers for workers in Workers),
        log(layout.bundle_size / 1000) / 3,
        log(max(layout.bundle_seconds, 1e-3)) / 3,
        log(max(layout.buffer_timeout_seconds, 1e-3) / 0.1) / 3,
    ]
