"""Parses a web server's log, looks each visitor's region up, and sums up their sessions. It is sealed."""

import asyncio
import re
import time

from pyflink.common import Time, Types
from pyflink.datastream import ProcessWindowFunction
from pyflink.datastream.window import EventTimeSessionWindows

from applications.application import SERIAL, Application, in_event_time
from async_lookup import mapped_async

_VISITORS, _LOOKUP_SECONDS = 400, 0.005
_LINE = re.compile(
    r'(?P<visitor>\S+) \S+ \S+ \[(?P<time>\d+)\] "\w+ (?P<path>\S+) [^"]*" (?P<status>\d{3}) (\d+)'
)


def request(rng):
    visitor, status = rng.randrange(_VISITORS), rng.choices([200, 304, 404], [90, 7, 3])[0]
    asked = f"GET /articles/{rng.randrange(2000)} HTTP/1.1"
    return f'192.0.{visitor // 250}.{visitor % 250} - - [{SERIAL}] "{asked}" {status} {rng.randrange(50_000)}'


def parse(line):
    found = _LINE.match(line)
    return int(found["time"]), found["visitor"], found["path"], int(found["status"])


def region_of(hit):
    return *hit, f"region{int(hit[1].rpartition('.')[2]) % 9}"


def look_up(hit):
    time.sleep(_LOOKUP_SECONDS)
    return region_of(hit)


async def look_up_async(hit):
    await asyncio.sleep(_LOOKUP_SECONDS)
    return region_of(hit)


class Summary(ProcessWindowFunction):
    def process(self, visitor, context, hits):
        hits = list(hits)
        yield f"{context.window().end} {visitor} {hits[0][4]} {len(hits)} {len({hit[2] for hit in hits})}\n"


def log_sessions(lines, is_async=False):
    hits = in_event_time(lines.map(parse))
    located = mapped_async(hits, look_up_async) if is_async else hits.map(look_up)
    by_visitor = located.key_by(lambda hit: hit[1], Types.STRING())
    return by_visitor.window(EventTimeSessionWindows.with_gap(Time.milliseconds(600))).process(
        Summary(), Types.STRING()
    )


APPLICATIONS = (
    Application("log sessions", log_sessions, [request], order="keyed", sealed=True, can_be_async=True),
)
