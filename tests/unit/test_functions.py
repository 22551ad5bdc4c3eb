"""What reading a function's code tells."""

import json
import re
import runpy
import threading

import numpy as np
import pytest

from pyflink_panda.functions.traits import read_traits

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
        (LoadsOnce().map, ()),
        (UsesFlinkState().map, ()),
        (changes_only_its_own, ()),
    ],
)
def test_state(function, state):
    assert read_traits([function]).state == state


@pytest.mark.parametrize(
    ("function", "bound"),
    [(adds_to_a_global, ("TOTALS",)), (takes_a_lock, ("LOCK",)), (changes_only_its_own, ())],
)
def test_variables_that_a_worker_process_would_not_share(function, bound):
    assert read_traits([function]).client_bound == bound


def test_only_a_function_without_loops_or_unknown_calls_is_trivial():
    assert read_traits([lambda line: line.strip().split(",")[0]]).trivial
    assert not read_traits([lambda line: [word for word in line if word]]).trivial
    assert not read_traits([lambda line: print(line)]).trivial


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


@pytest.mark.parametrize(("seeding", "pinned"), [("random." + "seed(7)", True), ("", False)])
def test_the_global_random_generator_is_state_once_it_is_seeded(tmp_path, seeding, pinned):
    (tmp_path / "job.py").write_text(f"import random\n{seeding}\nkeep = lambda _: random.random() < 0.1")
    traits = read_traits([runpy.run_path(str(tmp_path / "job.py"))["keep"]])
    assert bool(traits.state) is bool(traits.client_bound) is pinned
