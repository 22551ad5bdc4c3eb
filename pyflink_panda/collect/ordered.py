"""Layouts and scenarios for the ordered queries, which run in threads or are fanned out in order."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jax_model.synthetic.draws import log_uniform
from jax_model.workload import Layout, Workers
from pyflink_panda.collect.load import Effort
from pyflink_panda.collect.queries import Query
from pyflink_panda.collect.scenarios import MOST_SECONDS, Scenario, random_selectivities

_THREADS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_SCENARIOS = 2
_LEAST_RATE = 300  # Source records a second.
_LEAST_WAIT_SECONDS = 500e-6


class Spread(NamedTuple):
    """How an ordered query is scaled. Steps are given by number.

    The `costly` steps get the work, and `threads` has a count for some of them. The `fanned_out` steps have
    so many `subtasks`, or all steps do if none is fanned out.
    """

    costly: tuple[int, ...]
    threads: Mapping[int, int]
    fanned_out: tuple[int, ...]
    subtasks: int
    workers: Workers


def random_spread(rng: random.Random, query: Query, number: int) -> Spread:
    """Threads for an even query number, and a fan-out for an odd one, so that both are among those held out.

    It has few worker processes, since they start slowly.
    """
    steps = query.in_python
    if number % 2 == 0:
        costly = tuple(sorted(rng.sample(steps, min(rng.choice([1, 1, 1, 2]), len(steps)))))
        workers = rng.choice([*[Workers.LOOPBACK] * 3, Workers.PER_SLOT])
        threads = {step: rng.choice(_THREADS) for step in costly}
        return Spread(costly, threads, (), rng.choice([1, 1, 1, 1, 2]), workers)
    step = rng.choice(steps)
    fanned_out = rng.choice([[step], steps[: steps.index(step) + 1], steps])
    threads = {step: rng.choice(_THREADS[:6])} if rng.random() < 0.2 else {}
    workers = rng.choice([Workers.LOOPBACK, Workers.PER_SLOT, Workers.PER_SLOT])
    return Spread((step,), threads, tuple(fanned_out), rng.choice([2, 2, 3, 4]), workers)


def spread_layout(rng: random.Random, spread: Spread, start: Layout, steps: Sequence[int | None]) -> Layout:
    """The layout `start` with the spread's threads, fan-out and workers. `steps` has each stage's step."""
    fanned_out = tuple(at for at, step in enumerate(steps) if step in spread.fanned_out)
    return replace(
        start.with_threads({steps.index(step): count for step, count in spread.threads.items()}),
        parallelism=tuple(
            spread.subtasks if at in fanned_out else subtasks for at, subtasks in enumerate(start.parallelism)
        ),
        fanned_out=fanned_out,
        workers=spread.workers,
        bundle_size=rng.choice([100, 300, 1000, 1000]),
        bundle_seconds=rng.choice([0.02, 0.05, 0.1, 0.3, 1.0, 1.0]),
        buffer_timeout_seconds=rng.choice([0.02, 0.1, 0.1]),
    )


def spread_scenarios(rng: random.Random, query: Query, spread: Spread) -> list[Scenario]:
    """Scenarios that load the costly steps. Only the first is paced, and only once.

    The last also loads another step about as much, whose work the threads' waits may overlap.
    """
    scenarios = []
    for at in range(_SCENARIOS):
        loads = () if at else (rng.uniform(0.15, 0.8),)
        idle = Scenario((), random_selectivities(query, 0, rng), 0, loads)
        inflows, efforts = idle.inflows(query), [Effort()] * len(query.steps)
        period = 0.0
        for step in spread.costly:
            threads = spread.threads.get(step, 1)
            efforts[step] = _effort(rng, 1 / _LEAST_RATE / inflows[step], spread.subtasks, threads)
            period = max(period, inflows[step] * sum(efforts[step]) / threads / spread.subtasks)
        if at and (others := [step for step in query.in_python if step not in spread.costly]):
            other = rng.choice(others)
            seconds = min(period * log_uniform(rng, 0.3, 1.5), 1 / _LEAST_RATE) / inflows[other]
            efforts[other] = rng.choice([Effort(python=seconds), Effort(wait=seconds)])
        scenarios.append(replace(idle, efforts=tuple(efforts)))
    return scenarios


def _effort(rng: random.Random, most_period: float, subtasks: int, threads: int) -> Effort:
    """Draws a costly step's work, so that its copies together take at most `most_period` for a record."""
    longest = min(most_period * subtasks * threads, MOST_SECONDS)
    wait = log_uniform(rng, min(max(_LEAST_WAIT_SECONDS, longest / 12), longest), longest)
    computing = log_uniform(rng, most_period / 12, most_period)
    if threads == 1:
        return rng.choice([*[Effort(python=computing)] * 3, Effort(native=computing), Effort(wait=wait)])
    partly_in_python = Effort(python=min(wait / threads * rng.uniform(0.2, 1), most_period), wait=wait)
    return rng.choice([*[Effort(wait=wait)] * 3, *[partly_in_python] * 2, Effort(native=computing)])
