"""What a cost model answers: the demand on each resource, and the throughput that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jax_model.workload import Hardware, Layout, Workload

Floats = NDArray[np.float64]


class Resource(IntEnum):
    """What a stage can run out of."""

    THREAD = 0  # Of the stage's busiest subtask.
    GIL = 1  # Of that subtask's Python worker.
    CORES = 2


class Part(IntEnum):
    """A part of the work that a stage does for a record."""

    FUNCTION = 0
    STEP = 1  # What the engine spends around each call.
    ENTRY = 2  # Getting the input from the JVM. Not paid when fused with the stage before.
    EXIT = 3  # Handing the output back. Not paid when fused with the stage after.
    RECEIVE = 4  # From the network stack. Not paid when chained to the stage before.
    SEND = 5  # Not paid when chained to all the stages after.


class Estimate(NamedTuple):
    """A predicted value. Nine in ten measurements lie within a factor of `spread`, if that is known."""

    value: float
    spread: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        return (self.value / self.spread, self.value * self.spread) if self.spread else None

    @property
    def at_most(self) -> float:
        return self.value * (self.spread or 1)


class Waits(NamedTuple):
    """A record's seconds, by layout, stage and part: in bundles on `ENTRY`, and in buffers on `RECEIVE`.

    `parts` holds them all, paid in the layout or not. `spent` are those paid on the slowest path.
    `queued` is, by layout and stage, how much of what is spent on `RECEIVE` is behind other records.
    """

    parts: Floats
    spent: Floats
    queued: Floats


class StateAccess(NamedTuple):
    """By stage, a record's `seconds` in round trips for state, and the share of its reads that are `hits`."""

    seconds: list[float]
    hits: list[float]


@dataclass(frozen=True, eq=False)
class Prediction:
    """A layout's throughput, and its demands on each resource in seconds for each source record.

    `throughput` is the highest total source rate, in records a second, that the layout sustains; `spread` is
    as in `Estimate`. `parts[stage, part, resource]` holds every part, paid in this layout or not. `demands`
    are what each stage takes of each resource, and `loads` what it takes with all that have the same of the
    `owners`. Stages with equal `fusions` are one call into Python. The worker processes that stages share are
    `started` by the first of them.
    """

    throughput: float
    spread: float | None
    parts: Floats
    demands: Floats
    loads: Floats
    owners: NDArray[np.int64]
    fusions: NDArray[np.int64]
    started: NDArray[np.int64]

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.throughput, self.spread)

    @property
    def processes(self) -> int:
        return int(self.started.sum())

    @property
    def share_of_cores(self) -> float:
        """The share of the cores that is busy at the `throughput`."""
        return float(self.loads[:, Resource.CORES].max() * self.throughput)

    @property
    def bottleneck(self) -> tuple[Resource, int]:
        """The resource that fills first, and the stage that takes the most of it."""
        stage, resource = np.unravel_index(self.loads.argmax(), self.loads.shape)
        sharing = self.owners[:, resource] == self.owners[stage, resource]
        return Resource(int(resource)), int((sharing * self.demands[:, resource]).argmax())


class CostModel(Protocol):
    """Predicts the throughput and the latency of a workload's layouts."""

    @property
    def analytical(self) -> "CostModel":
        """This model without its network."""

    def predict(self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware) -> list[Prediction]:
        """The throughput and the demands of each layout at saturation."""

    def latencies(
        self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware, rates: Sequence[float]
    ) -> list[Estimate]:
        """The 95th percentile of each layout's seconds to the slowest sink, at its source rate."""

    def waits(self, workload: Workload, layouts: Sequence[Layout], hardware: Hardware, rate: float) -> Waits:
        """Where the latency goes, by the analytical model."""

    def extrapolations(self, workload: Workload, layout: Layout, hardware: Hardware) -> tuple[str, ...]:
        """A phrase for each way in which the job lies outside the measured range."""
