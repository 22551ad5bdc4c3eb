"""Reads from a saved plan what its deployment must provide."""

import json
import os
from pathlib import Path

from pyflink_panda.cluster.deployments.needs import DeploymentNeeds
from pyflink_panda.planfile.reading import read_plans
from pyflink_panda.planfile.schema import SavedJob


def needs_of(path: Path, seen_from: Path, with_settings: bool) -> DeploymentNeeds:
    """Raises ValueError for a plan that cannot be exported. Its path is made relative to `seen_from`."""
    if len(jobs := read_plans(path)) != 1:
        raise ValueError(f"{path} holds the plans of {len(jobs)} jobs, and a deployment takes one")
    if not (size := jobs[0].task_manager):
        raise ValueError(f"{path} does not say what task managers it is for; make the plan again")
    return DeploymentNeeds(
        slots=_slots(jobs[0]),
        size=size,
        settings=jobs[0].settings if with_settings else {},
        held_vertices=jobs[0].held_vertices,
        path=Path(os.path.relpath(path, seen_from)),
        text=json.dumps(json.loads(path.read_bytes()), indent=2) + "\n",
    )


def _slots(job: SavedJob) -> int:
    """The slots that the file states, or more if an operator's parallelism was raised by hand."""
    return int(max(job.slots or 1, *(each.lever_values["parallelism"] for each in job.operators)))
