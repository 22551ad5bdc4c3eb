"""What an application states about itself."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyflink.common import WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner

SERIAL = "<serial>"  # Stands in a generated line for its number.


class Application(NamedTuple):
    """A job, and the `inputs` that each draw a line of one source. They repeat after `distinct_lines`.

    A `sealed` one is run to report, never to decide anything. If it `can_be_async`, its job takes `is_async`,
    and then has its lookup rewritten as an expert would. Where the `order` lets a line out vary, only its
    `compared_part` has to be equal between two plans.
    """

    name: str
    job: Callable[..., object]
    inputs: Sequence[Callable[[random.Random], str]]
    order: str
    sealed: bool = False
    emulated: bool = False
    can_be_async: bool = False
    distinct_lines: int = 20_011
    compared_part: Callable[[str], str] = str

    def rewritten(self) -> "Application":
        return self._replace(job=functools.partial(self.job, is_async=True))


class Lines:
    """The input of an application, without end."""

    def __init__(self, application: Application, _epoch: int = 0) -> None:
        self._pools = _pools(tuple(application.inputs), application.distinct_lines)
        self.bytes_each = len(self._pools[0][0])

    def texts(self, serials) -> list[bytes]:
        mark, numbers = SERIAL.encode(), list(map(int, serials))
        return [
            b"".join([pool[number % len(pool)].replace(mark, b"%d" % number) for number in numbers])
            for pool in self._pools
        ]


@functools.cache
def _pools(inputs: tuple[Callable[[random.Random], str], ...], lines: int) -> list[list[bytes]]:
    rng = random.Random(1)
    return [[f"{draw(rng)}\n".encode() for _ in range(lines)] for draw in inputs]


class _FirstField(TimestampAssigner):
    def extract_timestamp(self, record, record_timestamp):
        return record[0]


def in_event_time(stream):
    """By each record's first field."""
    strategy = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(_FirstField())
    return stream.assign_timestamps_and_watermarks(strategy)
