"""Smart grid and spike detection."""

import functools

from pyflink.common import Time, Types
from pyflink.datastream import KeyedProcessFunction, ProcessWindowFunction
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.datastream.window import SlidingEventTimeWindows
from smart_grid import LOAD, Mean

from applications.application import SERIAL, Application, in_event_time

_READINGS_AVERAGED, _SPIKE = 1000, 0.03


def plug_reading(rng):
    """The columns of the DEBS 2014 challenge: id, time, value, property, plug, household, house."""
    place = f"{rng.randrange(4)},{rng.randrange(3)},{rng.randrange(40)}"
    return f"{SERIAL},{SERIAL},{rng.lognormvariate(3, 1):.3f},{rng.randrange(2)},{place}"


def parse_plug(line):
    _, time, value, kind, plug, household, house = line.split(",")
    return int(time), float(value), int(kind), house, f"{house}/{household}/{plug}"


class Describe(ProcessWindowFunction):
    def process(self, key, context, means):
        yield f"{context.window().end} {key} {next(iter(means)):.2f} W\n"


def smart_grid(key_field, lines):
    loads = in_event_time(lines.map(parse_plug)).filter(lambda reading: reading[2] == LOAD)
    windows = loads.key_by(lambda reading: reading[key_field], Types.STRING()).window(
        SlidingEventTimeWindows.of(Time.seconds(2), Time.seconds(1))
    )
    return windows.aggregate(Mean(), Describe(), output_type=Types.STRING())


def sensor_reading(rng):
    return f"{SERIAL},{rng.randrange(54)},{rng.gauss(20, 0.35):.3f}"


def parse_sensor(line):
    serial, sensor, value = line.split(",")
    return int(serial), int(sensor), float(value)


class MovingAverage(KeyedProcessFunction):
    def open(self, runtime_context):
        self.recent = runtime_context.get_state(ValueStateDescriptor("recent", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, reading, context):
        values = [*(self.recent.value() or [])[1 - _READINGS_AVERAGED :], reading[2]]
        self.recent.update(values)
        yield *reading, sum(values) / len(values)


def spike_detection(lines):
    averaged = (
        lines.map(parse_sensor).key_by(lambda reading: reading[1], Types.LONG()).process(MovingAverage())
    )
    spikes = averaged.filter(lambda each: abs(each[2] - each[3]) > _SPIKE * each[3])
    return spikes.map(lambda spike: f"{spike[0]} sensor {spike[1]} read {spike[2]}\n", Types.STRING())


APPLICATIONS = (
    Application("smart grid, global", functools.partial(smart_grid, 3), [plug_reading], "keyed"),
    Application("smart grid, local", functools.partial(smart_grid, 4), [plug_reading], "keyed"),
    Application("spike detection", spike_detection, [sensor_reading], "keyed"),
)
