"""Scores the shipped model on the cases of held-out queries that are hardest, and counts its intervals."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from jax_model.analytical.latency import delays
from jax_model.analytical.loads import engine_share
from jax_model.analytical.throughput import parts_at_saturation
from jax_model.evaluation.scores import QErrors, share_inside
from jax_model.gnn.model import LearnedModel
from jax_model.prediction import Part
from jax_model.training.corpus import read_corpus
from jax_model.training.levers import without_levers
from jax_model.training.predictors import log_errors, predictor_of
from jax_model.training.samples import Sample, layout_batch_for, paced_samples, rates_of, saturated_samples

MODEL = LearnedModel()
_SHORT_BUNDLE_SECONDS = 0.05
_LAST_EARLY_QUERY = 111  # The rule that discards points was made after looking at those up to it.


def report(case: str, samples: Sequence[Sample], is_in: Sequence[bool]) -> None:
    chosen = list(compress(samples, is_in))
    answers = predictor_of(MODEL)(chosen)
    errors, inside = QErrors.of(log_errors(answers, chosen)), share_inside(answers, chosen)
    print(f"{case:<55}{len(chosen):>4} points  {errors}  in interval: {inside:.0%}")


def main() -> None:
    held_out = [each for each in read_corpus(Path(__file__).with_name("corpus.jsonl")) if each.held_out]
    saturated, paced = (without_levers(of(held_out)) for of in (saturated_samples, paced_samples))
    for quantity, samples in (("Throughput", saturated), ("Latency", paced)):
        is_early = np.array([each.deployment.query <= _LAST_EARLY_QUERY for each in samples])
        report(quantity, samples, [True] * len(samples))
        report(f"{quantity}, earlier queries", samples, is_early)
        report(f"{quantity}, later queries", samples, ~is_early)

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
