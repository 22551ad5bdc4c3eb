"""Stops a function in the pilot or a trial before it writes, connects or starts a process.

It guards against accidents, and is no sandbox. Python's audit events tell of Python's own effects, and the
kernel refuses those of native code. Where the kernel cannot, only native code that is listed may run.
"""

import _posixshmem  # type: ignore[import-not-found]
import _posixsubprocess
import atexit
import contextlib
import functools
import itertools
import os
import re
import socket
import sqlite3
import ssl
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

from pyflink_panda.analysis.code.libraries import package_of
from pyflink_panda.worker import native
from pyflink_panda.worker.acts import (
    CHANGE_A_FILE,
    CONNECT,
    OPEN_A_DATABASE,
    SEND,
    START_A_PROCESS,
    WRITE_A_FILE,
    Act,
)
from pyflink_panda.worker.kernel import roles, watch
from pyflink_panda.worker.kernel.watch import OnStop

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_ACTS = {
    CHANGE_A_FILE: (
        *("os.chflags", "os.chmod", "os.chown", "os.link", "os.mkdir", "os.remove", "os.removexattr"),
        *("os.rename", "os.rmdir", "os.setxattr", "os.symlink", "os.truncate", "os.utime"),
    ),
    CONNECT: (
        *("socket.connect", "socket.getaddrinfo", "socket.gethostbyaddr", "socket.gethostbyname"),
        *("socket.sendmsg", "socket.sendto", "syslog.syslog"),
    ),
    START_A_PROCESS: (
        *("os.exec", "os.fork", "os.forkpty", "os.kill", "os.killpg", "os.posix_spawn", "os.spawn"),
        *("os.system", "subprocess.Popen"),
    ),
}
_ACT_OF_EVENT = {event: act for act, events in _ACTS.items() for event in events}
_READ_ONLY_DATABASE = r"file:[^?]*\?(.*&)?(mode=ro|immutable=1)(&|$)"
# As soon as it is imported, onnxruntime would write files and connect, to report to its makers.
_WITHOUT_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
_NATIVE_EVENTS = frozenset({"import", "ctypes.dlopen", "ctypes.dlsym"})


class Stopped(BaseException):
    """Ends a guarded function. It is no Exception, so that an `except Exception` does not retry."""


class _ThreadState(threading.local):
    """Whom to tell of this thread's effects, if it runs guarded code."""

    on_stop: OnStop | None = None
    is_opening_a_watched_database = False


class _NativeGuard:
    """The kernel's watch over native code, or else tripwires on the native code that is not listed."""

    def __init__(self) -> None:
        self.watch: watch.Watch | None = None
        self.is_enforced = False
        self.packages_with_unlisted_code = set(native.PRELOADED)
        self._tripwires: native.Tripwires | None = None
        self._is_due = False
        self._starting = threading.Lock()

    def install(self) -> None:
        self.watch = watch.Watch() if watch.is_available() else None
        self._is_due = True

    def arm(self) -> None:
        """Starts watching native code, if that has not begun.

        The filter waits for the first guarded call, so that a worker of live functions never has it.
        """
        if self._is_due:
            with self._starting:
                if self._is_due:
                    self.is_enforced = bool(self.watch and self.watch.start())
                    self._tripwires = None if self.is_enforced else native.Tripwires(_stop_at_tripwire)
                    self._is_due = False
        if self._tripwires:
            self._tripwires.lay()


_here, _native = _ThreadState(), _NativeGuard()
_call_roles = itertools.count(roles.FIRST_CALL)


class _Acting(contextlib.ContextDecorator):
    """Gives the thread a role while inside. It is a class for speed: a trial enters one for each record."""

    def __init__(self, role: int, on_stop: OnStop | None) -> None:
        self._role, self._on_stop = role, on_stop

    def __enter__(self) -> None:
        self._outer_role = _native.watch.switch(self._role, self._on_stop) if _native.watch else self._role
        self._outer_on_stop, _here.on_stop = _here.on_stop, self._on_stop

    def __exit__(self, *_: object) -> None:
        _here.on_stop = self._outer_on_stop
        if _native.watch:
            _native.watch.switch(self._outer_role, self._outer_on_stop)


def guarded(on_stop: OnStop) -> contextlib.AbstractContextManager[None]:
    """Makes a block in which code may not act.

    Inside, and in what is handed to threads from there, an effect fails and `on_stop` is told what it is.

    Python code gets `Stopped`, and native code EACCES. Either way `on_stop` is called before the block ends.
    It may be called again, later and from another thread, if a thread that was started inside goes on.
    Of nested guards, only the innermost is told.
    """
    _native.arm()
    return _Acting(next(_call_roles), on_stop)


def allowed() -> contextlib.AbstractContextManager[None]:
    """Makes a block in which a live function may act.

    Outside it, a library's own threads may not act for it in a guarded worker.
    """
    return _Acting(roles.LIVE, None)


def unlisted_native(modules: Iterable[str]) -> list[str]:
    """The packages of those modules that have, or have loaded, native code that is not known to be harmless.

    The kernel has refused its effects, but nobody can see what it keeps from one call to the next.
    """
    return sorted(_native.packages_with_unlisted_code.intersection(map(package_of, modules)))


