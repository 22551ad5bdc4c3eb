"""Turns a corpus into what a model is asked, and the answers that were measured."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jax_model.analytical.engine import slowness
from jax_model.key_classes import class_table
from jax_model.layout_batch import LayoutBatch, layout_batch_of, stacked
from jax_model.placement import Array, place
from jax_model.training.corpus import (
    Deployment,
    Measurement,
    Usage,
    had_no_foreign_load,
    is_steady,
    scaled_in_order,
    workload_at,
)
from jax_model.workload import Host, Kind, Layout, Workers, Workload

_FULL = 0.85
_BUSY = 0.3


@dataclass(frozen=True, eq=False)
class Sample:
    """A question for a model, with the answer that was measured.

    `measured` is the throughput at saturation or, if there is a `rate`, the latency's 95th percentile.
    """

    deployment: Deployment
    point_index: int
    usage: Usage | None
    workload: Workload
    host: Host
    measured: float
    rate: float | None = None
    rate_index: int = 0  # Which of the measurement's rates.


def saturated_samples(deployments: Iterable[Deployment]) -> list[Sample]:
    """A sample for each steady measurement of throughput."""
    return [
        replace(sample, measured=sustained_throughput(sample.workload, deployment.layout, point))
        for deployment in deployments
        for at, point in enumerate(deployment.points)
        if is_steady(point)
        for sample in [_sample(deployment, at, point.usage, point.throughput)]
    ]


def paced_samples(deployments: Iterable[Deployment]) -> list[Sample]:
    """A sample for each steady measurement of latency."""
    return [
        replace(
            _sample(deployment, at, paced.usage, paced.p95_seconds), rate=paced.rate, rate_index=rate_index
        )
        for deployment in deployments
        for at, point in enumerate(deployment.points)
        for rate_index, paced in enumerate(point.paced)
        if is_steady(point) and had_no_foreign_load(paced.usage)
    ]


def layout_batch_for(samples: Sequence[Sample]) -> LayoutBatch:
    return stacked([layout_batch_of(each.workload, [each.deployment.layout], each.host) for each in samples])


def rates_of(samples: Sequence[Sample]) -> Array:
    return np.array([sample.rate for sample in samples], float)


def measurements_of(samples: Sequence[Sample]) -> Array:
    return np.array([sample.measured for sample in samples])


def logs_of(samples: Sequence[Sample]) -> Array:
    return np.log(measurements_of(samples))


def without_levers(samples: Iterable[Sample]) -> list[Sample]:
    """The samples that have neither threads nor a fan-out."""
    return [each for each in samples if not scaled_in_order(each.deployment.layout)]


def sustained_throughput(workload: Workload, layout: Layout, point: Measurement) -> float:
    """The measured throughput, less what would not last under skew.

    Beside a hot key's subtask, the others go on for minutes with what their buffers took in at the start.
    Where that subtask's own thread was the limit, the rate that lasts is its rate over its keys' share.
    """
    usage = point.usage
    if not (usage and point.busiest_shares and point.stage_rates):
        return point.throughput
    of_a_copy = np.array([share or 0 for share in point.busiest_shares])
    # A thread whose copy was renewed counts as several, but no busiest subtask has less than an even share.
    threads = [layout.threads_of(at) for at in range(len(of_a_copy))]
    seen = np.maximum(of_a_copy * threads, 1 / np.array(layout.parallelism))
    busy = of_a_copy * [
        (rate or 0) * s.cost.wall_seconds for rate, s in zip(point.stage_rates, workload.stages, strict=True)
    ]
    at = busy.argmax()
    shares_a_full_resource = usage.python_cores + usage.jvm_cores > _FULL * point.host.cores or (
        layout.workers is Workers.LOOPBACK and usage.busiest_worker_cores > _FULL
    )
    if shares_a_full_resource or busy[at] < _BUSY:
        return point.throughput
    return float(point.throughput * min(seen[at] / place(workload, [layout]).shares[0, at], 1))


def _sample(deployment: Deployment, point_index: int, usage: Usage | None, measured: float) -> Sample:
    """A sample at the cores' speed during its window or, for an application as for a user, at the pilot's."""
    point = deployment.points[point_index]
    piloted_at = deployment.pilot_speed or point.host.speed
    speed = usage.speed if usage and not deployment.application else piloted_at
    times = float(slowness(speed) / slowness(piloted_at))
    stages = tuple(
        replace(
            stage,
            cost=stage.cost * times,
            miss=stage.miss * times,
            coding_seconds=stage.coding_seconds * times,
        )
        for stage in deployment.workload.stages
    )
    workload = workload_at(replace(deployment.workload, stages=stages), point)
    if point.keys and not deployment.held_out:  # A test gets only what a pilot would see.
        workload = with_repeated_keys(workload)
    return Sample(deployment, point_index, usage, workload, replace(point.host, speed=speed), measured)


def with_repeated_keys(workload: Workload) -> Workload:
    """A training query's workload, in which the copies of a record that a flat map emits count as one visit.

    They have one key, and come in a row. Taken for independent, they would make state access look cheap.
    """
    stages, in_a_row = list(workload.stages), list[float]()
    for at, stage in enumerate(workload.stages):
        arriving = min(
            (in_a_row[link.upstream] for link in workload.links if link.downstream == at), default=1
        )
        in_a_row.append(
            {Kind.FLAT_MAP: arriving * stage.selectivity, Kind.WINDOW: 1}.get(stage.kind, arriving)
        )
        if stage.keys and arriving > 1:
            classes = tuple((keys, share / arriving) for keys, share in class_table(stage.keys).T.tolist())
            stages[at] = replace(stage, keys=replace(stage.keys, classes=classes))
    return replace(workload, stages=tuple(stages))
