"""Variants of a job's problem under other limits. Solving them tells what each limit costs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jax_model.workload import Host
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.goal import Goal
from pyflink_panda.core.problem import Problem
from pyflink_panda.guard.limits import Limit
from pyflink_panda.guard.overrides import own_limits, without
from pyflink_panda.levers.workers import MANAGED_WORKERS
from pyflink_panda.solve.answers import Answers
from pyflink_panda.solve.problem_building import build_problem, must_leave_slots_free

_MORE_SLOTS_FACTOR, _MOST_SLOTS = 8, 1024


class WhatIfs(NamedTuple):
    """The problem with one limit relaxed in each field. Where there is nothing to ask, it is unchanged.

    `unaligned` lets checkpoint barriers overtake records. `any_settings` ignores the job's own configuration,
    and `without_its_own_limits` its own parallelisms and hinted caps. `unlocked` may set the keys that a
    locked configuration keeps from it.
    """

    unaligned: Problem
    unlocked: Problem
    more_slots: Problem
    more_memory: Problem
    more_buffers: Problem
    any_settings: Problem
    without_its_own_limits: Problem


def what_ifs_of(context: PlanningContext, limits: Sequence[Limit], host: Host, problem: Problem) -> WhatIfs:
    unaligned = replace(problem, barrier_seconds=math.inf)
    unlocked = build_problem(_unlocked(context), limits, host) if context.graph.locked else problem
    if not problem.goal.is_stated:
        slots = context.cluster.free_slots if context.cluster and must_leave_slots_free(context) else 0
        return WhatIfs(unaligned, unlocked, build_problem(context, limits, host, slots), *[problem] * 4)
    return WhatIfs(
        unaligned=unaligned,
        unlocked=unlocked,
        more_slots=build_problem(
            context, limits, host, max(min(_MORE_SLOTS_FACTOR * problem.slots, _MOST_SLOTS), problem.slots)
        ),
        more_memory=replace(problem, usable_memory=math.inf),
        more_buffers=replace(problem, buffer_pools=()),
        any_settings=_with_any_settings(context, limits, host, problem),
        without_its_own_limits=build_problem(context, without(limits, own_limits(context, limits)), host),
    )


def _unlocked(context: PlanningContext) -> PlanningContext:
    graph = context.graph
    workers = None if MANAGED_WORKERS in graph.locked else graph.process_workers
    return replace(
        context, graph=replace(graph, configured=graph.configured - graph.locked, process_workers=workers)
    )


def _with_any_settings(
    context: PlanningContext, limits: Sequence[Limit], host: Host, problem: Problem
) -> Problem:
    """The problem if the job did not set the keys for which a lever has several candidates."""
    if not context.graph.configured - context.graph.locked:
        return problem
    unset = replace(context, graph=replace(context.graph, configured=context.graph.locked))
    freed = (choice for choice in build_problem(unset, limits, host).settings if len(choice.candidates) > 1)
    return replace(
        problem, settings=tuple({each.keys: each for each in (*problem.settings, *freed)}.values())
    )


def most_slots(context: PlanningContext, problem: Problem) -> int:
    """The slots that there are: the cluster's free ones, or the limit for a local job."""
    return context.cluster.free_slots if context.cluster else problem.slots


def curve_of(
    context: PlanningContext, limits: Sequence[Limit], host: Host, problem: Problem
) -> tuple[Problem, ...]:
    """The problems that ask for the highest throughput on 1, 2, 4 slots and so on, up to `most_slots`."""
    most = most_slots(context, problem)
    without_a_goal = replace(context, options=context.options._replace(rate=None, latency=None, slots=most))
    return tuple(
        replace(
            build_problem(without_a_goal, limits, host, slots),
            workload=problem.workload,  # The rates also say how the sources share the input.
            goal=Goal(utilization=problem.goal.utilization),
        )
        for slots in doublings_up_to(most)
    )


def doublings_up_to(most: int) -> list[int]:
    """The powers of two below `most`, and then `most`."""
    return [*(1 << doublings for doublings in range((most - 1).bit_length())), most]


def rising_points(curve: Sequence[Problem], answers: Answers) -> list[Problem]:
    """The points of a curve at which neither slots nor throughput fall, one for each number of slots."""
    kept: dict[int, Problem] = {}
    for problem in curve:
        slots, throughput = answers[problem].layout.slots, answers[problem].prediction.throughput
        if all(
            slots >= fewer and throughput >= answers[x].prediction.throughput for fewer, x in kept.items()
        ):
            kept[slots] = problem
    return list(kept.values())
