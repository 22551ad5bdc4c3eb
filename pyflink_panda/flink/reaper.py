"""Leaves no JVM or worker behind. PyFlink starts its JVM deaf to Ctrl-C, and the workers inherit that."""

import atexit
import contextlib
import sys

import psutil

_GRACE_SECONDS = 5


def reap_at_exit() -> None:
    atexit.register(_reap)


def _reap() -> None:
    """Touches only a JVM that this process started. One that is idle after a normal end leaves by itself."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if "org.apache.flink.client.python.PythonGatewayServer" in child.cmdline():
                workers = child.children(recursive=True)
                if workers or interrupted:
                    _end(child, workers)


def _end(jvm: psutil.Process, workers: list[psutil.Process]) -> None:
    jvm.terminate()  # Lets it delete its temporary files.
    with contextlib.suppress(psutil.TimeoutExpired):
        jvm.wait(_GRACE_SECONDS)
    for process in [jvm, *workers]:
        with contextlib.suppress(psutil.Error):
            process.kill()
