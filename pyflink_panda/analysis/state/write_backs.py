"""Follows a function's paths, to find a value of its keyed state that it changes and does not write back."""

import ast
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

from pyflink_panda.analysis.code.calls import assignments
from pyflink_panda.analysis.code.syntax import Definition, called_name

_WRITES = frozenset({"update", "put", "add", "put_all", "add_all"})


class Paths:
    """One function's paths, with the values of state that are changed and not yet written back.

    Such a value is named by the local variable that `self` gave it to, or that is written to the state.
    Only a statement that has one of the `sites` changes any.
    """

    def __init__(self, definition: ast.FunctionDef | ast.AsyncFunctionDef, sites: Set[Hashable]) -> None:
        self._origins, self._sites = _origins_in(definition), sites
        self.has_a_change = self.leaves_one_unwritten = False
        self._leave(self._after(definition.body, frozenset()))

    def _after(self, statements: Sequence[ast.stmt], unwritten: frozenset[str]) -> frozenset[str]:
        for statement in statements:
            blocks = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
            blocks += [x.body for name in ("handlers", "cases") for x in getattr(statement, name, [])]
            own = (x for x in ast.iter_child_nodes(statement) if isinstance(x, ast.expr | ast.withitem))
            unwritten = self._after_nodes(
                [statement, *(x for each in own for x in ast.walk(each))], unwritten
            )
            if isinstance(statement, ast.Return | ast.Raise):
                return self._leave(unwritten)
            if isinstance(statement, ast.If):
                unwritten = self._after(statement.body, unwritten) | self._after(statement.orelse, unwritten)
            else:  # Any of its blocks may be left out.
                for block in blocks:
                    unwritten |= self._after(block, unwritten)
        return unwritten

    def _after_nodes(self, nodes: Sequence[ast.AST], unwritten: frozenset[str]) -> frozenset[str]:
        changing = () if self._sites.isdisjoint(nodes) else nodes
        changed = self._origins_of(each for node in changing for each in _changed_by(node))
        self.has_a_change |= bool(changed)
        self.leaves_one_unwritten |= any(map(_changes_a_value_with_no_name, changing))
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
        case ast.AugAssign(ast.Name() as target):  # As `items += [item]`, which changes the list.
            yield target
        case ast.Call(callee, given, keywords) if not _is_a_write(node):
            yield from (ast.Name(_root(each)) for each in (callee, *given, *(x.value for x in keywords)))


def _changes_a_value_with_no_name(node: ast.AST) -> bool:
    """As `self.recent.value().append(item)` does. No later call can write such a value back."""
    match node:
        case (
            ast.Call(ast.Attribute(holder))
            | ast.Attribute(holder, ctx=ast.Store() | ast.Del())
            | ast.Subscript(holder, ctx=ast.Store() | ast.Del())
        ):
            is_looked_up = any(isinstance(each, ast.Call | ast.Subscript) for each in ast.walk(holder))
            return is_looked_up and _root(holder) == "self"
    return False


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
