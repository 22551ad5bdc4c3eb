"""Whether reading a keyed function shows that PyFlink's caches or bundles could change its results."""

import pytest
from pyflink.common import Time, Types
from pyflink.datastream.state import MapStateDescriptor, StateTtlConfig, ValueStateDescriptor

from pyflink_panda.analysis.traits import read_traits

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


class SetsATimer(Counts):
    def process_element(self, record, context):
        context.timer_service().register_event_time_timer(record)


def batching_of(cls):
    function = cls()
    return read_traits([function.process_element], [function.open]).batching


@pytest.mark.parametrize("cls", [Counts, WritesBack, WritesAfterAHelper, LooksUp, SetsATimer])
def test_a_function_that_writes_back_what_it_changes_cannot_tell_the_cache(cls):
    assert not batching_of(cls).why_caching_shows


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (WritesOnlyAtFirst, "without writing it back"),
        (LeavesEarly, "without writing it back"),
        (ChangesInAHelper, "without writing it back"),
        (ChangesWithNoName, "without writing it back"),
        (Expires, "time to live"),
        (ExpiresByTheScript, "time to live"),
        (Lists, "goes through map state"),
        (Loops, "goes through map state"),
        (ClearsAndRemoves, "clears map state"),
    ],
)
def test_any_other_could(cls, cause):
    assert cause in batching_of(cls).why_caching_shows


def test_a_timer_in_event_time_could_tell_longer_bundles():
    assert [batching_of(cls).follows_event_time for cls in (SetsATimer, Counts)] == [True, False]
