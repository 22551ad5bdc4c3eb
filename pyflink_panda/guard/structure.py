"""Rules that follow from how the job is wired."""

from collections.abc import Iterator
from functools import partial

from jax_model.workload import Kind, Partitioning
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import Operator
from pyflink_panda.core.sinks import WritesTo
from pyflink_panda.guard.limits import (
    Cap,
    Concern,
    Floor,
    KeepGroups,
    Limit,
    Pin,
    Tie,
    hint_flag,
    unless_threads_are_hinted,
)
from pyflink_panda.guard.order import in_a_logs_order

# Unless it is set, Flink derives an operator's max parallelism from its parallelism: 128 up to here.
_MOST_AT_DEFAULT_KEY_GROUPS = 85


def broadcasts_and_custom_routes(context: PlanningContext) -> Iterator[Limit]:
    """Pins the operators whose parallelism decides which records each subtask gets."""
    pin = partial(Pin, concern=Concern.SUBTASKS)
    for edge in context.graph.edges:
        if edge.partitioning is Partitioning.BROADCAST:
            yield pin(edge.downstream, "each of its subtasks gets every broadcast record")
        elif edge.partitioning in (Partitioning.CUSTOM, Partitioning.GLOBAL):
            yield pin(edge.downstream, f"a {edge.partitioning} partitioner picks its subtasks")
        elif edge.partitioning is Partitioning.RESCALE:
            yield pin(edge.upstream, "rescale() pairs its subtasks with the next operator's")
            yield pin(edge.downstream, "rescale() pairs its subtasks with the previous operator's")


def non_parallel_operators(context: PlanningContext) -> Iterator[Limit]:
    for operator in context.graph.operators:
        if operator.max_parallelism == 1:
            yield Pin(operator.id, "cannot run in parallel", concern=unless_threads_are_hinted(operator))


def users_own_pins(context: PlanningContext) -> Iterator[Limit]:
    for operator in context.graph.operators:
        if operator.pinned_by_user:
            yield Pin(
                operator.id, "the job sets its parallelism", concern=unless_threads_are_hinted(operator)
            )


def sources(context: PlanningContext) -> Iterator[Limit]:
    """Caps each source at its splits. A subtask with none would be idle, and hold the watermark back."""
    for operator in context.graph.sources:
        assert operator.source
        if not operator.splits:
            yield Pin(operator.id, "a source with an unknown number of splits stays as written")
        elif operator.source.lateness_depends_on_parallelism:
            reason = "which files are read side by side decides which records are late"
            yield Pin(operator.id, reason if len(operator.splits) > 1 else "has 1 split")
        else:
            most = min(len(operator.splits), operator.hints.partitions or len(operator.splits))
            unit = "partition" if operator.source.is_a_log else "split"
            yield Cap(operator.id, most, f"has {most} {unit}s" if most > 1 else f"has {most} {unit}")
            if operator.source.readers and context.graph.is_in_event_time(operator):
                most = max(operator.source.readers, operator.parallelism)
                yield Cap(operator.id, most, "with more, one subtask could be left without records")


def sinks(context: PlanningContext) -> Iterator[Limit]:
    """Pins each sink, unless it is hinted or seen to be slow, or widens with a log.

    None is narrowed, but for a file sink that keeps the order of one split, and so uses one subtask anyway.
    """
    in_log_order = in_a_logs_order(context.graph)
    for operator in (operator for operator in context.graph.operators if operator.kind is Kind.SINK):
        # Several copies cannot be funnelled into, so they go with the chain that keeps a log's order.
        follows_a_log = (
            context.options.order == "keyed"
            and operator.parallelism > 1
            and operator.writes_to in (WritesTo.KAFKA, WritesTo.FILES)
            and operator.id in in_log_order
            and not operator.hints.unordered
        )
        only_appends = (
            operator.writes_to is WritesTo.FILES or operator.hints.unordered or context.options.order == "any"
        )
        is_timed = operator.hints.give_the_time or context.profile[operator.id].observed
        has_one_busy_subtask = operator.parallelism > 1 and context.graph.has_one_busy_subtask(operator)
        is_in_order = context.options.order != "any" and not operator.hints.unordered
        if (
            operator.writes_to is WritesTo.FILES
            and has_one_busy_subtask
            and is_in_order
            and not follows_a_log
        ):
            yield Cap(operator.id, 1, "all of its records come from one split")
        elif not (is_timed or follows_a_log) or operator.writes_to is WritesTo.CONSOLE:
            yield Pin(operator.id, "a sink stays as written")
        elif only_appends or follows_a_log:
            yield Floor(operator.id, "a sink is never narrowed")
        else:
            override = (hint_flag(context.graph, operator.id, "unordered=true"),)
            yield Floor(operator.id, "a sink is never narrowed")
            yield Pin(operator.id, "copies of it could overwrite newer values with older ones", override)


