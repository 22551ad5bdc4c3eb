"""Turns the optimiser's answer into a plan, with a reason for each operator."""

from collections.abc import Iterable, Sequence

from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.core.guesses import Guesses
from pyflink_panda.core.outcome import Outcome
from pyflink_panda.core.plan import Forecast, Gain, Plan, Row, SlotsPoint
from pyflink_panda.core.problem import Problem
from pyflink_panda.core.profile import Basis
from pyflink_panda.explain.reasons import bottleneck_of, reason_for
from pyflink_panda.explain.state_access import state_access_of
from pyflink_panda.guard.flags import may_change_results
from pyflink_panda.guard.limits import Limit, parallelism_groups
from pyflink_panda.options.targets import stated_rate
from pyflink_panda.solve.answers import Answers
from pyflink_panda.solve.what_ifs import rising_points

_SHARE_THAT_IS_AS_GOOD = 0.95


def safest_first(gains: Iterable[Gain]) -> tuple[Gain, ...]:
    """Sorts gains so that flags which can change results come last.

    A set of flags is left out if a subset of it gains as much.
    """
    ordered = sorted(
        gains, key=lambda gain: (may_change_results(gain.flags), not gain.flags, len(gain.flags))
    )

    def is_needless(gain: Gain) -> bool:
        least = _SHARE_THAT_IS_AS_GOOD * gain.outcome.prediction.throughput
        fewer = (x.outcome for x in ordered if x.flags and set(x.flags) < set(gain.flags))
        return any(x.prediction.throughput >= least and x.goal_met >= gain.outcome.goal_met for x in fewer)

    return tuple(gain for gain in ordered if not is_needless(gain))


def plan_of(
    context: PlanningContext, limits: Sequence[Limit], problem: Problem, outcome: Outcome, guesses: Guesses
) -> Plan:
    """The plan for a solved problem, without its notes. With `guesses`, `outcome` must be the upper bound."""
    graph, prediction = context.graph, outcome.prediction
    group_of = {member: group for group in parallelism_groups(graph, limits) for member in group.members}
    rows, state_access = [], state_access_of(problem, outcome.layout)
    for at, operator in enumerate(graph.operators):
        if not operator.serves:
            stages = [graph.position(part.id) for part in graph.parts_of(operator.id)]
            load = float(prediction.demands[stages].sum(axis=0).max() * outcome.rate)
            rows.append(
                Row(
                    id=operator.id,
                    name=operator.name,
                    before=operator.parallelism,
                    after=outcome.layout.parallelism[at],
                    threads=outcome.layout.threads_of(at),
                    load=None if guesses else load,
                    basis=context.profile[operator.id].basis,
                    reason=reason_for(
                        operator,
                        context,
                        limits,
                        group_of[operator.id],
                        outcome,
                        operator in guesses.costs,
                        state_access.get(at, ""),
                    ),
                )
            )
    seconds = (
        problem.seconds(graph.as_written, outcome.as_written),
        problem.seconds(outcome.layout, prediction),
    )
    last_operators = (context.profile[op.id] for op in graph.operators if graph.is_terminal(op))
    has_lost_a_goal = context.options.latency and not problem.goal.latency
    forecast = Forecast(
        processes=prediction.processes,
        throughput=prediction.estimate,
        throughput_as_written=outcome.as_written.throughput,
        upper_bound=bool(guesses) or any(end.basis is Basis.ESTIMATED for end in last_operators),
        rate=outcome.rate,
        latency=None if guesses else outcome.latency,
        extrapolations=outcome.extrapolations,
        run_seconds=seconds if problem.goal.is_a_bounded_run and not guesses else None,
        bottleneck=None if guesses else bottleneck_of(graph, problem, outcome),
    )
    return Plan(
        context=context,
        rows=tuple(rows),
        layout=outcome.layout,
        forecast=forecast,
        goal_met=outcome.goal_met and outcome.layout.slots <= problem.slots and not has_lost_a_goal,
        guesses=guesses,
        problem=problem,
        outcome=outcome,
        sized_for_its_input=bool(problem.goal.rate) and not stated_rate(context),
    )


def curve_points(
    graph: LogicalGraph, curve: Sequence[Problem], answers: Answers, guesses: Guesses
) -> tuple[SlotsPoint, ...]:
    """The curve of throughput against slots, without the points at which more slots add too little."""
    return tuple(
        SlotsPoint(
            slots=outcome.layout.slots,
            throughput=outcome.prediction.estimate,
            bottleneck=None if guesses else bottleneck_of(graph, problem, outcome),
            latency=None if guesses else outcome.latency,
        )
        for problem in rising_points(curve, answers)
        for outcome in [answers[problem]]
    )
