"""The jobs of `in_order.py`. Each writes a line for each record: its result, and when that was made.

A job that is `--by-hand` has its lookup rewritten with Flink's ordered async I/O.
"""

import argparse
import asyncio
import json
import random
import time
from pathlib import Path

import pandas as pd
from enrichment import Enrich, generate_orders
from pyflink.common import Encoder, Types, WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream import (
    KeyedProcessFunction,
    StreamExecutionEnvironment,
)
from pyflink.datastream.connectors.file_system import FileSink, FileSource, StreamFormat
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.table import EnvironmentSettings, TableEnvironment
from pyflink.table.udf import udf

from async_lookup import AsyncEnrich, mapped_async
from pyflink_panda.collect.load import Effort


def look_up(number):
    time.sleep(0.01)
    return number


async def look_up_async(number):
    await asyncio.sleep(0.01)
    return number


def score(number):
    total = 0
    for step in range(40_000):
        total += (number ^ step) & 7
    return number + total


def emulated_score(number):
    """Holds the GIL asleep, as if it computed on a core of its own."""
    Effort(held=0.006).spend()
    return number


class Ledger(KeyedProcessFunction):
    def open(self, runtime_context):
        self.balance = runtime_context.get_state(ValueStateDescriptor("balance", Types.LONG()))

    def process_element(self, number, context):
        self.balance.update(((self.balance.value() or 0) * 31 + number) % 1_000_003)
        yield f"{number}:{self.balance.value()} {time.time()}"


def into_the_ledger(numbers):
    return numbers.key_by(lambda number: number % 50).process(Ledger(), Types.STRING())


def ledger(env, arguments):
    numbers = env.from_collection(range(arguments.records), Types.LONG())
    return into_the_ledger(
        mapped_async(numbers, look_up_async) if arguments.by_hand else numbers.map(look_up)
    )


def computing(env, arguments):
    return into_the_ledger(env.from_collection(range(arguments.records), Types.LONG()).map(score))


def emulated(env, arguments):
    return into_the_ledger(env.from_collection(range(arguments.records), Types.LONG()).map(emulated_score))


class PaymentTime(TimestampAssigner):
    def extract_timestamp(self, payment, record_timestamp):
        return payment["at"]


class Alerts(KeyedProcessFunction):
    """Flags a payment that follows the card's last one within a second, in another country."""

    def open(self, runtime_context):
        self.last = runtime_context.get_state(ValueStateDescriptor("last", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, payment, context):
        at, country = self.last.value() or (0, payment["country"])
        self.last.update((context.timestamp(), payment["country"]))
        is_suspect = country != payment["country"] and context.timestamp() - at < 1000
        yield f"{payment['id']}:{is_suspect} {time.time()}"


def fraud(env, arguments):
    rng = random.Random(1)
    lines = [
        json.dumps(
            {"id": number, "at": 10 * number, "card": rng.randrange(100), "customer": rng.randrange(5000)}
        )
        for number in range(arguments.records)
    ]
    watermarks = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(PaymentTime())
    payments = (
        env.from_collection(lines, Types.STRING())
        .map(json.loads)
        .assign_timestamps_and_watermarks(watermarks)
    )
    port = arguments.port
    located = mapped_async(payments, AsyncEnrich(port)) if arguments.by_hand else payments.map(Enrich(port))
    return located.key_by(lambda payment: payment["card"]).process(Alerts(), Types.STRING())


def enrichment(env, arguments):
    """The functions of the README's demo."""
    orders = env.from_collection(generate_orders(arguments.records), Types.STRING())
    enriched = orders.map(json.loads).map(Enrich(arguments.port))
    return enriched.map(lambda order: f"{order['order']}:{order['country']} {time.time()}", Types.STRING())


def translate(line):
    time.sleep(0.004)
    return f"{line.upper()} {time.time()}"


def file(env, arguments):
    path = arguments.output.with_name("words.csv")
    path.write_text("\n".join(f"{number},word" for number in range(arguments.records)))
    source = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(path)).build()
    return env.from_source(source, WatermarkStrategy.no_watermarks(), "words").map(translate, Types.STRING())


def to_pandas(arguments):
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set("parallelism.default", "1")
    tables.create_temporary_function("translate", udf(translate, result_type="STRING"))
    words = pd.DataFrame({"line": [f"{number},word" for number in range(arguments.records)]})
    tables.create_temporary_view("words", tables.from_pandas(words))
    frame = tables.sql_query("SELECT `translate`(line) AS line FROM words").to_pandas()
    (folder := arguments.output / "frame").mkdir(parents=True)
    (folder / "lines").write_text("\n".join(frame["line"]))


STREAMS = {job.__name__: job for job in (ledger, fraud, computing, emulated, enrichment, file)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=[*STREAMS, "to_pandas"])
    parser.add_argument("records", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--port", type=int, help="of the service")
    parser.add_argument("--by-hand", action="store_true")
    arguments = parser.parse_args()
    if arguments.job == "to_pandas":
        to_pandas(arguments)
        return
    env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(1)
    sink = FileSink.for_row_format(str(arguments.output), Encoder.simple_string_encoder()).build()
    STREAMS[arguments.job](env, arguments).sink_to(sink)
    env.execute(arguments.job)


if __name__ == "__main__":
    main()
