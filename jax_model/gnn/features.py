"""Describes layouts as graphs of operator, worker and host nodes, with no names in them.

Loads are given as ratios to the bottleneck's, so that they carry over to other hardware. A new feature
goes last in its table, where older weights get zeros for it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_model.analytical.buffers import BUFFER_BYTES
from jax_model.analytical.engine import REFERENCE_SPEED, threads_in
from jax_model.analytical.latency import Delays
from jax_model.analytical.loads import demands_of, shared_loads, summed_over
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import NO_WORKER, Array
from jax_model.prediction import Part, Resource
from jax_model.workload import Kind

NOWHERE = 2**30  # A row past the end of any array.
# Maps, filters and their like differ only in what other features say.
_DISTINCT_KINDS = (Kind.SOURCE, Kind.SINK, Kind.KEY_BY, Kind.WINDOW, Kind.CO_PROCESS)


class Graphs(NamedTuple):
    """Several graphs as one. The first four fields have a row for each operator, of all the graphs in turn.

    A worker's node is in the row of its first operator. `worker_of` and `host_of` are an operator's edges to
    its resources; one of the JVM has no worker, and points past the end. The rest is the data flow.
    """

    operators: Any
    workers: Any
    worker_of: Any
    host_of: Any
    hosts: Any
    flows: Any
    senders: Any
    receivers: Any


def throughput_graphs(batch: LayoutBatch, parts: Array, bundled: Array) -> Graphs:
    """The throughput network's input, from the analytical model's answer."""
    placement, has_bundles = batch.placement, batch.stages.in_a_worker
    senders = np.maximum(placement.channels / np.maximum(placement.parallelism, 1), 1)
    of_stages = [
        np.log(bundled / 1000) / 3 * batch.stages.python,
        # A bundle that is larger than the buffers before it holds up its senders.
        has_bundles * np.log1p(bundled * batch.inputs.bytes / BUFFER_BYTES / senders) / 2,
        has_bundles * np.log1p(bundled * batch.outputs.bytes * batch.stages.selectivity / BUFFER_BYTES) / 3,
        np.log(senders) / 3,
        np.log(threads_in(batch)) / 3,
        placement.fanned_out,
    ]
    return _graphs(batch, parts, of_stages, _size(batch))


def latency_graphs(batch: LayoutBatch, parts: Array, delays: Delays, rates: Array) -> Graphs:
    """The latency network's input, from the analytical model's delays."""
    tick, bundles = batch.jobs.bundle_seconds, delays.bundles
    total = delays.seconds.sum(axis=1, keepdims=True)
    loads = np.minimum(rates[:, None, None] * shared_loads(demands_of(batch, parts), batch), 1.5)
    has_bundles = batch.stages.in_a_worker & batch.placement.enters
    on_the_path = has_bundles & (delays.seconds > 0)
    arriving = rates[:, None] * batch.stages.inflow / np.maximum(batch.placement.parallelism, 1)
    of_stages = [
        delays.seconds / total,
        delays.busy,
        np.log1p(bundles.cycle / tick),
        *(delays.waits.spent[..., each] / total for each in (Part.STEP, Part.ENTRY, Part.RECEIVE)),
        *(loads[..., each] for each in Resource),
        has_bundles * delays.backlog / total,
        has_bundles * np.log1p(bundles.closing / tick),
        has_bundles * np.log1p(bundles.seconds / tick) / 2,
        has_bundles * np.minimum(bundles.records / batch.jobs.bundle_size, 1),
        has_bundles * np.tanh(np.log(np.maximum(arriving * tick, 1e-9)) / 4),
        has_bundles * bundles.later,
        np.log1p(np.cumsum(on_the_path, axis=1)),
        np.log1p(arriving * batch.inputs.bytes * bundles.cycle / BUFFER_BYTES) / 2,
        *(has_bundles * each for each in _in_whole_ticks(delays, tick)),
        np.log(threads_in(batch)) / 3,
    ]
    # The bundle before a stage may lie further upstream than the messages travel.
    told = [delays.busy, np.log1p(bundles.cycle / tick), *_in_whole_ticks(delays, tick)]
    of_stages += _of_the_previous_bundle(batch, on_the_path, told)
    of_jobs = [
        loads.max(axis=(1, 2))[:, None],
        np.log(total) / 3,
        delays.unmeasured[:, None],
        delays.core_utilization[:, None],
        *loads.max(axis=1).T[:, :, None],
        np.log(total / tick) / 3,
        np.log1p(on_the_path.sum(axis=1, keepdims=True)),
        np.log1p((has_bundles * bundles.closing / tick).max(axis=1, keepdims=True)),
        (on_the_path * delays.backlog).sum(axis=1, keepdims=True) / total,
        *_size(batch),
    ]
    return _graphs(batch, parts, of_stages, of_jobs)


def rows_of(batch: LayoutBatch) -> Array:
    """Each stage's row in the graphs, by layout and stage."""
    return np.asarray(np.cumsum(batch.stages.real).reshape(batch.stages.real.shape) - 1)


