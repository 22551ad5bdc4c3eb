"""Rules that keep the order which a job had as written, wherever its results depend on that order."""

from collections.abc import Iterable, Iterator

from jax_model.workload import Kind, Partitioning
from pyflink_panda.graph import Edge, JobGraph, Operator, Origin
from pyflink_panda.guard.functions import state_of
from pyflink_panda.guard.limits import Facts, Limit, Pin, Tie, hint_flag

_DEALT_OUT = (Partitioning.REBALANCE, Partitioning.SHUFFLE)
_PER_RECORD = (Kind.MAP, Kind.FLAT_MAP, Kind.FILTER)


def order_into_sensitive_operators(facts: Facts) -> Iterator[Limit]:
    if facts.options.order == "any":
        return
    graph = facts.graph
    ordered = _carrying_order(graph, graph.sources)
    for operator in graph.operators:
        if _is_sensitive(facts, operator):
            yield from _keep_order(facts, operator, ordered)


def order_into_sinks(facts: Facts) -> Iterator[Limit]:
    graph = facts.graph
    ordered = _carrying_order(graph, graph.sources)
    for operator in filter(graph.is_terminal, graph.operators) if facts.options.order == "strict" else ():
        yield from _keep_order(facts, operator, ordered, by_key=False)


def order_of_a_log_into_effects(facts: Facts) -> Iterator[Limit]:
    """Into sinks, and into every function that is not known to be without effects."""
    graph = facts.graph
    logs = [op for op in graph.sources if op.source and op.source.origin is Origin.EXTERNAL]
    ordered = _carrying_order(graph, logs)
    for operator in reversed(graph.shown) if facts.options.order != "any" else ():
        may_act = operator.function and not (operator.function.trivial or facts.profile[operator.id].harmless)
        if may_act or graph.is_terminal(operator):
            yield from _keep_order(facts, operator, ordered)


def watermarks(facts: Facts) -> Iterator[Limit]:
    graph = facts.graph
    for assigner in (operator for operator in graph.operators if operator.kind is Kind.WATERMARKS):
        yield Pin(assigner.id, "an idle copy would hold the watermark back")
        if facts.options.order != "any" and not assigner.hints.unordered:
            for operator in graph.upstream_of(assigner.id):
                lift = (hint_flag(graph, assigner.id, "unordered=true"),)
                yield Pin(operator.id, "more disorder here could make records late", lift)


def _is_sensitive(facts: Facts, operator: Operator) -> bool:
    return _needs_order(operator) or bool(state_of(facts, operator))


def _needs_order(operator: Operator) -> bool:
    """By its kind. A keyed map or filter does only if it can get at keyed state."""
    if operator.keyed and operator.function:
        return operator.kind not in _PER_RECORD or operator.function.uses_context
    return operator.kind in (Kind.UNKNOWN, Kind.CO_PROCESS)


def _passes_order(graph: JobGraph, edge: Edge) -> bool:
    senders, receivers = graph[edge.upstream].parallelism, graph[edge.downstream].parallelism
    if edge.partitioning is Partitioning.RESCALE:
        return receivers <= senders  # Then each sender has one receiver.
    return graph.deployed(edge) not in _DEALT_OUT or receivers == 1


def _carrying_order(graph: JobGraph, sources: Iterable[Operator]) -> set[str]:
    """The operators that, as written, get some records of these sources in a fixed order."""
    carrying = {source.id for source in sources}
    for operator in graph.operators:
        if any(
            edge.upstream in carrying and _passes_order(graph, edge) for edge in graph.inputs(operator.id)
        ):
            carrying.add(operator.id)
    return carrying


def _keep_order(facts: Facts, target: Operator, ordered: set[str], by_key: bool = True) -> Iterator[Limit]:
    """Walks back from `target` along every edge that brings it records in a fixed order.

    With `by_key`, a keyed target needs only each key's order.
    """
    graph = facts.graph
    shown = graph.shown_as(target.id)
    if shown.hints.unordered:
        return
    only_for_its_state = (
        state_of(facts, target) and not _needs_order(target) and not graph.is_terminal(target)
    )
    lift = (hint_flag(graph, target.id, "stateless=true" if only_for_its_state else "unordered=true"),)
    held = {target.id}
    for operator in reversed(graph.operators):
        # On an operator that needs no order itself, the hint can only be about its output.
        owner = graph.shown_as(operator.id)
        may_reorder = owner.hints.unordered and not (
            _is_sensitive(facts, owner) or owner.kind is Kind.WATERMARKS
        )
        if operator.id not in held or may_reorder:
            continue
        reason = "needs its input in order" if owner is shown else f"keeps the order into {shown.name}"
        if operator.source and operator.source.origin is not Origin.EXTERNAL:
            yield Pin(operator.id, reason, lift)
        for edge in graph.inputs(operator.id):
            if edge.upstream not in ordered or not _passes_order(graph, edge):
                continue
            held.add(edge.upstream)
            if graph.deployed(edge) is Partitioning.FORWARD:
                yield Tie(operator.id, edge.upstream, reason, lift)
            elif operator.parallelism == 1 and not (operator is target and operator.keyed and by_key):
                yield Pin(operator.id, reason, lift)
