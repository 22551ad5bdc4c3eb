"""Says which goal a plan misses, what limits the plan, and what would remove that limit."""

import math
from collections.abc import Iterator, Sequence

from jax_model.prediction import Part
from pyflink_panda.core import units
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.core.guesses import Guesses
from pyflink_panda.core.outcome import Outcome
from pyflink_panda.core.plan import Note
from pyflink_panda.core.problem import Problem
from pyflink_panda.explain.advice import GAIN_WORTH_TELLING, throughput_phrase, warning
from pyflink_panda.explain.reasons import bottleneck_of
from pyflink_panda.guard.limits import Limit, breaks
from pyflink_panda.guard.overrides import own_limits
from pyflink_panda.solve.answers import Answers
from pyflink_panda.solve.what_ifs import WhatIfs

_DELAY_PHRASES = {
    Part.FUNCTION: "the calls of {}",
    Part.STEP: "the wait of {} for watermarks",
    Part.ENTRY: "the bundles of {}",
    Part.RECEIVE: "the buffers before {}",
}


def missed_goals(
    context: PlanningContext,
    limits: Sequence[Limit],
    problem: Problem,
    what_ifs: WhatIfs,
    answers: Answers,
    guesses: Guesses,
) -> Iterator[Note]:
    """The warnings for a plan that misses its rate, its latency or its number of slots.

    With `guesses` the answers are upper bounds, so only a rate that even the bound misses is reported.
    """
    outcome = answers[problem]
    if not outcome.goal_met and not guesses.leave_the_goal_open(problem, outcome):
        lines = (
            *_missed_rate(context.graph, problem, outcome, bool(guesses)),
            *(() if guesses else _missed_latency(context.graph, problem, outcome)),
            *(f"  {each}" for each in _remedies(context, limits, problem, what_ifs, answers, bool(guesses))),
        )
        yield Note(lines, is_warning=True)
    if context.options.latency and context.graph.batch:
        yield warning("a batch job has no latency to plan for, so that goal is left out.")
    if outcome.layout.slots > problem.slots:
        yield warning(
            f"the operators that must stay as written need {outcome.layout.slots} slots, "
            f"and only {problem.slots} are allowed."
        )


def _missed_rate(
    graph: LogicalGraph, problem: Problem, outcome: Outcome, is_upper_bound: bool
) -> Iterator[str]:
    goal, prediction = problem.goal, outcome.prediction
    if goal.rate and goal.slowness(prediction) > 1:
        least = units.rate(prediction.throughput / (prediction.spread or 1))
        verdict = (
            f"is likely, but the throughput may be as low as {least}"
            if goal.is_rate_likely(prediction)
            else f"is out of reach at {goal.utilization:.0%} utilization"
        )
        limit = bottleneck_of(graph, problem, outcome)
        cause = (
            "Whatever the unmeasured costs, this plan is" if is_upper_bound else "This is the closest plan,"
        )
        yield f"Warning: {units.rate(goal.rate)} {verdict}. {cause} limited by {limit}."


def _missed_latency(graph: LogicalGraph, problem: Problem, outcome: Outcome) -> Iterator[str]:
    wanted, latency = problem.goal.latency, outcome.latency
    if wanted and latency.at_most > wanted:
        verdict = (
            f"is likely, but it may be as high as {units.duration(latency.at_most)}"
            if problem.goal.is_latency_likely(latency)
            else "is out of reach"
        )
        if problem.goal.rate and problem.goal.rate > outcome.rate and problem.goal.is_latency_likely(latency):
            verdict += f", and only at {units.rate(outcome.rate)}"
        part = Part(int(outcome.waits.spent[0].sum(axis=0).argmax()))
        name = graph.shown_as(graph.operators[outcome.waits.spent[0][:, part].argmax()].id).name
        yield (
            f"Warning: a latency of {units.duration(wanted)} {verdict}. "
            f"This is the closest plan, held up most by {_DELAY_PHRASES[part].format(name)}."
        )


def _remedies(
    context: PlanningContext,
    limits: Sequence[Limit],
    problem: Problem,
    what_ifs: WhatIfs,
    answers: Answers,
    is_upper_bound: bool,
) -> Iterator[str]:
    """A line for each change that would bring the plan closer to its goal."""
    goal, planned = problem.goal, answers[problem]
    slots = answers[what_ifs.more_slots].layout.slots
    open_keys = {key for each in what_ifs.any_settings.settings if each.candidates[1:] for key in each.keys}
    keys = " and ".join(sorted(context.graph.configured & open_keys))
    unlimited = answers[what_ifs.without_its_own_limits].layout
    binding = (limit for limit in own_limits(context, limits) if breaks(context.graph, unlimited, limit))
    names = ", ".join(dict.fromkeys(context.graph.shown_as(limit.operator).name for limit in binding))
    network_key = "fraction" if context.cluster else "min and .max"
    remedies = {
        what_ifs.more_slots: (f"On {slots} slots", _for_more_slots(context, slots)),
        what_ifs.more_memory: ("With more memory for Python workers", ""),
        what_ifs.more_buffers: (
            "With more network memory",
            f": see taskmanager.memory.network.{network_key}",
        ),
        what_ifs.any_settings: (f"If the job did not set {keys}", ""),
        what_ifs.without_its_own_limits: (f"If no setting or hint limited the parallelism of {names}", ""),
    }
    for other, (condition, how) in remedies.items():
        if gain := _gain(problem, planned, answers[other], is_upper_bound):
            yield f"{condition}, it would {gain}{how}"
    prediction = planned.prediction
    if goal.rate and goal.slowness(prediction) > 1:
        needed = prediction.share_of_cores * goal.slowness(prediction)
        if needed > 1 and not context.cluster:
            cores = problem.hardware.for_slots(planned.layout.slots).cores
            yield f"That rate needs at least {math.ceil(needed * cores)} cores"
        load = math.ceil(100 * goal.rate / prediction.throughput) / 100
        if not is_upper_bound and goal.rate * (prediction.spread or 1) <= prediction.throughput:
            yield f"The plan keeps up with that rate at {load:.0%} utilization: --panda-utilization {load:g}"


def _gain(problem: Problem, planned: Outcome, other: Outcome, is_upper_bound: bool) -> str | None:
    """What the `other` plan does better, worded to follow "it would". None if it gains too little."""
    goal = problem.goal
    if other.goal_met:
        return "meet the goal"
    if goal.slowness(planned.prediction) >= GAIN_WORTH_TELLING * goal.slowness(other.prediction):
        return throughput_phrase(other, is_upper_bound)
    if not is_upper_bound and goal.lateness(planned.latency) >= GAIN_WORTH_TELLING * goal.lateness(
        other.latency
    ):
        return f"have a latency of {units.duration(other.latency.value)}"
    return None


def _for_more_slots(context: PlanningContext, slots: int) -> str:
    """The end of the advice to take more slots: the flag to pass, or what stands in the way."""
    if context.cluster and slots > context.cluster.free_slots:
        return f", but the cluster has {context.cluster.free_slots} free"
    if context.graph.slot_limit and slots > context.graph.slot_limit:
        return ", but the job sets taskmanager.numberOfTaskSlots"
    return f": --panda-slots {slots}"