def _graphs(batch: LayoutBatch, parts: Array, of_stages: list[Array], of_jobs: list[Array]) -> Graphs:
    real, placement, rows = batch.stages.real, batch.placement, rows_of(batch)
    demands = demands_of(batch, parts)
    loads = shared_loads(demands, batch)
    period = loads.max(axis=(1, 2), keepdims=True)
    demands, loads, function = demands / period, loads / period, parts[:, :, Part.FUNCTION] / period
    threads = summed_over(
        placement.workers, placement.enters * np.where(batch.jobs.loopback, placement.parallelism, 1)
    )
    by_resource = [each[..., resource] for each in (demands, loads, function) for resource in Resource]
    worker_rows = np.take_along_axis(rows, placement.workers, axis=1)
    flows, senders, receivers = _flows(batch, rows)
    return Graphs(
        operators=_table([*_operators(batch), *by_resource, *of_stages], real),
        workers=_table([loads[..., Resource.GIL], np.log1p(threads) / 2], real),
        worker_of=np.where(placement.workers == NO_WORKER, NOWHERE, worker_rows)[real].astype(np.int32),
        host_of=np.nonzero(real)[0].astype(np.int32),
        hosts=_table([*_hosts(batch), *loads.max(axis=1).T[:, :, None], *of_jobs], real[:, :1]),
        flows=flows,
        senders=senders,
        receivers=receivers,
    )


def _table(columns: Sequence[Array], kept: Array) -> Array:
    return np.ascontiguousarray(np.stack(columns, dtype=np.float32)[:, kept].T)


def _operators(batch: LayoutBatch) -> list[Array]:
    stages, placement = batch.stages, batch.placement
    wall, parallelism = stages.cost[..., Resource.THREAD] + 1e-6, np.maximum(placement.parallelism, 1)
    return [
        *map(batch.of_kind, _DISTINCT_KINDS),
        *(stages.python, stages.relational, stages.batched, batch.state.in_time_windows),
        *(placement.enters, placement.exits, placement.receives, placement.sends),
        np.log1p(stages.inflow),
        np.log1p(stages.selectivity),
        np.log1p(batch.outputs.bytes / 200) / 2,
        np.log1p(batch.outputs.fields) / 3,
        np.log1p(wall / 20e-6) / 4,
        np.log1p(stages.cost[..., Resource.CORES] / wall),
        stages.cost[..., Resource.GIL] / wall,
        np.log1p(batch.state.keys / parallelism) / 6,
        placement.misses,
        np.log(np.maximum(batch.state.overlap, 1)),
        np.log(parallelism) / 3,
        np.log(np.maximum(placement.shares * parallelism, 1)),
    ]


def _in_whole_ticks(delays: Delays, tick: Array) -> list[Array]:
    """What the analytical model smooths over: a cycle takes whole ticks, and results wait for the next."""
    closing = delays.bundles.closing / tick
    smooth = (1 + closing) / (1 - delays.busy)
    whole = np.ceil(smooth + 1e-6)
    processing = delays.busy * whole + closing
    return [2 * (whole - smooth) / smooth, 2 / whole, -processing % 1 / (1 + processing), np.tanh(processing)]


def _of_the_previous_bundle(batch: LayoutBatch, on_the_path: Array, columns: list[Array]) -> list[Array]:
    """For each bundle on the slowest path, the values of the bundle before it, and what the two share."""
    placement = batch.placement
    latest = np.maximum.accumulate(np.where(on_the_path, np.arange(on_the_path.shape[1]), -1), axis=1)
    previous = np.roll(latest, 1, axis=1)

    def there(values: Array) -> Array:
        return np.take_along_axis(values, previous, axis=1)

    subtasks = np.log(np.maximum(placement.parallelism, 1)) / 3
    shared = [there(each) == each for each in (placement.threads, placement.workers)]
    return [on_the_path * (previous >= 0) * each for each in (*map(there, [*columns, subtasks]), *shared)]


def _size(batch: LayoutBatch) -> list[Array]:
    """The cores, and the subtasks with bundles for each of them."""
    subtasks = (batch.placement.enters * batch.placement.parallelism).sum(axis=1, keepdims=True)
    return [np.log(np.maximum(batch.jobs.cores, 1)) / 4, np.log1p(subtasks / batch.jobs.cores) / 2]


def _hosts(batch: LayoutBatch) -> list[Array]:
    jobs = batch.jobs
    return [
        jobs.loopback,
        jobs.per_operator,
        np.log(jobs.bundle_size / 1000) / 3,
        np.log(jobs.bundle_seconds) / 3,
        np.log(np.maximum(jobs.buffer_seconds, 1e-3) / 0.1) / 3,
        np.log1p(batch.placement.processes / jobs.cores) / 2,
        np.log(jobs.speed / REFERENCE_SPEED),
        1 / np.maximum(jobs.cores, 1),
    ]


def _flows(batch: LayoutBatch, rows: Array) -> tuple[Array, Array, Array]:
    links, placement = batch.links, batch.placement

    def ends(values: Array) -> tuple[Array, Array]:
        return np.take_along_axis(values, links.upstream, axis=1), np.take_along_axis(
            values, links.downstream, 1
        )

    features = [
        links.hashed,
        np.equal(*ends(placement.threads)),
        np.equal(*ends(placement.fusions)),
        np.log1p(ends(placement.channels)[1]) / 4,
    ]
    senders, receivers = (end[links.real].astype(np.int32) for end in ends(rows))
    return _table(features, links.real), senders, receivers
