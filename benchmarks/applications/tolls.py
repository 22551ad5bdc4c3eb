"""Charges a toll on each segment of a road by its mean speed in a minute, and its entries. It is sealed."""

from pyflink.common import Time, Types
from pyflink.datastream import AggregateFunction, KeyedProcessFunction, ProcessWindowFunction
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.datastream.window import TumblingEventTimeWindows

from applications.application import SERIAL, Application, in_event_time

_VEHICLES, _SEGMENTS, _SLOW_KMH = 8000, 100, 65
_MINUTE = Time.seconds(6)  # The input runs at ten times the road's pace.


def position(rng):
    vehicle = rng.randrange(_VEHICLES)
    segment = (vehicle + (rng.random() < 0.3)) % _SEGMENTS
    return f"{SERIAL},{vehicle},{segment},{rng.randrange(10, 80 + segment // 2)}"


def parse(line):
    return tuple(map(int, line.split(",")))


class Entries(KeyedProcessFunction):
    """Adds to each position whether its vehicle has just entered the segment."""

    def open(self, runtime_context):
        self.last = runtime_context.get_state(ValueStateDescriptor("segment", Types.LONG()))

    def process_element(self, seen, context):
        if has_entered := self.last.value() != seen[2]:
            self.last.update(seen[2])
        yield *seen, has_entered


class Traffic(AggregateFunction):
    """Sums up the positions, their speeds and the entries."""

    def create_accumulator(self):
        return 0, 0, 0

    def add(self, seen, sums):
        return self.merge(sums, (1, seen[3], seen[4]))

    def merge(self, one, other):
        return tuple(map(sum, zip(one, other, strict=True)))

    def get_result(self, sums):
        return sums[1] / sums[0], sums[2]


class Toll(ProcessWindowFunction):
    def process(self, segment, context, traffic):
        speed, entries = next(iter(traffic))
        yield f"{context.window().end} {segment} {speed:.1f} {2 * entries**2 if speed < _SLOW_KMH else 0}\n"


def road_tolls(lines):
    by_vehicle = in_event_time(lines.map(parse)).key_by(lambda seen: seen[1], Types.LONG())
    by_segment = by_vehicle.process(Entries()).key_by(lambda seen: seen[2], Types.LONG())
    return by_segment.window(TumblingEventTimeWindows.of(_MINUTE)).aggregate(
        Traffic(), Toll(), output_type=Types.STRING()
    )


APPLICATIONS = (
    Application("road tolls", road_tolls, [position], order="keyed", sealed=True, distinct_lines=100_003),
)
