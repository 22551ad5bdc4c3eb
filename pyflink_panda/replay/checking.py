"""Finds the saved plan of a job, and holds it against the job as it is now."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jax_model.workload import Layout
from pyflink_panda.errors import TuningError
from pyflink_panda.explain import units
from pyflink_panda.graph import JobGraph
from pyflink_panda.guard.limits import Facts, breaks
from pyflink_panda.guard.rules import required_limits
from pyflink_panda.options.table import Options
from pyflink_panda.profile.values import OperatorProfile
from pyflink_panda.replay.reading import SavedJob, read_plans

_times_applied: Counter[tuple[Path, int]] = Counter()


@dataclass(frozen=True)
class Replay:
    layout: Layout
    lines: tuple[str, ...]


def replay(path: Path, graph: JobGraph, options: Options, job_name: str | None) -> Replay:
    """Of several plans that fit, a job takes the one with its name, and else they are taken in turn."""
    jobs = read_plans(path)
    if not jobs:
        raise TuningError(f"{path.name} holds no plan")
    by_preference = sorted(
        range(len(jobs)), key=lambda at: (jobs[at].name != job_name, _times_applied[path, at])
    )
    at = next((at for at in by_preference if not _difference(graph, jobs[at])), None)
    if at is None:
        raise TuningError(f"{path.name} is for another graph: {_difference(graph, jobs[by_preference[0]])}")
    _times_applied[path, at] += 1
    layout = _layout(graph, jobs[at])
    if objections := _objections(graph, jobs[at], layout, options):
        raise TuningError(f"{path.name} is not safe for this job: {'; '.join(objections)}")

    changes = [
        f"{saved.name} {graph[saved.id].parallelism} -> {saved.parallelism}"
        for saved in jobs[at].operators
        if saved.parallelism != graph[saved.id].parallelism
    ]
    resources = [units.counted(layout.slots, "slot"), f"{layout.workers} workers"]
    lines = [f"applied {path.name}: {', '.join([*changes, *resources])}"]
    if edited := [
        saved.name for saved in jobs[at].operators if saved.code not in (None, graph.code_of(saved.id))
    ]:
        lines.append(f"warning: the code of {', '.join(edited)} has changed since the plan was made")
    return Replay(layout, tuple(lines))


def _difference(graph: JobGraph, job: SavedJob) -> str | None:
    saved = {operator.id: operator for operator in job.operators}
    for operator in graph.shown:
        planned, inputs = saved.pop(operator.id, None), graph.wiring_of(operator.id)
        if planned is None:
            return f"it lacks {operator.name} ({operator.id})"
        if planned.name != operator.name:
            return f"{operator.id} is {operator.name}, and was {planned.name}"
        if planned.inputs not in (None, inputs):
            now, before = _listed(inputs), _listed(planned.inputs or ())
            return f"{operator.name} ({operator.id}) reads {now}, and read {before}"
    return next((f"the job no longer has {gone.name} ({gone.id})" for gone in saved.values()), None)


def _listed(inputs: Sequence[str]) -> str:
    return " and ".join(inputs) or "nothing"


def _layout(graph: JobGraph, job: SavedJob) -> Layout:
    """A helper goes with the operator that it serves, if it did as written."""
    planned = {operator.id: operator.parallelism for operator in job.operators}
    widths = tuple(
        planned[served.id] if served.parallelism == operator.parallelism else operator.parallelism
        for operator in graph.operators
        for served in [graph.shown_as(operator.id)]
    )
    return replace(graph.as_written, parallelism=widths, workers=job.workers or graph.workers)


def _objections(graph: JobGraph, job: SavedJob, layout: Layout, options: Options) -> list[str]:
    found = {operator.id: operator.found for operator in job.operators}
    profile = {
        operator.id: found.get(operator.id, OperatorProfile(encodes=True)) for operator in graph.operators
    }
    # With the pilot off, the guard does not object to costs that were never measured.
    limits = required_limits(Facts(graph, profile, options._replace(pilot="off")))
    broken = [limit for limit in limits if breaks(graph, layout, limit)]
    objections = list(
        dict.fromkeys(f"{graph.shown_as(limit.operator).name}: {limit.reason}" for limit in broken)
    )
    if broken and all(limit.lift for limit in broken):
        objections.append(
            "to vouch for it, add " + " ".join(dict.fromkeys(flag for x in broken for flag in x.lift))
        )
    if layout.workers not in graph.possible_workers:
        objections.append(f"its configuration rules out {layout.workers} workers")
    most_slots = min(filter(None, [options.slots, graph.slot_limit]), default=layout.slots)
    if layout.slots > max(most_slots, graph.as_written.slots):  # Pins may need those as written.
        objections.append(f"it takes {layout.slots} slots, and {most_slots} are allowed")
    return objections
