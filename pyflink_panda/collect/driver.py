"""Feeds a running training query, and measures it. It has a process of its own, away from the job's GIL."""

import contextlib
import itertools
import select
import socket
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jax_model.corpus import Paced
from pyflink_panda.cluster.local import core_speed
from pyflink_panda.collect.load import Board, Effort
from pyflink_panda.collect.queries import Query

_START_SECONDS = 90
_WARM_UP_SECONDS = 2.5
_WINDOW_SECONDS = 3.5
_SATURATION_SECONDS = (5, 11)  # It ends between these, as soon as its last window was steady.
_STEADY = 1.12
_LONGEST_LATENCY_SECONDS = 8
_LONGEST_BURST_GAP_SECONDS = 1.2
_TICK_SECONDS = 0.005
_SOCKET_BYTES = 16_384


@dataclass(frozen=True)
class Setting:
    """`load` is the paced rate, as a share of the measured throughput."""

    efforts: list[Effort]
    load: float


@dataclass(frozen=True)
class Seen:
    speed: float
    throughput: float
    step_rates: list[float]
    unsteadiness: float
    paced: Paced | None


def listener() -> socket.socket:
    server = socket.create_server(("127.0.0.1", 0))
    server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
    return server


def line(query: Query, epoch: int, serial: int, key: int, scheduled: float) -> str:
    return f"{epoch},{serial},{key},{scheduled:.4f},{'x' * query.padding_bytes}"


def drive(
    query: Query, settings: Sequence[Setting], board: Path, sources: list[socket.socket], sink: socket.socket
) -> tuple[float, list[Seen]]:
    """When the first record came out, on the monotonic clock, and what was seen at each setting."""
    for server in (*sources, sink):
        server.settimeout(_START_SECONDS)
    with contextlib.ExitStack() as stack:
        inputs = [stack.enter_context(server.accept()[0]) for server in sources]
        outputs = [stack.enter_context(sink.accept()[0]) for step in query.steps if step.shape == "format"]
        driver = _Driver(query, Board(board), inputs, outputs)
        return driver.warm_up(), [driver.measure(setting) for setting in settings]


