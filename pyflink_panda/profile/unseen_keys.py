"""Estimates how many keys an input has besides those that a sample shows."""

import numpy as np
from numpy.typing import NDArray

_LEAST_COUNTS = np.array([1, 2, 3, 4, 6, 10])  # Keys are compared by how many were seen so often or more.
_SKEWS, _FACTORS = np.linspace(0, 1.5, 31), np.geomspace(1, 1000, 73)
_RANK_BINS = 60
_AS_LIKELY = 1.0  # In log likelihood. Of the fits within it, the one with the fewest keys is taken.
_ENOUGH_REPEATED_KEYS = 10


def unseen_keys(counts: tuple[int, ...]) -> float:
    """Chao's estimate, by the keys that were seen once and twice, or else that of Zipf's law if it is higher.

    Chao's is a lower bound. It is near the truth for equally frequent keys, and far below it for a long tail.
    """
    once, twice = counts.count(1), counts.count(2)
    at_least = once * (once - 1) / (2 * (twice + 1))
    if not at_least or sum(count > 2 for count in counts) < _ENOUGH_REPEATED_KEYS:
        return at_least
    return max(at_least, _keys_by_zipf(np.array(counts)) - len(counts))


def _keys_by_zipf(counts: NDArray[np.int64]) -> float:
    """The number of keys with which Zipf's law best explains how many were seen once, twice and so on."""
    keys = np.round(len(counts) * _FACTORS)
    edges = np.round(np.geomspace(1, keys + 1, _RANK_BINS, axis=-1))  # By number of keys, and bin of ranks.
    sizes, ranks = np.diff(edges), np.sqrt(edges[:, :-1] * np.maximum(edges[:, 1:] - 1, 1))
    weights = ranks ** -_SKEWS[:, None, None]
    means = counts.sum() * weights / (weights * sizes).sum(axis=-1, keepdims=True)
    times = np.arange(_LEAST_COUNTS[-1])
    exactly = np.exp(-means[..., None]) * means[..., None] ** times / np.maximum(times, 1).cumprod()
    or_more = 1 - exactly.cumsum(axis=-1)[..., _LEAST_COUNTS - 1]
    expected = np.maximum(-np.diff((or_more * sizes[..., None]).sum(axis=-2), append=0), 1e-9)
    seen = -np.diff((counts[:, None] >= _LEAST_COUNTS).sum(axis=0), append=0)
    likelihood = (seen * np.log(expected) - expected).sum(axis=-1).max(axis=0)
    return float(keys[np.argmax(likelihood >= likelihood.max() - _AS_LIKELY)])
