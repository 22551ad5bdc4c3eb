"""What reading a function's code tells."""

import dataclasses
import functools
import http.client
import importlib
import itertools
import json
import random
import re
import runpy
import sys
import threading
import typing

import numpy as np
import pytest

from pyflink_panda.analysis.code.digest import digest, state_digest
from pyflink_panda.analysis.traits import read_traits

TOTALS = {}
LOCK = threading.Lock()
WORDS = re.compile(r"\w+")


class Counts:
    def __init__(self):
        self.count = 0

    def map(self, record):
        self.count += 1
        return self.count, record


class Deduplicates:
    def map(self, record):
        return self.is_new(record)

    def is_new(self, record):
        seen = self.seen
        return record not in seen and not seen.add(record)


class LoadsOnce:
    model = None

    def map(self, record):
        if self.model is None:
            self.model = np.ones(3)
        return np.add(self.model, record)


class RemembersTheFirst:
    first = None

    def map(self, record):
        if self.first is None:
            self.first = float(record)
        return record - self.first


class UsesFlinkState:
    def open(self, context):
        self.total = context.get_state("total")

    def map(self, record):
        self.total.update(record)


def closure_counter():
    count = 0

    def number(record):
        nonlocal count
        count += 1
        return count, record

    return number


def adds_to_a_global(record):
    TOTALS[record] = TOTALS.get(record, 0) + 1


def remembers_in_a_default(record, seen=[]):  # noqa: B006
    seen.append(record)


def changes_only_its_own(record):
    words = WORDS.findall(record)
    words.append("end")
    return json.dumps(words)


class Stats:
    def record(self):
        self.calls += 1


STATS = Stats()
CLEANERS = {"upper": lambda text: text.upper()}


class Event:
    def normalise(self):
        self.text = self.text.lower()
        return self


class KeepsAnEvent:
    def open(self, context):
        self.event = Event()

    def map(self, record):
        return self.event.normalise()


SERIALS, THRESHOLD = itertools.count(), 5


class Numbered:
    def __init__(self):
        self.serial = next(SERIALS)


@dataclasses.dataclass
class Tagged:
    text: str
    tags: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.text = self.text.lower()


class Pair(typing.NamedTuple):
    left: int
    right: int


class Slotted:
    __slots__ = ("text",)

    def __init__(self, text):
        self.text = text


class SetInItsConstructor:
    def __init__(self):
        self.threshold = THRESHOLD


class SetOnFirstUse:
    @functools.cached_property
    def threshold(self):
        return THRESHOLD


class Compared:
    def __lt__(self, other):
        return other > THRESHOLD


def above(least):
    return lambda number: number > least


def bump(counts, key):
    counts[key] = counts.get(key, 0) + 1


def appends_to_each(record):
    for values in TOTALS.values():
        values.append(record)


def takes_a_lock(record):
    with LOCK:
        return record


@pytest.mark.parametrize(
    ("function", "state"),
    [
        (Counts().map, ("self.count",)),
        (Deduplicates().map, ("self.seen",)),
        (RemembersTheFirst().map, ("self.first",)),
        (closure_counter(), ("count",)),
        (adds_to_a_global, ("TOTALS",)),
        (remembers_in_a_default, ("seen",)),
        (lambda record: bump(TOTALS, record), ("TOTALS",)),
        (appends_to_each, ("TOTALS",)),
        (lambda _, generator=random.Random(1): generator.randrange(9), ("generator",)),  # noqa: B008
        (lambda _: random.uniform(0, 1) + np.random.normal(), ()),
        (lambda record: bump({}, TOTALS), ()),
        (lambda record: Event().normalise(), ()),
        (lambda record: Numbered(), ("SERIALS",)),
        (lambda record, made=Numbered(): made.serial, ()),  # noqa: B008
        (lambda record: (Tagged(record), Pair(1, 2), Slotted(record)), ()),
        (LoadsOnce().map, ()),
        (UsesFlinkState().map, ()),
        (changes_only_its_own, ()),
    ],
)
def test_state(function, state):
    assert read_traits([function]).state == state


@pytest.mark.parametrize(
    ("function", "bound"),
    [
        (adds_to_a_global, ("TOTALS",)),
        (takes_a_lock, ("LOCK",)),
        (lambda record: STATS.record(), ("self.calls",)),
        (Counts().map, ()),
        (lambda record: Event().normalise(), ()),
        (lambda record: CLEANERS["upper"](record), ()),
        (changes_only_its_own, ()),
    ],
)
def test_variables_that_a_worker_process_would_not_share(function, bound):
    assert read_traits([function]).client_bound == bound


