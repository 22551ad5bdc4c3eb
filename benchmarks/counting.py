"""Counts the calls of an application's functions, whose results come in bursts too rare to tell a rate."""

import pickle
from pathlib import Path

from pyflink_panda.collect.load import ControlBlock

# What PyFlink calls for each record: of a function or of a window's assigner, and of a UDF.
_PER_RECORD = ("process_element", "process_element1", "process_element2", "async_invoke", "assign_windows")
_OF_A_UDF = ("eval", "func")


def counted(payload: bytes, control: Path, stage: int) -> object:
    """Unpickles a function, and wraps its per-record methods in counters."""
    function = pickle.loads(payload)
    holder = getattr(function, "assigner", getattr(function, "async_function", function))
    for name in (name for name in _PER_RECORD + _OF_A_UDF if hasattr(holder, name)):
        setattr(
            holder,
            name,
            _Counter(getattr(holder, name), ControlBlock(control), stage, None if name in _OF_A_UDF else ()),
        )
    return function


class _Counter:
    """Counts the calls of a method. While the job is drained, it returns `nothing` at no cost."""

    def __init__(self, method, control: ControlBlock, stage: int, nothing: object) -> None:
        self._method, self._control, self._nothing = method, control, nothing
        self._cell = control.claim_counter(stage)

    def __call__(self, *arguments):
        self._control.numbers[self._cell] += 1
        return self._nothing if self._control.is_draining else self._method(*arguments)
