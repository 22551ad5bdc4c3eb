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
from pyflink_panda.solve.pose import pose
from pyflink_panda.solve.problem import Outcome, Problem, outcome_of

Solver = Callable[[Sequence[Problem]], list[Outcome]]


def make_plan(facts: Facts, host: Host, solve: Solver) -> Plan:
    """Also solves without the limits that a user can lift, to tell what they cost."""
    limits = limits_of(facts)
    problem, freer = (
        pose(facts, limits, host),
        pose(facts, [limit for limit in limits if not limit.lift], host),
    )
    outcomes = solve(list(dict.fromkeys([problem, freer])))
    plan = plan_of(facts, limits, problem, outcomes[0])
    notes = (
        *advice.missed_goals(problem, plan),
        *advice.held_back(facts.graph, limits, problem, outcomes[0], outcomes[-1]),
        *advice.unmeasured(facts),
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
