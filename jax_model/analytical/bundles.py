"""How often each Python stage closes a bundle at a given load, and how long a record stays in one."""

from typing import NamedTuple

import numpy as np

from jax_model.analytical.blocks import block_records, block_seconds
from jax_model.analytical.engine import VISIT_MICROSECONDS, slowness
from jax_model.analytical.loads import summed_over
from jax_model.analytical.state import commits_at_the_end, entries_beyond_the_default
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array
from jax_model.prediction import Resource
from jax_model.weights import Constants

# Shares of a cycle, or numbers of ticks of the timer, unless they are in seconds.
BUNDLE_PRIORS: Constants = {
    "first_wait": 0.95,
    "later_ticks": 1.0,
    "later_ticks_of_many": 0.5,  # Of several subtasks' timers, the worst offset counts.
    "further_bursts": 0.3,
    "ticks_to_close": 0.5,
    "processing": 1.0,
    "processing_when_full": 1.0,
    "bundle_seconds": 0.008,
    "commit_seconds": 0.0007,
    "bundle_cpu_seconds": 0.003,
    "commit_cpu_seconds": 0.0005,
    "jam": 2.0,
    "jam_seconds": 0.5,
    "block_stretch": 1.0,  # What a fan-out's block takes, over what the dealer sizes it for.
}
_JAM_STEEPNESS = 5
_LOOPBACK_CORES = 2  # One GIL, and the JVM's side of the work beside it.
_ROUNDS = 2  # A longer cycle has more keys to write back, which makes it longer still.


class Bundles(NamedTuple):
    """The timing of bundles, by layout and stage.

    One closes in each `cycle`, which takes `closing` seconds besides its records'. A record stays in it for
    `seconds`, among so many `records`. A stage that comes `later` than a bundle gets its input in bursts. One
    that works `in_blocks` is fanned out and gets none, so the ends of its blocks flush its network buffers.
    """

    seconds: Array
    cycle: Array
    closing: Array
    records: Array
    later: Array
    in_blocks: Array


def bundles(batch: LayoutBatch, constants: Constants, feeds: Array, busy: Array, arriving: Array) -> Bundles:
    """Times each stage's bundles when a subtask gets `arriving` records a second.

    `feeds` is by layout, stage and input. The timer closes a bundle at its first tick that comes a whole
    `bundle.time` after the last was processed.
    """
    tick, by_size = batch.jobs.bundle_seconds, batch.jobs.bundle_size / arriving
    placement = batch.placement
    if placement.fanned_out.any():
        by_size = np.where(placement.fanned_out, _block_filling(batch, constants, busy, arriving), by_size)

    def by_timer(closing: Array | float) -> Array:
        return np.asarray(
            np.maximum((tick + closing) / (1 - busy) + constants["ticks_to_close"] * tick, 2 * tick)
        )

    cycle = np.minimum(by_timer(0), by_size)
    for _ in range(_ROUNDS):
        closing = _closing_seconds(batch, constants, arriving * cycle)
        cycle, bursts = _cycles(batch, feeds, by_timer(closing), by_size)

    of_many = constants["later_ticks_of_many"] * (1 - 1 / np.maximum(batch.placement.parallelism, 1))
    after_a_burst = np.minimum(cycle / 2, tick) * (constants["later_ticks"] + of_many)
    after_a_burst += constants["further_bursts"] * np.maximum(cycle - bursts, 0)
    waiting = np.where(bursts > 0, after_a_burst, constants["first_wait"] * cycle)
    share = np.where(by_size < by_timer(closing), constants["processing_when_full"], constants["processing"])
    in_blocks = summed_over(placement.fusions, placement.fanned_out & (bursts == 0)) > 0
    # While a block is open, one subtask gets the records of all.
    own_cycle = cycle * np.where(in_blocks, placement.parallelism, 1)
    seconds = waiting + share * busy * own_cycle + closing
    return Bundles(seconds, cycle, closing, arriving * own_cycle, bursts > 0, in_blocks)


def backlog_seconds(batch: LayoutBatch, constants: Constants, closing: Array, load: Array) -> Array:
    """The wait behind a backlog, which builds where closing a bundle outlasts the timer's tick."""
    pressure = (load * closing / batch.jobs.bundle_seconds / constants["jam"]) ** _JAM_STEEPNESS
    return np.asarray(constants["jam_seconds"] * pressure / (1 + pressure))


def _block_filling(batch: LayoutBatch, constants: Constants, busy: Array, arriving: Array) -> Array:
    """The seconds in which a fan-out's block fills. The rest of its time goes into its records' calls."""
    between_records, call = 1 / arriving / np.maximum(batch.placement.parallelism, 1), busy / arriving
    shortest = constants["shortest_block_seconds"] + np.maximum(call, batch.stages.cost[..., Resource.THREAD])
    seconds = constants["block_stretch"] * block_seconds(batch.jobs.bundle_seconds, shortest)
    return np.asarray(
        between_records * block_records(batch.jobs.bundle_size, seconds / (between_records + call))
    )


def _closing_seconds(batch: LayoutBatch, constants: Constants, held: Array) -> Array:
    """The time to close a bundle: a subtask's round trips, and its wait while the others do theirs."""
    placement = batch.placement
    own = constants["bundle_seconds"] * placement.enters
    own += 1e-6 * VISIT_MICROSECONDS * entries_beyond_the_default(batch)
    cpu = constants["bundle_cpu_seconds"] * placement.enters * -np.expm1(-held)
    writing_back = _write_back_seconds(batch, constants, commits_at_the_end(batch, held))
    return np.asarray(
        slowness(batch.jobs.speed)
        * (summed_over(placement.fusions, own) + _in_a_crowd(batch, cpu) + writing_back)
    )


def _write_back_seconds(batch: LayoutBatch, constants: Constants, states: Array) -> Array:
    """The time to write so many states back. More subtasks shorten it only while there are cores and GILs."""
    placement, own = batch.placement, summed_over(batch.placement.fusions, states)
    usual = constants["commit_seconds"] * own + _in_a_crowd(batch, constants["commit_cpu_seconds"] * states)
    on_the_cores = _in_a_crowd(batch, (constants["commit"] + constants["commit_in_jvm"]) * states)
    copies = np.where(batch.jobs.loopback, placement.parallelism, 1)
    on_the_gil = summed_over(placement.workers, constants["commit"] * states * copies)
    return np.asarray(np.maximum(usual, 1e-6 * np.maximum(on_the_cores, on_the_gil) * (own > 0)))


def _in_a_crowd(batch: LayoutBatch, cpu: Array) -> Array:
    """How long the cores take if every subtask of each stage needs so much of them at once."""
    cores = np.minimum(batch.jobs.cores, np.where(batch.jobs.loopback, _LOOPBACK_CORES, np.inf))
    return np.asarray((cpu * batch.placement.parallelism).sum(axis=1, keepdims=True) / cores)


def _cycles(batch: LayoutBatch, feeds: Array, by_timer: Array, by_size: Array) -> tuple[Array, Array]:
    """Each stage's cycle, and the seconds between the bursts of its input, which alone fill a bundle."""
    cycle, bursts = np.zeros_like(by_timer), np.zeros_like(by_timer)
    has_bundles = batch.placement.enters & batch.stages.in_a_worker
    for at in range(cycle.shape[1]):
        bursts[:, at] = (feeds[:, at] * cycle).max(axis=1)
        own = np.minimum(by_timer[:, at], np.maximum(by_size[:, at], bursts[:, at]))
        cycle[:, at] = np.where(has_bundles[:, at], own, bursts[:, at])
    return cycle, bursts
