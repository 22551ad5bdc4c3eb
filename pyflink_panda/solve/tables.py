"""Asks the cost model what each stage would take at each candidate parallelism."""

from dataclasses import dataclass

import numpy as np

from jax_model.prediction import CostModel, Floats, Part, Resource
from jax_model.workload import Layout
from pyflink_panda.solve.problem import Choice, Problem

GRID = (
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    10,
    12,
    14,
    16,
    20,
    24,
    28,
    32,
    40,
    48,
    56,
    64,
    80,
    96,
    128,
    192,
    256,
    384,
    512,
)
_NEARBY = range(-2, 3)
_MOST_STRIDE = 6


@dataclass(frozen=True)
class Tables:
    """Right near `centre`. A column is one choice at one parallelism: (index of the choice, parallelism).

    `parts[stage, column, part, resource]` is zero unless the stage belongs to the column's choice.
    """

    centre: Layout
    columns: tuple[tuple[int, int], ...]
    parts: Floats


def fill(problem: Problem, model: CostModel, centre: Layout) -> Tables:
    """Each layout asked about moves several choices far apart in the graph, so their number is bounded."""
    present = problem.widths(centre)
    candidates = [_candidates(choice, width) for choice, width in zip(problem.choices, present, strict=True)]
    columns = tuple((at, width) for at, widths in enumerate(candidates) for width in widths)

    def asked(at: int, width: int) -> tuple[int, ...]:
        return tuple(
            width if (other - at) % _MOST_STRIDE == 0 and width in candidates[other] else present[other]
            for other in range(len(present))
        )

    questions = [asked(*column) for column in columns]
    distinct = list(dict.fromkeys(questions))
    layouts = [problem.layout(widths, centre.workers) for widths in distinct]
    answers = dict(zip(distinct, model.predict(problem.workload, layouts, problem.hardware), strict=True))
    parts = np.zeros((len(problem.workload.stages), len(columns), len(Part), len(Resource)))
    for column, ((at, _), question) in enumerate(zip(columns, questions, strict=True)):
        stages = list(problem.choices[at].stages)
        parts[stages, column] = answers[question].parts[stages]
    return Tables(centre, columns, parts)


def _candidates(choice: Choice, present: int) -> list[int]:
    widths = {*GRID, choice.least, choice.most, *(present + step for step in _NEARBY)}
    return sorted(width for width in widths if choice.least <= width <= choice.most)
