"""The Python jobs of `whole_job.py`. Each writes a line for a record: its result, and when that was made."""

import argparse
import json
from pathlib import Path

import aiohttp
from pyflink.common import Time, Types
from pyflink.datastream import AsyncDataStream, AsyncFunction, MapFunction, StreamExecutionEnvironment

from pyflink_panda import hint
from scoring_models import LIBRARIES, SCORERS, save_model
from timed_jobs import run_into

CAPACITY = 8
_MODEL_SIZES = {"onnxruntime": 2048, "xgboost": 500, "lightgbm": 2000}


class Score(MapFunction):
    def __init__(self, scorer):
        self.scorer = scorer

    def open(self, runtime_context):
        self.scorer.open(runtime_context)

    def map(self, number):
        return f"{number}:{self.scorer.scores([number])[0]:.3f}"


@hint(pilot="live")
class AddCountry(AsyncFunction):
    def __init__(self, port):
        self.port, self.session = port, None

    async def async_invoke(self, number):
        if self.session is None:
            self.session = aiohttp.ClientSession()
        async with self.session.get(f"http://127.0.0.1:{self.port}/merchants/{number}") as answer:
            return [f"{number}:{json.loads(await answer.read())['country']}"]


def hashed(number):
    """Takes some 30 microseconds, of the same order as PyFlink's own work for a record."""
    total = number
    for step in range(600):
        total = (total * 31 + step) % 1_000_003
    return f"{number}:{total}"


def results_of(numbers, arguments):
    if arguments.job in LIBRARIES:
        path = save_model(arguments.job, arguments.output.parent, _MODEL_SIZES[arguments.job])
        return numbers.map(Score(SCORERS[arguments.job](path)))
    if arguments.job == "async":
        return AsyncDataStream.ordered_wait(numbers, AddCountry(arguments.port), Time.seconds(60), CAPACITY)
    if arguments.job == "keyed":
        numbers = numbers.key_by(lambda number: number % 100).map(abs)
    return numbers.map(hashed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=[*LIBRARIES, "async", "light", "keyed"])
    parser.add_argument("records", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--port", type=int, help="of the service")
    arguments = parser.parse_args()
    env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(1)
    results = results_of(env.from_collection(range(arguments.records), Types.LONG()), arguments)
    run_into(results, arguments.output, arguments.job)


if __name__ == "__main__":
    main()
