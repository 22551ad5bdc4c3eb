"""Whether reading a keyed function shows that PyFlink's caches or bundles could change its results."""

import heapq

import numpy as np
import pytest
from pyflink.common import Time, Types
from pyflink.datastream.state import MapStateDescriptor, StateTtlConfig, ValueStateDescriptor
from sklearn.linear_model import LinearRegression

from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.core.traits import CacheEvent

ANY = Types.PICKLED_BYTE_ARRAY()


class Keyed:
    def open(self, context):
        self.state = context.get_state(ValueStateDescriptor("state", ANY))


class WithAMap:
    def open(self, context):
        self.seen = context.get_map_state(MapStateDescriptor("seen", ANY, ANY))


class Counts(Keyed):
    def process_element(self, record, context):
        self.state.update((self.state.value() or 0) + 1)


class WritesBack(Keyed):
    def process_element(self, record, context):
        profile = self.state.value() or {"visits": 0, "recent": []}
        profile["visits"] += 1
        recent = profile["recent"]
        if record > 5:
            recent.append(record)
        self.state.update(profile)
        yield profile["visits"], len(recent)


class WritesOnlyAtFirst(Keyed):
    def process_element(self, record, context):
        profile = self.state.value()
        if profile is None:
            self.state.update(profile := {"visits": 0})
        profile["visits"] += 1


class LeavesEarly(Keyed):
    def process_element(self, record, context):
        recent = self.state.value() or []
        recent.append(record)
        if record < 0:
            return
        self.state.update(recent)


def bump(profile):
    profile["visits"] += 1


class ChangesInAHelper(Keyed):
    def process_element(self, record, context):
        profile = self.state.value() or {"visits": 0}
        self.state.update(profile)
        bump(profile)


class WritesAfterAHelper(Keyed):
    def process_element(self, record, context):
        profile = self.state.value() or {"visits": 0}
        bump(profile)
        self.state.update(profile)


def mean_of(amounts):
    return sum(amounts) / len(amounts)


class ReadsAfterWriting(Keyed):
    def __init__(self):
        self.model = LinearRegression().fit([[0], [1]], [0, 1])

    def process_element(self, record, context):
        recent = self.state.value() or []
        recent.append(record)
        self.state.update(recent)
        result = {"mean": mean_of(recent), "deviation": np.std(recent)}
        result["score"] = self.model.predict([recent[-1:]])
        yield result


class PushesAfterWriting(Keyed):
    def process_element(self, record, context):
        best = self.state.value() or []
        best.sort()
        self.state.update(best)
        heapq.heappush(best, record)


class ExtendsAfterWriting(Keyed):
    def process_element(self, record, context):
        recent = self.state.value() or []
        recent.sort()
        self.state.update(recent)
        recent += [record]


class SetsAfterWriting(Keyed):
    def process_element(self, record, context):
        profile = self.state.value() or {"visits": 0}
        profile["visits"] += 1
        self.state.update(profile)
        profile["last"] = record


class ChangesFarDown(Keyed):
    def process_element(self, record, context):
        profile = self.state.value() or {"visits": 0}
        profile["last"] = record
        self.state.update(profile)
        self.first(profile)

    def first(self, profile):
        self.second(profile)

    def second(self, profile):
        self.third(profile)

    def third(self, profile):
        bump(profile)


class ChangesWithNoName(Keyed):
    def process_element(self, record, context):
        self.state.value().append(record)


class Expires(Counts):
    def open(self, context):
        descriptor = ValueStateDescriptor("state", ANY)
        descriptor.enable_time_to_live(StateTtlConfig.new_builder(Time.hours(1)).build())
        self.state = context.get_state(descriptor)


class ExpiresByTheScript(Counts):
    def __init__(self):
        self.descriptor = ValueStateDescriptor("state", ANY)
        self.descriptor.enable_time_to_live(StateTtlConfig.new_builder(Time.hours(1)).build())

    def open(self, context):
        self.state = context.get_state(self.descriptor)


class LooksUp(WithAMap):
    def process_element(self, record, context):
        self.seen.put(record, (self.seen.get(record) or 0) + 1)


class Lists(WithAMap):
    def process_element(self, record, context):
        yield max(self.seen.items(), key=lambda entry: entry[1])


class Loops(WithAMap):
    def process_element(self, record, context):
        for key in self.seen:
            yield key, record


