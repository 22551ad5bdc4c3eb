"""Runs and measures one operator's functions in the pilot, inside its worker."""

import contextlib
import gc
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from pyflink_panda.analysis.code.digest import digest
from pyflink_panda.core.concurrency import RampEnd, ServiceLimit, mostly_waits
from pyflink_panda.core.traits import LAST_DIGITS
from pyflink_panda.worker.acts import WRITE_A_FILE
from pyflink_panda.worker.bench import Bench
from pyflink_panda.worker.comparison import CopyComparison, NotedCall
from pyflink_panda.worker.ramp import Ramp, RampTerms
from pyflink_panda.worker.report import Assignment, Behaviour, MeasuredCosts, Report, StateCounts
from pyflink_panda.worker.runner import LONGEST_CALL_SECONDS, LONGEST_SETUP_SECONDS, GuardedRunner
from pyflink_panda.worker.state_checks import StateChecks, UserMethods
from pyflink_panda.worker.tally import OutputTally, RecordFormat
from pyflink_panda.worker.timing import TimeInState, Timing, slowdown_in_order
from pyflink_panda.worker.usage import ResourceUsage

T = TypeVar("T")

_MOST_OUTPUTS = 10_000
_BUDGETS_FOR_A_RAMP = 8


class StateWatcher(Protocol):
    """Watches how a keyed function uses Flink's state."""

    def watching(self, key: str | None) -> AbstractContextManager[TimeInState]: ...

    def counts(self) -> StateCounts | None: ...


