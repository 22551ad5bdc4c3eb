"""What the pilot sees of a SQL job, what the guard allows in it, and its savepoints."""

import contextlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyflink
import pytest
import sql
import user_code
from harness import needs, numbers, run, stopped_with_a_savepoint, wait_until, widest_vertex
from layouts import classes_for, laid_out, table_job, with_the_table_job
from pyflink.common import Row, Types
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import call, col
from pyflink.table.udf import udaf, udf, udtf

from jax_model.workload import Kind, Window
from pyflink_panda import auto_parallelism, hint
from pyflink_panda.flink.apply import applied
from pyflink_panda.graph import Origin
from pyflink_panda.measuring import measure
from pyflink_panda.options.table import Options
from pyflink_panda.preparing import with_options
from pyflink_panda.profile.assignments import assignments_for
from pyflink_panda.profile.values import Basis

SECOND = "INTERVAL '1' SECOND"
ROWS = [(min(n % 10, 3), n) for n in range(1000)]


def tables_in(folder, settings=None, rows=ROWS):
    tables = sql.table_environment(settings)
    sql.file_table(tables, "pairs", "k BIGINT, v BIGINT", folder, rows)
    tables.execute_sql(
        "CREATE TABLE events (k BIGINT, v BIGINT, x DOUBLE, t TIMESTAMP(3), WATERMARK FOR t AS t) "
        "WITH ('connector' = 'datagen', 'rows-per-second' = '5', 'fields.k.min' = '1', 'fields.k.max' = '7')"
    )
    tables.execute_sql("CREATE TABLE nowhere (a BIGINT, b BIGINT) WITH ('connector' = 'blackhole')")
    functions = {
        "slow": udf(user_code.wait, result_type="BIGINT"),
        "busy": udf(user_code.compute, result_type="BIGINT"),
        "in_pandas": udf(sql.wait_for_each, result_type="BIGINT", func_type="pandas"),
        "twice": udtf(sql.twice, result_types=["BIGINT"]),
        "total": udaf(sql.Total(), result_type="BIGINT", accumulator_type="ARRAY<BIGINT>"),
        "pandas_total": udaf(lambda column: column.count(), result_type="BIGINT", func_type="pandas"),
        "numbering": udf(sql.Numbering(), result_type="BIGINT"),
        "odd_or_null": udf(sql.odd_or_null, result_type="BIGINT"),
        "dawdle": udf(sql.dawdle, result_type="BIGINT"),
        "leak": udf(user_code.append_line, result_type="STRING NOT NULL"),
        "strict_length": udf(len, result_type="BIGINT"),
    }
    for name, function in functions.items():
        tables.create_temporary_function(name, function)
    return tables


def into_nowhere(*queries):
    return [f"INSERT INTO nowhere {query}" for query in queries]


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
    assert all(pilot.of[name].cost.wall_seconds >= seconds for name, seconds in least.items())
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
    assert (events.origin, events.records, events.rate, pairs.records) == (Origin.GENERATOR, None, 5, 1000)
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
    needs(shutil.which("javac"), "a Java compiler")
    (tmp_path / "Touch.java").write_text(JAVA_UDF)
    run("javac", "-proc:none", "-cp", Path(pyflink.__file__).parent / "lib/*", "Touch.java", cwd=tmp_path)
    run("jar", "cf", "touch.jar", "Touch.class", cwd=tmp_path)
    tables = tables_in(tmp_path)
    tables.execute_sql(f"CREATE TEMPORARY FUNCTION touch AS 'Touch' USING JAR '{tmp_path}/touch.jar'")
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


