"""Measures a simulated job as the training corpus measured real ones: at saturation, and at a steady rate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jax_model.simulator.blueprint import Blueprint
from jax_model.simulator.constants import SimulatorConstants
from jax_model.simulator.job import Conditions, Job
from jax_model.simulator.load import Load
from jax_model.simulator.outputs import latency_of_input

_PIECES_OF_WORK, _MOST_PIECES_OF_WORK = 800, 3000  # A measurement simulates about so many.
_STEADY, _BUSY = 1.1, 0.3
_ENDLESS_BACKLOG, _MOST_LEAD = Load((-1e8, 1e7)), 20_000
_LEAST_COMPLETIONS, _LEAST_RECORDS = 6, 1000
_MOST_SEEDS, _LONGEST_SECONDS = 6, 12
_LEAST_IN_A_WINDOW, _QUICK_COMPLETIONS = 8, 2000


class _Pace(NamedTuple):
    """The source `rate` that a subtask has kept up with, and the share of the time that it was `busy`."""

    rate: float
    busy: float


def throughput_of(blueprint: Blueprint, constants: SimulatorConstants) -> float:
    """The source rate that the job sustains under an endless backlog, by the pace of its busy subtasks.

    Some run ahead until the buffers are full, and take cores meanwhile. So it waits for that a while.
    """
    job, seconds = Job(blueprint, constants, Conditions(_ENDLESS_BACKLOG, most_lead=_MOST_LEAD)), 0.1
    while True:
        job.run_until(seconds := 1.25 * seconds)
        if job.pieces_of_work < _PIECES_OF_WORK or not (paces := list(_paces(job, seconds / 3))):
            continue
        busiest = max(pace.busy for pace in paces)
        rates = [pace.rate for pace in paces if pace.busy >= _BUSY * busiest]
        is_steady = len(paces) > 1 and max(paces).rate <= _STEADY * min(*rates, blueprint.most_throughput)
        if is_steady or job.pieces_of_work >= _MOST_PIECES_OF_WORK:
            return min(*rates, blueprint.most_throughput)  # The slowest may have no pace yet.


def _paces(job: Job, since: float) -> Iterator[_Pace]:
    """The pace of each subtask that has done enough to tell, by its costliest operator."""
    for chain, subtasks, subtask in job.placed:
        instance = max(subtask.instances, key=lambda each: each.operator.inflow * each.costs.record.seconds)
        done = [each for each in instance.completions if each.time >= since]
        records = sum(each.records.number for each in done if each.time > done[0].time)
        if len({each.time for each in done}) >= _LEAST_COMPLETIONS and records >= _LEAST_RECORDS:
            rate = records / (done[-1].time - done[0].time) / instance.operator.inflow
            yield _Pace(rate / subtasks.share, rate * chain.seconds)


def latency_of(blueprint: Blueprint, constants: SimulatorConstants, rate: float) -> float:
    """The latency's 95th percentile at a source rate. It is the median over several offsets of timers."""
    found, pieces = list[float](), 0
    while pieces < _PIECES_OF_WORK and len(found) < _MOST_SEEDS:
        job = Job(blueprint, constants, Conditions(Load((0, rate)), seed=len(found)))
        found.append(_latency_in(job, blueprint, rate, math.inf) + constants.socket_seconds)
        pieces += job.pieces_of_work
    return float(np.exp(np.median(np.log(found))))


def quick_latency_of(blueprint: Blueprint, constants: SimulatorConstants, rate: float, seed: int) -> float:
    """That percentile under one offset of the timers, from a run that is cut short if it has many events."""
    job = Job(blueprint, constants, Conditions(Load((0, rate)), seed=seed))
    return _latency_in(job, blueprint, rate, _QUICK_COMPLETIONS) + constants.socket_seconds


def _latency_in(job: Job, blueprint: Blueprint, rate: float, most_completions: float) -> float:
    """Runs a new job for a window of input, which is long enough for each subtask to get some records."""
    operators = [(chain, each) for chain in blueprint.chains for each in chain.operators if each.inflow]
    cycle = 2 * max((each.bundling.seconds for _, each in operators if each.bundling), default=0)
    sparsest = min(rate * each.inflow / sum(x.copies for x in chain.classes) for chain, each in operators)
    opens = 0.7 + cycle
    closes = opens + max(2.5, 2 * cycle, _LEAST_IN_A_WINDOW / sparsest)
    for time in np.geomspace(closes / 16, closes, 9).tolist():
        job.run_until(time)
        if job.completions > most_completions and time >= 3 * cycle:
            opens, closes = min(opens, time / 3), time
            break
    while job.now < closes + max(_LONGEST_SECONDS, 6 * cycle) and not _is_past(job, closes):
        job.run_until(job.now + min(0.1, closes / 16) + cycle / 4)
    job.run_until(job.now + 0.01 + (job.now - closes) / 2)  # For the slower input of a join.
    seconds = latency_of_input(job, opens, closes)
    return job.now - opens if seconds is None else seconds


def _is_past(job: Job, time: float) -> bool:
    """Whether each operator that gets any records has come to those that arrived after this time."""
    active = [each for placed in job.placed for each in placed.subtask.instances if each.completions]
    has_output = any(not each.operator.edges for each in active)
    return has_output and all(each.completions[-1].records.oldest >= time for each in active)
