"""Lets the pilot call an async function as a plain one: one call at a time, on the caller's thread."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")


class _Awaiting:
    """One copy of an async function, with an event loop of its own."""

    def __init__(self, function: Any) -> None:
        self._function, self._loop = function, asyncio.new_event_loop()

    def open(self, context: object) -> None:
        self._function.open(context)

    def close(self) -> None:
        self._function.close()

    def _result_of(self, call: Awaitable[T]) -> T:
        """Awaits a call. PyFlink calls an async UDF from a loop of its own, which stands still meanwhile."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            return self._loop.run_until_complete(call)
        finally:
            asyncio._set_running_loop(outer)


class AwaitedUdf(_Awaiting):
    """An async scalar UDF as a plain one."""

    def eval(self, *arguments: object) -> object:
        return self._result_of(self._function.eval(*arguments))


class AwaitedFunction(_Awaiting):
    """A DataStream's async function as a process function, with the job's time-out and retries."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__(descriptor.async_function)
        self._timeout_seconds = descriptor.timeout.to_milliseconds() / 1000 or None
        self._retries = descriptor.async_retry_strategy

    def process_element(self, record: object, _context: object) -> Any:
        limit = asyncio.wait_for(self._with_retries(record), self._timeout_seconds)
        start = time.monotonic()
        try:
            return self._result_of(limit)
        except asyncio.TimeoutError:
            if not self._timeout_seconds or time.monotonic() - start < self._timeout_seconds:
                raise  # It is the function's own.
            return self._function.timeout(record)

    async def _with_retries(self, record: object) -> Any:
        predicates = self._retries.get_retry_predicate()
        on_result, on_error = predicates.result_predicate(), predicates.exception_predicate()
        attempt = 1
        while True:
            try:
                result = await self._function.async_invoke(record)
                if not (on_result and on_result(result) and self._retries.can_retry(attempt)):
                    return result
            except Exception as error:
                if not (on_error and on_error(error) and self._retries.can_retry(attempt)):
                    raise
            await asyncio.sleep(self._retries.get_backoff_time_millis(attempt) / 1000)
            attempt += 1
