"""Models the objects that a function may handle, and notes which of the long-lived ones it may change."""

import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

from pyflink_panda.analysis.state.known_reads import TABLES, is_trusted, package_of
from pyflink_panda.analysis.state.mutable_parts import is_mutable, mutable_parts
from pyflink_panda.core.aliasing import ANY, Route

ABSENT: Any = object()
KEYS = ".keys()"  # The part of a dict's node that holds its keys.
CELLS = ".cells()"  # The long-lived objects that a library's result may hold, at any depth and key.
ORIGINAL = ".original()"  # The object of which a node is a shallow copy.
_DEEPEST_PART, _MOST_ITEMS_SEARCHED, _MOST_ITEMS_OF_A_SHAPE = 4, 5000, 3
_ANYWHERE = [(ANY,) * depth for depth in range(1, _DEEPEST_PART)]
_SCALARS = (str, bytes, int, float, complex, bool, type(None))


@dataclass(frozen=True)
class Holder:
    """A variable that outlives a call of the function.

    One that is `shared` lives in a module or class, where other operators and the script itself can see it.
    """

    label: str
    shared: bool = False


class RunPhase(Enum):
    """When some code runs. What is made in any phase but `RECORD` is long-lived."""

    OPEN = auto()  # In `open` or `close`.
    LOAD = auto()  # Once, on first use.
    CACHE = auto()  # For a result that is kept, as behind an `lru_cache`.
    RECORD = auto()


@dataclass(eq=False)
class HeapNode:
    """An object that exists now, whose `value` it has, or all those that one place in the code makes.

    `package` is the trusted library that it is of, if any. `route` leads to it from the input.
    `parts` are what the code stores in it: an item under its key, an attribute under a dot and its name.
    One that `is_open` has other parts too, of which nothing is known. Those have an `owner`, with their key.
    `repeated` are the objects that it holds several times. `target` is what calling it runs.
    `maker` is the dotted name of the library's function that returned it, as far as that is known.
    """

    cls: type | None = None
    package: str = ""
    value: Any = ABSENT
    phase: RunPhase = RunPhase.RECORD
    holder: Holder | None = None
    route: Route | None = None
    is_open: bool = False
    owner: "tuple[HeapNode, str] | None" = None
    depth: int = 0
    born: int = 0
    target: object = None
    maker: str = ""
    parts: dict[str, set["HeapNode"]] = field(default_factory=dict)
    repeated: set["HeapNode"] = field(default_factory=set)

    @property
    def lasts(self) -> bool:
        return self.phase is not RunPhase.RECORD

    @property
    def exists(self) -> bool:
        return self.value is not ABSENT

    @property
    def is_of_flink(self) -> bool:
        """Whether it is one of Flink's handles, as of state or a metric."""
        return self.lasts and self.package == "pyflink" and getattr(self.cls, "__name__", "") != "Row"


HeapNodes = frozenset[HeapNode]
NOTHING: HeapNodes = frozenset()  # The value of a number or a text, which nothing can change.


class TouchKind(Enum):
    """What some code does with an object."""

    CALL = auto()  # It calls a method that a library defines.
    PASS = auto()  # It gives the object to a library's function or method.
    CHANGE = auto()


class Touch(NamedTuple):
    """One use of an object, with the `locks` that are held meanwhile.

    `name` is that of the method or function. A change is to the part `key`, of the variable `holder`.
    """

    kind: TouchKind
    name: str
    phase: RunPhase
    locks: HeapNodes
    key: str = ANY
    holder: Holder | None = None


def union(groups: Iterable[Iterable[HeapNode]]) -> HeapNodes:
    return NOTHING.union(*groups)


@dataclass(frozen=True)
class Arguments:
    """The arguments of a call. Those in `spread` may go to any parameter."""

    positional: tuple[HeapNodes, ...] = ()
    keywords: tuple[tuple[str, HeapNodes], ...] = ()
    spread: HeapNodes = NOTHING

    @property
    def first(self) -> HeapNodes:
        return self.positional[0] if self.positional else self.spread

    @property
    def every(self) -> HeapNodes:
        return union([*self.positional, *(given for _, given in self.keywords), self.spread])

    @property
    def rest(self) -> "Arguments":
        return Arguments(self.positional[1:], self.keywords, self.spread)

    def after(self, *leading: HeapNodes) -> "Arguments":
        return Arguments((*leading, *self.positional), self.keywords, self.spread)


