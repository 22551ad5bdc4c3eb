"""What a cost model answers: the demand on each resource, and the throughput that follows from it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from jax_model.placement import Placement
from jax_model.workload import Hardware, Layout, Workload

Floats = NDArray[np.float64]


class Resource(IntEnum):
    THREAD = 0  # Of the stage's busiest subtask.
    GIL = 1  # Of that subtask's Python worker.
    CORES = 2


class Part(IntEnum):
    FUNCTION = 0
    STEP = 1  # What the engine spends around each call.
    ENTRY = 2  # Getting the input from the JVM. Not paid when fused with the stage before.
    EXIT = 3  # Handing the output back. Not paid when fused with the stage after.


def shared_loads(parts: Any, paid: Any, sharing: Any) -> Any:
    """The bottleneck law, for NumPy's arrays and for JAX's. See `Prediction` for the shapes."""
    demands = (parts * paid[:, :, None]).sum(axis=1)
    return (sharing * demands.T[:, None, :]).sum(axis=2).T


@dataclass(frozen=True, eq=False)
class Prediction:
    """Times are seconds of a resource for each source record.

    `parts[stage, part, resource]` holds every part, and `paid[stage, part]` says which this layout pays.
    `sharing[resource, stage, other]` is 1 where the two stages use the same one.
    """

    parts: Floats
    paid: Floats
    sharing: Floats
    placement: Placement

    @functools.cached_property
    def demands(self) -> Floats:
        """By stage and resource: what the stage itself takes."""
        return np.asarray((self.parts * self.paid[:, :, None]).sum(axis=1))

    @functools.cached_property
    def loads(self) -> Floats:
        """By stage and resource: what the stage takes together with all that share the resource."""
        return np.asarray(shared_loads(self.parts, self.paid, self.sharing))

    @property
    def throughput(self) -> float:
        """The highest total source rate, in records a second, that the layout sustains."""
        return float(1 / self.loads.max())

    @property
    def bottleneck(self) -> tuple[Resource, int]:
        """The resource that fills first, and the stage that takes the most of it."""
        stage, resource = np.unravel_index(self.loads.argmax(), self.loads.shape)
        return Resource(int(resource)), int(
            (self.sharing[resource, stage] * self.demands[:, resource]).argmax()
        )


class CostModel(Protocol):
    def predict(
        self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware
    ) -> list[Prediction]: ...

    def latency_seconds(self, workload: Workload, layout: Layout, hardware: Hardware, rate: float) -> float:
        """The 95th percentile from source to the slowest sink, at `rate` source records a second."""
