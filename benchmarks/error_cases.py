"""Scores the shipped model and the simulator on the hardest cases of held-out queries."""

import functools
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from jax_model.analytical.latency import delays
from jax_model.analytical.loads import engine_share
from jax_model.analytical.throughput import parts_at_saturation
from jax_model.evaluation.scores import QErrors, share_inside
from jax_model.gnn.model import LearnedModel
from jax_model.prediction import Estimate, Part
from jax_model.simulator.constants import SimulatorConstants
from jax_model.training.corpus import read_corpus
from jax_model.training.predictors import log_errors, predictor_of, simulator_with
from jax_model.training.samples import (
    Sample,
    layout_batch_for,
    paced_samples,
    rates_of,
    saturated_samples,
    without_levers,
)

MODEL = LearnedModel()
_SHORT_BUNDLE_SECONDS, _RESAMPLES = 0.05, 2000
_LAST_EARLY_QUERY = 111  # The rule that discards points was made after looking at those up to it.


@functools.cache
def simulated(sample: Sample) -> Estimate:
    return simulator_with(MODEL.weights, SimulatorConstants())([sample])[0]


def report_gains(quantity: str, samples: Sequence[Sample]) -> None:
    """Each model's mean log error over the analytical model's, with a 90% bootstrap interval over queries."""
    queries = np.unique([each.deployment.query for each in samples], return_inverse=True)[1]
    draws = np.random.default_rng(0).integers(queries.max() + 1, size=(_RESAMPLES, queries.max() + 1))

    def by_query(answers: Sequence[Estimate]) -> np.ndarray:
        return np.bincount(queries, np.abs(log_errors(answers, samples)))

    plain = by_query(predictor_of(MODEL.analytical)(samples))
    for name, answers in ("network", predictor_of(MODEL)(samples)), ("simulator", [*map(simulated, samples)]):
        errors = by_query(answers)
        low, high = np.percentile(errors[draws].sum(axis=1) / plain[draws].sum(axis=1), [5, 95])
        print(
            f"{quantity}, {name} over analytical: {errors.sum() / plain.sum():.2f} ({low:.2f} to {high:.2f})"
        )


def report(case: str, samples: Sequence[Sample], is_in: Sequence[bool]) -> None:
    chosen = list(compress(samples, is_in))
    answers = predictor_of(MODEL)(chosen)
    errors, inside = QErrors.of(log_errors(answers, chosen)), share_inside(answers, chosen)
    of_the_simulator = QErrors.of(log_errors([*map(simulated, chosen)], chosen))
    print(f"{case:<35}{len(chosen):>4} points  {errors}, {inside:.0%} inside; simulator: {of_the_simulator}")


def main() -> None:
    held_out = [each for each in read_corpus(Path(__file__).with_name("corpus.jsonl")) if each.held_out]
    saturated, paced = (without_levers(of(held_out)) for of in (saturated_samples, paced_samples))
    for quantity, samples in (("Throughput", saturated), ("Latency", paced)):
        is_early = np.array([each.deployment.query <= _LAST_EARLY_QUERY for each in samples])
        report(quantity, samples, [True] * len(samples))
        report(f"{quantity}, earlier queries", samples, is_early)
        report(f"{quantity}, later queries", samples, ~is_early)
        report_gains(quantity, samples)

    constants, batch = MODEL.weights.constants, layout_batch_for(saturated)
    is_engine = engine_share(batch, parts_at_saturation(batch, constants)[0]) > 0.5
    report("Throughput, mostly engine work", saturated, is_engine)
    report("Throughput, mostly functions", saturated, ~is_engine)

    batch = layout_batch_for(paced)
    spent = delays(batch, constants, parts_at_saturation(batch, constants)[0], rates_of(paced)).waits.spent
    bundles = (spent[..., Part.ENTRY] > 0).sum(axis=1)
    is_short = batch.jobs.bundle_seconds[:, 0] <= _SHORT_BUNDLE_SECONDS
    report("Latency, short bundles", paced, is_short)
    report("Latency, longer bundles", paced, ~is_short)
    report("Latency, several longer bundles", paced, ~is_short & (bundles > 1))
    report("Latency, one longer bundle", paced, ~is_short & (bundles == 1))


if __name__ == "__main__":
    main()
