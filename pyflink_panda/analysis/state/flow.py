"""Follows every use that a function's code makes of its long-lived objects, without running it."""

import ast
import dis
import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pyflink_panda.analysis.code.function_names import FunctionNames
from pyflink_panda.analysis.code.reach import (
    CONSTRUCTORS,
    Body,
    Reach,
    codes,
    default_values,
    free_values,
    is_routine,
    is_users,
    is_users_file,
)
from pyflink_panda.analysis.code.syntax import Definition, definition_of
from pyflink_panda.analysis.state import known_reads
from pyflink_panda.analysis.state.emitted import position_of_window_contents
from pyflink_panda.analysis.state.frames import CallScope, Closure, Frame
from pyflink_panda.analysis.state.heap import (
    CELLS,
    NOTHING,
    Arguments,
    Heap,
    HeapNode,
    HeapNodes,
    Holder,
    RunPhase,
    union,
)
from pyflink_panda.analysis.state.library_effects import LibraryMethod, Partial
from pyflink_panda.analysis.state.members import Members
from pyflink_panda.core.aliasing import ANY

_MOST_PASSES, _MOST_CALLS, _DEEPEST_CALL = 12, 5000, 40
_CALLED_ONLY_BY_NAME = CONSTRUCTORS | {
    "open",
    "close",
    "__setitem__",
    "__delitem__",
    "__setattr__",
    "__iadd__",
}
_GETS_STATE = re.compile(r"get_((list|map|reducing|aggregating|broadcast)_)?state")
_TOO_LARGE = Holder("code that is too large to follow")


class Input(Enum):
    """What Flink gives a function for one of its parameters."""

    RECORD = auto()
    RECORDS = auto()  # Those of a window.
    KEY = auto()
    CONTEXT = auto()
    OTHER = auto()


