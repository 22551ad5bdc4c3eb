"""Finds a function that appends to a file through `logging`, as to an audit trail."""

import logging
from collections.abc import Iterator, Sequence

from pyflink_panda.analysis.code.calls import Call
from pyflink_panda.analysis.code.reach import Reach
from pyflink_panda.analysis.effects.ambient import logger_names
from pyflink_panda.analysis.effects.data_flow import DataFlow

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    **dict.fromkeys(("warn", "warning"), logging.WARNING),
    **dict.fromkeys(("error", "exception"), logging.ERROR),
    **dict.fromkeys(("critical", "log"), logging.CRITICAL),
}


def logs_to_a_file(whole: Reach, flow: DataFlow, record_calls: Sequence[Call]) -> bool:
    """Whether a record may be logged at a level that a file handler of the script's takes."""
    level = max((_LEVELS.get(call.name, 0) for call in record_calls), default=0)
    names = logger_names(whole, flow) if level else set()
    existing = logging.root.manager.loggerDict.copy()
    loggers = (existing[name] for name in (existing if "*" in names else names & existing.keys()))
    return any(
        isinstance(handler, logging.FileHandler) and level >= max(logger.level, handler.level)
        for logger in loggers
        if isinstance(logger, logging.Logger)
        for handler in _handlers_of(logger)
    )


def _handlers_of(logger: logging.Logger) -> Iterator[logging.Handler]:
    """Those that get the logger's records. Flink replaces the root's."""
    if logger.parent:
        yield from logger.handlers
        yield from _handlers_of(logger.parent) if logger.propagate else ()
