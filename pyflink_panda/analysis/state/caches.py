"""Tells whether an `lru_cache` is state.

It answers a call with its result for an equal one before. That shows in the results if equal arguments can
differ, as `1` and `1.0` do, or one instant in two time zones. Only the pilot sees the arguments' types.
"""

import datetime
import gc
import inspect
import uuid
from collections.abc import Iterator
from typing import Any

from pyflink_panda.analysis.code.reach import Reach

_ALIKE_WHEN_EQUAL = (str, bytes, datetime.date, uuid.UUID)


def caches_with_arguments(running: Reach, whole: Reach) -> Iterator[str]:
    """Labels the caches that may be state, by what reading the code tells. `open` may make one too."""
    yield from (_label(cache) for cache in running.caches if _takes_arguments(cache))
    if "functools" in whole.libraries and whole.names & {"cache", "lru_cache"}:
        yield "a cache that it makes"


def caches_that_may_confuse(running: Reach) -> Iterator[str]:
    """Labels the caches of a function that has run, but for those whose keys show that they are no state."""
    for cache in filter(_takes_arguments, running.caches):
        held = (each for each in gc.get_referents(cache) if type(each) is dict and each is not vars(cache))
        keys, is_typed = list(next(held, ())), cache.cache_parameters()["typed"]
        if not (keys and all(_is_unambiguous(key, is_typed) for key in keys)):
            yield _label(cache)


def _label(cache: Any) -> str:
    return f"the cache of {getattr(cache, '__name__', 'a function')}"


def _takes_arguments(cache: Any) -> bool:
    try:
        return bool(inspect.signature(cache).parameters.keys() - {"self", "cls"})
    except ValueError:  # A native function may have no signature.
        return True


def _is_unambiguous(key: object, is_typed: bool) -> bool:
    """A key is the tuple of the arguments, but one text or integer stands alone, and so equals no float."""
    if not isinstance(key, tuple):
        return True
    return all((is_typed and type(each) in (int, bool)) or _is_alike_when_equal(each) for each in key)


def _is_alike_when_equal(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_alike_when_equal, value))
    return type(value) in _ALIKE_WHEN_EQUAL or value is None or type(value).__eq__ is object.__eq__
