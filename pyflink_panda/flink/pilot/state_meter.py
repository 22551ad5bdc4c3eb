"""Counts and times a keyed function's round trips for state, and sizes what PyFlink caches for it."""

import contextlib
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import objsize

from pyflink_panda.analysis.code.digest import digest
from pyflink_panda.flink.pilot.state_fidelity import holds_a_set_of_text, loses_something
from pyflink_panda.flink.pilot.state_types import StateTypes
from pyflink_panda.worker.once import once
from pyflink_panda.worker.report import StateCounts
from pyflink_panda.worker.timing import ENOUGH_CALLS, TimeInState

_CALLS_INSPECTED = 300
# What the worker's caches take besides the values: for a plain state, for a map, and for an entry of one.
_STATE_BYTES, _MAP_BYTES, _MAP_ENTRY_BYTES = 2500, 7000, 250


@dataclass
class _Access:
    """What one call asked of the JVM. `fetches` leave out those for the entries that it `looked_up`."""

    fetches: int = 0
    stores: int = 0
    looked_up: list[tuple[Any, object]] = field(default_factory=list)
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0


_current = threading.local()


class StateMeter:
    """Watches the state `backend` of one operator in the pilot's worker, one call at a time."""

    def __init__(self, backend: Any, types: StateTypes) -> None:
        _instrument_the_worker()
        self._backend, self._types = backend, types
        self._first_fetches: list[int] = []
        self._later_fetches: list[int] = []
        self._written: list[int] = []
        self._stores = self._timer_fetches = 0
        self._map_entries: Counter[str] = Counter()
        self._map_entry_bytes: list[int] = []
        self._first_bytes: list[int] = []
        self._growth_bytes: list[int] = []
        self._last_bytes: dict[str, int] = {}
        self._may_grow, self._lossy_state, self._state_with_a_set = False, "", ""

    @contextlib.contextmanager
    def watching(self, key: str | None) -> Iterator[TimeInState]:
        """Watches a call for a record with this digest of its key, or for a timer, which has none."""
        _current.access, spent = (access := _Access()), TimeInState()
        try:
            yield spent
        finally:
            del _current.access
        spent.wall_seconds, spent.cpu_seconds = access.wall_seconds, access.cpu_seconds
        self._stores += access.stores
        self._map_entries.update(digest([x._state_key.SerializeToString(), y]) for x, y in access.looked_up)
        if key is None:
            self._timer_fetches += access.fetches
            return
        (self._later_fetches if key in self._last_bytes else self._first_fetches).append(access.fetches)
        changed = [each for each in self._backend._all_states.values() if _is_changed(each._internal_state)]
        self._written.append(len(changed))
        if len(self._written) <= _CALLS_INSPECTED:
            self._inspect(key, changed)
        self._last_bytes.setdefault(key, 0)

    def counts(self) -> StateCounts | None:
        if not (records := len(self._written)):
            return None
        has_repeats = len(self._later_fetches) >= ENOUGH_CALLS
        always = _mean(self._later_fetches) if has_repeats else 0
        states, first_bytes = self._backend._all_states.values(), _mean(self._first_bytes)
        growth_bytes = _mean(self._growth_bytes) if len(self._growth_bytes) >= ENOUGH_CALLS else first_bytes
        typed = self._types.findings(self._backend._all_states)
        return StateCounts(
            entries=len(states),
            bytes=first_bytes + sum(_MAP_BYTES if hasattr(each, "put") else _STATE_BYTES for each in states),
            growth_bytes=max(growth_bytes, 0) if self._may_grow else 0,
            writes=_mean(self._written),
            fetches_on_a_miss=max(_mean(self._first_fetches) - always, 0),
            fetches=always + self._timer_fetches / records,
            stores=self._stores / records,
            map_lookups=self._map_entries.total() / records,
            map_entry_counts=tuple(sorted(self._map_entries.values(), reverse=True)),
            map_entry_bytes=_MAP_ENTRY_BYTES + _mean(self._map_entry_bytes),
            lossy_state=self._lossy_state or typed.lossy,
            unseen_state=typed.unseen,
            state_with_a_set=self._state_with_a_set,
        )

    def _inspect(self, key: str, changed: list[Any]) -> None:
        """Sizes what the call wrote, and tests whether it would come back from the JVM as it is."""
        replaced_bytes = appended_bytes = 0
        for state in changed:
            internal = state._internal_state
            if _is_a_map(internal):
                map_key, (_, value) = next(reversed(internal._write_cache.items()), (None, (False, None)))
                self._map_entry_bytes.append(objsize.get_deep_size(map_key, value))
                written = [(state._map_key_coder, map_key), (state._map_value_coder, value)]
            else:
                written = [(state._value_coder, each) for each in internal._added_elements[-1:]]
                if hasattr(state, "add_all") and not internal._cleared:
                    appended_bytes += objsize.get_deep_size(*internal._added_elements[-1:])
                else:
                    replaced_bytes += objsize.get_deep_size(*internal._added_elements)
                self._may_grow |= hasattr(state, "add_all") or any(_has_a_container(x) for _, x in written)
            if any(loses_something(coder, value) for coder, value in written):
                self._lossy_state = self._lossy_state or state.name
            if any(holds_a_set_of_text(value) for _, value in written):
                self._state_with_a_set = state.name
        if key in self._last_bytes:
            self._growth_bytes.append(replaced_bytes - self._last_bytes[key] + appended_bytes)
        else:
            self._first_bytes.append(replaced_bytes + appended_bytes)
        self._last_bytes[key] = replaced_bytes


def _is_a_map(internal: Any) -> bool:
    return hasattr(internal, "_write_cache")


def _is_changed(internal: Any) -> bool:
    if internal is None:
        return False
    return bool(
        internal._cleared or (internal._write_cache if _is_a_map(internal) else internal._added_elements)
    )


def _has_a_container(value: object) -> bool:
    parts = objsize.traverse_bfs(value)
    return any(hasattr(each, "append") or hasattr(each, "pop") for each in parts)


def _mean(values: list[int]) -> float:
    return statistics.fmean(values) if values else 0.0


@once
def _instrument_the_worker() -> None:
    """Makes each request for state count towards the call that its thread is in, if that is watched."""
    from apache_beam.runners.worker.sdk_worker import GrpcStateHandler
    from pyflink.fn_execution.state_impl import InternalSynchronousMapRuntimeState as MapState

    request, look_up = _timed(GrpcStateHandler._request), MapState.get

    def counted_request(handler: object, message: Any) -> object:
        future = request(handler, message)
        if access := getattr(_current, "access", None):
            access.fetches += message.HasField("get")
            access.stores += message.HasField("append")
            future.wait = _timed(future.wait)
        return future

    def counted_look_up(state: object, map_key: object) -> object:
        access = getattr(_current, "access", None) or _Access()
        fetches, value = access.fetches, look_up(state, map_key)
        access.fetches = fetches
        access.looked_up.append((state, map_key))
        return value

    GrpcStateHandler._request, MapState.get = counted_request, counted_look_up


def _timed(step: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: object, **keywords: object) -> Any:
        access = getattr(_current, "access", None) or _Access()
        start, cpu_start = time.perf_counter(), time.thread_time()
        result = step(*arguments, **keywords)
        access.wall_seconds += time.perf_counter() - start
        access.cpu_seconds += time.thread_time() - cpu_start
        return result

    return timed
