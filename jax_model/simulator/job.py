"""A simulated job: its subtasks on their hosts, wired together and under a load."""

import functools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import simpy

from jax_model.analytical.buffers import BUFFER_BYTES, MOST_IN_A_CHANNEL
from jax_model.simulator.blueprint import Blueprint, Chain, OutputEdge, SimulatedOperator, SubtaskClass
from jax_model.simulator.constants import SimulatorConstants
from jax_model.simulator.costs import Costs
from jax_model.simulator.host import SimulatedHost, Work
from jax_model.simulator.inputs import InputGate, Reader, Readers
from jax_model.simulator.load import Load
from jax_model.simulator.network import Receiver, ResultPartition
from jax_model.simulator.subtask import OperatorInstance, Steps, Subtask
from jax_model.simulator.timers import Timer
from jax_model.workload import Partitioning

_WATERMARK_SECONDS = 0.2  # Flink's default interval.
_STEPS_IN_A_BUNDLE = 10
_LEAST_BYTES = 16  # Of a record, for a chain that writes no buffers.


class Checkpointing(NamedTuple):
    """How often a job takes a checkpoint, if the one before is done."""

    interval_seconds: float
    is_unaligned: bool = False


class Conditions(NamedTuple):
    """What a job is simulated under. The `seed` decides how its timers are offset, and where keys fall.

    No source reads more than `most_lead` records ahead of the slowest. A job in the JVM moves a buffer in
    microseconds, so its buffers are made to hold at least the input of `resolution_seconds`.
    """

    load: Load
    seed: int = 0
    checkpointing: Checkpointing | None = None
    most_lead: float = math.inf
    resolution_seconds: float = 0.002


class Placed(NamedTuple):
    """A simulated subtask, and the real ones that it stands for."""

    chain: Chain
    subtasks: SubtaskClass
    subtask: Subtask


