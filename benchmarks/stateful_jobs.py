"""The jobs of `stateful.py`. Each writes a line for each result, and when that was made."""

import argparse
import random
from pathlib import Path

from pyflink.common import Configuration, Types
from pyflink.datastream import KeyedProcessFunction, StreamExecutionEnvironment
from pyflink.datastream.state import ValueStateDescriptor

import pyflink_panda  # noqa: F401
from applications import APPLICATIONS
from applications.application import Lines
from timed_jobs import run_into

_USERS = 10_000


class Count(KeyedProcessFunction):
    def open(self, runtime_context):
        self.seen = runtime_context.get_state(ValueStateDescriptor("seen", Types.LONG()))

    def process_element(self, user, context):
        self.seen.update(seen := (self.seen.value() or 0) + 1)
        yield f"{user}:{seen}"


def results_of(env, job, records):
    if job == "counter":
        users = [f"user{number}" for number in random.Random(1).choices(range(_USERS), k=records)]
        return env.from_collection(users, Types.STRING()).key_by(str, Types.STRING()).process(Count())
    (text,) = Lines(APPLICATIONS[job]).texts(range(records))
    totals = APPLICATIONS[job].job(env.from_collection(text.decode().splitlines(), Types.STRING()))
    return totals.map(lambda line: ":".join(line.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["counter", "profiles"])
    parser.add_argument("records", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of Flink's"
    )
    arguments, configuration = parser.parse_args(), Configuration()
    for setting in arguments.set:
        configuration.set_string(*setting.split("="))
    env = StreamExecutionEnvironment.get_execution_environment(configuration).set_parallelism(1)
    results = results_of(env, arguments.job, arguments.records)
    run_into(results, arguments.output, arguments.job)


if __name__ == "__main__":
    main()
