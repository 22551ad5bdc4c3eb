"""The limits that a user can lift, in the sets that go together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyflink_panda.guard.limits import Facts, Limit, Pin
from pyflink_panda.guard.structure import hinted_caps, users_own_pins

_MOST_LIFTS = 10


class Lift(NamedTuple):
    """The `flags` lift limits that have these `causes`. The `remaining` ones still hold.

    With no flags, it takes a change to the job or to a hint.
    """

    flags: tuple[str, ...]
    causes: tuple[str, ...]
    remaining: tuple[Limit, ...]


def lifts_of(facts: Facts, limits: Sequence[Limit]) -> Iterator[Lift]:
    """One for each set of flags or operator's own limits, the costliest first; and one for all the flags."""
    liftable = [*(limit for limit in limits if limit.lift), *own_limits(facts, limits)]
    liftable.sort(key=lambda limit: -facts.profile[limit.operator].cost.wall_seconds)
    sets: dict[object, list[Limit]] = {}
    for limit in liftable:
        sets.setdefault(limit.lift or facts.graph.shown_as(limit.operator).id, []).append(limit)
    flagged = [limit for limit in liftable if limit.lift]
    together = [flagged] * (len({limit.lift for limit in flagged}) > 1)
    for gone in [*sets.values()][:_MOST_LIFTS] + together:
        yield Lift(
            flags=tuple(dict.fromkeys(flag for limit in gone for flag in limit.lift)),
            causes=tuple(dict.fromkeys(f"{facts.graph.shown_as(x.operator).name}: {x.reason}" for x in gone)),
            remaining=without(limits, gone),
        )


def own_limits(facts: Facts, limits: Sequence[Limit]) -> list[Limit]:
    """Those that the job or a hint sets, on operators that the guard could let scale."""
    own = [*users_own_pins(facts), *hinted_caps(facts)]
    fixed = {limit.operator for limit in without(limits, own) if isinstance(limit, Pin) and not limit.lift}
    return [limit for limit in own if limit.operator not in fixed]


def without(limits: Sequence[Limit], gone: Sequence[Limit]) -> tuple[Limit, ...]:
    """What holds once those that are `gone` are lifted."""
    lifted = set(gone)
    brought = (tie for limit in gone if isinstance(limit, Pin) for tie in limit.instead)
    return *(limit for limit in limits if limit not in lifted), *brought
