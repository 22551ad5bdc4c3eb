import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest

_VARIABLES = pytest.StashKey[dict]()
# Short jobs never repay the optimising compiler or a concurrent collector. The check of bytecode stays on:
# Flink compiles PANDA's Java at run time, and lets through what only that check refuses.
_JVM_FLAGS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=200m -XX:+UseSerialGC -XX:MetaspaceSize=200m"


def pytest_configure(config):
    """Before collection, since importing a test module may start the JVM that the tests share."""
    cache = tempfile.TemporaryDirectory(prefix="panda-tests-")
    config.add_cleanup(cache.cleanup)
    for name in [name for name in os.environ if name.startswith("PANDA_")]:
        del os.environ[name]
    (flags := Path(cache.name, "jvm-flags")).write_text(_JVM_FLAGS)  # PyFlink 1.17 passes on only one word.
    os.environ.update(
        XDG_CACHE_HOME=cache.name,
        XDG_DATA_HOME=cache.name,
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),  # For Flink.
        JVM_ARGS=f"@{flags}",
    )
    if hasattr(config, "workerinput"):
        # PANDA reads the script, and xdist's is `python -c "exec(...)"`, which could change any library.
        sys.orig_argv[-1] = "import pytest"


def pytest_sessionstart(session):
    """After each conftest has set its variables, and before a JVM's start adds `FLINK_HOME` to them."""
    session.config.stash[_VARIABLES] = dict(os.environ)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk through all that the libraries have loaded.


@pytest.fixture(autouse=True)
def _fresh_variables(pytestconfig):
    """A loopback job leaves a worker's variables behind, and under those no script could start a JVM."""

    def restore():
        pytests_own = {name: value for name, value in os.environ.items() if name.startswith("PYTEST_")}
        os.environ.clear()
        os.environ.update(pytestconfig.stash[_VARIABLES] | pytests_own)

    restore()
    yield
    restore()  # For the fixtures of the next module, which are set up before this one.


@pytest.fixture(autouse=True)
def _a_script_of_its_own(monkeypatch):
    monkeypatch.setattr("pyflink_panda.api.SESSION.jobs", 0)
