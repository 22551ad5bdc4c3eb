"""What the network is compared with, besides the analytical model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jax_model.analytical.loads import summed_over
from jax_model.gnn.model import LearnedModel
from jax_model.layout_batch import KINDS
from jax_model.placement import Array
from jax_model.prediction import Estimate, Resource
from jax_model.training.ensembles import fit
from jax_model.training.predictors import Predictor, predictor_of
from jax_model.training.samples import Sample, layout_batch_for, logs_of, rates_of
from jax_model.workload import Cost, Keys, Kind, Stage, with_inflows

_ANY_FUNCTION = Cost(200e-6, 200e-6, 200e-6)
_ANY_KEYS = Keys(1000)
_TREES = 400
_SELECTIVITY = {Kind.FILTER: 0.5, Kind.FLAT_MAP: 2.0, Kind.WINDOW: 0.1, Kind.SINK: 0.0}


def gradient_boosting(saturated: Sequence[Sample], paced: Sequence[Sample]) -> Predictor:
    """A baseline of boosted trees on flat features."""
    from sklearn.ensemble import GradientBoostingRegressor  # Only this needs it.

    throughput, latency = (
        GradientBoostingRegressor(
            loss="huber", n_estimators=_TREES, learning_rate=0.05, subsample=0.7, random_state=0
        ).fit(_flat_features(samples), logs_of(samples))
        for samples in (saturated, paced)
    )

    def predict(samples: Sequence[Sample]) -> list[Estimate]:
        trees = latency if samples[0].rate else throughput
        return list(map(Estimate, np.exp(trees.predict(_flat_features(samples))).tolist()))

    return predict


def without_the_pilot(saturated: Sequence[Sample], paced: Sequence[Sample]) -> Predictor:
    """A baseline of the same model, trained and asked with only what the job graph tells."""
    predict = predictor_of(LearnedModel(fit(_without_profile(saturated), _without_profile(paced))))
    return lambda samples: predict(_without_profile(samples))


def _flat_features(samples: Sequence[Sample]) -> Array:
    """Sums and maxima over operators, chains and workers, without the analytical model's answer."""
    batch = layout_batch_for(samples)
    stages, placement, jobs = batch.stages, batch.placement, batch.jobs
    crossings = np.add(placement.enters, placement.exits * stages.selectivity)
    per_record = [
        *stages.cost.transpose(2, 0, 1),
        *(
            stages.real,
            stages.python,
            batch.state.stateful,
            batch.state.keys,
            batch.outputs.bytes,
            batch.outputs.coding_seconds,
        ),
        *(crossings, placement.receives, batch.state.miss[..., Resource.THREAD] * placement.misses),
    ]
    loads = [
        each * stages.inflow * scale for each in per_record for scale in (1, placement.shares, 1 / jobs.cores)
    ]
    counted = [
        *map(batch.of_kind, KINDS),
        *(stages.batched, stages.relational, batch.state.in_time_windows, batch.state.overlap),
        placement.parallelism,
        placement.enters,
        placement.receives,
    ]
    columns = [
        *(summary(each, axis=1) for each in loads for summary in (np.sum, np.max)),
        *(each.sum(axis=1) for each in counted),
        placement.parallelism.max(axis=1),
        *(
            summed_over(owners, each * stages.inflow * placement.shares).max(axis=1)
            for owners in (placement.threads, placement.workers)
            for each in stages.cost.transpose(2, 0, 1)
        ),
        *(each[:, 0] for each in (*jobs, placement.processes)),
    ]
    rates = np.nan_to_num(rates_of(samples))
    return np.stack([*columns, rates, *(rates * each.max(axis=1) for each in loads[:9])], axis=1, dtype=float)


def _without_profile(samples: Sequence[Sample]) -> list[Sample]:
    def guessed(stage: Stage) -> Stage:
        return replace(
            stage,
            cost=_ANY_FUNCTION if stage.python else Cost(),
            selectivity=_SELECTIVITY.get(stage.kind, 1.0),
            keys=stage.keys and _ANY_KEYS,
            output_bytes=Stage.output_bytes,
            coding_seconds=0,
            miss=Cost(),
        )

    return [
        replace(sample, workload=with_inflows(sample.workload, map(guessed, sample.workload.stages)))
        for sample in samples
    ]
