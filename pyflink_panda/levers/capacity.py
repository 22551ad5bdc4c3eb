"""The lever that raises the capacity of async functions: how many calls each subtask has under way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax_model.workload import Layout
from pyflink_panda.core import units
from pyflink_panda.core.concurrency import MOST_THREADS
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.problem import Candidate, Problem, SettingChoice
from pyflink_panda.guard.limits import Limit
from pyflink_panda.guard.services import calls_a_service
from pyflink_panda.levers.lever import Lever, SavedField, SavedValues
from pyflink_panda.levers.threads import caps_on_copies, why_no_overlap
from pyflink_panda.options import quantities

_FLINKS_DEFAULT = 100
# A busy server drops a connection now and then, too seldom for a pilot to see. TCP retries after 1 s and 3 s.
_ROOMY_TIMEOUT_SECONDS = 5


class CapacityLever(Lever):
    """Doubles the capacities together, each up to its own limit. `flink.apply.layout` applies them.

    Calls are not copies, but the limits on threads hold for them too: they are about calls that overlap.
    """

    operator_fields = (SavedField("capacity", quantities.thread_count),)

    def offer(self, problem: Problem, context: PlanningContext, limits: Sequence[Limit]) -> Problem:
        graph = context.graph
        most = {
            at: _most_capacity(context, limits, op) for at, op in enumerate(graph.operators) if op.async_calls
        }
        steps = []
        for doublings in range(MOST_THREADS.bit_length()):
            raised = ((at, min(_as_written(graph, at) << doublings, most[at])) for at in most)
            steps.append(
                tuple((at, capacity) for at, capacity in raised if capacity > _as_written(graph, at))
            )
        candidates = tuple(Candidate((("capacities", step),)) for step in dict.fromkeys(steps))
        if len(candidates) == 1:
            return problem
        return replace(problem, settings=(*problem.settings, SettingChoice((), candidates)))

    def operator_values(self, graph: LogicalGraph, layout: Layout, at: int) -> Mapping[str, Any]:
        capacities = dict(layout.capacities)
        return {"capacity": capacities[at]} if at in capacities else {}

    def restored(
        self, layout: Layout, saved: SavedValues, graph: LogicalGraph, limits: Sequence[Limit]
    ) -> Layout:
        given = ((graph.position(at), values["capacity"]) for at, values in saved.operators.items())
        return replace(layout, capacities=tuple(sorted((at, capacity) for at, capacity in given if capacity)))

    def objections(self, context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> Iterator[str]:
        for at, capacity in layout.capacities:
            operator = context.graph.operators[at]
            caps = [
                cap for cap in caps_on_copies(limits, operator) if capacity * operator.parallelism > cap.most
            ]
            if not operator.async_calls:
                yield f"{operator.name}: only an async function has a capacity"
            elif reason := why_the_capacity_stays(limits, operator) or next((cap.reason for cap in caps), ""):
                yield f"{operator.name}: {reason}"

    def changes(self, graph: LogicalGraph, layout: Layout) -> Iterator[str]:
        for at, capacity in layout.capacities:
            yield f"{graph.operators[at].name} with a capacity of {capacity}"

    def remarks(self, graph: LogicalGraph, layout: Layout, at: int) -> Iterator[str]:
        if graph.operators[at].async_calls:
            raised = "".join(f" -> {capacity}" for stage, capacity in layout.capacities if stage == at)
            yield f"capacity {_as_written(graph, at)}{raised}"


def lacks_only_the_services_limit(
    context: PlanningContext, limits: Sequence[Limit], operator: Operator
) -> bool:
    """Whether an async function keeps its capacity just because nothing says what its service can take."""
    is_told = context.profile[operator.id].service or operator.hints.max_parallelism or operator.hints.threads
    return calls_a_service(context, operator) and not (is_told or why_the_capacity_stays(limits, operator))


def _as_written(graph: LogicalGraph, at: int) -> int:
    calls = graph.operators[at].async_calls
    return calls.capacity if calls else 1


def why_the_capacity_stays(limits: Sequence[Limit], operator: Operator) -> str:
    """The reason why an async function may not have more calls under way, or an empty text."""
    calls = operator.async_calls
    if operator.relation:
        return "PyFlink mixes up the arguments of an async UDF's calls"
    if calls and calls.capacity == 1 and not (calls.is_ordered or operator.hints.unordered):
        return "one call at a time keeps its results in order"
    is_told = operator.hints.max_parallelism or operator.hints.threads
    if calls and calls.timeout_seconds < _ROOMY_TIMEOUT_SECONDS and not is_told:
        return (
            f"with more under way, a call could pass its time-out of {units.duration(calls.timeout_seconds)}"
        )
    return why_no_overlap(limits, operator)


def _most_capacity(context: PlanningContext, limits: Sequence[Limit], operator: Operator) -> int:
    """A job's capacity may be its way to spare a service. So to raise it takes a hint or a measurement."""
    if why_the_capacity_stays(limits, operator) or lacks_only_the_services_limit(context, limits, operator):
        return 1
    service, hints = context.profile[operator.id].service, operator.hints
    at_once = hints.max_parallelism or (
        service.calls_at_once if service else _FLINKS_DEFAULT * operator.parallelism
    )
    wanted = hints.threads * operator.parallelism if hints.threads else at_once
    return min([wanted, *(cap.most for cap in caps_on_copies(limits, operator))]) // operator.parallelism
