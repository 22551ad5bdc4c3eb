"""Rules that follow from what a Python function does, or from not knowing it."""

from collections.abc import Iterator

from jax_model.workload import Partitioning
from pyflink_panda.graph import PICKLED, Operator
from pyflink_panda.guard.limits import Facts, KeepWorkers, Limit, Pin, Tie, hint_flag
from pyflink_panda.profile.values import Basis

_MOST_NAMED = 3


def state_of(facts: Facts, operator: Operator) -> tuple[str, ...]:
    """The variables that the function changes, as read from its code or as seen in the pilot."""
    if not operator.function or _vouched_stateless(facts, operator):
        return ()
    return tuple(dict.fromkeys([*operator.function.state, *facts.profile[operator.id].state]))


def state_outside_flink(facts: Facts) -> Iterator[Limit]:
    for operator in facts.graph.operators:
        if state := state_of(facts, operator):
            lift = (hint_flag(facts.graph, operator.id, "stateless=true"),)
            yield Pin(operator.id, f"keeps state in {_listed(state)}", lift)


def variables_shared_with_the_script(facts: Facts) -> Iterator[Limit]:
    """In loopback mode a function sees the script's own modules. A worker process has copies."""
    for operator in facts.graph.operators:
        if operator.function and operator.function.client_bound and not _vouched_stateless(facts, operator):
            reason = f"shares {_listed(operator.function.client_bound)} with the script"
            lift = (hint_flag(facts.graph, operator.id, "stateless=true"),)
            yield Pin(operator.id, reason, lift)
            yield KeepWorkers(operator.id, reason, lift)


def failures_in_the_pilot(facts: Facts) -> Iterator[Limit]:
    """The pilot's worker is a process, so that may be why the function failed."""
    for operator in facts.graph.operators:
        if facts.profile[operator.id].crashed:
            yield Pin(operator.id, "failed in the pilot")
            yield KeepWorkers(operator.id, "failed in the pilot's worker process")


def modules_that_act_on_import(facts: Facts) -> Iterator[Limit]:
    for operator in facts.graph.operators:
        if facts.profile[operator.id].acts_on_import:
            lift = (hint_flag(facts.graph, operator.id, "pilot=live"),)
            yield KeepWorkers(
                operator.id, "importing it has effects, which each worker process would repeat", lift
            )


def guessed_costs(facts: Facts) -> Iterator[Limit]:
    if facts.options.pilot == "off":
        return
    guessed = guessed_functions(facts)
    for operator in guessed:
        yield Pin(operator.id, "its cost is not known")
    if guessed and all(known.basis is Basis.ESTIMATED for known in facts.profile.values()):
        yield KeepWorkers(guessed[0].id, "its cost is not known")
        for operator in facts.graph.operators:
            yield Pin(operator.id, "nothing in the job was measured")


def guessed_functions(facts: Facts) -> list[Operator]:
    return [
        operator
        for operator in facts.graph.operators
        if operator.function and not (operator.function.trivial or operator.serves)
        if facts.profile[operator.id].basis is Basis.ESTIMATED
    ]


def records_that_encoding_would_change(facts: Facts) -> Iterator[Limit]:
    """Fused functions hand each other objects. Apart, each record is encoded as its declared type."""
    graph = facts.graph
    for edge in graph.edges:
        if edge.fusable and graph.deployed(edge) is Partitioning.FORWARD:
            upstream, encodes = graph[edge.upstream], facts.profile[edge.upstream].encodes
            if encodes is False or (encodes is None and upstream.output_type != PICKLED):
                doubt = "does not" if encodes is False else "may not"
                reason = (
                    f"the output of {graph.shown_as(upstream.id).name} {doubt} survive encoding as its type"
                )
                yield Tie(edge.downstream, edge.upstream, reason)


def _vouched_stateless(facts: Facts, operator: Operator) -> bool:
    return operator.hints.stateless or facts.graph.shown_as(operator.id).hints.stateless


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
