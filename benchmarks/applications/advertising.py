"""Counts clicks and impressions in windows, and joins them into click-through rates."""

from pyflink.common import Time, Types
from pyflink.datastream import AggregateFunction, KeyedCoProcessFunction, ProcessWindowFunction
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.datastream.window import TumblingEventTimeWindows

from applications.application import SERIAL, Application, in_event_time

_COUNT = Types.TUPLE([Types.LONG(), Types.STRING(), Types.LONG()])


def click(rng):
    """Most visits click on nothing."""
    return f"{SERIAL},{rng.randrange(10)},{rng.randrange(5)},{int(rng.random() < 0.2)}"


def impression(rng):
    return f"{SERIAL},{rng.randrange(10)},{rng.randrange(5)},{rng.randint(1, 3)}"


def parse(line):
    time, query, ad, times = line.split(",")
    return int(time), f"{query}/{ad}", int(times)


class Total(AggregateFunction):
    def create_accumulator(self):
        return 0

    def add(self, event, total):
        return total + event[2]

    def merge(self, one, other):
        return one + other

    def get_result(self, total):
        return total


class AtItsEnd(ProcessWindowFunction):
    def process(self, key, context, totals):
        yield context.window().end, key, next(iter(totals))


def counted(lines):
    events = in_event_time(lines.map(parse)).filter(lambda event: event[2] > 0)
    windows = events.key_by(lambda event: event[1], Types.STRING()).window(
        TumblingEventTimeWindows.of(Time.seconds(1))
    )
    return windows.aggregate(Total(), AtItsEnd(), output_type=_COUNT)


def counts(lines):
    return counted(lines).map(lambda count: f"{count[0]} {count[1]} {count[2]}\n", Types.STRING())


class ClickThrough(KeyedCoProcessFunction):
    """Emits a window's rate once the watermark has passed both of its counts."""

    def open(self, runtime_context):
        self.windows = runtime_context.get_state(ValueStateDescriptor("windows", Types.PICKLED_BYTE_ARRAY()))

    def process_element1(self, clicks, context):
        self._hold("clicks", clicks, context)

    def process_element2(self, impressions, context):
        self._hold("impressions", impressions, context)

    def _hold(self, side, count, context):
        windows = self.windows.value() or {}
        windows.setdefault(count[0], {})[side] = count[2]
        self.windows.update(windows)
        context.timer_service().register_event_time_timer(count[0] - 1)

    def on_timer(self, timestamp, context):
        windows = self.windows.value()
        both = windows.pop(timestamp + 1)
        self.windows.update(windows)
        if "impressions" in both:
            rate = both.get("clicks", 0) / both["impressions"]
            yield f"{timestamp + 1} {context.get_current_key()} {rate}\n"


def click_through(clicks, impressions):
    both = counted(clicks).connect(counted(impressions))
    by_ad = both.key_by(lambda count: count[1], lambda count: count[1], Types.STRING())
    return by_ad.process(ClickThrough(), Types.STRING())


APPLICATIONS = (
    Application("advertisement, clicks", counts, [click], "keyed"),
    Application("advertisement, impressions", counts, [impression], "keyed"),
    Application("advertisement, join", click_through, [click, impression], "keyed"),
)
