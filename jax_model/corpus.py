"""Measurements of real deployments: what was deployed and what was seen, one JSON object to a line."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from jax_model.workload import Cost, Host, Layout, Workload

_MOST_UNSTEADINESS = 1.35
_HELD_OUT_ONE_IN = 5


@dataclass(frozen=True)
class Paced:
    """Latency, counted from each record's scheduled arrival, at a steady source rate."""

    rate: float
    median_seconds: float
    p95_seconds: float
    samples: int


@dataclass(frozen=True)
class Point:
    """One setting of the functions' costs in a running deployment.

    `added_costs` come on top of those of the workload's stages. `throughput` is the total source rate at
    saturation, and `stage_rates` are the input rates counted then. `unsteadiness` is the factor by which
    the two halves of the window, or the costly stages, disagreed about the throughput.
    """

    added_costs: tuple[Cost, ...]
    host: Host
    throughput: float
    stage_rates: tuple[float | None, ...]
    unsteadiness: float
    paced: Paced | None


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True)
class Deployment:
    """`query` is the seed that generated the job. `workload` is what the pilot saw with no added costs."""

    format: Literal[1]
    query: int
    flink_version: str
    emulated: bool
    workload: Workload
    layout: Layout
    startup_seconds: float
    points: tuple[Point, ...]

    @property
    def held_out(self) -> bool:
        """Whether the query belongs to the test set, which nothing is trained or tuned on."""
        return self.query % _HELD_OUT_ONE_IN == 0

    def workload_at(self, point: Point) -> Workload:
        costs = zip(self.workload.stages, point.added_costs, strict=True)
        return replace(self.workload, stages=tuple(replace(s, cost=s.cost + added) for s, added in costs))


def steady_points(deployments: Iterable[Deployment]) -> list[tuple[Deployment, Point]]:
    return [
        (deployment, point)
        for deployment in deployments
        for point in deployment.points
        if point.unsteadiness <= _MOST_UNSTEADINESS and point.throughput > 0
    ]


_ADAPTER = TypeAdapter(Deployment)


def read_corpus(path: Path) -> list[Deployment]:
    deployments = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
        try:
            deployments += [_ADAPTER.validate_json(line)] if line.strip() else []
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ValueError(
                f"{path}, line {number}: {place + ': ' if place else ''}{first['msg']}"
            ) from None
    return deployments


def append_to_corpus(path: Path, deployment: Deployment) -> None:
    unterminated = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("ab") as file:
        file.write(b"\n" * unterminated + _ADAPTER.dump_json(deployment) + b"\n")
