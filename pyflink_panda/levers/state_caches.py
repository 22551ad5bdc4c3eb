"""The levers that enlarge a Python worker's caches of keyed state, which saves it round trips to the JVM."""

from collections.abc import Callable, Iterable, Sequence

from jax_model.workload import Keys, StateUse, Workload
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.problem import Candidate
from pyflink_panda.guard.cached_state import MARGIN_ON_KEYS
from pyflink_panda.guard.caching import has_evidence_on_all_state, objections_to_other_caches
from pyflink_panda.levers.bundle_size import larger_bundle_sizes
from pyflink_panda.levers.setting import Setting, SettingLever

STATE_CACHE = Setting(
    key="python.state.cache-size", field="cache_size", saved_as="state_cache_size", label="State cache"
)
MAP_READ_CACHE = Setting(
    key="python.map-state.read-cache-size",
    field="map_read_cache_size",
    saved_as="map_read_cache_size",
    label="Map reads",
    purpose="entries cached of each map state",
)
MAP_WRITE_CACHE = Setting(
    key="python.map-state.write-cache-size",
    field="map_write_cache_size",
    saved_as="map_write_cache_size",
    label="Map writes",
    purpose="entries held back of each map state",
)
_SIZES = (2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000)
_MOST_BYTES = 512 * 2**20  # For one subtask of each operator together, were their caches full.


class StateCacheLever(SettingLever):
    """Offers room for the keys of all operators, which may share a worker's cache, within the memory.

    The windows that one bundle opens need room too, so each bundle size may have a cache size of its own.
    """

    def candidates(self, context: PlanningContext, workload: Workload) -> Sequence[Candidate]:
        if not (states := _cached_states(context, workload)):
            return []
        written, of_keys = context.graph.as_written, sum(keys.count * state.entries for keys, state in states)
        windowed = [x.keys for x in workload.stages if x.python and x.in_time_windows]
        windows_for_a_record = sum(keys.state.fetches for keys in windowed if keys and keys.state)
        sizes = {
            size
            for bundle_size in (written.bundle_size, *larger_bundle_sizes(context, workload))
            for size in _sizes(
                written.cache_size,
                of_keys + windows_for_a_record * bundle_size,
                lambda size: sum(_bytes_when_full(keys, state, size) for keys, state in states),
            )
        }
        return [Candidate(((STATE_CACHE.field, size),)) for size in sorted(sizes)]

    def risks(self, context: PlanningContext) -> Iterable[str]:
        if context.graph.caches_by_megabytes:
            yield f"this PyFlink also takes {STATE_CACHE.key} for the megabytes that a worker may cache"
        yield from objections_to_other_caches(context)


class MapCachesLever(SettingLever):
    """Offers room for all entries of a key's map. One that is held back for writing is read there too."""

    def candidates(self, context: PlanningContext, workload: Workload) -> Sequence[Candidate]:
        states = _cached_states(context, workload)
        if not (maps := [(keys, x.map_entries, x) for keys, x in states if x.map_entries]):
            return []
        needed = max(entries.count / keys.count for keys, entries, _ in maps)
        entry_bytes = sum(keys.count * state.map_entry_bytes for keys, _, state in maps)
        written = context.graph.as_written
        sizes = _sizes(written.map_read_cache_size, needed, lambda size: size * entry_bytes)
        own = written.map_read_cache_size, written.map_write_cache_size
        pairs = [own, *((size, size) for size in sizes[1:])] if sizes else []
        return [Candidate(((MAP_READ_CACHE.field, read), (MAP_WRITE_CACHE.field, x))) for read, x in pairs]

    def risks(self, context: PlanningContext) -> Iterable[str]:
        return objections_to_other_caches(context)


def _cached_states(context: PlanningContext, workload: Workload) -> list[tuple[Keys, StateUse]]:
    keyed = [stage.keys for stage in workload.stages if stage.python and stage.keys]
    states = [(keys, keys.state) for keys in keyed if keys.state and keys.state.entries]
    return states if has_evidence_on_all_state(context) else []


def _bytes_when_full(keys: Keys, state: StateUse, size: int) -> float:
    """What a cache of this size may come to hold. On an endless input, new keys or windows fill any."""
    map_bytes = state.map_entries.count / keys.count * state.map_entry_bytes if state.map_entries else 0
    most_entries = (
        MARGIN_ON_KEYS * keys.count * state.entries + state.fetches * state.records if state.records else size
    )
    return min(size, most_entries) * (state.bytes + map_bytes) / state.entries


def _sizes(own: int, needed: float, bytes_at: Callable[[int], float]) -> list[int]:
    """The job's own size, and the least that has room for what is needed, or else the most that fits."""
    fitting = [size for size in _SIZES if size > own and bytes_at(size) <= _MOST_BYTES]
    if needed <= own or not fitting:
        return []
    return [own, next((size for size in fitting if size >= MARGIN_ON_KEYS * needed), fitting[-1])]
