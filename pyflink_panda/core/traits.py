"""What reading an operator's Python code tells about it. Workers import this, so it loads nothing else."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from pyflink_panda.core.aliasing import Aliasing
from pyflink_panda.core.key_flow import KeyFlow

Home = tuple[str, str]  # Where any process finds a variable: a module, and the variable's dotted name in it.

OTHER_ROWS = "the other rows of its batch"  # The label of a pandas UDF's state, if it looks across rows.
LAST_DIGITS = "its batch, which decides the last digits of its floats"  # Another such label.
CURRENT_KEY = "the current key"  # Of a keyed function, beside fields such as `record['user']`.
ANY_SETTING = "*"  # What a function may feel through a library of which nothing is known.
ANY_STORE = "*"  # The kind of a store of which the code tells nothing.


class Access(IntEnum):
    """The most that some code is seen to do outside its process. Reading a file does not count."""

    NONE = 0
    UNKNOWN = 1  # It shows no act, but uses a library of which nothing is known.
    READS = 2  # From a service or a database.
    APPENDS = 3  # To a plain file, in a way that copies of it can share.
    WRITES = 4  # In any other way, which may replace what was written before.


@dataclass(frozen=True)
class Needs:
    """The ways in which an operator's functions could tell another process from the script's.

    `modules`: those that a worker imports in order to run them.
    `hashes`: they call `hash`, whose value for text is another in each process.
    `ordered_sets`: the digests of the sets whose order they read, which follows from `hash`.
    `reflects`: they look variables up by computed names.
    `script_objects`: what they use of the script's own, and a worker can get no equal of.
    """

    modules: tuple[str, ...] = ()
    hashes: bool = False
    ordered_sets: tuple[str, ...] = ()
    reflects: bool = False
    script_objects: tuple[str, ...] = ()


class AmbientSetting(NamedTuple):
    """Something that a function sets for its whole process, or thread.

    `subject` is mostly a package. For a logger, `statement` is the code that sets it.
    """

    subject: str
    of_one_thread: bool = False
    statement: str = ""


class Store(NamedTuple):
    """A place outside the job: its `kind`, such as `redis`, and the `names` of its tables or files."""

    kind: str
    names: tuple[str, ...] = ()

    def may_be(self, other: "Store") -> bool:
        """Whether the code fails to show that the two are different places."""
        are_named_apart = self.names and other.names and set(self.names).isdisjoint(other.names)
        return ANY_STORE in (self.kind, other.kind) or (self.kind == other.kind and not are_named_apart)


class HazardKind(Enum):
    """The way in which copies of a function in one process could disturb each other."""

    UNSAFE_OBJECT = auto()  # They use one object that is known to serve one thread at a time.
    LIFECYCLE = auto()  # The `open` or `close` of each changes an object that all of them use.
    WHOLE_PROCESS = auto()  # Each takes the process to be its own, as `warnings.catch_warnings` does.
    RACE = auto()  # They change one variable, or a setting of the process, while they work.
    UNPROVEN = auto()  # They use something that is not known to be thread-safe.


class ThreadHazard(NamedTuple):
    """Something that copies of a function share in a process. The `reason` names it for the user.

    `bound_object` is its label, if it serves only the thread that made it.
    """

    kind: HazardKind
    reason: str
    bound_object: str = ""


@dataclass(frozen=True)
class Effects:
    """What an operator's functions do besides giving results.

    `access`: the most that they do to files and services. `connects`: they call a service.
    `acts_per_subtask`: their `open` or `close` writes.
    `prints_per_record`, `prints_per_subtask`: to standard output; the second in `open` or `close`.
    `throttles`: they sleep to keep a rate down.
    `writes_under`: the current key or the record's fields, if the name of all that they overwrite holds it.
    `race`: what they do that copies would race in, whatever the order of the records.
    `registers`: their calls that add to a registry of the process each time, as `addHandler` does.
    `sets`: the settings that they change. `feels`: patterns for the subjects of those that they depend on.
    `stores_read`, `stores_written`: the places that they may read and write for a record.
    """

    access: Access = Access.NONE
    connects: bool = False
    acts_per_subtask: bool = False
    prints_per_record: bool = False
    prints_per_subtask: bool = False
    throttles: bool = False
    writes_under: tuple[str, ...] = ()
    race: str = ""
    registers: tuple[str, ...] = ()
    sets: tuple[AmbientSetting, ...] = ()
    feels: tuple[str, ...] = ()
    stores_read: tuple[Store, ...] = ()
    stores_written: tuple[Store, ...] = ()


class CacheEvent(Enum):
    """What happens in PyFlink's cache of keyed state, at other times if a subtask gets other records."""

    EVICTION = auto()
    WRITE_BACK = auto()  # At the end of a bundle.


