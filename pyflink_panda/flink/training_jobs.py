"""Builds a training query as a PyFlink job, between sockets on loopback."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pyflink.common import Configuration, SimpleStringSchema, Types
from pyflink.datastream import (
    AggregateFunction,
    DataStream,
    KeyedCoProcessFunction,
    KeyedProcessFunction,
    StreamExecutionEnvironment,
)
from pyflink.datastream.state import ValueStateDescriptor

from pyflink_panda.collect.load import Record, Work, key_of
from pyflink_panda.collect.queries import Query
from pyflink_panda.flink.generation import Environment, java_environment

_CONFIGURATION = {
    "restart-strategy.type": "none",
    "jobmanager.bind-host": "localhost",
    "taskmanager.bind-host": "localhost",
    "rest.bind-address": "localhost",
    "task.cancellation.timeout": "0",
    # Small buffers fill within seconds, so backpressure reaches the source within a measuring window.
    "taskmanager.memory.segment-size": "4kb",
}


class _Count(KeyedProcessFunction):  # type: ignore[misc]
    def __init__(self, work: Work) -> None:
        self._work = work

    def open(self, runtime_context: Any) -> None:
        self._count = runtime_context.get_state(ValueStateDescriptor("count", Types.LONG()))

    def process_element(self, record: Record, _: object) -> Iterator[Record]:
        self._count.update((self._count.value() or 0) + 1)
        yield self._work.map(record)


class _Join(KeyedCoProcessFunction):  # type: ignore[misc]
    """Pairs each record with the newest one of its key."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def open(self, runtime_context: Any) -> None:
        self._newest = runtime_context.get_state(ValueStateDescriptor("newest", Types.PICKLED_BYTE_ARRAY()))

    def process_element1(self, record: Record, _: object) -> Iterator[Record]:
        partner = self._newest.value() or record
        self._newest.update(record)
        yield self._work.map((*record[:4], partner[4]))

    process_element2 = process_element1


class _Last(AggregateFunction):  # type: ignore[misc]
    """Emits a window's last record, so that the window's own length does not count as latency."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def create_accumulator(self) -> tuple[()]:
        return ()

    def add(self, record: Record, _: object) -> Record:
        return self._work.map(record)

    def get_result(self, last: Record) -> Record:
        return last

    def merge(self, _: Record, later: Record) -> Record:
        return later


def build_job(query: Query, board: Path, source_ports: Sequence[int], sink_port: int) -> Environment:
    """Each step's operator is named by the step's number."""
    configuration = Configuration()
    for key, value in _CONFIGURATION.items():
        configuration.set_string(key, value)
    environment = StreamExecutionEnvironment.get_execution_environment(configuration)
    environment.set_parallelism(1)
    ports = iter(source_ports)
    streams: list[Any] = []
    for number, step in enumerate(query.steps):
        work, inputs = Work(board, number, step.selectivity), [streams[at] for at in step.inputs]
        match step.shape:
            case "parse":
                lines = java_environment(environment).socketTextStream("127.0.0.1", next(ports))
                stream = DataStream(lines).map(work.parse)
            case "keyed":
                stream = inputs[0].key_by(key_of).process(_Count(work))
            case "window":
                stream = (
                    inputs[0].key_by(key_of).count_window(round(1 / step.selectivity)).aggregate(_Last(work))
                )
            case "union":
                stream = inputs[0].union(inputs[1]).map(work.map)
            case "join":
                stream = inputs[0].connect(inputs[1]).key_by(key_of, key_of).process(_Join(work))
            case "format":
                stream = inputs[0].map(work.format, Types.STRING())
                schema = SimpleStringSchema()._j_serialization_schema
                stream._j_data_stream.writeToSocket("127.0.0.1", sink_port, schema)
            case shape:
                stream = getattr(inputs[0], shape)(getattr(work, shape))
        streams.append(stream.name(str(number)))
    return environment