class _Driver:
    def __init__(
        self, query: Query, board: Board, inputs: list[socket.socket], outputs: list[socket.socket]
    ) -> None:
        self._query, self._board, self._inputs = query, board, inputs
        self._serials = query.keyed_serials()
        self._unsent = {connection: bytearray() for connection in inputs}
        self._received = {output: bytearray() for output in outputs}
        self._epoch = 0
        for connection in inputs:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def warm_up(self) -> float:
        self._epoch = self._board.begin_epoch([Effort()] * len(self._query.steps))
        deadline = time.monotonic() + _START_SECONDS
        while not all(self._received.values()):
            if time.monotonic() > deadline:
                raise TimeoutError("no record came out of the job")
            self._flood()
        started = time.monotonic()
        while time.monotonic() < started + _WARM_UP_SECONDS:
            self._flood()
        return started

    def measure(self, setting: Setting) -> Seen:
        self._drain(setting.efforts)
        speed = core_speed()
        throughput, step_rates, unsteadiness = self._saturate(setting.efforts)
        self._drain(setting.efforts)
        return Seen(speed, throughput, step_rates, unsteadiness, self._pace(throughput * setting.load))

    def _saturate(self, efforts: list[Effort]) -> tuple[float, list[float], float]:
        """Counts in the functions, since sinks get their records in bursts, a bundle at a time."""
        inflows = self._query.inflows
        weights = [(sum(effort) + 20e-6) * inflow for effort, inflow in zip(efforts, inflows, strict=True)]
        costly = [step for step, weight in enumerate(weights) if weight > 0.3 * max(weights)]
        start = time.monotonic()
        samples: list[tuple[float, list[float]]] = []

        def rates(earlier: int, later: int) -> list[float]:
            (then, before), (now, after) = samples[earlier], samples[later]
            return [(new - old) / (now - then) for old, new in zip(before, after, strict=True)]

        def source_rate(step_rates: list[float]) -> float:
            return statistics.fmean(
                [rate / flow for rate, flow in zip(step_rates, inflows, strict=True)], weights
            )

        while True:
            until = time.monotonic() + _WINDOW_SECONDS / 8
            while time.monotonic() < until:
                self._flood()
            samples.append((time.monotonic(), self._counts()))
            if until - start > _SATURATION_SECONDS[0] and len(samples) > 8:
                whole, halves = rates(-9, -1), [source_rate(rates(-9, -5)), source_rate(rates(-5, -1))]
                stages = [whole[step] / inflows[step] for step in costly]
                unsteadiness = max(max(each) / max(min(each), 1.0) for each in (halves, stages))
                if unsteadiness < _STEADY or until - start > _SATURATION_SECONDS[1]:
                    return source_rate(whole), whole, unsteadiness

    def _pace(self, rate: float) -> Paced | None:
        """Goes on sending until the window's records are out, so that the last ones meet the same load."""
        start, sent, latencies = time.monotonic(), 0, []
        opens, closes = start + 1, start + 1 + _WINDOW_SECONDS
        overtaken, stragglers_due = False, closes
        while (now := time.monotonic()) < stragglers_due or not overtaken:
            if now > closes + _LONGEST_LATENCY_SECONDS:
                return None
            due = int((now - start) * rate)
            self._queue([start + number / rate for number in range(sent, due)], sent)
            sent = due
            time.sleep(_TICK_SECONDS / 2)
            self._exchange(_TICK_SECONDS / 2)
            now = time.monotonic()
            for scheduled in (scheduled for epoch, scheduled in self._arrivals() if epoch == self._epoch):
                overtaken = overtaken or scheduled >= closes
                if opens <= scheduled < closes:
                    latencies.append(now - scheduled)
                    stragglers_due = max(
                        stragglers_due, now + min(now - scheduled, _LONGEST_BURST_GAP_SECONDS)
                    )
        if len(latencies) < 20:
            return None
        return Paced(
            rate, statistics.median(latencies), statistics.quantiles(latencies, n=20)[-1], len(latencies)
        )

    def _drain(self, efforts: list[Effort]) -> None:
        self._epoch = self._board.begin_epoch(efforts)
        before = None
        while before != (before := self._counts()):
            until = time.monotonic() + 0.4
            while time.monotonic() < until:
                self._exchange(0.05)
        self._arrivals(parse=False)

    def _counts(self) -> list[float]:
        return self._board.counts(len(self._query.steps))

    def _flood(self) -> None:
        """Sources get equal shares, so the slowest sets the pace of all."""
        if not any(self._unsent.values()):
            self._queue([0.0] * (len(self._inputs) * _SOCKET_BYTES // (self._query.padding_bytes + 30)), 0)
        if not self._exchange(_TICK_SECONDS):
            time.sleep(_TICK_SECONDS)

    def _queue(self, schedule: list[float], turn: int) -> None:
        lines = [line(self._query, self._epoch, *next(self._serials), at) + "\n" for at in schedule]
        for at, connection in enumerate(self._inputs):
            own = itertools.islice(lines, (at - turn) % len(self._inputs), None, len(self._inputs))
            self._unsent[connection] += "".join(own).encode()

    def _exchange(self, timeout: float) -> bool:
        """Sends and receives what can be at once. Says whether it sent."""
        waiting = [connection for connection, data in self._unsent.items() if data]
        readable, writable, _ = select.select(list(self._received), waiting, [], timeout)
        for connection in writable:
            del self._unsent[connection][: connection.send(self._unsent[connection])]
        for connection in readable:
            data = connection.recv(1 << 20)
            if not data:
                raise ConnectionError("the job closed its sink")
            self._received[connection] += data
        return bool(writable)

    def _arrivals(self, parse: bool = True) -> list[tuple[int, float]]:
        arrivals = []
        for data in self._received.values():
            complete = data.rfind(b"\n") + 1
            fields = [text.split(b",") for text in data[:complete].split()] if parse else []
            arrivals += [(int(epoch), float(scheduled)) for epoch, scheduled in fields]
            del data[:complete]
        return arrivals
