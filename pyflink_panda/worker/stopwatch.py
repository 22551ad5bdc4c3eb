"""Times a call three ways: on the clock, on the CPU, and holding the GIL."""

import io
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_TICK_SECONDS = 50e-6
_LONGEST_FREE_TICK_SECONDS = 300e-6
_PARALLEL_CPU = 1.3  # The probe's own thread adds less than this factor to the process's CPU time.
_CLOCK_READING_SECONDS = 50e-6  # What reading the clocks may add to it, for each call.
# On busy cores the probe misses ticks, so this share of the time off the CPU may look like holding the GIL.
# A call that really blocks with the GIL held shows nearly all of it.
_GIL_NOISE = 0.8


class RunQueue:
    """Seconds for which a thread was ready to run but had no core. Zero where Linux's counter is missing."""

    _local = threading.local()

    @classmethod
    def seconds(cls) -> float:
        try:
            if not hasattr(cls._local, "file"):
                cls._local.file = io.FileIO("/proc/thread-self/schedstat")  # Closed when the thread ends.
            return int(os.pread(cls._local.file.fileno(), 64, 0).split()[1]) / 1e9
        except (OSError, IndexError):
            return 0.0


class GilProbe:
    """A thread that keeps asking for the GIL. It gets it on time only while nobody else holds it."""

    def __init__(self) -> None:
        self.free_seconds = 0.0
        self.blind_seconds = 0.0
        self._running = True
        self._awake = threading.Event()
        self._awake.set()
        threading.Thread(target=self._tick, daemon=True).start()

    def stop(self) -> None:
        self._running = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Makes a block in which the probe takes neither the GIL nor a core."""
        self._awake.clear()
        try:
            yield
        finally:
            self._awake.set()

    def _tick(self) -> None:
        now, queued = time.perf_counter(), RunQueue.seconds()
        while self._running:
            if not self._awake.is_set():
                self._awake.wait()
                now, queued = time.perf_counter(), RunQueue.seconds()
            time.sleep(_TICK_SECONDS)
            before, queued_before = now, queued
            queued, now = RunQueue.seconds(), time.perf_counter()
            blind = min(queued - queued_before, now - before)
            self.blind_seconds += blind
            waited = now - before - blind
            self.free_seconds += waited if waited < _LONGEST_FREE_TICK_SECONDS else _TICK_SECONDS


@dataclass
class Stopwatch:
    """Sums over the calls that it times. A call on a batch counts once for each record in it.

    Time spent waiting for a core is left out.
    """

    call_seconds: list[float] = field(default_factory=list)
    wall_seconds: float = 0.0
    elapsed_seconds: float = 0.0
    longest_seconds: float = 0.0
    calls: int = 0
    _thread_seconds: float = 0.0
    _last_thread_seconds: float = 0.0
    _process_seconds: float = 0.0
    _free_seconds: float = 0.0
    _watched_seconds: float = 0.0

    @contextmanager
    def timing(self, gil: GilProbe, records: int = 1) -> Iterator[None]:
        entered, queued = time.perf_counter(), RunQueue.seconds()
        free, blind = gil.free_seconds, gil.blind_seconds
        process, thread, start = time.process_time(), time.thread_time(), time.perf_counter()
        yield
        elapsed, thread = time.perf_counter() - start, time.thread_time() - thread
        self._process_seconds += time.process_time() - process
        self._free_seconds += gil.free_seconds - free
        self._watched_seconds += (
            max(elapsed - (gil.blind_seconds - blind), 0) if gil.free_seconds > free else elapsed
        )
        self._thread_seconds, self._last_thread_seconds = self._thread_seconds + thread, thread
        self.calls += records
        self.elapsed_seconds += elapsed
        self.longest_seconds = max(self.longest_seconds, elapsed)
        # The wait for a core may have fallen just outside the call, and then takes nothing from it.
        queued = RunQueue.seconds() - queued
        self.call_seconds.append(max(min(elapsed, time.perf_counter() - entered - queued), thread))
        self.wall_seconds += self.call_seconds[-1]

    def leave_out(self, wall_seconds: float, cpu_seconds: float) -> None:
        """Takes a part out of the last call. Off the CPU, that part did not hold the GIL."""
        if not wall_seconds:
            return
        wall_seconds = min(wall_seconds, self.call_seconds[-1] - (self._last_thread_seconds - cpu_seconds))
        self.call_seconds[-1] -= wall_seconds
        self.wall_seconds -= wall_seconds
        self._thread_seconds -= cpu_seconds
        self._watched_seconds = max(self._watched_seconds - wall_seconds, 0)
        self._free_seconds = max(self._free_seconds - (wall_seconds - cpu_seconds), 0)

    @property
    def cpu_seconds(self) -> float:
        """The CPU time: the process's if the function kept several cores busy, and else its thread's."""
        parallel = (
            self._process_seconds > _PARALLEL_CPU * self.elapsed_seconds + _CLOCK_READING_SECONDS * self.calls
        )
        return self._process_seconds if parallel else self._thread_seconds

    @property
    def gil_seconds(self) -> float:
        free_share = min(self._free_seconds / self._watched_seconds, 1) if self._watched_seconds else 0
        held = self.wall_seconds * (1 - free_share)
        off_cpu = self.wall_seconds - self._thread_seconds
        return held if held > self._thread_seconds + _GIL_NOISE * off_cpu else min(held, self._thread_seconds)
