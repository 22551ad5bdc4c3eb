"""The cost model without the network. It needs no JAX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jax_model import coverage
from jax_model.analytical.latency import Delays, delays
from jax_model.analytical.throughput import parts_at_saturation, predictions, state_access_at_saturation
from jax_model.layout_batch import LayoutBatch, layout_batch_of
from jax_model.prediction import Estimate, Prediction, StateAccess, Waits
from jax_model.weights import Weights, shipped_weights
from jax_model.workload import Hardware, Layout, Workload

_STAGES_AT_ONCE = 2**14  # Of all the layouts that are worked on together. More would not fit the CPU's cache.


@dataclass(frozen=True)
class AnalyticalModel:
    """A `CostModel` from first principles, with fitted constants. It gives no intervals."""

    weights: Weights = field(default_factory=shipped_weights)

    @property
    def analytical(self) -> "AnalyticalModel":
        return AnalyticalModel(self.weights)

    def predict(self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware) -> list[Prediction]:
        batches = _batches(workload, layouts, hardware)
        return [each for _, batch in batches for each in self.predictions_for(batch)]

    def latencies(
        self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware, rates: Sequence[float]
    ) -> list[Estimate]:
        batches = _batches(workload, layouts, hardware)
        return [each for rows, batch in batches for each in self.latencies_for(batch, rates[rows])]

    def waits(self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware, rate: float) -> Waits:
        found = [self._delays(batch, [rate]).waits for _, batch in _batches(workload, layouts, hardware)]
        return Waits(*map(np.concatenate, zip(*found, strict=True)))

    def state_access(self, workload: Workload, layout: Layout, hardware: Hardware) -> StateAccess:
        batch = layout_batch_of(workload, [layout], hardware)
        return state_access_at_saturation(batch, self.weights.constants)

    def extrapolations(self, workload: Workload, layout: Layout, hardware: Hardware) -> tuple[str, ...]:
        return coverage.extrapolations(layout_batch_of(workload, [layout], hardware), self.weights.coverage)

    def predictions_for(self, batch: LayoutBatch) -> list[Prediction]:
        return predictions(batch, parts_at_saturation(batch, self.weights.constants)[0])

    def latencies_for(self, batch: LayoutBatch, rates: Sequence[float]) -> list[Estimate]:
        return list(map(Estimate, self._delays(batch, rates).seconds.sum(axis=1).tolist()))

    def _delays(self, batch: LayoutBatch, rates: Sequence[float]) -> Delays:
        constants = self.weights.constants
        return delays(batch, constants, parts_at_saturation(batch, constants)[0], np.array(rates))


def _batches(
    workload: Workload, layouts: Sequence[Layout], hardware: Hardware
) -> Iterator[tuple[slice, LayoutBatch]]:
    at_once = max(_STAGES_AT_ONCE // len(workload.stages), 1)
    for first in range(0, len(layouts), at_once):
        rows = slice(first, first + at_once)
        yield rows, layout_batch_of(workload, layouts[rows], hardware)
