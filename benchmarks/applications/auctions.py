"""Finds the auction with the most bids in each sliding window. It is sealed."""

from pyflink.common import Time, Types
from pyflink.datastream.window import SlidingEventTimeWindows, TumblingEventTimeWindows

from applications.advertising import AtItsEnd, Total
from applications.application import SERIAL, Application, in_event_time

_AUCTIONS, _LEAST_EURO_CENTS = 300, 100
_EUROS_FOR = {"EUR": 1.0, "USD": 0.91, "GBP": 1.17, "JPY": 0.0062}


def bid(rng):
    auction = int(_AUCTIONS * rng.random() ** 3)
    amount = f"{rng.randrange(50, 90_000)},{rng.choice([*_EUROS_FOR])}"
    return f"{SERIAL},auction{auction},{rng.randrange(20_000)},{amount}"


def in_euros(line):
    time, auction, bidder, cents, currency = line.split(",")
    return int(time), auction, int(bidder), round(int(cents) * _EUROS_FOR[currency])


def hotter(one, other):
    return max(one, other, key=lambda count: (count[2], count[1]))


def auctions(lines):
    bids = in_event_time(lines.map(in_euros)).filter(lambda each: each[3] >= _LEAST_EURO_CENTS)
    by_auction = bids.map(lambda each: (each[0], each[1], 1)).key_by(lambda each: each[1], Types.STRING())
    counts = by_auction.window(SlidingEventTimeWindows.of(Time.seconds(4), Time.seconds(2))).aggregate(
        Total(), AtItsEnd()
    )
    hottest = counts.window_all(TumblingEventTimeWindows.of(Time.seconds(2))).reduce(hotter)
    return hottest.map(lambda count: f"{count[0]} {count[1]} {count[2]}\n", Types.STRING())


APPLICATIONS = (Application("auctions", auctions, [bid], order="keyed", sealed=True),)
