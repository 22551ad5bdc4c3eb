"""Which records of a source the pilot gets."""

import gzip
from collections import Counter
from itertools import pairwise

import pandas as pd
import pytest
import sql
from harness import environment, numbers
from layouts import table_job
from pyflink.common import Time, Types, WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream import KeyedProcessFunction
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat
from pyflink.datastream.connectors.number_seq import NumberSequenceSource
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.datastream.window import TumblingEventTimeWindows
from stages import measure, profiles_by_name

from pyflink_panda.core.options import Options
from pyflink_panda.core.profile import Basis
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.connectors.file_sizes import count_parquet_rows
from pyflink_panda.flink.jvm.generation import environment_around
from pyflink_panda.flink.jvm.java import flink_class, get_field
from pyflink_panda.flink.pilot.environment import local_environment, sample_of
from pyflink_panda.flink.runtime.collected import first_records
from pyflink_panda.profile.samples.runs import SAMPLE_BYTES, SAMPLE_RECORDS, Sampling, runs_among
from pyflink_panda.profile.time_windows import with_windows_at
from pyflink_panda.profile.workload import workload_of

RECORDS, RUN_RECORDS = 40_000, Sampling.SHORT_RUNS.run_records


def from_files(env, path):
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(path)).build()
    return env.from_source(files, WatermarkStrategy.no_watermarks(), "lines", Types.STRING())


