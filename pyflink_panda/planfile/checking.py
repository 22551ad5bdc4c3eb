"""Finds the saved plan of a job, and checks it against the job as it is now."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jax_model.workload import Layout
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator, equal_shares
from pyflink_panda.core.options import Options
from pyflink_panda.core.profile import OperatorProfile
from pyflink_panda.errors import TuningError
from pyflink_panda.guard.limits import Limit, breaks
from pyflink_panda.guard.order import OTHER_INTERLEAVING, interleaved_otherwise
from pyflink_panda.guard.overrides import causes_of
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.levers.table import LEVERS, SETTINGS
from pyflink_panda.levers.threads import unheeded_hints
from pyflink_panda.options.targets import with_hints
from pyflink_panda.planfile.given_options import code_of_the_job, with_given
from pyflink_panda.planfile.guesses import unmeasured_when_saved
from pyflink_panda.planfile.reading import read_plans
from pyflink_panda.planfile.schema import SavedJob, SavedOperator
from pyflink_panda.profile.assemble import unchecked

_LAPSED = "the hints and order that the plan was made with no longer count, since the job's code has changed"


@dataclass(frozen=True)
class AppliedPlan:
    """A saved plan that is safe for the job.

    `context` and its `limits` are what the guard checked it against, and `lines` are for the user.
    """

    context: PlanningContext
    limits: Sequence[Limit]
    layout: Layout
    lines: tuple[str, ...]
    held_vertices: tuple[str, ...] = ()


def saved_plan_for(
    path: Path, graph: LogicalGraph, options: Options, job_name: str | None, times_applied: Counter[int]
) -> AppliedPlan:
    """The job's plan from a file. Raises TuningError if there is none, or if the guard does not allow it.

    Of several plans that fit, a job takes the one with its name, and else they are taken in turn.
    `times_applied` counts how often each has been, by its place in the file.
    """
    job = _next_that_fits(path, graph, job_name, times_applied)
    lapsed = [_LAPSED] if job.given and job.given.code != code_of_the_job(graph) else []
    if job.given and not lapsed:
        options = with_given(options, job.given)
        graph = with_hints(graph, options)
    context = _context(graph, job, options)
    limits = [*limits_of(context), *unmeasured_when_saved(context, job, options)]
    layout = graph.as_written
    for lever in LEVERS:
        layout = lever.restored(layout, job.values, graph, limits)
    if objections := objections_to(context, limits, layout):
        causes, broken = "; ".join([*objections, *lapsed]), [x for x in limits if breaks(graph, layout, x)]
        raise TuningError(f"{path.name} is not safe for this job: {causes}. {_next_steps(broken)}")
    changes = ", ".join(change for lever in LEVERS for change in lever.changes(graph, layout))
    order = [f"the order is {OTHER_INTERLEAVING}"] if interleaved_otherwise(context, layout) else []
    warnings = (
        f"warning: {each}"
        for each in (*unheeded_hints(graph, limits, layout), *_warnings(graph, job), *lapsed)
    )
    return AppliedPlan(
        context,
        limits,
        layout,
        (f"applied {path.name}: {changes}", *order, *warnings),
        job.held_vertices or (),
    )


def objections_to(context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> list[str]:
    """Why the layout is not safe for the job, if it is not."""
    broken = [limit for limit in limits if breaks(context.graph, layout, limit)]
    of_levers = (objection for lever in LEVERS for objection in lever.objections(context, limits, layout))
    return list(dict.fromkeys([*causes_of(context.graph, broken), *of_levers]))


def _next_that_fits(
    path: Path, graph: LogicalGraph, job_name: str | None, times_applied: Counter[int]
) -> SavedJob:
    jobs = read_plans(path)
    if not jobs:
        raise TuningError(f"{path.name} holds no plan")
    by_preference = sorted(range(len(jobs)), key=lambda at: (jobs[at].name != job_name, times_applied[at]))
    at = next((at for at in by_preference if not _difference(graph, jobs[at])), None)
    if at is None:
        raise TuningError(f"{path.name} is for another graph: {_difference(graph, jobs[by_preference[0]])}")
    times_applied[at] += 1
    return jobs[at]


def _warnings(graph: LogicalGraph, job: SavedJob) -> Iterator[str]:
    differing = (
        x for x in SETTINGS if job.lever_values[x.saved_as] not in (None, x.amount_in(graph.as_written))
    )
    if locked := [f"{key}: {value}" for key, value in job.settings.items() if key in graph.locked]:
        yield f"the configuration is locked; put these into the platform's own settings: {', '.join(locked)}"
    if kept := sorted(x.key for x in differing if x.key in graph.configured - graph.locked):
        yield f"the job sets {' and '.join(kept)}, so the plan's value is not used"
    if edited := [each.name for each in _edited(graph, job)]:
        yield f"the code of {', '.join(edited)} has changed since the plan was made"


def _edited(graph: LogicalGraph, job: SavedJob) -> list[SavedOperator]:
    return [saved for saved in job.operators if saved.code not in (None, graph.code_of(saved.id))]


def _difference(graph: LogicalGraph, job: SavedJob) -> str | None:
    """The first difference between the job's graph and the saved one, in words, or None."""
    saved = {operator.id: operator for operator in job.operators}
    for operator in graph.shown:
        planned, inputs = saved.pop(operator.id, None), graph.wiring_of(operator.id)
        if planned is None:
            return f"it lacks {operator.name} ({operator.id})"
        if planned.name != operator.name:
            return f"{operator.id} is {operator.name}, and was {planned.name}"
        if planned.inputs not in (None, inputs):
            now, before = _listed(inputs), _listed(planned.inputs or ())
            return f"{operator.name} ({operator.id}) reads {now}, but read {before} when the plan was made"
    return next((f"the job no longer has {gone.name} ({gone.id})" for gone in saved.values()), None)


