"""Environments, sinks and scripts for the tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pyflink.common import Configuration, Encoder, Types
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSink, RollingPolicy

ROOT = Path(__file__).parents[2]
_ON_LOOPBACK = dict.fromkeys(
    ["jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address"], "localhost"
)


def environment(settings=None):
    configuration = Configuration()
    for key, value in (_ON_LOOPBACK | (settings or {})).items():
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


def run(*command, **keywords):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **keywords)
    assert ran.returncode == 0, ran.stderr[-4000:]
    return ran


def python(*arguments, **keywords):
    return run(sys.executable, *arguments, **keywords)


def needs(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
