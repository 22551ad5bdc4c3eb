"""From a job's facts to its plan. Nothing here needs Flink."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jax_model.analytical import AnalyticalModel
from jax_model.workload import Host
from pyflink_panda.explain import advice, units
from pyflink_panda.explain.plan import Plan, plan_of
from pyflink_panda.graph import JobGraph
from pyflink_panda.guard.limits import Facts
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.options.table import Options
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.solve.pose import must_be_modest, pose
from pyflink_panda.solve.problem import Outcome, Problem, outcome_of

Solver = Callable[[Sequence[Problem]], list[Outcome]]


def make_plan(facts: Facts, host: Host, solve: Solver) -> Plan:
    """Also solves without the limits that a user can lift, and with more slots, to tell what that brings."""
    limits = limits_of(facts)
    problem = pose(facts, limits, host)
    freer = pose(facts, [limit for limit in limits if not limit.lift], host)
    roomier = problem
    if facts.cluster and must_be_modest(facts) and not problem.goal.rate:
        every_slot = facts.options._replace(slots=facts.cluster.free_slots)
        roomier = pose(replace(facts, options=every_slot), limits, host)
    distinct = list(dict.fromkeys([problem, freer, roomier]))
    outcomes = dict(zip(distinct, solve(distinct), strict=True))
    plan = plan_of(facts, limits, problem, outcomes[problem])
    notes = (
        *advice.missed_goals(problem, plan),
        *advice.held_back(facts.graph, limits, problem, outcomes[problem], outcomes[freer]),
        *advice.more_slots(outcomes[problem], outcomes[roomier]),
        *advice.unmeasured(facts),
        *advice.hidden_udfs(facts.graph),
    )
    return replace(plan, notes=notes)


def plan_for_a_tiny_input(graph: JobGraph, options: Options, host: Host) -> Plan:
    """No change, with no pilot, network or solver."""
    facts = Facts(graph, assemble(graph, {}), options)
    problem = pose(facts, [], host)
    plan = plan_of(facts, [], problem, outcome_of(problem, AnalyticalModel(), graph.as_written))
    why = f"its input of {units.counted(graph.records or 0, 'record')} is too small to gain from tuning"
    return replace(
        plan, rows=tuple(replace(row, reason="the input is tiny") for row in plan.rows), left_alone=why
    )
