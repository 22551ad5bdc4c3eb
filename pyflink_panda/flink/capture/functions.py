"""Describes an operator's pickled Python function."""

import math
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from jax_model.workload import Kind, Window
from pyflink_panda.analysis.code.reach import attributes
from pyflink_panda.analysis.state.flink_state import changes_what_it_reduces
from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.core.graph import AsyncCalls
from pyflink_panda.core.traits import CacheEvent, Traits
from pyflink_panda.flink.capture.entry_points import entry_points, folded_types, is_pyflinks, reducer_of
from pyflink_panda.flink.capture.key_flows import read_key_flow
from pyflink_panda.options.hints import joined_hints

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
    """An operator's Python functions. `builtins` name those of PyFlink's own that it runs."""

    payloads: tuple[bytes, ...]
    kind: Kind
    names: tuple[str, ...]
    builtins: tuple[str, ...]
    traits: Traits
    window: Window | None
    hints: dict[str, Any]
    async_calls: AsyncCalls | None


def read_function(payloads: tuple[bytes, ...], job_parameters: str) -> Function:
    adapters = [cloudpickle.loads(payload) for payload in dict.fromkeys(payloads)]
    found = [entry_points(adapter) for adapter in adapters]
    kinds = (kind for start, kind in _KINDS.items() if type(adapters[0]).__name__.startswith(start))
    kind = next(kinds, Kind.PROCESS) if is_pyflinks(type(adapters[0])) else Kind.PROCESS
    traits = read_traits(
        [method for each in found for method in each.per_record],
        [method for each in found for method in each.lifecycle],
        job_parameters,
        [method for each in found for method in each.pickled_bound],
        folded_types(adapters[0]),
    )
    traits = replace(traits, key_flow=read_key_flow(adapters[0], traits, found[0].lifecycle))
    if "NullByteKeySelector.get_key" in found[0].builtins:
        traits = replace(traits, constant_key=True)
    window = _window(adapters[0].assigner) if kind is Kind.WINDOW else None
    if window and window.shape in ("sliding", "custom") and _changes_its_records(adapters[0], traits):
        reason = "may change a record that several of its windows hold"
        batching = replace(traits.batching, why_caching_shows=reason, feels=CacheEvent.EVICTION)
        traits = replace(traits, batching=batching)
    return Function(
        payloads=payloads,
        kind=kind,
        names=tuple(dict.fromkeys(name for each in found for name in each.names)),
        builtins=tuple(found[0].builtins),
        traits=traits,
        window=window,
        hints=joined_hints([each.hints for each in found]),
        async_calls=_async_calls(adapters[0]) if kind is Kind.ASYNC else None,
    )


def _changes_its_records(window: Any, traits: Traits) -> bool:
    reducer = reducer_of(window)
    return bool(traits.aliasing.changed or (reducer and changes_what_it_reduces(reducer)))


def _async_calls(descriptor: Any) -> AsyncCalls:
    timeout_ms = descriptor.timeout.to_milliseconds()
    is_ordered = descriptor.output_mode.name == "ORDERED"
    return AsyncCalls(descriptor.capacity, is_ordered, timeout_ms / 1000 if timeout_ms > 0 else math.inf)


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
