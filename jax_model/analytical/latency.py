"""The analytical model of latency: on the slowest path, a record waits in each bundle and each buffer."""

from typing import NamedTuple

import numpy as np

from jax_model.analytical.buffers import BUFFER_BYTES
from jax_model.analytical.bundles import BUNDLE_PRIORS, Bundles, backlog_seconds, bundles
from jax_model.analytical.engine import slowness
from jax_model.analytical.loads import demands_of, engine_share, paid_parts, shared_loads, summed_over
from jax_model.analytical.throughput import share_of_cores
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array
from jax_model.prediction import Part, Resource, Waits
from jax_model.weights import Constants

# Shares of a load, of a timeout or of a cycle, unless they are in seconds.
LATENCY_PRIORS: Constants = {
    **BUNDLE_PRIORS,
    "own_load": 0.95,
    "contention": 0.3,
    "first_buffer": 0.9,
    "later_buffer": 0.6,
    "hop_seconds": 0.002,
    "watermark_seconds": 0.1,
    "watermark_wait": 0.3,
    "queue_seconds": 0.01,
    "driver_seconds": 0.005,
}
_BUSIEST, _MOST_LOAD = 0.93, 1.2


class Delays(NamedTuple):
    """Where a record waits. The first four fields are by layout and stage.

    `seconds` is zero off the slowest path, and `backlog` is the part of a bundle's wait that a jam adds. The
    next two are by layout. `core_utilization` is the share of the cores that is busy, with the closing of
    bundles. `unmeasured` is how much of the latency hangs on the offsets between timers, on the engine's
    work, or on a resource that is nearly full.
    """

    seconds: Array
    busy: Array
    bundles: Bundles
    backlog: Array
    core_utilization: Array
    unmeasured: Array
    waits: Waits


def delays(batch: LayoutBatch, constants: Constants, parts: Array, rates: Array) -> Delays:
    """Each layout's delays at its `rates`, in source records a second. `parts` are as at saturation."""
    stages, placement, jobs = batch.stages, batch.placement, batch.jobs
    demands = demands_of(batch, parts) * rates[:, None, None]
    alone = np.max([summed_over(placement.fusions, demands[..., each]) for each in Resource], axis=0)
    load = shared_loads(demands, batch).max(axis=2)
    shared = constants["contention"] * np.maximum(load - alone, 0)
    busy, fullest = np.minimum([constants["own_load"] * alone + shared, load], _BUSIEST)
    arriving = np.maximum(rates[:, None] * stages.inflow / np.maximum(placement.parallelism, 1), 1e-9)

    feeds = _feeds(batch)
    bundled = bundles(batch, constants, feeds, busy, arriving)
    queueing = constants["queue_seconds"] * slowness(jobs.speed) * fullest / (1 - fullest)
    seconds = np.zeros((*busy.shape, len(Part)))
    seconds[..., Part.FUNCTION] = stages.cost[..., Resource.THREAD]
    seconds[..., Part.STEP] = (
        _for_watermarks(batch, constants, bundled.cycle, rates)
        + ~feeds.any(axis=2) * constants["driver_seconds"]
    )
    backlog = backlog_seconds(batch, constants, bundled.closing, np.minimum(load, _MOST_LOAD))
    seconds[..., Part.ENTRY] = stages.in_a_worker * (bundled.seconds + backlog)
    is_flushed = bundled.in_blocks | (feeds & bundled.in_blocks[:, None]).any(axis=2)
    buffered = np.where(is_flushed, 0, _buffered(batch, constants, arriving, bundled.later))
    seconds[..., Part.RECEIVE] = buffered + constants["hop_seconds"] + queueing
    spent = seconds * paid_parts(batch)
    spent *= _slowest_path(feeds, spent.sum(axis=2))[..., None]
    queued = (spent[..., Part.RECEIVE] > 0) * queueing
    by_one_timer = spent[..., Part.ENTRY] * (1 - bundled.closing / np.maximum(bundled.cycle, 1e-9)).clip(0)
    by_chance = 1 - by_one_timer.max(axis=1) / spent.sum(axis=(1, 2))
    core_utilization = np.minimum(share_of_cores(batch, constants, _held(bundled.records), rates), 1)
    fullness = np.clip(load.max(axis=1), core_utilization, 1)
    unmeasured = by_chance**2 + (engine_share(batch, parts) * fullest.max(axis=1)) ** 2 + fullness**2
    waits = Waits(seconds, spent, queued)
    return Delays(spent.sum(axis=2), busy, bundled, backlog, core_utilization, unmeasured, waits)


def _held(arrivals: Array) -> Array:
    """The records in a bundle, for so many in a cycle. A cycle in which none comes has no bundle."""
    some = np.maximum(arrivals, 1e-9)
    return np.asarray(some / -np.expm1(-some))


def _feeds(batch: LayoutBatch) -> Array:
    """A mask of which stages feed which, by layout, stage and input."""
    links, (layouts, stages) = batch.links, batch.stages.real.shape
    feeds = np.zeros((layouts, stages, stages), bool)
    feeds[np.nonzero(links.real)[0], links.downstream[links.real], links.upstream[links.real]] = True
    return feeds


def _for_watermarks(batch: LayoutBatch, constants: Constants, cycle: Array, rates: Array) -> Array:
    """The wait for a watermark. A timer emits them, and in SQL so does event time, once a period on."""
    speedup = np.maximum(batch.stages.relational * batch.jobs.event_seconds_per_record * rates[:, None], 1)
    waits = constants["watermark_seconds"] / speedup + constants["watermark_wait"] * cycle
    return np.asarray(batch.state.in_time_windows * waits)


def _buffered(batch: LayoutBatch, constants: Constants, arriving: Array, later: Array) -> Array:
    """The wait in a network buffer, until it is full or times out. A burst's end always waits it out."""
    placement, timeout = batch.placement, batch.jobs.buffer_seconds
    channel_bytes = arriving * placement.parallelism * batch.inputs.bytes / np.maximum(placement.channels, 1)
    filling = BUFFER_BYTES / np.maximum(channel_bytes, 1)
    first = constants["first_buffer"] * np.minimum(filling, timeout)
    waits = np.where(later, constants["later_buffer"] * timeout, first)
    return np.asarray(np.where(batch.jobs.fills_buffers, filling, waits))


def _slowest_path(feeds: Array, seconds: Array) -> Array:
    """A mask of the stages on each layout's slowest path."""
    reached, rows = np.zeros_like(seconds), np.arange(len(seconds))
    for at in range(seconds.shape[1]):
        reached[:, at] = seconds[:, at] + (feeds[:, at] * reached).max(axis=1)
    on_path = np.zeros(seconds.shape, bool)
    on_path[rows, reached.argmax(axis=1)] = True
    for at in reversed(range(seconds.shape[1])):
        before = feeds[:, at] * reached
        on_path[rows, before.argmax(axis=1)] |= on_path[:, at] & feeds[:, at].any(axis=1)
    return on_path
