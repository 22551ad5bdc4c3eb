import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def variables(tmp_path_factory):
    """A cache of the tests' own, none of the developer's options, and this interpreter for Flink to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        # The tests' JVMs are short-lived: their optimising compiler would cost more than it gives.
        patch.setenv("JVM_ARGS", "-XX:TieredStopAtLevel=1")
        for name in [name for name in os.environ if name.startswith("PANDA_")]:
            patch.delenv(name)
        yield dict(os.environ)


@pytest.fixture(autouse=True)
def _fresh_variables(variables):
    """A loopback job leaves a worker's variables behind, and under those no script could start a JVM."""
    os.environ.clear()
    os.environ.update(variables)
