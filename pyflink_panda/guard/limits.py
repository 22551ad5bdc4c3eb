"""The limits that a rule can put on an operator, and the parallelism groups that follow from them.

Each limit has the `operator`'s id, the `reason` that the user is shown, and in `override_flags` the flags
that would remove it, if there are any.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from jax_model.workload import Layout, Workers
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator


class Concern(Enum):
    """What a limit on parallelism is about, which decides the other ways to scale that it leaves open."""

    COPIES = auto()  # The instances of a function, of which each thread and each subtask has one.
    SUBTASKS = auto()  # What Flink deploys. Threads inside a subtask change none of that.
    ROUTES = auto()  # Which subtask gets a record, and in which order. An ordered fan-out keeps that too.


@dataclass(frozen=True)
class Pin:
    """A limit that keeps the operator at its parallelism as written.

    With a `parallelism`, which a savepoint dictates, the operator takes that, whatever other limits say.
    """

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()
    parallelism: int | None = None
    concern: Concern = Concern.COPIES


@dataclass(frozen=True)
class Cap:
    """A limit that keeps the operator's parallelism at or below `most`."""

    operator: str
    most: int
    reason: str
    override_flags: tuple[str, ...] = ()
    concern: Concern = Concern.COPIES


@dataclass(frozen=True)
class Floor:
    """A limit that keeps the operator at or above its parallelism as written."""

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tie:
    """A limit that keeps two operators at equal parallelism. With `or_single`, the first may stay at 1.

    Those that stay `fused` also stay in one chain and slot sharing group.
    """

    operator: str
    other: str
    reason: str
    override_flags: tuple[str, ...] = ()
    or_single: bool = False
    fused: bool = False
    concern: Concern = Concern.COPIES


@dataclass(frozen=True)
class KeepWorkers:
    """A limit that keeps all the job's functions in their processes as written, for this operator's sake."""

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class KeepGroups:
    """A limit that forbids the job any new slot sharing group or chain, for this operator's sake."""

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class OneThread:
    """A limit that has each subtask call the operator's function from one thread."""

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class NoFanOut:
    """A limit that forbids an ordered fan-out of the operator."""

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class OwnProcesses:
    """A limit that gives the operator more subtasks only in worker processes, and none in the script."""

    operator: str
    reason: str
    override_flags: tuple[str, ...] = ()


Limit = Pin | Cap | Floor | Tie | KeepWorkers | KeepGroups | OneThread | NoFanOut | OwnProcesses


Rule = Callable[[PlanningContext], Iterator[Limit]]


@dataclass(frozen=True)
class ParallelismGroup:
    """Operators that take one parallelism together, from `least` to `most`, and the limits that say so."""

    members: tuple[str, ...]
    least: int
    most: int | None
    limits: tuple[Limit, ...]


def parallelism_groups(graph: LogicalGraph, limits: Sequence[Limit]) -> list[ParallelismGroup]:
    """Partitions the operators by their ties, and gives each group the range that its limits leave."""
    together = {operator.id: [operator.id] for operator in graph.operators}
    pinned = {limit.operator for limit in limits if isinstance(limit, Pin)}
    ties = sorted((limit for limit in limits if isinstance(limit, Tie)), key=lambda tie: tie.or_single)
    for tie in ties:
        is_single = tie.or_single and not pinned.isdisjoint(together[tie.operator])
        if not is_single and together[tie.operator] is not together[tie.other]:
            merged = together[tie.operator] + together[tie.other]
            together.update(dict.fromkeys(merged, merged))
    by_first: dict[str, list[Limit]] = {members[0]: [] for members in together.values()}
    for limit in limits:
        by_first[together[limit.operator][0]].append(limit)
    return [
        _group_of(graph, tuple(sorted(together[first], key=graph.position)), own)
        for first, own in by_first.items()
    ]


