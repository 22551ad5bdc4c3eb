"""The script's end of the link to the worker processes of a local job."""

import atexit
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import cloudpickle

from pyflink_panda.analysis.code.digest import digest
from pyflink_panda.core.traits import Home
from pyflink_panda.worker import logs
from pyflink_panda.worker.main_module import member_of
from pyflink_panda.worker.protocol import (
    Channel,
    Fetch,
    FetchFromMain,
    FilterRecord,
    Logged,
    Surroundings,
    locate,
)
from pyflink_panda.worker.settings import script_settings

_DRAIN_SECONDS = 5
_CLOSING_SECONDS = 10
# A socket's whole path must fit in 104 bytes on macOS, and in 108 on Linux.
_LONGEST_FOLDER_BYTES, _SHORT_FOLDER = 80, "/tmp"


class WorkerLink:
    """Hands workers the script's surroundings, prints what they print, and ends them when it closes.

    It listens on a Unix socket, in a folder that only this user can enter.
    """

    def __init__(self, variables: Iterable[Home], on_report: Callable[[Any], None] = lambda _: None) -> None:
        self._on_report = on_report
        self._main = sys.modules["__main__"]
        self._surroundings = Surroundings(
            pid=os.getpid(),
            loggers=logs.logger_setups(),
            import_path=[str(Path(entry).absolute()) for entry in sys.path],
            environment=dict(os.environ),
            working_folder=str(Path.cwd()),
            arguments=list(sys.argv),
            digests={home: digest(getattr(*locate(home))) for home in variables},
            settings=cloudpickle.dumps(script_settings()),
            main_file=vars(self._main).get("__file__"),
            main_names=frozenset(name for name in vars(self._main).copy() if not name.startswith("__")),
        )
        self._workers: dict[Connection, int] = {}  # Only while connected, so no id is of another process.
        self._servers: list[threading.Thread] = []
        self._farewells: set[Connection] = set()
        self._worker_left = threading.Condition()
        self._console = threading.Lock()
        self._importers = dict.fromkeys(sys.modules.copy(), os.getpid())
        self._closed = False
        fits = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER_BYTES
        self._folder = Path(tempfile.mkdtemp(prefix="panda-", dir=None if fits else _SHORT_FOLDER))
        self.address = str(self._folder / "link")
        self.import_folder = str(self._folder)
        package = Path(__file__).parent.parent
        (self._folder / package.name).symlink_to(package)
        self._listener = Listener(self.address, "AF_UNIX", backlog=128)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        atexit.register(self.close)

    def __enter__(self) -> "WorkerLink":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:  # Flink ends a job without waiting for its workers to close the functions.
            self._await_workers(_CLOSING_SECONDS)
        self.close()

    @property
    def has_workers(self) -> bool:
        return any(server.is_alive() for server in self._servers)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self.close)
        with contextlib.suppress(OSError):
            Client(self.address, "AF_UNIX").close()  # Wakes the acceptor.
        self._acceptor.join(_DRAIN_SECONDS)
        self._listener.close()
        for farewell in list(self._farewells):
            with contextlib.suppress(OSError):
                farewell.send(None)
        self._await_workers(_DRAIN_SECONDS)
        for worker in set(self._workers.copy().values()) - {os.getpid()}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
        for server in self._servers:
            server.join(_DRAIN_SECONDS)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _await_workers(self, seconds: float) -> None:
        """Waits for the job's own workers to end. One that only measures has nothing to finish."""
        with self._worker_left:
            self._worker_left.wait_for(lambda: not self._farewells, seconds)

    def _accept(self) -> None:
        while not self._closed:
            server = threading.Thread(target=self._serve, args=(self._listener.accept(),), daemon=True)
            with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread once the script has ended.
                server.start()
                self._servers = [*filter(threading.Thread.is_alive, self._servers), server]

    def _serve(self, connection: Connection) -> None:
        with connection, contextlib.suppress(EOFError, OSError), contextlib.ExitStack() as stack:
            pid, channel = connection.recv()
            self._workers[connection] = pid
            stack.callback(self._workers.pop, connection)
            if channel is Channel.REQUESTS:
                self._answer(connection)
            elif channel is Channel.LIFELINE:
                connection.recv()
            elif channel is Channel.FAREWELL:
                self._keep_until_it_ends(connection)
            else:
                self._print(connection, channel, pid)

    def _keep_until_it_ends(self, farewell: Connection) -> None:
        self._farewells.add(farewell)
        try:
            farewell.recv()
        finally:
            with self._worker_left:
                self._farewells.remove(farewell)
                self._worker_left.notify_all()

    def _answer(self, connection: Connection) -> None:
        connection.send(self._surroundings)
        while True:
            message = connection.recv()
            if isinstance(message, Fetch):
                connection.send_bytes(cloudpickle.dumps(getattr(*locate(message.home))))
            elif isinstance(message, FetchFromMain):
                connection.send(member_of(self._main, message.name))
            elif isinstance(message, Logged):
                logs.handle(message)
            elif isinstance(message, FilterRecord):
                connection.send(logs.filtered(message))
            else:
                self._on_report(message)

    def _print(self, connection: Connection, channel: Channel, pid: int) -> None:
        """Passes whole lines on, so that those of two workers do not mix.

        What a module prints on import shows once, from the first process that imports it.
        """
        unfinished = b""
        try:
            while True:
                module, printed = connection.recv()
                if not module or self._importers.setdefault(module, pid) == pid:
                    lines, newline, unfinished = (unfinished + printed).rpartition(b"\n")
                    self._write(channel, lines + newline)
        finally:
            self._write(channel, unfinished)

    def _write(self, channel: Channel, printed: bytes) -> None:
        stream = sys.stdout if channel is Channel.STDOUT else sys.stderr
        if printed:
            with self._console:
                stream.write(printed.decode(errors="replace"))
                stream.flush()