def install() -> None:
    """Sets up the guard in this process.

    Neither an audit hook nor a filter can be removed, so the pilot has a process of its own.
    """
    sys.dont_write_bytecode = True
    os.environ.update(_WITHOUT_TELEMETRY)
    _native.install()
    sys.addaudithook(_audit)
    _carry_into_threads()
    _skip_exit_handlers()
    _watch_databases()
    # These reach the outside with no audit event.
    _forbid(os, ("mkfifo", "mknod"), CHANGE_A_FILE)
    _forbid(_posixsubprocess, ("fork_exec",), START_A_PROCESS)
    _forbid(_posixshmem, ("shm_open", "shm_unlink"), CHANGE_A_FILE)
    # A live function may have left a connection open. A pair of Unix sockets only wakes an event loop.
    _forbid(socket.socket, ("send", "sendall"), SEND, lambda own, *_: own.family != socket.AF_UNIX)
    _forbid(ssl.SSLSocket, ("send", "sendall", "write"), SEND)
    for module in ("grpc", "grpc.aio"):
        if module in sys.modules:
            _forbid(sys.modules[module], ("insecure_channel", "secure_channel"), CONNECT)


def _forbid(
    holder: object, names: tuple[str, ...], act: Act, when: Callable[..., bool] = lambda *_: True
) -> None:
    def checked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if _here.on_stop and when(*arguments):
                _stop(_here.on_stop, act)
            return function(*arguments, **keywords)

        return call

    for name in names:
        setattr(holder, name, checked(getattr(holder, name)))


def _stop(on_stop: OnStop, act: Act) -> NoReturn:
    if _native.watch:  # This act may only be cleaning up after one that the kernel has refused.
        _native.watch.catch_up()
    on_stop(act)
    raise Stopped(act.description)


def _stop_at_tripwire(package: str) -> None:
    if _here.on_stop:
        _stop(_here.on_stop, Act(f"use the native module {package}", is_certain=False))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _NATIVE_EVENTS:
        act = _running_native_code(event, arguments)
    else:
        act = _act(event, arguments) if _here.on_stop else None
    if act and _here.on_stop:
        _stop(_here.on_stop, act)


def _act(event: str, arguments: tuple[Any, ...]) -> Act | None:
    if event == "open":
        return WRITE_A_FILE if arguments[2] & _WRITING and arguments[0] != os.devnull else None
    if event == "sqlite3.connect":
        database = os.fsdecode(arguments[0])
        if _native.is_enforced and re.match(_READ_ONLY_DATABASE, database):
            return None  # The kernel refuses any write that SQLite may still attempt.
        is_watched = _native.is_enforced or _here.is_opening_a_watched_database
        return None if database == ":memory:" and is_watched else OPEN_A_DATABASE
    if event == "sqlite3.load_extension" and not _native.is_enforced:
        return Act("load a native extension of SQLite", is_certain=False)
    return _ACT_OF_EVENT.get(event)


def _running_native_code(event: str, arguments: tuple[Any, ...]) -> Act | None:
    """Notes which packages load unlisted native code. That is an act only if the kernel does not watch it."""
    caller = sys._getframe(1).f_back
    if event == "import":
        if not arguments[1] or native.is_listed(arguments[0]):  # Only a native module's event names its file.
            return None
        package = package_of(arguments[0])
        act = Act(f"load the native module {package}", is_certain=False)
    elif native.is_trusted_with_ctypes(caller):
        return None
    else:
        package, act = "ctypes", Act("call native code through ctypes", is_certain=False)
    _native.packages_with_unlisted_code.update([package, *native.libraries_on_the_stack(caller)])
    return None if _native.is_enforced else act


def _carry_into_threads() -> None:
    """Has new threads and pools' tasks keep the guard of the code that starts them.

    A pool's thread takes its role from each task, since guarded and live functions may share the pool.
    """
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def as_here(is_task: bool) -> _Acting:
        if _here.on_stop:
            return _Acting(-next(_call_roles), _here.on_stop)
        role = _native.watch.role() if _native.watch else roles.ENGINE
        return _Acting(roles.HELPER if role == roles.LIVE and not is_task else role, None)

    def start_as_here(thread: threading.Thread) -> None:
        thread.run = as_here(is_task=False)(thread.run)  # type: ignore[method-assign]
        start(thread)

    def submit_as_here(
        pool: ThreadPoolExecutor, task: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Future[Any]:
        return submit(pool, as_here(is_task=True)(task), *arguments, **keywords)

    threading.Thread.start = start_as_here  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_as_here  # type: ignore[method-assign,assignment]
    if _native.watch:
        _native.watch.adopt_threads()


def _watch_databases() -> None:
    """Has each SQLite connection ask before it attaches a file, which it does with no audit event.

    `VACUUM INTO` attaches its target too. Where the kernel watches, it sees which attachments write.
    """
    connect = sqlite3.connect

    def authorize(action: int, file: str | None, *_: object) -> int:
        is_on_disk = file not in ("", ":memory:")  # None stands for a parameter or an expression.
        if action == sqlite3.SQLITE_ATTACH and is_on_disk and _here.on_stop:
            _here.on_stop(OPEN_A_DATABASE)
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    @functools.wraps(connect)
    def connect_and_watch(*arguments: Any, **keywords: Any) -> Any:
        _here.is_opening_a_watched_database = True
        try:
            connection = connect(*arguments, **keywords)
        finally:
            _here.is_opening_a_watched_database = False
        if not _native.is_enforced:
            connection.set_authorizer(authorize)
        return connection

    for module in ("sqlite3", "sqlite3.dbapi2", "_sqlite3"):  # A pickle names the last.
        vars(sys.modules[module])["connect"] = connect_and_watch


def _skip_exit_handlers() -> None:
    """Ends the process without exit handlers and finalizers, which would run outside any guard."""
    atexit.register(os._exit, 0)
    atexit.register = lambda function, *_, **__: function  # type: ignore[assignment]
