"""Random training queries, and random ways to deploy and load them. None is a benchmark application."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jax_model.placement import place
from jax_model.workload import Layout, Workers, Workload
from pyflink_panda.collect.load import Effort
from pyflink_panda.graph import JobGraph
from pyflink_panda.guard import structure
from pyflink_panda.guard.limits import Facts, classes_of
from pyflink_panda.options.table import Options

_PARALLELISMS = (1, 1, 1, 2, 2, 2, 3, 4, 4, 6, 8, 12, 16)
_MOST_PROCESSES = 16


@dataclass(frozen=True)
class Step:
    """`shape` is parse, map, filter, flat_map, keyed, window, union, join or format."""

    shape: str
    inputs: tuple[int, ...] = ()
    selectivity: float = 1.0


@dataclass(frozen=True)
class Query:
    """Each parse step has a source of its own, and each format step a sink. `skew` is a Zipf exponent."""

    steps: tuple[Step, ...]
    keys: int
    skew: float
    padding_bytes: int

    @property
    def sources(self) -> int:
        return sum(step.shape == "parse" for step in self.steps)

    @property
    def inflows(self) -> list[float]:
        """Each step's input records for each source record."""
        flows: list[float] = []
        for step in self.steps:
            flows.append(
                sum(flows[at] * self.steps[at].selectivity for at in step.inputs) or 1 / self.sources
            )
        return flows

    def keyed_serials(self) -> Iterator[tuple[int, int]]:
        weights = [1 / rank**self.skew for rank in range(1, self.keys + 1)]
        keys = random.Random(0).choices(range(self.keys), weights, k=20_011)
        for serial in range(1 << 62):
            yield serial, keys[serial % len(keys)]


def random_query(rng: random.Random) -> Query:
    steps = [Step("parse")]

    def extend(tip: int, length: int) -> int:
        for _ in range(length):
            shapes = ["map", "map", "map", "flat_map", "keyed", "keyed", "window"]
            shape = rng.choice(shapes if steps[tip].shape == "filter" else [*shapes, "filter", "filter"])
            selectivity = {"filter": rng.uniform(0.2, 0.9), "flat_map": rng.choice([2, 3]), "window": 1 / 5}
            steps.append(Step(shape, (tip,), round(selectivity.get(shape, 1.0), 2)))
            tip = len(steps) - 1
        return tip

    tip = extend(0, rng.choice([0, 0, 1, 1, 2, 2, 3]))
    if rng.random() < 0.25:
        steps.append(Step("parse"))
        other = extend(len(steps) - 1, rng.choice([0, 1]))
        steps.append(Step(rng.choice(["union", "join"]), (tip, other)))
        tip = len(steps) - 1
    for _ in range(2 if rng.random() < 0.15 else 1):
        last = extend(tip, rng.choice([0, 1]))
        steps.append(Step("format", (last,)))
    windowed = any(step.shape == "window" for step in steps)
    return Query(
        steps=tuple(steps),
        keys=rng.choice([4, 16, 64] if windowed else [4, 16, 64, 500, 5000]),
        skew=rng.choice([0.0, 0.0, 0.7, 1.2]),
        padding_bytes=rng.choice([10, 50, 200, 1000]),
    )


def random_layout(rng: random.Random, graph: JobGraph, workload: Workload) -> Layout:
    """Neighbours often keep one parallelism, as they do in good plans."""
    facts = Facts(graph, {}, Options())
    rules = (structure.sources, structure.sinks, structure.forward_edges, structure.helpers)
    classes = classes_of(graph, [limit for rule in rules for limit in rule(facts)])
    workers = rng.choice([Workers.LOOPBACK, Workers.PER_SLOT, Workers.PER_SLOT, Workers.PER_OPERATOR])
    second_group = rng.randrange(1, len(classes)) if rng.random() < 0.15 else len(classes)
    while True:
        placed, width = {}, rng.choice(_PARALLELISMS)
        for at, tied in enumerate(classes):
            width = width if rng.random() < 0.65 else rng.choice(_PARALLELISMS)
            group = "default" if at < second_group else "second"
            placed.update(dict.fromkeys(tied.members, (min(width, tied.most or width), group)))
        layout = Layout(
            parallelism=tuple(placed[operator.id][0] for operator in graph.operators),
            groups=tuple(placed[operator.id][1] for operator in graph.operators),
            workers=workers,
            bundle_size=rng.choice([100, 1000, 1000, 1000]),
            bundle_seconds=rng.choice([0.02, 0.1, 0.3, 1.0, 1.0, 1.0]),
            buffer_timeout_seconds=rng.choice([0.005, 0.02, 0.1, 0.1]),
        )
        if place(workload, layout).processes <= _MOST_PROCESSES:
            return layout


def random_efforts(rng: random.Random, query: Query, parallelism: Sequence[int]) -> list[Effort]:
    """Keeps the throughput high enough for queues to fill within seconds."""

    def between(least: float, most: float) -> float:
        return math.exp(rng.uniform(math.log(least), math.log(max(most, least))))

    costly = rng.sample(range(len(query.steps)), min(rng.choice([0, 1, 1, 1, 2, 2, 3]), len(query.steps)))
    efforts = [Effort(python=between(2e-6, 40e-6)) if rng.random() < 0.3 else Effort() for _ in query.steps]
    for step in costly:
        most = 2e-3 / max(query.inflows[step], 1)
        wait = between(200e-6, min(most * parallelism[step], 20e-3))
        efforts[step] = rng.choice(
            [
                *[Effort(python=between(100e-6, most))] * 3,
                *[Effort(wait=wait)] * 2,
                Effort(native=between(200e-6, most)),
                Effort(python=between(50e-6, most / 2), wait=wait),
            ]
        )
    return efforts
