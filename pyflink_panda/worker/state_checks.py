"""Looks for state in a running function: in its variables, and in how its copies behave."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

from pyflink_panda.analysis.code.digest import state_digest
from pyflink_panda.analysis.code.libraries import CLIENTS, COMPUTING
from pyflink_panda.analysis.code.reach import reach
from pyflink_panda.analysis.state.caches import caches_that_may_confuse
from pyflink_panda.analysis.state.changes import changed_by
from pyflink_panda.analysis.state.opaque import opaque_variables
from pyflink_panda.analysis.state.randomness import keeps_a_time, varies_by_itself
from pyflink_panda.worker import effects
from pyflink_panda.worker.comparison import ComparisonTerms, CopyComparison, Instance, Verdict
from pyflink_panda.worker.containers import free_bytes
from pyflink_panda.worker.report import Assignment
from pyflink_panda.worker.runner import LONGEST_SETUP_SECONDS, GuardedRunner

_SHARE_FOR_COMPARING, _QUICK_SETUP_SECONDS, _ROOM_FOR_A_COPY = 0.1, 1.0, 1.5


class UserMethods(Protocol):
    """The user's code in a loaded function: what runs for records, and its `open` and `close`."""

    per_record: list[Callable[..., Any]]
    lifecycle: list[Callable[..., Any]]


class StateChecks:
    """Gathers what speaks against copies of one operator's functions: labels of `state`, and a `verdict`."""

    def __init__(self, assignment: Assignment, runner: GuardedRunner) -> None:
        self._assignment, self._runner = assignment, runner
        self._per_record: list[Callable[..., Any]] = []
        self._lifecycle: list[Callable[..., Any]] = []
        self._first_digests: dict[str, list[str]] | None = None
        self.state: list[str] = []
        self.verdict = Verdict()

    def include(self, methods: UserMethods) -> None:
        self._per_record += methods.per_record
        self._lifecycle += methods.lifecycle

    def remember_variables(self) -> None:
        """Digests the variables once, after the first call has loaded what is loaded on first use."""
        if self._first_digests is None:
            self._first_digests = self._digests()

    def inspect_variables(self) -> None:
        """Notes the variables that have changed since, that may change, or that cannot be seen inside."""
        if self._first_digests is not None and not self._runner.stopped:
            now = self._digests()
            self.state += [label for label in now if now[label] != self._first_digests.get(label)]
        reached = reach(self._per_record)
        # Only here does what `open` made exist, with the code that it leads to.
        self.state += [*opaque_variables(reached), *changed_by(reached), *caches_that_may_confuse(reached)]
        unlisted = effects.unlisted_native(reached.libraries - COMPUTING - CLIENTS)
        self.state += [f"the native code of {package}" for package in unlisted]

    def allows_copies(self) -> bool:
        """Whether nothing so far speaks against copies of the function, or a hint overrules it."""
        if self._assignment.stateless:
            return True
        with self._runner.running(LONGEST_SETUP_SECONDS):
            self.inspect_variables()
        return not (self.state or self.verdict.copies_differ)

    def note_disagreement(self, state: str) -> None:
        self.state.append(state)
        self.verdict = self.verdict._replace(copies_differ=True)

    def compare_copies(self, comparison: CopyComparison, setup_seconds: float, memory_bytes: float) -> None:
        """Runs a comparison, if it has not run. Each copy takes that time to set up, and that memory."""
        was_done, comparison.is_done = comparison.is_done, True
        if was_done or self._runner.stopped:
            return
        if free_bytes() < _ROOM_FOR_A_COPY * memory_bytes:
            self.state.append("what the pilot had no memory to compare")
            return
        with self._runner.running(2 * LONGEST_SETUP_SECONDS):
            running = reach(self._per_record)
            terms = ComparisonTerms(
                seconds=_SHARE_FOR_COMPARING * self._assignment.budget_seconds,
                copies=2 if setup_seconds < _QUICK_SETUP_SECONDS else 1,
                may_vary=self._assignment.allow_side_effects or varies_by_itself(running),
                keeps_a_time=keeps_a_time(running, reach(self._lifecycle)),
            )
            try:
                found = comparison.verdict(terms, self._close)
            except Exception:  # As of a function that takes a port or a lock in `open`.
                found = Verdict(copies_differ=True)
            if found.lacks_evidence:
                self.state.append("what the pilot could not compare")
            self.verdict = Verdict(*map(max, self.verdict, found))

    def _close(self, copy: Instance) -> None:
        """Closes a copy under the guard, to see whether it would act. One that may act is never closed."""
        if not self._assignment.allow_side_effects:
            guard = effects.guarded(lambda _: self.state.append("what its close writes"))
            with contextlib.suppress(BaseException), guard:
                copy.close()

    def _digests(self) -> dict[str, list[str]]:
        digests: dict[str, list[str]] = {}
        for variable in reach(self._per_record).variables:
            digests.setdefault(variable.label, []).append(state_digest(variable.value))
        return digests
