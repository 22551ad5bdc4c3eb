"""How often a Python stage goes to the JVM for its keyed state, under its worker's caches and bundles.

The worker fetches a state that it has not cached. It writes a changed one back when it evicts it, and at the
end of each bundle. So a cache pays in full only with bundles in which the keys come again.
"""

import numpy as np

from jax_model.key_classes import distinct_among
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array
from jax_model.prediction import Resource
from jax_model.workload import Layout

_LEAST_FETCH_SECONDS = 80e-6  # Of a worker's CPU time.
_OVERFLOW = (0.75, 1.25)  # The estimated shares of a cache at which the first and all windows are dropped.


def fetches_for_a_record(batch: LayoutBatch, bundled: Array) -> Array:
    """The fetches for each record in bundles of so many.

    Where no pilot counted them, the time of a miss tells if there are any.
    """
    state, placement = batch.state, batch.placement
    makes_one = np.clip(state.miss[..., Resource.CORES] / _LEAST_FETCH_SECONDS, 0, 1)
    on_a_miss = np.where(state.is_counted, state.fetches_on_a_miss, makes_one)
    of_maps = state.map_lookups * np.maximum(placement.map_misses, placement.misses)
    always = np.where(state.in_time_windows, _windows_opened(batch), state.fetches)
    fetches = always + on_a_miss * placement.misses + of_maps + _dropped_windows(batch, bundled)
    return np.asarray(batch.stages.caches_state * fetches)


def commits_at_the_end(batch: LayoutBatch, bundled: Array) -> Array:
    """How many states a stage writes back at the end of a bundle of so many records."""
    return np.asarray(np.minimum(_changed(batch, bundled), batch.jobs.cache_size))


def commits_for_a_record(batch: LayoutBatch, bundled: Array) -> Array:
    """The write-backs for each record in bundles of so many: at once, on eviction, and at a bundle's end."""
    state = batch.state
    evicted = state.stateful * state.writes * batch.placement.misses
    return np.asarray(
        batch.stages.caches_state * (state.stores + np.maximum(_changed(batch, bundled) / bundled, evicted))
    )


def entries_beyond_the_default(batch: LayoutBatch) -> Array:
    """The cached entries that a subtask has beyond Flink's default. It visits each at a bundle's end."""
    state = batch.state
    of_its_keys = state.keys * state.entries / np.maximum(batch.placement.parallelism, 1)
    held = np.minimum(np.where(state.in_time_windows, np.inf, of_its_keys), batch.jobs.cache_size)
    return np.asarray(batch.stages.caches_state * state.stateful * np.maximum(held - Layout.cache_size, 0))


def _changed(batch: LayoutBatch, bundled: Array) -> Array:
    """The cached states that so many records of a subtask change. Each window that they open is one more."""
    state = batch.state
    keyed, keys = batch.stages.caches_state & state.stateful, np.zeros(bundled.shape)
    parallelism = batch.placement.parallelism[keyed]
    keys[keyed] = distinct_among(state.key_classes[keyed], bundled[keyed] * parallelism) / parallelism
    opened = batch.stages.caches_state * _windows_opened(batch) * bundled
    return np.asarray(np.minimum(keys * state.writes + opened, np.maximum(bundled * state.writes, opened)))


def _windows_opened(batch: LayoutBatch) -> Array:
    """The states of time windows that a record opens. Where no pilot counted them, each gives a result."""
    state = batch.state
    return np.asarray(
        state.in_time_windows * np.where(state.is_counted, state.fetches, batch.stages.selectivity)
    )


def _dropped_windows(batch: LayoutBatch, bundled: Array) -> Array:
    """The fetches, for each record, of windows that the cache has dropped before they fire.

    The watermark waits for a bundle's end, so all windows that a bundle opens are open together. They fire
    oldest first, so once they overflow the cache, each fetch evicts a window that is about to fire.
    """
    state, opened = batch.state, _windows_opened(batch)
    held = state.keys * state.entries / np.maximum(batch.placement.parallelism, 1) + opened * bundled
    return np.asarray(opened * np.interp(held / np.maximum(batch.jobs.cache_size, 1), _OVERFLOW, (0, 1)))
