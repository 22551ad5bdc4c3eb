"""The hook through which a SQL job's transformations pass."""

import pytest
from pyflink.table import DataTypes, EnvironmentSettings, TableEnvironment
from pyflink.table.udf import ScalarFunction, udf

from pyflink_panda import auto_parallelism
from pyflink_panda.flink.java import items
from pyflink_panda.flink.tables import intercepted, java_table_environment
from pyflink_panda.flink.transformations import Transformations

INSERT = "INSERT INTO results SELECT n, copies(n) FROM numbers"


@pytest.fixture
def tables(tmp_path):
    class Copies(ScalarFunction):
        def open(self, context):
            self.identity = id(self)

        def eval(self, _):
            return self.identity

    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set("parallelism.default", "1").set("rest.bind-address", "localhost")
    tables.create_temporary_function("copies", udf(Copies(), result_type=DataTypes.BIGINT()))
    tables.execute_sql(
        "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', "
        "'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '30')"
    )
    tables.execute_sql(
        "CREATE TABLE results (n INT, c BIGINT) "
        f"WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{tmp_path}/out')"
    )
    return tables


def rows(tmp_path):
    return [line.split(",") for file in tmp_path.glob("out/*") for line in file.read_text().splitlines()]


def test_a_udf_set_to_three_subtasks_runs_as_three(tables, tmp_path):
    def widen(roots):
        nodes = Transformations.reachable_from(items(roots)).physical
        (python,) = [node for node in nodes if "Python" in node.java.getName()]
        python.java.setParallelism(3)

    with intercepted(java_table_environment(tables), widen):
        result = tables.execute_sql(INSERT)
    result.wait(120_000)
    assert sorted(int(n) for n, _ in rows(tmp_path)) == list(range(1, 31))
    assert len({copy for _, copy in rows(tmp_path)}) == 3


def test_a_dry_run_ends_at_the_first_statement_that_would_submit(tables, tmp_path):
    with auto_parallelism(dry_run=True):
        tables.execute_sql("CREATE VIEW few AS SELECT * FROM numbers")
        with pytest.raises(SystemExit) as end:
            tables.execute_sql(INSERT)
    assert end.value.code == 0
    assert "few" in tables.list_views()
    assert not (tmp_path / "out").exists()


def test_a_sql_job_runs_as_written(tables, tmp_path):
    with auto_parallelism():
        tables.execute_sql(INSERT).wait(120_000)
    assert len(rows(tmp_path)) == 30
