"""Scores layouts against a problem's limits and goal, by predicting the whole job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jax_model.prediction import CostModel, Estimate, Prediction
from jax_model.workload import Layout
from pyflink_panda.core.problem import Problem

# Bundles and buffers that fill at the full rate wait for their timers at a lower one.
_LOW_RATE_SHARE = 1e-3
_BARRIER_WAIT_TOLERANCE, _LATENCY_TOLERANCE = 1.05, 1.02


@dataclass(frozen=True, eq=False)
class Score:
    """A layout's prediction, and how good that is. A lower `cost` is better.

    `seconds` is `Goal.seconds`. `cost` is the shortfall from a stated goal, or else `seconds`. `latency` is
    predicted only under a latency goal.
    """

    layout: Layout
    prediction: Prediction
    latency: Estimate | None
    seconds: float
    cost: float
    is_allowed: bool


class Scores:
    """A cache of the scores of one problem's layouts. Looking up a new layout scores it."""

    def __init__(self, problem: Problem, model: CostModel) -> None:
        self._problem, self._model = problem, model
        self._known: dict[Layout, Score] = {}
        (self.as_written,) = model.predict(problem.workload, [problem.as_written], problem.hardware)
        self._most_barrier_seconds = max(
            problem.barrier_seconds,
            _BARRIER_WAIT_TOLERANCE * problem.barrier_wait(problem.as_written, self.as_written),
        )

    @property
    def allowed(self) -> list[Score]:
        return [score for score in self._known.values() if score.is_allowed]

    def __contains__(self, layout: Layout) -> bool:
        return layout in self._known

    def __getitem__(self, layout: Layout) -> Score:
        self.add([layout])
        return self._known[layout]

    def add(self, layouts: Iterable[Layout]) -> None:
        """Scores the layouts that are new, in one batch."""
        problem, goal = self._problem, self._problem.goal
        new = [layout for layout in dict.fromkeys(layouts) if layout not in self._known]
        predictions = self._model.predict(problem.workload, new, problem.hardware)
        latencies: Sequence[Estimate | None] = [None] * len(new)
        if goal.latency:
            latencies = [each for each, _ in self.worst_latencies(new, list(map(self.rate_for, predictions)))]
        delaying = self._delaying(new)
        for layout, prediction, latency in zip(new, predictions, latencies, strict=True):
            seconds = problem.seconds(layout, prediction)
            cost = goal.shortfall(prediction, latency) if goal.is_stated else seconds
            is_allowed = (
                layout not in delaying
                and problem.allows(layout, prediction)
                and problem.barrier_wait(layout, prediction) <= self._most_barrier_seconds
            )
            self._known[layout] = Score(layout, prediction, latency, seconds, cost, is_allowed)

    def _delaying(self, layouts: Sequence[Layout]) -> set[Layout]:
        """Those with larger bundles or caches whose latency is longer than as written, at one load."""
        problem, written = self._problem, self._problem.as_written
        enlarged = [
            x for x in layouts if x.bundle_size > written.bundle_size or x.cache_size > written.cache_size
        ]
        if not (problem.keeps_its_latency and enlarged):
            return set()
        found = set()
        for share in (_LOW_RATE_SHARE, problem.goal.utilization / 2, problem.goal.utilization):
            rates = [share * self.as_written.throughput] * (len(enlarged) + 1)
            own, *others = self._model.analytical.latencies(
                problem.workload, [written, *enlarged], problem.hardware, rates
            )
            most_seconds = _LATENCY_TOLERANCE * own.value
            found |= {
                each for each, latency in zip(enlarged, others, strict=True) if latency.value > most_seconds
            }
        return found

    def rate_for(self, prediction: Prediction) -> float:
        """The source rate at which a layout's loads and latency are reported.

        Under a latency goal with no rate, that is the rate which the job as written sustains.
        """
        goal = self._problem.goal
        wanted = goal.rate or goal.utilization * (self.as_written if goal.latency else prediction).throughput
        return min(wanted, goal.utilization * prediction.throughput)

    def worst_latencies(
        self, layouts: Sequence[Layout], rates: Sequence[float]
    ) -> list[tuple[Estimate, float]]:
        """Each layout's longest latency, and the rate at which it holds.

        A latency goal is also for rates below the one that was given.
        """
        problem, found = self._problem, []
        for share in (1, _LOW_RATE_SHARE) if problem.goal.latency else (1,):
            asked = [share * rate for rate in rates]
            latencies = self._model.latencies(problem.workload, layouts, problem.hardware, asked)
            found.append(zip(latencies, asked, strict=True))
        return [max(each, key=lambda pair: pair[0].at_most) for each in zip(*found, strict=True)]
