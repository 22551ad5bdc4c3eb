"""A real cluster that locks its configuration, has few network buffers, and runs the adaptive scheduler."""

import json
import re
import subprocess
import sys
from http.client import HTTPConnection

import following
import pytest
import standalone
from harness import planned, saved_job, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

JOB = """
import sys, time
from pyflink.common import Types, WatermarkStrategy
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.number_seq import NumberSequenceSource
import pyflink_panda

@pyflink_panda.hint(threads=1)
def first(n):
    time.sleep(0.001)
    return n

@pyflink_panda.hint(threads=1)
def second(n):
    time.sleep(0.001)
    return n

env = StreamExecutionEnvironment.get_execution_environment()
source = NumberSequenceSource(0, int(sys.argv[1]))
numbers = env.from_source(source, WatermarkStrategy.no_watermarks(), "numbers", Types.LONG())
pyflink_panda.hint(numbers.map(first).map(second).filter(lambda n: n < 0).print(), unordered=True)
env.execute("limits")
"""
QUERY = """
import pyflink_panda
from pyflink.table import EnvironmentSettings, TableEnvironment

tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
tables.execute_sql("CREATE TABLE few (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '200')")
tables.execute_sql("CREATE TABLE nowhere (n INT, c BIGINT) WITH ('connector' = 'blackhole')")
tables.execute_sql("INSERT INTO nowhere SELECT n, n % 7 FROM few").wait()
"""
LOCKED = "-Dexecution.program-config.enabled=false"
FREE = "-Dexecution.program-config.wildcards=python.job-options"  # PyFlink itself sets that.
HINTED = ["--panda-pilot=off", "--panda-hint=first.wait=50ms", "--panda-hint=second.wait=50ms"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It has 1,536 buffers, which hold two blocking outputs and their inputs."""
    folder = tmp_path_factory.mktemp("cluster")
    network = {"taskmanager.memory.network.min": "48mb", "taskmanager.memory.network.max": "48mb"}
    # Flink respells it so in the program, which its own lock would take for a change.
    settings = following.ADAPTIVE | network | {"jobmanager.scheduler": "Adaptive"}
    with standalone.session_cluster(folder, 1, settings) as started, started.supervised():
        (folder / "job.py").write_text(JOB)
        (folder / "query.py").write_text(QUERY)
        yield started


@pytest.fixture(autouse=True)
def _with_all_slots_free(cluster):
    wait_until(lambda: cluster.get("/overview")["slots-available"] == 4)


def finished(cluster, settings, *script):
    """What was printed, and the job's id."""
    printed = cluster.flink("run", *settings, "-py", *script, "--panda-on-error=fail")
    job = re.search(r"JobID (\w+)", printed)[1]
    assert cluster.get(f"/jobs/{job}")["state"] == "FINISHED"
    return printed, job


def parameters_of(cluster, job):
    return cluster.get(f"/jobs/{job}/config")["execution-config"]["user-config"]


def test_under_a_lock_a_plan_widens_and_sets_only_what_is_free(cluster, tmp_path):
    goal = [*HINTED, "--panda-rate=20", "--panda-latency=500ms", f"--panda-save={tmp_path / 'plan.json'}"]
    printed, job = finished(cluster, [LOCKED, FREE], "job.py", 200, *goal)
    assert max(cluster.widths(job)) > 1
    assert "Bundle time" not in printed
    assert re.search(r"platform's own settings.*\n(.*\n)* +python.fn-execution.bundle.time: \d+", printed)
    assert "wildcards does not list pipeline.global-job-parameters" in printed

    wider = f"{FREE};pipeline.global-job-parameters;python.fn-execution.bundle.time"
    printed, job = finished(cluster, [LOCKED, wider], "job.py", 200, *goal)
    assert "Bundle time" in printed
    assert "Buffer time" not in printed
    assert "panda.manifest" in parameters_of(cluster, job)

    printed, job = finished(cluster, [LOCKED, FREE], "job.py", 200, f"--panda-apply={tmp_path / 'plan.json'}")
    assert max(cluster.widths(job)) == saved_job(tmp_path / "plan.json")["slots"] > 1
    assert "platform's own settings: python.fn-execution.bundle.time: " in printed


def test_a_query_without_python_is_tuned_under_a_lock_with_no_wildcard_for_python(cluster):
    hinted = ["--panda-pilot=off", "--panda-hint=map-2.wait=10ms", "--panda-rate=200"]
    # The table environment and its planner set these, and keys below them.
    free = "-Dexecution.program-config.wildcards=execution.runtime-mode;pipeline;table;__table"
    _, job = finished(cluster, [LOCKED, free], "query.py", *hinted)
    assert max(cluster.widths(job)) > 1


def test_a_batch_job_widens_only_as_far_as_its_sort_buffers_fit(cluster, tmp_path):
    goal = [*HINTED, "--panda-rate=1M", f"--panda-save={tmp_path / 'plan.json'}"]
    finished(cluster, ["-Dexecution.runtime-mode=batch"], "job.py", 200, *goal)
    assert planned(tmp_path / "plan.json")["first"] == 2


def test_a_saved_plan_whose_groups_the_scheduler_could_size_differently_is_refused(cluster, tmp_path):
    plan = tmp_path / "plan.json"
    cluster.flink(
        "run",
        "-p",
        2,
        "-py",
        "job.py",
        200,
        *HINTED,
        "--panda-slots=2",
        "--panda-dry-run",
        f"--panda-save={plan}",
    )
    document = json.loads(plan.read_text())
    next(row for row in document["jobs"][0]["operators"] if row["name"] == "second")["slot_group"] = "second"
    plan.write_text(json.dumps(document))
    # The client's configuration names another scheduler, so the cluster has to be asked.
    command = [
        "run",
        "-p",
        2,
        "-Djobmanager.scheduler=default",
        "-py",
        "job.py",
        200,
        f"--panda-apply={plan}",
    ]
    with pytest.raises(AssertionError, match="first and second in different slot sharing groups"):
        cluster.flink(*command, "--panda-dry-run")


def test_watch_stops_once_something_else_has_rescaled_the_job(cluster):
    checkpoints = "-Dexecution.checkpointing.interval=1h"
    printed = cluster.flink("run", "-d", checkpoints, "-py", "job.py", 10**12, *HINTED, "--panda-slots=1")
    job = re.search(r"JobID (\w+)", printed)[1]
    command = [
        sys.executable,
        "-m",
        "pyflink_panda",
        "watch",
        f"http://127.0.0.1:{cluster.port}",
        "--rescale",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        try:
            assert any("watching" in line for line in watch.stdout)
            wanted = cluster.get(f"/jobs/{job}/resource-requirements")
            for vertex in wanted.values():
                vertex["parallelism"]["upperBound"] = 2
            connection = HTTPConnection("127.0.0.1", cluster.port, timeout=30)
            connection.request("PUT", f"/jobs/{job}/resource-requirements", json.dumps(wanted))
            assert connection.getresponse().status == 200
            connection.close()
            said = watch.communicate(timeout=120)[1]
        finally:
            watch.kill()
            following.cancel(cluster, job)
    assert watch.returncode == 3
    assert "limits was rescaled by something else" in said
