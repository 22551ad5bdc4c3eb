"""From a job's facts to its plan. Nothing here needs Flink."""

from collections.abc import Callable
from dataclasses import replace

from jax_model.analytical import AnalyticalModel
from jax_model.workload import Host
from pyflink_panda.explain import advice, units
from pyflink_panda.explain.misses import missed_goals
from pyflink_panda.explain.plan import Gain, Plan, plan_of, steps_of
from pyflink_panda.graph import JobGraph
from pyflink_panda.guard.lifts import lifts_of
from pyflink_panda.guard.limits import Facts
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.options.table import Options
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.solve.answers import Answers, Questions, outcome_of
from pyflink_panda.solve.batching import paces_around
from pyflink_panda.solve.pose import pose
from pyflink_panda.solve.what_ifs import curve_of, what_ifs_of


def make_plan(
    facts: Facts, host: Host, solve: Callable[[Questions], Answers], with_curve: bool = False
) -> Plan:
    limits = limits_of(facts)
    problem = pose(facts, limits, host)
    what_ifs = what_ifs_of(facts, limits, host, problem)
    wants_report = facts.options.report is not None
    curve = curve_of(facts, limits, host, problem) if with_curve or wants_report else ()
    lifts = lifts_of(facts, limits) if wants_report else ()
    paces = paces_around(facts.graph.as_written) if wants_report else ()
    lifted = [(lift, pose(facts, lift.remaining, host)) for lift in lifts]
    others = (*curve, *(freer for _, freer in lifted))
    roomier = () if facts.cluster else (what_ifs.more_slots, what_ifs.more_memory)
    answers = solve(Questions(problem, what_ifs, others, paces, roomier))
    plan = plan_of(facts, limits, problem, answers[problem])
    notes = (
        *missed_goals(facts, limits, problem, what_ifs, answers),
        *advice.exceeded_hints(facts.graph, plan.layout),
        *advice.held_back(
            facts.graph, limits, problem, answers[problem], answers.get(what_ifs.without_the_guard)
        ),
        *advice.slow_barriers(answers[problem], answers.get(what_ifs.unaligned)),
        *(
            []
            if problem.goal.is_stated
            else advice.more_slots(answers[problem], answers[what_ifs.more_slots])
        ),
        *advice.unmeasured(facts),
        *advice.hidden_udfs(facts.graph),
    )
    return replace(
        plan,
        notes=notes,
        curve=steps_of(facts.graph, curve, answers),
        gains=tuple(Gain(lift.flags, lift.causes, answers[freer]) for lift, freer in lifted),
    )


def plan_for_a_tiny_input(graph: JobGraph, options: Options, host: Host) -> Plan:
    """No change, with no pilot, network or solver."""
    facts = Facts(graph, assemble(graph, {}), options)
    problem = pose(facts, [], host)
    plan = plan_of(facts, [], problem, outcome_of(problem, AnalyticalModel(), graph.as_written))
    why = f"its input of {units.counted(graph.records or 0, 'record')} is too small to gain from tuning"
    return replace(
        plan, rows=tuple(replace(row, reason="the input is tiny") for row in plan.rows), left_alone=why
    )
