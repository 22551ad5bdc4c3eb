"""Environments, sinks and scripts for the tests."""

import contextlib
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pyflink
import pytest
from pyflink.common import Configuration, Encoder, Types
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSink, RollingPolicy
from sql import ON_LOOPBACK

from pyflink_panda.flink.jvm.java import flink_class, get_field, java_class
from pyflink_panda.flink.jvm.version import is_at_least

ROOT = Path(__file__).parents[2]
RESTORE_PATH = "execution.state-recovery.path" if is_at_least(1, 20) else "execution.savepoint.path"


def environment(settings=None):
    configuration = Configuration()
    for key, value in (ON_LOOPBACK | (settings or {})).items():
        configuration.set_string(key, value)
    return StreamExecutionEnvironment.get_execution_environment(configuration).set_parallelism(1)


def numbers(env, count):
    return env.from_collection(range(count), Types.LONG())


def file_sink(folder):
    sink = FileSink.for_row_format(str(folder), Encoder.simple_string_encoder())
    return sink.with_rolling_policy(RollingPolicy.on_checkpoint_rolling_policy()).build()


def write(stream, folder):
    return stream.map(repr, Types.STRING()).sink_to(file_sink(folder))


def written(folder):
    """The lines of the finished part files."""
    return [line for file in sorted(Path(folder).glob("*/part-*")) for line in file.read_text().splitlines()]


def saved_job(path):
    return json.loads(Path(path).read_text())["jobs"][-1]


def planned(path):
    return {operator["name"]: operator["parallelism"] for operator in saved_job(path)["operators"]}


def planned_threads(path):
    return {operator["name"]: operator.get("threads", 1) for operator in saved_job(path)["operators"]}


def run(*command, **keywords):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **keywords)
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-4000:]
    return ran


def python(*arguments, **keywords):
    return run(sys.executable, *arguments, **keywords)


def from_flink(major, minor):
    """Marks a test of something that older releases of Flink lack."""
    return pytest.mark.skipif(not is_at_least(major, minor), reason=f"came with Flink {major}.{minor}")


def needs(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def compile_java(source_file, folder):
    flink = Path(pyflink.__file__).parent / "lib/*"
    run(
        "javac",
        "-J-XX:TieredStopAtLevel=1",
        "-proc:none",
        "--release",
        "11",
        "-cp",
        flink,
        "-d",
        folder,
        source_file,
    )


def jar_of(class_name, source, folder):
    needs(shutil.which("javac"), "a Java compiler")
    (folder / f"{class_name}.java").write_text(source)
    compile_java(folder / f"{class_name}.java", folder)
    with zipfile.ZipFile(folder / "classes.jar", "w") as jar:
        jar.write(folder / f"{class_name}.class", f"{class_name}.class")
    return folder / "classes.jar"


def free_ports(count):
    """Below those that the system hands out, any of which a starting server may be given for itself.

    Each worker of xdist draws from a range of its own, since a port stays free until its server is up.
    """
    first = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 12)

    def is_free(port):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True

    return list(
        itertools.islice(
            filter(is_free, random.SystemRandom().sample(range(first, first + 1000), 500)), count
        )
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.2)
    return result


def vertices_of(job):
    graph = get_field(job, "miniCluster").getArchivedExecutionGraph(job.getJobID()).get()
    return list(graph.getAllVertices().values())


def widest_vertex(job):
    return max(vertex.getParallelism() for vertex in vertices_of(job))


def stopped_with_a_savepoint(job, folder, drain=False):
    canonical = flink_class("core.execution.SavepointFormatType").CANONICAL
    stopping = job.stopWithSavepoint(drain, str(folder), canonical)
    return stopping.get(60, java_class("java.util.concurrent.TimeUnit").SECONDS)
