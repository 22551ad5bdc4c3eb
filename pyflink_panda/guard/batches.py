"""Keeps the batches of a pandas UDF as written, if a row's result may depend on the rows beside it."""

from collections.abc import Iterator

from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import Operator
from pyflink_panda.core.traits import LAST_DIGITS, OTHER_ROWS
from pyflink_panda.guard.aliasing import changes_to_cached_state
from pyflink_panda.guard.functions import state_of, vouching_stateless
from pyflink_panda.guard.limits import Limit, Pin
from pyflink_panda.guard.sharing import why_it_needs_one_thread


def batch_dependents(context: PlanningContext) -> list[Operator]:
    """The operators whose results may change with the bounds of their batches. A bundle's end is one."""
    return [op for op in context.graph.operators if {OTHER_ROWS, LAST_DIGITS} & set(state_of(context, op))]


def rows_into_batches(context: PlanningContext) -> Iterator[Limit]:
    """Pins all that feeds such an operator, since its parallelism decides which rows meet in a batch."""
    graph = context.graph
    for dependent in batch_dependents(context):
        reason = f"decides which rows share a batch of {graph.shown_as(dependent.id).name}"
        for operator in graph.upstream_of(dependent.id):
            yield Pin(operator.id, reason, vouching_stateless(context, dependent))


def objections_to_other_bundles(context: PlanningContext) -> Iterator[str]:
    """Says why a plan must not change the size or the time of bundles."""
    if reason := why_it_needs_one_thread(context.graph):
        yield reason
    yield from changes_to_cached_state(context.graph)
    for dependent in batch_dependents(context):
        name = context.graph.shown_as(dependent.id).name
        yield f"it changes the batches of {name}, whose results may depend on {OTHER_ROWS}"
