"""Wraps a pickled function, so that a worker gets ready before it loads the function."""

import builtins
import operator
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
from pyflink.fn_execution import pickle as locked_pickle

from pyflink_panda.flink.runtime import home_thread, import_order
from pyflink_panda.worker import boot


@dataclass(frozen=True)
class DeferredCall:
    """A value that unpickles as the result of a call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.function, self.arguments


def seal(payload: bytes, address: str) -> bytes:
    """The function for a worker process that must first join the script at this address."""
    return pickle.dumps(DeferredCall(_unseal, (payload, address)))


def loaded_in_turn(payload: bytes) -> bytes:
    """The function for a worker whose other operators may import at the same moment. It needs no PANDA there.

    PyFlink has a lock for loading functions, but newer releases also load each one outside it.
    """
    return _standing_alone(import_order.import_parents_first, payload, locked_pickle.loads)


def on_a_home_thread(payload: bytes) -> bytes:
    """The function for an operator that must stay on the thread that opens it. It needs no PANDA there."""
    return _standing_alone(home_thread.stay_on_this_thread, payload, pickle.loads)


def with_capacity(payload: bytes, capacity: int) -> bytes:
    """A DataStream's async function with another capacity. It needs no PANDA in the worker."""
    descriptor = DeferredCall(pickle.loads, (payload,))
    steps = (descriptor, DeferredCall(setattr, (descriptor, "capacity", capacity)))
    return pickle.dumps(DeferredCall(operator.getitem, (steps, 0)))


def loaded_after(
    prepare: Callable[[], None], payload: bytes, load: Callable[[bytes], object] = pickle.loads
) -> bytes:
    """The function for a worker that first calls `prepare`."""
    steps = (DeferredCall(prepare, ()), DeferredCall(load, (payload,)))
    return bytes(cloudpickle.dumps(DeferredCall(operator.getitem, (steps, -1))))


def _standing_alone(prepare: Callable[[], None], payload: bytes, load: Callable[[bytes], object]) -> bytes:
    """As `loaded_after`, and the module of `prepare` travels with the function."""
    cloudpickle.register_pickle_by_value(sys.modules[prepare.__module__])
    return loaded_after(prepare, payload, load)


def join_script(address: str) -> boot.Script:
    """Connects this worker to the script, and gives it back the real `print`."""
    # Flink's worker replaces `print` by a method of its `CustomPrint`, which holds the real one.
    builtins.print = getattr(getattr(print, "__self__", None), "_print", print)
    return boot.join(address)


def _unseal(payload: bytes, address: str) -> object:
    script = join_script(address)
    script.share_console()
    script.end_in_order()
    function = script.load(payload)
    script.share_loggers()
    return function