def _group_of(graph: LogicalGraph, members: tuple[str, ...], limits: Iterable[Limit]) -> ParallelismGroup:
    own = tuple(limit for limit in limits if isinstance(limit, Pin | Cap | Floor | Tie))
    if pins := [limit for limit in own if isinstance(limit, Pin)]:
        pinned = next((pin.parallelism for pin in pins if pin.parallelism), graph[members[0]].parallelism)
        return ParallelismGroup(members, pinned, pinned, own)
    least = graph[members[0]].parallelism if any(isinstance(limit, Floor) for limit in own) else 1
    most = min((limit.most for limit in own if isinstance(limit, Cap)), default=None)
    return ParallelismGroup(members, min(least, most or least), most, own)


def inseparable_sets(graph: LogicalGraph, limits: Sequence[Limit]) -> list[tuple[str, ...]]:
    """The sets of operators that may each be given a chain or slot sharing group of its own."""
    if any(isinstance(limit, KeepWorkers | KeepGroups) for limit in limits):
        return []
    ties = [limit for limit in limits if isinstance(limit, Tie) and limit.fused]
    ties += [Tie(op.id, op.serves, "it is part of that operator") for op in graph.operators if op.serves]
    return [group.members for group in parallelism_groups(graph, ties)]


def breaks(graph: LogicalGraph, layout: Layout, limit: Limit) -> bool:
    """Whether the layout violates the limit. A parallelism as written breaks no cap: a pin outranks those."""
    own, as_written = graph.position(limit.operator), graph[limit.operator].parallelism
    match limit:
        case Pin():
            wanted = limit.parallelism or as_written
            return counted_for(limit.concern, layout, own) != wanted or (
                limit.concern is Concern.COPIES and layout.threads_of(own) > 1
            )
        case Cap():
            planned = counted_for(limit.concern, layout, own)
            adds_threads = limit.concern is Concern.COPIES and layout.threads_of(own) > 1
            return planned > limit.most and (planned != as_written or adds_threads)
        case Floor():
            return layout.parallelism[own] < as_written
        case Tie():
            return _breaks_tie(layout, limit, own, graph.position(limit.other))
        case OneThread():
            return layout.threads_of(own) > 1
        case NoFanOut():
            return own in layout.fanned_out
        case OwnProcesses():
            return layout.workers is Workers.LOOPBACK and layout.parallelism[own] > as_written
        case KeepWorkers():
            return layout.workers is not graph.workers or _is_rearranged(graph, layout)
        case KeepGroups():
            return _is_rearranged(graph, layout)


def counted_for(concern: Concern, layout: Layout, stage: int) -> int:
    """The stage's copies, subtasks or routes: the number that a limit of this concern is about."""
    if concern is Concern.COPIES:
        return layout.copies_of(stage)
    return layout.routes_of(stage) if concern is Concern.ROUTES else layout.parallelism[stage]


def _breaks_tie(layout: Layout, tie: Tie, own: int, other: int) -> bool:
    if tie.concern is Concern.COPIES and layout.threads_of(own) * layout.threads_of(other) > 1:
        return True
    if tie.fused and (layout.groups[own] != layout.groups[other] or own in layout.new_chains):
        return True
    planned, others = (counted_for(tie.concern, layout, each) for each in (own, other))
    return planned != others and not (tie.or_single and planned == 1)


def _is_rearranged(graph: LogicalGraph, layout: Layout) -> bool:
    return bool(layout.new_chains) or layout.groups != graph.as_written.groups


def unless_threads_are_hinted(operator: Operator) -> Concern:
    """The concern of a limit that a `threads` hint overrides, as far as threads go."""
    return Concern.SUBTASKS if operator.hints.asks_for_threads else Concern.COPIES


def hint_flag(graph: LogicalGraph, operator_id: str, hint: str) -> str:
    """The command-line flag that gives the operator a hint, such as `--panda-hint map-2.stateless=true`."""
    return f"--panda-hint {graph.target(operator_id)}.{hint}"
