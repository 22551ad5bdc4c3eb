"""Stops a function in the pilot before it writes, connects or starts a process.

It guards against accidents, and is no sandbox. It rests on Python's audit events, which native code
does not raise; so native code may run only if it is listed here.
"""

import _posixshmem  # type: ignore[import-not-found]
import _posixsubprocess
import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

# Packages whose native code only computes, or does its I/O through Python.
HARMLESS_NATIVE = frozenset(
    {"PIL", "Levenshtein", "charset_normalizer", "cryptography", "fastavro", "google"}
    | {"markupsafe", "mmh3", "msgpack", "msgspec", "numpy", "orjson", "pandas", "pydantic_core", "pyflink"}
    | {"rapidfuzz", "regex", "rpds", "scipy", "simplejson", "sklearn", "threadpoolctl", "ujson", "xxhash"}
    | {"yaml", "zstandard"}
)
# Packages that act in native code, and that Flink's worker has loaded before any function runs.
PRELOADED_NATIVE = frozenset({"_cffi_backend", "cffi", "grpc", "pyarrow"})

WRITE_A_FILE = "write a file"
NATIVE = "native"  # In the name of each act that is only unknown, and may be harmless.

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_ACTS = {
    "change a file": (
        *("os.chflags", "os.chmod", "os.chown", "os.link", "os.mkdir", "os.remove", "os.removexattr"),
        *("os.rename", "os.rmdir", "os.setxattr", "os.symlink", "os.truncate", "os.utime"),
    ),
    "open a connection": (
        *("socket.connect", "socket.getaddrinfo", "socket.gethostbyaddr", "socket.gethostbyname"),
        *("socket.sendmsg", "socket.sendto", "syslog.syslog"),
    ),
    "start or signal a process": (
        *("os.exec", "os.fork", "os.forkpty", "os.kill", "os.killpg", "os.posix_spawn", "os.spawn"),
        *("os.system", "subprocess.Popen"),
    ),
}
_ACT_OF_EVENT = {event: act for act, events in _ACTS.items() for event in events}


class Stopped(BaseException):
    """Not an Exception, so that a function's own `except Exception` does not retry."""


_here = threading.local()


@contextmanager
def guarded(on_stop: Callable[[str], None]) -> Iterator[None]:
    """Inside, and in threads started inside, an effect calls `on_stop` with what it is, and raises."""
    outer, _here.on_stop = getattr(_here, "on_stop", None), on_stop
    try:
        yield
    finally:
        _here.on_stop = outer


def install() -> None:
    """For good: an audit hook cannot be removed. That is why the pilot has a process of its own."""
    sys.dont_write_bytecode = True
    sys.addaudithook(_audit)
    _inherit_in_threads()
    _skip_exit_handlers()
    # These reach the outside with no audit event.
    _forbid(os, ("mkfifo", "mknod"), "change a file")
    _forbid(_posixsubprocess, ("fork_exec",), "start or signal a process")
    _forbid(_posixshmem, ("shm_open", "shm_unlink"), "change a file")
    for module in ("grpc", "grpc.aio"):
        if module in sys.modules:
            _forbid(sys.modules[module], ("insecure_channel", "secure_channel"), "open a connection")


def _forbid(holder: object, names: tuple[str, ...], act: str) -> None:
    def checked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if getattr(_here, "on_stop", None):
                _stop(act)
            return function(*arguments, **keywords)

        return call

    for name in names:
        setattr(holder, name, checked(getattr(holder, name)))


def _stop(act: str) -> NoReturn:
    _here.on_stop(act)
    raise Stopped(act)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if getattr(_here, "on_stop", None) and (act := _act(event, arguments)):
        _stop(act)


def _act(event: str, arguments: tuple[Any, ...]) -> str | None:
    if event == "open":
        return WRITE_A_FILE if arguments[2] & _WRITING and arguments[0] != os.devnull else None
    if event == "sqlite3.connect":
        return None if arguments[0] == ":memory:" else "open a database"
    if event == "import" and arguments[1]:  # Only a native module's event names its file.
        return _unlisted(arguments[0])
    if event in ("ctypes.dlopen", "ctypes.dlsym"):
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("ctypes"):
            frame = frame.f_back
        caller = frame.f_globals.get("__name__", "").partition(".")[0]
        return None if caller in HARMLESS_NATIVE else f"call {NATIVE} code through ctypes"
    return _ACT_OF_EVENT.get(event)


def _unlisted(module: str) -> str | None:
    package = module.partition(".")[0]
    listed = package in HARMLESS_NATIVE or package.endswith("__mypyc")
    if listed or (package in sys.stdlib_module_names and "dbm" not in package):
        return None
    return f"load the {NATIVE} module {package}"


def _inherit_in_threads() -> None:
    start = threading.Thread.start

    def start_guarded(thread: threading.Thread) -> None:
        if on_stop := getattr(_here, "on_stop", None):
            thread.run = guarded(on_stop)(thread.run)  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_guarded  # type: ignore[method-assign,assignment]


def _skip_exit_handlers() -> None:
    """Exit handlers and finalizers would run outside any guard."""
    atexit.register(os._exit, 0)
    atexit.register = lambda function, *_, **__: function  # type: ignore[assignment]
