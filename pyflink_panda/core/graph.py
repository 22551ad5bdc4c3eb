"""The job as its author wrote it: the value that every stage reads."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from jax_model.analytical.footprint import BufferPool
from jax_model.workload import Kind, Layout, Partitioning, Window, Workers
from pyflink_panda.core.hints import Hints
from pyflink_panda.core.recorded import Recorded
from pyflink_panda.core.script import ScriptFacts
from pyflink_panda.core.sinks import WritesTo, may_discard, writes_to
from pyflink_panda.core.source import Source
from pyflink_panda.core.traits import Traits

_MOST_SPLITS = 10_000
PICKLED = "PickledByteArrayTypeInfo"  # The output type of a function that declares none.

LayoutFields = tuple[tuple[str, Any], ...]  # Names of fields of `Layout`, each with a value.


def equal_shares(parts: int) -> tuple[float, ...]:
    """The shares of an input that has so many splits of one size."""
    counted = min(parts, _MOST_SPLITS)
    return tuple(1 / counted for _ in range(counted))


@dataclass(frozen=True)
class Relation:
    """What the SQL planner takes for granted about one of its operators. `digest` changes with its SQL.

    `updates`: it may take back or replace rows, even if its input does not.
    `appends`: it only adds rows, even if its input takes some back.
    `needs_order`: its result may depend on the order of its input.
    `sorts`: the order of its output is part of the result.
    `blocking`: a batch operator, which relies on how its input is distributed and sorted.
    `filters`: it has a `WHERE`.
    `takes_changes`: it reads a stream whose records say themselves whether they add or take back a row.
    `upserts`: a sink that may overwrite rows by their key.
    `hides_udfs`: the planner has merged Python UDFs into it, where they can be neither read nor guarded.
    `signed_as`: the digest that observed costs are stored under. It also has the names that Flink makes up
    for inline functions, which may differ in each process.
    """

    digest: str = ""
    updates: bool = False
    appends: bool = False
    needs_order: bool = False
    sorts: bool = False
    blocking: bool = False
    filters: bool = False
    takes_changes: bool = False
    upserts: bool = False
    hides_udfs: bool = False
    signed_as: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class AsyncCalls:
    """How many calls each subtask of an async function has under way, in what order, and for how long."""

    capacity: int
    is_ordered: bool = True
    timeout_seconds: float = math.inf


@dataclass(frozen=True)
class Udfs:
    """How many Python functions an operator calls, and how: with batches as pandas series, or async."""

    count: int = 1
    batched: bool = False
    async_calls: AsyncCalls | None = None


@dataclass(frozen=True)
class OutputType:
    """The type of an operator's records: Flink's name for it if Python encodes them, and its fields."""

    name: str = PICKLED
    fields: int = 1


@dataclass(frozen=True)
class Operator:
    """One Flink transformation that does work. `parallelism` and `group` are as written.

    PyFlink adds helper operators of its own, such as the one that computes a `key_by`'s key. A helper
    `serves` one of the user's operators, and is shown as part of it. If a watermark assigner
    `marks_idleness`, event time goes on without its idle subtasks. A function that `is_embedded` runs in
    PyFlink's thread mode.
    """

    id: str
    name: str
    kind: Kind
    parallelism: int = 1
    pinned_by_user: bool = False
    max_parallelism: int | None = None
    group: str = "default"
    keyed: bool = False
    function: Traits | None = None
    window: Window | None = None
    source: Source | None = None
    relation: Relation | None = None
    udfs: Udfs = field(default_factory=Udfs)
    sink_class: str = ""
    marks_idleness: bool = False
    output: OutputType = field(default_factory=OutputType)
    serves: str | None = None
    aliases: tuple[str, ...] = ()
    hints: Hints = field(default_factory=Hints)
    recorded: Recorded | None = None
    is_embedded: bool = False

    @property
    def async_calls(self) -> AsyncCalls | None:
        return self.udfs.async_calls

    @property
    def writes_to(self) -> WritesTo:
        return writes_to(self.sink_class)

    @property
    def works_record_by_record(self) -> bool:
        """Whether it is a map, filter, flat map or process function. In a table, the last is an aggregate."""
        is_a_process_function = self.kind is Kind.PROCESS and not self.relation
        return is_a_process_function or self.kind in (Kind.MAP, Kind.FILTER, Kind.FLAT_MAP)

    @property
    def gets_arbitrary_batches(self) -> bool:
        """Whether the plan decides which rows meet in a pandas UDF. An aggregate's batch is its group."""
        return self.udfs.batched and self.kind not in (Kind.PROCESS, Kind.WINDOW)

    @property
    def splits(self) -> tuple[float, ...]:
        """The shares of a source's parts, as seen or else as hinted. Empty if unknown."""
        return (self.source.splits or equal_shares(self.hints.partitions or 0)) if self.source else ()


