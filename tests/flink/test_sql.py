"""What the pilot sees of a SQL job, and its savepoints."""

import contextlib
import json
import threading
from types import SimpleNamespace

import pandas as pd
import pytest
import sql
from harness import RESTORE_PATH, jar_of, stopped_with_a_savepoint, wait_until, widest_vertex
from layouts import table_job
from pyflink.java_gateway import get_gateway
from pyflink.table.udf import ScalarFunction, udf
from sql_jobs import PLAIN, SECOND, into_nowhere, tables_in
from stages import measure, with_options

from jax_model.workload import Kind, Window
from pyflink_panda import auto_parallelism, hint
from pyflink_panda.core.options import Options
from pyflink_panda.core.profile import Basis
from pyflink_panda.core.sinks import WritesTo
from pyflink_panda.flink.jvm.gateway import free_objects_apart
from pyflink_panda.flink.jvm.java import current_thread
from pyflink_panda.profile.assignments import assignments_for


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    tables = tables_in(folder)
    sql.file_table(tables, "results", "a BIGINT, b BIGINT", folder)
    captured = table_job(
        tables,
        "INSERT INTO results SELECT slow(slow(k)), in_pandas(v) FROM pairs",
        *into_nowhere(
            "SELECT k, COUNT(*) FROM pairs WHERE v < 250 GROUP BY k",
            "SELECT k, total(v) FROM pairs GROUP BY k",
            "SELECT k, w FROM pairs, LATERAL TABLE(twice(v)) AS T(w)",
            "SELECT k, numbering(v) FROM pairs",
            "SELECT k, odd_or_null(v) FROM pairs",
            f"SELECT k, strict_length(UPPER(leak(CONCAT('{folder}/leak', CAST(k AS STRING))))) FROM pairs",
            f"SELECT k, pandas_total(v) FROM events GROUP BY k, HOP(t, {SECOND}, INTERVAL '2' SECOND)",
        ),
    )
    graph, profile = captured.graph, measure(captured, Options())[0]
    return SimpleNamespace(
        of={operator.name: profile[operator.id] for operator in graph.operators},
        operators={operator.name: operator for operator in graph.operators},
        before={op.name: profile[graph.inputs(op.id)[0].upstream] for op in graph.operators if not op.source},
        folder=folder,
    )


def test_each_kind_of_udf_is_timed_by_the_row(pilot):
    least = {"slow": 0.006, "in_pandas": 0.001, "total": 0.003, "twice": 0, "pandas_total": 0}
    assert {pilot.of[name].basis for name in least} == {Basis.MEASURED}
    assert not {name: pilot.of[name].cost for name in least if pilot.of[name].cost.wall_seconds < least[name]}


@pytest.mark.long
def test_a_pandas_udf_is_charged_for_a_row_and_not_for_its_batch(pilot):
    assert pilot.of["in_pandas"].cost.wall_seconds < pilot.of["total"].cost.wall_seconds


def test_rows_and_keys_are_counted_in_the_jvm_too(pilot):
    assert pilot.before["GroupAggregate"].selectivity == {"": 0.25}
    assert pilot.of["GroupAggregate"].keys.top_shares == (0.7, 0.1, 0.1, 0.1)
    assert pilot.of["pandas_total"].keys.count == 7
    assert (pilot.of["slow"].selectivity, pilot.of["twice"].selectivity) == ({"": 1}, {"": 2})
    assert pilot.of["odd_or_null"].selectivity[""] > 0.9  # A null of its own is no padding.


def test_no_effect_gets_out_and_no_padding_reaches_the_next_udf(pilot):
    assert sorted(each.name for each in pilot.folder.iterdir()) == ["pairs"]
    assert pilot.of["leak"].unmeasured_because == "it was about to write a file"
    assert not pilot.of["strict_length"].crashed


def test_state_sources_and_windows_are_read(pilot):
    assert pilot.operators["numbering"].function.state == pilot.of["numbering"].state == ("self.count",)
    assert pilot.operators["total"].function.state == pilot.of["total"].state == ()
    events, pairs = pilot.operators["events"].source, pilot.operators["pairs"].source
    assert (events.origin.name, events.records, events.rate, pairs.records) == ("generator", None, 5, 1000)
    assert pilot.operators["pandas_total"].window == Window("sliding", False, 2, 1)


