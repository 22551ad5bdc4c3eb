"""Follows the statements and expressions of one call of a function, over a heap's nodes."""

import ast
import builtins
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FunctionType, GeneratorType
from typing import Any, Protocol

from pyflink_panda.analysis.code.function_names import FunctionNames
from pyflink_panda.analysis.code.lazy_loading import loads_once
from pyflink_panda.analysis.code.libraries import CLIENTS
from pyflink_panda.analysis.code.reach import free_values, is_imported
from pyflink_panda.analysis.code.syntax import Definition
from pyflink_panda.analysis.state.emitted import contents, is_in, seen_again, steps_in
from pyflink_panda.analysis.state.heap import (
    CELLS,
    KEYS,
    NOTHING,
    Arguments,
    Heap,
    HeapNode,
    HeapNodes,
    Holder,
    RunPhase,
    union,
)
from pyflink_panda.analysis.state.library_effects import SHALLOW, is_an_exclusive_lock
from pyflink_panda.analysis.state.members import Members
from pyflink_panda.analysis.state.reconnects import repeats_open
from pyflink_panda.core.aliasing import ANY

_Variables = dict[str, HeapNodes]
_TryStar: Any = getattr(ast, "TryStar", ast.Try)  # From Python 3.11 on.
_YIELDED = "<yielded>"  # Followed by a variable's name: what was yielded since that was assigned.
_DISPLAYS = {ast.List: list, ast.Tuple: tuple, ast.Set: set, ast.ListComp: list, ast.SetComp: set}
_CHANGED_BY_OPERATORS = (list, dict, set, deque, bytearray)


class Machine(Protocol):
    """What a frame needs of the analysis that runs it."""

    heap: Heap
    members: Members

    def call(self, callees: HeapNodes, given: Arguments) -> HeapNodes: ...

    def call_method(self, receivers: HeapNodes, name: str, given: Arguments) -> HeapNodes: ...

    def namespace(self, key: object) -> HeapNode: ...


@dataclass(frozen=True)
class Closure:
    """A function that is defined while the code runs, in the call whose variables are in `scope`."""

    definition: Definition
    scope: "CallScope"


@dataclass(frozen=True)
class CallScope:
    """Where a function's names lead. `cells` holds all that its own variables ever stand for."""

    function: FunctionType
    names: FunctionNames
    cells: HeapNode
    outer: "CallScope | None"


