"""Fits a saved plan to the parallelisms with which Flink's autoscaler redeploys its job."""

from dataclasses import replace

from jax_model.workload import Layout
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.apply.vertices import overrides_in, vertices_of
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.guard.autoscaler import Vertex, with_overrides, with_subtasks
from pyflink_panda.planfile.checking import AppliedPlan, objections_to


def rescaled(captured: Captured, plan: AppliedPlan) -> AppliedPlan:
    """The plan with the overrides for its vertices, as far as the guard allows."""
    if not (overrides := overrides_in(captured.configuration)):
        return plan
    graph, planned = plan.context.graph, plan.layout
    with applied(captured, planned) as generated:
        vertices = [each for each in vertices_of(captured, generated) if each.stages]
    asked = {
        each: overrides.get(each.id)
        or overrides.get(each.as_written or "")
        or planned.parallelism[each.stages[0]]
        for each in vertices
    }

    def is_safe(layout: Layout) -> bool:
        return not _objections(plan, layout)

    layout = with_overrides(graph, planned, plan.limits, asked, is_safe)
    # Chains that merged could never be scaled apart again.
    for head in (each.stages[0] for each in vertices):
        apart = replace(layout, new_chains=(*layout.new_chains, head))
        if _would_join_its_input(plan, layout, head) and is_safe(apart):
            layout = apart
    lines = (_told(plan, each, asked[each], layout) for each in vertices)
    return replace(plan, layout=layout, lines=(*plan.lines, *filter(None, lines)))


def _objections(plan: AppliedPlan, layout: Layout) -> list[str]:
    if any(layout.parallelism[at] == 1 for at in layout.fanned_out):  # It would be chained to its dealer.
        return ["an ordered fan-out keeps two subtasks"]
    return objections_to(plan.context, plan.limits, layout)


def _would_join_its_input(plan: AppliedPlan, layout: Layout, head: int) -> bool:
    graph = plan.context.graph
    inputs = [
        graph.position(x.upstream) for x in graph.inputs(graph.operators[head].id) if x.chainable or x.fusable
    ]
    was_apart = any(plan.layout.parallelism[at] != plan.layout.parallelism[head] for at in inputs)
    is_equal = any(layout.parallelism[at] == layout.parallelism[head] for at in inputs)
    return was_apart and is_equal and {head, *inputs}.isdisjoint(layout.fanned_out)


def _told(plan: AppliedPlan, vertex: Vertex, asked: int, layout: Layout) -> str:
    graph, first = plan.context.graph, vertex.stages[0]
    names = ", ".join(dict.fromkeys(graph.shown_as(graph.operators[at].id).name for at in vertex.stages))
    planned, taken = plan.layout.parallelism[first], layout.parallelism[first]
    if asked in (planned, taken):
        return f"by an override, {names} {planned} -> {taken}" if taken != planned else ""
    refused = with_subtasks(layout, vertex.stages, asked)
    cause = next(iter(_objections(plan, refused)), "it is tied to another vertex")
    return f"warning: the vertex of {names} runs at {taken}, not at the override's {asked}: {cause}"
