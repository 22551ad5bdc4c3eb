"""Finds the code in the script's logging set-up that works only in the thread which logs.

A worker process sends its log records to the script's filters and handlers. Those then run in a thread of the
script, which has neither the function's stack nor its thread-local and context variables.
"""

import contextvars
import inspect
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from pyflink_panda.analysis.code.libraries import package_of, unknown_among
from pyflink_panda.analysis.code.reach import CONSTRUCTORS, Reach, attributes, is_routine, is_users, reach
from pyflink_panda.analysis.script.dependents import Dependents
from pyflink_panda.analysis.script.files import ENGINE
from pyflink_panda.core.script import LogHook

# The names by which code asks the standard library about the thread or process that runs it.
_ABOUT_THE_CALLER = {
    "contextvars": {"copy_context"},
    "inspect": {"currentframe", "stack"},
    "logging": {"currentframe"},
    "sys": {"_getframe", "exc_info", "exception"},
    "threading": {"current_thread", "currentThread", "get_ident", "get_native_id"},
    "thread": {"get_ident", "get_native_id"},
    "traceback": {"extract_stack", "format_exc", "format_stack", "print_exc", "print_stack", "walk_stack"},
}
_METHODS = (FunctionType, staticmethod, classmethod)
_PARTS = (logging.Handler, logging.Formatter, logging.Filter)


def log_hooks(dependents: Dependents, with_the_roots_handlers: bool) -> Iterator[LogHook]:
    """Reads the loggers as they are now.

    Flink replaces the root's handlers when a worker starts. So they count only if an import adds them later.
    """
    if (factory := logging.getLogRecordFactory()) is not logging.LogRecord:
        yield LogHook(f"the log record factory {_name_of(factory)}")
    named = [
        each for each in logging.root.manager.loggerDict.copy().values() if isinstance(each, logging.Logger)
    ]
    own_classes = [type(logger) for logger in named if is_users(logger, set())]
    for cls in dict.fromkeys([logging.root.manager.loggerClass or logging.getLoggerClass(), *own_classes]):
        if cls is not logging.Logger:
            yield LogHook(f"the logger class {cls.__name__}")
    for logger in [logging.root, *named]:
        handlers = logger.handlers if with_the_roots_handlers or logger is not logging.root else []
        for part in _with_their_parts([*logger.filters, *handlers]):
            # What a library puts on its own logger is not the job's logging.
            is_built_in = _package_of(part) == package_of(logger.name) and not is_users(part, set())
            if not is_built_in and (hook := _hook_of(part, dependents)):
                yield hook


def _with_their_parts(parts: list[object]) -> list[object]:
    """Adds the filters and formatter of each handler, and the handlers and formatters that any part wraps."""
    for part in parts:
        held = [*attributes(part).values()] if isinstance(part, _PARTS) else []
        inner: list[object] = [each for each in held if isinstance(each, _PARTS)]
        inner += part.filters if isinstance(part, logging.Handler) else []
        parts += [each for each in inner if not any(each is known for known in parts)]
    return parts


def _hook_of(part: object, dependents: Dependents) -> LogHook | None:
    """What a filter, handler or formatter needs of the thread. A library may keep variables of its own."""
    reached = reach(_own_code(part))
    what = f"the script's {_name_of(part)}"
    if any(reached.names & _ABOUT_THE_CALLER.get(name.lstrip("_"), set()) for name in reached.libraries):
        return LogHook(what)
    bases = {_package_of(cls) for cls in type(part).__mro__ if not is_users(cls, set())}
    libraries = unknown_among(reached.libraries | bases) - ENGINE
    libraries |= set() if is_users(part, set()) else unknown_among([_package_of(part)]) - ENGINE
    variables = _thread_variables(reached)
    if not (libraries or variables):
        return None
    holders = set(_modules_that_hold(variables))
    libraries |= {package_of(name) for name in holders if not is_users(sys.modules[name], set())}
    return LogHook(what, frozenset(holders).union(*(dependents.of(name) or () for name in libraries)))


def _own_code(part: Any) -> list[Callable[..., Any]]:
    """The part if it is a plain callable, and the methods that the user's classes give it."""
    if not isinstance(part, _PARTS) and callable(part):
        is_a_librarys = is_routine(part) and not is_users(part, set())
        return [] if is_a_librarys else [part]
    own = (cls for cls in type(part).__mro__ if is_users(cls, set()))
    written = (name for cls in own for name, each in vars(cls).items() if isinstance(each, _METHODS))
    methods = sorted(set(written) - CONSTRUCTORS)
    held = [each for each in attributes(part).values() if is_routine(each) and is_users(each, set())]
    return [*(getattr(part, name) for name in methods), *held]


def _thread_variables(reached: Reach) -> list[object]:
    values = (variable.value for variable in reached.variables)
    holders = (
        each.__self__ if inspect.isbuiltin(each) else each for each in values
    )  # As with `variable.get`.
    return [each for each in holders if isinstance(each, threading.local | contextvars.ContextVar)]


def _modules_that_hold(variables: Iterable[object]) -> Iterator[str]:
    wanted = set(map(id, variables))
    for name, module in sys.modules.copy().items() if wanted else ():
        if type(module) is ModuleType and not wanted.isdisjoint(map(id, vars(module).copy().values())):
            yield name


def _package_of(part: object) -> str:
    return package_of(str(getattr(part, "__module__", "builtins")))


def _name_of(part: object) -> str:
    return str(getattr(part, "__name__", type(part).__name__))
