"""These tests run real jobs on Flink's mini-cluster. All but those that start a script share one JVM."""

import pytest
from harness import environment


@pytest.fixture
def env():
    return environment()
