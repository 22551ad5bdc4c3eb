"""What stands between the job and a better plan, and what the user can do about it."""

from collections.abc import Iterator, Sequence

from jax_model.workload import Kind
from pyflink_panda.explain import units
from pyflink_panda.explain.plan import Plan
from pyflink_panda.graph import JobGraph, Origin
from pyflink_panda.guard.functions import guessed_functions
from pyflink_panda.guard.limits import Facts, Limit, breaks, hint_flag
from pyflink_panda.solve.problem import Outcome, Problem

Note = tuple[str, ...]

_GAIN_WORTH_TELLING = 1.15


def missed_goals(problem: Problem, plan: Plan) -> Iterator[Note]:
    goal = problem.goal
    if goal.rate and not plan.goal_met:
        yield (
            f"Warning: {units.rate(goal.rate)} is out of reach at {goal.utilization:.0%} utilization. "
            f"This is the closest plan, limited by {plan.bottleneck}.",
        )
    if plan.layout.slots > problem.slots:
        yield (f"Warning: what must stay as written needs {plan.layout.slots} slots, not {problem.slots}.",)


def unmeasured(facts: Facts) -> Iterator[Note]:
    graph = facts.graph
    for operator in guessed_functions(facts) if facts.options.pilot != "off" else ():
        lines = [
            f"{operator.name} was not measured: {facts.profile[operator.id].unmeasured_because}.",
            f"  To state its cost: {hint_flag(graph, operator.id, 'wait=20ms')}, or .cost= if it computes",
        ]
        if facts.profile[operator.id].would_act and not graph.is_terminal(operator):
            lines.append(f"  To let it act during the pilot: {hint_flag(graph, operator.id, 'pilot=live')}")
        for source in graph.upstream_of(operator.id):
            if source.source and source.source.origin is Origin.EXTERNAL and not source.source.sample:
                lines.append(f"  To measure it on records of yours: --panda-sample {source.id}=FILE")
        yield tuple(lines)


def held_back(
    graph: JobGraph, limits: Sequence[Limit], problem: Problem, planned: Outcome, free: Outcome
) -> Iterator[Note]:
    """`free` is the outcome without any of the limits that a user can lift."""
    gain = problem.seconds(planned.layout, planned.prediction) / problem.seconds(free.layout, free.prediction)
    satisfied = problem.goal.rate and problem.goal.is_met(1 / planned.prediction.throughput)
    binding = [limit for limit in limits if limit.lift and breaks(graph, free.layout, limit)]
    if binding and gain >= _GAIN_WORTH_TELLING and not satisfied:
        causes = dict.fromkeys(
            f"  {graph.shown_as(limit.operator).name}: {limit.reason}" for limit in binding
        )
        flags = " ".join(dict.fromkeys(flag for limit in binding for flag in limit.lift))
        heading = f"Without these limits the job would be {gain:.1f} times as fast:"
        yield (heading, *causes, f"  If its results do not depend on them: {flags}")


def state_at_risk(graph: JobGraph) -> Iterator[str]:
    """PyFlink's rolling reduce names its state with a random UUID each time that it opens."""
    rolling = [operator.name for operator in graph.operators if operator.kind is Kind.REDUCE]
    if rolling and graph.checkpointed:
        yield (
            f"warning: {', '.join(rolling)}: PyFlink's rolling reduce, sum, min and max lose their state on "
            "any restart, with or without PANDA; a KeyedProcessFunction with named state does not"
        )
