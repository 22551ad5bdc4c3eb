"""Tells what a call into a library may change, and which of the caller's objects its result may hold."""

import functools
import hashlib
import io
import sys
import threading
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from types import GeneratorType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from pyflink_panda.analysis.code.reach import attributes, is_routine
from pyflink_panda.analysis.state import known_reads
from pyflink_panda.analysis.state.cursors import Cursors
from pyflink_panda.analysis.state.generators import Generators
from pyflink_panda.analysis.state.heap import (
    CELLS,
    NOTHING,
    ORIGINAL,
    Arguments,
    Heap,
    HeapNode,
    HeapNodes,
    RunPhase,
    TouchKind,
    union,
)
from pyflink_panda.analysis.state.known_reads import TABLES, package_of
from pyflink_panda.core.aliasing import ANY

_LOCK = type(threading.Lock())
_EXCLUSIVE_LOCKS = (_LOCK, type(threading.RLock()), threading.Condition)
_LOCKS = (*_EXCLUSIVE_LOCKS, threading.Semaphore)
_MAPPINGS = (dict, OrderedDict, Counter, ChainMap, MappingProxyType)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_LEAVE_THEIR_ARGUMENTS = {  # Methods that change none, whatever their object is.
    *("remove", "discard", "write"),
    *(f"{verb}_{kind}_time_timer" for verb in ("register", "delete") for kind in ("event", "processing")),
}
_SCALAR_RESULTS = frozenset(
    {"abs", "all", "any", "bool", "bytes", "float", "format", "hasattr", "hash", "int", "isinstance", "len"}
    | {"print", "range", "repr", "round", "str", "dumps", "getenv", "get_job_parameter", "join"}
)
_DEEP_COPIES = frozenset({"deepcopy", "asdict", "astuple", "loads"})
_RECORD_LIBRARIES = ("attr", "msgspec", "pydantic")
_SHALLOW_COPIES = frozenset({"copy", "evolve", "model_copy", "replace", "__copy__"})
_PICKERS = frozenset(
    {"choice", "getitem", "max", "min", "next", "reduce", "heappop", "heappushpop", "heapreplace", "sum"}
)
_PICKING_METHODS = frozenset({"get", "pop", "popleft", "setdefault", "__getitem__", "result", "get_nowait"})
_STORING_METHODS = frozenset({"add", "append", "appendleft", "insert", "put", "setdefault", "__setitem__"})
_MERGING_METHODS = frozenset({"extend", "extendleft", "update"})
_ARRAY_VIEWS = frozenset(
    {
        "asarray",
        "asanyarray",
        "ravel",
        "reshape",
        "squeeze",
        "swapaxes",
        "to_numpy",
        "transpose",
        "view",
        "memoryview",
        "frombuffer",
        "from_numpy",
        "atleast_1d",
        "atleast_2d",
        "expand_dims",
    }
)
SHALLOW = "<shallow>"  # A keyword that marks a call with `deep=False` or `copy=False`.
INDEXERS = frozenset({"at", "iat", "iloc", "loc"})
_TAKE_ROWS = frozenset({"DataFrame", "from_dict", "from_records", "json_normalize"})
_TAKE_CELLS = frozenset({"Series", "assign", "fillna", "insert", "map"})


@dataclass(frozen=True)
class Partial:
    """A callable with some arguments given, as a bound method or a `functools.partial` is."""

    callees: HeapNodes
    given: Arguments


@dataclass(frozen=True)
class LibraryMethod:
    """A method that is not the user's, bound to its object."""

    receiver: HeapNode
    name: str


