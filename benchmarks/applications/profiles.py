"""Keeps a profile of each of 50,000 shoppers in value and map state, and counts their levels in windows."""

import itertools

from pyflink.common import Time, Types
from pyflink.datastream import KeyedProcessFunction
from pyflink.datastream.state import MapStateDescriptor, ValueStateDescriptor
from pyflink.datastream.window import TumblingEventTimeWindows

from applications.advertising import AtItsEnd, Total
from applications.application import SERIAL, Application, in_event_time

_SHOPPERS, _DEPARTMENTS = 50_000, 12
_ACTIVITY = list(itertools.accumulate(rank**-0.8 for rank in range(1, _SHOPPERS + 1)))


def purchase(rng):
    """Some shoppers are far more active than others, and each keeps mostly to one department."""
    (shopper,) = rng.choices(range(_SHOPPERS), cum_weights=_ACTIVITY)
    department = shopper % _DEPARTMENTS if rng.random() < 0.7 else rng.randrange(_DEPARTMENTS)
    return f"{SERIAL},shopper{shopper},department{department},{rng.randrange(100, 10_000)}"


def parse(line):
    time, shopper, department, cents = line.split(",")
    return int(time), shopper, department, int(cents)


class Profile(KeyedProcessFunction):
    """Emits a purchase's department, with the shopper's level and loyalty to it."""

    def open(self, runtime_context):
        self.spent = runtime_context.get_state(ValueStateDescriptor("spent", Types.LONG()))
        self.visits = runtime_context.get_map_state(
            MapStateDescriptor("visits", Types.STRING(), Types.LONG())
        )

    def process_element(self, bought, context):
        time, _, department, cents = bought
        self.spent.update(spent := (self.spent.value() or 0) + cents)
        self.visits.put(department, visits := (self.visits.get(department) or 0) + 1)
        yield time, f"{department}/{'gold' if spent > 50_000 else 'plain'}", visits


def profiles(lines):
    by_shopper = in_event_time(lines.map(parse)).key_by(lambda bought: bought[1], Types.STRING())
    by_level = by_shopper.process(Profile()).key_by(lambda visit: visit[1], Types.STRING())
    totals = by_level.window(TumblingEventTimeWindows.of(Time.seconds(5))).aggregate(Total(), AtItsEnd())
    return totals.map(lambda total: f"{total[0]} {total[1]} {total[2]}\n", Types.STRING())


APPLICATIONS = (Application("profiles", profiles, [purchase], order="keyed", distinct_lines=400_009),)
