"""Finds the user's code inside the adapters in which PyFlink pickles it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

from pyflink_panda.analysis.code.reach import attributes, free_values, is_routine
from pyflink_panda.options.hints import FUNCTION_ATTRIBUTE

_RECORD_METHODS = (
    *("process_element", "process_element1", "process_element2", "process_broadcast_element", "on_timer"),
    *("process", "apply", "clear", "reduce", "create_accumulator", "add", "get_result", "merge"),
    *("assign_windows", "extract", "on_element", "on_processing_time", "on_event_time", "on_merge"),
    *("async_invoke", "timeout", "eval", "accumulate", "retract", "get_value", "emit_value"),
)
_LIFECYCLE_METHODS = ("open", "close")


def is_pyflinks(code: object) -> bool:
    module = str(getattr(code, "__module__", ""))
    return module.startswith("pyflink.") and not module.startswith("pyflink.examples")


@dataclass
class EntryPoints:
    """The user's methods in one adapter. `builtins` name the functions of PyFlink's own that it runs.

    The adapter itself holds those in `pickled_bound`. The others are looked up in their class.
    """

    per_record: list[Callable[..., Any]] = field(default_factory=list)
    lifecycle: list[Callable[..., Any]] = field(default_factory=list)
    pickled_bound: list[Callable[..., Any]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    builtins: list[str] = field(default_factory=list)
    hints: dict[str, Any] = field(default_factory=dict)
    seen: dict[int, object] = field(default_factory=dict)

    def search(self, value: object, attribute: str = "") -> None:
        if id(value) in self.seen or (isinstance(value, type) and not attribute.endswith("_func")):
            return
        self.seen[id(value)] = value
        if is_pyflinks(type(value)):
            for name, inner in attributes(value).items():
                self.search(inner, name)
        elif isinstance(value, FunctionType | MethodType) and is_pyflinks(value):
            self.builtins.append(value.__qualname__)
            if isinstance(value, MethodType) and is_pyflinks(type(value.__self__)):
                self.search(value.__self__)
        elif callable(value) and not any(is_pyflinks(cls) for cls in type(value).__mro__):
            lifecycle = attribute.endswith(("_open_func", "_close_func"))
            (self.lifecycle if lifecycle else self.per_record).append(value)
            self.pickled_bound += [value] if isinstance(value, MethodType) else []
            self._owner(value.__self__ if isinstance(value, MethodType) else value)
            self.hints.update(getattr(value, FUNCTION_ATTRIBUTE, {}) if isinstance(value, MethodType) else {})
        elif any(is_pyflinks(cls) for cls in type(value).__mro__):
            self.per_record += _own_methods(value, _RECORD_METHODS)
            self.lifecycle += _own_methods(value, _LIFECYCLE_METHODS)
            self._owner(value)

    def _owner(self, owner: object) -> None:
        named = getattr(owner, "func", owner) if type(owner).__name__ == "partial" else owner
        name = named.__name__ if is_routine(named) or isinstance(named, type) else type(named).__name__
        if name != "<lambda>":
            self.names.append(name)
        self.hints.update(inspect.getattr_static(owner, FUNCTION_ATTRIBUTE, {}))


def _own_methods(instance: object, names: tuple[str, ...]) -> list[Callable[..., Any]]:
    methods = [getattr(instance, name, None) for name in names]
    return [method for method in methods if callable(method) and not is_pyflinks(method)]


def entry_points(adapter: object) -> EntryPoints:
    found = EntryPoints()
    found.search(adapter)
    return found


def reducer_of(window: Any) -> Callable[..., Any] | None:
    """The function with which a window reduces its records, if it does."""
    reducer = attributes(window.window_state_descriptor).get("_reduce_function")
    return (attributes(reducer).get("_func") or reducer.reduce) if reducer else None


def folded_types(adapter: Any) -> list[object]:
    """The type of the state in which PyFlink keeps the running result of a reduce or an aggregate."""
    if not is_pyflinks(type(adapter)):
        return []
    if type(adapter).__name__.startswith("Reduce"):
        return [free_values(type(adapter).open)["output_type"]]
    described = attributes(attributes(adapter).get("window_state_descriptor"))
    return [described["type_info"]] if described.keys() & {"_reduce_function", "_agg_function"} else []
