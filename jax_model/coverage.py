"""The range that was measured or simulated, and how far outside it a job lies."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array
from jax_model.prediction import Resource

Coverage = Mapping[str, float]  # The largest value, by dimension.
_LEAST, _LEAST_REPORTED_FACTOR = 1e-9, 1.2


class _Dimension(NamedTuple):
    """A quantity in which a job can lie outside the corpus, and how a message words it."""

    phrase: str
    of: Callable[[LayoutBatch], Array]


_DIMENSIONS = {
    "parallelism": _Dimension("a parallelism of {:,.0f}", lambda b: b.placement.parallelism),
    "threads": _Dimension("a thread count of {:,.0f}", lambda b: b.placement.function_threads),
    "cores": _Dimension("{:.3g} cores", lambda b: b.jobs.cores),
    "operators": _Dimension("{:,.0f} operators", lambda b: b.stages.real.sum(axis=1, keepdims=True)),
    "function": _Dimension("{:,.0f} ms a record", lambda b: 1e3 * b.stages.cost[..., Resource.THREAD]),
    "record": _Dimension("records of {:,.0f} bytes", lambda b: b.outputs.bytes),
    "bundle_size": _Dimension("bundles of {:,.0f} records", lambda b: b.jobs.bundle_size),
    "bundle_time": _Dimension("bundles of {:.3g} s", lambda b: b.jobs.bundle_seconds),
}


def coverage_of(batch: LayoutBatch) -> Coverage:
    """The largest value in the batch, for each dimension."""
    return {name: float(dimension.of(batch).max()) for name, dimension in _DIMENSIONS.items()}


def widest(ranges: Sequence[Coverage]) -> Coverage:
    """The range that holds all these."""
    return {name: max(_LEAST, *(each[name] for each in ranges)) for name in _DIMENSIONS}


def distances(batch: LayoutBatch, coverage: Coverage) -> Array:
    """How far each layout lies outside the range: the logarithm of the largest factor, or 0."""
    factors = [each.of(batch).max(axis=1) / coverage[name] for name, each in _DIMENSIONS.items()]
    return np.asarray(np.log(np.maximum(factors, 1)).max(axis=0))


def extrapolations(batch: LayoutBatch, coverage: Coverage) -> tuple[str, ...]:
    """A phrase for each dimension in which the batch clearly exceeds the measured range."""
    return tuple(
        f"{dimension.phrase.format(most)} (measured: up to {dimension.phrase.format(coverage[name])})"
        for name, dimension in _DIMENSIONS.items()
        if (most := float(dimension.of(batch).max())) > _LEAST_REPORTED_FACTOR * coverage[name]
    )
