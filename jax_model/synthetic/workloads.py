"""Random workloads, shaped as PyFlink translates DataStream and SQL jobs.

None has the shapes that are held out of training: two filters in a row, or a join of over three streams.
"""

import random
from dataclasses import replace
from typing import Any

import numpy as np

from jax_model.synthetic.draws import log_uniform
from jax_model.workload import (
    Cost,
    Keys,
    Kind,
    Link,
    Partitioning,
    Stage,
    StateUse,
    Window,
    Workload,
    with_inflows,
)

_SQL_SHARE, _HOT_KEYS = 0.2, 16
_MOST_CALL_SECONDS = 0.05


def random_workload(rng: random.Random, most_seconds: float) -> Workload:
    """A job whose costliest function takes up to `most_seconds` for a source record."""
    builder = _WorkloadBuilder(rng)
    if rng.random() < _SQL_SHARE:
        builder.relational()
    else:
        builder.streaming()
    sources = sum(stage.kind is Kind.SOURCE for stage in builder.stages)
    stages = [replace(stage, inflow=1 / sources) for stage in builder.stages]
    workload = with_inflows(Workload((), tuple(builder.links), 1e-3 / sources), stages)
    stages = list(workload.stages)
    functions = [at for at, stage in enumerate(stages) if stage.python and stage.kind is not Kind.KEY_BY]
    for at in rng.sample(functions, min(rng.choice([0, 1, 1, 1, 1, 2, 2, 3]), len(functions))):
        most = min(most_seconds / stages[at].inflow, _MOST_CALL_SECONDS)
        stages[at] = replace(stages[at], cost=stages[at].cost + _costly(rng, most))
    return replace(workload, stages=tuple(stages))


def _costly(rng: random.Random, most_seconds: float) -> Cost:
    """A call that computes in Python or in native code, that waits, or that does two of those."""
    one, other = (log_uniform(rng, most_seconds / 40, most_seconds) for _ in range(2))
    python, native, waiting = Cost(one, one, one), Cost(other, other, 0), Cost(other)
    asleep_with_the_gil = Cost(one, 0, one)
    return rng.choice(
        [
            python,
            python,
            python,
            waiting,
            waiting,
            native,
            python + waiting,
            python + native,
            asleep_with_the_gil,
        ]
    )


