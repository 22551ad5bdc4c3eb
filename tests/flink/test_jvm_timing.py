"""SQL's own operators are timed in Flink, on the job's input and with its state backend."""

import pytest
import sql
from layouts import table_job
from pyflink.table.udf import udf, udtf
from stages import profiles_by_name

from pyflink_panda.core.options import Options
from pyflink_panda.core.profile import Basis
from pyflink_panda.flink.jvm.java import class_name
from pyflink_panda.flink.pilot import jvm_timing, timing_stand_ins
from pyflink_panda.flink.pilot.jvm_timing import settings_of_the_state
from pyflink_panda.profile.jvm_costs import operators_to_time

ORDERS = """CREATE TABLE orders (k INT, v INT) WITH (
    'connector' = 'datagen', 'rows-per-second' = '1', 'fields.k.min' = '1', 'fields.k.max' = '50000')"""
SUMS = "INSERT INTO sums SELECT k, MAX(v) FROM orders WHERE MOD(k, 4) = 0 GROUP BY k"


def job(**settings):
    tables = sql.table_environment(settings)
    tables.execute_sql(ORDERS)
    tables.execute_sql("CREATE TABLE sums (k INT, v INT) WITH ('connector' = 'print')")
    return table_job(tables, SUMS)


def test_an_aggregate_is_timed_on_more_records_than_a_sample_has_and_no_sink_runs(monkeypatch, capfd):
    monkeypatch.setattr(jvm_timing, "SECONDS", 6)
    of = profiles_by_name(job())
    assert [of[name].basis for name in ("orders", "GroupAggregate", "sums")] == [
        "measured",
        "measured",
        "estimated",
    ]
    assert of["GroupAggregate"].records > 2000
    assert of["GroupAggregate"].cost.wall_seconds > 0 == of["Calc"].cost.wall_seconds
    assert of["Calc"].selectivity[""] == pytest.approx(0.25, abs=0.02)
    assert of["GroupAggregate"].overheads.timed_within > of["orders"].overheads.timed_within > 1
    assert "+I" not in capfd.readouterr().out


@pytest.mark.long
def test_a_top_n_is_timed_with_and_without_misses_in_its_cache():
    tables = sql.table_environment(
        {"table.exec.rank.topn-cache-size": "900", "state.backend.type": "rocksdb"}
    )
    tables.execute_sql(ORDERS.replace("50000", "3000"))
    tables.execute_sql("CREATE TABLE best (k INT, v INT) WITH ('connector' = 'blackhole')")
    ranked = "SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) AS place FROM orders"
    rank = profiles_by_name(
        table_job(tables, f"INSERT INTO best SELECT k, v FROM ({ranked}) WHERE place <= 3")
    )["Rank"]
    assert rank.keys.state.cached_keys == 300
    assert rank.overheads.miss.cpu_seconds > 0


def test_the_timing_takes_the_state_backend_and_none_of_its_folders(tmp_path):
    backend = {"state.backend.type": "rocksdb", "state.backend.rocksdb.thread.num": "3"}
    folders = {
        "state.backend.rocksdb.localdir": str(tmp_path),
        "execution.checkpointing.dir": tmp_path.as_uri(),
    }
    assert settings_of_the_state(job(**backend, **folders)) == backend


@pytest.mark.long
def test_rocksdb_is_timed_anew_and_is_dearer_than_the_heap():
    heap, rocksdb = (
        profiles_by_name(job(**{"state.backend.type": x}))["GroupAggregate"] for x in ("hashmap", "rocksdb")
    )
    assert (heap.basis, rocksdb.basis) == (Basis.MEASURED,) * 2
    assert rocksdb.cost.cpu_seconds > heap.cost.cpu_seconds


def behind(function, query):
    tables = sql.table_environment()
    tables.create_temporary_function("f", function)
    tables.execute_sql(ORDERS)
    tables.execute_sql("CREATE TABLE sums (k INT, v BIGINT) WITH ('connector' = 'blackhole')")
    return profiles_by_name(table_job(tables, f"INSERT INTO sums {query}"))


def test_an_aggregate_behind_a_udf_is_timed_on_more_rows_than_the_udf_got(monkeypatch):
    monkeypatch.setattr(jvm_timing, "SECONDS", 4)
    of = behind(udf(lambda v: v % 7, result_type="BIGINT"), "SELECT k, SUM(f(v)) FROM orders GROUP BY k")
    assert (of["GroupAggregate"].basis, of["f"].basis) == (Basis.MEASURED,) * 2
    assert of["GroupAggregate"].records > 2000 >= of["f"].records


@pytest.mark.long
def test_a_table_function_is_replayed_with_its_selectivity():
    twice = udtf(lambda v: [(v % 7,), (v % 5,)], result_types=["BIGINT"])
    of = behind(twice, "SELECT k, SUM(x) FROM orders, LATERAL TABLE(f(v)) AS t(x) GROUP BY k")
    assert of["GroupAggregate"].records == pytest.approx(2 * of["orders"].records, rel=0.3)


@pytest.mark.parametrize("source", ["datagen", pytest.param("file", marks=pytest.mark.long)])
def test_a_batch_job_is_timed_to_the_end_of_a_part_of_its_input(tmp_path, source):
    tables = sql.table_environment({"execution.runtime-mode": "batch"})
    if source == "file":
        (tmp_path / "orders").write_text("".join(f"{n},{n % 7}\n" for n in range(50_000)) * 600)
        options = f"'connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = 'csv'"
        tables.execute_sql(f"CREATE TABLE orders (k INT, v INT) WITH ({options})")
    else:
        tables.execute_sql(ORDERS.replace("'rows-per-second' = '1'", "'number-of-rows' = '2000000000'"))
    tables.execute_sql("CREATE TABLE sums (k INT, v INT) WITH ('connector' = 'blackhole')")
    of = profiles_by_name(table_job(tables, SUMS))
    assert of["orders"].basis is Basis.MEASURED
    assert 2000 < of["orders"].records < (30_000_000 if source == "file" else 2 * 10**9)
    assert of["LocalHashAggregate"].selectivity[""] < 0.9  # It emits only when its input has ended.


@pytest.mark.parametrize("file_format", ["json", "csv", "raw"])
def test_rows_are_encoded_as_the_sink_would_and_nothing_is_written(tmp_path, monkeypatch, file_format):
    encoded, compile_operator = [], timing_stand_ins.compiled_operator

    def noting(name, code, given, *rest):
        encoded.append(class_name(given[0]))
        return compile_operator(name, code, given, *rest)

    monkeypatch.setattr(timing_stand_ins, "compiled_operator", noting)
    tables = sql.table_environment()
    tables.execute_sql(ORDERS)
    options = f"'connector' = 'filesystem', 'path' = '{tmp_path}/out', 'format' = '{file_format}'"
    tables.execute_sql(f"CREATE TABLE keys (k INT) WITH ({options})")
    captured = table_job(tables, "INSERT INTO keys SELECT k FROM orders")
    part = jvm_timing.TimedPart(captured, operators_to_time(captured.graph, Options()))
    last = jvm_timing.read_the_jvm(part, 2)[-1].operators[captured.graph.sources[0].id]
    assert last.records_out > 0
    assert encoded == ([] if file_format == "raw" else [f"{file_format.title()}RowDataSerializationSchema"])
    assert not (tmp_path / "out").exists()
