"""A job on a real connector that the pilot cannot replay is measured on a sample, with no connection."""

import json
import select
import socket

import broker
import pytest
from harness import needs, python
from pyflink.version import __version__ as flink_version

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        not flink_version.startswith("1.20"), reason="the connectors are built for Flink 1.20"
    ),
]

JOB = """
import sys, time
from pyflink.table import EnvironmentSettings, TableEnvironment
from pyflink.table.udf import udf

@udf(result_type="STRING")
def tidy(name):
    time.sleep(0.002)
    return name.title()

tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
tables.get_config().set("pipeline.jars", sys.argv[1]).set("parallelism.default", "1")
tables.create_temporary_function("tidy", tidy)
columns = "id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED"
tables.execute_sql(f"CREATE TABLE users ({columns}) WITH ({sys.argv[2]})")
tables.execute_sql("CREATE TABLE tidied (id INT, name STRING) WITH ('connector' = 'print')")
tables.execute_sql("INSERT INTO tidied SELECT id, tidy(name) FROM users").wait()
"""
DRIVER = "com.mysql:mysql-connector-j:8.0.33"
CONNECTORS = {
    "flink-connector-jdbc:3.3.0-1.20": "'connector' = 'jdbc', 'url' = 'jdbc:mysql://127.0.0.1:PORT/shop'",
    "flink-sql-connector-mysql-cdc:3.5.0": "'connector' = 'mysql-cdc', 'hostname' = '127.0.0.1', "
    "'port' = 'PORT', 'database-name' = 'shop'",
}


@pytest.mark.parametrize("connector", CONNECTORS)
def test_a_sample_stands_in_for_the_source(tmp_path, connector):
    needs(broker.can_be_fetched(), "Maven")
    folders = (
        broker.fetched(each, with_dependencies=False) for each in (f"org.apache.flink:{connector}", DRIVER)
    )
    jars = ";".join(next(folder.glob("*.jar")).as_uri() for folder in folders)
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "users.csv").write_text("id,name\n" + "".join(f"{n},user {n}\n" for n in range(200)))
    with socket.create_server(("127.0.0.1", 0)) as database:
        options = CONNECTORS[connector].replace("PORT", str(database.getsockname()[1]))
        options += ", 'table-name' = 'users', 'username' = 'reader', 'password' = 'secret'"
        command = "-m", "pyflink_panda", "plan", "--json", "job.py", jars, options
        ran = python(*command, "--panda-sample", "users.csv", cwd=tmp_path)
        assert not select.select([database], [], [], 0)[0]
    bases = {each["name"]: each["basis"] for each in json.loads(ran.stdout)["jobs"][0]["operators"]}
    assert bases["tidy"] == "measured"
