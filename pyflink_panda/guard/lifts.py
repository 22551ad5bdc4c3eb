"""The limits that a user can lift, in the sets that go together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyflink_panda.guard.limits import Facts, Limit, Pin

_MOST_LIFTS = 10


class Lift(NamedTuple):
    """The `flags` lift limits that have these `causes`. The `remaining` ones still hold."""

    flags: tuple[str, ...]
    causes: tuple[str, ...]
    remaining: tuple[Limit, ...]


def lifts_of(facts: Facts, limits: Sequence[Limit]) -> Iterator[Lift]:
    """One for each set of flags, for the costliest operators; and one for all the flags together."""
    liftable = [limit for limit in limits if limit.lift]
    liftable.sort(key=lambda limit: -facts.profile[limit.operator].cost.wall_seconds)
    flags = list(dict.fromkeys(limit.lift for limit in liftable))
    sets = [[limit for limit in liftable if limit.lift == each] for each in flags[:_MOST_LIFTS]]
    for gone in sets + [liftable] * (len(flags) > 1):
        yield Lift(
            flags=tuple(dict.fromkeys(flag for limit in gone for flag in limit.lift)),
            causes=tuple(dict.fromkeys(f"{facts.graph.shown_as(x.operator).name}: {x.reason}" for x in gone)),
            remaining=without(limits, gone),
        )


def without(limits: Sequence[Limit], gone: Sequence[Limit]) -> tuple[Limit, ...]:
    """What holds once the flags of those that are `gone` are given."""
    lifted = set(gone)
    brought = (tie for limit in gone if isinstance(limit, Pin) for tie in limit.instead)
    return *(limit for limit in limits if limit not in lifted), *brought
