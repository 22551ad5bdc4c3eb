"""What a cost model is told about a job, its deployment and its hardware."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from jax_model.text_enum import TextEnum


class Kind(TextEnum):
    """What an operator does."""

    SOURCE = "source"
    SINK = "sink"
    MAP = "map"
    FLAT_MAP = "flat-map"
    FILTER = "filter"
    PROCESS = "process"
    KEY_BY = "key-by"
    REDUCE = "reduce"
    WINDOW = "window"
    CO_PROCESS = "co-process"
    WATERMARKS = "watermarks"
    ASYNC = "async"
    UNKNOWN = "unknown"


class Partitioning(TextEnum):
    """How an edge distributes records over the downstream subtasks."""

    UNSPECIFIED = "unspecified"  # Forward between equal parallelisms, else rebalance.
    FORWARD = "forward"
    HASH = "hash"
    REBALANCE = "rebalance"
    SHUFFLE = "shuffle"
    RESCALE = "rescale"
    BROADCAST = "broadcast"
    GLOBAL = "global"
    CUSTOM = "custom"

    @property
    def may_forward(self) -> bool:
        return self in (Partitioning.UNSPECIFIED, Partitioning.FORWARD)

    def between(self, upstream_parallelism: int, downstream_parallelism: int) -> "Partitioning":
        """The partitioning that is deployed. Only an ordered fan-out parts the ends of a forward edge."""
        if not self.may_forward:
            return self
        return (
            Partitioning.FORWARD if upstream_parallelism == downstream_parallelism else Partitioning.REBALANCE
        )


class Workers(TextEnum):
    """Which Python operators share an interpreter, and so a GIL."""

    LOOPBACK = "loopback"
    PER_SLOT = "per-slot"
    PER_OPERATOR = "per-operator"


@dataclass(frozen=True)
class Window:
    """An operator's window. `length` and `slide` are in seconds, or records if `counted`; 0 if unknown."""

    shape: str
    counted: bool = False
    length: float = 0.0
    slide: float = 0.0


@dataclass(frozen=True)
class Cost:
    """What a function spends on one input record when nothing competes with it."""

    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    gil_seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.wall_seconds + other.wall_seconds,
            self.cpu_seconds + other.cpu_seconds,
            self.gil_seconds + other.gil_seconds,
        )

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.wall_seconds * times, self.cpu_seconds * times, self.gil_seconds * times)


@dataclass(frozen=True)
class StateUse:
    """How an operator uses its keyed state, as a pilot counted it.

    A key takes `entries` places in a Python worker's cache, and `bytes` in all. A bundle writes back `writes`
    of those. A record whose key is not cached makes `fetches_on_a_miss`. Whatever is cached, each record
    makes `fetches` and `stores`, as for a new window or under a time to live. It also makes `map_lookups` in
    map state, among the `map_entries` of all keys, which take `map_entry_bytes` each. A bounded input brings
    so many `records`. An operator of the JVM may have a cache of its own, for `cached_keys` in each subtask.
    State that `is_off_heap` is in RocksDB, or in a backend like it.
    """

    entries: float = 1.0
    bytes: float = 0.0
    writes: float = 1.0
    fetches_on_a_miss: float = 1.0
    fetches: float = 0.0
    stores: float = 0.0
    map_lookups: float = 0.0
    map_entries: "Keys | None" = None
    map_entry_bytes: float = 0.0
    records: float = 0.0
    cached_keys: float = 0.0
    is_off_heap: bool = False


@dataclass(frozen=True)
class Keys:
    """A key distribution: the shares of the hottest keys, descending. The rest is spread thinly.

    `group_counts` are how many of a sample's records fell into each of Flink's key groups, if that is known.
    `classes` sum up all the keys, if a sample told: how many there are of some share, and that share.
    """

    count: int
    top_shares: tuple[float, ...] = ()
    group_counts: tuple[int, ...] = ()
    classes: tuple[tuple[float, float], ...] = ()
    state: StateUse | None = None


@dataclass(frozen=True)
class CostFactor:
    """What a stage's cost is multiplied by in a layout whose `fields`, by name, have these values."""

    fields: tuple[tuple[str, float], ...]
    factor: float

    def under(self, layout: "Layout") -> float:
        is_set = all(getattr(layout, name, None) == value for name, value in self.fields)
        return self.factor if is_set else 1


@dataclass(frozen=True)
class Stage:
    """One operator. `inflow` is its input records for each record of all the sources together.

    `splits` are the shares of a source's files or partitions, if those are known. An output record has
    `fields`, and takes Python `coding_seconds` to encode and decode again, if the pilot timed that. In the
    pilot, a record whose key's state was not in the worker's cache cost `miss` besides. A `relational`
    operator is the SQL planner's, and a `batched` one calls pandas UDFs. All its copies together start a call
    no more often than every `service_seconds`, which is the pace of the service that it calls. An async
    function has `capacity` calls under way in each subtask. The cost of an operator that was timed in the JVM
    holds all of Flink's own work for it, and may be off by the factor `timed_within`. An `embedded`
    function runs inside the JVM, in PyFlink's thread mode: it has no bundles, and caches no state.
    """

    kind: Kind
    python: bool = False
    inflow: float = 1.0
    selectivity: float = 1.0
    cost: Cost = Cost()
    output_bytes: float = 100.0
    keys: Keys | None = None
    window: Window | None = None
    setup_seconds: float = 0.0
    memory_bytes: float = 0.0
    splits: tuple[float, ...] = ()
    fields: int = 1
    coding_seconds: float = 0.0
    miss: Cost = Cost()
    relational: bool = False
    batched: bool = False
    cost_factors: tuple[CostFactor, ...] = ()  # For the settings that the model has no features of.
    service_seconds: float = 0.0
    capacity: int = 1
    timed_within: float = 0.0
    embedded: bool = False

    @property
    def has_bundles(self) -> bool:
        return self.python and not self.embedded

    @property
    def in_time_windows(self) -> bool:
        return bool(self.window and not self.window.counted)


