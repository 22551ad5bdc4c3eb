"""Says why a plan must not enlarge PyFlink's caches of keyed state, or its bundles."""

from collections.abc import Iterator

from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import Operator
from pyflink_panda.guard.aliasing import changes_to_cached_state
from pyflink_panda.guard.batches import objections_to_other_bundles
from pyflink_panda.guard.cached_state import why_caching_shows


def objections_to_other_caches(context: PlanningContext) -> Iterator[str]:
    """The caches are set for the whole job, so one function that could tell holds them for all."""
    graph = context.graph
    yield from changes_to_cached_state(graph)
    for operator in (each for each in graph.operators if each.function):
        if reason := _objection_of(context, operator):
            yield f"{graph.shown_as(operator.id).name} {reason}"


def objections_to_longer_bundles(context: PlanningContext) -> Iterator[str]:
    """A bundle's end writes state back, lets the watermark on, and makes a Python aggregate emit."""
    yield from objections_to_other_bundles(context)
    yield from objections_to_other_caches(context)
    for operator in context.graph.operators:
        if operator.function and operator.function.batching.follows_event_time and not operator.window:
            name = context.graph.shown_as(operator.id).name
            yield f"{name} goes by the watermark, which moves on only between bundles"


def has_evidence_on_all_state(context: PlanningContext) -> bool:
    """Whether the pilot saw each keyed Python function use its state, as a new plan needs to enlarge any."""
    keyed = (context.profile[op.id].keys for op in context.graph.operators if op.function and op.keyed)
    return all(keys and keys.state for keys in keyed)


def _objection_of(context: PlanningContext, operator: Operator) -> str:
    if operator.keyed and context.graph.batch:
        return "has keyed state, of which Flink's batch mode holds one key at a time"
    if operator.keyed and operator.relation:
        return "is a Python aggregate, which emits its results by bundles"
    return why_caching_shows(context, operator)