@dataclass(frozen=True)
class Batching:
    """How an operator's functions could tell the way in which PyFlink batches their records and state.

    `looks_across_rows`: given a batch, their result for one row may hang on the rows beside it.
    `follows_event_time`: they go by the watermark, which moves on only between bundles.
    `why_caching_shows`: how their results could depend on what is cached of their keyed state, in words.
    `feels`: the event in the cache that they could tell in that way, if it is one.
    `inexact_state`: what their keyed state may hold that Flink could hand back changed.
    """

    looks_across_rows: bool = False
    follows_event_time: bool = False
    why_caching_shows: str = ""
    feels: CacheEvent | None = None
    inexact_state: str = ""


@dataclass(frozen=True)
class Traits:
    """The facts about one operator's functions.

    `code`, `values`: digests of their code, and of the variables, environment and files that they read.
    `state`: variables that they change from record to record, draw at random, or that cannot be seen inside.
    `state_by_type`: what is state for some types of values, and so counts until the pilot has seen those.
    `effects`: what they do besides giving results.
    `reads_subtask`: its index, or how many there are.
    `batching`: how they could tell other batches, bundles or caches.
    `client_bound`: variables that they share with the script, which a worker process would not.
    `imported`: (module, dotted name) of the module and class variables that they read.
    `shared`: the variables that those are or hold, which matters if the pilot sees one change.
    `emits_unpicklables`: their code may emit what cannot be sent to another operator.
    `needs`: what of the script's process they rely on.
    `aliasing`: the objects that they share with the functions fused to them.
    `trivial`: they have no loop, and call nothing but cheap built-ins.
    `uses_context`: they may use keyed state or timers.
    `constant_key`: it is the key selector of `window_all`, or like it.
    `selects`: the field of its record that it returns, if it is a key selector that does no more.
    `thread_hazards`: how their copies could disturb each other in one process, the gravest first.
    `key_flow`: where the fields of their input, and the current key, stand in what they emit.
    """

    code: str = ""
    values: str = ""
    state: tuple[str, ...] = ()
    state_by_type: tuple[str, ...] = ()
    client_bound: tuple[str, ...] = ()
    imported: tuple[Home, ...] = ()
    shared: tuple[str, ...] = ()
    effects: Effects = field(default_factory=Effects)
    reads_subtask: bool = False
    batching: Batching = field(default_factory=Batching)
    emits_unpicklables: bool = False
    libraries: tuple[str, ...] = ()
    trivial: bool = False
    uses_context: bool = False
    constant_key: bool = False
    selects: str = ""
    needs: Needs = field(default_factory=Needs)
    aliasing: Aliasing = field(default_factory=Aliasing)
    thread_hazards: tuple[ThreadHazard, ...] = ()
    key_flow: KeyFlow = field(default_factory=KeyFlow)

    def hazard_for_threads(self, is_vouched: bool) -> ThreadHazard | None:
        """The gravest hazard. A user who asks for threads vouches for what is merely not known."""
        known = (x for x in self.thread_hazards if not (is_vouched and x.kind is HazardKind.UNPROVEN))
        return next(known, None)
