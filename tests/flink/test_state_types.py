"""Which functions may put a value of another type into a state, on a path that their sample never takes."""

import dataclasses
import json
import math
import statistics

import pytest
from harness import environment
from pyflink.common import Row, Types
from pyflink.datastream import AggregateFunction, KeyedProcessFunction
from pyflink.datastream.state import ListStateDescriptor, MapStateDescriptor, ValueStateDescriptor
from stages import profiles_by_name

from pyflink_panda.flink.capture.job import capture

ORDERS = [{"user": number % 5, "amount": number + 0.5, "items": 2} for number in range(40)]
CAP, FLOAT_CAP = 10_000, 1e4
STATS = Types.ROW_NAMED(["count", "total"], [Types.LONG(), Types.DOUBLE()])


class Keeps(KeyedProcessFunction):
    def __init__(self, step):
        self.step = step

    def open(self, runtime_context):
        self.total = runtime_context.get_state(ValueStateDescriptor("total", Types.DOUBLE()))
        self.stats = runtime_context.get_state(ValueStateDescriptor("stats", STATS))
        self.last = runtime_context.get_state(ValueStateDescriptor("last", Types.LIST(Types.DOUBLE())))
        self.history = runtime_context.get_list_state(ListStateDescriptor("history", Types.DOUBLE()))
        self.by_kind = runtime_context.get_map_state(MapStateDescriptor("kinds", Types.INT(), Types.DOUBLE()))

    def process_element(self, order, context):
        self.step(self, order)
        yield order


def reset(state, zero=0):
    state.update(zero)


def resets_to_an_integer(self, order):
    total = self.total.value() or 0
    if order["amount"] < 0:
        total = 0
    else:
        total += order["amount"]
    self.total.update(total)


def adds_to_an_integer_zero(self, order):
    total = self.total.value()
    if total is None:
        total = 0
    total += order["amount"]
    self.total.update(total)


def appends(self, order, zero):
    last = self.last.value() or []
    last.append(order["amount"] if order["amount"] > 0 else zero)
    self.last.update(last[-3:])


def tries(self, order):
    try:
        amount = 1 / order["amount"]
    except ZeroDivisionError:
        amount = 0
    self.total.update(amount)


def counts(self, order, zero):
    old = self.stats.value() or Row(count=0, total=0)
    self.stats.update(Row(count=old.count + 1, total=max(old.total + order["amount"], zero)))


LOSSY = {
    "a reset": resets_to_an_integer,
    "a reset in a helper": lambda self, order: order["amount"] < 0 and reset(self.total),
    "a cap": lambda self, order: self.total.update(min(order["amount"], CAP)),
    "a default": lambda self, order: self.total.update(order.get("amount", 0)),
    "another field": lambda self, order: self.total.update(order["items" if order["user"] < 0 else "amount"]),
    "a library's result": lambda self, order: self.total.update(statistics.mean([order["amount"]])),
    "a rounding": lambda self, order: order["user"] < 0 and self.total.update(math.floor(order["amount"])),
    "an error": tries,
    "an item": lambda self, order: appends(self, order, 0),
    "a field of a row": lambda self, order: counts(self, order, 0),
    "a tuple for a list": lambda self, order: order["user"] < 0 and self.last.update((0.0,)),
    "list state": lambda self, order: self.history.add(max(order["amount"], 0)),
    "map state": lambda self, order: self.by_kind.put(1, max(order["amount"], 0)),
}
EXACT = {
    "a sum from 0": adds_to_an_integer_zero,
    "a float in a helper": lambda self, order: order["amount"] < 0 and reset(self.total, 0.0),
    "a float cap": lambda self, order: self.total.update(min(order["amount"], FLOAT_CAP)),
    "a converted default": lambda self, order: self.total.update(float(order.get("amount", 0))),
    "a field": lambda self, order: self.total.update(order["amount"]),
    "a peak": lambda self, order: self.total.update(max(self.total.value() or 0.0, order["amount"])),
    "a quotient": lambda self, order: self.total.update(round(order["items"] / 3, 2)),
    "a float item": lambda self, order: appends(self, order, 0.0),
    "a float field of a row": lambda self, order: counts(self, order, 0.0),
    "float list state": lambda self, order: self.history.update([*self.history.get(), order["amount"]]),
    "float map state": lambda self, order: self.by_kind.put(1, (self.by_kind.get(1) or 0) + order["amount"]),
}


