"""Records which threads and ordered fan-outs a job may have, and offers them once its costs are known."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from jax_model.workload import Cost, Host, Workload
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.goal import Goal
from pyflink_panda.core.problem import Choice, Problem, ThreadChoice
from pyflink_panda.guard.limits import Limit, parallelism_groups
from pyflink_panda.levers.fan_out import FanOutLever, outweighs_a_fan_out
from pyflink_panda.levers.threads import ThreadsLever, gains_from_threads
from pyflink_panda.live.manifest import ParallelismBound, ScalingInOrder, ThreadBound

_A_LONG_WAIT = Cost(wall_seconds=1)  # Both levers are offered to a function of this cost.
_NO_LIMIT = sys.maxsize


def allowed_at_any_cost(
    context: PlanningContext, limits: Sequence[Limit], workload: Workload, rate: float | None
) -> ScalingInOrder:
    """What the two levers could offer a job whose costs will be learnt only as it runs.

    `rate` is the one that the job was planned for, if any. As in a new plan, a function whose profile shows
    that threads suffice gets no fan-out.
    """
    graph = context.graph
    problem = Problem(
        workload=replace(
            workload, stages=tuple(replace(each, cost=_A_LONG_WAIT) for each in workload.stages)
        ),
        hardware=Host(cores=1, memory_bytes=0, speed=1),  # It limits nothing that only waits.
        as_written=graph.as_written,
        choices=tuple(
            Choice(tuple(map(graph.position, group.members)), group.least, group.most or _NO_LIMIT)
            for group in parallelism_groups(graph, limits)
        ),
        workers=(),
        slots=_NO_LIMIT,
        goal=Goal(rate),
    )
    for lever in (FanOutLever(), ThreadsLever()):
        problem = lever.offer(problem, context, limits)
    return ScalingInOrder(
        bounds=tuple(ParallelismBound(x.stages, x.least, _limit(x.most)) for x in problem.choices),
        fannable=problem.fannable,
        threads=tuple(ThreadBound(x.stage, x.counts, _limit(x.most_copies)) for x in problem.threads),
    )


def thread_choices(allowed: ScalingInOrder, workload: Workload) -> tuple[ThreadChoice, ...]:
    """The choices of the functions that would gain from threads at these costs, or whose hint sets them."""
    return tuple(
        ThreadChoice(each.stage, each.counts, each.most_copies or _NO_LIMIT)
        for each in allowed.threads
        if each.counts[0] > 1 or gains_from_threads(workload.stages[each.stage].cost)
    )


def worth_fanning_out(allowed: ScalingInOrder, workload: Workload) -> tuple[int, ...]:
    """The fannable stages that are costly enough, with those that are fused or tied to one."""
    free = set(allowed.fannable)
    found = {at for at in free if outweighs_a_fan_out(workload, at)}
    fused = [{link.upstream, link.downstream} for link in workload.links if link.fusable]
    for together in (*fused, *reversed(fused), *(set(each.stages) for each in allowed.bounds)):
        if together <= free and not found.isdisjoint(together):
            found |= together
    return tuple(sorted(found))


def _limit(most: int) -> int | None:
    return None if most == _NO_LIMIT else most
