"""The lookup of `examples/enrichment.py`, as an expert would rewrite it with Flink's ordered async I/O."""

import asyncio
import json

from pyflink.common import Time
from pyflink.datastream import AsyncDataStream, AsyncFunction

CAPACITY, TIMEOUT_SECONDS = 32, 600


class AsyncEnrich:
    """Keeps its connections open, and parses no more of HTTP than this service needs."""

    def __init__(self, port):
        self.port, self.idle = port, []
        self.opened = []  # PyFlink holds no call, and so one that waits for its answer would be collected.

    async def __call__(self, order):
        if not self.idle:
            self.opened.append(connection := await asyncio.open_connection("127.0.0.1", self.port))
            self.idle.append(connection)
        reader, writer = self.idle.pop()
        writer.write(f"GET /customers/{order['customer']} HTTP/1.1\r\nHost: service\r\n\r\n".encode())
        headers = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(headers.rpartition(b"Content-Length:")[2]))
        self.idle.append((reader, writer))
        return order | json.loads(body)


class _Awaited(AsyncFunction):
    def __init__(self, function):
        self.function = function

    async def async_invoke(self, record):
        return [await self.function(record)]


def mapped_async(stream, function):
    """The stream, with each record mapped by a coroutine function. The results keep their order."""
    return AsyncDataStream.ordered_wait(stream, _Awaited(function), Time.seconds(TIMEOUT_SECONDS), CAPACITY)