class Job:
    """A job that starts empty at time 0."""

    def __init__(self, blueprint: Blueprint, constants: SimulatorConstants, conditions: Conditions) -> None:
        self._blueprint, self._constants, self._conditions = blueprint, constants, conditions
        self._environment, self._rng = simpy.Environment(), np.random.default_rng(conditions.seed)
        # The first host has a subtask of every chain, so it is the fullest. The others are simulated as one.
        self._hosts = [
            SimulatedHost(self._environment, blueprint.cores, n) for n in (1, max(blueprint.hosts - 1, 1))
        ]
        self._deployed_at = -1000 * self._rng.random()
        self._readers = Readers(conditions.load, conditions.most_lead)
        self._acknowledgements = simpy.Container(self._environment)
        self._checkpoint_started, self._longest_checkpoint_seconds = math.inf, 0.0
        self.placed = [each for chain in blueprint.chains for each in self._place(chain)]
        is_unaligned = bool(conditions.checkpointing and conditions.checkpointing.is_unaligned)
        for each in self.placed:
            self._connect(each)
            self._environment.process(each.subtask.mailbox_loop(is_unaligned, self._acknowledge))
        if conditions.checkpointing:
            self._environment.process(self._take_checkpoints(conditions.checkpointing.interval_seconds))

    @property
    def now(self) -> float:
        return float(self._environment.now)

    @property
    def pieces_of_work(self) -> int:
        """How much has been simulated, which is in proportion to the time that it took."""
        return sum(host.pieces_of_work for host in self._hosts)

    @property
    def completions(self) -> int:
        """How often an operator has been done with some records."""
        return sum(len(each.completions) for placed in self.placed for each in placed.subtask.instances)

    @property
    def lag(self) -> int:
        """The records that no source has read. An idle one reads at once, but is simulated in steps."""
        sources = ((x.subtasks.copies, x.subtask.feed) for x in self.placed if x.chain.is_a_source)
        return sum(copies * feed.waiting for copies, feed in sources if not feed.arrival.is_awaited)

    @property
    def queues(self) -> dict[int, int]:
        """The records that wait in network buffers before each chain, by its first stage."""
        queues = Counter[int]()
        for each in (each for each in self.placed if not each.chain.is_a_source):
            queues[each.chain.operators[0].stage] += each.subtasks.copies * each.subtask.feed.waiting
        return queues

    @property
    def longest_checkpoint_seconds(self) -> float:
        """The longest that a checkpoint took, or has taken so far."""
        return max(self._longest_checkpoint_seconds, self.now - self._checkpoint_started)

    def run_until(self, time: float) -> None:
        self._environment.run(until=time)

    def _take_checkpoints(self, interval_seconds: float) -> Steps:
        seconds = 0.0
        while True:
            yield self._environment.timeout(max(interval_seconds - seconds, 0))
            self._checkpoint_started = self.now
            for reader in self._readers:
                reader.barriers += 1
                reader.arrival.wake()
            yield self._acknowledgements.get(len(self.placed))
            seconds, self._checkpoint_started = self.now - self._checkpoint_started, math.inf
            self._longest_checkpoint_seconds = max(self._longest_checkpoint_seconds, seconds)

    def _acknowledge(self) -> None:
        self._acknowledgements.put(1)

    def _place(self, chain: Chain) -> list[Placed]:
        costs = [Costs(operator.costs, self._constants) for operator in chain.operators]
        batch = self._batch_of(chain)
        return [Placed(chain, each, self._subtask(chain, each, costs, batch)) for each in chain.classes]

    def _batch_of(self, chain: Chain) -> int:
        """The most records that a subtask takes at once: half its buffers' worth, or a moment's input."""
        inflow = chain.operators[0].inflow
        written_bytes = sum(
            operator.inflow * edge.ratio * edge.record_bytes
            for operator in chain.operators
            for edge in operator.edges
            if not edge.is_chained
        )
        in_buffers = MOST_IN_A_CHANNEL / 2 * BUFFER_BYTES / max(written_bytes, _LEAST_BYTES * inflow, 1e-9)
        in_a_moment = self._conditions.resolution_seconds * self._blueprint.most_throughput
        return int(max(inflow * max(in_buffers, in_a_moment * chain.classes[0].share), 1))

    def _subtask(self, chain: Chain, subtasks: SubtaskClass, costs: list[Costs], batch: int) -> Subtask:
        share = subtasks.share * chain.operators[0].inflow
        feed = (
            Reader(self._environment, self._readers, share)
            if chain.is_a_source
            else InputGate(self._environment)
        )
        instances = [
            OperatorInstance(
                operator, own, self._bundle_timer(chain, operator), self._watermark_timer(operator)
            )
            for operator, own in zip(chain.operators, costs, strict=True)
        ]
        run = functools.partial(self._run, subtasks)
        return Subtask(self._environment, instances, feed, run, self._rng, batch, self._step_seconds(chain))

    def _bundle_timer(self, chain: Chain, operator: SimulatedOperator) -> Timer | None:
        """Subtasks open together, each from its last operator on. The others wait for a worker to start."""
        if not operator.bundling:
            return None
        is_last = operator is [each for each in chain.operators if each.bundling][-1]
        opened = (
            self._rng.exponential(self._constants.opening_seconds) if is_last else 1000 * self._rng.random()
        )
        return Timer(operator.bundling.seconds, self._deployed_at + opened)

    def _watermark_timer(self, operator: SimulatedOperator) -> Timer | None:
        """SQL also emits a watermark whenever event time has moved on by the interval."""
        if not operator.in_time_windows:
            return None
        pace = self._blueprint.event_seconds_per_record * self._conditions.load.rate_at(0)
        period = _WATERMARK_SECONDS / (max(pace, 1) if operator.is_relational else 1)
        return Timer(max(period, self._conditions.resolution_seconds), self._rng.random())

    def _step_seconds(self, chain: Chain) -> float:
        """How often a source reads: often enough for its buffers' timer, unless bundles hide that."""
        operators = [operator for each in self._blueprint.chains for operator in each.operators]
        bundles = min((each.bundling.seconds for each in operators if each.bundling), default=0)
        flushes = [
            edge.flush_seconds for each in chain.operators for edge in each.edges if not edge.is_chained
        ]
        steps = (each / _STEPS_IN_A_BUNDLE for each in (bundles, min(flushes, default=0)) if each < math.inf)
        return max(*steps, self._conditions.resolution_seconds)

    def _host_of(self, subtasks: SubtaskClass) -> SimulatedHost:
        return self._hosts[subtasks.first_slot >= self._blueprint.slots_on_a_host]

    def _run(self, subtasks: SubtaskClass, work: Work, operator: SimulatedOperator) -> simpy.Event:
        host, copies = self._host_of(subtasks), subtasks.copies
        if self._blueprint.shares_one_gil:
            return host.run(work, None, copies, copies)
        return host.run(work, (operator.worker, subtasks.first_slot), copies)

    def _connect(self, placed: Placed) -> None:
        own = {each.operator.stage: each for each in placed.subtask.instances}
        for instance in own.values():
            for edge in instance.operator.edges:
                if edge.is_chained:
                    instance.chained.append((edge.ratio, own[edge.downstream]))
                else:
                    instance.partitions.append(self._partition(placed, instance, edge))

    def _partition(self, sender: Placed, instance: OperatorInstance, edge: OutputEdge) -> ResultPartition:
        host, is_forward = self._host_of(sender.subtasks), edge.partitioning is Partitioning.FORWARD
        is_one_machine = host is self._hosts[0] or self._blueprint.hosts <= 2
        receivers = [
            Receiver(
                each.subtasks,
                each.subtask.feed,
                not is_forward and not (is_one_machine and self._host_of(each.subtasks) is host),
            )
            for each in self.placed
            if each.chain.operators[0].stage == edge.downstream
            and isinstance(each.subtask.feed, InputGate)
            and not (is_forward and each.subtasks.first_slot != sender.subtasks.first_slot)
        ]
        head = sender.chain.operators[0]
        in_a_batch = sender.subtask.batch * edge.ratio * instance.operator.inflow / max(head.inflow, 1e-12)
        least_buffers = 2 * in_a_batch * edge.record_bytes / BUFFER_BYTES
        return ResultPartition(
            self._environment, edge, sender.subtasks.copies, receivers, host, self._rng, least_buffers
        )