class KeepsRefunds(Keeps):
    """Counts its orders in a pickled state, and makes another state only when its step does."""

    def open(self, runtime_context):
        self.flink, self.descriptor = runtime_context, ValueStateDescriptor("refunds", Types.DOUBLE())
        self.seen = runtime_context.get_state(ValueStateDescriptor("seen", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, order, context):
        self.seen.update((self.seen.value() or 0) + 1)
        self.step(self, order)
        yield order

    def refunds(self):
        return self.flink.get_state(ValueStateDescriptor("refunds", Types.DOUBLE()))


MADE_LATE = {
    "made late": lambda self, order: order["amount"] < 0 and self.refunds().update(0),
    "described early": lambda self, x: x["amount"] < 0 and self.flink.get_state(self.descriptor).update(0),
}


class Peak(AggregateFunction):
    def __init__(self, least):
        self.least = least

    def create_accumulator(self):
        return self.least

    def add(self, order, peak):
        return max(peak, order["amount"])

    def get_result(self, peak):
        return peak

    def merge(self, first, second):
        return max(first, second)


@dataclasses.dataclass
class Order:
    user: int
    amount: float

    def __getitem__(self, name):
        return getattr(self, name)


def parsed(line):
    order = json.loads(line)
    return {"user": order["user"], "amount": float(order["amount"]), "items": int(order["items"])}


def converted_in_place(line):
    try:
        order = json.loads(line)
        order["amount"] = float(order["amount"])
    except ValueError:
        return None
    return order


def converted_on_one_branch(line):
    order = json.loads(line)
    if order["user"] >= 0:
        order["amount"] = float(order["amount"])
    return order


def with_a_default(line):
    return {**parsed(line), "amount": parsed(line)["amount"] or 0}


TYPED = Types.ROW_NAMED(["user", "amount"], [Types.LONG(), Types.DOUBLE()])
LOSSY_INPUTS = {
    "a number from JSON": lambda lines: lines.map(json.loads),
    "an earlier default": lambda lines: lines.map(with_a_default).map(dict),
    "converted on one branch": lambda lines: lines.map(converted_on_one_branch),
    "a default for a missing key": lambda lines: lines.map(lambda x: {"amount": 0.0, **json.loads(x)}),
    "a union with raw numbers": lambda lines: lines.map(parsed).union(lines.map(json.loads)),
}
EXACT_INPUTS = {
    "a declared type": lambda lines: lines.map(lambda x: Row(user=1, amount=json.loads(x)["amount"]), TYPED),
    "converted in place": lambda lines: lines.map(converted_in_place).filter(bool),
    "merged": lambda lines: lines.map(json.loads).map(lambda x: x | {"amount": x["amount"] / 100}),
    "unpacked": lambda lines: lines.map(json.loads).map(lambda x: {**x, "amount": float(x["amount"])}),
}


def by_user(stream):
    return stream.key_by(lambda order: order["user"])


@pytest.fixture(scope="module")
def seen():
    lines = (env := environment()).from_collection(list(map(json.dumps, ORDERS)), Types.STRING())
    keyed = by_user(lines.map(parsed))
    for name, step in (LOSSY | EXACT).items():
        keyed.process(Keeps(step)).name(name)
    for name, step in MADE_LATE.items():
        keyed.process(KeepsRefunds(step)).name(name)
    keyed.process(KeepsRefunds(lambda self, order: self.refunds().update(order["amount"]))).name(
        "made each time"
    )
    for name, least in (("an integer accumulator", 0), ("a float accumulator", 0.0)):
        keyed.count_window(2).aggregate(Peak(least), accumulator_type=Types.DOUBLE()).name(name)
    for name, orders_of in (LOSSY_INPUTS | EXACT_INPUTS).items():
        by_user(orders_of(lines)).process(Keeps(EXACT["a field"])).name(name)
    instances = lines.map(lambda line: Order(1, amount=float(json.loads(line)["amount"])))
    by_user(instances).process(Keeps(lambda self, order: self.total.update(order.amount))).name(
        "a data class"
    )
    parses = Keeps(lambda self, line: self.total.update(json.loads(line)["amount"]))
    lines.key_by(len).process(parses).name("parsed there")
    profiles = profiles_by_name(capture(env, {}))
    return {name: x.keyed_state for name, x in profiles.items() if x.keyed_state}


@pytest.mark.parametrize("name", [*LOSSY, *LOSSY_INPUTS, "an integer accumulator", "parsed there"])
def test_an_integer_that_could_reach_a_double_is_found(seen, name):
    assert seen[name].lossy


@pytest.mark.parametrize("name", MADE_LATE)
def test_a_state_that_the_sample_never_makes_is_named(seen, name):
    assert seen[name].unseen == "refunds"


@pytest.mark.parametrize(
    "name", [*EXACT, *EXACT_INPUTS, "a float accumulator", "a data class", "made each time"]
)
def test_a_function_that_keeps_only_floats_is_free(seen, name):
    assert (seen[name].lossy, seen[name].unseen) == ("", "")
