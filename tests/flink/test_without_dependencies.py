"""With only PyFlink beside it, the package applies a saved plan, and says what planning would need."""

import json
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import standalone
from harness import ROOT, planned, python, run, wait_until, written
from test_installing import installed_in, needed_by, packages_in

JOB = """
import sys, time
from pyflink.common import Encoder, Types
from pyflink.datastream import KeyedProcessFunction, StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSink
from pyflink.datastream.state import ValueStateDescriptor

def look_up(number):
    time.sleep(0.002)
    return number

def score(number):
    return number + 0 * sum(range(50_000))

class Count(KeyedProcessFunction):
    def open(self, runtime_context):
        self.seen = runtime_context.get_state(ValueStateDescriptor("seen", Types.LONG()))

    def process_element(self, number, context):
        self.seen.update(seen := (self.seen.value() or 0) + 1)
        yield f"{number} {seen}"

env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(1)
numbers = env.from_collection(range(600), Types.LONG()).map(look_up).map(score)
counts = numbers.key_by(lambda number: number % 7).process(Count(), Types.STRING())
counts.sink_to(FileSink.for_row_format(sys.argv[1], Encoder.simple_string_encoder()).build())
env.execute()
"""
RESULTS = [f"{number} {number // 7 + 1}" for number in range(600)]
NAMES = {
    "source-1": "Collection Source",
    "map-2": "look_up",
    "map-3": "score",
    "process-4": "Count",
    "sink-5": "Sink",
}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The interpreter of an environment that has links to PyFlink and to what that needs."""
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    installed, own = installed_in(Path(sys.prefix)), packages_in(Path(sys.prefix))
    tops = {file.parts[0] for name in needed_by("apache-flink", installed) for file in installed[name].files}
    for top in tops - {"..", "__pycache__"}:
        (packages_in(folder) / top).symlink_to(own / top)
    return folder / "bin/python"


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "panda.whl", "w", zipfile.ZIP_DEFLATED) as zipped:
        for file in (each for name in ("pyflink_panda", "jax_model") for each in (ROOT / name).rglob("*.*")):
            if file.suffix != ".pyc":
                zipped.write(file, file.relative_to(ROOT))
        assert sum(each.file_size for each in zipped.infolist()) < 5 * 2**20
    return tmp_path / "panda.whl"


@pytest.fixture
def in_the_bare(bare, archive, tmp_path):
    """Runs `python -m pyflink_panda` there, with the package unpacked as pip would."""
    zipfile.ZipFile(archive).extractall(tmp_path / "unpacked")
    (tmp_path / "job.py").write_text(JOB)
    paths = {"PYTHONPATH": tmp_path / "unpacked", "PATH": bare.parent}
    variables = os.environ | {
        name: f"{first}{os.pathsep}{os.environ.get(name, '')}" for name, first in paths.items()
    }

    def command(*arguments):
        given = [bare, "-m", "pyflink_panda", *arguments]
        return subprocess.run(given, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=200)

    return command


def with_every_lever(path):
    changed = {"map-2": {"threads": 8}, "map-3": {"parallelism": 2, "ordered_fan_out": True}}
    operators = [
        {"id": at, "name": name, "parallelism": 1, **changed.get(at, {})} for at, name in NAMES.items()
    ]
    settings = {
        "workers": "per-operator",
        "state_cache_size": 2000,
        "bundle_size": 5000,
        "bundle_time_ms": 200,
    }
    path.write_text(json.dumps({"format": 2, "jobs": [{**settings, "operators": operators}]}))


def test_an_unedited_job_takes_a_plan_with_every_lever(in_the_bare, tmp_path):
    with_every_lever(tmp_path / "plan.json")
    ran = in_the_bare("job.py", "out", "--panda-apply", "plan.json")
    assert ran.returncode == 0, ran.stderr[-3000:]
    assert all(
        each in ran.stderr for each in ("in 8 threads", "fanned out", "per-operator", "cache-size 2000")
    )
    assert "PANDA: warning" not in ran.stderr
    assert written(tmp_path / "out") == RESULTS


@pytest.mark.long
def test_asked_to_plan_it_says_what_to_install_and_switched_off_it_runs(in_the_bare, tmp_path):
    for arguments in (["plan", "job.py"], ["job.py", "out", "--panda-dry-run"]):
        ran = in_the_bare(*arguments)
        assert (ran.returncode, "without --no-deps" in ran.stderr, "Traceback" in ran.stderr) == (
            1,
            True,
            False,
        )
    assert in_the_bare("missing.py").returncode == 2
    assert in_the_bare("job.py", "out", "--no-auto-parallelism").returncode == 0
    assert written(tmp_path / "out") == RESULTS


@pytest.mark.long
def test_application_mode_takes_the_package_as_a_file(bare, archive, tmp_path):
    (job := tmp_path / "job.py").write_text(JOB.replace("range(600)", "range(6000)"))
    (described := tmp_path / "cluster.yaml").write_text("task_managers: {slots: 2, cores: 2, memory: 4GB}")
    plan = tmp_path / "plan.json"
    python("-m", "pyflink_panda", "plan", job, "out", "--panda-cluster", described, "--panda-save", plan)
    assert planned(plan)["score"] == 2
    assert run(bare, "-c", "import importlib.util as u; print(u.find_spec('psutil'))").stdout == "None\n"

    interpreters = dict.fromkeys(("python.executable", "python.client.executable"), str(bare))
    with standalone.configured(tmp_path, interpreters) as cluster:
        cluster.add_to_lib(*standalone.HOME.glob("opt/flink-python-*.jar"))
        driver = ["--job-classname", "org.apache.flink.client.python.PythonDriver"]
        shipped = ["-pyfs", f"{archive},{job}", "-pym", "pyflink_panda", "job.py"]
        manager, printed = cluster.start(
            "standalone-job", *driver, *shipped, tmp_path / "out", "--panda-apply", plan
        )
        cluster.start("taskmanager")
        wait_until(lambda: manager.poll() is not None, 200)
    assert re.search("applied plan.json: .*score 1 -> 2", printed.read_text())
    assert sorted(written(tmp_path / "out")) == sorted(
        f"{number} {number // 7 + 1}" for number in range(6000)
    )