def test_a_batch_job_is_piloted_through_its_join(tmp_path):
    tables = tables_in(tmp_path, {"execution.runtime-mode": "batch"})
    captured = table_job(
        tables, *into_nowhere("SELECT a.k, busy(b.k) FROM pairs a JOIN pairs b ON a.v = b.v + 1")
    )
    profile = measure(captured, Options())[0]
    assert [op.name for op in captured.graph.operators if profile[op.id].basis is Basis.MEASURED] == ["busy"]


JAVA_UDF = """
public class Touch extends org.apache.flink.table.functions.ScalarFunction {
  public Long eval(String path) throws Exception { return new java.io.File(path).createNewFile() ? 1L : 0L; }
}"""


def test_a_java_udf_stays_as_written_and_the_pilot_ends_before_it(tmp_path):
    tables, jar = tables_in(tmp_path), jar_of("Touch", JAVA_UDF, tmp_path)
    tables.execute_sql(f"CREATE TEMPORARY FUNCTION touch AS 'Touch' USING JAR '{jar}'")
    query = f"SELECT k, busy(touch(CONCAT('{tmp_path}/leak', CAST(slow(k) AS STRING)))) FROM pairs"
    captured = table_job(tables, *into_nowhere(query))
    profile = measure(captured, Options())[0]
    bases = {op.name: profile[op.id].basis for op in captured.graph.operators if op.function}
    assert bases == {"slow": Basis.MEASURED, "busy": Basis.ESTIMATED}
    assert [op.name for op in captured.graph.operators if op.kind is Kind.UNKNOWN] == ["Calc"]
    assert list(tmp_path.glob("leak*")) == []


def test_data_frames_values_and_samples_feed_the_pilot(tmp_path):
    tables = tables_in(tmp_path)
    tables.create_temporary_view("frame", tables.from_pandas(pd.DataFrame({"a": range(3000)})))
    sql.file_table(tables, "later", "name STRING, seen TIMESTAMP_LTZ(3), price DECIMAL(6, 2)", tmp_path, [])
    (tmp_path / "sample.csv").write_text(
        "price;name;seen\n1,50;a;2026-01-02T03:04:05Z\n9,50;b;2026-01-02 03:04:06\n"
    )
    statements = into_nowhere(
        "SELECT a, busy(a) FROM frame",
        "SELECT n, odd_or_null(n) FROM (VALUES (1), (2), (3)) AS T(n)",
        "SELECT 1, strict_length(name) FROM later WHERE price > 2 AND YEAR(seen) = 2026",
    )
    options = Options(sample={"later": tmp_path / "sample.csv"})
    captured = with_options(table_job(tables, *statements), options)
    graph, profile = captured.graph, measure(captured, options)[0]
    assert [source.source.records for source in graph.sources] == [3000, 3, 0]
    assert {profile[op.id].basis for op in graph.operators if op.function} == {Basis.MEASURED}
    assert [profile[op.id].selectivity[""] for op in graph.operators if op.relation.filters] == [0.5]


@pytest.mark.usefixtures("quick_solver")
@pytest.mark.parametrize("merged", [True, False])
def test_a_udf_that_flink_merges_into_a_join_is_not_run_and_the_plan_says_what_to_do(
    tmp_path, merged, capsys
):
    settings = {"execution.runtime-mode": "batch", "table.optimizer.multiple-input-enabled": str(merged)}
    leaking = f"SELECT leak(CONCAT('{tmp_path}/leak', CAST(k AS STRING))) AS w FROM pairs"
    query = f"SELECT b.k FROM ({leaking}) a JOIN (VALUES ('x', 2), ('y', 4)) b(w, k) ON a.w = b.w"
    with pytest.raises(SystemExit), auto_parallelism(dry_run=True, rate=10):
        tables_in(tmp_path, settings).execute_sql(query)
    said = capsys.readouterr().err
    assert list(tmp_path.glob("leak*")) == []
    assert ("multiple-input-enabled to false" in said, "leak was not measured" in said) == (
        merged,
        not merged,
    )


