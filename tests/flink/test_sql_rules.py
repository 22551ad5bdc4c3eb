"""What the guard allows in a SQL job, and what goes wrong without it."""

import pytest
import sql
from harness import environment, from_flink, numbers, saved_job, vertices_of, wait_until
from layouts import classes_for, laid_out, most_subtasks, table_job, table_job_in, with_the_table_job
from pyflink.common import Row, RowKind, Types
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import call, col
from sql_jobs import PLAIN, SECOND, into_nowhere, tables_in

from jax_model.workload import Kind
from pyflink_panda import auto_parallelism, hint
from pyflink_panda.flink.apply.layout import applied

TUMBLING = f"FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(t), {SECOND})) GROUP BY k, window_start, window_end"
KEYED_SINK = "(k BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT) WITH ('connector' = 'print')"
FILES = "'connector' = 'filesystem', 'format' = 'csv', 'path' = 'FOLDER'"
PARTITIONED_SINK = f"(k BIGINT, v BIGINT) PARTITIONED BY (k) WITH ({FILES})"
MINI_BATCH = {
    f"table.exec.mini-batch.{key}": value
    for key, value in [("enabled", "true"), ("allow-latency", "1s"), ("size", "9")]
}
STREAMING = {
    PLAIN: True,
    "SELECT k, COUNT(*) FROM pairs WHERE slow(v) > 0 GROUP BY k": True,
    f"SELECT k, SUM(slow(v)) {TUMBLING}": True,
    "SELECT a.k, b.w FROM pairs a JOIN (SELECT k, slow(v) AS w FROM pairs) b ON a.v = b.w": True,
    "SELECT k, SUM(slow(v)) FROM pairs GROUP BY k": False,  # The running sums show the order.
    f"SELECT k, CAST(SUM(x * slow(v)) AS BIGINT) {TUMBLING}": False,  # Floats round by their order.
    "SELECT k, LAST_VALUE(slow(v)) FROM pairs GROUP BY k": False,
    "SELECT k, v FROM pairs WHERE slow(v) > 0 LIMIT 3": False,
    "SELECT k, slow(v) FROM (SELECT * FROM pairs LIMIT 500)": True,
    "SELECT k, slow(c) FROM (SELECT k, COUNT(*) AS c FROM pairs GROUP BY k)": False,
    "SELECT k, slow(v) + numbering(v) FROM pairs": False,
}
BATCH = {
    "SELECT k, SUM(slow(v)) FROM pairs GROUP BY k": True,
    "SELECT k, slow(c) FROM (SELECT k, COUNT(*) AS c FROM pairs GROUP BY k)": True,
    "SELECT k, slow(v) FROM (SELECT * FROM pairs ORDER BY v LIMIT 500)": False,
}


@pytest.mark.parametrize(
    ("mode", "cases"), {"streaming": STREAMING, "batch": BATCH}.items(), ids=["streaming", "batch"]
)
def test_where_a_udf_may_widen(tmp_path, mode, cases):
    tables = tables_in(tmp_path, {"execution.runtime-mode": mode})
    for query, may_widen in cases.items():
        widths = most_subtasks(table_job(tables, *into_nowhere(query)))
        assert [most > 1 for name, most in widths.items() if "slow" in name] == [may_widen], query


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
            "SELECT k, COUNT(*) FROM pairs WHERE slow(v) > 0 GROUP BY k",
            True,
        ),
        (
            MINI_BATCH,
            "(k BIGINT, v BIGINT) WITH ('connector' = 'print')",
            "SELECT COUNT(*), COUNT(DISTINCT slow(v)) FROM pairs GROUP BY k",
            False,
        ),
    ],
    ids=["appends", "upserts", "event time", "windows", "partitions", "mini-batch", "mini-batch, distinct"],
)
def test_a_sink_with_a_key_gets_its_rows_in_order(tmp_path, settings, sink, query, may_widen):
    tables = tables_in(tmp_path, settings)
    tables.execute_sql(f"CREATE TABLE results {sink}".replace("FOLDER", str(tmp_path / "results")))
    captured = table_job(tables, f"INSERT INTO results {query}")
    assert (most_subtasks(captured, sinks_in_order=False)["slow"] > 1) is may_widen


@pytest.mark.parametrize(
    ("conversion", "may_widen"), [("from_data_stream", True), ("from_changelog_stream", False)]
)
def test_a_stream_that_is_read_as_a_changelog_is_not_dealt_out(env, conversion, may_widen):
    tables = StreamTableEnvironment.create(env)
    rows = hint(numbers(env, 10).map(Row, Types.ROW([Types.LONG()])).name("rows"), unordered=True)
    found = []
    with_the_table_job(tables, getattr(tables, conversion)(rows).execute, found.append)
    assert (most_subtasks(found[0], order="any")["rows"] > 1) is may_widen


def test_columns_that_take_no_null_give_a_collected_result_no_key(tmp_path):
    tables, found = tables_in(tmp_path), []
    with_the_table_job(tables, tables.sql_query("SELECT 1, slow(v) FROM pairs").execute, found.append)
    assert most_subtasks(found[0], sinks_in_order=False)["slow"] > 1 == most_subtasks(found[0])["slow"]


@from_flink(1, 19)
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


