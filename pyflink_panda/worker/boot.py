"""The worker's end of the link: makes a fresh process look to a function as the script's own would."""

import atexit
import contextlib
import io
import logging
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Iterable
from dataclasses import replace
from multiprocessing.connection import Client, Connection
from typing import Any

from pyflink_panda.analysis.code.digest import digest
from pyflink_panda.core.traits import Home
from pyflink_panda.worker import logs, settings
from pyflink_panda.worker.main_module import Member, stand_in_for_main
from pyflink_panda.worker.once import once
from pyflink_panda.worker.protocol import Channel, Fetch, FetchFromMain, Surroundings, locate


class Script:
    """A worker's connection to the process that submitted the job."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._lock, self._loading = threading.RLock(), threading.RLock()
        self._requests = self._connect(Channel.REQUESTS)
        self._surroundings: Surroundings = self._requests.recv()
        if self._surroundings.pid == os.getpid():
            raise RuntimeError("a function meant for a worker process was started in the script's own")
        self._unchecked = dict(self._surroundings.digests)
        self._unshared_loggers = set(self._surroundings.loggers)
        self._flinks_log_levels = {name: each.level for name, each in logs.logger_states().items()}
        threading.Thread(target=_exit_with, args=(self._connect(Channel.LIFELINE),), daemon=True).start()

        # As in loopback mode, the job's own files, variables and archive folder come first. So do the
        # variables that the JVM started with, which a loopback worker writes over the script's.
        own = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        sys.path[:] = list(dict.fromkeys([*own, *self._surroundings.import_path, *sys.path]))
        sys.argv[:] = self._surroundings.arguments
        for name, value in self._surroundings.environment.items():
            os.environ.setdefault(name, value)
        if "_PYTHON_WORKING_DIR" not in os.environ:
            os.chdir(self._surroundings.working_folder)
        stand_in_for_main(
            self._surroundings.main_file, self._surroundings.main_names, self._from_main, self._loading
        )

    @once
    def share_console(self) -> None:
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(
                _ConsoleForwarder(self._connect(channel)), "utf-8", "backslashreplace", write_through=True
            )
            for channel in (Channel.STDOUT, Channel.STDERR)
        )
        # Beam's threads end with tracebacks when a job does. Those stay in Flink's log.
        sys.excepthook = lambda *error: logging.error("Python worker ended", exc_info=error)
        threading.excepthook = lambda thread: logging.error("Thread ended", exc_info=thread.exc_value)

    @once
    def end_in_order(self) -> None:
        """Has the script wait for the functions' `close` and exit handlers, where they may flush."""
        threading.Thread(target=_leave_on, args=(self._connect(Channel.FAREWELL),), daemon=True).start()

    def share_loggers(self) -> None:
        """Sets the loggers up as the script's are, over what an import did here: the script has that too.

        What a function's `open` has made of a logger since then stays.
        """
        with self._loading:
            while self._unshared_loggers:
                name = self._unshared_loggers.pop()
                setup = self._surroundings.loggers[name]
                level = setup.level or self._flinks_log_levels.get(name, logging.NOTSET)
                logs.adopt(name, replace(setup, level=level), self.report, self._ask)

    def load(self, payload: bytes, homes: Iterable[Home] | None = None) -> Any:
        """Unpickles a function, with the script's settings and variables in place.

        Loads take turns: threads that enter a package by different modules can fail its import.
        """
        with self._loading, settings.kept_through_imports(self._adopt_settings()):
            before, modules = logs.logger_states(), len(sys.modules)
            self._adopt_variables(homes)
            function = pickle.loads(payload)
            if len(sys.modules) > modules:
                changed = {name for name, now in logs.logger_states().items() if now != before.get(name)}
                self._unshared_loggers |= changed & self._surroundings.loggers.keys()
            return function

    @once
    def _adopt_settings(self) -> dict[str, Any]:
        """Takes over the script's process-wide settings.

        That comes with the first load, under the guard, since a setting may name one of the job's modules.
        """
        adopted: dict[str, Any] = pickle.loads(self._surroundings.settings)
        settings.adopt(adopted)
        return adopted

    def _from_main(self, name: str) -> Member | None:
        member: Member | None = self._ask(FetchFromMain(name))
        return member

    def _ask(self, question: object) -> Any:
        with self._lock:
            self._requests.send(question)
            return self._requests.recv()

    def _adopt_variables(self, homes: Iterable[Home] | None) -> None:
        """Takes over the module and class variables that the script changed after their import."""
        with self._lock:
            for home in list(self._unchecked if homes is None else self._unchecked.keys() & set(homes)):
                holder, name = locate(home)
                if not hasattr(holder, name) or digest(getattr(holder, name)) != self._unchecked[home]:
                    self._requests.send(Fetch(home))
                    _assign(holder, name, pickle.loads(self._requests.recv_bytes()))
                del self._unchecked[home]

    def report(self, message: object) -> None:
        with self._lock:
            self._requests.send(message)

    def _connect(self, channel: Channel) -> Connection:
        connection = Client(self._address, "AF_UNIX")
        connection.send((os.getpid(), channel))
        return connection


@once
def join(address: str) -> Script:
    return Script(address)


def silence() -> None:
    """Discards what functions print, in a worker that only measures: it is not the job's output."""
    sys.stdout = sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace")
    threading.excepthook = lambda _: None


def _assign(holder: object, name: str, value: object) -> None:
    """Sets a variable. A container is refilled in place, since other modules may have imported it."""
    present = getattr(holder, name, None)
    if isinstance(present, dict | set) and type(present) is type(value):
        present.clear()
        present.update(value)
    elif isinstance(present, list) and isinstance(value, list):
        present[:] = value
    else:
        setattr(holder, name, value)


def _exit_with(lifeline: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _leave_on(farewell: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        farewell.recv()
        if threading.main_thread().is_alive():  # Or else the interpreter is running the handlers already.
            atexit._run_exitfuncs()
            os._exit(0)


class _ConsoleForwarder(io.RawIOBase):
    """A stream whose bytes go to the script's console, each lot after the module that was being imported."""

    name = "console"

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._lock:
            self._connection.send((_module_being_imported(), bytes(data)))
        return len(data)


def _module_being_imported() -> str:
    """The innermost module whose own code this thread is running, or nothing."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        caller = frame.f_back.f_code.co_name if frame.f_back else ""
        if frame.f_code.co_name == "<module>" and caller == "_call_with_frames_removed":
            return str(frame.f_globals["__name__"])
    return ""