class ObjectFlow:
    """Follows an operator's functions. `heap` then has what they may change, and `results` what they emit.

    `of_windows` has the results of each method that gets a window's contents, by their position there.
    `unread` names the functions that have no source, and may change something.
    An entry is given its record first, unless `inputs` say what each parameter of the entry so named holds.
    """

    def __init__(self, running: Reach, whole: Reach, inputs: Mapping[str, Sequence[Input]] = {}) -> None:
        self._inputs = inputs
        self.heap = Heap(whole.shared)
        self.members = Members(self.heap, self.call, self._is_users)
        self.results = self._accumulators = NOTHING
        self.of_windows: dict[int, HeapNodes] = {}
        self.unread: dict[str, None] = {}
        self._running, self._whole = running, whole
        self._record = HeapNode(route=(), is_open=True)
        self._returned: dict[Hashable, HeapNodes] = {}
        self._requested: dict[Hashable, HeapNodes] = {}
        self._followed: set[Hashable] = set()
        self._visited: set[tuple[CodeType, object]] = set()
        self._sources: dict[tuple[FunctionType, bool], tuple[Definition, FunctionNames] | None] = {}
        self._users: dict[int, bool] = {}
        self._depth = 0

    def follow(self, lifecycle: Sequence[Callable[..., Any]]) -> None:
        """Goes through the code until it stores nothing new."""
        heap = self.heap
        for _ in range(_MOST_PASSES):
            growth = heap.growth
            for findings in (heap.changed, heap.changed_once, heap.uses, self._followed):
                findings.clear()
            heap.phase, heap.site = RunPhase.OPEN, ()
            context = frozenset([heap.make(None, package="pyflink")])
            for entry in lifecycle:
                self.call(heap.existing(entry, Holder("self")), Arguments((context,)))
            heap.phase = RunPhase.RECORD
            for entry in self._running.entries:
                self._follow_entry(entry)
            for body in self._running.bodies:
                self._follow_if_missed(body)
            if heap.growth == growth:
                break
        else:
            heap.changed[_TOO_LARGE] = None
        for _, emitted in heap.within(self.results):
            heap.use(emitted, "look")
        for node in self.members.library.unbalanced():
            heap.change(node)

    @property
    def is_complete(self) -> bool:
        """Whether all the code was followed."""
        return _TOO_LARGE not in self.heap.changed

    def namespace(self, key: object) -> HeapNode:
        """Gives the node that holds what the code assigns to a module's globals or to a closure's cell."""
        (node,) = self.heap.existing(key, None)
        return node

    def call(self, callees: HeapNodes, given: Arguments) -> HeapNodes:
        site, results = self.heap.site, NOTHING
        if not callees:
            self.members.library.escape(given.every)
        for callee in callees:
            results |= self._call(callee, given)
            self.heap.site = site
        return results

    def call_method(self, receivers: HeapNodes, name: str, given: Arguments) -> HeapNodes:
        is_given_a_descriptor = bool(given.positional or given.keywords)
        if (
            _GETS_STATE.fullmatch(name)
            and is_given_a_descriptor
            and all(map(self._may_be_a_context, receivers))
        ):
            with self.members.during(RunPhase.OPEN):
                return frozenset([self.heap.make(None, package="pyflink")])
        receivers = receivers or frozenset([self.heap.make(None, "receiver")])
        results = NOTHING
        for receiver in receivers:
            if isinstance(receiver.target, str):
                results |= self._call(receiver, given)
            elif methods := self.members.attribute(receiver, name):
                data = {each for each in self.heap.cells(receiver) if "__call__" not in dir(each.cls)}
                results |= self.call(methods - data, given) if methods - data else NOTHING
        return results

    def _follow_entry(self, entry: Callable[..., Any]) -> None:
        heap, name = self.heap, getattr(entry, "__name__", "")
        given = [self._given_as(each) for each in self._inputs.get(name, [Input.RECORD])]
        position = None if name in self._inputs else position_of_window_contents(entry)
        if position is not None:
            window = frozenset([heap.make(None, "window")])
            heap.read_from_state |= window
            given = [*[*given, NOTHING][:position], window]
        heap.requested = NOTHING
        results = self.call(
            heap.existing(entry, Holder("self")), Arguments(tuple(given), spread=self._accumulators)
        )
        self.results |= results
        if position is not None:
            self.of_windows[position] = self.of_windows.get(position, NOTHING) | results
        if name == "create_accumulator":
            self._accumulators |= results

    def _may_be_a_context(self, node: HeapNode) -> bool:
        """Whether the object may be one that Flink gives a function beside its record."""
        is_unknown = not (node.cls or node.package or node.lasts or node.target) and node.route is None
        return is_unknown or node.is_of_flink

    def _given_as(self, kind: Input) -> HeapNodes:
        record = frozenset([self._record])
        if kind is Input.RECORDS:
            return self.heap.holding(list, record, kind)
        return record if kind is Input.RECORD else NOTHING

    def _is_users(self, value: object) -> bool:
        if id(value) not in self._users:
            self._users[id(value)] = value is not None and is_users(value, self._whole.packages)
        return self._users[id(value)]

    def _follow_if_missed(self, body: Body) -> None:
        """Follows a function that the code can reach, and that only Python itself or a library may call."""
        function, instance = body.function, body.instance
        cls = instance if isinstance(instance, type) else type(instance)
        is_visited = any((function.__code__, each) in self._visited for each in (None, cls))
        if is_visited or function.__name__ in _CALLED_ONLY_BY_NAME:
            return
        self.heap.site, self.heap.requested, visited = (function,), NOTHING, set(self._visited)
        receivers = self.heap.existing(instance, Holder("self"))
        member = inspect.getattr_static(cls, function.__name__, None)
        if isinstance(instance, type) and not isinstance(member, classmethod):
            receivers = frozenset([*self.heap.instances(instance), self.heap.make(instance, is_open=True)])
        self.call(self.heap.existing(function, None), Arguments((receivers,) if receivers else ()))
        self._visited = visited

    def _call(self, callee: HeapNode, given: Arguments) -> HeapNodes:
        heap, library = self.heap, self.members.library
        match callee.target:
            case Partial(callees, fixed):
                heap.labelled(fixed.every, callee.holder)
                joined = Arguments(
                    given.positional, fixed.keywords + given.keywords, fixed.spread | given.spread
                )
                return self._nested(lambda: self.call(callees, joined.after(*fixed.positional)))
            case LibraryMethod(receiver, "__init__" | "__init_subclass__"):
                heap.store(receiver, ANY, heap.items(given.every))
                return NOTHING
            case LibraryMethod(receiver, name):
                heap.labelled([receiver], callee.holder)
                return library.method(receiver, name, given)
            case Closure(definition, scope):
                defaults = {
                    key[8:]: frozenset(x) for key, x in scope.cells.parts.items() if key[:8] == "default "
                }
                return self._enter(definition, scope.function, scope.names, scope, given, defaults)
            case str(package):  # Something of a module that is not loaded yet.
                library.generators.hand_over(given.every, "")
                if not known_reads.only_reads_its_arguments(package, ""):
                    library.escape(given.every)
                made = heap.make(None, package=package if known_reads.is_trusted(package) else "")
                made.maker = f"{package}."
                library.share(made, package, "", given, NOTHING)
                return frozenset([made])
        if (result := self._call_own(callee, given)) is not None:
            return result
        if callee.exists and (result := self._call_existing(callee, given)) is not None:
            return result
        if callee.owner and callee.owner[1].startswith("."):
            return self._call_unknown_method(callee.owner[0], callee.owner[1][1:], given)
        if callee.cls is operator.methodcaller or not known_reads.is_trusted(library.package(callee)):
            library.escape(given.every)
        wrapped = frozenset(each for each in given.every if each.target or is_routine(each.value))
        picked = heap.items(given.every) if library.package(callee) == "operator" else NOTHING
        return library.method(callee, "__call__", given) | wrapped | picked

    def _call_own(self, callee: HeapNode, given: Arguments) -> HeapNodes | None:
        """Calls an object of one of the user's classes."""
        if not (self._is_users(callee.cls) and callee.cls) or isinstance(callee.value, type):
            return None
        names = ["__call__", *(["forward"] if hasattr(callee.cls, "forward") else [])]
        return self._nested(lambda: union(self.call(self.members.attribute(callee, x), given) for x in names))

    def _call_unknown_method(self, receiver: HeapNode, name: str, given: Arguments) -> HeapNodes:
        """Calls a method of an object whose class is not known, by trying each of the user's of that name."""
        if isinstance(receiver.target, str):
            return self._call(receiver, given)
        is_unknown = not (receiver.cls or receiver.package)
        bodies = [body for body in self._whole.bodies if body.instance is not None] if is_unknown else []
        entries = {getattr(entry, "__func__", entry) for entry in self._whole.entries if is_routine(entry)}
        meant = {body.function for body in bodies if body.function.__name__ == name} - entries
        results = union(
            self.call(self.heap.existing(function, None), given.after(frozenset([receiver])))
            for function in meant
        )
        is_also_built_in = any(hasattr(cls, name) for cls in (dict, list, set))
        return (
            results
            if meant and not is_also_built_in
            else results | self.members.library.method(receiver, name, given)
        )

    def _call_existing(self, callee: HeapNode, given: Arguments) -> HeapNodes | None:
        heap, value, holder = self.heap, callee.value, callee.holder
        owner = getattr(value, "__self__", None) if is_routine(value) else None
        if isinstance(value, functools.partial):
            fixed = Arguments(
                tuple(heap.existing(each, holder) for each in value.args),
                tuple((name, heap.existing(each, holder)) for name, each in value.keywords.items()),
            )
            return self.call(heap.callable(Partial(heap.existing(value.func, holder), fixed)), given)
        if isinstance(value, MethodType) and (self._is_users(value.__func__) or self._is_users(type(owner))):
            return self.call(heap.existing(value.__func__, None), given.after(heap.existing(owner, holder)))
        if isinstance(value, type) and self._is_users(value):
            return self._construct(callee, given)
        wrapped = None if isinstance(value, type) else inspect.getattr_static(value, "__wrapped__", None)
        is_a_wrapper = not isinstance(value, FunctionType) or not is_users_file(value.__code__.co_filename)
        if wrapped is not None and self._is_users(wrapped) and is_a_wrapper:
            return self._call_wrapped(value, wrapped, given)
        if isinstance(value, FunctionType) and self._is_users(value):
            return self._call_function(value, given)
        if owner is not None and not isinstance(owner, ModuleType | type) and not _is_of_its_module(value):
            receivers = heap.existing(owner, holder) or frozenset([heap.make(None)])
            return union(self.members.library.method(each, value.__name__, given) for each in receivers)
        if getattr(value, "__name__", "") in ("__new__", "__setattr__") and is_routine(value):
            return self._call_objects_own(value.__name__, given)
        if inspect.ismethoddescriptor(value) and hasattr(value, "__objclass__"):
            return union(
                self.members.library.method(each, value.__name__, given.rest) for each in given.first
            )
        if is_routine(value) or isinstance(value, type) or known_reads.package_of(type(value)) == "numpy":
            return self.members.library.function(value, given)
        return None

    def _call_objects_own(self, name: str, given: Arguments) -> HeapNodes:
        if name == "__new__":
            return frozenset(
                self.heap.make(each.value) for each in given.first if isinstance(each.value, type)
            )
        for node in given.first:
            self.members.set_attribute(node, ANY, given.rest.every)
        return NOTHING

    def _call_wrapped(self, wrapper: object, wrapped: Any, given: Arguments) -> HeapNodes:
        """Calls the user's function behind a library's decorator."""
        variants = [wrapped, *getattr(wrapper, "registry", {}).values()]  # As of `functools.singledispatch`.
        functions = union(self.heap.existing(each, None) for each in variants)
        if not hasattr(wrapper, "cache_info"):
            return self.call(functions, given)
        with self.members.during(RunPhase.CACHE):
            results = self.call(functions, given)
        self.heap.cached |= results
        return self.heap.labelled(results, Holder(f"the cache of {wrapped.__name__}"))

    def _construct(self, of_class: HeapNode, given: Arguments) -> HeapNodes:
        cls, heap = of_class.value, self.heap
        if (
            isinstance(cls.__new__, FunctionType)
            and self._source(cls.__new__, True)
            and self._is_users(cls.__new__)
        ):
            made = self.call(heap.existing(cls.__new__, None), given.after(frozenset([of_class])))
        else:
            made = frozenset([heap.make(cls)])
        initialiser = cls.__init__
        if (
            isinstance(initialiser, FunctionType)
            and self._is_users(initialiser)
            and self._source(initialiser, True)
        ):
            self.call(heap.existing(initialiser, None), given.after(made))
            return made
        fields = list(getattr(cls, "_fields", None) or getattr(cls, "__dataclass_fields__", ()))
        for node in made:  # The constructor is generated, or a library's, and keeps what it is given.
            node.is_open = True
            for position, values in enumerate(given.positional):
                heap.store(node, f".{fields[position]}" if position < len(fields) else ANY, values)
                heap.store(node, str(position), values if issubclass(cls, tuple) else NOTHING)
            for name, values in [*given.keywords, *((name, given.spread) for name in fields if given.spread)]:
                heap.store(node, f".{name}", values)
                if issubclass(cls, tuple) and name in fields:
                    heap.store(node, str(fields.index(name)), values)
            if not fields and hasattr(cls, "__iter__"):  # A loop over a pydantic model yields its fields.
                heap.store(node, ANY, heap.holding(tuple, given.every, "field"))
            unplaced = union([*given.positional[len(fields) :], NOTHING if fields else given.spread])
            heap.store(node, CELLS, heap.kept_among(unplaced))
            heap.store(node, ANY, NOTHING if fields else heap.items(given.every))
            self.members.special(node, "__post_init__")
        return made

    def _source(self, function: FunctionType, is_a_method: bool) -> tuple[Definition, FunctionNames] | None:
        if (function, is_a_method) not in self._sources:
            definition = definition_of(function.__code__)
            body = Body(function, object if is_a_method else None)
            source = (definition, FunctionNames(body, definition)) if definition else None
            self._sources[function, is_a_method] = source
        return self._sources[function, is_a_method]

    def _call_function(self, function: FunctionType, given: Arguments) -> HeapNodes:
        heap = self.heap
        classes = {x.value if isinstance(x.value, type) else x.cls for x in given.first}
        owners = {cls for cls in classes if self._is_users(cls) and hasattr(cls, function.__name__)}
        self._visited |= {(function.__code__, cls) for cls in owners or [None]}
        if (source := self._source(function, bool(owners))) is None:
            return self._call_unread(function, given)
        defaults = {
            name: heap.existing(value, Holder(name, heap.is_shared(function)))
            for name, value in default_values(function).items()
        }
        return self._enter(source[0], function, source[1], None, given, defaults)

    def _call_unread(self, function: FunctionType, given: Arguments) -> HeapNodes:
        """Calls a function without source. It may change whatever mutable object it is given or names."""
        if function.__name__.startswith("__") and function.__name__ != "__call__":
            return NOTHING  # Generated, as a dataclass's methods are.
        steps = [step for code in codes(function.__code__) for step in dis.get_instructions(code)]
        named = [function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
        values = [*named, *free_values(function).values(), *default_values(function).values()]
        held = union(self.heap.existing(value, None) for value in values) | given.every
        library = self.members.library
        stores = any(step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR") for step in steps)
        if self.heap.phase is RunPhase.RECORD and (
            stores or any(x.lasts and library.may_change(x) for x in held)
        ):
            self.unread[function.__name__] = None
        library.escape(frozenset(node for node in given.every if not node.lasts))
        return self.heap.holding(None, given.every) | given.every

    def _nested(self, call: Callable[[], HeapNodes]) -> HeapNodes:
        if self._depth > _DEEPEST_CALL or len(self._followed) > _MOST_CALLS:
            self.heap.changed[_TOO_LARGE] = None
            return NOTHING
        self._depth += 1
        try:
            return call()
        except RecursionError:
            self.heap.changed[_TOO_LARGE] = None
            return NOTHING
        finally:
            self._depth -= 1

    def _enter(
        self,
        definition: Definition,
        function: FunctionType,
        names: FunctionNames,
        outer: CallScope | None,
        given: Arguments,
        defaults: dict[str, HeapNodes],
    ) -> HeapNodes:
        """Follows a call, once in each pass for the same place and arguments."""
        heap = self.heap
        key = (definition, function, outer, heap.site[-1:], heap.phase, heap.locks, heap.requested, given)
        if key not in self._followed:
            self._followed.add(key)
            scope = CallScope(function, names, heap.make(dict, (definition, function)), outer)
            frame = Frame(self, definition, scope, self._bind(definition.args, given, defaults))
            returned = self._nested(frame.run) - self._returned.get(key, NOTHING)
            heap.growth += len(returned)
            self._returned[key] = self._returned.get(key, NOTHING) | returned
            self._requested[key] = heap.requested
        heap.requested = self._requested.get(key, heap.requested)
        return self._returned.get(key, NOTHING)

    def _bind(
        self, parameters: ast.arguments, given: Arguments, defaults: dict[str, HeapNodes]
    ) -> dict[str, HeapNodes]:
        heap = self.heap
        ordered = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        bound = dict(zip(ordered, given.positional, strict=False))
        for name in [*ordered[len(bound) :], *(each.arg for each in parameters.kwonlyargs)]:
            named = [values for key, values in given.keywords if key == name]
            bound[name] = union(named) if named else defaults.get(name, NOTHING) | given.spread
        if parameters.vararg:
            extra = given.positional[len(ordered) :]
            rest = heap.make(tuple, (parameters, len(extra)))
            for key, values in [*enumerate(extra), (ANY, given.spread)]:
                heap.store(rest, str(key), values)
            bound[parameters.vararg.arg] = frozenset([rest])
        if parameters.kwarg:
            rest = heap.make(dict, parameters)
            for name, values in [*given.keywords, (ANY, given.spread)]:
                if name not in bound:
                    heap.store(rest, name, values)
            bound[parameters.kwarg.arg] = frozenset([rest])
        return bound


def _is_of_its_module(method: Any) -> bool:
    """Whether a bound method is a module's function, as `random.choice` is."""
    module = sys.modules.get(type(method.__self__).__module__)
    return getattr(getattr(module, method.__name__, None), "__self__", None) is method.__self__