class Probe:
    """Stands between the engine and one function. Once stopped or out of time, it drops every record."""

    def __init__(self, bench: Bench, assignment: Assignment, record_format: RecordFormat) -> None:
        self._bench, self._assignment = bench, assignment
        self._runner = GuardedRunner(assignment)
        self._checks = StateChecks(assignment, self._runner)
        self._timing, self._usage, self._tally = (
            Timing(),
            ResourceUsage(bench.reads),
            OutputTally(record_format),
        )
        self._comparisons: dict[CopyComparison, None] = {}
        self._records, self._opening_seconds = 0, 0.0
        self._has_dropped = self._acts_on_import = self._finished = self._is_starting = False
        self._is_ramp_due, self._is_service_failing = assignment.most_calls_at_once > 1, False
        self._service: ServiceLimit | None = None
        self.state_watcher: StateWatcher | None = None
        self._one_row_seconds = 0.0
        self._reporting = threading.Lock()
        bench.probes[assignment.operator_id] = self

    @property
    def compares(self) -> bool:
        """Whether it still wants calls noted, for comparing copies of the function."""
        return not (self._comparisons and all(each.is_done for each in self._comparisons))

    def load(self, payload: bytes, methods_of: Callable[[object], UserMethods]) -> Any:
        """Unpickles the function, or gives None if it is stopped. Importing its modules may have effects."""

        def load() -> object:
            function = self._bench.script.load(payload, self._assignment.variables)
            self._checks.include(methods_of(function))
            return function

        function = self._prepare(load)
        self._acts_on_import |= bool(self._runner.refused_act and self._runner.refused_act.is_certain)
        return function

    def set_up(self, step: Callable[[], object]) -> None:
        """Runs the function's `open`. Copies of it would each write to a file that it opens there."""
        if not self._runner.stopped:
            self._prepare(step)
            if self._runner.refused_act == WRITE_A_FILE:
                self._checks.state.append("a file that it opens")

    def call(
        self,
        step: Callable[[], Iterable[Any] | None],
        records: int = 1,
        key: object = None,
        noted: NotedCall | None = None,
    ) -> list[Any]:
        """Runs a step that emits records, for one input with its key, or for a timer, which has none."""

        def emit() -> list[Any]:
            outputs = list(itertools.islice(step() or (), _MOST_OUTPUTS))
            if len(outputs) == _MOST_OUTPUTS:
                self._runner.stop_at_a_limit(f"emits {_MOST_OUTPUTS:,} or more records in one call")
            return outputs

        outputs = self._measure(emit, records, key, noted, counted=lambda emitted: emitted)
        cannot_travel = self._assignment.is_parted and self._tally.encodes is False
        return [] if self._runner.stopped or cannot_travel else outputs

    def evaluate(self, step: Callable[[], T], rows: int, noted: NotedCall | None = None) -> T | None:
        """Runs a UDF's step, whose one result stands for this many rows. None comes of a dropped call."""
        if self._has_dropped:
            return None
        results = self._measure(lambda: [step()], rows, None, noted, counted=lambda _: [None] * rows)
        return results[0] if results else None

    def check(self, state: str, holds: Callable[[], bool]) -> None:
        """Runs a test of the function that copies of it must pass, and else notes that `state`."""
        with self._in_turn(LONGEST_CALL_SECONDS):
            if not (self._runner.stopped or holds()):
                self._checks.note_disagreement(state)

    def note_batches(self, seconds_for_one_row: float, differs_in_last_digits: bool) -> None:
        """Notes what other batches showed of one of the operator's pandas UDFs."""
        self._one_row_seconds += seconds_for_one_row
        self._checks.state += [LAST_DIGITS] if differs_in_last_digits else []

    def time_a_large_group(self, seconds_for_a_row: Callable[[], float]) -> None:
        """Times one of the operator's pandas aggregates on a larger group than a sample's windows hold."""
        with self._in_turn(LONGEST_CALL_SECONDS):
            if not self._runner.stopped:
                self._timing.seconds_in_a_large_group += seconds_for_a_row()

    def finish(self) -> None:
        """Stands in for the function's `close`, which measures nothing, and is where functions flush.

        When an operator fails, Beam closes its functions while it handles the error.
        """
        if (error := sys.exc_info()[1]) and self._assignment.meets_flink and self._records:
            self._runner.stop_for_its_operators(error)
        with self._bench.turn:
            if self._is_ramp_due:
                self._compare(self._comparisons, self._bench.closing_deadline)
            self.conclude()

    def conclude(self) -> None:
        """Makes the last checks and the final report. The caller has the turn, or knows that nothing runs."""
        with self._runner.running(LONGEST_SETUP_SECONDS):
            self._checks.inspect_variables()
        for comparison in self._comparisons:
            self._checks.compare_copies(comparison, self._setup_seconds, self._usage.memory_bytes)
        self._usage.note_modules()
        self._finished = True
        self.send_report()

    def stop_if_stuck(self) -> bool:
        return self._runner.stop_if_stuck()

    def send_report(self, abandoned: bool = False) -> None:
        with self._reporting:
            self._bench.script.report(self._report(abandoned))

    @property
    def _setup_seconds(self) -> float:
        return self._opening_seconds + self._timing.warm_up_seconds

    def _prepare(self, step: Callable[[], T]) -> T | None:
        result = None
        if not self._runner.stopped:
            with self._starting(), self._usage.in_setup():
                start = time.perf_counter()
                result = step()
                self._opening_seconds += time.perf_counter() - start
        return result

    def _measure(
        self,
        step: Callable[[], list[Any]],
        records: int,
        key: object,
        noted: NotedCall | None,
        counted: Callable[[list[Any]], list[Any]],
    ) -> list[Any]:
        """Times a step, and gives its results. `counted` turns those into the records to count as output."""
        results: list[Any] = []
        allowance_seconds = self._assignment.budget_seconds * (1 if records else 2)
        is_spent = self._timing.spent_seconds > allowance_seconds or self._tally.total > _MOST_OUTPUTS
        if self._runner.stopped or is_spent or self._is_service_failing:
            self._has_dropped = True
            self._compare(self._comparisons)
            return results
        with self._in_turn(LONGEST_CALL_SECONDS) if self._records or not records else self._starting():
            unchanged = noted and noted.comparison.copy_of(noted.call)
            key_digest = None if key is None else digest(key)
            watch = self._timing.watch_for(records > 0, key_digest)
            with (
                self._watching_state(key_digest) as in_state,
                self._usage.in_a_call(),
                watch.timing(self._bench.gil, max(records, 1)),
            ):
                results = self._despite_the_ramp(step)
            watch.leave_out(in_state.wall_seconds, in_state.cpu_seconds)
            self._records += records
            if noted:
                self._comparisons[noted.comparison] = None
            if noted and unchanged:
                noted.comparison.keep(unchanged, results)
            self._tally.add(counted(results))
            self._bench.speedometer.sample()
            self._checks.remember_variables()
        if noted and noted.comparison.is_full:
            self._compare([noted.comparison])
        return results

    def _watching_state(self, key: str | None) -> AbstractContextManager[TimeInState]:
        return (
            self.state_watcher.watching(key) if self.state_watcher else contextlib.nullcontext(TimeInState())
        )

    def _despite_the_ramp(self, step: Callable[[], list[Any]]) -> list[Any]:
        """Runs a step. If the ramp has met errors, a later one may be of a quota that it used up."""
        try:
            return step()
        except Exception:
            if not (self._service and self._service.end is RampEnd.ERRORS):
                raise
            self._is_service_failing = self._has_dropped = True
            return []

    def _compare(self, comparisons: Iterable[CopyComparison], deadline: float = math.inf) -> None:
        """Compares copies as early as may be: Flink gives a worker little time once its job has ended."""
        for comparison in comparisons:
            if not comparison.is_done:
                with self._bench.turn:
                    self._checks.compare_copies(comparison, self._setup_seconds, self._usage.memory_bytes)
        if self._is_ramp_due and not self.compares:
            self._is_ramp_due = False
            with self._bench.turn:
                self._measure_service(deadline)

    def _measure_service(self, deadline: float) -> None:
        """Calls copies at rising concurrency. Of an operator's UDFs, the one with the lowest limit counts."""
        wall_seconds, cpu_seconds, _ = self._timing.per_record
        if not (mostly_waits(wall_seconds, cpu_seconds) and self._checks.allows_copies()):
            return
        deadline = min(deadline, time.perf_counter() + _BUDGETS_FOR_A_RAMP * self._assignment.budget_seconds)
        limits = []
        for replay in filter(None, (comparison.replay for comparison in self._comparisons)):
            if self._runner.stopped or self._is_service_failing:
                break
            terms = RampTerms(
                self._assignment.most_calls_at_once,
                deadline,
                wall_seconds,
                self._setup_seconds,
                self._usage.memory_bytes,
            )
            ramp = Ramp(replay, terms)
            with self._bench.gil.paused():
                limits.append(ramp.run())
            self._is_service_failing = ramp.is_failing
        self._service = min(
            filter(None, limits), key=lambda limit: (not limit.is_found, limit.calls_at_once), default=None
        )

    @contextlib.contextmanager
    def _in_turn(self, most_seconds: int) -> Iterator[None]:
        with self._bench.turn, self._runner.running(most_seconds):
            yield

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """Runs a step of the set-up. The script is told, in case native code ends the worker in it."""
        with self._bench.turn:
            self._is_starting = True
            self.send_report()
            with self._runner.running(LONGEST_SETUP_SECONDS):
                yield
                # A full collection of what is loaded takes 70 ms or more. That is nothing in a long run, but
                # it would swamp the few calls of a sample.
                gc.collect()
                gc.freeze()
            self._is_starting = False
            self.send_report()

    def _report(self, abandoned: bool) -> Report:
        stopped, verdict = self._runner.stopped, self._checks.verdict
        wall_seconds, cpu_seconds, gil_seconds = self._timing.per_record
        if self._finished:
            wall_seconds *= slowdown_in_order(self._timing.call_seconds, self._assignment.calls_in_order)
        return Report(
            operator_id=self._assignment.operator_id,
            records=self._records,
            costs=MeasuredCosts(
                wall_seconds,
                cpu_seconds,
                gil_seconds,
                miss_seconds=self._timing.per_miss,
                setup_seconds=self._setup_seconds,
                memory_bytes=self._usage.memory_bytes,
                speed=self._bench.speedometer.speed(),
                one_row_seconds=self._one_row_seconds,
                batch_rows=self._timing.records_in_a_call,
                firing_share=self._timing.firing_share,
            ),
            outputs=self._tally.statistics(),
            keys=self._tally.key_counts(),
            state=self.state_watcher.counts() if self.state_watcher and self._finished else None,
            behaviour=Behaviour(
                state=tuple(dict.fromkeys(self._checks.state)),
                copies_differ=verdict.copies_differ,
                needs_order=verdict.needs_order,
                harmless=self._records > 0 and not (stopped or self._assignment.allow_side_effects),
                acts_on_import=self._acts_on_import,
            ),
            inputs_read=self._usage.inputs_read(),
            service=self._service,
            stopped=stopped,
            abandoned=abandoned,
            finished=self._finished,
            is_starting=self._is_starting,
        )
