"""Runs the optimiser in a process of its own.

JAX and cvxpy then load while the pilot runs, and never touch the script's process: not its own use of JAX,
not its accelerator, and not its memory for as long as the job runs.
"""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

from pyflink_panda.core.files import cache_folder
from pyflink_panda.errors import TuningError
from pyflink_panda.solve.answers import Answers, Questions

ANSWER_MARK = b"\0answer\0"  # What stands before it is whatever the libraries printed.
_TIMEOUT_SECONDS = 120
_UNREADABLE = b"Error reading persistent compilation cache entry"
_SERVER_SCRIPT = """
import gc, sys
sys.path[:] = sys.argv[1:]
gc.disable()  # The imports leave no garbage, and looking for it takes a fifth of their time.
from pyflink_panda.solve.server import serve
gc.freeze()
gc.enable()
serve()
"""


class Planner:
    """A handle on the optimiser's process, which starts at once and is killed when the `with` block ends."""

    def __init__(self, weights: Path | None = None) -> None:
        self._weights = weights
        self._compiled = cache_folder() / "compiled"
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PANDA_", "JAX_", "XLA_"))
        }
        environment |= {
            "JAX_PLATFORMS": "cpu",
            "JAX_COMPILATION_CACHE_DIR": str(self._compiled),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        # The script's own folder goes last, where its files cannot stand in for a library.
        import_path = [*sys.path[1:], *sys.path[:1]]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVER_SCRIPT, *map(str, import_path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )

    def __enter__(self) -> "Planner":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def solve(self, questions: Questions) -> Answers:
        """Sends the questions and waits for the answers. The process then exits, so call this only once."""
        try:
            answer, errors = self._process.communicate(
                pickle.dumps((self._weights, questions)), _TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise TuningError(f"the solver gave no answer within {_TIMEOUT_SECONDS} s") from None
        if _UNREADABLE in errors:  # JAX then compiles anew, but never replaces the entry.
            shutil.rmtree(self._compiled, ignore_errors=True)
        if self._process.returncode:
            lines = errors.decode(errors="replace").strip().splitlines()
            raise TuningError(
                f"the solver failed: {lines[-1] if lines else f'status {self._process.returncode}'}"
            )
        answers: Answers = pickle.loads(answer[answer.index(ANSWER_MARK) + len(ANSWER_MARK) :])
        return answers