class Frame:
    """One call. Each local variable stands for the nodes that it may hold at the present statement."""

    def __init__(self, machine: Machine, definition: Definition, scope: CallScope, given: _Variables) -> None:
        self._machine, self._heap, self._members = machine, machine.heap, machine.members
        self._definition, self._scope, self._callers = definition, scope, machine.heap.site
        self._variables: _Variables = {}
        self._declared: dict[str, type] = {}
        self._loops: list[tuple[int, HeapNodes]] = []
        self._loop_starts: dict[ast.AST, int] = {}
        self._jumps: list[_Variables] = []
        self._results = NOTHING
        self._requested_at_returns: list[HeapNodes] = []
        self._receiver = next(iter(given.values()), NOTHING)
        for name, values in given.items():
            self._assign_name(name, values)

    def run(self) -> HeapNodes:
        """Gives what the call may return."""
        if isinstance(self._definition, ast.Lambda):
            return self._value(self._definition.body)
        self._block(self._definition.body)
        self._heap.requested = self._heap.requested.intersection(*self._requested_at_returns)
        return self._results

    def _at(self, node: ast.AST) -> None:
        self._heap.site = (*self._callers[-2:], node)

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _branches(self, blocks: Iterable[Sequence[ast.stmt]]) -> None:
        before, outcomes = self._variables, []
        requested_before, requested = self._heap.requested, []
        for block in blocks:
            self._variables, self._heap.requested = dict(before), requested_before
            self._block(block)
            if not (block and isinstance(block[-1], ast.Return | ast.Continue | ast.Raise)):
                requested.append(self._heap.requested)
            if not (block and isinstance(block[-1], ast.Return | ast.Continue | ast.Break)):
                outcomes.append(self._variables)
        self._variables = _joined(outcomes or [before])
        self._heap.requested = frozenset.intersection(*requested or [self._heap.requested])

    def _attempt(self, statement: ast.stmt) -> None:
        """Follows a statement that may fail half-way. A request counts as sent even then."""
        before, self._variables = self._variables, dict(self._variables)
        self._statement(statement)
        jumps = isinstance(statement, ast.Return | ast.Continue | ast.Break)
        self._variables = before if jumps else _joined([self._variables, before])

    def _statement(self, node: ast.stmt) -> None:
        self._at(node)
        match node:
            case ast.Assign(targets, value):
                values = self._value(value)
                if self._reconnects(node, values):
                    self._load_once([node])
                    return
                for target in targets:
                    self._assign(target, values, is_plain=_is_plain_store(target, value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign():
                self._augment(node)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.Return(value):
                returned = self._value(value)
                self._results |= returned
                self._requested_at_returns.append(self._heap.requested)
            case ast.If(test, body, orelse):
                self._value(test)
                if self._heap.phase is not RunPhase.OPEN and loads_once(node, self._scope.names):
                    self._load_once(body)
                else:
                    self._branches([body, orelse])
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.Break() | ast.Continue():
                self._jumps.append(dict(self._variables))
            case ast.With(items, body) | ast.AsyncWith(items, body):
                held_before = self._heap.locks
                for item in items:
                    self._enter(item)
                self._block(body)
                self._heap.locks = held_before
            case ast.Try(body, handlers, orelse, last) | _TryStar(body, handlers, orelse, last):
                for statement in body:
                    if handlers:
                        self._attempt(statement)
                    else:
                        self._branches([[statement]])
                self._branches([orelse, *(handler.body for handler in handlers)])
                self._block(last)
            case ast.Match(subject, cases):
                self._match(self._value(subject), cases)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                function = self._closure(node)
                for decorator in reversed(node.decorator_list):
                    function |= self._machine.call(self._value(decorator), Arguments((function,)))
                self._assign_name(node.name, function)
            case ast.ClassDef():  # Its methods cannot be told apart, so each may run.
                for method in (each for each in node.body if isinstance(each, ast.FunctionDef)):
                    self._machine.call(self._closure(method), Arguments())
            case ast.Global(names) | ast.Nonlocal(names):
                self._declared |= dict.fromkeys(names, type(node))
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Expr() | ast.Raise() | ast.Assert():
                self._children(node)

    def _reconnects(self, node: ast.Assign, values: HeapNodes) -> bool:
        """Whether a record's code replaces a client with one that is made as `open` makes it."""
        is_a_client = values and all(each.package in CLIENTS for each in values)
        if not (is_a_client and self._heap.phase is RunPhase.RECORD and isinstance(node.value, ast.Call)):
            return False
        is_kept = isinstance(node.targets[0], ast.Attribute) and len(node.targets) == 1
        return is_kept and any(repeats_open(node, self._scope.names, x.cls) for x in self._receiver)

    def _load_once(self, body: list[ast.stmt]) -> None:
        """Follows a load on first use. The variables that it assigns are the same in every process."""
        before = set(self._heap.changed_once)
        with self._members.during(RunPhase.LOAD):
            self._branches([body, []])
        targets = [each for statement in body for each in getattr(statement, "targets", [])]
        assigned = {ast.unparse(target).rpartition(".")[2] for target in targets}
        for holder in set(self._heap.changed_once) - before:
            if holder.label.rpartition(".")[2] in assigned:
                del self._heap.changed_once[holder]

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        items = NOTHING if isinstance(node, ast.While) else self._iterated(node.iter)
        self._loops.append((self._loop_starts.setdefault(node, self._heap.clock), items))
        for _ in range(3):
            before = dict(self._variables)
            if isinstance(node, ast.While):
                self._value(node.test)
            else:
                self._assign(node.target, items)
            self._block(node.body)
            self._variables = _joined([before, self._variables, *self._jumps])
            if self._variables == before:
                break
        self._loops.pop()
        self._branches([node.orelse, []])

    def _iterated(self, node: ast.expr) -> HeapNodes:
        values = self._value(node)
        self._at(node)
        return self._members.iterated(values)

    def _enter(self, item: ast.withitem) -> None:
        entered, managers = NOTHING, self._value(item.context_expr)
        if len(managers) == 1 and all(map(is_an_exclusive_lock, managers)):
            self._heap.locks |= managers
        for node in managers:
            self._members.special(node, "__exit__")
            own = self._members.special(node, "__enter__")
            entered |= self._members.library.enter(node) if own is None else own
        if item.optional_vars:
            self._assign(item.optional_vars, entered)

    def _match(self, subject: HeapNodes, cases: list[ast.match_case]) -> None:
        parts = subject
        for _ in range(2):
            parts |= self._heap.items(parts) | union(union(each.parts.values()) for each in parts)
        for case in cases:
            for pattern in ast.walk(case.pattern):
                if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                    self._assign_name(name, parts)
            self._value(case.guard)
        self._branches([*(case.body for case in cases), []])

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        """Binds imported names. A module that is not loaded yet is known only by its package."""
        for alias in node.names:
            is_of_a_member = isinstance(node, ast.ImportFrom)
            name = alias.asname or alias.name.partition(".")[0]
            path = getattr(node, "module", None) or (alias.name if alias.asname else name)
            self._at(alias)
            found = self._heap.existing(sys.modules.get(path), None)
            if found and is_of_a_member:
                found = union(self._members.attribute(module, alias.name) for module in found)
            self._assign_name(name, found or self._heap.callable(path.partition(".")[0]))

    def _delete(self, target: ast.expr) -> None:
        self._assign(target, NOTHING)
        if isinstance(target, ast.Subscript) and _key(target.slice).isdecimal():  # The later items move up.
            for node in self._value(target.value):
                self._heap.overwrite(node)

    def _assign(self, target: ast.expr, values: HeapNodes, is_plain: bool = False) -> None:
        match target:
            case ast.Name(name):
                self._assign_name(name, values)
            case ast.Attribute(owner, name):
                for node in self._value(owner):
                    self._members.set_attribute(node, self._mangled(name), values, node in self._receiver)
            case ast.Subscript(owner, index):
                self._value(index)
                for node in self._value(owner):
                    self._members.set_item(node, _key(index), values, is_plain)
            case ast.Starred(inner):
                self._at(target)
                self._assign(inner, self._heap.holding(list, values))
            case ast.Tuple(parts) | ast.List(parts):
                is_exact = not any(isinstance(part, ast.Starred) for part in parts)
                for position, part in enumerate(parts):
                    key = str(position) if is_exact else ANY
                    self._assign(part, union(self._heap.item(node, key) for node in values))

    def _assign_name(self, name: str, values: HeapNodes) -> None:
        if name not in self._declared:
            self._variables[name] = values
            if _YIELDED + name in self._variables:
                self._variables[_YIELDED + name] = NOTHING
            self._heap.store(self._scope.cells, name, values)
            return
        cells, holder = self._outer_variable(name)
        self._heap.store(cells, name, values)
        self._heap.change(cells, holder, name)

    def _outer_variable(self, name: str) -> tuple[HeapNode, Holder]:
        """Finds the namespace of a name that is not local: an enclosing call, the closure, or the module."""
        outer, function = self._scope.outer, self._scope.function
        while outer and self._declared.get(name) is not ast.Global:
            if name in outer.cells.parts:
                return outer.cells, Holder(name)
            outer = outer.outer
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return self._machine.namespace(cell), Holder(name, self._heap.is_shared(function))
        is_shared = is_imported(function.__globals__.get("__name__"))
        return self._machine.namespace(function.__globals__), Holder(name, is_shared)

    def _name(self, name: str) -> HeapNodes:
        if name in self._variables:
            is_captured = name in self._scope.names.nonlocals
            return frozenset(self._scope.cells.parts.get(name, ())) if is_captured else self._variables[name]
        cells, holder = self._outer_variable(name)
        stored = self._heap.labelled(cells.parts.get(name, ()), holder)
        if not cells.exists:
            return stored
        function = self._scope.function
        value = free_values(function).get(name, function.__globals__.get(name, vars(builtins).get(name)))
        return stored | self._heap.existing(value, holder)

    def _mangled(self, name: str) -> str:
        owners = self._scope.function.__qualname__.split(".")
        is_private = name.startswith("__") and not name.endswith("__") and len(owners) > 1
        return f"_{owners[-2].lstrip('_')}{name}" if is_private else name

    def _augment(self, node: ast.AugAssign) -> None:
        targets, operands = self._value(node.target), self._value(node.value)
        is_of_items = type(node.value) in (*_DISPLAYS, ast.Dict, ast.DictComp)
        is_by_a_constant = isinstance(node.value, ast.Constant) and not isinstance(node.op, ast.Mult)
        is_by_a_number = is_by_a_constant and isinstance(getattr(node.value, "value", None), int | float)
        for target in targets:
            if is_by_a_number and target.cls in (dict, list, set):
                continue  # That would raise an error, so it is meant for another of the possible values.
            if isinstance(node.op, ast.BitOr):
                self._heap.overwrite(target)
            is_an_array = hasattr(target.cls, "__array__") and hasattr(target.cls, "__iadd__")
            is_an_array |= target.package in ("numpy", "pandas") and not (target.cls or target.owner)
            is_a_container = issubclass(target.cls, _CHANGED_BY_OPERATORS) if target.cls else is_of_items
            if is_a_container or is_an_array or any(hasattr(target.cls, x) for x in ("__iadd__", "__ior__")):
                self._heap.change(target)
                self._heap.copy_into(target, operands, by_key=False)
        self._at(node)
        self._assign(node.target, targets | self._combined(operands, by_key=False))

    def _combined(self, operands: HeapNodes, by_key: bool) -> HeapNodes:
        """Gives the result of an operator, which is new, and holds the items of any containers."""
        result = NOTHING
        for operand in operands:
            package = self._members.library.package(operand)
            if package in ("numpy", "pandas"):
                made = self._heap.make(None, package=package)
            else:
                made = self._heap.make(operand.cls, "operator")
                self._heap.copy_into(made, frozenset([operand]), by_key)
            self._heap.store(made, CELLS, self._heap.cells(operand))
            result |= {made}
        return result

    def _children(self, node: ast.AST) -> HeapNodes:
        return union(self._value(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))

    def _value(self, node: ast.expr | None) -> HeapNodes:
        heap = self._heap
        match node:
            case None | ast.Constant():
                return NOTHING
            case ast.Name(name):
                return self._read(node, self._name(name))
            case ast.Attribute(owner, name):
                owners = self._value(owner)
                self._at(node)
                return self._read(
                    node, union(self._members.attribute(x, self._mangled(name)) for x in owners)
                )
            case ast.Subscript():
                return self._read(node, self._subscript(node))
            case ast.Call():
                return self._call(node)
            case ast.IfExp(test, one, other):
                self._value(test)
                return self._value(one) | self._value(other)
            case ast.BoolOp() | ast.Await() | ast.Starred():
                return self._children(node)
            case ast.NamedExpr(target, value):
                values = self._value(value)
                self._assign(target, values | self._variables.get(target.id, NOTHING))
                return values
            case ast.BinOp():
                operands = self._children(node)
                self._at(node)
                return self._combined(operands, by_key=isinstance(node.op, ast.BitOr))
            case ast.Lambda():
                return self._closure(node)
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                return self._display(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Yield() | ast.YieldFrom():
                self._yield(node)
                return NOTHING
        for operand in self._children(node):
            heap.use(operand, "look")
        return NOTHING

    def _read(self, node: ast.expr, values: HeapNodes) -> HeapNodes:
        """Notes what a variable, or a part of one, shows of the objects that were yielded before."""
        root = node
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if isinstance(root, ast.Name) and (yielded := self._variables.get(_YIELDED + root.id)):
            closures = [each.target.definition for each in values if isinstance(each.target, Closure)]
            names = {x.id for each in closures for x in ast.walk(each) if isinstance(x, ast.Name)}
            read = values | union(self._variables.get(name, ()) for name in names)
            self._heap.read_again |= seen_again(self._heap, yielded, read, node in steps_in(self._definition))
        return values

    def _subscript(self, node: ast.Subscript) -> HeapNodes:
        owners, index, found = self._value(node.value), self._value(node.slice), NOTHING
        self._at(node)
        is_a_slice = any(isinstance(each, ast.Slice) for each in getattr(node.slice, "elts", [node.slice]))
        for owner in owners:
            is_an_array = self._members.library.package(owner) in ("numpy", "pandas")
            if is_an_array and isinstance(node.slice, ast.Compare | ast.List):  # A selection is a copy.
                found |= self._combined(frozenset([owner]), by_key=False)
            elif is_a_slice:
                found |= {owner} if is_an_array else self._combined(frozenset([owner]), by_key=False)
            else:
                found |= self._members.item(owner, _key(node.slice), index)
        return found

    def _display(self, node: ast.List | ast.Tuple | ast.Set | ast.Dict) -> HeapNodes:
        self._at(node)
        made = self._heap.make(_DISPLAYS.get(type(node), dict))
        if isinstance(node, ast.Dict):
            for position, (key, value) in enumerate(zip(node.keys, node.values, strict=True)):
                if key is None:
                    later = [x for x in node.keys[position:] if isinstance(getattr(x, "value", None), str)]
                    replaced = {_key(each) for each in later} - {ANY}
                    self._heap.copy_into(made, self._value(value), by_key=True, but=replaced)
                else:
                    self._heap.store(made, KEYS, self._value(key))
                    self._heap.store(made, _key(key), self._value(value))
            return frozenset([made])
        is_exact = isinstance(node, ast.Tuple) and not any(isinstance(x, ast.Starred) for x in node.elts)
        earlier = NOTHING
        for position, part in enumerate(node.elts):
            values = self._iterated(part.value) if isinstance(part, ast.Starred) else self._value(part)
            self._heap.store(made, str(position) if is_exact else ANY, values)
            made.repeated |= values & earlier
            earlier |= values
        return frozenset([made])

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> HeapNodes:
        before = dict(self._variables)
        for clause in node.generators:
            items = self._iterated(clause.iter)
            self._loops.append((self._loop_starts.setdefault(clause, self._heap.clock), items))
            self._assign(clause.target, items)
            for condition in clause.ifs:
                self._value(condition)
        if isinstance(node, ast.DictComp):
            self._value(node.key)
        values = self._value(node.value if isinstance(node, ast.DictComp) else node.elt)
        self._at(node)
        made = self._heap.make(dict if isinstance(node, ast.DictComp) else _DISPLAYS.get(type(node), list))
        self._heap.store(made, ANY, values)
        self._note_repeats(made, values)
        del self._loops[-len(node.generators) :]
        self._variables |= {name: held | self._variables[name] for name, held in before.items()}
        for clause in node.generators:
            for name in (each.id for each in ast.walk(clause.target) if isinstance(each, ast.Name)):
                self._variables.pop(name, None)
                self._variables |= {name: before[name]} if name in before else {}
        return frozenset([made])

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        given = self._value(node.value)
        values = self._members.iterated(given) if isinstance(node, ast.YieldFrom) else given
        self._at(self._definition)
        generator = self._heap.make(GeneratorType)
        self._heap.store(generator, ANY, values)
        self._results |= {generator}
        self._note_repeats(generator, values)
        generator.repeated |= union(each.repeated for each in given if isinstance(node, ast.YieldFrom))
        held = contents(self._heap, values)
        for name in [each for each in self._variables if not each.startswith(_YIELDED)]:
            self._variables[_YIELDED + name] = held | self._variables.get(_YIELDED + name, NOTHING)
        if not self._loops:
            generator.repeated |= held & self._variables.get(_YIELDED, NOTHING)
            self._variables[_YIELDED] = held | self._variables.get(_YIELDED, NOTHING)

    def _note_repeats(self, container: HeapNode, added: HeapNodes) -> None:
        """Notes what each turn of a loop adds again: what is older than the loop, and not its item."""
        if self._loops:
            start, items = self._loops[-1]
            own = contents(self._heap, items)
            container.repeated |= {
                part for _, part in self._heap.within(added) if part.born <= start and not is_in(part, own)
            }

    def _closure(self, node: Definition) -> HeapNodes:
        arguments = node.args
        names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)][::-1]
        by_keyword = zip((each.arg for each in arguments.kwonlyargs), arguments.kw_defaults, strict=True)
        for name, default in (*zip(names, arguments.defaults[::-1], strict=False), *by_keyword):
            self._heap.store(self._scope.cells, f"default {name}", self._value(default))
        return self._heap.callable(Closure(node, self._scope))

    def _arguments(self, node: ast.Call) -> Arguments:
        positional: list[HeapNodes] = []
        spread: HeapNodes | None = None
        for each in node.args:
            if not isinstance(each, ast.Starred) and spread is None:
                positional.append(self._value(each))
                continue
            values = self._value(each)
            exact = _positions(values) if isinstance(each, ast.Starred) and spread is None else None
            positional += exact or []
            if exact is None:
                more = self._members.iterated(values) if isinstance(each, ast.Starred) else values
                spread = (spread or NOTHING) | more
        keywords = []
        for word in node.keywords:
            if word.arg is None:
                for key, values in (
                    x for each in self._value(word.value) for x in self._heap.keyed_items(each)
                ):
                    keywords += [(key, values)] if key != ANY else []
                    spread = (spread or NOTHING) | (values if key == ANY else NOTHING)
            elif word.arg != "inplace" or getattr(word.value, "value", True) is not False:
                keywords.append((word.arg, self._value(word.value)))
                if word.arg in ("copy", "deep") and getattr(word.value, "value", None) is not True:
                    keywords.append((SHALLOW, NOTHING))
        return Arguments(tuple(positional), tuple(keywords), spread or NOTHING)

    def _call(self, node: ast.Call) -> HeapNodes:
        given = self._arguments(node)
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                self._at(node)
                return self._machine.call(self._inherited(name), given)
            case ast.Attribute(owner, name):
                receivers = self._value(owner)
                self._at(node)
                for receiver in receivers if name == "append" else ():
                    self._note_repeats(receiver, given.first)
                if name == "get" and node.args and receivers and all(x.cls is dict for x in receivers):
                    return union(self._heap.item(x, _key(node.args[0])) for x in receivers) | given.rest.every
                return self._machine.call_method(receivers, self._mangled(name), given)
            case ast.Name("getattr" | "setattr" | "type" | "vars" as name) if node.args:
                self._at(node)
                return self._reflect(name, node.args[1] if len(node.args) > 1 else None, given)
            case ast.Name("globals"):
                module = self._scope.function.__globals__
                holder = Holder("its globals", is_imported(module.get("__name__")))
                return self._heap.labelled([self._machine.namespace(module)], holder)
        callees = self._value(node.func)
        self._at(node)
        return self._machine.call(callees, given)

    def _inherited(self, name: str) -> HeapNodes:
        """Gives the method that `super()` finds."""
        own, found = free_values(self._scope.function).get("__class__"), NOTHING
        for receiver in self._receiver:
            classes = (receiver.value if isinstance(receiver.value, type) else receiver.cls or object).__mro__
            later = classes[classes.index(own) + 1 :] if own in classes else ()
            found |= self._members.inherited(receiver, later, name) or NOTHING
        return found

    def _reflect(self, builtin: str, name: ast.expr | None, given: Arguments) -> HeapNodes:
        if builtin == "type":
            return union(self._heap.existing(each.cls, None) for each in given.first)
        if builtin == "vars":
            return union(self._members.attribute(each, "__dict__") for each in given.first)
        if builtin == "setattr":
            for owner in given.first:
                self._members.set_attribute(owner, _key(name), given.rest.rest.every)
            return NOTHING
        if isinstance(name, ast.Constant):
            found = union(self._members.attribute(each, str(name.value)) for each in given.first)
        else:
            start = name.left if isinstance(name, ast.BinOp) else getattr(name, "values", [None])[0]
            prefix = str(start.value).partition("%")[0] if isinstance(start, ast.Constant) else ""
            found = union(self._members.named_like(each, prefix) for each in given.first)
        return found | given.rest.rest.every


def _key(index: ast.expr | None) -> str:
    return str(index.value).lstrip(".") if isinstance(index, ast.Constant) else ANY


def _is_plain_store(target: ast.expr, value: ast.expr) -> bool:
    """Whether an item is assigned a value that does not come from its own container, as a count does."""
    return isinstance(target, ast.Subscript) and ast.unparse(target.value) not in {
        ast.unparse(each) for each in ast.walk(value) if isinstance(each, ast.Name | ast.Attribute)
    }


def _joined(alternatives: list[_Variables]) -> _Variables:
    names = {name for variables in alternatives for name in variables}
    return {name: union(variables.get(name, ()) for variables in alternatives) for name in names}


def _positions(values: HeapNodes) -> list[HeapNodes] | None:
    """Gives the items of a tuple whose positions are all known, as those of `*args` are."""
    if len(values) != 1 or (only := next(iter(values))).cls is not tuple or only.exists or only.is_open:
        return None
    if only.parts.get(ANY):
        return None
    return [frozenset(only.parts.get(str(at), ())) for at in range(len(only.parts.keys() - {ANY}))]
