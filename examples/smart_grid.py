"""The sliding mean load of each house, or of each plug, from smart plug readings. Tuned by the flag.

python examples/smart_grid.py --per plug --auto-parallelism > loads.txt

It keeps the default order, `keyed`: a sum of floats depends on the order of its terms.
"""

import argparse
import random

from pyflink.common import Time, Types, WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream import AggregateFunction, ProcessWindowFunction, StreamExecutionEnvironment
from pyflink.datastream.window import SlidingEventTimeWindows

import pyflink_panda

pyflink_panda.install()

LOAD = 1  # A reading's property: 0 is the work done so far, and 1 the present load in watts.
READINGS_PER_SECOND = 1000


def generate_readings(count: int) -> list[str]:
    """The columns of the DEBS 2014 challenge: id, time, value, property, plug, household, house."""
    rng = random.Random(1)
    return [
        f"{number},{1_377_986_400 + number // READINGS_PER_SECOND},{rng.lognormvariate(3, 1):.3f},"
        f"{rng.randrange(2)},{rng.randrange(4)},{rng.randrange(3)},{rng.randrange(40)}"
        for number in range(count)
    ]


def parse(line):
    _, second, value, kind, plug, household, house = line.split(",")
    return int(second), float(value), int(kind), house, f"{house}/{household}/{plug}"


class ReadingTime(TimestampAssigner):
    def extract_timestamp(self, reading, record_timestamp):
        return reading[0] * 1000


class Mean(AggregateFunction):
    def create_accumulator(self):
        return 0.0, 0

    def add(self, reading, so_far):
        return so_far[0] + reading[1], so_far[1] + 1

    def merge(self, one, other):
        return one[0] + other[0], one[1] + other[1]

    def get_result(self, so_far):
        return so_far[0] / so_far[1]


class Describe(ProcessWindowFunction):
    def process(self, key, context, means):
        yield f"{context.window().end // 1000} {key} {next(iter(means)):.2f} W"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--per", choices=["house", "plug"], default="house")
    arguments = parser.parse_args()
    key_field = 3 if arguments.per == "house" else 4

    env = StreamExecutionEnvironment.get_execution_environment()
    env.set_parallelism(1)
    watermarks = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(ReadingTime())
    (
        env.from_collection(generate_readings(arguments.records), Types.STRING())
        .map(parse)
        .filter(lambda reading: reading[2] == LOAD)
        .assign_timestamps_and_watermarks(watermarks)
        .key_by(lambda reading: reading[key_field], Types.STRING())
        .window(SlidingEventTimeWindows.of(Time.seconds(20), Time.seconds(10)))
        .aggregate(Mean(), Describe(), output_type=Types.STRING())
        .name("mean load")
        .print()
    )
    env.execute("smart grid")


if __name__ == "__main__":
    main()
