"""Turns the calls of a short pilot into the cost of a record in a long run."""

from collections import Counter

from pyflink_panda.workers.report import distinct_keys
from pyflink_panda.workers.stopwatch import Stopwatch

_KEYS_CACHED = 1000  # The default of python.state.cache-size.


class Timing:
    """Some calls are dearer than they will be later, and are timed apart.

    The first loads what the function loads lazily. The first of each key fetches its state from the JVM.
    """

    def __init__(self) -> None:
        self._first, self._new_key, self._usual, self._timers = (Stopwatch() for _ in range(4))
        self._keys: Counter[str] = Counter()

    def watch_for(self, is_record: bool, key: str | None) -> Stopwatch:
        if not is_record:
            return self._timers
        if key is not None:
            self._keys[key] += 1
        if not self._first.calls:
            return self._first
        return self._new_key if key is not None and self._keys[key] == 1 else self._usual

    @property
    def elapsed_seconds(self) -> float:
        return sum(watch.elapsed_seconds for watch in (self._new_key, self._usual, self._timers))

    @property
    def per_record(self) -> tuple[float, float, float]:
        """Wall, CPU and GIL seconds. Timers are charged to the records that set them."""
        new_key, usual, share = self._new_key, self._usual, self._share_of_new_keys()
        weights = [(new_key, share / max(new_key.calls, 1)), (usual, (1 - share) / max(usual.calls, 1))]
        if not new_key.calls + usual.calls:
            weights = [(self._first, 1 / max(self._first.calls, 1))]
        weights.append((self._timers, 1 / max(self._first.calls + new_key.calls + usual.calls, 1)))
        return (
            sum(watch.wall_seconds * weight for watch, weight in weights),
            sum(watch.cpu_seconds * weight for watch, weight in weights),
            sum(watch.gil_seconds * weight for watch, weight in weights),
        )

    @property
    def warm_up_seconds(self) -> float:
        return max(self._first.wall_seconds - self.per_record[0] * self._first.calls, 0)

    def _share_of_new_keys(self) -> float:
        """None in the long run if all keys fit the cache; else as Good and Turing estimate it."""
        counts = tuple(self._keys.copy().values())
        if not self._usual.calls:
            return 1
        if not self._new_key.calls or distinct_keys(counts) <= _KEYS_CACHED:
            return 0
        return counts.count(1) / sum(counts)
