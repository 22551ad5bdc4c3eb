"""Finds where the objects that a function emits are ones that it, or Flink's state, goes on using."""

import ast
import functools
from collections.abc import Callable, Iterator, Set
from typing import Any

from pyflink_panda.analysis.code.reach import is_users
from pyflink_panda.analysis.code.syntax import Definition
from pyflink_panda.analysis.state.heap import Heap, HeapNode, HeapNodes, union
from pyflink_panda.core.aliasing import Route

_WINDOW_FUNCTIONS = {
    "WindowFunction": ("apply", 2),
    "AllWindowFunction": ("apply", 1),
    "ProcessWindowFunction": ("process", 2),
    "ProcessAllWindowFunction": ("process", 1),
    "AggregateFunction": ("get_result", 0),
}


def position_of_window_contents(entry: Callable[..., Any]) -> int | None:
    """Tells which parameter of a method gets what a window holds in state, if any does."""
    for cls in type(getattr(entry, "__self__", None)).__mro__:
        method, position = _WINDOW_FUNCTIONS.get(cls.__name__, ("", 0))
        if method and method == getattr(entry, "__name__", ""):
            return position
    return None


def emits_what_pickling_changes(heap: Heap, results: HeapNodes) -> bool:
    """Whether a result may hold a set, which gets another order, or an object that answers for any attribute.

    Unpickling asks such an object for `__setstate__` before it has the attributes that it answers from.
    """
    classes = {part.cls for _, part in heap.within(results) if part.cls}
    answers_all = (x for x in classes if is_users(x, set()) and hasattr(x, "__getattr__"))
    return any(issubclass(x, set | frozenset) for x in classes) or any(
        "__setstate__" not in dir(x) for x in answers_all
    )


def in_flinks_state(heap: Heap) -> HeapNodes:
    """Gives what the code puts into Flink's state, or reads from it. PyFlink caches those very objects."""
    stored = union(parts for node in heap.nodes if node.is_of_flink for parts in node.parts.values())
    return contents(heap, stored | heap.read_from_state)


def contents(heap: Heap, nodes: HeapNodes) -> HeapNodes:
    """Gives the nodes, and all that the code has stored in the short-lived ones."""
    return frozenset(part for _, part in heap.within(nodes))


def routes_to(heap: Heap, results: HeapNodes, held: Set[HeapNode]) -> set[Route]:
    """Gives the routes on which the results lead to one of the `held` objects, or to a part of one."""
    inward: dict[HeapNode, set[Route]] = {}
    for node in held:
        for whole, route in _wholes(node):
            inward.setdefault(whole, set()).add(route)
    found: set[Route] = set()
    for route, part in heap.within(results) if held else ():
        further = {()} if is_in(part, held) else inward.get(part, set())
        found |= {(*route, *steps) for steps in further}
    return found


def seen_again(heap: Heap, yielded: HeapNodes, values: HeapNodes, is_a_step: bool) -> set[HeapNode]:
    """Gives what a generator sees of the objects that it has yielded, when it reads these values.

    A read `is_a_step` if it only looks up one item or attribute of the values.
    """
    if is_a_step:
        return {each for each in values if is_in(each, yielded)}
    read = contents(heap, values)
    return {each for each in read if is_in(each, yielded)} | {each for each in yielded if is_in(each, read)}


@functools.lru_cache(maxsize=256)
def steps_in(definition: Definition) -> frozenset[ast.expr]:
    """Gives the expressions of which the function only looks up one item or attribute."""
    nodes = list(ast.walk(definition))
    methods = {node.func for node in nodes if isinstance(node, ast.Call)}
    return frozenset(
        x.value for x in nodes if isinstance(x, ast.Attribute | ast.Subscript) and x not in methods
    )


def is_in(part: HeapNode, wholes: Set[HeapNode]) -> bool:
    """Whether the object is one of the others, or a part of one that the code has not stored itself."""
    return any(whole in wholes for whole, _ in _wholes(part))


def _wholes(node: HeapNode) -> Iterator[tuple[HeapNode, Route]]:
    """Yields the node and each of its owners, with the route from there to the node."""
    route: Route = ()
    yield node, route
    while node.owner:
        node, key = node.owner
        route = (key.removeprefix("."), *route)
        yield node, route