def collected(tables, query, name, width):
    """With the operator of this name at this parallelism, where no option would let it have more than 1."""
    with table_job_in(tables, query.execute, **{name: width}) as (result, allowed), result.collect() as rows:
        assert allowed["any"][name] == 1
        return list(rows)


@pytest.mark.long
def test_a_changelog_that_is_dealt_out_has_its_changes_overtake_each_other(tmp_path):
    def counts(width):
        tables = tables_in(tmp_path, {"python.fn-execution.bundle.size": "1"}, [(0, n) for n in range(3)])
        query = tables.sql_query("SELECT k, dawdle(c) FROM (SELECT k, COUNT(*) AS c FROM pairs GROUP BY k)")
        return [row[1] for row in collected(tables, query, "dawdle", width)]

    dealt_out = counts(3)
    assert counts(1) == [1, 1, 2, 2, 3] == sorted(dealt_out) != dealt_out


@pytest.mark.long
def test_a_stream_of_changes_that_is_dealt_out_keeps_rows_that_were_deleted():
    """Each key has three changes, so whichever of two copies is first, half the deletions come too soon."""

    def change(number):
        kind = RowKind.DELETE if number % 3 == 1 else RowKind.INSERT
        return Row.of_kind(kind, number // 3 if number % 3 < 2 else -1)

    def left(width):
        env = environment()
        tables, keys = StreamTableEnvironment.create(env), set()
        changes = numbers(env, 300).map(change, Types.ROW([Types.LONG()])).name("changes")
        for row in collected(tables, tables.from_changelog_stream(changes), "changes", width):
            (keys.discard if row.get_row_kind() is RowKind.DELETE else keys.add)(row[0])
        return keys

    assert left(1) == {-1} < left(2)


@pytest.mark.long
def test_a_sorted_result_that_is_dealt_out_is_no_longer_sorted(tmp_path):
    """The sort needs no exchange here, since the limit has gathered the rows."""

    def result(width):
        tables = tables_in(tmp_path, {"execution.runtime-mode": "batch"})
        first = tables.from_path("pairs").limit(100).select((col("v") + 1).alias("w"))
        query = first.order_by(col("w").desc).select(call("slow", col("w")))
        return [row[0] for row in collected(tables, query, "slow", width)]

    dealt_out = result(2)
    assert result(1) == list(range(100, 0, -1)) == sorted(dealt_out, reverse=True) != dealt_out


@pytest.mark.long
def test_a_batch_operator_that_is_dealt_its_rows_splits_their_groups(tmp_path):
    """It relies on the exchange before its sort, so the two may widen, but only together."""
    tables = tables_in(tmp_path, {"execution.runtime-mode": "batch", "jobmanager.scheduler": "Default"})
    query = "SELECT k, COUNT(*) OVER (PARTITION BY k) FROM pairs"
    captured = table_job(tables, *into_nowhere(query))
    over, sort = (
        op.id for name in ("OverAggregate", "Sort") for op in captured.graph.operators if op.name == name
    )
    (tied,) = (tied for tied in classes_for(captured, order="any") if over in tied.members)
    assert sort in tied.members
    assert tied.most > 1

    def result(**widths):
        with (
            table_job_in(tables, tables.sql_query(query).execute, **widths) as (job, _),
            job.collect() as rows,
        ):
            return set(map(tuple, rows))

    right = {(0, 100), (1, 100), (2, 100), (3, 700)}
    assert result(Sort=2, OverAggregate=2) == right
    assert result(OverAggregate=2) == {(k, count // 2) for k, count in right}


@pytest.mark.parametrize("width", [85, 86])
@pytest.mark.long
def test_the_max_parallelism_stays_even_where_flinks_default_would_change(tmp_path, width):
    tables, query = tables_in(tmp_path), "SELECT a.k, b.k FROM events a JOIN events b ON a.v = b.v"
    with table_job_in(tables, tables.sql_query(query).execute, Join=width) as (result, allowed):
        job = result.get_job_client()
        try:
            vertices = wait_until(lambda: vertices_of(job._j_job_client))
        finally:
            job.cancel().result()
    assert (allowed["keyed"]["Join"], max(each.getMaxParallelism() for each in vertices)) == (85, 128)


@pytest.mark.usefixtures("quick_solver")
@pytest.mark.parametrize(("hints", "width"), [({}, 2), ({"Join": {"cost": "1us"}}, 1)])
def test_state_that_nobody_timed_is_not_narrowed(tmp_path, hints, width):
    """The limit guards the job's speed, so there is no result that goes wrong without it."""
    tables = tables_in(tmp_path, {"parallelism.default": "2"})
    tables.execute_sql(
        "CREATE TABLE narrow (a BIGINT, b BIGINT) WITH ('connector' = 'print', 'sink.parallelism' = '1')"
    )
    with (
        pytest.raises(SystemExit),
        auto_parallelism(dry_run=True, rate=1, hint=hints, save=tmp_path / "plan"),
    ):
        tables.execute_sql("INSERT INTO narrow SELECT a.k, b.k FROM pairs a JOIN pairs b ON a.v = b.v")
    (join,) = (each for each in saved_job(tmp_path / "plan")["operators"] if each["name"] == "Join")
    assert (join["parallelism"], "not narrowed" in join["reason"]) == (width, not hints)