@dataclass(frozen=True)
class Edge:
    """A stream between two operators. At equal parallelism, Flink may chain and PyFlink fuse its ends."""

    upstream: str
    downstream: str
    partitioning: Partitioning = Partitioning.UNSPECIFIED
    side_output: str | None = None
    chainable: bool = True
    fusable: bool = False


class Checkpoints(NamedTuple):
    """The job's checkpoint settings. A barrier that `queues` is aligned, and waits behind full buffers."""

    interval_seconds: float
    timeout_seconds: float
    queues: bool = True
    is_exact: bool = True


@dataclass(frozen=True)
class LocalMemory:
    """What the memory that a local job fixes for its mini-cluster allows. None stands for no limit.

    Managed memory is split among the slots, and on more than `most_slots` each would get too little.
    """

    network: BufferPool | None = None
    most_slots: int | None = None


@dataclass(frozen=True)
class LogicalGraph:
    """A job's operators, before Flink chains them, and its configuration. Each stands after its inputs.

    `slot_limit` is set when the job configures its slots, and `process_workers` when it configures how
    worker processes are shared. `settings` are its values for the levers that set a key of Flink's
    configuration, and `configured` has those keys. A key that a locked configuration lets no program set
    counts as configured, and is `locked` if it has no value. `number` says which of the script's jobs it is;
    `shares_options`, that an earlier one had the same options, and may be the one that a target names.
    A job that is `adaptive` asks for that scheduler. One that is `pipelined` runs all its chains at once,
    even in batch mode. A PyFlink that `caches_by_megabytes` has a second cache of keyed state, with a
    megabyte for each entry of the first. Its `state_is_off_heap` under RocksDB and ForSt.
    """

    operators: tuple[Operator, ...]
    edges: tuple[Edge, ...]
    workers: Workers = Workers.LOOPBACK
    process_workers: Workers | None = None
    slot_limit: int | None = None
    settings: LayoutFields = ()
    configured: frozenset[str] = frozenset()
    locked: frozenset[str] = frozenset()
    checkpoints: Checkpoints | None = None
    restores: bool = False
    batch: bool = False
    pipelined: bool = False
    adaptive: bool = False
    caches_by_megabytes: bool = False
    state_is_off_heap: bool = False
    local_memory: LocalMemory = LocalMemory()
    number: int = 1
    shares_options: bool = False
    script: ScriptFacts = field(default_factory=ScriptFacts)

    @cached_property
    def _positions(self) -> Mapping[str, int]:
        return {operator.id: at for at, operator in enumerate(self.operators)}

    @cached_property
    def _edges_at(self) -> Mapping[str, Sequence[Edge]]:
        touching: dict[str, list[Edge]] = {operator.id: [] for operator in self.operators}
        for edge in self.edges:
            touching[edge.upstream].append(edge)
            touching[edge.downstream].append(edge)
        return touching

    def position(self, operator_id: str) -> int:
        """Where the operator stands in `operators`, and so in a layout's tuples."""
        return self._positions[operator_id]

    def __getitem__(self, operator_id: str) -> Operator:
        return self.operators[self.position(operator_id)]

    def inputs(self, operator_id: str) -> list[Edge]:
        return [edge for edge in self._edges_at[operator_id] if edge.downstream == operator_id]

    def outputs(self, operator_id: str) -> list[Edge]:
        return [edge for edge in self._edges_at[operator_id] if edge.upstream == operator_id]

    def upstream_of(self, operator_id: str) -> list[Operator]:
        """Every operator whose records can reach this one."""
        reached = {operator_id}
        for operator in reversed(self.operators):
            if operator.id in reached:
                reached.update(edge.upstream for edge in self.inputs(operator.id))
        return [op for op in self.operators if op.id in reached and op.id != operator_id]

    def shown_as(self, operator_id: str) -> Operator:
        """The user's operator that this one is, or serves."""
        return self[self[operator_id].serves or operator_id]

    def target(self, operator_id: str) -> str:
        """What names the operator in a flag: unique in the script, and safe to paste into a shell."""
        shown = self.shown_as(operator_id).id
        return f"{self.number}:{shown}" if self.number > 1 else shown

    def goes_with_its_owner(self, operator: Operator) -> bool:
        """Whether it is the user's own, or a helper that takes the parallelism of the one that it serves."""
        return not operator.serves or (
            operator.kind is not Kind.SINK and operator.parallelism == self[operator.serves].parallelism
        )

    def parts_of(self, operator_id: str) -> list[Operator]:
        """One of the user's operators, and its helpers."""
        return [operator for operator in self.operators if operator_id in (operator.id, operator.serves)]

    def wiring_of(self, operator_id: str) -> tuple[str, ...]:
        """The inputs of one of the user's operators, such as `map-2 (hash)`."""
        described = []
        for edge in (edge for part in self.parts_of(operator_id) for edge in self.inputs(part.id)):
            if (upstream := self.shown_as(edge.upstream).id) != operator_id:
                route = [
                    edge.side_output,
                    edge.partitioning is not Partitioning.UNSPECIFIED and edge.partitioning,
                ]
                described.append(upstream + "".join(f" ({detail})" for detail in route if detail))
        return tuple(described)

    def code_of(self, operator_id: str) -> str:
        """A digest of the code of one of the user's operators, key selectors included."""
        return "".join(part.function.code[:8] for part in self.parts_of(operator_id) if part.function)

    def is_terminal(self, operator: Operator) -> bool:
        """Whether the operator is a sink, or a function whose output goes nowhere and so stands for one."""
        return operator.serves is None and (operator.kind is Kind.SINK or not self.outputs(operator.id))

    def is_in_event_time(self, source: Operator) -> bool:
        reached = self.downstream_of([source])
        is_marked = source.source is not None and source.source.has_watermarks
        return is_marked or any(self[at].kind is Kind.WATERMARKS for at in reached)

    def acts_as_a_sink(self, operator: Operator) -> bool:
        """Whether the operator's output goes nowhere, or only to a table that throws it away."""
        later = [self[at] for at in self.downstream_of([operator]) - {operator.id}]
        discarded = all(op.relation and not op.function for op in later) and all(
            may_discard(op.sink_class) for op in later if op.sink_class
        )
        return self.is_terminal(operator) or (bool(operator.relation) and discarded)

    def downstream_of(self, operators: Iterable[Operator]) -> set[str]:
        """The ids of these operators, and of all that their records can reach."""
        reached = {operator.id for operator in operators}
        for edge in sorted(self.edges, key=lambda edge: self.position(edge.downstream)):
            if edge.upstream in reached:
                reached.add(edge.downstream)
        return reached

    def is_a_reader(self, operator: Operator) -> bool:
        """Whether the operator emits the records of the splits that a source lists, and so is part of it."""
        sources = (self[edge.upstream].source for edge in self.inputs(operator.id))
        return any(source and source.origin.has_a_reader for source in sources)

    def emitter_of(self, source: Operator) -> Operator:
        """The operator that emits a source's records: its reader, or else itself."""
        behind = (self[edge.downstream] for edge in self.outputs(source.id))
        return next(filter(self.is_a_reader, behind), source)

    def has_one_busy_subtask(self, operator: Operator) -> bool:
        """Whether, as written, all its records are forwarded to it from a source's only split."""
        while len(edges := self.inputs(operator.id)) == 1 and self.deployed(edges[0]) is Partitioning.FORWARD:
            operator = self[edges[0].upstream]
        return len(operator.splits) == 1

    def deployed(self, edge: Edge) -> Partitioning:
        """The edge's partitioning as written."""
        return edge.partitioning.between(self[edge.upstream].parallelism, self[edge.downstream].parallelism)

    @property
    def shown(self) -> list[Operator]:
        """The user's own operators, without PyFlink's helpers."""
        return [operator for operator in self.operators if not operator.serves]

    @property
    def possible_workers(self) -> tuple[Workers, ...]:
        """The ways of sharing workers that the configuration allows. The first is as written."""
        processes = (
            [self.process_workers] if self.process_workers else [Workers.PER_SLOT, Workers.PER_OPERATOR]
        )
        return tuple(dict.fromkeys([self.workers, *processes]))

    @property
    def sources(self) -> list[Operator]:
        return [operator for operator in self.operators if operator.source]

    @property
    def records(self) -> int | None:
        """The size of the whole input, if it is bounded and known."""
        sizes = [operator.source.records for operator in self.operators if operator.source]
        return None if None in sizes else sum(size for size in sizes if size)

    @property
    def is_bounded(self) -> bool:
        """Whether the whole input ends."""
        return self.records is not None or all(op.source and op.source.is_bounded for op in self.sources)

    @property
    def measured_rates(self) -> dict[str, float] | None:
        """Each source's rate by its id, if that of every unbounded one is known, and some records come."""
        sources = {op.id: op.source for op in self.operators if op.source}
        if any(x.rate is None and x.records is None and not x.is_bounded for x in sources.values()):
            return None
        rates = {at: source.rate or 0 for at, source in sources.items()}
        return rates if any(rates.values()) else None

    @property
    def is_in_thread_mode(self) -> bool:
        return any(operator.is_embedded for operator in self.operators)

    @property
    def has_blocking_exchanges(self) -> bool:
        return self.batch and not self.pipelined

    def slots_allowed(self, option: int | None) -> int | None:
        return min(filter(None, [option, self.slot_limit]), default=None)

    @property
    def as_written(self) -> Layout:
        return Layout(
            parallelism=tuple(operator.parallelism for operator in self.operators),
            groups=tuple(operator.group for operator in self.operators),
            workers=self.workers,
            **dict(self.settings),
        )
