"""What stands between the job and a better plan, and what the user can do about it."""

from collections.abc import Iterator, Sequence

from jax_model.workload import Kind, Layout
from pyflink_panda.explain import units
from pyflink_panda.graph import JobGraph
from pyflink_panda.guard.functions import guessed_functions
from pyflink_panda.guard.limits import Facts, Limit, breaks, hint_flag
from pyflink_panda.profile.assignments import barrier
from pyflink_panda.solve.answers import Outcome
from pyflink_panda.solve.problem import Problem

Note = tuple[str, ...]

GAIN_WORTH_TELLING = 1.15


def unmeasured(facts: Facts) -> Iterator[Note]:
    """All that lack one source's sample share a note, since they share the next step."""
    graph = facts.graph
    guessed = guessed_functions(facts) if facts.options.pilot != "off" else []
    for source in (op for op in graph.sources if op.source and op.source.lacks_a_sample):
        reached = graph.downstream_of([source])
        if fed := [operator for operator in guessed if operator.id in reached]:
            names = ", ".join(operator.name for operator in fed)
            yield (
                f"{names} {'were' if fed[1:] else 'was'} not measured: {barrier(source)}.",
                f"  To measure on records of yours: --panda-sample {graph.target(source.id)}=FILE",
            )
            guessed = [operator for operator in guessed if operator.id not in reached]
    for operator in guessed:
        lines = [
            f"{operator.name} was not measured: {facts.profile[operator.id].unmeasured_because}.",
            f"  To state its cost: {hint_flag(graph, operator.id, 'wait=20ms')}, or .cost= if it computes",
        ]
        if facts.profile[operator.id].would_act and not graph.acts_as_a_sink(operator):
            lines.append(f"  To let it act during the pilot: {hint_flag(graph, operator.id, 'pilot=live')}")
        yield tuple(lines)


def hidden_udfs(graph: JobGraph) -> Iterator[Note]:
    if any(operator.relation and operator.relation.hides_udfs for operator in graph.operators):
        yield (
            "Flink has merged Python UDFs into a join's operator, where they cannot be measured or widened.",
            "  To keep them apart, set table.optimizer.multiple-input-enabled to false",
        )


def exceeded_hints(graph: JobGraph, layout: Layout) -> Iterator[Note]:
    """A pin outranks a cap."""
    for operator, width in zip(graph.operators, layout.parallelism, strict=True):
        if (most := operator.hints.max_parallelism) and width > most and not operator.serves:
            yield (
                f"Warning: {operator.name} must stay at {width} as written, although a hint allows {most}.",
                "  To keep to the hint, set its parallelism in the job",
            )


def held_back(
    graph: JobGraph, limits: Sequence[Limit], problem: Problem, planned: Outcome, free: Outcome | None
) -> Iterator[Note]:
    """`free` is the outcome without any of the limits that a user can lift. A goal that is met has none."""
    if free is None:
        return
    gain = problem.seconds(planned.layout, planned.prediction) / problem.seconds(free.layout, free.prediction)
    binding = [limit for limit in limits if limit.lift and breaks(graph, free.layout, limit)]
    if binding and (gain >= GAIN_WORTH_TELLING or free.goal_met > planned.goal_met):
        causes = dict.fromkeys(
            f"  {graph.shown_as(limit.operator).name}: {limit.reason}" for limit in binding
        )
        flags = " ".join(dict.fromkeys(flag for limit in binding for flag in limit.lift))
        verb = "finish" if problem.goal.is_a_run else "be"
        effect = f"{verb} {gain:.1f} times as fast" if gain >= GAIN_WORTH_TELLING else "meet the goal"
        heading = f"Without these limits the job would {effect}:"
        yield (heading, *causes, f"  If its results do not depend on them: {flags}")


def slow_barriers(planned: Outcome, unaligned: Outcome | None) -> Iterator[Note]:
    if unaligned and unaligned.prediction.throughput >= GAIN_WORTH_TELLING * planned.prediction.throughput:
        rate = units.rate(unaligned.prediction.throughput)
        yield (
            "Under a backlog, a faster plan's network buffers would let aligned checkpoints time out.",
            f"  With execution.checkpointing.unaligned.enabled or a longer timeout, it would sustain {rate}",
        )


def more_slots(planned: Outcome, roomier: Outcome) -> Iterator[Note]:
    if roomier.prediction.throughput >= GAIN_WORTH_TELLING * planned.prediction.throughput:
        slots, throughput = roomier.layout.slots, roomier.prediction.throughput
        yield (
            "The input's rate is not known, so the plan stays within the slots as written.",
            f"  On {slots} slots the job would sustain {units.rate(throughput)}: --panda-slots {slots}",
        )


def state_at_risk(graph: JobGraph) -> Iterator[str]:
    """PyFlink's rolling reduce names its state with a random UUID each time that it opens."""
    rolling = [operator.name for operator in graph.operators if operator.kind is Kind.REDUCE]
    if rolling and (graph.checkpoints or graph.restores):
        yield (
            f"warning: {', '.join(rolling)}: PyFlink's rolling reduce, sum, min and max lose their state on "
            "any restart, with or without PANDA; a KeyedProcessFunction with named state does not"
        )