TUMBLING = f"FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(t), {SECOND})) GROUP BY k, window_start, window_end"
PLAIN = "SELECT k, slow(v) FROM pairs"
KEYED_SINK = "(k BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT) WITH ('connector' = 'print')"
FILES = "'connector' = 'filesystem', 'format' = 'csv', 'path' = 'never-written'"
PARTITIONED_SINK = f"(k BIGINT, v BIGINT) PARTITIONED BY (k) WITH ({FILES})"
MINI_BATCH = {
    f"table.exec.mini-batch.{key}": value
    for key, value in [("enabled", "true"), ("allow-latency", "1s"), ("size", "9")]
}
STREAMING = {
    PLAIN: True,
    "SELECT k, COUNT(slow(v)) FROM pairs GROUP BY k": True,
    f"SELECT k, SUM(slow(v)) {TUMBLING}": True,
    "SELECT a.k, b.w FROM pairs a JOIN (SELECT k, slow(v) AS w FROM pairs) b ON a.v = b.w": True,
    "SELECT k, SUM(slow(v)) FROM pairs GROUP BY k": False,  # The running sums show the order.
    f"SELECT k, CAST(SUM(x * slow(v)) AS BIGINT) {TUMBLING}": False,  # Floats round by their order.
    "SELECT k, LAST_VALUE(slow(v)) FROM pairs GROUP BY k": False,
    "SELECT * FROM (SELECT k, slow(v) AS w FROM pairs) WHERE w > 0 LIMIT 3": False,
    "SELECT k, slow(c) FROM (SELECT k, COUNT(*) AS c FROM pairs GROUP BY k)": False,
    "SELECT k, slow(v) + numbering(v) FROM pairs": False,
}
BATCH = {
    "SELECT k, SUM(slow(v)) FROM pairs GROUP BY k": True,
    "SELECT k, slow(c) FROM (SELECT k, COUNT(*) AS c FROM pairs GROUP BY k)": True,
    "SELECT k, slow(v) FROM (SELECT * FROM pairs ORDER BY v LIMIT 500)": False,
}


def most_subtasks(captured, **options):
    return {
        captured.graph[at].name: tied.most for tied in classes_for(captured, **options) for at in tied.members
    }


@pytest.mark.parametrize(
    ("mode", "cases"), {"streaming": STREAMING, "batch": BATCH}.items(), ids=["streaming", "batch"]
)
def test_where_a_udf_may_widen(tmp_path, mode, cases):
    tables = tables_in(tmp_path, {"execution.runtime-mode": mode})
    for query, may_widen in cases.items():
        widths = most_subtasks(table_job(tables, *into_nowhere(query)))
        assert [most > 1 for name, most in widths.items() if "slow" in name] == [may_widen], query


def test_a_sort_that_needs_no_exchange_is_still_the_results_order(tmp_path):
    tables = tables_in(tmp_path, {"execution.runtime-mode": "batch"})
    first = tables.from_path("pairs").limit(500).select((col("v") + 1).alias("w"))
    found = []
    with_the_table_job(
        tables, first.order_by(col("w").desc).select(call("slow", col("w"))).execute, found.append
    )
    assert most_subtasks(found[0], order="any")["slow"] == 1


@pytest.mark.parametrize(
    ("settings", "sink", "query", "may_widen"),
    [
        ({}, "(k BIGINT, v BIGINT) WITH ('connector' = 'print')", PLAIN, True),
        ({}, KEYED_SINK, PLAIN, False),
        ({}, KEYED_SINK, "SELECT k, slow(v) FROM events", False),
        ({}, KEYED_SINK, f"SELECT k, SUM(slow(v)) {TUMBLING}", True),
        ({"execution.runtime-mode": "batch"}, PARTITIONED_SINK, PLAIN, True),
        (
            MINI_BATCH,
            "(k BIGINT, v BIGINT) WITH ('connector' = 'print')",
            "SELECT k, COUNT(slow(v)) FROM pairs GROUP BY k",
            True,
        ),
    ],
    ids=["appends", "upserts", "upserts in event time", "upserts windows", "partitions", "mini-batch"],
)
def test_a_sink_with_a_key_gets_its_rows_in_order(tmp_path, settings, sink, query, may_widen):
    tables = tables_in(tmp_path, settings)
    tables.execute_sql(f"CREATE TABLE results {sink}")
    assert (most_subtasks(table_job(tables, f"INSERT INTO results {query}"))["slow"] > 1) is may_widen


