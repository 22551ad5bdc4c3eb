"""What a layout takes before its first record: time to start, memory, and network buffers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jax_model.analytical.engine import slowness
from jax_model.placement import Array, for_each
from jax_model.workload import Hardware, Host, Layout, Partitioning, Stage, Workers, Workload

PROCESS_BYTES = 200 * 2**20
_JOB_START_SECONDS = 2.0
_PROCESS_START_CPU_SECONDS = 2.4


@dataclass(frozen=True)
class Price:
    """A layout's cost as a linear function, which a linear program can hold. `per_copy` is by stage."""

    fixed: float
    per_process: float
    per_copy: Array

    def of(self, layout: Layout, processes: int) -> float:
        copies = _threads_by_stage(layout) * layout.parallelism
        return self.fixed + self.per_process * processes + float(self.per_copy @ copies)


def _threads_by_stage(layout: Layout) -> Array:
    counts = np.ones(len(layout.parallelism), int)
    for stage, count in layout.threads:
        counts[stage] = count
    return counts


def startup_seconds(workload: Workload, workers: Workers, host: Host) -> Price:
    """The time to start a job. Processes start side by side; in loopback mode, set-ups share one GIL."""
    at_once = 1 if workers is Workers.LOOPBACK else host.cores
    per_process = _PROCESS_START_CPU_SECONDS * float(slowness(host.speed)) / host.cores
    setups = np.array([stage.setup_seconds for stage in workload.stages])
    return Price(_JOB_START_SECONDS, per_process, setups / at_once)


def crowding(hardware: Hardware, parallelism: Array) -> Array:
    """The share of the fullest host's memory that so many subtasks take, for each byte that one holds."""
    return for_each(
        lambda subtasks: subtasks and subtasks / max(hardware.for_slots(subtasks).memory_bytes, 1),
        parallelism,
    )


def cached_bytes(stage: Stage, layout: Layout, at: int) -> float:
    """The memory that the caches of one subtask take once they are full, or hold all of its keys."""
    if not (stage.keys and (state := stage.keys.state)):
        return 0
    # Windows that have fired stay cached, so new ones fill any cache.
    own_keys = math.inf if stage.in_time_windows else stage.keys.count / layout.parallelism[at]
    keys = min(own_keys, layout.cache_size / max(state.entries, 1))
    in_a_map = (
        min(state.map_entries.count / stage.keys.count, layout.map_read_cache_size)
        if state.map_entries
        else 0
    )
    return keys * (state.bytes + in_a_map * state.map_entry_bytes)


def memory_share(workload: Workload, layout: Layout, started: Array, hardware: Hardware) -> float:
    """The Python workers' share of the memory of the host where every stage's first subtask may land."""
    subtasks, processes = crowding(hardware, np.array([layout.parallelism, started]))
    held = _threads_by_stage(layout) * [stage.memory_bytes for stage in workload.stages]
    held = held + [cached_bytes(stage, layout, at) for at, stage in enumerate(workload.stages)]
    return float(subtasks @ held + PROCESS_BYTES * processes.sum())


class Exchange(NamedTuple):
    """An edge between two chains, each named by a number. A pointwise one pairs their subtasks one to one."""

    upstream: int
    downstream: int
    senders: int
    receivers: int
    is_pointwise: bool


@dataclass(frozen=True)
class BufferPool:
    """The network buffers behind some slots of one task manager. Flink fails a job that needs more.

    A receiver reserves `per_channel` for each sender, and a sender one for each receiver. Besides, each
    reserves `per_input` or `per_output`. Where exchanges block, as in batch mode, a sender reserves only
    `per_blocking_output`, and a slot runs one chain at a time.
    """

    buffers: float
    slots: float = 1
    per_channel: int = 2
    per_blocking_output: int | None = None
    per_input: int = 1
    per_output: int = 1

    def for_a_sender(self, receivers: Any) -> Any:
        """The buffers that one sender reserves. `receivers` is a number, an array or a cvxpy expression."""
        if self.per_blocking_output is None:
            return receivers + self.per_output
        return 0 * receivers + self.per_blocking_output

    def for_a_receiver(self, senders: Any) -> Any:
        return self.per_channel * senders + self.per_input

    def needed_by(self, exchanges: Sequence[Exchange]) -> int:
        """The most buffers that are reserved at one time, if a subtask of every chain lands in each slot."""
        each: Counter[int] = Counter()
        parallelism: dict[int, int] = {}
        for upstream, downstream, senders, receivers, is_pointwise in exchanges:
            each[upstream] += self.for_a_sender(1 if is_pointwise else receivers)
            each[downstream] += self.for_a_receiver(1 if is_pointwise else senders)
            parallelism |= {upstream: senders, downstream: receivers}
        by_chain = {chain: min(parallelism[chain], self.slots) * each[chain] for chain in each}
        if self.per_blocking_output is None or not exchanges:
            return int(sum(by_chain.values()))
        return int(min(_at_one_time(by_chain, exchanges), self.slots * max(each.values())))


def _at_one_time(by_chain: dict[int, float], exchanges: Sequence[Exchange]) -> float:
    """The most buffers in use in batch mode, where only chains on separate branches run together."""
    consumers = {exchange.upstream: exchange.downstream for exchange in exchanges}  # Each counts only once.

    def up_to(chain: int) -> float:
        return max(by_chain[chain], sum(map(up_to, (up for up, down in consumers.items() if down == chain))))

    return sum(map(up_to, by_chain.keys() - consumers.keys()))


def exchanges_of(workload: Workload, layout: Layout, threads: Array) -> list[Exchange]:
    """The edges of a layout that go over the network stack. Stages with equal `threads` are chained."""
    found = []
    for link in workload.links:
        upstream, downstream = int(threads[link.upstream]), int(threads[link.downstream])
        if upstream != downstream:
            ends = layout.parallelism[link.upstream], layout.parallelism[link.downstream]
            is_pointwise = link.partitioning.between(*ends) is Partitioning.FORWARD
            found.append(Exchange(upstream, downstream, *ends, is_pointwise))
    return found