def write_lines(folder, files, opener=open, suffix=""):
    for file in range(files):
        with opener(folder / f"{file:03}{suffix}", "wt") as text:
            text.writelines(
                f"{n:05}\n" for n in range(RECORDS * file // files, RECORDS * (file + 1) // files)
            )
    return folder


def sampled(captured, sampling):
    """The Java list of the records that stand in for the job's source."""
    environment = environment_around(local_environment(captured))
    stand_in = sample_of(captured, captured.graph.sources[0], environment, sampling)
    function = stand_in.getOperator().getUserFunction() if not stand_in.getInputs().size() else None
    function = function or stand_in.getInputs().get(0).getOperator().getUserFunction()
    return get_field(function, "elements")


def numbers_in(records):
    return [int(each.strip("+I()")) for each in records.toString()[1:-1].split(", ")]


SOURCES = {
    "collection": lambda env, _: numbers(env, RECORDS),
    "sequence": lambda env, _: env.from_source(
        NumberSequenceSource(0, RECORDS - 1), WatermarkStrategy.no_watermarks(), "n", Types.LONG()
    ),
    "one file": lambda env, folder: from_files(env, write_lines(folder, 1)),
    "three files": lambda env, folder: from_files(env, write_lines(folder, 3)),
    "gzip files": lambda env, folder: from_files(env, write_lines(folder, 100, gzip.open, ".gz")),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_sample_has_runs_from_all_over_the_input_and_so_has_its_beginning(env, tmp_path, source):
    SOURCES[source](env, tmp_path).print()
    captured = capture(env, {})
    found = numbers_in(sampled(captured, Sampling.SHORT_RUNS))

    assert captured.graph.records == RECORDS
    assert len(set(found)) == len(found) == SAMPLE_RECORDS
    runs = [found[at : at + RUN_RECORDS] for at in range(0, SAMPLE_RECORDS, RUN_RECORDS)]
    assert all(run == list(range(run[0], run[0] + RUN_RECORDS)) for run in runs)
    assert {10 * number // RECORDS for number in found} == set(range(10))
    assert len({4 * number // RECORDS for number in found[:100]}) == 4


@pytest.mark.parametrize("source", SOURCES)
def test_long_runs_come_from_each_quarter_of_the_input_in_its_order(env, tmp_path, source):
    SOURCES[source](env, tmp_path).print()
    found = numbers_in(sampled(capture(env, {}), Sampling.LONG_RUNS))
    assert found == sorted(set(found))
    assert Counter(4 * number // RECORDS for number in found) == dict.fromkeys(range(4), 500)
    assert sum(later - earlier > 1 for earlier, later in pairwise(found)) == 3


class EachMillisecond(TimestampAssigner):
    def extract_timestamp(self, number, _):
        return 10**12 + number


def test_a_window_longer_than_the_runs_is_predicted_to_fire_as_on_the_whole_input():
    marks = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(EachMillisecond())
    keyed = (
        numbers(env := environment(), RECORDS)
        .assign_timestamps_and_watermarks(marks)
        .key_by(lambda n: n % 20)
    )
    keyed.window(TumblingEventTimeWindows.of(Time.seconds(10))).reduce(max).name("peaks").print()
    captured = capture(env, {})
    graph, profile = captured.graph, measure(captured, Options())[0]
    (peaks,) = (op.id for op in graph.operators if op.window)
    planned = with_windows_at(graph, profile, workload_of(graph, profile), None)[peaks]
    assert profile[peaks].event_rate == pytest.approx(1000, rel=0.01)
    assert planned.selectivity[""] == pytest.approx(20 / 10_000, rel=0.01)
    assert planned.cost.wall_seconds < profile[peaks].cost.wall_seconds


def test_a_sample_that_is_not_spread_has_the_heads_of_several_files_in_order(env, tmp_path):
    from_files(env, write_lines(tmp_path, 8)).print()
    heads = [number for file in (0, 2, 4, 6) for number in range(5000 * file, 5000 * file + 500)]
    assert numbers_in(sampled(capture(env, {}), Sampling.HEAD)) == heads


@pytest.mark.parametrize("file_format", ["csv", "json"])
def test_a_table_is_sampled_through_its_format(tmp_path, file_format):
    tables = sql.table_environment()
    rows = [[n if file_format == "csv" else f'{{"n": {n}}}'] for n in range(10_000, 50_000)]
    sql.file_table(tables, "given", "n BIGINT", tmp_path, rows, format=file_format)
    tables.execute_sql("CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole')")
    found = numbers_in(
        sampled(table_job(tables, "INSERT INTO nowhere SELECT n FROM given"), Sampling.SHORT_RUNS)
    )
    assert (len(set(found)), {number // 10_000 for number in found}) == (SAMPLE_RECORDS, {1, 2, 3, 4})


@pytest.mark.parametrize("source", ["data frame", "datagen"])
def test_a_source_that_cannot_seek_is_read_through_for_its_runs(source):
    tables = sql.table_environment()
    if source == "datagen":
        sequence = f"'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '{RECORDS - 1}'"
        tables.execute_sql(f"CREATE TABLE given (n BIGINT) WITH ('connector' = 'datagen', {sequence})")
    else:
        tables.create_temporary_view("given", tables.from_pandas(pd.DataFrame({"n": range(RECORDS)})))
    tables.execute_sql("CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole')")
    captured = table_job(tables, "INSERT INTO nowhere SELECT n FROM given")
    java = local_environment(captured)
    stand_in = sample_of(captured, captured.graph.sources[0], environment_around(java), Sampling.SHORT_RUNS)
    rows = first_records(
        flink_class("streaming.api.datastream.DataStream")(java, stand_in), "sample", RECORDS
    )
    found = [rows.get(at).getLong(0) for at in range(rows.size())]
    assert found == [number for run in runs_among(RECORDS, Sampling.SHORT_RUNS) for number in run]


def test_the_rows_of_parquet_files_are_counted(tmp_path):
    for name, rows in (("a", 300), ("b", 5000)):
        pd.DataFrame({"n": range(rows)}).to_parquet(tmp_path / name)
    assert count_parquet_rows(sorted(tmp_path.iterdir())) == 5300


def test_large_records_are_limited_by_their_bytes_and_are_measured(env, tmp_path):
    (tmp_path / "large").write_text(("x" * 2**20 + "\n") * 100)
    from_files(env, tmp_path).map(len).print()
    found = profiles_by_name(capture(env, {}))["len"]
    assert (found.basis, found.records) == (Basis.MEASURED, SAMPLE_BYTES // 2**20)


def test_a_bounded_source_of_unknown_size_is_bounded(env, tmp_path):
    (tmp_path / "lines.deflate").write_bytes(b"not read")
    from_files(env, tmp_path).print()
    graph = capture(env, {}).graph
    assert (graph.records, graph.is_bounded) == (None, True)


class NeedsEachRecord(KeyedProcessFunction):
    def open(self, context):
        self.last = context.get_state(ValueStateDescriptor("last", Types.LONG()))

    def process_element(self, number, _context):
        assert number == (self.last.value() or 0)
        self.last.update(number + 1)
        yield number


@pytest.mark.long
def test_a_function_that_fails_at_a_gap_is_measured_on_the_head():
    env = environment()
    numbers(env, RECORDS).key_by(lambda number: number < 0).process(NeedsEachRecord()).print()
    found = profiles_by_name(capture(env, {}))["NeedsEachRecord"]
    assert (found.basis, found.crashed) == (Basis.MEASURED, False)