@dataclass(frozen=True)
class Link:
    """An edge between two stages, by index.

    `chainable` and `fusable` say whether Flink chains, and PyFlink fuses, its ends once they have the
    same parallelism and slot sharing group.
    """

    upstream: int
    downstream: int
    partitioning: Partitioning = Partitioning.UNSPECIFIED
    chainable: bool = True
    fusable: bool = False


@dataclass(frozen=True)
class Workload:
    """A job. Each stage stands after its inputs.

    Where event time does not follow the clock, a source record moves it on by `event_seconds_per_record`.
    """

    stages: tuple[Stage, ...]
    links: tuple[Link, ...]
    event_seconds_per_record: float = 0.0

    def bytes_in_and_out(self, at: int) -> float:
        """The size of a record of a stage's widest input, with the results that the stage makes of it."""
        inputs = (self.stages[link.upstream].output_bytes for link in self.links if link.downstream == at)
        return max(inputs, default=0) + self.stages[at].selectivity * self.stages[at].output_bytes


class Flow(NamedTuple):
    """An edge that carries `ratio` records downstream for each input record of the stage upstream."""

    upstream: int
    downstream: int
    ratio: float


def propagate_inflows(from_outside: Iterable[float], flows: Iterable[Flow]) -> list[float]:
    """Each stage's input: what enters the job there, plus what its edges bring from earlier stages."""
    inflows = list(from_outside)
    for upstream, downstream, ratio in sorted(flows, key=lambda flow: flow.downstream):
        inflows[downstream] += inflows[upstream] * ratio
    return inflows


def with_inflows(workload: Workload, stages: Iterable[Stage]) -> Workload:
    """The workload with these stages, whose inflows follow from the sources' and from the selectivities."""
    given, fed = list(stages), {link.downstream for link in workload.links}
    inflows = propagate_inflows(
        (0.0 if at in fed else stage.inflow for at, stage in enumerate(given)),
        (Flow(link.upstream, link.downstream, given[link.upstream].selectivity) for link in workload.links),
    )
    updated = (replace(stage, inflow=inflow) for stage, inflow in zip(given, inflows, strict=True))
    return replace(workload, stages=tuple(updated))


@dataclass(frozen=True)
class Layout:
    """How a job is deployed. `parallelism` and the slot sharing `groups` have an entry for each stage.

    The stages in `new_chains` are neither chained nor fused with their input, although they could be.
    `threads` has a stage and a count for each function that several threads of each subtask call. The stages
    in `fanned_out` stand for one subtask: their records are dealt out, and put back in order behind them.
    `capacities` has a stage and a capacity for each async function that gets another than its own.
    A Python worker caches `cache_size` states, and of each map state as many entries as the next two say.
    A pandas UDF gets up to `batch_size` rows at once.
    """

    parallelism: tuple[int, ...]
    groups: tuple[str, ...]
    workers: Workers = Workers.LOOPBACK
    bundle_size: int = 1000
    bundle_seconds: float = 1.0
    buffer_timeout_seconds: float = 0.1
    new_chains: tuple[int, ...] = ()
    threads: tuple[tuple[int, int], ...] = ()
    fanned_out: tuple[int, ...] = ()
    capacities: tuple[tuple[int, int], ...] = ()
    cache_size: int = 1000
    map_read_cache_size: int = 1000
    map_write_cache_size: int = 1000
    batch_size: int = 1000

    def threads_of(self, stage: int) -> int:
        """The number of threads that call the stage's function in each subtask."""
        return dict(self.threads).get(stage, 1)

    def copies_of(self, stage: int) -> int:
        """The number of instances of the stage's function: subtasks times threads."""
        return self.parallelism[stage] * self.threads_of(stage)

    def routes_of(self, stage: int) -> int:
        """The stage's parallelism as its neighbours see it, to which an ordered fan-out is one subtask."""
        return 1 if stage in self.fanned_out else self.parallelism[stage]

    def with_threads(self, counts: Mapping[int, int]) -> "Layout":
        """The layout in which these stages have so many threads, and the others keep theirs."""
        merged = sorted({**dict(self.threads), **counts}.items())
        return replace(self, threads=tuple((stage, count) for stage, count in merged if count > 1))

    @property
    def slots(self) -> int:
        placed = list(zip(self.groups, self.parallelism, strict=True))
        return sum(max(subtasks for group, subtasks in placed if group == name) for name in set(self.groups))


@dataclass(frozen=True)
class Host:
    """A machine. `speed` is that of one core, in millions of iterations a second of a fixed Python loop."""

    cores: float
    memory_bytes: float
    speed: float

    def for_slots(self, slots: int) -> "Host":
        return self


@dataclass(frozen=True)
class Pool:
    """Kinds of host, each with the number of its free slots, and with the cores and memory behind those."""

    hosts: tuple[tuple[Host, int], ...]

    def for_slots(self, slots: int) -> Host:
        """What so many subtasks, each in a slot of its own, can count on, as one host.

        They do equal work, so they go at the pace of the most crowded. Flink may fill any host first.
        """
        crowds = [(host, min(free, slots) / slots) for host, free in self.hosts]
        return Host(
            min(host.cores / share for host, share in crowds),
            min(host.memory_bytes / share for host, share in crowds),
            min(host.speed for host, _ in crowds),
        )


Hardware = Host | Pool