def test_sql_that_fails_only_on_the_sample_does_not_keep_a_udf_from_being_measured(tmp_path):
    tables = tables_in(tmp_path, {"execution.runtime-mode": "batch"}, [(0, n) for n in range(2100)])
    query = (
        "SELECT k, SUM(odd_or_null(v)) / (SELECT COUNT(*) FROM pairs WHERE v > 2050) FROM pairs GROUP BY k"
    )
    captured = table_job(tables, *into_nowhere(query))
    profile = measure(captured, Options())[0]
    assert [profile[op.id].basis for op in captured.graph.operators if op.function] == [Basis.MEASURED]


def test_a_udf_before_a_blackhole_is_a_sink_that_a_live_pilot_must_not_feed(tmp_path):
    tables = tables_in(tmp_path)
    sql.file_table(tables, "results", "a BIGINT, b BIGINT", tmp_path)
    graph = table_job(tables, *into_nowhere(PLAIN), "INSERT INTO results SELECT k, busy(v) FROM pairs").graph
    assert [
        graph[each.operator_id].name
        for each in assignments_for(graph, Options(pilot="live"))
        if each.allow_side_effects
    ] == ["busy"]


@pytest.mark.usefixtures("quick_solver")
def test_a_savepoint_goes_from_as_written_to_tuned_and_back(tmp_path):
    """The UDF leaves the source's chain, which would change every generated operator id."""
    (tmp_path / "words").mkdir()
    savepoint = None
    for count, tuned in enumerate((False, True, False), start=1):
        (tmp_path / "new").write_text("7\n")
        (tmp_path / "new").rename(tmp_path / "words" / str(count))
        restore = {RESTORE_PATH: savepoint} if savepoint else {}
        tables = sql.table_environment({"execution.checkpointing.interval": "200 ms"} | restore)
        sql.file_table(tables, "words", "n BIGINT", tmp_path, **{"source.monitor-interval": "100 ms"})
        sql.file_table(tables, "counts", "n BIGINT, c BIGINT", tmp_path, format="debezium-json")
        tables.create_temporary_function("slow", udf(hint(lambda n: n, wait="20ms"), result_type="BIGINT"))
        with auto_parallelism(pilot="off", slots=2, on_error="fail") if tuned else contextlib.nullcontext():
            result = tables.execute_sql(
                "INSERT INTO counts SELECT slow(n), COUNT(*) FROM words GROUP BY slow(n)"
            )
        job = result.get_job_client()._j_job_client

        def latest():
            return [
                line
                for file in tmp_path.glob("counts/part-*")
                for line in file.read_text().splitlines()
                if '"op":"c"' in line
            ]

        lines = wait_until(lambda count=count: len(latest()) >= count and latest())
        assert widest_vertex(job) == 1 + tuned
        savepoint = stopped_with_a_savepoint(job, tmp_path)
        assert sorted(json.loads(line)["after"]["c"] for line in lines) == list(range(1, count + 1))


def test_the_script_keeps_its_thread_of_the_jvm_while_another_thread_frees_objects():
    """On another thread, the planner fails for want of its metadata."""
    free_objects_apart()
    garbage = [get_gateway().jvm.java.util.ArrayList() for _ in range(2000)]
    (freeing := threading.Thread(target=garbage.clear)).start()
    threads = {current_thread().getId() for _ in range(300)}
    freeing.join()
    assert len(threads) == 1


def test_a_query_with_an_inline_table_and_function_has_the_same_digest_each_time():
    def relations():
        tables = sql.table_environment()

        class Inline(ScalarFunction):
            def eval(self, n):
                return n

        frame = tables.from_pandas(pd.DataFrame({"n": [1, 2]}))
        tables.create_temporary_view(
            "given", frame.select(udf(Inline(), result_type="BIGINT")(frame.n).alias("n"))
        )
        tables.execute_sql("CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole')")
        graph = table_job(tables, "INSERT INTO nowhere SELECT n + 1 FROM given").graph
        return [operator.relation for operator in graph.operators]

    assert relations() == relations()


@pytest.mark.parametrize("mode", ["streaming", "batch"])
def test_a_table_of_files_is_known_to_be_one(tmp_path, mode):
    tables = sql.table_environment({"execution.runtime-mode": mode})
    sql.file_table(tables, "kept", "n INT", tmp_path)
    graph = table_job(tables, "INSERT INTO kept VALUES (1)").graph
    assert next(op for op in graph.operators if op.sink_class).writes_to is WritesTo.FILES
