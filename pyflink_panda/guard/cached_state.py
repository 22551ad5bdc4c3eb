"""Tells whether a keyed function's results depend on what PyFlink's cache holds of its state."""

from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import Operator
from pyflink_panda.core.traits import CacheEvent

MARGIN_ON_KEYS = 2  # The room that a cache needs, for each key of an estimate.


def why_caching_shows(context: PlanningContext, operator: Operator) -> str:
    """Says how another cache could change the function's results, after its name. Or nothing."""
    assert operator.function
    return _why_a_value_may_change(context, operator) or operator.function.batching.why_caching_shows


def cache_as_state(context: PlanningContext, operator: Operator) -> list[str]:
    """Labels the cache, if the function could tell from it which other keys its subtask gets, and when.

    On a stream the clock ends the bundles, so what is written back when differs from run to run anyway.
    """
    graph = context.graph
    if not (operator.function and operator.keyed) or graph.batch or operator.is_embedded:
        return []
    feels = operator.function.batching.feels
    feels_evictions = feels is CacheEvent.EVICTION or _why_a_value_may_change(context, operator)
    can_tell = (feels is CacheEvent.WRITE_BACK and graph.is_bounded) or (
        feels_evictions and _may_evict(context, operator)
    )
    return [f"its subtask's cache, as it {why_caching_shows(context, operator)}"] if can_tell else []


def _why_a_value_may_change(context: PlanningContext, operator: Operator) -> str:
    """By what the pilot saw of its state, or else by its code."""
    assert operator.function
    if not (seen := context.profile[operator.id].keyed_state):
        what = operator.keyed and operator.function.batching.inexact_state
        return f"may keep {what} that Flink hands back changed, and no pilot has checked it" if what else ""
    if seen.unseen:
        return f"may make the state {seen.unseen!r}, which the pilot did not see (get it in open)"
    if seen.lossy:
        remedy = "use DOUBLE, and store float(...)"
        return f"may keep a value in {seen.lossy!r} that Flink hands back changed ({remedy})"
    return ""


def _may_evict(context: PlanningContext, operator: Operator) -> bool:
    seen, size = context.profile[operator.id].keyed_state, context.graph.as_written.cache_size
    return size > 0 and not (seen and MARGIN_ON_KEYS * seen.cache_entries <= size)
