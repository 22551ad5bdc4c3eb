"""Says what a keyed function spends on its state, and why a plan left its caches or bundles alone."""

from collections.abc import Iterator

from jax_model.analytical.model import AnalyticalModel
from jax_model.workload import Layout
from pyflink_panda.core import units
from pyflink_panda.core.plan import Note, Plan
from pyflink_panda.core.problem import Problem
from pyflink_panda.explain.advice import note
from pyflink_panda.guard.caching import objections_to_longer_bundles
from pyflink_panda.levers.bundle_size import BUNDLE_SIZE
from pyflink_panda.levers.state_caches import STATE_CACHE

_LEAST_SECONDS = 30e-6


def state_access_of(problem: Problem, layout: Layout) -> dict[int, str]:
    """By stage, a phrase for the state access that is a good part of its time, in the plan or as written."""
    model, workload, phrases = AnalyticalModel(), problem.workload, {}
    planned, written = (
        model.state_access(workload, x, problem.hardware) for x in (layout, problem.as_written)
    )
    for at, stage in enumerate(workload.stages):
        if max(planned.seconds[at], written.seconds[at]) >= max(stage.cost.wall_seconds / 2, _LEAST_SECONDS):
            now, before = ((units.duration(x.seconds[at]), f"{x.hits[at]:.0%}") for x in (planned, written))
            as_written = "" if now == before else f" (as written: {', '.join(before)})"
            phrases[at] = f"{now[0]} a record in state access, at a hit rate of {now[1]}{as_written}"
    return phrases


def is_mostly_state_access(problem: Problem, layout: Layout, at: int) -> bool:
    seconds = AnalyticalModel().state_access(problem.workload, layout, problem.hardware).seconds[at]
    return bool(seconds >= max(problem.workload.stages[at].cost.wall_seconds, _LEAST_SECONDS))


def held_caches(plan: Plan) -> Iterator[Note]:
    """A note if state access limits the job, and what would relieve it is the job's own or is not safe."""
    problem, layout, graph = plan.problem, plan.layout, plan.context.graph
    if plan.guesses or not is_mostly_state_access(problem, layout, plan.outcome.prediction.bottleneck[1]):
        return
    own = [
        f"the job sets {each.key}"
        for each in (STATE_CACHE, BUNDLE_SIZE)
        if each.key in graph.configured - graph.locked
    ]
    causes = list(dict.fromkeys([*objections_to_longer_bundles(plan.context), *own]))
    if causes:
        yield note(
            "State access limits the job, but its caches or bundles may not be enlarged:",
            *(f"  {cause}" for cause in causes),
        )
