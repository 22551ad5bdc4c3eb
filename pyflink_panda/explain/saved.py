"""Writes plans as JSON."""

import json
from pathlib import Path
from typing import Any

from pyflink_panda.explain.plan import Plan
from pyflink_panda.files import write_whole

_FORMAT = 1
_jobs_by_file: dict[Path, list[dict[str, Any]]] = {}


def save_plan(path: Path, job_name: str | None, plan: Plan) -> None:
    """The file holds every job that this script has saved to it, in the order of their submission."""
    jobs = _jobs_by_file.setdefault(path, [])
    jobs.append(_job(job_name, plan))
    write_whole(
        path, json.dumps({"format": _FORMAT, "jobs": jobs}, indent=2, allow_nan=False).encode() + b"\n"
    )


def _job(name: str | None, plan: Plan) -> dict[str, Any]:
    return {
        "name": name,
        "slots": plan.layout.slots,
        "workers": plan.layout.workers,
        "goal_met": plan.goal_met,
        "predicted": {
            "throughput": float(f"{plan.throughput:.4g}"),
            "latency_p95_ms": float(f"{plan.latency_seconds * 1000:.4g}"),
            "bottleneck": plan.bottleneck,
        },
        "operators": [
            {
                "id": row.id,
                "name": row.name,
                "parallelism": row.after,
                "parallelism_as_written": row.before,
                "basis": row.basis,
                "reason": row.reason,
            }
            for row in plan.rows
        ],
    }
