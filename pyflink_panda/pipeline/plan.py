"""Makes the plan for a profiled job: asks the guard, poses the problems, and explains the answers.

Nothing here needs Flink.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from jax_model.analytical.model import AnalyticalModel
from jax_model.workload import Host
from pyflink_panda.core import units
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.core.options import Options
from pyflink_panda.core.plan import Gain, Note, Plan
from pyflink_panda.core.problem import Problem
from pyflink_panda.explain import advice
from pyflink_panda.explain.guesses import guesses_in
from pyflink_panda.explain.in_order import calls_at_the_capacity, calls_at_the_default_cap, unheeded_threads
from pyflink_panda.explain.locked import locked_settings
from pyflink_panda.explain.misses import missed_goals
from pyflink_panda.explain.plan_building import curve_points, plan_of, safest_first
from pyflink_panda.explain.state_access import held_caches
from pyflink_panda.explain.unmeasured import unmeasured
from pyflink_panda.explain.workers import kept_workers
from pyflink_panda.guard.flags import may_change_results
from pyflink_panda.guard.limits import Limit
from pyflink_panda.guard.overrides import Override, OverrideFinder
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.levers.flush_intervals import flush_intervals_around
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.solve.answers import Answers, Questions, outcome_of
from pyflink_panda.solve.fewest_flags import fewest_flags
from pyflink_panda.solve.problem_building import build_problem
from pyflink_panda.solve.what_ifs import WhatIfs, curve_of, what_ifs_of


def make_plan(
    context: PlanningContext, host: Host, solve: Callable[[Questions], Answers], with_curve: bool = False
) -> Plan:
    """The plan for a job, with its notes.

    `solve` gets all problems at once: the job's own, those that the notes compare it with, and the curve's.
    """
    limits = limits_of(context)
    problem = build_problem(context, limits, host)
    guesses, overrides = guesses_in(context, host), OverrideFinder(context, limits)
    what_ifs = what_ifs_of(context, limits, host, problem)
    wants_report = context.options.report is not None
    curve = curve_of(context, limits, host, problem) if with_curve or wants_report else ()
    advised = fewest_flags(
        overrides, limits, lambda remaining: guesses.at_best(build_problem(context, remaining, host))
    )
    reported = [*overrides.one_by_one(), *advised] if wants_report else []
    under = {override: build_problem(context, override.remaining, host) for override in (*reported, *advised)}
    questions = Questions(
        problem,
        what_ifs=(*(under[override] for override in advised), *what_ifs),
        others=(*curve, *(under[override] for override in reported)),
        flush_intervals=flush_intervals_around(context.graph.as_written)
        if wants_report and not guesses
        else (),
        roomier=() if context.cluster else (what_ifs.more_slots, what_ifs.more_memory),
    )
    answers = {asked: guesses.bound(asked, outcome) for asked, outcome in solve(questions).items()}
    plan = plan_of(context, limits, problem, answers[problem], guesses)
    gains = (
        Gain(override.flags, override.causes, answers[under[override]])
        for override in dict.fromkeys(reported)
    )
    return replace(
        plan,
        notes=tuple(
            _notes(plan, limits, what_ifs, {override: under[override] for override in advised}, answers)
        ),
        curve=curve_points(context.graph, curve, answers, guesses),
        gains=safest_first(gains) if plan.tells_throughput else (),
    )


def _notes(
    plan: Plan, limits: Sequence[Limit], what_ifs: WhatIfs, advised: dict[Override, Problem], answers: Answers
) -> Iterator[Note]:
    """The plan's notes, with the flags that can change results last.

    No gain is shown if only a guessed cost limits the job.
    """
    context, problem, planned, is_upper_bound = plan.context, plan.problem, plan.outcome, bool(plan.guesses)
    tells_gains = plan.tells_throughput
    overridden = [
        (override, answers[freer]) for override, freer in advised.items() if tells_gains and freer in answers
    ]
    offers = list(advice.override_offers(context.graph, limits, problem, planned, overridden, is_upper_bound))
    yield from missed_goals(context, limits, problem, what_ifs, answers, plan.guesses)
    yield from locked_settings(plan, answers.get(what_ifs.unlocked, planned))
    yield from advice.exceeded_hints(context.graph, plan.layout)
    yield from unheeded_threads(context.graph, limits, plan.layout)
    yield from calls_at_the_default_cap(plan)
    yield from calls_at_the_capacity(plan, limits)
    yield from (note for override, note in offers if not may_change_results(override.flags))
    if tells_gains:
        yield from advice.checkpoint_timeouts(planned, answers.get(what_ifs.unaligned), is_upper_bound)
    if tells_gains and not problem.goal.is_stated:
        yield from advice.more_slots(planned, answers[what_ifs.more_slots], is_upper_bound)
    yield from held_caches(plan)
    yield from advice.hidden_udfs(context.graph)
    yield from kept_workers(context, limits)
    yield from unmeasured(context, plan.guesses)
    yield from (note for override, note in offers if may_change_results(override.flags))


def plan_for_a_tiny_input(graph: LogicalGraph, options: Options, host: Host) -> Plan:
    """A plan that leaves the job as written. It runs no pilot, neural network or solver."""
    context = PlanningContext(graph, assemble(graph, {}), options)
    problem, guesses = build_problem(context, [], host), guesses_in(context, host)
    outcome = guesses.bound(problem, outcome_of(problem, AnalyticalModel(), graph.as_written))
    plan = plan_of(context, [], problem, outcome, guesses)
    why = f"its input of {units.counted(graph.records or 0, 'record')} is too small to gain from tuning"
    return replace(
        plan, rows=tuple(replace(row, reason="the input is tiny") for row in plan.rows), left_alone=why
    )
