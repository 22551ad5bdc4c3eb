"""Scores the training itself on queries that it leaves out in turn. Those errors set the intervals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jax_model.analytical.model import AnalyticalModel
from jax_model.gnn.intervals import Uncertainty, calibrated
from jax_model.gnn.model import LearnedModel, corrected_latency, corrected_parts
from jax_model.placement import Array
from jax_model.training.ensembles import fit
from jax_model.training.predictors import log_errors, predictor_of
from jax_model.training.pretraining import Pretrained
from jax_model.training.samples import Sample, layout_batch_for, rates_of
from jax_model.weights import Weights

FOLDS = 4
_TRUSTS = (0.25, 0.5, 0.75, 1.0)


class TooFewQueries(ValueError):
    pass


class ValidationErrors(NamedTuple):
    """Log errors of models that had not seen the sample's query. The last two are as in `Uncertainty`."""

    network: Array
    analytical: Array
    unmeasured: Array
    disagreement: Array


class Trained(NamedTuple):
    """Calibrated weights, and the errors that they were calibrated on."""

    weights: Weights
    validation: dict[str, ValidationErrors]  # By quantity.


def train(
    saturated: Sequence[Sample], paced: Sequence[Sample], start: Weights | Pretrained | None = None
) -> Trained:
    """Fits weights, with the networks trusted as far as validation bears them out, and calibrated intervals.

    Where there are too few queries to validate a quantity, it keeps the trust and the intervals of `start`.
    """
    require_enough_queries(saturated, paced, from_weights=isinstance(start, Weights))
    validation = cross_validated(saturated, paced, start)
    errors = dict(start.errors if isinstance(start, Weights) else {})
    for quantity, found in validation.items():
        trust = best_trust(found.network, found.analytical)
        shrunk = found.analytical + trust * (found.network - found.analytical)
        validation[quantity] = found._replace(network=shrunk)
        errors |= calibrated(quantity, Uncertainty(found.unmeasured, found.disagreement), shrunk)
        errors[f"{quantity}_trust"] = trust
    return Trained(replace(fit(saturated, paced, start), errors=errors), validation)


def require_enough_queries(saturated: Sequence[Sample], paced: Sequence[Sample], from_weights: bool) -> None:
    """Raises TooFewQueries if there are too few to train on, or to fine-tune `from_weights`."""
    needed, queries = (1, _queries_of(saturated)) if from_weights else (FOLDS, _queries_of(paced))
    if len(queries) < needed:
        wanted = "a query that is" if from_weights else f"{FOLDS} queries that are"
        raise TooFewQueries(
            f"training needs steady measurements of {wanted} not held out, and there are {len(queries)}"
        )


def best_trust(network: Array, analytical: Array) -> float:
    """The share of the corrections that leaves the least of these log errors. A small corpus earns little."""
    return min(_TRUSTS, key=lambda trust: np.abs(analytical + trust * (network - analytical)).mean())


def cross_validated(
    saturated: Sequence[Sample], paced: Sequence[Sample], start: Weights | Pretrained | None
) -> dict[str, ValidationErrors]:
    """The errors on queries left out in turn, for each quantity that was measured on enough of them."""
    samples = {"throughput": saturated, "latency": paced}
    found: dict[str, list[ValidationErrors]] = {
        name: [] for name, each in samples.items() if len(_queries_of(each)) >= FOLDS
    }
    queries = list(dict.fromkeys([*sorted(_queries_of(paced)), *_queries_of(saturated)]))
    for left_out in (queries[fold::FOLDS] for fold in range(FOLDS if found else 0)):
        rest = [
            [sample for sample in each if sample.deployment.query not in left_out]
            for each in samples.values()
        ]
        weights = fit(rest[0], rest[1], start)
        for quantity, folds in found.items():
            folds.append(_errors(weights, [x for x in samples[quantity] if x.deployment.query in left_out]))
    return {quantity: ValidationErrors(*np.concatenate(folds, axis=1)) for quantity, folds in found.items()}


def _queries_of(samples: Sequence[Sample]) -> list[int]:
    return list(dict.fromkeys(sample.deployment.query for sample in samples))


def _errors(weights: Weights, samples: Sequence[Sample]) -> ValidationErrors:
    batch, trust = layout_batch_for(samples), np.ones(len(samples))
    answers = corrected_parts(batch, weights.constants, weights.throughput, trust)
    if samples[0].rate:
        answers = corrected_latency(
            batch, weights.constants, weights.latency, trust, answers.values, rates_of(samples)
        )
    network, analytical = (
        log_errors(predictor_of(model(weights))(samples), samples)
        for model in (LearnedModel, AnalyticalModel)
    )
    return ValidationErrors(network, analytical, *answers.uncertainty)
