"""The tables of `goals.py`."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from jax_model.workload import Layout
from peer_results import EXPERT, PANDA, as_a_table
from pyflink_panda.core.goal import Goal

AUTOSCALER, CEILING = "autoscaler", "no goal"


@dataclass(frozen=True)
class GoalRun:
    """One line of `goals.jsonl`: a deployment for the goal of `rate` and `latency`.

    `p95_seconds` is at that rate, if that was fed and answered. Only the autoscaler's deployments can be
    `unsettled`: its rule then asks for another.
    """

    format: Literal[1]
    application: str
    emulated: bool
    repeat: int
    peer: str
    rate: float
    latency: float | None
    claimed: bool
    layout: Layout
    throughput: float
    p95_seconds: float | None
    speed: float
    unsettled: bool = False

    def has_room_for(self, rate: float) -> bool:
        """Whether the run sustains the rate with as much headroom as PANDA is asked to leave."""
        return self.throughput * Goal().utilization >= rate

    def meets(self, goal: "GoalRun") -> bool:
        is_timed = self.rate == goal.rate and self.p95_seconds is not None
        meets_latency = not goal.latency or (is_timed and self.p95_seconds <= goal.latency)
        return self.throughput >= goal.rate and meets_latency


def tables(runs: list[GoalRun]) -> Iterator[str]:
    for cores, is_emulated in (("Real cores", False), ("Emulated cores", True)):
        own = (run for run in runs if run.emulated == is_emulated)
        rounds = [list(each) for _, each in itertools.groupby(own, lambda run: (run.application, run.repeat))]
        if rounds:
            headings = [
                cores,
                "Claims met",
                "Claimed, of those in reach",
                "Of those with room",
                "Slots for a rate",
                "The autoscaler's",
            ]
            headings += ["Latency, by default", "Under a goal", "Its slots", "The expert's"]
            rows = [[each[0].application, *claims([each]), *_slots(each), *_latency(each)] for each in rounds]
            yield as_a_table(headings, [*rows, ["All", *claims(rounds), *[""] * 6]])


def claims_table(runs: list[GoalRun]) -> Iterator[str]:
    """Each goal that PANDA claimed, beside what its first deployment did."""
    claimed = [run for run in runs if run.claimed]
    rows = [
        [
            run.application,
            f"{run.rate:,.0f}",
            f"{run.throughput:,.0f}",
            *([f"{run.latency} s", _timed(run)] if run.latency else ["", ""]),
            "yes" if run.meets(run) else "no",
        ]
        for run in claimed
    ]
    rows.append(["All", *[""] * 4, f"{sum(run.meets(run) for run in claimed)} of {len(claimed)}"])
    yield as_a_table(["Claims", "Rate", "Sustained", "Latency", "Measured", "Met"], rows)


def claims(rounds: list[list[GoalRun]]) -> list[str]:
    """Counts PANDA's claims: those met, and those made of the goals in reach, and of the goals with room.

    A goal is in reach if any deployment of its round met it, and has room if that one had headroom.
    """
    goals = [(run, each) for each in rounds for run in each if run.peer == PANDA]
    met = [goal.meets(goal) for goal, _ in goals if goal.claimed]
    meeting = [(goal, [other for other in others if other.meets(goal)]) for goal, others in goals]
    in_reach = [goal.claimed for goal, others in meeting if others]
    roomy = [goal.claimed for goal, others in meeting if any(x.has_room_for(goal.rate) for x in others)]
    return [f"{sum(each)} of {len(each)}" for each in (met, in_reach, roomy)]


def _slots(runs: list[GoalRun]) -> list[str]:
    *earlier, last = (run for run in runs if run.peer == AUTOSCALER)
    (ours,) = (run for run in runs if run.peer == PANDA and run.rate == last.rate)
    theirs = f"{_sized(last)}, redeployments: {len(earlier)}"
    return [_sized(ours), f"{theirs}, unsettled" if last.unsettled else theirs]


def _latency(runs: list[GoalRun]) -> list[str]:
    *_, expert = (run for run in runs if run.peer == EXPERT)
    ours = {run.latency: run for run in runs if run.peer == PANDA and run.rate == expert.rate}
    default, with_goal = ours[None], ours[expert.latency]
    return [_timed(default), _timed(with_goal), _sized(with_goal), f"{_sized(expert)}, at {_timed(expert)}"]


def _sized(run: GoalRun) -> str:
    return f"{run.layout.slots} (falls behind)" if run.throughput < run.rate else str(run.layout.slots)


def _timed(run: GoalRun) -> str:
    return "no figure" if run.p95_seconds is None else f"{run.p95_seconds:.2f} s"
