"""Random hardware and layouts for random workloads. A deployment's number decides all about it."""

import random
from dataclasses import replace
from typing import NamedTuple

from jax_model.synthetic.draws import log_uniform
from jax_model.synthetic.workloads import random_workload
from jax_model.workload import Hardware, Host, Kind, Layout, Partitioning, Pool, Workers, Workload

MOST_CORES, MOST_HOSTS, MOST_PARALLELISM = 64, 32, 256
_SLOWEST_RATE = 300  # Records a second for each core that the costliest function may be held to.
_MEMORY_BYTES = 2**36


class SyntheticDeployment(NamedTuple):
    """A made-up job in a layout. Its latency is asked at a `load`, a share of its predicted throughput."""

    workload: Workload
    layout: Layout
    hardware: Hardware
    load: float


def synthetic_deployment(number: int) -> SyntheticDeployment:
    rng = random.Random(f"synthetic {number}")
    hardware, subtasks = _hardware(rng)
    workload = random_workload(rng, rng.choice([1, 1, min(subtasks, 16)]) / _SLOWEST_RATE)
    layout = _with_settings(rng, _layout(rng, workload, subtasks, is_local=isinstance(hardware, Host)))
    if rng.random() < 0.15:
        layout = _scaled_in_order(rng, workload, layout)
    load = rng.uniform(0.05, 0.92) if rng.random() < 0.87 else log_uniform(rng, 1e-4, 0.05)
    return SyntheticDeployment(workload, layout, hardware, load)


def _hardware(rng: random.Random) -> tuple[Hardware, int]:
    """A machine like the measured ones, a larger one or a cluster, and the most subtasks for an operator."""
    draw, speed = rng.random(), log_uniform(rng, 11, 45)
    if draw < 0.5:
        return Host(rng.choice([1, 2, 2]), _MEMORY_BYTES, speed), rng.choice([1, 2, 2, 3, 4, 4, 6, 8, 12, 16])
    cores = round(log_uniform(rng, 2, MOST_CORES))
    host = Host(cores, _MEMORY_BYTES, speed)
    if draw < 0.78:
        return host, round(log_uniform(rng, 1, 4 * cores))
    slots = max(round(cores * log_uniform(rng, 0.25, 3)), 1)
    # A second slot sharing group may double the slots.
    subtasks = min(round(slots * log_uniform(rng, 1, MOST_HOSTS / 2)), MOST_PARALLELISM)
    return Pool(((host, slots),)), subtasks


def _layout(rng: random.Random, workload: Workload, subtasks: int, is_local: bool) -> Layout:
    """As in good plans, neighbours mostly share a parallelism, and a costly function has the highest."""
    stages, inputs = workload.stages, {link.downstream: link for link in workload.links}
    costliest = max(stage.inflow * stage.cost.wall_seconds for stage in stages)
    ends, wanted = 1 if rng.random() < (0.85 if is_local else 0.3) else subtasks, subtasks
    parallelism: list[int] = []
    for at, stage in enumerate(stages):
        if rng.random() < 0.2:
            wanted = rng.choice([1, subtasks, rng.randint(1, subtasks)])
        if stage.inflow * stage.cost.wall_seconds > costliest / 2 and rng.random() < 0.6:
            wanted = subtasks
        if stage.kind in (Kind.SOURCE, Kind.SINK):
            parallelism.append(ends)
        elif inputs[at].partitioning is Partitioning.FORWARD:
            parallelism.append(parallelism[inputs[at].upstream])
        else:
            parallelism.append(wanted)
    parted = [link.downstream for link in workload.links if link.partitioning is not Partitioning.FORWARD]
    second = rng.choice(parted) if rng.random() < 0.12 else len(stages)
    breaks = 0.5 if rng.random() < 0.3 else 0
    return Layout(
        parallelism=tuple(parallelism),
        groups=tuple("default" if at < second else "second" for at in range(len(stages))),
        workers=rng.choice([*[Workers.LOOPBACK] * is_local, *[Workers.PER_SLOT] * 2, Workers.PER_OPERATOR]),
        new_chains=tuple(at for at in parted if inputs[at].fusable and rng.random() < breaks),
        capacities=tuple(
            (at, rng.choice([4, 32, 100])) for at, stage in enumerate(stages) if stage.kind is Kind.ASYNC
        ),
    )


def _with_settings(rng: random.Random, layout: Layout) -> Layout:
    return replace(
        layout,
        bundle_size=rng.choice([100, 300, *[1000] * 7, 5000, 20_000, 100_000]),
        bundle_seconds=rng.choice(
            [0.01, 0.02, 0.05, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 1, 1, log_uniform(rng, 0.01, 3)]
        ),
        buffer_timeout_seconds=rng.choice([0.005, 0.02, 0.1, 0.1, log_uniform(rng, 0.001, 0.3)]),
        cache_size=rng.choice([1000, 1000, 1000, 10_000, 100_000]),
        map_read_cache_size=rng.choice([1000, 10_000]),
    )


def _scaled_in_order(rng: random.Random, workload: Workload, layout: Layout) -> Layout:
    """Gives the costliest function without keys some threads, or has its records put back in order."""
    stages = workload.stages
    plain = [
        at for at, x in enumerate(stages) if x.python and x.kind in (Kind.MAP, Kind.FILTER, Kind.FLAT_MAP)
    ]
    if not plain:
        return layout
    at = max(plain, key=lambda at: stages[at].inflow * stages[at].cost.wall_seconds)
    if layout.parallelism[at] == 1 or rng.random() < 0.6:
        return layout.with_threads({at: round(log_uniform(rng, 2, 64))})
    parallelism = tuple(count if own == at else 1 for own, count in enumerate(layout.parallelism))
    return replace(layout, parallelism=parallelism, fanned_out=(at,))