class _WorkloadBuilder:
    """Draws a job's stages and links. Each private method adds stages, and returns the last of them."""

    def __init__(self, rng: random.Random) -> None:
        self._rng, self._bytes, self._fields = rng, log_uniform(rng, 20, 2500), rng.choice([1, 1, 3, 6, 12])
        self._in_sql = False
        self.stages: list[Stage] = []
        self.links: list[Link] = []

    def streaming(self) -> None:
        rng, tip = self._rng, self._parsed()
        for _ in range(rng.choice([0, 0, 0, 0, 0, 0, 0, 0, 1, 2])):
            ends = self._stateless(tip), self._parsed()
            tip = (
                self._keyed(Kind.CO_PROCESS, *ends) if rng.random() < 0.7 else self._function(Kind.MAP, *ends)
            )
        for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 4, 8])):
            (step,) = rng.choices([self._stateless, self._process, self._window], [6, 3, 1])
            tip = step(tip)
        outputs = [self._function(Kind.MAP, tip, output_bytes=18) for _ in range(1 + (rng.random() < 0.1))]
        for output in outputs:
            self._add(Stage(Kind.SINK, selectivity=0), output)

    def relational(self) -> None:
        rng, self._in_sql = self._rng, True
        tip = self._calls(self._in_the_jvm(Kind.MAP, self._add(Stage(Kind.SOURCE))))
        match rng.choice(["", "over", "window", "join"]):
            case "over":
                tip = self._calls(self._in_the_jvm(Kind.PROCESS, tip, keys=self._keys(5000)))
            case "window":
                window, tip = self._time_window(), self._in_the_jvm(Kind.WATERMARKS, tip)
                tip = self._in_the_jvm(Kind.WINDOW, tip, window=window, selectivity=rng.uniform(0.1, 0.6))
                tip = self._calls(self._in_the_jvm(Kind.WINDOW, tip, window=window, keys=self._keys(500)))
            case "join":
                other = self._in_the_jvm(Kind.MAP, self._add(Stage(Kind.SOURCE)))
                tip = self._in_the_jvm(Kind.CO_PROCESS, tip, other, keys=self._keys(5000), selectivity=0.35)
        kept = rng.choice([1, 1, 0.05])
        tip = self._in_the_jvm(Kind.MAP, self._in_the_jvm(Kind.MAP, tip, selectivity=kept, output_bytes=20))
        self._add(Stage(Kind.SINK, selectivity=0), tip)

    def _parsed(self) -> int:
        return self._function(Kind.MAP, self._add(Stage(Kind.SOURCE)))

    def _stateless(self, tip: int) -> int:
        rng, draw = self._rng, self._rng.random()
        if draw < 0.3 and self.stages[tip].kind is not Kind.FILTER:
            return self._function(Kind.FILTER, tip, selectivity=rng.uniform(0.2, 0.95))
        if draw > 0.85 and all(stage.kind is not Kind.FLAT_MAP for stage in self.stages):
            return self._function(Kind.FLAT_MAP, tip, selectivity=rng.uniform(1.5, 8))
        return self._function(Kind.ASYNC if 0.82 < draw < 0.85 else Kind.MAP, tip)

    def _process(self, tip: int) -> int:
        return self._keyed(Kind.PROCESS, tip)

    def _window(self, tip: int) -> int:
        rng = self._rng
        if any(stage.window for stage in self.stages):
            return self._process(tip)
        if rng.random() < 0.35:
            size = rng.choice([5, 10, 20])
            return self._keyed(
                Kind.WINDOW, tip, window=Window("tumbling", True, size, size), selectivity=1 / size
            )
        tip = self._add(Stage(Kind.MAP), self._add(Stage(Kind.WATERMARKS), self._function(Kind.MAP, tip)))
        return self._keyed(
            Kind.WINDOW, tip, window=self._time_window(), selectivity=log_uniform(rng, 0.01, 0.6)
        )

    def _time_window(self) -> Window:
        slide, overlap = log_uniform(self._rng, 0.05, 10), self._rng.choice([1, 1, 2, 3])
        return Window("sliding" if overlap > 1 else "tumbling", False, slide * overlap, slide)

    def _keyed(self, kind: Kind, *inputs: int, **fields: Any) -> int:
        """A key selector behind each input, and a function with state behind those."""
        rng, is_a_window = self._rng, kind is Kind.WINDOW
        selectors = [self._function(Kind.KEY_BY, each, output_bytes=self._bytes + 70) for each in inputs]
        keys, miss = self._keys(500 if is_a_window else 50_000), log_uniform(rng, 70e-6, 300e-6)
        if not is_a_window and rng.random() < 0.5:
            state = rng.choice([StateUse(), StateUse(), StateUse(entries=2, writes=2, fetches_on_a_miss=2)])
            has_a_map = rng.random() < 0.2
            entries = Keys(keys.count * rng.choice([3, 30, 3000])) if has_a_map else None
            keys = replace(keys, state=replace(state, map_lookups=float(has_a_map), map_entries=entries))
        return self._function(kind, *selectors, keys=keys, miss=Cost(2 * miss, miss, miss), **fields)

    def _keys(self, most: int) -> Keys:
        """Keys whose shares follow Zipf's law."""
        count = round(log_uniform(self._rng, 4, most))
        weights = np.arange(1.0, count + 1) ** -self._rng.choice([0.0, 0.0, 0.7, 1.2])
        return Keys(count, tuple((weights[:_HOT_KEYS] / weights.sum()).tolist()))

    def _calls(self, tip: int) -> int:
        """A SQL filter or projection, which may call a Python UDF."""
        rng = self._rng
        tip = self._in_the_jvm(Kind.MAP, tip, selectivity=rng.choice([1, 0.5]))
        if rng.random() < 0.45:
            return tip
        udf = self._function(Kind.MAP, tip, relational=True, batched=rng.random() < 0.3, coding_seconds=0)
        return self._in_the_jvm(Kind.MAP, udf)

    def _function(self, kind: Kind, *inputs: int, **fields: Any) -> int:
        seconds, coding = log_uniform(self._rng, 4e-6, 50e-6), log_uniform(self._rng, 1e-6, 9e-6)
        cost = Cost(seconds, seconds, seconds)
        usual = Stage(
            kind, True, cost=cost, output_bytes=self._bytes, fields=self._fields, coding_seconds=coding
        )
        return self._add(replace(usual, **fields), *inputs)

    def _in_the_jvm(self, kind: Kind, *inputs: int, **fields: Any) -> int:
        usual = Stage(kind, relational=True, output_bytes=self._bytes, fields=self._fields + 1)
        return self._add(replace(usual, **fields), *inputs)

    def _add(self, stage: Stage, *inputs: int) -> int:
        route = Partitioning.FORWARD if stage.kind is Kind.KEY_BY else Partitioning.UNSPECIFIED
        chainable = len(inputs) == 1 and not stage.keys
        for at in inputs:
            # PyFlink fuses a function with only one of those behind it.
            is_first = all(link.upstream != at for link in self.links)
            fusable = chainable and is_first and stage.python and self.stages[at].python and not self._in_sql
            self.links.append(
                Link(at, len(self.stages), Partitioning.HASH if stage.keys else route, chainable, fusable)
            )
        self.stages.append(stage)
        return len(self.stages) - 1
