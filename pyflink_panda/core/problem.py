"""The optimiser's problem: a job, a goal, the decisions that are open, and the limits on resources."""

import functools
import itertools
import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jax_model.analytical import footprint
from jax_model.analytical.barriers import barrier_seconds
from jax_model.placement import place
from jax_model.prediction import Prediction, Resource
from jax_model.workload import Hardware, Host, Layout, Link, Workers, Workload
from pyflink_panda.core.goal import Goal
from pyflink_panda.core.graph import LayoutFields

_MOST_CHOICES_SOLVED_WHOLE = 16


@dataclass(frozen=True)
class Choice:
    """One decision on parallelism: these stages take the same value, from `least` to `most`."""

    stages: tuple[int, ...]
    least: int
    most: int

    def nearest(self, parallelism: int) -> int:
        """The allowed parallelism that is closest to this one."""
        return min(max(parallelism, self.least), self.most)


class ThreadChoice(NamedTuple):
    """One decision on threads: the `counts` that a stage may have, rising, within `most_copies` in all."""

    stage: int
    counts: tuple[int, ...]
    most_copies: int

    def at_most(self, count: int, parallelism: int) -> int:
        """The highest count up to this one that is allowed at the parallelism, or else the lowest."""
        most = min(count, self.most_copies // parallelism)
        return max((each for each in self.counts if each <= most), default=self.counts[0])


class Separable(NamedTuple):
    """Stages that may move to a slot sharing group of their own, together."""

    stages: tuple[int, ...]
    group: str


class Candidate(NamedTuple):
    """Values that a lever may give to fields of the layout."""

    fields: LayoutFields

    def set_in(self, layout: Layout) -> Layout:
        return replace(layout, **dict(self.fields))

    def is_set_in(self, layout: Layout) -> bool:
        return all(getattr(layout, name) == value for name, value in self.fields)


class SettingChoice(NamedTuple):
    """The candidates for some `keys` of Flink's configuration. Of two equally good ones, the earlier wins."""

    keys: tuple[str, ...]
    candidates: tuple[Candidate, ...]

    def index_in(self, layout: Layout) -> int | None:
        """The position of the candidate that is set in the layout, or None."""
        return next((at for at, each in enumerate(self.candidates) if each.is_set_in(layout)), None)


@dataclass(frozen=True)
class Problem:
    """A job, a goal, and the decisions that the levers offer.

    A new chain may start behind each of the `breakable` links. A `fannable` stage is fanned out in order
    wherever it has several subtasks. The stages `in_own_processes` get no more subtasks in loopback mode.
    A layout must fit the `slots`, the memory and each of the `buffer_pools`, but those limits give way where
    the job as written needs more. A bundle that is larger than the job's own may take `bundle_seconds`. A job
    that `keeps_its_latency` gets larger bundles and caches only if its records then wait no longer.
    """

    workload: Workload
    hardware: Hardware
    as_written: Layout
    choices: tuple[Choice, ...]
    workers: tuple[Workers, ...]
    slots: int
    goal: Goal
    separables: tuple[Separable, ...] = ()
    breakable: tuple[Link, ...] = ()
    settings: tuple[SettingChoice, ...] = ()
    threads: tuple[ThreadChoice, ...] = ()
    fannable: tuple[int, ...] = ()
    in_own_processes: tuple[int, ...] = ()
    usable_memory: float = 0.7
    buffer_pools: tuple[footprint.BufferPool, ...] = ()
    barrier_seconds: float = math.inf
    bundle_seconds: float = math.inf
    keeps_its_latency: bool = False

    @functools.cached_property
    def start(self) -> Layout:
        """The job as written, with the first candidate of each setting, and the fewest threads."""
        layout = _with_all(self.as_written, (choice.candidates[0] for choice in self.settings))
        return self.with_threads(layout, {})

    @property
    def is_large(self) -> bool:
        """Whether the program would take too long to solve in full."""
        return sum(choice.least < choice.most for choice in self.choices) > _MOST_CHOICES_SOLVED_WHOLE

    def choices_under(self, workers: Workers) -> tuple[Choice, ...]:
        """The choices, with the ranges that they have in this worker mode."""
        return self._choices_in_loopback if workers is Workers.LOOPBACK else self.choices

    @functools.cached_property
    def _choices_in_loopback(self) -> tuple[Choice, ...]:
        """All subtasks share one GIL there, so a fan-out gives a function nothing that threads do not."""
        in_threads = {each.stage for each in self.threads if len(each.counts) > 1} & set(self.fannable)

        def most_of(choice: Choice) -> int:
            if not set(self.in_own_processes).isdisjoint(choice.stages):
                return choice.nearest(self.as_written.parallelism[choice.stages[0]])
            return choice.most if in_threads.isdisjoint(choice.stages) else choice.least

        return tuple(replace(choice, most=most_of(choice)) for choice in self.choices)

    def parallelism_of(self, layout: Layout) -> list[int]:
        """The parallelism of each choice in the layout."""
        return [layout.parallelism[choice.stages[0]] for choice in self.choices]

    def with_parallelism(self, layout: Layout, parallelism: Sequence[int]) -> Layout:
        """The layout with a parallelism for each choice, or the nearest that the choice allows."""
        nearest = list(map(Choice.nearest, self.choices_under(layout.workers), parallelism))
        by_stage = tuple(nearest[at] for at in self._choice_of)
        fanned_out = tuple(at for at in self.fannable if by_stage[at] > 1)
        layout = self.with_threads(replace(layout, parallelism=by_stage, fanned_out=fanned_out), {})
        return self.with_new_chains(layout, set(layout.new_chains))

    def with_threads(self, layout: Layout, counts: Mapping[int, int]) -> Layout:
        """The layout in which these stages have so many threads, and the others theirs, as far as allowed."""
        if not (self.threads or layout.threads):
            return layout
        wanted = {**dict(layout.threads), **counts}
        allowed = {
            each.stage: each.at_most(wanted.get(each.stage, 1), layout.parallelism[each.stage])
            for each in self.threads
        }
        return replace(layout, threads=()).with_threads(allowed)

    def with_each_thread_count(self, layout: Layout) -> list[Layout]:
        """The layout under each number of threads, from the fewest up, for all stages that may have it."""
        counts = sorted({count for each in self.threads for count in each.counts})
        layouts = (
            self.with_threads(layout, {each.stage: count for each in self.threads}) for count in counts
        )
        return list(dict.fromkeys(layouts)) or [layout]

    def with_most_threads(self, layout: Layout) -> Layout:
        return self.with_threads(layout, {each.stage: each.counts[-1] for each in self.threads})

    def uniform(self, layout: Layout, parallelism: int) -> Layout:
        """The layout with one parallelism for every choice, as far as each allows."""
        return self.with_parallelism(layout, [parallelism] * len(self.choices))

    def in_own_groups(self, layout: Layout) -> set[Separable]:
        """The separables that have a slot sharing group of their own in the layout."""
        return {each for each in self.separables if layout.groups[each.stages[0]] == each.group}

    def with_own_groups(self, layout: Layout, apart: Collection[Separable]) -> Layout:
        """The layout in which exactly these separables have a slot sharing group of their own."""
        moved = {at: each.group for each in apart for at in each.stages}
        layout = replace(layout, groups=tuple(moved.get(*own) for own in enumerate(self.as_written.groups)))
        return self.with_new_chains(layout, set(layout.new_chains))

    def with_new_chains(self, layout: Layout, heads: Container[int]) -> Layout:
        """The layout in which new chains start at exactly these stages, where they may.

        Stages that start a chain anyway are left out, so that equal deployments are equal layouts.
        """
        parallelism, groups = layout.parallelism, layout.groups
        ends = ((link.upstream, link.downstream) for link in self.breakable if link.downstream in heads)
        needed = (
            down for up, down in ends if parallelism[up] == parallelism[down] and groups[up] == groups[down]
        )
        return replace(layout, new_chains=tuple(needed))

    def with_each_candidate(self, layout: Layout) -> list[Layout]:
        """The layout under each candidate of each setting that has several, one setting at a time."""
        candidates = (each for choice in self._open_settings for each in choice.candidates)
        return list(dict.fromkeys(each.set_in(layout) for each in candidates)) or [layout]

    def with_all_candidates(self, layout: Layout) -> list[Layout]:
        """The layout under each combination of the settings' candidates, some of which pay only together."""
        combinations = itertools.product(*(choice.candidates for choice in self._open_settings))
        return [_with_all(layout, each) for each in combinations]

    def with_last_candidates(self, layout: Layout) -> Layout:
        """The layout under the last, least cautious candidate of each setting that has several."""
        return _with_all(layout, (choice.candidates[-1] for choice in self._open_settings))

    @property
    def _open_settings(self) -> list[SettingChoice]:
        return [choice for choice in self.settings if len(choice.candidates) > 1]

    @functools.cached_property
    def most_slots(self) -> int:
        """The limit on slots, or what the smallest allowed layout takes if that is more."""
        return max(self.slots, self.uniform(self.as_written, 1).slots)

    @functools.cached_property
    def most_memory(self) -> float:
        """The limit on memory, as a share of the fullest host's."""
        started = place(self.workload, [self.as_written]).started[0]
        written = footprint.memory_share(self.workload, self.as_written, started, self.hardware)
        return max(self.usable_memory, written)

    @functools.cached_property
    def most_buffers(self) -> dict[footprint.BufferPool, float]:
        """The limit on network buffers in each pool."""
        threads = place(self.workload, [self.as_written]).threads[0]
        written = footprint.exchanges_of(self.workload, self.as_written, threads)
        return {pool: max(pool.buffers, pool.needed_by(written)) for pool in self.buffer_pools}

    def allows(self, layout: Layout, prediction: Prediction) -> bool:
        """Whether the layout keeps to the choices' ranges, and fits the slots, memory and network buffers."""
        workload, threads = self.workload, prediction.owners[:, Resource.THREAD]
        return (
            layout == self.with_parallelism(layout, self.parallelism_of(layout))
            and layout.slots <= self.most_slots
            and self._ends_its_bundles_in_time(layout, prediction)
            and footprint.memory_share(workload, layout, prediction.started, self.hardware)
            <= self.most_memory
            and all(
                pool.needed_by(footprint.exchanges_of(workload, layout, threads)) <= most
                for pool, most in self.most_buffers.items()
            )
        )

    def _ends_its_bundles_in_time(self, layout: Layout, prediction: Prediction) -> bool:
        """Under a backlog, each subtask fills its bundle, and the bottleneck has to work them all off."""
        stages = self.workload.stages
        if layout.bundle_size <= self.as_written.bundle_size or not any(stage.python for stage in stages):
            return True
        subtasks = max(count for count, stage in zip(layout.parallelism, stages, strict=True) if stage.python)
        rate = prediction.throughput * min(stages[prediction.bottleneck[1]].inflow, 1)
        return layout.bundle_size * subtasks <= self.bundle_seconds * rate

    def barrier_wait(self, layout: Layout, prediction: Prediction) -> float:
        """The seconds that a checkpoint's barrier waits behind full buffers, or 0 if that has no limit."""
        if self.barrier_seconds == math.inf:
            return 0
        is_local, records = isinstance(self.hardware, Host), self.goal.records or math.inf
        return barrier_seconds(self.workload, layout, prediction, is_local, records)

    def startup(self, layout: Layout) -> footprint.Price:
        """The seconds that the job takes to start: fixed, for each process and for each copy."""
        return footprint.startup_seconds(self.workload, layout.workers, self.hardware.for_slots(layout.slots))

    def seconds(self, layout: Layout, prediction: Prediction) -> float:
        """The layout's run time if the goal is a bounded run, or else its time per source record."""
        startup = self.goal.is_a_bounded_run and self.startup(layout).of(layout, prediction.processes)
        return float(self.goal.seconds(1 / prediction.throughput, startup))

    @functools.cached_property
    def _choice_of(self) -> list[int]:
        """The position of each stage's choice."""
        found = {stage: at for at, choice in enumerate(self.choices) for stage in choice.stages}
        return [found[stage] for stage in sorted(found)]


def _with_all(layout: Layout, candidates: Iterable[Candidate]) -> Layout:
    return replace(layout, **{name: value for each in candidates for name, value in each.fields})
