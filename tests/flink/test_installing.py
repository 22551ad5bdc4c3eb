"""Plain `pip install .` beside each supported PyFlink. It needs the package index, and no constraints."""

import json
import os
import shutil
from importlib.metadata import distributions

import pytest
from harness import ROOT, needs, run
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from test_scripts import TWO_SLOTS, check_tuned, job_in

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture
def project(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "project", ignore=ignored)


@pytest.fixture
def venv(tmp_path, stock_start, monkeypatch, folder):
    """A new environment, with the Python of the one in `folder`."""
    needs((ROOT / folder).exists(), "the environments that `make test-long` installs")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(ROOT / folder / "bin/python", "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv"


def packages_in(venv):
    return next(venv.glob("lib/*/site-packages"))


def installed_in(venv):
    return {canonicalize_name(each.name): each for each in distributions(path=[str(packages_in(venv))])}


def needed_by(name, installed):
    """That package, and all that it needs."""
    requirements = map(Requirement, installed[name].requires or ())
    names = [each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]
    return {name}.union(*(needed_by(canonicalize_name(each), installed) for each in names))


@pytest.mark.parametrize("folder", [".venv", ".venv-1.20", ".venv-1.17"])
def test_pip_changes_nothing_that_pyflink_needs(project, venv, tmp_path, folder):
    """A dry run reads only metadata, so that of PyFlink and what it needs is all that is copied."""
    installed = installed_in(ROOT / folder)
    pyflinks = needed_by("apache-flink", installed) - {"setuptools"}  # A new environment has its own.
    for name in pyflinks:
        metadata = packages_in(venv) / f"{name.replace('-', '_')}-{installed[name].version}.dist-info"
        metadata.mkdir()
        text = installed[name].read_text("METADATA") or installed[name].read_text("PKG-INFO")
        (metadata / "METADATA").write_text(text)

    run(venv / "bin/pip", "install", "--dry-run", "--report", tmp_path / "report.json", project)

    report = json.loads((tmp_path / "report.json").read_text())
    added = {canonicalize_name(each["metadata"]["name"]) for each in report["install"]}
    assert added >= {"pyflink-panda", "jax"}
    assert not added & pyflinks


@pytest.mark.parametrize("folder", [".venv-1.17"])
def test_what_pip_picks_beside_the_oldest_pyflink_tunes_a_job(project, venv, tmp_path):
    run(venv / "bin/pip", "install", "--no-compile", "apache-flink==1.17.*")
    before = {name: each.version for name, each in installed_in(venv).items()}
    run(venv / "bin/pip", "install", "--no-compile", project)
    assert before.items() <= {name: each.version for name, each in installed_in(venv).items()}.items()

    job_in(tmp_path, line="")
    variables = os.environ | {"PATH": os.pathsep.join([str(venv / "bin"), os.environ["PATH"]])}
    variables["JAVA_HOME"] = os.environ["JAVA_11_HOME"]
    command = (venv / "bin/pyflink-panda", "run", "job.py", "200", *TWO_SLOTS)
    check_tuned(run(*command, cwd=tmp_path, env=variables), tmp_path)
