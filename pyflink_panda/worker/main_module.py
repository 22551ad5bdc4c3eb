"""Gives a worker process the script's `__main__`, one name at a time.

Functions travel by cloudpickle, which copies the classes of `__main__`. But keyed state is written by plain
pickle, which refers to them by name; so do a model's file, and any pickle of an `lru_cache`.
"""

import functools
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID, _get_or_create_tracker_id

from pyflink_panda.analysis.script.needs import is_cached_function


@dataclass(frozen=True)
class Member:
    """A global of the script. `class_id` is cloudpickle's for a class.

    For an `lru_cache`, `cache` holds its parameters, and `pickled` the function inside. A class's pickle
    refers to its `cached_methods` by name, so they come by themselves.
    """

    pickled: bytes
    class_id: str | None = None
    cache: dict[str, Any] | None = None
    cached_methods: "dict[str, Member]" = field(default_factory=dict)


def member_of(main: ModuleType, name: str) -> Member | None:
    """Pickles one of the script's globals for a worker. None stands for what cannot be pickled."""
    try:
        value = getattr(main, name)
        if is_cached_function(value) and value.__module__ == "__main__":
            return _cached_member(value)
        if not (isinstance(value, type) and value.__module__ == "__main__"):
            return Member(cloudpickle.dumps(value))
        methods = {name: getattr(each, "__func__", each) for name, each in vars(value).items()}
        cached = {name: _cached_member(each) for name, each in methods.items() if is_cached_function(each)}
        return Member(cloudpickle.dumps(value), _get_or_create_tracker_id(value), cached_methods=cached)
    except Exception:  # Pickling runs the user's code, which may raise anything.
        return None


def _cached_member(function: Any) -> Member:
    return Member(cloudpickle.dumps(function.__wrapped__), cache=function.cache_parameters())


def stand_in_for_main(
    file: str | None, names: frozenset[str], fetch: Callable[[str], Member | None], loading: threading.RLock
) -> None:
    """Replaces the worker's own `__main__`, whose globals could hide the script's."""
    main = ModuleType("__main__")
    under_way: dict[str, Member] = {}

    def look_up(name: str) -> object:
        if name in names:
            with loading:
                if name in under_way and under_way[name].class_id in _DYNAMIC_CLASS_TRACKER_BY_ID:
                    _define(main, name, under_way[name])  # The class's pickle asks for a cached method.
                elif name not in vars(main) and name not in under_way and (member := fetch(name)):
                    under_way[name] = member  # An object that pickles as its own name would ask again.
                    try:
                        _define(main, name, member)
                    finally:
                        del under_way[name]
        if name not in vars(main):
            raise AttributeError(f"a worker process cannot get {name!r} from the script")
        return vars(main)[name]

    vars(main).update({"__getattr__": look_up} | ({"__file__": file} if file else {}))
    sys.modules["__main__"] = main


def _define(holder: object, name: str, member: Member) -> None:
    if member.cache is not None:  # The name comes first, since the function may call itself by it.
        cached = functools.lru_cache(**member.cache)(lambda *given, **named: function(*given, **named))
        setattr(holder, name, cached)
        function = pickle.loads(member.pickled)
        functools.update_wrapper(cached, function)
    elif member.class_id in _DYNAMIC_CLASS_TRACKER_BY_ID:  # To load it again would reset its attributes.
        setattr(holder, name, cls := _DYNAMIC_CLASS_TRACKER_BY_ID[member.class_id])
        for method, cached_method in member.cached_methods.items():
            if method not in vars(cls):  # The class is still being loaded.
                _define(cls, method, cached_method)
    else:
        setattr(holder, name, pickle.loads(member.pickled))
