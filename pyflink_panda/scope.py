"""Whether a job that is submitted now is to be tuned, and with which options."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from pyflink_panda.errors import OptionError
from pyflink_panda.explain.lines import say
from pyflink_panda.options.invocation import Invocation, read_invocation
from pyflink_panda.options.table import Options, Settings, combine

stream_hints: dict[int, dict[str, Any]] = {}  # By the id of the stream's transformation.

_invocation = Invocation(None, {}, {}, [])
_blocks: ContextVar[tuple[Settings, ...]] = ContextVar("pyflink_panda_blocks", default=())


def read_script(*more_arguments: str) -> None:
    """Takes PANDA's flags out of `sys.argv`. Those taken before still count."""
    global _invocation
    try:
        found = read_invocation([*more_arguments, *sys.argv[1:]], os.environ)
    except OptionError as error:
        refuse(error)
    sys.argv[1:] = found.job_arguments
    switches = [switch for switch in (_invocation.tune, found.tune) if switch is not None]
    _invocation = found._replace(
        tune=all(switches) if switches else None, flags=_invocation.flags | found.flags
    )


def refuse(error: OptionError) -> NoReturn:
    say(f"error: {error}")
    raise SystemExit(2)


@contextmanager
def block(keywords: Settings) -> Iterator[None]:
    token = _blocks.set((*_blocks.get(), keywords))
    try:
        yield
    finally:
        _blocks.reset(token)


def is_on() -> bool:
    return bool(_blocks.get()) if _invocation.tune is None else _invocation.tune


def is_on_for_the_script() -> bool:
    return bool(_invocation.tune)


def options(configured: Settings) -> Options:
    return combine(configured, *_blocks.get(), _invocation.variables, _invocation.flags)
