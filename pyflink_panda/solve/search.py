"""Alternates the program with the whole-graph prediction, and picks among the layouts that turn up."""

import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from jax_model.prediction import CostModel, Prediction, Resource
from jax_model.workload import Layout
from pyflink_panda.solve.problem import Problem
from pyflink_panda.solve.program import Program
from pyflink_panda.solve.tables import GRID, fill

_MOST_ROUNDS = 4
_GIL_LOAD_WORTH_PROCESSES = 0.6
_LONGEST_SEARCH_SECONDS = 20
_GAIN_WORTH_A_CHANGE = 1.1  # For a run. Anything less is inside the model's error.


def best_layout(problem: Problem, model: CostModel) -> Layout:
    """The job as written and every uniform parallelism are always candidates."""
    search, goal = _Search(problem, model), problem.goal
    widths = [width for width in GRID if width < problem.most_slots] + [problem.most_slots]
    search.score(
        [problem.as_written, *(problem.uniform(w, workers) for workers in problem.workers for w in widths)]
    )
    if goal.rate is None or not goal.is_met(search.best_seconds):
        search.improve(Program.fastest, search.seconds.__getitem__)
    if (
        goal.is_a_run
        and search.seconds.get(problem.as_written, float("inf")) < search.best_seconds * _GAIN_WORTH_A_CHANGE
    ):
        return problem.as_written

    enough = goal.good_enough(search.best_seconds)

    def rank(layout: Layout) -> tuple[float, ...]:
        return (
            max(search.seconds[layout], enough),
            layout.slots,
            search.predictions[layout].placement.processes,
            layout != problem.as_written,
            problem.workers.index(layout.workers),
            sum(layout.parallelism),
            search.seconds[layout],
        )

    search.improve(lambda program: program.thriftiest(enough), rank)
    best = min(search.seconds, key=rank)

    # Processes relieve nothing but the GIL. Any other gain that the network sees in them is noise.
    unmoved = replace(best, workers=problem.as_written.workers)
    search.score([unmoved])
    if unmoved in search.seconds and goal.is_met(search.seconds[unmoved]) == goal.is_met(
        search.seconds[best]
    ):
        prediction = search.predictions[unmoved]
        if prediction.loads[:, Resource.GIL].max() * prediction.throughput < _GIL_LOAD_WORTH_PROCESSES:
            return unmoved
    return best


class _Search:
    def __init__(self, problem: Problem, model: CostModel) -> None:
        self._problem, self._model = problem, model
        self._deadline = time.monotonic() + _LONGEST_SEARCH_SECONDS
        self._program_around = functools.cache(lambda centre: Program(problem, fill(problem, model, centre)))
        self.predictions: dict[Layout, Prediction] = {}
        self.seconds: dict[Layout, float] = {}

    @property
    def best_seconds(self) -> float:
        return min(self.seconds.values())

    def score(self, layouts: Iterable[Layout]) -> None:
        problem = self._problem
        new = [
            layout
            for layout in dict.fromkeys(layouts)
            if layout not in self.seconds and problem.allows(layout)
        ]
        for layout, prediction in zip(
            new, self._model.predict(problem.workload, new, problem.hardware), strict=True
        ):
            self.predictions[layout] = prediction
            self.seconds[layout] = problem.seconds(layout, prediction)

    def improve(
        self, propose: Callable[[Program], Layout | None], rank: Callable[[Layout], float | tuple[float, ...]]
    ) -> None:
        """The tables are only locally right, so they are refilled around each answer until one repeats."""
        for workers in self._problem.workers:
            known = [layout for layout in self.seconds if layout.workers is workers]
            visited = [min(known, key=rank) if known else self._problem.uniform(1, workers)]
            while len(visited) <= _MOST_ROUNDS and time.monotonic() < self._deadline:
                answer = propose(self._program_around(visited[-1]))
                if answer is None or answer in visited:
                    break
                self.score([answer])
                visited.append(answer)
