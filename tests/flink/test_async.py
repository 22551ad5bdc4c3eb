"""Async functions and UDFs: the pilot measures them and what follows, and a plan may raise their capacity."""

import ast
import asyncio
import socket
from dataclasses import replace

import pytest
import sql
import user_code
from harness import environment, numbers, write, written
from layouts import execute, table_job
from pyflink.common import Time
from pyflink.datastream import AsyncDataStream, AsyncFunction, async_retry_predicates, async_retry_strategies
from pyflink.table.udf import udf
from stages import profiles_by_name

from jax_model.workload import Workers
from pyflink_panda.core.graph import AsyncCalls
from pyflink_panda.core.profile import Basis
from pyflink_panda.flink.capture.job import capture


class Sleeps(AsyncFunction):
    async def async_invoke(self, number):
        await asyncio.sleep(0.01)
        return [number, number] if number % 2 else []


class Connects(AsyncFunction):
    async def async_invoke(self, number):
        await asyncio.open_connection("127.0.0.1", self.port)


class TimesOut(AsyncFunction):
    async def async_invoke(self, number):
        await asyncio.sleep(60)

    def timeout(self, number):
        return [-1]


class FailsFirst(AsyncFunction):
    tried = -1

    async def async_invoke(self, number):
        if self.tried != number:
            self.tried = number
            raise ConnectionError
        return [number]


class Counts(AsyncFunction):
    under_way = most = 0

    async def async_invoke(self, number):
        self.under_way += 1
        self.most = max(self.most, self.under_way)
        await asyncio.sleep(0.2)
        self.under_way -= 1
        return [f"{number} {self.most}"]


def test_async_functions_are_measured_under_the_guard_and_so_is_what_follows(env):
    stream, connects = numbers(env, 40), Connects()
    AsyncDataStream.ordered_wait(stream, Sleeps(), Time.seconds(60), 7).map(hex).print()
    AsyncDataStream.unordered_wait(stream, TimesOut(), Time.milliseconds(20), 3).print()
    on_errors = async_retry_strategies.FixedDelayRetryStrategy(
        2, 1, None, async_retry_predicates.has_exception_predicate
    )
    AsyncDataStream.ordered_wait_with_retry(stream, FailsFirst(), Time.seconds(60), on_errors).print()
    with socket.create_server(("127.0.0.1", 0)) as server:
        connects.port = server.getsockname()[1]
        AsyncDataStream.ordered_wait(stream, connects, Time.seconds(60)).print()
        captured = capture(env, {})
        of = profiles_by_name(captured)

    calls = {operator.name: operator.async_calls for operator in captured.graph.shown}
    assert (calls["Sleeps"], calls["TimesOut"]) == (AsyncCalls(7, True, 60), AsyncCalls(3, False, 0.02))
    assert [of[name].basis for name in ("Sleeps", "hex", "TimesOut", "FailsFirst")] == [Basis.MEASURED] * 4
    assert (of["Sleeps"].cost.wall_seconds >= 0.01, of["Sleeps"].selectivity) == (True, {"": 1})
    assert of["Connects"].unmeasured_because.startswith("it was about to")


@pytest.mark.long
@pytest.mark.parametrize("workers", [Workers.LOOPBACK, Workers.PER_SLOT])
def test_a_higher_capacity_between_threads_keeps_the_order(tmp_path, workers):
    env = environment()
    before = numbers(env, 300).map(user_code.wait)
    write(AsyncDataStream.ordered_wait(before, Counts(), Time.seconds(60), 2).map(str.split), tmp_path)
    captured = capture(env, {})
    at = {operator.name: captured.graph.position(operator.id) for operator in captured.graph.shown}
    layout = captured.graph.as_written.with_threads({at["wait"]: 8, at["split"]: 4})

    execute(captured, replace(layout, workers=workers, capacities=((at["Counts"], 16),)))

    results = [list(map(int, ast.literal_eval(line))) for line in written(tmp_path)]
    assert [number for number, _ in results] == list(range(300))
    assert 2 < results[-1][1] <= 16


async def echo(number):
    await asyncio.sleep(0.01)
    return number


@pytest.mark.long
def test_an_async_udf_is_measured_with_its_capacity(tmp_path):
    tables = sql.table_environment({"table.exec.async-scalar.max-concurrent-operations": "2"})
    sql.file_table(tables, "given", "n BIGINT", tmp_path, [[n] for n in range(50)])
    sql.file_table(tables, "results", "n BIGINT", tmp_path)
    tables.create_temporary_function("ask", udf(echo, result_type="BIGINT"))
    tables.create_temporary_function("behind", udf(lambda n: n, result_type="BIGINT"))
    captured = table_job(tables, "INSERT INTO results SELECT behind(ask(n)) FROM given")
    of = profiles_by_name(captured)
    assert [op.async_calls for op in captured.graph.operators if op.name == "ask"] == [AsyncCalls(2)]
    assert (of["ask"].basis, of["behind"].basis) == (Basis.MEASURED,) * 2
    assert of["ask"].cost.wall_seconds >= 0.01


@pytest.mark.long
def test_without_panda_an_async_udf_gets_the_arguments_of_later_rows(tmp_path):
    """That is why a plan warns of one, and leaves its capacity alone."""
    tables = sql.table_environment()
    sql.file_table(tables, "given", "n BIGINT", tmp_path, [[n] for n in range(500)])
    tables.create_temporary_function("ask", udf(echo, result_type="BIGINT"))
    with tables.execute_sql("SELECT n, ask(n) FROM given").collect() as rows:
        assert any(answer > number for number, answer in rows)
