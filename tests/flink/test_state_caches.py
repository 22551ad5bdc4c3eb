"""What the pilot counts of a function's keyed state, and what larger caches and bundles do in Flink."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from harness import environment, from_flink, write, written
from layouts import execute
from pyflink.common import Time, Types
from pyflink.datastream import KeyedProcessFunction
from pyflink.datastream.state import (
    ListStateDescriptor,
    MapStateDescriptor,
    StateTtlConfig,
    ValueStateDescriptor,
)
from stages import profiles_by_name

from pyflink_panda.analysis.script.changes import fixed_hash_seed
from pyflink_panda.core.traits import CacheEvent
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.levers.state_caches import STATE_CACHE

KEYS = 150


class Adds(KeyedProcessFunction):
    def __init__(self, type_info, step=1, expires=False):
        self.type_info, self.step, self.expires = type_info, step, expires

    def open(self, runtime_context):
        descriptor = ValueStateDescriptor("total", self.type_info)
        if self.expires:
            descriptor.enable_time_to_live(StateTtlConfig.new_builder(Time.hours(1)).build())
        self.total = runtime_context.get_state(descriptor)

    def process_element(self, record, context):
        self.total.update(total := (self.total.value() or 0) + self.step)
        yield context.get_current_key(), total


class Profiles(KeyedProcessFunction):
    def open(self, runtime_context):
        self.kinds = runtime_context.get_map_state(MapStateDescriptor("kinds", Types.LONG(), Types.LONG()))
        self.history = runtime_context.get_list_state(ListStateDescriptor("history", Types.STRING()))

    def process_element(self, record, context):
        kind = record // KEYS % 2
        self.kinds.put(kind, count := (self.kinds.get(kind) or 0) + 1)
        self.history.add("x" * 1000)
        yield context.get_current_key(), kind, count


class Collects(KeyedProcessFunction):
    def __init__(self, convert):
        self.convert = convert

    def open(self, runtime_context):
        self.seen = runtime_context.get_state(ValueStateDescriptor("seen", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, record, context):
        self.seen.update(seen := (self.seen.value() or set()) | {self.convert(record)})
        yield len(seen)


def add_to_the_first(first, second):
    first["clicks"] += second["clicks"]
    return first


def add_to_the_second(first, second):
    second["clicks"] += first["clicks"]
    return second


def add_up(first, second):
    return {**first, "clicks": first["clicks"] + second["clicks"]}


def by_key(env, records):
    return env.from_collection(records, Types.LONG()).key_by(lambda number: number % KEYS, Types.LONG())


@pytest.fixture(scope="module")
def piloted():
    env = environment()
    keyed = by_key(env, list(range(4 * KEYS)))
    functions = {
        "counter": Adds(Types.LONG()),
        "doubles": Adds(Types.DOUBLE(), 0.1),
        "floats": Adds(Types.FLOAT(), 1.0),
        "integers as doubles": Adds(Types.DOUBLE()),
        "expiring": Adds(Types.LONG(), expires=True),
        "profiles": Profiles(),
        "set of text": Collects(str),
        "set of numbers": Collects(int),
    }
    for name, function in functions.items():
        keyed.process(function).name(name)
    return profiles_by_name(capture(env, {}))


def test_a_counter_fetches_and_writes_back_one_state_for_a_key(piloted):
    state = piloted["counter"].keys.state
    assert (state.entries, state.fetches_on_a_miss, state.fetches, state.stores) == (1, 1, 0, 0)
    assert (state.writes, state.records) == (1, 4 * KEYS)


def test_state_with_a_time_to_live_is_stored_for_each_record(piloted):
    assert (piloted["expiring"].keys.state.writes, piloted["expiring"].keys.state.stores) == (0, 1)


def test_the_entries_of_maps_are_counted_and_a_list_is_seen_to_grow(piloted):
    state = piloted["profiles"].keys.state
    assert (state.entries, state.writes, state.map_lookups, state.fetches_on_a_miss) == (2, 2, 1, 0)
    assert state.map_entries.count >= KEYS
    assert state.bytes > piloted["counter"].keys.state.bytes + 4000


def test_a_type_that_changes_a_value_is_found(piloted):
    lossy = {name for name, known in piloted.items() if known.keyed_state and known.keyed_state.lossy}
    of_text = set() if fixed_hash_seed() is None else {"set of text"}
    assert lossy == {"floats", "integers as doubles", "set of numbers", *of_text}


class AddsFloats(Adds):
    def open(self, runtime_context):
        self.total = runtime_context.get_state(ValueStateDescriptor("total", Types.FLOAT()))


def test_the_code_alone_shows_which_state_may_be_inexact():
    env = environment()
    keyed = by_key(env, [1])
    timed = Types.ROW_NAMED(["time", "count"], [Types.LONG(), Types.INT()])
    floats = keyed.map(float, Types.DOUBLE()).key_by(int)
    exact = [
        keyed.process(Adds(Types.LONG())),
        keyed.process(Adds(timed)),
        keyed.process(Profiles()),
        keyed.reduce(max),
    ]
    inexact = [
        keyed.process(Adds(Types.LIST(Types.DOUBLE()))),
        keyed.process(Adds(Types.SQL_TIMESTAMP())),
        keyed.process(AddsFloats(None)),
        keyed.process(Collects(int)),
        floats.reduce(max),
        floats.count_window(5).reduce(max),
    ]
    names = [str(number) for number in range(len(exact) + len(inexact))]
    for stream, name in zip([*exact, *inexact], names, strict=True):
        stream.name(name)
    functions = {op.name: op.function for op in capture(env, {}).graph.operators}
    suspected = [name for name in names if functions[name].batching.inexact_state]
    assert suspected == names[len(exact) :]


def test_a_reduce_in_place_could_tell_the_cache_only_in_windows_that_overlap():
    env, reducers = environment(), (add_to_the_first, add_to_the_second, add_up)
    keyed = by_key(env, [1])
    for reducer in reducers:
        keyed.count_window(4, 2).reduce(reducer).name(f"sliding {reducer.__name__}")
        keyed.count_window(4).reduce(reducer).name(f"tumbling {reducer.__name__}")
    windows = [each for each in capture(env, {}).graph.operators if each.window]
    telling = {each.name for each in windows if each.function.batching.feels is CacheEvent.EVICTION}
    assert len(windows) == 2 * len(reducers)
    assert telling == {"sliding add_to_the_first", "sliding add_to_the_second"}


def test_the_jobs_own_cache_size_is_read():
    env = environment({STATE_CACHE.key: "0"})
    by_key(env, [1]).process(Adds(Types.LONG()))
    graph = capture(env, {}).graph
    assert (graph.as_written.cache_size, STATE_CACHE.key in graph.configured) == (0, True)


@from_flink(1, 19)  # Before, a second cache hides what the first evicts.
def test_another_cache_keeps_exact_state_as_it_is_and_changes_what_is_rounded(tmp_path):
    """A cache of 10 stands for Flink's 1,000 on more keys, which would take long."""
    records = random.Random(1).choices(range(2 * KEYS), k=600)
    for name, size in (("small", 10), ("large", 2000)):
        env = environment()
        for case, function in {"exact": Profiles(), "rounded": Adds(Types.FLOAT(), 0.1)}.items():
            write(by_key(env, records).process(function), tmp_path / name / case)
        captured = capture(env, {})
        execute(captured, replace(captured.graph.as_written, cache_size=size, bundle_size=5 * size))
    exact, rounded = (
        [written(tmp_path / x / case) for x in ("small", "large")] for case in ("exact", "rounded")
    )
    seen = Counter()
    expected = [str((n % KEYS, n // KEYS, seen.update([n]) or seen[n])) for n in records]
    assert exact == [expected, expected]
    assert rounded[0] != rounded[1]
