"""The jobs that `speedup.py` times. Each is one map at parallelism 1 between a sequence and a file sink."""

import argparse
import time

from pyflink.common import Encoder, Types, WatermarkStrategy
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSink
from pyflink.datastream.connectors.number_seq import NumberSequenceSource

import pyflink_panda

pyflink_panda.install()


def wait(number):
    time.sleep(0.005)
    return f"{number} {time.time()}"


def compute(number):
    total = 0
    for step in range(20_000):
        total += (number ^ step) & 7
    return f"{total} {time.time()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("function", choices=["wait", "compute"])
    parser.add_argument("records", type=int)
    parser.add_argument("output")
    arguments = parser.parse_args()

    env = StreamExecutionEnvironment.get_execution_environment()
    env.set_parallelism(1)
    source = NumberSequenceSource(1, arguments.records)
    numbers = env.from_source(source, WatermarkStrategy.no_watermarks(), "numbers", Types.LONG())
    results = numbers.map({"wait": wait, "compute": compute}[arguments.function], Types.STRING())
    results.sink_to(FileSink.for_row_format(arguments.output, Encoder.simple_string_encoder()).build())
    env.execute(arguments.function)


if __name__ == "__main__":
    main()
