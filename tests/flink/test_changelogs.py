"""Which rows may be taken back is the planner's word, and which running counts show their input's order."""

import contextlib

import pytest
from harness import environment, from_flink
from layouts import limits_for, most_subtasks, table_job, with_the_table_job
from pyflink.common import RowKind
from pyflink.table import StreamTableEnvironment
from pyflink.table.udf import udf
from sql_jobs import PLAIN, SECOND, into_nowhere, tables_in

from pyflink_panda import auto_parallelism
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.guard.limits import parallelism_groups

on_flink_2 = from_flink(2, 1)

WINDOWS = f"FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(t), {SECOND})) GROUP BY k, window_start, window_end"
RANKED = (
    "SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY {}) AS n FROM {}) WHERE n = 1"
)
ONLY_INSERTS = {
    f"SELECT k, SUM(v) AS v {WINDOWS}": True,
    "SELECT k, SUM(v) OVER (PARTITION BY k ORDER BY t) AS v FROM events": True,
    RANKED.format("p", "(SELECT *, PROCTIME() AS p FROM pairs)"): True,
    RANKED.format("v", "pairs"): False,  # Flink 2's planner has this and the next wrong.
    f"SELECT a.k, b.v FROM ({RANKED.format('v', 'pairs')}) a JOIN pairs b ON a.k = b.k": False,
    "SELECT * FROM pairs WHERE v IN (SELECT k FROM events)": True,
    "SELECT * FROM pairs WHERE v NOT IN (SELECT k FROM events)": False,
    "SELECT a.k, b.v FROM pairs a JOIN events b ON a.v = b.k": True,
    "SELECT a.k, b.v FROM pairs a LEFT JOIN events b ON a.v = b.k": False,
    f"SELECT k, SUM(v) AS v FROM changes GROUP BY k, TUMBLE(t, {SECOND})": True,
    "SELECT k, v FROM changes": False,
}
IN_ANY_ORDER = {
    "COUNT(*), 1": True,
    "COUNT(DISTINCT never_null(w)), 1": True,
    "COUNT(DISTINCT never_null(w)), COUNT(*)": False,
    "COUNT(DISTINCT never_null(w)), COUNT(DISTINCT never_null(k))": False,
    "COUNT(*) FILTER (WHERE w > 5), COUNT(*)": False,
    "COUNT(*) FILTER (WHERE w > 5), 1": False,
    "COUNT(w), COUNT(*)": False,
    "COUNT(w), 1": False,
    "COUNT(DISTINCT w), 1": False,
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changelogs")
    tables = tables_in(folder)
    tables.create_temporary_function("never_null", udf(abs, result_type="BIGINT NOT NULL"))
    tables.execute_sql(
        "CREATE TABLE changes (k BIGINT, v BIGINT, t TIMESTAMP(3), WATERMARK FOR t AS t) WITH "
        f"('connector' = 'filesystem', 'format' = 'debezium-json', 'path' = '{folder}/pairs')"
    )
    return tables


def may_be_dealt_out(captured):
    """Under `order=any`, only a changelog ties the function to the operator before it."""
    limits = limits_for(captured, order="any")
    (slow,) = (operator.id for operator in captured.graph.operators if operator.name == "slow")
    (group,) = (each for each in parallelism_groups(captured.graph, limits) if slow in each.members)
    return group.most > 1 and captured.graph.inputs(slow)[0].upstream not in group.members


def behind(tables, query):
    return table_job(tables, *into_nowhere(f"SELECT k, slow(v) FROM ({query})"))


@pytest.mark.parametrize(("query", "only_inserts"), ONLY_INSERTS.items())
def test_a_udf_widens_behind_what_only_inserts(tables, query, only_inserts):
    assert may_be_dealt_out(behind(tables, query)) is only_inserts


@on_flink_2
def test_an_over_that_is_not_ordered_by_time_takes_rows_back(tables):
    assert not may_be_dealt_out(
        behind(tables, "SELECT k, SUM(v) OVER (PARTITION BY k ORDER BY v) v FROM pairs")
    )


@on_flink_2
@pytest.mark.parametrize(
    ("query", "widens"), [(PLAIN, True), (f"SELECT k, slow(v) FROM (SELECT k, SUM(v) AS v {WINDOWS})", False)]
)
def test_in_a_compiled_plan_whatever_holds_state_counts_as_updating(tables, query, widens):
    plan, found = tables.sql_query(query).insert_into("nowhere").compile_plan(), []
    with_the_table_job(tables, plan.execute, found.append)
    assert may_be_dealt_out(found[0]) is widens


@pytest.mark.parametrize(
    ("query", "is_seen", "widens"),
    [
        (f"SELECT k, SUM(v) {WINDOWS}", True, True),
        ("SELECT k, SUM(v) FROM events GROUP BY k", True, False),
        (f"SELECT k, SUM(v) {WINDOWS}", False, False),
        ("SELECT k, v + 1 FROM events", False, True),
    ],
)
def test_a_table_that_becomes_a_stream_keeps_the_planners_word(query, is_seen, widens):
    env = environment()
    tables = StreamTableEnvironment.create(env)
    tables.execute_sql(
        "CREATE TABLE events (k BIGINT, v BIGINT, t TIMESTAMP(3), WATERMARK FOR t AS t) "
        "WITH ('connector' = 'datagen')"
    )
    with auto_parallelism() if is_seen else contextlib.nullcontext():
        tables.to_changelog_stream(tables.sql_query(query)).map(repr).name("slow").print()
    assert may_be_dealt_out(capture(env, {})) is widens


@pytest.mark.parametrize(("counts", "commutes"), IN_ANY_ORDER.items())
def test_a_udf_widens_before_running_counts_that_hide_the_order(tables, counts, commutes):
    query = f"SELECT {counts} FROM (SELECT k, slow(v) AS w FROM pairs) WHERE w IS DISTINCT FROM 3 GROUP BY k"
    widths = most_subtasks(table_job(tables, *into_nowhere(query)))
    assert {most > 1 for name, most in widths.items() if "slow" in name} == {commutes}


def test_a_count_that_skips_nulls_shows_whether_one_came_first(tmp_path):
    tables = tables_in(tmp_path, rows=[(1, 0), (1, 5), (2, 5), (2, 0)])
    with tables.execute_sql("SELECT k, COUNT(NULLIF(v, 0)) FROM pairs GROUP BY k").collect() as changes:
        assert list(map(tuple, changes)) == [(1, 0), (1, 0), (1, 1), (2, 1)]


def test_an_ascending_top_1_replaces_its_row(tmp_path):
    tables = tables_in(tmp_path, rows=[(1, 5), (1, 0)])
    with tables.execute_sql(RANKED.format("v", "pairs")).collect() as changes:
        assert RowKind.UPDATE_AFTER in [row.get_row_kind() for row in changes]
