"""Reads whether a function's results could depend on what PyFlink caches of its state, or on its bundles."""

import ast
from collections.abc import Callable
from typing import Any

from pyflink_panda.analysis.code.reach import Reach, attributes, reach
from pyflink_panda.analysis.code.syntax import called_name, definition_of
from pyflink_panda.analysis.state.emitted import contents, in_flinks_state, is_in
from pyflink_panda.analysis.state.flow import Input, ObjectFlow
from pyflink_panda.analysis.state.heap import Heap, HeapNode, union
from pyflink_panda.analysis.state.write_backs import Paths
from pyflink_panda.core.traits import CacheEvent

_ITERATES = frozenset({"items", "keys", "values", "__iter__"})
_OF_EVENT_TIME = frozenset({"register_event_time_timer", "current_watermark"})


def how_caching_shows(running: Reach, whole: Reach, heap: Heap) -> tuple[str, CacheEvent | None]:
    """Says how another cache or bundle could change the results, after the function's name. Or nothing."""
    if _leaves_a_change_unwritten(running, heap):
        return "may change a value of its state without writing it back", CacheEvent.EVICTION
    if _changes_a_value_of_two_states(heap):
        return "may change a value that two of its states hold", CacheEvent.EVICTION
    if "get_map_state" in whole.names:
        on_handles = {x.name for node, touches in heap.touches.items() if node.is_of_flink for x in touches}
        removes = on_handles & {"remove", "__delitem__", ""}
        if on_handles & _ITERATES or "get_map_state" in running.names:
            return (
                "goes through map state, whose order depends on what was written back",
                CacheEvent.WRITE_BACK,
            )
        if "is_empty" in on_handles and removes:
            reason = "calls is_empty on map state, which can overlook a removal"
            return reason, CacheEvent.WRITE_BACK
        if "clear" in on_handles and removes:
            return "clears map state and removes from it, which can fail within one bundle", None
    has_a_ttl = any(attributes(each.value).get("_ttl_config") for each in whole.variables)
    if has_a_ttl or "enable_time_to_live" in whole.names:
        return "has state with a time to live, and a cached value outlives that", None
    return "", None


def changes_what_it_reduces(reducer: Callable[..., Any]) -> bool:
    """Whether a reduce function may change either of its arguments in place."""
    reached = reach([reducer])
    flow = ObjectFlow(reached, reached, {getattr(reducer, "__name__", ""): [Input.RECORD, Input.RECORD]})
    flow.follow(())
    return bool(flow.heap.changed_routes)


def follows_event_time(running: Reach) -> bool:
    """Whether it sets timers in event time or reads the watermark, which moves on only between bundles."""
    return bool(running.names & _OF_EVENT_TIME)


def _leaves_a_change_unwritten(running: Reach, heap: Heap) -> bool:
    """Whether it changes a value of its state, and the code does not show a write behind on every path."""
    cached = in_flinks_state(heap)
    sites = {site for node in _changed_values(heap) if is_in(node, cached) for site in heap.changed_at[node]}
    if not sites:
        return False
    found = (definition_of(body.function.__code__) for body in running.bodies)
    definitions = [each for each in found if each and not isinstance(each, ast.Lambda)]
    for _ in definitions:  # A call of a function that changes one is such a site too.
        changing = {each.name for each in definitions if not sites.isdisjoint(ast.walk(each))}
        sites |= {node for each in definitions for node in ast.walk(each) if called_name(node) in changing}
    paths = [Paths(each, sites) for each in definitions]
    return not any(each.has_a_change for each in paths) or any(each.leaves_one_unwritten for each in paths)


def _changes_a_value_of_two_states(heap: Heap) -> bool:
    """Both then hold one object, and see a change to it, until either is evicted."""
    held = [contents(heap, union(node.parts.values())) for node in heap.nodes if node.is_of_flink]
    return any(sum(is_in(node, each) for each in held) > 1 for node in _changed_values(heap))


def _changed_values(heap: Heap) -> list[HeapNode]:
    return [node for node in heap.changed_at if not node.is_of_flink]
