"""SQL's own operators are timed in Flink, on the job's input and with its state backend."""

import pytest
import sql
from layouts import table_job
from stages import profiles_by_name

from pyflink_panda.core.profile import Basis
from pyflink_panda.flink.pilot import jvm_timing
from pyflink_panda.flink.pilot.jvm_timing import settings_of_the_state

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
    folders = dict.fromkeys(
        ("state.backend.rocksdb.localdir", "execution.checkpointing.dir"), tmp_path.as_uri()
    )
    assert settings_of_the_state(job(**backend, **folders)) == backend


@pytest.mark.long
def test_rocksdb_is_timed_anew_and_is_dearer_than_the_heap():
    heap, rocksdb = (
        profiles_by_name(job(**{"state.backend.type": x}))["GroupAggregate"] for x in ("hashmap", "rocksdb")
    )
    assert (heap.basis, rocksdb.basis) == (Basis.MEASURED,) * 2
    assert rocksdb.cost.cpu_seconds > heap.cost.cpu_seconds