def test_only_a_function_without_loops_or_unknown_calls_is_trivial():
    assert read_traits([lambda line: line.strip().split(",")[0]]).trivial
    assert not read_traits([lambda line: [word for word in line if word]]).trivial
    assert not read_traits([lambda line: print(line)]).trivial


def test_an_object_that_open_makes_is_kept():
    function = KeepsAnEvent()
    traits = read_traits([function.map], [function.open])
    assert (traits.state, traits.client_bound) == (("self.text",), ())


@pytest.mark.parametrize(
    "function",
    [
        lambda _: SetInItsConstructor().threshold,
        lambda _: SetOnFirstUse().threshold,
        lambda record: Compared() < record,
    ],
)
def test_a_setting_is_found_behind_methods_that_are_not_called_by_name(function):
    assert (__name__, "THRESHOLD") in read_traits([function]).imported


def test_functions_without_a_name_differ_by_their_code_and_their_closure():
    assert digest(above(5)) == digest(above(5)) != digest(above(100))
    assert digest(lambda n: n + 1) != digest(lambda n: n - 1)


@pytest.mark.parametrize("obstacle", ["cycle", "lock"])
def test_contents_count_beside_what_is_hard_to_pickle(obstacle):
    def holding(key, item):
        items = [item]
        items.append(items if obstacle == "cycle" else LOCK)
        return digest({key: items})

    assert holding("a", 1) == holding("a", 1)
    assert len({holding("a", 1), holding("a", 2), holding("b", 1)}) == 3


def test_objects_that_hold_each_other_in_sets_have_a_digest():
    friends = [Stats() for _ in range(3)]
    for each in friends:
        each.friends = set(friends)
    before = digest(friends)
    friends[0].calls = 1
    assert digest(friends) != before


def test_a_constant_key():
    assert read_traits([lambda record: 0]).constant_key
    assert not read_traits([lambda record: record[0]]).constant_key


def test_the_digests_follow_code_and_captured_values_but_not_position():
    def scaled(factor):
        return read_traits([lambda x: x * factor])

    here = read_traits([lambda x: x + 1]).code
    assert here == read_traits([lambda x: x + 1]).code
    assert here != read_traits([lambda x: x + 2]).code
    assert scaled(2).code == scaled(3).code
    assert scaled(2).values == scaled(2).values != scaled(3).values


@pytest.mark.parametrize(
    ("seeding", "pinned"),
    [
        ("random.seed(7)", True),
        ("from random import seed; seed(7)", True),
        ("import random as chance; chance.seed(7)", True),
        ("set_seed = random.seed; set_seed(7)", True),
        ("", False),
    ],
)
def test_the_global_random_generator_is_state_once_it_is_seeded(tmp_path, seeding, pinned):
    (tmp_path / "job.py").write_text(f"import random\n{seeding}\nkeep = lambda _: random.random() < 0.1")
    traits = read_traits([runpy.run_path(str(tmp_path / "job.py"))["keep"]])
    assert bool(traits.state) is bool(traits.client_bound) is pinned


def test_seeding_counts_in_a_module_that_no_function_uses(tmp_path, monkeypatch):
    (tmp_path / "start_up.py").write_text("import random\nrandom.seed(7)")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("start_up")
    try:
        assert read_traits([lambda _: random.random()]).state == ("the seeded random generator",)
    finally:
        del sys.modules["start_up"]


def test_using_a_network_client_is_no_change_of_state_but_using_a_generator_is():
    held = {"client": http.client.HTTPConnection("localhost"), "generator": random.Random(1)}
    before = state_digest(held)
    held["client"].putrequest("GET", "/")
    assert state_digest(held) == before
    held["generator"].random()
    assert state_digest(held) != before


def test_the_global_generators_are_never_copied_to_a_worker():
    before = digest([random.uniform, np.random.normal])
    assert random.random() != np.random.random()
    assert digest([random.uniform, np.random.normal]) == before


def test_an_attribute_is_not_taken_for_the_global_of_its_name():
    attribute, variable = (read_traits([each]) for each in (lambda x: x.LOCK, lambda x: LOCK.locked()))
    assert (attribute.imported, variable.imported) == ((), ((__name__, "LOCK"),))