def _listed(inputs: Sequence[str]) -> str:
    return " and ".join(inputs) or "nothing"


def _context(graph: LogicalGraph, job: SavedJob, options: Options) -> PlanningContext:
    """Where Kafka was not asked, or did not answer, the saved partitions count."""
    saved = {operator.id: operator for operator in job.operators}
    operators = list(graph.operators)
    for operator in graph.sources:
        if operator.source and operator.source.lacks_remote_splits and (topic := saved[operator.id].splits):
            source = replace(operator.source, splits=equal_shares(topic[0]), readers=topic[1])
            operators[graph.position(operator.id)] = replace(operator, source=source)
    edited = {each.id for each in _edited(graph, job)}
    profile = {op.id: _findings(graph, op, saved, edited) for op in operators}
    # With the pilot off, the guard does not object to costs that were never measured.
    return PlanningContext(replace(graph, operators=tuple(operators)), profile, options._replace(pilot="off"))


def _findings(
    graph: LogicalGraph, operator: Operator, saved: Mapping[str, SavedOperator], edited: set[str]
) -> OperatorProfile:
    """What the pilot saw. Its all-clear lapses with an edit of the function, or of one that feeds it."""
    found = saved[operator.id].found if operator.id in saved else OperatorProfile(encodes=True)
    has_lapsed = any(graph.shown_as(x.id).id in edited for x in (operator, *graph.upstream_of(operator.id)))
    if has_lapsed and found.keyed_state and not (found.keyed_state.lossy or found.keyed_state.unseen):
        found = replace(found, keyed_state=None)
    is_checked = saved[graph.shown_as(operator.id).id].found.checked and not has_lapsed
    return found if is_checked else unchecked(found, operator)


def _next_steps(broken: Sequence[Limit]) -> str:
    """What the user can do about a plan that breaks these limits."""
    planning = "Make a new plan with --panda-dry-run --panda-save FILE"
    if not (broken and all(limit.override_flags for limit in broken)):
        return planning
    flags = " ".join(dict.fromkeys(flag for limit in broken for flag in limit.override_flags))
    return f"{planning}. To apply this one anyway, which can change the job's results, pass {flags}"
