"""Generates layouts close to a given one, for a local search.

The program's tables cannot show how stages slow each other down. Predicting these layouts whole does.
"""

from collections.abc import Iterator

from jax_model.workload import Layout
from pyflink_panda.core.problem import Problem

_MOST_CHOICES, _LONGEST_RUN, _MOST_WITH_EVERY_COUNT = 32, 3, 4
_CHEAP_SHARES = (0.01, 0.1)  # Of the costliest choice's time.


def neighbours(problem: Problem, layout: Layout) -> Iterator[Layout]:
    """The layouts that differ from this one in a setting, a group, a chain, threads or a few parallelisms."""
    is_small = len(problem.choices) <= _MOST_CHOICES
    yield from problem.with_all_candidates(layout) if is_small else problem.with_each_candidate(layout)
    yield from (
        problem.with_own_groups(layout, problem.in_own_groups(layout) ^ {each}) for each in problem.separables
    )
    yield from _shifted(problem, layout)
    if len(problem.threads) <= _MOST_CHOICES:
        yield from _with_other_threads(problem, layout)
    if is_small:
        yield from _runs_levelled(problem, layout)
        heads = set(layout.new_chains)
        yield from (problem.with_new_chains(layout, heads ^ {link.downstream}) for link in problem.breakable)


def with_cheap_choices_at_minimum(problem: Problem, layout: Layout) -> Iterator[Layout]:
    """Variants of the layout in which the cheap choices have their least parallelism.

    The relaxation of a large program gives those choices arbitrary values.
    """
    stages, parallelism = problem.workload.stages, problem.parallelism_of(layout)
    seconds = [
        sum(stages[at].inflow * stages[at].cost.wall_seconds for at in each.stages)
        for each in problem.choices
    ]
    for share in _CHEAP_SHARES:
        least = share * max(seconds)
        yield problem.with_parallelism(
            layout, [value if own >= least else 1 for value, own in zip(parallelism, seconds, strict=True)]
        )


def _with_other_threads(problem: Problem, layout: Layout) -> Iterator[Layout]:
    """Variants in which one stage has other threads, or has threads in place of half of its subtasks."""
    parallelism = problem.parallelism_of(layout)
    for choice in problem.threads:
        stage, present = choice.stage, choice.counts.index(layout.threads_of(choice.stage))
        nearby = choice.counts[max(present - 1, 0) : present + 2]
        for count in choice.counts if len(problem.threads) <= _MOST_WITH_EVERY_COUNT else nearby:
            yield problem.with_threads(layout, {stage: count})
        halved = [
            -(-value // 2) if stage in each.stages else value
            for each, value in zip(problem.choices, parallelism, strict=True)
        ]
        yield problem.with_threads(
            problem.with_parallelism(layout, halved), {stage: 2 * layout.threads_of(stage)}
        )


def _shifted(problem: Problem, layout: Layout) -> Iterator[Layout]:
    """Variants in which the choices near the highest parallelism move together, which keeps their chains."""
    parallelism = problem.parallelism_of(layout)
    highest = max(parallelism)
    for step in (sign << power for power in range(max(highest // 8, 1).bit_length()) for sign in (-1, 1)):
        yield problem.with_parallelism(
            layout, [value + step if 4 * value > 3 * highest else value for value in parallelism]
        )


def _runs_levelled(problem: Problem, layout: Layout) -> Iterator[Layout]:
    """Variants in which a few consecutive choices share a parallelism: 1, the highest, or a nearby one."""
    parallelism = problem.parallelism_of(layout)
    for first in range(len(parallelism)):
        for end in range(first + 1, min(first + _LONGEST_RUN, len(parallelism)) + 1):
            nearby = {
                value + step for value in parallelism[max(first - 1, 0) : end + 1] for step in (-1, 0, 1)
            }
            for value in sorted(nearby | {1, max(parallelism)}):
                levelled = [*parallelism[:first], *[value] * (end - first), *parallelism[end:]]
                yield problem.with_parallelism(layout, levelled)
