"""Scores a cost model against measurements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_model.corpus import Deployment, steady_points
from jax_model.prediction import CostModel


class QErrors(NamedTuple):
    """A q-error is the larger of measured over predicted and predicted over measured."""

    median: float
    p95: float
    points: int


def q_errors(model: CostModel, deployments: Sequence[Deployment]) -> dict[str, QErrors]:
    """For the throughput at saturation and for the latency's 95th percentile, where there are points."""
    ratios: dict[str, list[float]] = {}
    for deployment, point in steady_points(deployments):
        workload, layout = deployment.workload_at(point), deployment.layout
        (prediction,) = model.predict(workload, [layout], point.host)
        ratios.setdefault("throughput", []).append(prediction.throughput / point.throughput)
        if point.paced:
            latency = model.latency_seconds(workload, layout, point.host, point.paced.rate)
            ratios.setdefault("latency", []).append(latency / point.paced.p95_seconds)
    return {name: _summary([max(ratio, 1 / ratio) for ratio in each]) for name, each in ratios.items()}


def _summary(errors: list[float]) -> QErrors:
    return QErrors(float(np.median(errors)), float(np.percentile(errors, 95)), len(errors))
