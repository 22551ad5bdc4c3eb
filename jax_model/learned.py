"""The cost model that plans use: the backbone, corrected by a trained ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jraph
import numpy as np

from jax_model.analytical import backbone, path_latency_seconds
from jax_model.features import graph_of, stacked
from jax_model.network import Corrections, Weights, ensemble_corrections
from jax_model.prediction import Prediction
from jax_model.workload import Hardware, Layout, Workload

_BATCH = 16  # Always this many, so that each graph size is compiled once.


@dataclass(frozen=True)
class LearnedModel:
    ensemble: Weights

    def predict(self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware) -> list[Prediction]:
        predictions = []
        for first in range(0, len(layouts), _BATCH):
            placed = [
                (layout, hardware.for_slots(layout.slots)) for layout in layouts[first : first + _BATCH]
            ]
            batch = [(layout, host, backbone(workload, layout, host)) for layout, host in placed]
            logs = self._corrections([graph_of(workload, *each) for each in batch], 0).parts
            predictions += [
                replace(plain, parts=plain.parts * np.exp(own[: len(workload.stages)]))
                for (*_, plain), own in zip(batch, logs, strict=False)
            ]
        return predictions

    def latency_seconds(self, workload: Workload, layout: Layout, hardware: Hardware, rate: float) -> float:
        host = hardware.for_slots(layout.slots)
        plain = backbone(workload, layout, host)
        log = self._corrections([graph_of(workload, layout, host, plain)], rate / plain.throughput).latency[0]
        return path_latency_seconds(workload, layout, plain, rate) * float(np.exp(log))

    def _corrections(self, graphs: list[jraph.GraphsTuple], load: float) -> Corrections:
        filled = stacked(graphs + graphs[:1] * (_BATCH - len(graphs)))
        answer = ensemble_corrections(self.ensemble, filled, np.full(_BATCH, load, np.float32))
        return Corrections(*map(np.asarray, answer))