class ClearsAndRemoves(WithAMap):
    def process_element(self, record, context):
        if record:
            self.seen.remove(record)
        else:
            self.seen.clear()


class AsksIfEmpty(WithAMap):
    def process_element(self, record, context):
        self.seen.put(record, self.seen.is_empty())


class RemovesAndAsksIfEmpty(WithAMap):
    def process_element(self, record, context):
        self.seen.remove(record)
        yield self.seen.is_empty()


class WithTwoStates:
    def open(self, context):
        self.first = context.get_state(ValueStateDescriptor("first", ANY))
        self.current = context.get_state(ValueStateDescriptor("current", ANY))


class KeepsOneObjectInBoth(WithTwoStates):
    def process_element(self, record, context):
        current = self.current.value()
        if current is None:
            current = {"visits": 0}
            self.first.update(current)
        current["visits"] += 1
        self.current.update(current)


class WritesOnlyOneBack(WithTwoStates):
    def process_element(self, record, context):
        current = self.current.value() or {"visits": 0}
        current["visits"] += 1
        self.current.update(current)
        self.first.value().append(record)


class KeepsAnObjectInEach(WithTwoStates):
    def process_element(self, record, context):
        current = self.current.value() or {"visits": 0}
        current["visits"] += 1
        self.current.update(current)
        self.first.update(self.first.value() or record)


class SetsATimer(Counts):
    def process_element(self, record, context):
        context.timer_service().register_event_time_timer(record)


class KeysAMapByItsTimers(WithAMap):
    def process_element(self, record, context):
        end = record[1] - record[1] % 60_000 + 59_999
        self.seen.put(end, (self.seen.get(end) or 0) + record[3])
        context.timer_service().register_event_time_timer(end)


class MovesItsTimer(Keyed):
    def process_element(self, record, context):
        timers = context.timer_service()
        if due := self.state.value():
            timers.delete_processing_time_timer(due)
        self.state.update(due := record[1] + 5000)
        timers.register_processing_time_timer(due)


def batching_of(cls):
    function = cls()
    return read_traits([function.process_element], [function.open]).batching


@pytest.mark.parametrize(
    "cls",
    [
        Counts,
        WritesBack,
        WritesAfterAHelper,
        LooksUp,
        SetsATimer,
        KeysAMapByItsTimers,
        MovesItsTimer,
        AsksIfEmpty,
        KeepsAnObjectInEach,
        ReadsAfterWriting,
    ],
)
def test_a_function_that_writes_back_what_it_changes_cannot_tell_the_cache(cls):
    assert not batching_of(cls).why_caching_shows


@pytest.mark.parametrize(
    ("cls", "cause", "event"),
    [
        (WritesOnlyAtFirst, "without writing it back", CacheEvent.EVICTION),
        (LeavesEarly, "without writing it back", CacheEvent.EVICTION),
        (ChangesInAHelper, "without writing it back", CacheEvent.EVICTION),
        (ChangesWithNoName, "without writing it back", CacheEvent.EVICTION),
        (PushesAfterWriting, "without writing it back", CacheEvent.EVICTION),
        (ExtendsAfterWriting, "without writing it back", CacheEvent.EVICTION),
        (SetsAfterWriting, "without writing it back", CacheEvent.EVICTION),
        (WritesOnlyOneBack, "without writing it back", CacheEvent.EVICTION),
        (ChangesFarDown, "without writing it back", CacheEvent.EVICTION),
        (KeepsOneObjectInBoth, "two of its states hold", CacheEvent.EVICTION),
        (Expires, "time to live", None),
        (ExpiresByTheScript, "time to live", None),
        (Lists, "goes through map state", CacheEvent.WRITE_BACK),
        (Loops, "goes through map state", CacheEvent.WRITE_BACK),
        (RemovesAndAsksIfEmpty, "is_empty", CacheEvent.WRITE_BACK),
        (ClearsAndRemoves, "clears map state", None),
    ],
)
def test_any_other_could(cls, cause, event):
    batching = batching_of(cls)
    assert cause in batching.why_caching_shows
    assert batching.feels is event


def test_a_timer_in_event_time_could_tell_longer_bundles():
    assert [batching_of(cls).follows_event_time for cls in (SetsATimer, Counts)] == [True, False]
