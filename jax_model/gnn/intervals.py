"""Says how far a prediction may be off, from the errors on queries that were left out of training."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from jax_model.analytical.loads import demands_of, shared_loads
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array

_HELD_SHARE = 0.9
_WIDENING = 0.15  # Each doubling beyond the measured range adds an independent log error of this size.
_WIDENING_FOR_LEVERS = 1.6  # The least that holds nine in ten of such latencies in the training corpus.


class Uncertainty(NamedTuple):
    """What widens each prediction's interval.

    `unmeasured` is the share of it that rests on no measurement of the job, and `disagreement` the standard
    deviation of the members' log answers.
    """

    unmeasured: Array
    disagreement: Array


_FACTORS = {"always": 0.05, "unmeasured": 0.2, "disagreement": 1.0}
UNCALIBRATED = {
    f"{quantity}_{name}": each
    for quantity in ("throughput", "latency")
    for name, each in {**_FACTORS, "trust": 1.0}.items()
}


def spreads(errors: Mapping[str, float], quantity: str, uncertainty: Uncertainty, distances: Array) -> Array:
    """The factor within which nine in ten measurements of the quantity lie, for each prediction."""
    factors = np.array([errors[f"{quantity}_{name}"] for name in _FACTORS])
    beyond = _WIDENING * np.sqrt(distances / np.log(2))
    return np.asarray(np.exp(_log_half_widths(factors, uncertainty) + beyond))


def widening_for_levers(batch: LayoutBatch) -> Array:
    """The factor by which threads or a fan-out widen each layout's interval of latency."""
    has_one = ((batch.placement.function_threads > 1) | batch.placement.fanned_out).any(axis=1)
    return np.where(has_one, _WIDENING_FOR_LEVERS, 1.0)


def widening_for_timed_stages(batch: LayoutBatch, parts: Array) -> Array:
    """The factor by which each layout slows down if the stages timed in the JVM cost their most."""
    demands = demands_of(batch, parts)
    dearest = demands * np.maximum(batch.stages.timed_within, 1)[..., None]
    return np.asarray(
        shared_loads(dearest, batch).max(axis=(1, 2)) / shared_loads(demands, batch).max(axis=(1, 2))
    )


def calibrated(quantity: str, uncertainty: Uncertainty, log_errors: Array) -> dict[str, float]:
    """The factors that `spreads` takes: a Laplace fit, scaled until the intervals hold enough errors."""

    def negative_log_likelihood(logs: Array) -> float:
        sizes = _log_half_widths(np.exp(logs), uncertainty)
        return float(np.sum(np.abs(log_errors) / sizes + np.log(sizes)) + np.sum((logs - start) ** 2) / 2)

    start = np.log(list(_FACTORS.values()))
    factors = np.exp(minimize(negative_log_likelihood, start, method="Nelder-Mead").x)
    share = min(_HELD_SHARE * (1 + 1 / len(log_errors)), 1)
    scale = max(np.quantile(np.abs(log_errors) / _log_half_widths(factors, uncertainty), share), 1e-3)
    return {
        f"{quantity}_{name}": float(scale * factor) for name, factor in zip(_FACTORS, factors, strict=True)
    }


def _log_half_widths(factors: Array, uncertainty: Uncertainty) -> Array:
    return np.asarray(
        np.sqrt(factors[0] ** 2 + np.sum((factors[1:, None] * np.array(uncertainty)) ** 2, axis=0))
    )