def unmodelled_operators(context: PlanningContext) -> Iterator[Limit]:
    for operator in context.graph.operators:
        if context.graph.is_a_reader(operator):
            yield Pin(operator.id, "the source cuts its splits for this parallelism")
        elif operator.kind is Kind.UNKNOWN:
            yield Pin(operator.id, "PANDA does not know this kind of operator")
        elif operator.kind is Kind.ASYNC:
            yield Pin(
                operator.id, "an async function's capacity counts for each subtask", concern=Concern.SUBTASKS
            )


def forward_edges(context: PlanningContext) -> Iterator[Limit]:
    """Ties the ends of each forward edge, which Flink refuses between unequal parallelisms."""
    for edge in context.graph.edges:
        if edge.partitioning is Partitioning.FORWARD:
            yield Tie(edge.downstream, edge.upstream, "a forward edge joins them", concern=Concern.ROUTES)


def helpers(context: PlanningContext) -> Iterator[Limit]:
    graph = context.graph
    for helper in graph.operators:
        if helper.serves and graph.goes_with_its_owner(helper):
            yield Tie(helper.id, helper.serves, "it is part of that operator", concern=Concern.ROUTES)
        elif helper.serves:
            yield Pin(helper.id, "a helper of PyFlink's stays as written")


def key_groups(context: PlanningContext) -> Iterator[Limit]:
    """Keeps each operator's max parallelism, since keyed state does not restore under another."""
    pin, cap = partial(Pin, concern=Concern.SUBTASKS), partial(Cap, concern=Concern.SUBTASKS)
    for operator in context.graph.operators:
        if operator.max_parallelism:
            yield cap(
                operator.id, operator.max_parallelism, f"its max parallelism is {operator.max_parallelism}"
            )
        elif operator.parallelism > _MOST_AT_DEFAULT_KEY_GROUPS:
            yield pin(operator.id, "another parallelism could change its max parallelism")
        else:
            yield cap(operator.id, _MOST_AT_DEFAULT_KEY_GROUPS, "more would change its max parallelism")


def savepoints(context: PlanningContext) -> Iterator[Limit]:
    """Caps each operator at the max parallelism that savepoints record for it, which is its chain's."""
    for operator in context.graph.operators:
        if not (recorded := operator.recorded):
            continue
        most = recorded.max_parallelism
        if most is None:
            reason = "the savepoint cannot be read from here; set pipeline.max-parallelism to its value"
            yield Pin(operator.id, reason, concern=Concern.SUBTASKS)
            yield KeepGroups(operator.id, reason)
        elif recorded.is_needed and most < (operator.max_parallelism or _MOST_AT_DEFAULT_KEY_GROUPS):
            yield Cap(
                operator.id,
                most,
                f"savepoints record its max parallelism as {most}",
                concern=Concern.SUBTASKS,
            )


def key_counts(context: PlanningContext) -> Iterator[Limit]:
    graph = context.graph
    for operator in (operator for operator in graph.operators if operator.keyed):
        selectors = [graph[edge.upstream].function for edge in graph.inputs(operator.id)]
        if all(selector and selector.constant_key for selector in selectors):
            yield Cap(operator.id, 1, "all of its records have one key")
        elif operator.hints.keys:
            yield Cap(operator.id, operator.hints.keys, f"has {operator.hints.keys} keys")
        elif seen := context.profile[operator.id].keys:
            # A sample can miss keys, so it never narrows an operator.
            yield Cap(operator.id, max(seen.count, operator.parallelism), f"the pilot saw {seen.count} keys")


def hinted_caps(context: PlanningContext) -> Iterator[Limit]:
    for operator in context.graph.operators:
        if most := operator.hints.max_parallelism:
            yield Cap(operator.id, most, f"a hint allows {most} at most")


def slot_sharing_groups(context: PlanningContext) -> Iterator[Limit]:
    graph = context.graph
    if own := [operator for operator in graph.operators if operator.group != Operator.group]:
        yield KeepGroups(own[0].id, "the job sets its slot sharing group")
    elif graph.batch:
        yield KeepGroups(graph.operators[0].id, "in batch mode, slot sharing groups do not run side by side")
