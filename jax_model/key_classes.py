"""How often keys come again, which decides how much state a worker fetches and writes back."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jax_model.workload import Keys, StateUse

CLASSES = 8
_LEAST_COUNTS = (1, 2, 3, 4, 8, 32, 128)  # Of each class in a sample, after that of the keys that it missed.
_RARE, _ENOUGH_KEYS = 3, 3


def classes_in(counts: Sequence[int], distinct: int) -> tuple[tuple[float, float], ...]:
    """Groups a sample's keys by frequency, as in `Keys.classes`. Rare keys get Good-Turing shares."""
    seen = np.array(counts)
    classes = [(distinct - len(seen), np.sum(seen == 1) / max(distinct - len(seen), 1))]
    for least, end in zip(_LEAST_COUNTS, (*_LEAST_COUNTS[1:], np.inf), strict=True):
        members = seen[(least <= seen) & (seen < end)]
        once_more = np.sum(seen == least + 1)
        records = (least + 1) * once_more if least <= _RARE and once_more >= _ENOUGH_KEYS else members.sum()
        classes.append((len(members), records / max(len(members), 1)))
    total = sum(keys * each for keys, each in classes)
    return tuple((float(keys), float(each / total)) for keys, each in classes if keys)


@functools.lru_cache(maxsize=256)
def class_table(keys: Keys | None) -> NDArray[np.float64]:
    """The key classes as two rows: the numbers of keys, and one key's share of the records.

    Without a sample, the hot keys are one class and the rest another.
    """
    classes = keys.classes if keys else ()
    if keys and not classes:
        hot, share = len(keys.top_shares), sum(keys.top_shares)
        cold = max(keys.count - hot, 0)
        classes = ((hot, share / max(hot, 1)), (cold, max(1 - share, 0) / max(cold, 1)))
    return np.array([*classes, *[(0, 0)] * CLASSES][:CLASSES], float).T


def distinct_among(table: NDArray[np.float64], records: NDArray[np.float64]) -> NDArray[np.float64]:
    """The expected number of distinct keys among so many records, given a `class_table`."""
    return np.asarray(-(table[..., 0, :] * np.expm1(-table[..., 1, :] * records[..., None])).sum(axis=-1))


@functools.lru_cache(maxsize=4096)
def miss_share(keys: Keys, cached_keys: float, records: float = 0) -> float:
    """The share of records whose key is not among the last so many, by Che's approximation.

    Of an input of so many `records`, the first of each key is a miss too.
    """
    table, spans = class_table(keys), np.geomspace(1, 1e9, 200)
    held = distinct_among(table, spans)
    firsts = float(distinct_among(table, np.array(records))) / records if records else 0.0
    if not cached_keys or held[-1] <= cached_keys:
        return firsts if cached_keys else 1.0
    span = np.interp(cached_keys, held, spans)  # The records for which a key stays cached.
    return max(float((table[0] * table[1] * np.exp(-table[1] * span)).sum()), firsts)


def key_misses(keys: Keys, parallelism: int, cache_size: int) -> float:
    """The share of records whose key's state is not in their subtask's cache."""
    state = keys.state or StateUse()
    cached_keys = state.cached_keys or cache_size / max(state.entries, 1)
    return miss_share(keys, cached_keys * parallelism, state.records)


def map_misses(keys: Keys, read_cache_size: int) -> float:
    """The share of look-ups in map state that find no cached entry, while the map itself is cached."""
    if not (keys.state and keys.state.map_entries):
        return 0.0
    lookups = keys.state.records * keys.state.map_lookups
    return miss_share(keys.state.map_entries, read_cache_size * keys.count, lookups)
