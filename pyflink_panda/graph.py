"""The job as its author wrote it: the value that every stage reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from jax_model.workload import Kind, Layout, Partitioning, Window, Workers
from pyflink_panda.functions.traits import Traits
from pyflink_panda.options.hints import Hints

_MOST_SPLITS = 10_000
PICKLED = "PickledByteArrayTypeInfo"  # The output type of a function that declares none.


class Origin(StrEnum):
    COLLECTION = "collection"
    SEQUENCE = "sequence"
    FILES = "files"
    EXTERNAL = "external"  # A log, a queue, a socket: reading it may take records from the job.


@dataclass(frozen=True)
class Source:
    """`records` is None when the input is unbounded or of unknown size. `digest` changes with the input.

    `splits` are the shares of the input's parts, if those are known. `sample` is the digest of the user's.
    """

    origin: Origin
    records: int | None = None
    digest: str = ""
    splits: tuple[float, ...] = ()
    has_watermarks: bool = False
    sample: str = ""


@dataclass(frozen=True)
class Operator:
    """One Flink transformation that does work. `parallelism` and `group` are as written.

    PyFlink adds helper operators of its own, such as the one that computes a `key_by`'s key. A helper
    `serves` one of the user's operators, and is shown as part of it.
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
    sink_class: str = ""
    output_type: str = PICKLED
    serves: str | None = None
    aliases: tuple[str, ...] = ()
    hints: Hints = field(default_factory=Hints)

    @property
    def splits(self) -> tuple[float, ...]:
        """The shares of a source's parts, as seen or else as hinted. Empty if unknown."""
        hinted = min(self.hints.partitions or 0, _MOST_SPLITS)
        return (self.source.splits or tuple(1 / hinted for _ in range(hinted))) if self.source else ()


@dataclass(frozen=True)
class Edge:
    upstream: str
    downstream: str
    partitioning: Partitioning = Partitioning.UNSPECIFIED
    side_output: str | None = None
    chainable: bool = True
    fusable: bool = False


@dataclass(frozen=True)
class JobGraph:
    """Each operator stands after its inputs.

    `slot_limit` is set when the job configures its slots, and `process_workers` when it configures how
    worker processes are shared.
    """

    operators: tuple[Operator, ...]
    edges: tuple[Edge, ...]
    workers: Workers = Workers.LOOPBACK
    process_workers: Workers | None = None
    bundle_size: int = 1000
    bundle_seconds: float = 1.0
    buffer_timeout_seconds: float = 0.1
    slot_limit: int | None = None
    checkpointed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "_positions", {op.id: at for at, op in enumerate(self.operators)})

    def position(self, operator_id: str) -> int:
        """Where the operator stands in `operators`, and so in a layout's tuples."""
        positions: Mapping[str, int] = self.__dict__["_positions"]
        return positions[operator_id]

    def __getitem__(self, operator_id: str) -> Operator:
        return self.operators[self.position(operator_id)]

    def inputs(self, operator_id: str) -> list[Edge]:
        return [edge for edge in self.edges if edge.downstream == operator_id]

    def outputs(self, operator_id: str) -> list[Edge]:
        return [edge for edge in self.edges if edge.upstream == operator_id]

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
        """Changes with the code of one of the user's operators, key selectors included."""
        return "".join(part.function.code[:8] for part in self.parts_of(operator_id) if part.function)

    def is_terminal(self, operator: Operator) -> bool:
        """A sink, or a function whose output goes nowhere and which therefore stands for one."""
        return not self.outputs(operator.id) and operator.serves is None

    def deployed(self, edge: Edge) -> Partitioning:
        """The edge's partitioning as written."""
        return edge.partitioning.between(self[edge.upstream].parallelism, self[edge.downstream].parallelism)

    @property
    def shown(self) -> list[Operator]:
        return [operator for operator in self.operators if not operator.serves]

    @property
    def possible_workers(self) -> tuple[Workers, ...]:
        """The first is as written."""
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
    def as_written(self) -> Layout:
        return Layout(
            parallelism=tuple(operator.parallelism for operator in self.operators),
            groups=tuple(operator.group for operator in self.operators),
            workers=self.workers,
            bundle_size=self.bundle_size,
            bundle_seconds=self.bundle_seconds,
            buffer_timeout_seconds=self.buffer_timeout_seconds,
        )
