"""Runs a job between sockets on a bounded input, and returns what it wrote."""

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from jax_model.workload import Layout
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.generation import java_environment
from pyflink_panda.flink.jvm.java import java_class
from pyflink_panda.flink.runtime.jobs import end_loopback_threads, running_job

_LONGEST_SECONDS = 180


def lines_out(
    captured: Captured, layout: Layout, inputs: Sequence[tuple[socket.socket, bytes]], sink: socket.socket
) -> list[str]:
    """Each of the `inputs` is a source's server and its text. The job ends when it has read them."""
    with ThreadPoolExecutor(1 + len(inputs)) as pool, applied(captured, layout) as generated:
        received, _ = pool.submit(_receive, sink), [pool.submit(_send, *each) for each in inputs]
        with running_job(java_environment(captured.environment), generated.stream_graph) as (_, result):
            result.get(_LONGEST_SECONDS, java_class("java.util.concurrent.TimeUnit").SECONDS)
    end_loopback_threads()
    return received.result().decode().splitlines()


def _send(server: socket.socket, text: bytes) -> None:
    with _accepted(server) as connection:
        connection.sendall(text)


def _receive(server: socket.socket) -> bytes:
    with _accepted(server) as connection, connection.makefile("rb") as stream:
        return stream.read()


def _accepted(server: socket.socket) -> socket.socket:
    server.settimeout(_LONGEST_SECONDS)
    return server.accept()[0]