class Heap:
    """Every node of one analysis. `phase` and `site` tell when and where the code now runs.

    `changed` are the variables that a record may change, and `changed_once` those that setting up may.
    `growth` counts what was stored, so that the analysis knows when it has seen all.
    `overwritten` leads to each part of the input that may be replaced. `touches` are the uses of each object,
    `locks` those that the code now holds, and `cached` the results that an `lru_cache` keeps.
    `requested` are the clients to which the present call has sent a request, on every branch.
    `read_from_state` is what Flink's state hands out, and `read_again` what is read after its `yield`.
    `changed_at` has the code that may change each object, and the nearest calls that lead there.
    """

    def __init__(self, shared_ids: set[int]) -> None:
        self.phase = RunPhase.RECORD
        self.site: tuple[Hashable, ...] = ()
        self.growth = self.clock = 0
        self.changed: dict[Holder, None] = {}
        self.changed_once: dict[Holder, None] = {}
        self.changed_routes: set[Route] = set()
        self.changed_at: dict[HeapNode, set[Hashable]] = {}
        self.overwritten: set[Route] = set()
        self.touches: dict[HeapNode, set[Touch]] = {}
        self.locks = self.cached = self.requested = self.read_from_state = self.read_again = NOTHING
        self.uses: dict[HeapNode, set[str]] = {}
        self._shared_ids = shared_ids
        self._nodes: dict[Hashable, HeapNode] = {}
        self._samples: dict[HeapNode, HeapNodes] = {}
        self._cells: dict[HeapNode, HeapNodes] = {}

    def existing(self, value: object, holder: Holder | None) -> HeapNodes:
        """Gives the node of an object that exists now."""
        if type(value) in _SCALARS or value is ABSENT:
            return NOTHING
        if id(value) not in self._nodes:
            if holder and id(value) in self._shared_ids:
                holder = Holder(holder.label, shared=True)
            self._nodes[id(value)] = HeapNode(
                type(value), _trusted_package(type(value)), value, RunPhase.OPEN, holder
            )
        return frozenset([self._nodes[id(value)]])

    def make(
        self, cls: type | None, aspect: Hashable = None, package: str = "", is_open: bool = False
    ) -> HeapNode:
        """Gives the node of the objects that the code makes here."""
        key = (self.site, self.phase, cls, aspect, package)
        if key not in self._nodes:
            self._nodes[key] = HeapNode(
                cls, package or _trusted_package(cls), phase=self.phase, is_open=is_open or cls is None
            )
        self.clock += 1
        self._nodes[key].born = self.clock
        return self._nodes[key]

    def holding(self, cls: type | None, items: HeapNodes, aspect: Hashable = None) -> HeapNodes:
        """Makes a container of these items."""
        made = self.make(cls, aspect)
        self.store(made, ANY, items)
        return frozenset([made])

    def callable(self, target: Hashable) -> HeapNodes:
        return frozenset([self._nodes.setdefault(target, HeapNode(target=target))])

    def is_shared(self, value: object) -> bool:
        return id(value) in self._shared_ids

    @property
    def nodes(self) -> list[HeapNode]:
        return list(self._nodes.values())

    def instances(self, cls: type) -> list[HeapNode]:
        return [node for node in self._nodes.values() if node.cls is cls and not node.exists]

    def store(self, node: HeapNode, key: str, values: HeapNodes) -> None:
        held = node.parts.setdefault(key, set())
        self.growth += len(values - held)
        held |= values

    def copy_into(
        self, copy: HeapNode, originals: HeapNodes, by_key: bool, but: Set[str] = frozenset()
    ) -> None:
        """Gives a shallow copy the items of its originals, `but` those under some keys."""
        for original in originals:
            copy.repeated |= original.repeated
            for key, values in self.keyed_items(original):
                self.store(copy, key if by_key else ANY, NOTHING if key in but else values)

    def keyed_items(self, node: HeapNode) -> list[tuple[str, HeapNodes]]:
        self.use(node, "look")
        is_small = node.exists and type(node.value) is dict and len(node.value) < 50
        keys = [str(key) for key in node.value] if is_small else [ANY] if node.exists or node.is_open else []
        keys += [key for key in node.parts if not key.startswith(".")]
        return [(key, self._stored(node, [key]) | self._unstored(node, key)) for key in dict.fromkeys(keys)]

    def item(self, node: HeapNode, key: str = ANY) -> HeapNodes:
        keys = [key, ANY] if key != ANY else [each for each in node.parts if not each.startswith(".")]
        return self._stored(node, keys) | self._unstored(node, key)

    def items(self, nodes: HeapNodes) -> HeapNodes:
        """Gives all items of some containers, as a use that would notice a new key."""
        for node in nodes:
            self.use(node, "look")
        return union(map(self.item, nodes))

    def keys(self, node: HeapNode) -> HeapNodes:
        """Gives those keys of a dict that are objects, as a use that would notice a new one."""
        self.use(node, "look")
        present = itertools.islice(node.value, 50) if isinstance(node.value, dict) else ()
        own = [key for key in present if hasattr(key, "__dict__")]
        return self._stored(node, [KEYS]) | union(self.existing(key, node.holder) for key in own)

    def cells(self, node: HeapNode) -> HeapNodes:
        """Gives the mutable objects that any part of a frame, an array or a library's result may be.

        pandas and NumPy copy no such object, even when they copy a frame.
        """
        own = self._mutable_parts(node) if node.package in TABLES else NOTHING
        return own | self._stored(node, [CELLS]) | (self.cells(node.owner[0]) if node.owner else NOTHING)

    def kept_among(self, nodes: HeapNodes) -> HeapNodes:
        """Gives the long-lived mutable objects among the nodes, and inside them at any depth."""
        return frozenset(filter(_is_kept_and_mutable, nodes)) | self.kept_inside(nodes)

    def kept_inside(self, nodes: HeapNodes) -> HeapNodes:
        """Gives the long-lived mutable objects inside the nodes, at any depth."""
        pending, found = list(nodes), set[HeapNode]()
        for node in pending:
            if node.target or node.is_of_flink or isinstance(node.value, type | ModuleType):
                continue
            stored = self._stored(node, list(node.parts.keys() - {ORIGINAL}))
            stored |= self.cells(node) | self._mutable_parts(node)
            if not node.cls and not node.owner and _is_kept_and_mutable(node):
                stored |= self.unknown_part(node, ANY)
            pending += stored - found
            found |= stored
        return frozenset(filter(_is_kept_and_mutable, found))

    def _mutable_parts(self, node: HeapNode) -> HeapNodes:
        if node.exists and node not in self._cells:
            self._cells[node] = union(self.existing(each, node.holder) for each in mutable_parts(node.value))
        return self.labelled(self._cells.get(node, NOTHING), node.holder)

    def unknown_part(self, node: HeapNode, key: str) -> HeapNodes:
        """Gives the node of a part that the code has not stored, and that cannot be looked up."""
        anchor = node.owner[0] if node.owner and node.depth >= _DEEPEST_PART else node
        if (anchor, key) not in self._nodes:
            route = None if anchor.route is None else (*anchor.route, key.removeprefix("."))
            part = HeapNode(
                None, node.package, phase=node.phase, route=route, is_open=True, owner=(anchor, key)
            )
            part.depth = anchor.depth + 1
            self._nodes[anchor, key] = part
        part = self._nodes[anchor, key]
        part.holder, part.born = part.holder or node.holder, node.born
        return frozenset([part])

    def labelled(self, nodes: Iterable[HeapNode], holder: Holder | None) -> HeapNodes:
        """Names the long-lived ones among the nodes after the variable that they were first found in."""
        found = frozenset(nodes)
        for node in found:
            node.holder = node.holder or (holder if node.lasts or node.target else None)
        return found

    def within(self, nodes: HeapNodes) -> Iterator[tuple[Route, HeapNode]]:
        """Yields the nodes, and what the short-lived ones among them hold, each with its route."""
        pending: list[tuple[Route, HeapNode]] = [((), node) for node in nodes]
        for route, node in pending:
            yield route, node
            if not node.lasts and len(route) <= _DEEPEST_PART and len(pending) < _MOST_ITEMS_SEARCHED:
                for key, parts in list(node.parts.items()):
                    pending += [
                        ((*route, *steps), part)
                        for steps in (_ANYWHERE if key == CELLS else [(key.removeprefix("."),)])
                        for part in parts
                        if key not in (KEYS, ORIGINAL)
                    ]

    def change(self, node: HeapNode, holder: Holder | None = None, key: str = ANY, method: str = "") -> None:
        """Notes that the code may change the object: only its part `key`, and by this method, if known."""
        touch = Touch(TouchKind.CHANGE, method, self.phase, self.locks, key, holder)
        self.touches.setdefault(node, set()).add(touch)
        self.changed_at.setdefault(node, set()).update(self.site)
        self.overwrite(node, key)
        if node.route is not None:
            self.changed_routes.add(node.route)
        if node.lasts and (node.exists or node.phase is not self.phase):
            self.rebind(holder or node.holder or Holder("an object that it keeps"))

    def overwrite(self, node: HeapNode, key: str = ANY) -> None:
        """Notes that the code may replace a part of the object, if that is of the input."""
        if node.route is not None:
            self.overwritten.add((*node.route, key))

    def touch(self, nodes: Iterable[HeapNode], kind: TouchKind, name: str) -> None:
        for node in nodes:
            self.touches.setdefault(node, set()).add(Touch(kind, name, self.phase, self.locks))

    def rebind(self, holder: Holder) -> None:
        is_for_a_record = self.phase in (RunPhase.RECORD, RunPhase.CACHE)
        (self.changed if is_for_a_record else self.changed_once)[holder] = None

    def use(self, node: HeapNode, how: str) -> None:
        """Notes a use that is harmless or not by what other uses there are."""
        if node.lasts and self.phase is not RunPhase.OPEN:
            self.uses.setdefault(node, set()).add(how)

    def _stored(self, node: HeapNode, keys: list[str]) -> HeapNodes:
        return self.labelled(union(node.parts.get(key, ()) for key in keys), node.holder)

    def _unstored(self, node: HeapNode, key: str) -> HeapNodes:
        value = node.value
        if node.is_of_flink:  # What is read from Flink's state is the record's to change.
            read = frozenset([self.make(None, "state")])
            self.read_from_state |= read
            return read
        if type(value) is dict and key in value and key != ANY:
            return self.existing(value[key], node.holder)
        if type(value) in (list, tuple) and key.isdecimal() and int(key) < len(value):
            return self.existing(value[int(key)], node.holder)
        if isinstance(value, dict | MappingProxyType | list | tuple | set | frozenset | deque) and len(value):
            if node not in self._samples:
                self._samples[node] = union(self.existing(each, node.holder) for each in _sample(value))
            return self._samples[node]
        if _is_an_array(value) and value.dtype.kind not in "OV":
            if node not in self._samples:
                has_rows = value.ndim > 1 and len(value)
                self._samples[node] = self.existing(value[0], node.holder) if has_rows else NOTHING
            return self._samples[node]
        return (
            self.unknown_part(node, key) | self.cells(node)
            if node.is_open or node.exists
            else self.cells(node)
        )


def _trusted_package(cls: type | None) -> str:
    return package_of(cls) if is_trusted(package_of(cls)) else ""


def _is_kept_and_mutable(node: HeapNode) -> bool:
    """What `open` makes in a way that hides its class is left to the pilot, which sees the object."""
    if node.cls:
        return node.lasts and is_mutable(node.cls)
    return node.phase is RunPhase.CACHE and not node.package


def _is_an_array(value: object) -> bool:
    return type(value).__name__ == "ndarray"


def _sample(container: Any) -> Iterator[object]:
    """Yields a container's functions, and a few of its other items of each class and size."""
    counts: dict[tuple[type, int], int] = {}
    items = container.values() if isinstance(container, Mapping) else container
    for item in list(itertools.islice(items, _MOST_ITEMS_SEARCHED)):
        shape = type(item), min(len(item), 8) if type(item) in (dict, list, tuple) else 0
        counts[shape] = counts.get(shape, 0) + 1
        if counts[shape] <= _MOST_ITEMS_OF_A_SHAPE or callable(item) or len(container) <= 50:
            yield item