class LibraryEffects:
    """Applies calls into libraries to a heap. `call` runs a callback. `is_users` tells the user's code."""

    def __init__(
        self,
        heap: Heap,
        call: Callable[[HeapNodes, Arguments], HeapNodes],
        is_users: Callable[[object], bool],
    ) -> None:
        self._heap, self._call, self._is_users = heap, call, is_users
        self.cursors, self.generators = Cursors(heap), Generators(heap)

    def library_class(self, node: HeapNode) -> type | None:
        """The object's class, or the nearest base of it that is not the user's."""
        return next(cls for cls in node.cls.__mro__ if not self._is_users(cls)) if node.cls else None

    def package(self, node: HeapNode) -> str:
        return package_of(self.library_class(node)) if node.cls else node.package

    def function(self, callee: Any, given: Arguments) -> HeapNodes:
        """Calls a library's function or class."""
        heap, name = self._heap, str(getattr(callee, "__name__", ""))
        owner = getattr(callee, "__self__", None)
        package = package_of(callee) or package_of(
            owner if isinstance(owner, type) else type(owner or callee)
        )
        if callee is functools.partial:
            return heap.callable(Partial(given.first, given.rest))
        self.hand_over(given.every, name)
        if callee is defaultdict:
            made = self._container(defaultdict, given.rest)
            heap.store(made, ".default_factory", given.first)
            return frozenset([made])
        if callee in _MAPPINGS + _COLLECTIONS:
            return frozenset([self._container(callee, given)])
        if name in ("isinstance", "issubclass", "wraps", "callable"):
            return frozenset([heap.make(None)])
        results = self._call_back(given, NOTHING, is_of_items=package in ("builtins", "itertools", "heapq"))
        self._change_outputs(given)
        self._change(
            union(given.positional[getattr(callee, "nin", len(given.positional)) :])
        )  # A ufunc's outputs.
        if known_reads.changes_its_first_argument(package, name):
            self._change(given.first)
            for node in given.first:
                heap.store(node, ANY, given.rest.every)
        elif not known_reads.only_reads_its_arguments(package, name):
            self.escape(given.every)
            results |= given.every
        if name == "next" or package in ("json", "pickle", "csv"):
            self._consume(given.every)
        return self._noted(self._result(callee, package, name, given, results), name, given)

    def method(self, receiver: HeapNode, name: str, given: Arguments) -> HeapNodes:
        """Calls a method that is not the user's."""
        self.cursors.call_method(receiver, self.package(receiver), name)
        self.generators.call_method(receiver, self.package(receiver), name, given)
        return self._noted(self._method(receiver, name, given), name, given)

    def hand_over(self, arguments: HeapNodes, name: str) -> None:
        """Gives objects to the library's function or method of this name."""
        self._heap.touch(arguments, TouchKind.PASS, name)
        self.cursors.hand_over(arguments, name)
        self.generators.hand_over(arguments, name)

    def _noted(self, results: HeapNodes, name: str, given: Arguments) -> HeapNodes:
        self.cursors.note_results(results, name)
        self.generators.note_results(results, name, given.every)
        return results

    def _method(self, receiver: HeapNode, name: str, given: Arguments) -> HeapNodes:
        heap, cls, package = self._heap, self.library_class(receiver), self.package(receiver)
        if receiver.cls in _MAPPINGS + _COLLECTIONS and name not in dir(cls):
            return NOTHING  # The call is meant for another of the values that the variable may have.
        heap.touch([receiver], TouchKind.CALL, name)
        self.hand_over(given.every, name)
        if cls and issubclass(cls, _LOCKS) and name in ("acquire", "release"):
            heap.use(receiver, name)
            return NOTHING
        is_a_read = known_reads.only_reads_its_object(cls, package, name) or is_a_console(receiver)
        if self._is_users(receiver.cls) and package == "pyflink":  # A function's own `__dict__` is no handle.
            is_a_read = hasattr(cls, name) or name in ("get", "items", "keys", "values", "copy")
        if not is_a_read or "inplace" in dict(given.keywords):
            heap.change(receiver, method=name)
        self._change_outputs(given)
        if known_reads.changes_its_first_argument(package, name):
            self._change(given.first)
        if name in ("choice", "choices", "sample") and not (
            known_reads.is_trusted(package) or given.rest.every
        ):
            drawn = heap.items(given.first)
            return drawn if name == "choice" else heap.holding(list, drawn)
        if name == "submit":
            return heap.holding(None, self._call(given.first, given.rest))
        if receiver.is_of_flink and name in ("update", "put", "add", "put_all", "add_all"):
            heap.store(receiver, ANY, given.every)  # Flink hands the same object out again.
        if receiver.is_of_flink and name in ("values", "items") and heap.phase is not RunPhase.OPEN:
            values = heap.item(receiver)
            return heap.holding(list, values) if name == "values" else self._pairs(NOTHING, values)
        if receiver.is_of_flink and name in ("value", "get") and heap.phase is not RunPhase.OPEN:
            return heap.item(receiver)
        is_a_container = not known_reads.is_trusted(package) or bool(cls and issubclass(cls, Mapping))
        if is_a_container and name in _STORING_METHODS | _MERGING_METHODS:
            self._add(receiver, name, given)
            return heap.item(receiver) if name == "setdefault" else NOTHING
        if is_a_container and name in _PICKING_METHODS:
            return heap.items(frozenset([receiver])) | given.rest.every
        results = self._call_back(given, heap.item(receiver), is_of_items=name == "sort")
        results |= self._call(self._hooks(receiver), Arguments())
        if name == "shuffle" or not (is_a_read or cls or package or name in _LEAVE_THEIR_ARGUMENTS):
            self.escape(given.every)
        if name in _SCALAR_RESULTS:
            heap.items(given.every)
            return NOTHING
        is_shallow = SHALLOW in dict(given.keywords)
        is_deep = package in _RECORD_LIBRARIES and "deep" in dict(given.keywords) and not is_shallow
        if package in _RECORD_LIBRARIES and name in _SHALLOW_COPIES and not is_deep:
            return frozenset([self._changed_copy(receiver, given)])
        if not is_a_container:
            is_a_view = name in _ARRAY_VIEWS and not known_reads.is_a_handle(package)
            is_a_view |= is_shallow and package in TABLES
            is_a_constructor = isinstance(receiver.value, type) and self._is_users(receiver.value)
            made = heap.make(receiver.value if is_a_constructor else None, package=package, is_open=True)
            heap.store(made, ANY, results)
            if package == "pandas" and name in ("head", "tail", "to_frame"):
                self._write_through(made, frozenset([receiver]))
            held = heap.kept_among(results) | (
                NOTHING if is_deep else heap.kept_inside(frozenset([receiver]))
            )
            itself = NOTHING if receiver.is_of_flink else self.share(made, package, name, given, held)
            default = (
                union(given.positional[1:]) if name in _PICKING_METHODS and not receiver.lasts else NOTHING
            )
            return default | (NOTHING if is_a_constructor else itself) | {receiver if is_a_view else made}
        return self._read(receiver, name, given, results)

    def escape(self, nodes: HeapNodes) -> None:
        """Hands objects to code that cannot be read, which may change any of them.

        What `open` makes in a way that hides its class is left to the pilot, which sees the object.
        """
        pending, seen = list(nodes), set(nodes)
        for node in pending:
            inner = union(node.parts.values())
            if node.cls and issubclass(node.cls, tuple | frozenset):
                inner |= self._heap.item(node)
            elif self.may_change(node) and (node.cls or node.phase is not RunPhase.OPEN):
                self._heap.change(node)
            pending += [] if node.lasts and node.cls is not tuple else inner - seen
            seen |= inner

    def enter(self, node: HeapNode) -> HeapNodes:
        """Uses an object that is not the user's in a `with` statement."""
        if node.cls is GeneratorType:
            return self._heap.item(node)
        self._heap.touch([node], TouchKind.CALL, "__exit__")
        if node.cls and not issubclass(node.cls, _LOCKS) and not known_reads.is_trusted(self.package(node)):
            self._heap.change(node)
        return frozenset([node])

    def unbalanced(self) -> list[HeapNode]:
        """Lists the locks that are only taken or only released, and the dicts whose new keys are noticed."""
        return [
            node
            for node, uses in self._heap.uses.items()
            if ("acquire" in uses) != ("release" in uses) or uses >= {"miss", "look"}
        ]

    def may_change(self, node: HeapNode) -> bool:
        if node.target or isinstance(node.value, type | ModuleType) or is_routine(node.value):
            return False
        if node.cls in (object, range, slice) or isinstance(node.value, Enum):
            return False
        package = self.package(node)
        is_data = package in ("numpy", "pandas") or bool(node.cls and self._is_users(node.cls))
        return is_data or not (known_reads.is_trusted(package) or is_a_console(node))

    def _consume(self, nodes: HeapNodes) -> None:
        for node in nodes:
            if node.cls and hasattr(node.cls, "__next__") and not is_a_console(node):
                self._heap.change(node)

    def _change_outputs(self, given: Arguments) -> None:
        self._change(union(values for name, values in given.keywords if name in ("out", "dst")))

    def _change(self, nodes: HeapNodes) -> None:
        for node in nodes:
            self._heap.change(node)

    def _hooks(self, node: HeapNode) -> HeapNodes:
        """Gives the user's functions that a library's object holds, and may call in any of its methods."""
        held = attributes(node.value).values() if node.exists and not self._is_users(node.cls) else ()
        own = (each for each in held if callable(each) and self._is_users(each))
        return union(
            [node.parts.get(".hooks", ()), *(self._heap.existing(each, node.holder) for each in own)]
        )

    def _call_back(self, given: Arguments, more: HeapNodes, is_of_items: bool) -> HeapNodes:
        """Calls each function among the arguments, with whatever the library could pass it."""
        callbacks = frozenset(filter(self._is_a_callback, given.every))
        if not callbacks:
            return NOTHING
        others = given.every - callbacks
        passed = (
            self._heap.items(self._without_dicts(others) if is_of_items else others)
            | more
            | (NOTHING if is_of_items else others)
        )
        return self._call(callbacks, Arguments(spread=passed))

    def _is_a_callback(self, node: HeapNode) -> bool:
        is_the_users = node.cls and self._is_users(node.cls) and "__call__" in dir(node.cls)
        is_a_method = (
            node.owner and node.owner[1][1:] in _STORING_METHODS | _MERGING_METHODS | _PICKING_METHODS
        )
        is_a_function = is_routine(node.value) or isinstance(node.value, functools.partial)
        is_a_users_class = isinstance(node.value, type) and self._is_users(node.value)
        return bool(node.target or is_the_users or is_a_method or is_a_function or is_a_users_class)

    def _without_dicts(self, nodes: HeapNodes) -> HeapNodes:
        """Leaves out the dicts, of which a loop sees only the keys."""
        dicts = frozenset(node for node in nodes if node.cls and issubclass(node.cls, dict))
        for node in dicts:
            self._heap.use(node, "look")
        return nodes - dicts

    def _container(self, cls: type, given: Arguments) -> HeapNode:
        made = self._heap.make(cls)
        if issubclass(cls, Mapping):
            self._add(made, "update", given)
        else:
            self._heap.copy_into(made, self._without_dicts(given.first), by_key=False)
        if cls is ChainMap:  # It writes through to its first mapping.
            self._heap.store(made, ".maps", given.first)
        return made

    def _add(self, container: HeapNode, method: str, given: Arguments) -> None:
        heap = self._heap
        if method in _STORING_METHODS:
            heap.store(container, ANY, given.positional[-1] if given.positional else given.every)
            return
        sources = union([*given.positional, given.spread])
        is_a_mapping = method == "update" and container.cls is not set
        heap.copy_into(container, sources, by_key=is_a_mapping)
        pairs = frozenset(each for each in sources if each.cls and not issubclass(each.cls, Mapping))
        heap.store(container, ANY, heap.items(heap.items(pairs)) if is_a_mapping else NOTHING)
        for name, values in given.keywords:
            heap.store(container, name, values)

    def _pairs(self, *columns: HeapNodes) -> HeapNodes:
        pair = self._heap.make(tuple, "pair")
        for position, values in enumerate(columns):
            self._heap.store(pair, str(position), values)
        return self._heap.holding(list, frozenset([pair]))

    def _read(self, receiver: HeapNode, name: str, given: Arguments, results: HeapNodes) -> HeapNodes:
        """Gives the result of any other method of a container, or of an object of an unknown class."""
        heap, own = self._heap, frozenset([receiver])
        if name in ("items", "most_common"):
            return self._pairs(heap.keys(receiver), heap.items(own))
        if name == "keys" or (name in dir(str) and name not in ("index", "find")):
            return heap.holding(None, heap.keys(receiver))
        if name == "copy":
            return frozenset([self._shallow_copy(receiver)])
        is_of_items = receiver.cls or name in ("values", "popitem", "union")
        held = heap.items(own) if is_of_items else NOTHING
        part = (
            heap.unknown_part(receiver, "()") if known_reads.may_give_a_part(receiver.cls, name) else NOTHING
        )
        (made,) = heap.holding(list if name == "values" else None, held | results | heap.items(given.every))
        if not (known_reads.reads_plain_data(name) or name.startswith("read")):  # It may be another handle.
            made.maker = f"{self.package(receiver)}." if receiver.cls else receiver.maker
        if name in ("_asdict", "_make", "_replace") or not known_reads.reads_plain_data(name):
            self.share(made, self.package(receiver), name, given, heap.kept_inside(own))
        return part | {made}

    def share(self, made: HeapNode, package: str, name: str, given: Arguments, held: HeapNodes) -> HeapNodes:
        """Lets a result hold the kept objects that its call can reach. Gives those that it may itself be."""
        if known_reads.shares_nothing(package, name):
            return NOTHING
        if package in TABLES:
            held |= self._put_in_cells(name, given)
        else:
            taken_apart = given.first if known_reads.takes_only_items(package) else NOTHING
            if package == "itertools" and name != "repeat":
                taken_apart = given.every
            held |= self._heap.kept_inside(taken_apart) | self._heap.kept_among(given.every - taken_apart)
        self._heap.store(made, CELLS, held)
        return NOTHING if known_reads.returns_a_new_object(package, name) else held

    def _write_through(self, frame: HeapNode, sources: HeapNodes) -> None:
        """Lets a write to a new frame's cells reach the arrays and frames whose memory it uses."""
        tables = frozenset(each for each in sources if each.package in TABLES and each.lasts)
        for name in (*INDEXERS, "values") if tables else ():
            self._heap.store(frame, f".{name}", tables)

    def _put_in_cells(self, name: str, given: Arguments) -> HeapNodes:
        """Gives the kept objects that pandas or NumPy may put in cells. They take rows and columns apart."""
        heap = self._heap
        if name in ("full", "full_like"):
            return heap.kept_among(given.rest.every)
        if name in _TAKE_CELLS:
            return heap.kept_inside(given.every)
        may_be_ragged = any(each.value is object for each in given.every)  # As with `dtype=object`.
        containers = frozenset(each for each in given.every if each.cls and each.package not in TABLES)
        rows = union(map(heap.item, containers))
        whole = frozenset(
            each
            for each in rows
            if may_be_ragged or not (name in _TAKE_ROWS or each.cls is list or each.package in TABLES)
        )
        inside = heap.kept_inside(rows) | heap.kept_among(whole)
        is_numeric = name in ("array", "asarray") and not may_be_ragged and self._are_nested_lists(rows)
        return heap.kept_inside(given.every - containers) | (NOTHING if is_numeric else inside)

    def _are_nested_lists(self, nodes: HeapNodes) -> bool:
        """Whether they hold nothing but further lists, arrays, numbers and text."""
        pending = list(nodes)
        for node in pending:
            if node.cls in (list, tuple):
                pending += self._heap.item(node) - set(pending)
            elif node.package != "numpy" or self._heap.cells(node):
                return False
        return True

    def _changed_copy(self, original: HeapNode, changes: Arguments) -> HeapNode:
        """Makes a shallow copy with other values for some fields, given by keyword or as `update`."""
        heap, copy = self._heap, self._shallow_copy(original)
        updates = dict(changes.keywords).get("update", NOTHING)
        fields = [*changes.keywords, *(field for each in updates for field in heap.keyed_items(each))]
        for name, values in [*fields, (ANY, changes.spread)]:
            if name == ANY:
                heap.store(copy, CELLS, heap.kept_among(values))
            elif values:
                heap.store(copy, f".{name}", values)
        return copy

    def _shallow_copy(self, original: HeapNode) -> HeapNode:
        copy = self._heap.make(original.cls, "copy", original.package)
        self._heap.copy_into(copy, frozenset([original]), by_key=True)
        fields = {key: frozenset(parts) for key, parts in original.parts.items() if key.startswith(".")}
        for name, value in getattr(original.value, "__dict__", {}).items():
            fields[f".{name}"] = fields.get(f".{name}", NOTHING) | self._heap.existing(value, original.holder)
        if original.cls:
            fields[ORIGINAL] = fields.get(ORIGINAL, NOTHING) | {original}
        for key, parts in fields.items():
            self._heap.store(copy, key, self._heap.labelled(parts, original.holder))
        return copy

    def _result(
        self, callee: Any, package: str, name: str, given: Arguments, results: HeapNodes
    ) -> HeapNodes:
        heap = self._heap
        data = frozenset(node for node in given.every if not self._is_a_callback(node))
        items = heap.items(data if name == "getitem" else self._without_dicts(data))
        if name in _SCALAR_RESULTS or package == "math":
            return NOTHING
        if name in _DEEP_COPIES:
            kinds = {(node.cls, node.package) for node in data if name == "deepcopy"} or {(None, "")}
            copies = frozenset(heap.make(cls, package=maker, is_open=True) for cls, maker in kinds)
            frames = [each for each in data | heap.kept_inside(data) if each.package == "pandas"]
            for copy in copies:  # A deep copy of a frame has the same objects in its cells.
                heap.store(copy, CELLS, union(map(heap.cells, frames)))
            return copies
        if package in ("copy", "dataclasses", *_RECORD_LIBRARIES) and name in _SHALLOW_COPIES:
            return frozenset(self._changed_copy(each, given.rest) for each in given.first)
        is_a_view = name in _ARRAY_VIEWS or (package in TABLES and SHALLOW in dict(given.keywords))
        if is_a_view or name in ("cast", "closing", "nullcontext", "iter"):
            view = heap.make(None, package=package if package in TABLES else "")
            heap.store(view, CELLS, self._put_in_cells(name, given) if package in TABLES else NOTHING)
            return given.every | {view}
        if name in _PICKERS and package != "numpy":
            compared = union(given.positional[1:]) | (given.first if len(given.positional) > 1 else NOTHING)
            picked = compared if name in ("min", "max") else union(given.positional[1:]) & data
            return items | picked | dict(given.keywords).get("default", NOTHING) | (results - items)
        if name in ("zip", "zip_longest", "product") and given.positional:
            return self._pairs(*(heap.items(self._without_dicts(each)) for each in given.positional))
        if name == "enumerate":
            return self._pairs(NOTHING, items)
        if name in ("sorted", "reversed", "filter", "map", "nlargest", "nsmallest", "sample", "islice"):
            return heap.holding(list if name != "map" else None, results if name == "map" else items)
        made = heap.make(*_kind_made_by(callee, package, name), is_open=True)
        made.maker = f"{package}.{name}"
        if package == "pandas" and name in ("DataFrame", "Series") and "copy" not in dict(given.keywords):
            self._write_through(made, given.first)
        is_placed = callee is SimpleNamespace or name == "Row"  # Each argument is stored under its key below.
        itself = NOTHING if is_placed else self.share(made, package, name, given, heap.kept_among(results))
        heap.store(made, CELLS, heap.kept_among(given.spread) if is_placed else NOTHING)
        heap.store(made, ".hooks", NOTHING if callee is SimpleNamespace else given.every - data)
        if is_placed or not known_reads.is_trusted(package):
            for key, values in given.keywords:
                heap.store(made, f".{key}", values)
            nested = heap.holding(tuple, items, "group") | heap.items(items) if package == "itertools" else ()
            heap.store(made, ANY, union([items, results, nested]))
            heap.store(made, ANY, given.every if name in ("Row", "repeat") else NOTHING)
            heap.store(made, ANY, given.rest.every if name == "fromkeys" else NOTHING)
        itself = NOTHING if isinstance(callee, type) else itself
        if package == "pandas" and name == "Series" and "copy" not in dict(given.keywords):  # It is a view.
            itself = frozenset(each for each in given.first if each.package in TABLES)
        return itself | {made} | (given.every - data if package == "functools" else NOTHING)


def is_an_exclusive_lock(node: HeapNode) -> bool:
    return bool(node.cls and issubclass(node.cls, _EXCLUSIVE_LOCKS))


def _kind_made_by(callee: Any, package: str, name: str) -> tuple[type | None, None, str]:
    """Gives the class of what a library's function makes, or else its package if that tells enough."""
    if isinstance(callee, type):
        return callee, None, ""
    if name in ("allocate_lock", "RLock"):
        return _LOCK, None, ""
    if package == "hashlib" and (name == "new" or name.startswith("openssl_")):
        return type(hashlib.sha256()), None, ""
    if name == "default_rng":
        return sys.modules["numpy.random"].Generator, None, ""
    is_data = name.startswith(("load", "safe_load")) and package in ("json", "yaml", "joblib", "orjson")
    return None, None, package if known_reads.is_trusted(package) and not is_data else ""


def is_a_console(node: HeapNode) -> bool:
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    is_named_so = node.holder and node.holder.label in ("sys.stdout", "sys.stderr")
    return bool(is_named_so) or (isinstance(node.value, io.IOBase) and node.value in streams)
