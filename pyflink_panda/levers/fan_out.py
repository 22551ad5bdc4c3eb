"""The lever that spreads a function over subtasks, and restores the order of the records behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax_model.workload import Layout, Workload
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.problem import Choice, Problem
from pyflink_panda.guard.limits import (
    Cap,
    Concern,
    Limit,
    NoFanOut,
    ParallelismGroup,
    Pin,
    Tie,
    parallelism_groups,
)
from pyflink_panda.levers.lever import Lever, SavedField, SavedValues
from pyflink_panda.levers.threads import threads_suffice
from pyflink_panda.options import quantities

LEAST_FANNED_SECONDS = 20e-6  # Twice what PyFlink itself spends on a small record.
_SECONDS_FOR_A_BYTE = 2e-9  # Dealing and merging are not spread, and copy each byte of a record.


class FanOutLever(Lever):
    """Frees the costly functions that only their order holds at one subtask. `flink.apply` fans them out.

    A function for which threads suffice is left to them, since they take no slot and no further operator.
    The lever splits the problem's `choices`, so it must come right after `ParallelismLever`.
    """

    operator_fields = (SavedField("ordered_fan_out", quantities.switch),)

    def offer(self, problem: Problem, context: PlanningContext, limits: Sequence[Limit]) -> Problem:
        graph = context.graph
        groups = _fannable_groups(graph, limits)
        free = {member for group in groups for member in group.members}
        costly = {
            each
            for each in free
            if outweighs_a_fan_out(problem.workload, graph.position(each))
            and not threads_suffice(context, limits, graph[each], bool(problem.goal.rate))
        }
        offered = _with_fusable_neighbours(graph, costly, free)
        own = [
            Choice(
                tuple(map(graph.position, group.members)), 1, min(group.most or problem.slots, problem.slots)
            )
            for group in groups
            if not offered.isdisjoint(group.members)
        ]
        fannable = {at for choice in own for at in choice.stages}
        rest = (
            replace(choice, stages=tuple(at for at in choice.stages if at not in fannable))
            for choice in problem.choices
        )
        choices = sorted((each for each in (*rest, *own) if each.stages), key=lambda each: each.stages[0])
        return replace(problem, choices=tuple(choices), fannable=tuple(sorted(fannable))) if own else problem

    def operator_values(self, graph: LogicalGraph, layout: Layout, at: int) -> Mapping[str, Any]:
        return {"ordered_fan_out": True} if at in layout.fanned_out else {}

    def restored(
        self, layout: Layout, saved: SavedValues, graph: LogicalGraph, limits: Sequence[Limit]
    ) -> Layout:
        """The layout with the saved fan-outs, whose helpers stay at 1.

        A function that the plan only widens is fanned out too, if this job must keep its order.
        """
        needed = {member for group in _fannable_groups(graph, limits) for member in group.members}
        fanned = {
            operator_id
            for operator_id, values in saved.operators.items()
            if (values["ordered_fan_out"] or operator_id in needed)
            and layout.parallelism[graph.position(operator_id)] > 1
        }
        parallelism = tuple(
            1 if operator.serves in fanned and graph.goes_with_its_owner(operator) else planned
            for operator, planned in zip(graph.operators, layout.parallelism, strict=True)
        )
        return replace(layout, parallelism=parallelism, fanned_out=tuple(sorted(map(graph.position, fanned))))

    def objections(self, context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> Iterator[str]:
        for operator in (context.graph.operators[at] for at in layout.fanned_out):
            if not operator.function:
                yield f"{operator.name}: only a Python function can be fanned out"

    def changes(self, graph: LogicalGraph, layout: Layout) -> Iterator[str]:
        if names := [graph.operators[at].name for at in layout.fanned_out]:
            yield f"{' and '.join(names)} fanned out in order"

    def remarks(self, graph: LogicalGraph, layout: Layout, at: int) -> Iterator[str]:
        if at in layout.fanned_out:
            yield "fanned out, and put back in order"


def outweighs_a_fan_out(workload: Workload, at: int) -> bool:
    """Whether a stage takes longer for a record than it takes to send that away, and its results back."""
    moving = LEAST_FANNED_SECONDS + _SECONDS_FOR_A_BYTE * workload.bytes_in_and_out(at)
    return workload.stages[at].cost.wall_seconds >= moving


def why_not_fanned_out(graph: LogicalGraph, limits: Sequence[Limit], operator: Operator) -> str:
    """The reason of the first limit that forbids the operator a fan-out, or an empty text.

    A tie does so if the operator at its other end cannot be fanned out too.
    """
    own = [x for x in limits if isinstance(x, NoFanOut) and x.operator == operator.id]
    ties = [x for x in _binding(limits) if isinstance(x, Tie) and operator.id in (x.operator, x.other)]
    if ties and any(operator.id in group.members for group in _fannable_groups(graph, limits)):
        return ""
    return next((limit.reason for limit in own or ties), "")


def _binding(limits: Sequence[Limit]) -> list[Pin | Cap | Tie]:
    """The limits on parallelism that count a fanned-out function's real subtasks."""
    return [x for x in limits if isinstance(x, Pin | Cap | Tie) and x.concern is not Concern.ROUTES]


def _fannable_groups(graph: LogicalGraph, limits: Sequence[Limit]) -> list[ParallelismGroup]:
    """The functions that are held at one subtask, but not by the limits that a fan-out must keep too."""
    held = {
        member for group in parallelism_groups(graph, limits) if group.most == 1 for member in group.members
    }
    held -= {limit.operator for limit in limits if isinstance(limit, NoFanOut)}
    return [
        group
        for group in parallelism_groups(graph, _binding(limits))
        if group.most != 1
        and all(
            member in held and graph[member].function and not graph[member].serves for member in group.members
        )
    ]


def _with_fusable_neighbours(graph: LogicalGraph, costly: set[str], free: set[str]) -> set[str]:
    """The costly functions, and the free ones that could go with them and so stay fused."""
    edges = [edge for edge in graph.edges if edge.fusable and {edge.upstream, edge.downstream} <= free]
    found = set(costly)
    for edge in (*edges, *reversed(edges)):
        if not found.isdisjoint((edge.upstream, edge.downstream)):
            found |= {edge.upstream, edge.downstream}
    return found
