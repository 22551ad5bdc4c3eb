"""A function behaves in a worker process as it does in the script's own."""

import ast
import atexit
import importlib
import json
import logging
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pytest
import yaml
from harness import (
    RESTORE_PATH,
    environment,
    numbers,
    python,
    stopped_with_a_savepoint,
    wait_until,
    write,
    written,
)
from layouts import execute, laid_out, limits_for
from py4j.protocol import Py4JError
from pyflink.common import Duration, WatermarkStrategy
from pyflink.datastream import MapFunction
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat
from stages import measure

from jax_model.workload import Workers
from pyflink_panda.core.options import Options
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.jvm.generation import java_environment
from pyflink_panda.guard.limits import KeepWorkers

HERE = Path(__file__).parent


def test_a_process_finds_the_settings_that_a_loopback_thread_does(tmp_path):
    ran = python("-O", HERE / "settings_job.py", tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"})
    in_a_process, as_written = map(json.loads, ran.stdout.splitlines()[-2:])
    assert in_a_process == as_written
    expected = {
        "variables": ["after", "before", "before"],  # Flink writes the JVM's over the script's.
        "epoch": "1970-01-01 09:00:00",
        "rounded": "2.67",
        "precision": 28,  # The main thread's own context is not the function's.
        "csv": [10**8, ["a", "b"]],
        "raises": True,
        "asserts": False,
    }
    assert {name: as_written[name] for name in expected} == expected


@pytest.fixture
def script(monkeypatch):
    main = ModuleType("__main__")
    main.__file__ = str(HERE / "own_classes_job.py")
    monkeypatch.setitem(sys.modules, "__main__", main)
    exec(compile(Path(main.__file__).read_text(), main.__file__, "exec"), vars(main))
    return main


def test_the_scripts_classes_are_measured_and_work_as_keys_in_several_processes(script, env, tmp_path):
    write(script.summed(numbers(env, 40), lambda total: total), tmp_path)
    captured = capture(env, {})
    limits = limits_for(captured, measure(captured, Options())[0])
    assert not [limit for limit in limits if isinstance(limit, KeepWorkers)]
    layout = laid_out(captured.graph, "parallelism", make=2, Sum=2)
    execute(captured, replace(layout, workers=Workers.PER_SLOT))
    sums = [(parity, amount) for parity in ("EVEN", "ODD") for amount in range(1, 21)]
    assert sorted(map(ast.literal_eval, written(tmp_path))) == sums


def test_state_of_the_scripts_classes_goes_to_a_process_and_back(script, tmp_path):
    (tmp_path / "in").mkdir()
    settings = {"execution.checkpointing.interval": "200 ms"}
    for count, workers in enumerate([Workers.LOOPBACK, Workers.PER_SLOT, Workers.LOOPBACK], start=1):
        (tmp_path / "in" / str(count)).write_text("1\n")
        env = environment(settings)
        files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(tmp_path / "in"))
        source = files.monitor_continuously(Duration.of_millis(100)).build()
        lines = env.from_source(source, WatermarkStrategy.no_watermarks(), "files")
        write(script.summed(lines, lambda total: total.parity.value), tmp_path / "out")
        captured = capture(env, {})
        with applied(captured, replace(captured.graph.as_written, workers=workers)) as generated:
            job = java_environment(env).executeAsync(generated.stream_graph)
            wait_until(lambda lines=count: len(written(tmp_path / "out")) == lines)
            settings[RESTORE_PATH] = stopped_with_a_savepoint(job, tmp_path)
    assert sorted(map(ast.literal_eval, written(tmp_path / "out"))) == [("ODD", 1), ("ODD", 2), ("ODD", 3)]


class Flushes(MapFunction):
    """Takes longer to close than Flink does to end."""

    def __init__(self, folder):
        self.folder = folder

    def open(self, _context):
        atexit.register((self.folder / "at exit").touch)

    def map(self, record):
        return record

    def close(self):
        time.sleep(1.5)
        (self.folder / "closed").touch()


def test_a_process_gets_to_close_its_functions_and_run_their_exit_handlers(env, tmp_path):
    numbers(env, 1).map(Flushes(tmp_path))
    captured = capture(env, {})
    execute(captured, replace(captured.graph.as_written, workers=Workers.PER_SLOT))
    assert {file.name for file in tmp_path.iterdir()} == {"closed", "at exit"}


def test_a_process_would_lack_what_was_registered_with_a_library(env, tmp_path, monkeypatch):
    monkeypatch.setattr(yaml.SafeLoader, "yaml_constructors", dict(yaml.SafeLoader.yaml_constructors))
    yaml.SafeLoader.add_constructor("!twice", lambda _, node: node.value * 2)
    write(numbers(env, 1).map(lambda n: yaml.safe_load(f"!twice {n}")), tmp_path)
    captured = capture(env, {})
    reasons = [limit.reason for limit in limits_for(captured) if isinstance(limit, KeepWorkers)]
    assert "yaml.SafeLoader" in reasons[0]
    execute(captured, captured.graph.as_written)
    assert written(tmp_path) == ["'00'"]
    with pytest.raises(Py4JError, match="could not determine a constructor"):
        execute(captured, replace(captured.graph.as_written, workers=Workers.PER_SLOT))


def test_a_process_would_lack_the_scripts_log_record_factory(env, tmp_path, monkeypatch):
    def kept():
        return [x.reason for x in limits_for(capture(env, {})) if isinstance(x, KeepWorkers)]

    def redacting(name, level, path, line, _message, *rest):
        return logging.LogRecord(name, level, path, line, "redacted", *rest)

    def logged(number):
        return logging.getLogger("shop").makeRecord("shop", 0, "", 0, f"card {number}", (), None).msg

    write(numbers(env, 1).map(logged), tmp_path)
    assert not any("must run in the thread" in reason for reason in kept())
    monkeypatch.setattr(logging, "_logRecordFactory", redacting)
    assert "the log record factory redacting must run in the thread that logs" in kept()
    captured = capture(env, {})
    execute(captured, captured.graph.as_written)
    assert written(tmp_path) == ["'redacted'"]


def test_what_a_module_prints_on_import_shows_once(env, tmp_path, monkeypatch, capfd):
    for name in ("early", "late"):
        (tmp_path / f"{name}_rules.py").write_text(f"print('loading {name} rules')\ndef check(n): return n")
    monkeypatch.syspath_prepend(tmp_path)
    early = importlib.import_module("early_rules")
    checked = (
        numbers(env, 4)
        .map(early.check)
        .map(lambda n: importlib.import_module("late_rules").check(n))
        .name("late")
    )
    write(checked, tmp_path / "out")
    captured = capture(env, {})
    execute(
        captured, replace(laid_out(captured.graph, "parallelism", check=2, late=2), workers=Workers.PER_SLOT)
    )
    assert re.findall(r"loading (\w+) rules", capfd.readouterr().out) == ["early", "late"]
