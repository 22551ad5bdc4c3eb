"""Where in an input the pilot takes its sample: in runs of consecutive records, spread over all of it."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum

from jax_model.workload import Kind
from pyflink_panda.core.graph import LogicalGraph

SAMPLE_RECORDS, SAMPLE_BYTES = 2000, 32 * 2**20
_LEAST_STEPS_IN_TIME = 4


class Sampling(Enum):
    """A way to draw the sample. Its value is the number of runs."""

    HEAD = 1
    LONG_RUNS = 4  # In the order of the input, so that event time never goes back.
    SHORT_RUNS = 100

    @property
    def run_records(self) -> int:
        return SAMPLE_RECORDS // int(self.value)

    def order_of(self, parts: int) -> Sequence[int]:
        """The order in which so many parts of the input are sampled.

        A slow function gets only the beginning of the sample. So every beginning of short runs is spread too.
        """
        if self is not Sampling.SHORT_RUNS:
            return range(parts)
        return sorted(range(parts), key=lambda part: f"{part:0{parts.bit_length()}b}"[::-1])


def sampling_for(graph: LogicalGraph) -> Sampling:
    """The most scattered sample on which the job works as it does on its whole input.

    A join would find no pairs among runs, and short runs would leave windows nearly empty.
    """
    if any(op.kind is Kind.CO_PROCESS for op in graph.operators):
        return Sampling.HEAD
    goes_by_time = any(op.window for op in graph.operators) or any(map(graph.is_in_event_time, graph.sources))
    return Sampling.LONG_RUNS if goes_by_time else Sampling.SHORT_RUNS


def runs_among(records: int, sampling: Sampling) -> list[range]:
    """The positions to sample in an input of this size. One that fits into the sample is taken as it is."""
    if records <= SAMPLE_RECORDS:
        return [range(records)]
    length = sampling.run_records
    return [range(start, start + length) for start, _ in stretches_of(records, length, sampling)]


def stretches_of(size: int, run_size: int, sampling: Sampling) -> Iterator[tuple[int, int]]:
    """Cuts an input into equal parts. Gives where the run of each begins, and where the part ends.

    All but the first begin at a random place. At even steps they could all meet the same few keys, as with
    `number % 10_000`.
    """
    places, runs = random.Random(0), sampling.value
    for part in sampling.order_of(runs):
        start, stop = size * part // runs, size * (part + 1) // runs
        yield places.randint(start, max(stop - run_size, start)) if part else 0, stop


def event_rate(records_at_millis: Mapping[int, int]) -> float:
    """The records for a second of event time, less the gaps between long runs. 0 if they show too little."""
    steps = sorted(later - earlier for earlier, later in itertools.pairwise(sorted(records_at_millis)))
    within_runs = steps[: 1 - Sampling.LONG_RUNS.value]
    if len(within_runs) < _LEAST_STEPS_IN_TIME:
        return 0.0
    millis = sum(within_runs) / len(within_runs) * len(records_at_millis)
    return 1000 * sum(records_at_millis.values()) / millis
