"""Reads whether a function's results could depend on what PyFlink caches of its state, or on its bundles."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from pyflink_panda.analysis.code.calls import assignments
from pyflink_panda.analysis.code.reach import Reach, attributes
from pyflink_panda.analysis.code.syntax import Definition, called_name, definition_of
from pyflink_panda.analysis.state.emitted import in_flinks_state, is_in
from pyflink_panda.analysis.state.heap import Heap, TouchKind

_WRITES = frozenset({"update", "put", "add", "put_all", "add_all"})
_READS = frozenset({"get", "keys", "values", "items", "copy", "count", "index", "format", "join", "split"})
_READERS = frozenset(
    {
        "len",
        "sum",
        "min",
        "max",
        "sorted",
        "list",
        "tuple",
        "set",
        "dict",
        "str",
        "int",
        "float",
        "abs",
        "round",
    }
    | {"dumps", "Row", "print", "isinstance", "any", "all", "enumerate", "zip", "mean"}
)
_ITERATES = frozenset({"items", "keys", "values", "__iter__"})
_OF_EVENT_TIME = frozenset({"register_event_time_timer", "current_watermark"})


def why_caching_shows(running: Reach, whole: Reach, heap: Heap) -> str:
    """Says how another cache or bundle could change the results, after the function's name. Or nothing."""
    has_a_ttl = any(attributes(each.value).get("_ttl_config") for each in whole.variables)
    if has_a_ttl or "enable_time_to_live" in whole.names:
        return "has state with a time to live, and a cached value outlives that"
    if "get_map_state" in whole.names:
        on_handles = {x.name for node, touches in heap.touches.items() if node.is_of_flink for x in touches}
        if on_handles & _ITERATES or "get_map_state" in running.names:
            return "goes through map state, whose order depends on what was written back"
        if "clear" in on_handles and on_handles & {"remove", "__delitem__", ""}:
            return "clears map state and removes from it, which can fail within one bundle"
    if _changes_what_is_cached(heap) and not _writes_back_each_change(running):
        return "may change a value of its state without writing it back"
    return ""


def follows_event_time(running: Reach) -> bool:
    """Whether it sets timers in event time or reads the watermark, which moves on only between bundles."""
    return bool(running.names & _OF_EVENT_TIME)


def _changes_what_is_cached(heap: Heap) -> bool:
    cached = in_flinks_state(heap)
    changed = (
        node for node, touches in heap.touches.items() if any(x.kind is TouchKind.CHANGE for x in touches)
    )
    return any(is_in(node, cached) for node in changed if not node.is_of_flink)


def _writes_back_each_change(running: Reach) -> bool:
    """Whether the code shows changes to values of its state, and a write behind each on every path."""
    definitions = [definition_of(body.function.__code__) for body in running.bodies]
    paths = [_Paths(each) for each in definitions if each and not isinstance(each, ast.Lambda)]
    return any(each.has_a_change for each in paths) and not any(each.leaves_one_unwritten for each in paths)


class _Paths:
    """Follows one function's paths, with the values of state that are changed and not yet written back.

    Such a value is named by the local variable that `self` gave it to, or that is written to the state.
    """

    def __init__(self, definition: Definition) -> None:
        assert not isinstance(definition, ast.Lambda)
        self._origins = _origins_in(definition)
        self.has_a_change = self.leaves_one_unwritten = False
        self._leave(self._after(definition.body, frozenset()))

    def _after(self, statements: Sequence[ast.stmt], unwritten: frozenset[str]) -> frozenset[str]:
        for statement in statements:
            blocks = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
            blocks += [x.body for name in ("handlers", "cases") for x in getattr(statement, name, [])]
            own = (x for x in ast.iter_child_nodes(statement) if isinstance(x, ast.expr | ast.withitem))
            unwritten = self._after_expressions([x for each in own for x in ast.walk(each)], unwritten)
            if isinstance(statement, ast.AugAssign):  # As `items += [item]`, which changes the list.
                unwritten |= self._origins_of([statement.target])
            if isinstance(statement, ast.Return | ast.Raise):
                return self._leave(unwritten)
            if isinstance(statement, ast.If):
                unwritten = self._after(statement.body, unwritten) | self._after(statement.orelse, unwritten)
            else:  # Any of its blocks may be left out.
                for block in blocks:
                    unwritten |= self._after(block, unwritten)
        return unwritten

    def _after_expressions(self, nodes: Sequence[ast.AST], unwritten: frozenset[str]) -> frozenset[str]:
        changed = self._origins_of(each for node in nodes for each in _changed_by(node))
        self.has_a_change |= bool(changed)
        return (unwritten | changed) - self._origins_of(each for node in nodes for each in _written_by(node))

    def _leave(self, unwritten: frozenset[str]) -> frozenset[str]:
        self.leaves_one_unwritten |= bool(unwritten)
        return frozenset()

    def _origins_of(self, nodes: Iterable[ast.AST]) -> frozenset[str]:
        return frozenset(origin for name in _names_in(nodes) for origin in self._origins.get(name, ()))


def _origins_in(definition: Definition) -> dict[str, set[str]]:
    """For each local variable that may hold a part of the state, the variables through which it got that."""
    bound = list(assignments(definition))
    bound += [(each.target, each.iter) for each in ast.walk(definition) if isinstance(each, ast.For)]
    local = [(x, value) for target, value in bound for x in ast.walk(target) if _is_a_binding(x)]
    written = (each for node in ast.walk(definition) for each in _written_by(node))
    origins = {name: {name} for name in _names_in(written) - {"self"}}
    for target, value in local:
        if any(
            _root(each) == "self" for each in ast.walk(value) if isinstance(each, ast.Call | ast.Subscript)
        ):
            origins.setdefault(ast.unparse(target), set()).add(ast.unparse(target))
    for target, value in local * 3:  # An alias may be made of an alias.
        if held := {origin for name in _names_in([value]) for origin in origins.get(name, ())}:
            origins.setdefault(ast.unparse(target), set()).update(held)
    return origins


def _changed_by(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.Attribute(holder, ctx=ast.Store() | ast.Del()) | ast.Subscript(
            holder, ctx=ast.Store() | ast.Del()
        ):
            yield ast.Name(_root(holder))
        case ast.Call(callee, given) if not _is_a_write(node):
            if isinstance(callee, ast.Attribute) and callee.attr not in _READS:
                yield ast.Name(_root(callee))
            if called_name(node) not in _READS | _READERS and _root(callee) in ("self", called_name(node)):
                yield from (each for each in given if isinstance(each, ast.Name))


def _written_by(node: ast.AST) -> list[ast.expr]:
    """The values that a call of a method of `self`'s state writes."""
    return node.args[-1:] if isinstance(node, ast.Call) and _is_a_write(node) else []


def _is_a_write(call: ast.Call) -> bool:
    return called_name(call) in _WRITES and _root(call) == "self"


def _is_a_binding(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def _root(node: ast.AST) -> str:
    """The variable at the start of a chain of attributes, items and calls."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
