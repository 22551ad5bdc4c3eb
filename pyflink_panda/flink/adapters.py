"""Describes an operator's pickled Python function."""

from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from jax_model.workload import Kind, Window
from pyflink_panda.flink.entry_points import entry_points, is_pyflinks
from pyflink_panda.functions.reach import attributes
from pyflink_panda.functions.traits import Traits, read_traits

# Beginnings of the class names of PyFlink's adapters.
_KINDS = {
    "FlatMapCo": Kind.CO_PROCESS,
    "FlatMapKeyedCo": Kind.CO_PROCESS,
    "CoMap": Kind.CO_PROCESS,
    "Map": Kind.MAP,
    "FlatMap": Kind.FLAT_MAP,
    "Filter": Kind.FILTER,
    "Reduce": Kind.REDUCE,
    "AddKey": Kind.KEY_BY,
    "CustomPartitioner": Kind.MAP,
    "TimestampAssigner": Kind.MAP,
    "WindowOperationDescriptor": Kind.WINDOW,
    "AsyncFunctionDescriptor": Kind.ASYNC,
}


@dataclass(frozen=True)
class Function:
    """An operator's Python function. `builtins` name the functions of PyFlink's own that it runs."""

    payload: bytes
    kind: Kind
    names: tuple[str, ...]
    builtins: tuple[str, ...]
    traits: Traits
    window: Window | None
    hints: dict[str, Any]


def read_function(payload: bytes) -> Function:
    adapter = cloudpickle.loads(payload)
    found = entry_points(adapter)
    kinds = (kind for start, kind in _KINDS.items() if type(adapter).__name__.startswith(start))
    kind = next(kinds, Kind.PROCESS) if is_pyflinks(type(adapter)) else Kind.PROCESS
    traits = read_traits(found.per_record, found.lifecycle)
    if "NullByteKeySelector.get_key" in found.builtins:
        traits = replace(traits, constant_key=True)
    return Function(
        payload=payload,
        kind=kind,
        names=tuple(dict.fromkeys(found.names)),
        builtins=tuple(found.builtins),
        traits=traits,
        window=_window(adapter.assigner) if kind is Kind.WINDOW else None,
        hints=found.hints,
    )


def _window(assigner: object) -> Window:
    """PyFlink's assigners keep their sizes in private attributes, in milliseconds or in records."""
    name, sizes = type(assigner).__name__, attributes(assigner)
    shape = next((s for s in ("tumbling", "sliding", "session", "global") if s in name.lower()), "custom")
    if not is_pyflinks(type(assigner)):
        return Window("custom")
    if name.startswith("Count"):
        return Window(shape, True, sizes["_window_size"], sizes.get("_window_slide", sizes["_window_size"]))
    length = sizes.get("_size", sizes.get("_session_gap", 0)) / 1000
    return Window(shape, False, length, sizes["_slide"] / 1000 if "_slide" in sizes else length)
