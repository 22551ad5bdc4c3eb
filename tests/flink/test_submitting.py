"""Every way to submit a job gets a plan, runs by it, and returns what it returns without PANDA."""

import json
import re

import pytest
import sql
import user_code
from harness import environment, numbers, planned
from pyflink.common import Row, Types
from pyflink.datastream import RuntimeExecutionMode
from pyflink.table import StreamTableEnvironment, TableEnvironment, TableResult
from pyflink.table.udf import udf

from pyflink_panda import auto_parallelism, hint
from pyflink_panda.api import SESSION
from pyflink_panda.options.invocation import read_invocation

pytestmark = pytest.mark.usefixtures("quick_solver")
# A wait of 20 ms needs two copies for this rate. One that is out of reach would cost searches for advice.
WIDE = {"pilot": "off", "rate": 60, "slots": 2, "on_error": "fail"}
QUERY = "SELECT n, copy_of(n) AS c FROM numbers"


def prepared(tables, folder, **hints):
    tables.create_temporary_function(
        "copy_of", hint(udf(sql.Copy(), result_type="STRING"), wait="20ms", **hints)
    )
    sql.file_table(tables, "numbers", "n INT", folder, [[n] for n in range(30)])
    sql.file_table(tables, "results", "n INT, c STRING", folder)
    return tables


def inserted(submit):
    def rows(tables, folder):
        result = submit(tables, folder)
        assert isinstance(result, TableResult)
        result.wait(120_000)
        return sql.rows_in(folder / "results")

    return rows


def selected(tables, _):
    with tables.sql_query(QUERY).execute().collect() as rows:
        return list(rows)


def compiled(tables, folder):
    if hasattr(TableEnvironment, "compile_plan_sql"):
        return tables.sql_query(QUERY).insert_into("results").compile_plan().execute()
    return tables.execute_sql(
        f"COMPILE AND EXECUTE PLAN '{folder}/compiled.json' FOR INSERT INTO results {QUERY}"
    )


WAYS = {
    "execute_sql": inserted(lambda tables, _: tables.execute_sql(f"INSERT INTO results {QUERY}")),
    "execute_insert": inserted(lambda tables, _: tables.sql_query(QUERY).execute_insert("results")),
    "statement set": inserted(
        lambda tables, _: (
            tables.create_statement_set().add_insert_sql(f"INSERT INTO results {QUERY}").execute()
        )
    ),
    "compiled plan": inserted(compiled),
    "Table.execute": selected,
    "to_pandas in batch mode": lambda tables, _: tables.sql_query(QUERY).to_pandas().to_numpy().tolist(),
}


def check_ran_twice_over(rows):
    assert sorted(int(row[0]) for row in rows) == list(range(30))
    assert len({row[1] for row in rows}) == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_plain_table_environment(way, tmp_path):
    tables = prepared(
        sql.table_environment({"execution.runtime-mode": "batch"} if "batch" in way else {}), tmp_path
    )
    with auto_parallelism(**WIDE, save=tmp_path / "plan.json"):
        rows = WAYS[way](tables, tmp_path)
    check_ran_twice_over(rows)
    assert [int(row[0]) for row in rows] == list(range(30))
    (job,) = json.loads((tmp_path / "plan.json").read_text())["jobs"]
    assert {op["name"]: op["threads"] for op in job["operators"] if "threads" in op} == {"copy_of": 2}
    assert "numbers" not in (job["name"] or "")


def witnessed(stream, name):
    pairs = stream.map(lambda record: (record if isinstance(record, int) else record[0],))
    row = Types.ROW([Types.LONG(), Types.INT()])
    witness = hint(pairs.map(user_code.Witness(0)).name(name), wait="20ms", threads=1)
    return witness.map(lambda pair: Row(*pair), row)


@pytest.mark.parametrize("submitted_as", ["a table", "a stream"])
def test_a_mixed_job(env, tmp_path, submitted_as):
    tables = prepared(StreamTableEnvironment.create(env), tmp_path, threads=1)
    tables.create_temporary_view(
        "seen", witnessed(tables.to_data_stream(tables.from_path("numbers")), "first")
    )
    table = tables.sql_query("SELECT f0, copy_of(f0), f1 FROM seen")
    with auto_parallelism(**WIDE, order="any"):
        results = (
            table.execute().collect()
            if submitted_as == "a table"
            else tables.to_data_stream(table).execute_and_collect()
        )
    with results:
        rows = list(results)
    check_ran_twice_over(rows)
    assert {row[2] for row in rows} == {2}


def test_collecting_the_first_records_keeps_their_order(env, capsys):
    with auto_parallelism(**WIDE):
        first = witnessed(numbers(env, 30), "slow").execute_and_collect("first", limit=3)
    assert [tuple(row) for row in first] == [(0, 2), (1, 2), (2, 2)]
    assert re.search(r"plan for first\n.* slow +1 -> 2 [^\n]*fanned out", capsys.readouterr().err, re.S)


def test_a_stream_in_batch_mode(tmp_path, env):
    env.set_runtime_mode(RuntimeExecutionMode.BATCH)
    sums = witnessed(numbers(env, 30), "slow").key_by(lambda row: row[0] % 2, Types.LONG())
    sums = hint(sums.reduce(lambda a, b: Row(a[0] + 2 * b[0], b[1])), unordered=True)
    with (
        auto_parallelism(**WIDE, order="any"),
        sums.map(lambda row: (row[0] % 2, row[1])).execute_and_collect() as results,
    ):
        assert set(results) == {(0, 2), (1, 2)}


def test_the_flags_of_a_script_with_several_jobs(tmp_path, monkeypatch):
    """Each job has a map-2. The bare id is the first job's, and each name is in one job only."""
    hints = ["map-2.max_parallelism=1", "first.wait=5ms", "3:map-2.max_parallelism=2"]
    flags = [*(f"--panda-hint={each}" for each in hints), f"--panda-save={tmp_path}/plan.json"]
    monkeypatch.setattr(SESSION, "invocation", read_invocation(flags, {}))
    widths = []
    for name in ("first", "second", "third"):
        env = environment()
        hint(numbers(env, 30).map(abs).name(name), wait="20ms", threads=1)
        with pytest.raises(SystemExit), auto_parallelism(**WIDE | {"slots": 3, "rate": 200}, dry_run=True):
            env.execute()
        widths.append(planned(tmp_path / "plan.json")[name])
    assert widths == [1, 3, 2]


def test_a_dry_run_ends_at_the_first_statement_that_would_submit(tmp_path, capsys):
    tables = prepared(sql.table_environment(), tmp_path)
    with auto_parallelism(**WIDE, dry_run=True):
        tables.execute_sql("CREATE VIEW few AS SELECT * FROM numbers")
        tables.execute_sql(f"EXPLAIN {QUERY}")
        with pytest.raises(SystemExit) as end:
            tables.execute_sql(f"INSERT INTO results {QUERY}")
    assert end.value.code == 0
    assert "few" in tables.list_views()
    assert capsys.readouterr().err.count("1 x 2 threads") == 1
    assert not (tmp_path / "results").exists()


def test_an_unsupported_version_runs_as_written_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pyflink_panda.flink.jvm.version.FLINK_VERSION", "1.16.3")
    with auto_parallelism(**WIDE | {"on_error": "run"}):
        rows = selected(prepared(sql.table_environment(), tmp_path), tmp_path)
    assert (len(rows), len({row[1] for row in rows})) == (30, 1)
    assert "left as written: PyFlink 1.16.3 is not supported" in capsys.readouterr().err