@pytest.mark.parametrize(
    ("conversion", "may_widen"), [("from_data_stream", True), ("from_changelog_stream", False)]
)
def test_a_stream_that_is_read_as_a_changelog_is_not_dealt_out(env, conversion, may_widen):
    tables = StreamTableEnvironment.create(env)
    rows = hint(numbers(env, 10).map(Row, Types.ROW([Types.LONG()])).name("rows"), unordered=True)
    found = []
    with_the_table_job(tables, getattr(tables, conversion)(rows).execute, found.append)
    assert (most_subtasks(found[0], order="any")["rows"] > 1) is may_widen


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
        graph[each.operator_id].name for each in assignments_for(graph, Options(pilot="live")) if each.may_act
    ] == ["busy"]


def test_columns_that_take_no_null_give_a_collected_result_no_key(tmp_path):
    tables, found = tables_in(tmp_path), []
    with_the_table_job(tables, tables.sql_query("SELECT 1, slow(v) FROM pairs").execute, found.append)
    assert most_subtasks(found[0])["slow"] > 1


def test_scan_parallelism_is_a_pin_that_leaves_the_udf_free(tmp_path):
    tables = tables_in(tmp_path)
    tables.execute_sql(
        "CREATE TABLE wide (k BIGINT) WITH ('connector' = 'datagen', 'scan.parallelism' = '3')"
    )
    captured = table_job(tables, *into_nowhere("SELECT k, slow(k) FROM wide"))
    assert [(op.parallelism, op.pinned_by_user) for op in captured.graph.sources] == [(3, True)]
    assert most_subtasks(captured)["slow"] > 3
    with applied(captured, laid_out(captured.graph, "parallelism", slow=2)) as generated:
        assert generated.placed[captured.nodes["source-1"]].getParallelism() == 3


def test_what_no_option_lifts(tmp_path):
    tables = tables_in(tmp_path, {"parallelism.default": "2"})
    sql.file_table(tables, "changes", "k BIGINT, v BIGINT", tmp_path, [], format="debezium-json")
    sql.file_table(tables, "three", "a BIGINT, b BIGINT", tmp_path, **{"sink.parallelism": 3})
    captured = table_job(
        tables,
        *into_nowhere("SELECT COUNT(*), MAX(v) FROM pairs", "SELECT k, slow(v) FROM changes"),
        "INSERT INTO three SELECT k, CAST(RAND(1) * 9 AS BIGINT) FROM events",
    )
    widths = most_subtasks(captured, order="any")
    assert (widths["GroupAggregate"], widths["slow"]) == (1, 2)
    assert [op.name for op in captured.graph.operators if op.kind is Kind.UNKNOWN] == ["Calc"]
    assert [
        (op.parallelism, op.pinned_by_user) for op in captured.graph.shown if op.name == "filesystem"
    ] == [(3, True)]


def test_a_changelog_that_is_dealt_out_ends_on_a_wrong_row(tmp_path):
    def last_count(width):
        tables = tables_in(
            tmp_path, {"python.fn-execution.bundle.size": "1"}, rows=[(0, n) for n in range(3)]
        )
        query = tables.sql_query("SELECT k, dawdle(c) FROM (SELECT k, COUNT(*) AS c FROM pairs GROUP BY k)")
        with contextlib.ExitStack() as stack:

            def lay_out(captured):
                assert most_subtasks(captured, order="any")["dawdle"] == 1
                layout = laid_out(captured.graph, "parallelism", dawdle=width)
                return stack.enter_context(applied(captured, layout)).stream_graph

            with with_the_table_job(tables, query.execute, lay_out).collect() as rows:
                return [row[1] for row in rows]

    assert last_count(1) == [1, 1, 2, 2, 3] != last_count(3)


@pytest.mark.usefixtures("quick_solver")
def test_a_savepoint_goes_from_as_written_to_tuned_and_back(tmp_path):
    """The UDF leaves the source's chain, which would change every generated operator id."""
    (tmp_path / "words").mkdir()
    savepoint = None
    for count, tuned in enumerate((False, True, False), start=1):
        (tmp_path / "new").write_text("7\n")
        (tmp_path / "new").rename(tmp_path / "words" / str(count))
        restore = {"execution.state-recovery.path": savepoint} if savepoint else {}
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
