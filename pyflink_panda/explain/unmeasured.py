"""Says what was not measured and why, and how to make it known."""

from collections.abc import Iterator, Sequence

from jax_model.workload import Kind
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.guesses import Guesses
from pyflink_panda.core.plan import Note
from pyflink_panda.core.profile import Basis
from pyflink_panda.core.traits import Access, Effects
from pyflink_panda.guard.limits import hint_flag
from pyflink_panda.profile.assignments import blocked_reason
from pyflink_panda.profile.jvm_costs import LEAST_RECORDS

_MOST_NAMED = 5
_STANDS_FOR_A_SINK = "Its output goes nowhere, so it counts as a sink, which pilot=live does not run"
_PILOT_OFF = "the pilot is off"


def unmeasured(context: PlanningContext, guesses: Guesses) -> Iterator[Note]:
    """One note on all that was not measured. The flags that repeat side effects come last in it."""
    lines = [*_costs(context, guesses.costs), *_selectivities(context, guesses.selectivities)]
    if is_all_unmeasured(context) and not any(operator.function for operator in guesses.costs):
        lines = [*_nothing_measured(context), *lines]
    lines += _to_pilot_live(context, guesses.costs)
    if lines:
        yield Note(tuple(lines))


def is_all_unmeasured(context: PlanningContext) -> bool:
    """Whether none of the user's operators was timed, in the pilot or in a running job."""
    return not any(
        known.basis is Basis.MEASURED or (operator.function and not known.unmeasured_because)
        for operator in context.graph.shown
        for known in [context.profile[operator.id]]
    )


def names_of(graph: LogicalGraph, operators: Sequence[Operator]) -> str:
    """The names of the user's operators that these are or serve, cut short if there are many."""
    names = [owner.name for owner in _owners(graph, operators)]
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _costs(context: PlanningContext, guessed: Sequence[Operator]) -> Iterator[str]:
    """The lines on guessed costs. Functions with one cause, such as a source with no sample, share theirs."""
    graph = context.graph
    if unpiloted := [op for op in guessed if _is_kept_from_the_pilot(context, op)]:
        yield _heading(graph, unpiloted, _PILOT_OFF)
        yield _to_state_times(graph, unpiloted)
        guessed = [op for op in guessed if op not in unpiloted]
    for source in graph.sources:
        if fed := [op for op in guessed if source in _sources_lacking_samples(graph, op)]:
            yield _heading(graph, fed, blocked_reason(graph, source) or "")
            yield _to_give_a_sample(graph, source)
            guessed = [op for op in guessed if op not in fed]
    for owner in _owners(graph, guessed):
        operator = owner if owner in guessed else next(op for op in guessed if op.serves == owner.id)
        yield _heading(graph, [operator], _cause(context, operator))
        yield _to_state_times(graph, [operator])


def _to_pilot_live(context: PlanningContext, guessed: Sequence[Operator]) -> Iterator[str]:
    """One line of flags for the functions that the pilot stopped, or by their code would have stopped."""
    graph = context.graph
    stopped = [op for op in guessed if context.profile[op.id].would_act]
    behind = graph.downstream_of(stopped)
    acting = [op for op in guessed if op in stopped or (op.id in behind and _acts_by_its_code(op))]
    readers = [op for op in stopped if _only_reads_a_database(op)]
    if readers:
        connecting = 'sqlite3.connect("file:NAME?mode=ro", uri=True)'
        names = names_of(graph, _owners(graph, readers))
        yield f"To have {names} measured, open the database read-only: {connecting}"
    if owners := _owners(graph, [op for op in acting if not graph.acts_as_a_sink(op)]):
        flags = " ".join(hint_flag(graph, owner.id, "pilot=live") for owner in owners)
        yield (
            f"To let the pilot run {names_of(graph, owners)} anyway, which repeats "
            f"{'their' if len(owners) > 1 else 'its'} side effects and so can change results: {flags}"
        )


def _only_reads_a_database(operator: Operator) -> bool:
    traits = operator.function
    if not traits or "sqlite3" not in traits.libraries:
        return False
    return traits.effects.access <= Access.READS and not traits.effects.connects


def _acts_by_its_code(operator: Operator) -> bool:
    effects = operator.function.effects if operator.function else Effects()
    return effects.connects or effects.access >= Access.READS


def _selectivities(context: PlanningContext, guessed: Sequence[Operator]) -> Iterator[str]:
    for operator in guessed:
        yield f"The output of {operator.name} was not counted: {_cause(context, operator)}."
        flag = hint_flag(context.graph, operator.id, "selectivity=RATIO")
        yield f"  To state how many records it emits for each that it gets: {flag}"


def _nothing_measured(context: PlanningContext) -> Iterator[str]:
    graph = context.graph
    first = next((op for op in graph.shown if op.function), None)
    cause = _cause(context, first) if first else _why_the_jvm_was_not_timed(context)
    yield f"Nothing in the job was measured, so the plan rests on estimates and hints: {cause}."
    if first and not _is_kept_from_the_pilot(context, first):
        yield from (_to_give_a_sample(graph, source) for source in _sources_lacking_samples(graph, first))


def _why_the_jvm_was_not_timed(context: PlanningContext) -> str:
    if context.options.pilot == "off":
        return _PILOT_OFF
    return f"the JVM is timed only on SQL with {LEAST_RECORDS:,} records that it can replay"


def _cause(context: PlanningContext, operator: Operator) -> str:
    if operator.kind is Kind.SINK:
        return "the pilot runs no sink, and this one may wait for another system"
    if not operator.function:
        return "the pilot cannot run this kind of operator"
    if _is_kept_from_the_pilot(context, operator):
        return _PILOT_OFF
    known = context.profile[operator.id]
    if (known.would_act or _acts_by_its_code(operator)) and context.graph.acts_as_a_sink(operator):
        return f"{known.unmeasured_because}. {_STANDS_FOR_A_SINK}"
    return known.unmeasured_because


def _is_kept_from_the_pilot(context: PlanningContext, operator: Operator) -> bool:
    return bool(operator.function) and (operator.hints.pilot or context.options.pilot) == "off"


def _sources_lacking_samples(graph: LogicalGraph, operator: Operator) -> list[Operator]:
    """The sources that lack a sample, if nothing else keeps the pilot from running this operator."""
    barring = [op for op in (*graph.upstream_of(operator.id), operator) if blocked_reason(graph, op)]
    return (
        barring if operator.function and all(op.source and op.source.lacks_a_sample for op in barring) else []
    )


def _heading(graph: LogicalGraph, operators: Sequence[Operator], cause: str) -> str:
    verb = "were" if len(_owners(graph, operators)) > 1 else "was"
    return f"{names_of(graph, operators)} {verb} not measured: {cause}."


def _to_give_a_sample(graph: LogicalGraph, source: Operator) -> str:
    return f"  To measure on records of yours: --panda-sample {graph.target(source.id)}=FILE"


def _to_state_times(graph: LogicalGraph, operators: Sequence[Operator]) -> str:
    """The advice to hint a time per record. The user must fill in TIME, or the flag is refused."""
    flags = " ".join(hint_flag(graph, owner.id, "wait=TIME") for owner in _owners(graph, operators))
    if operators[0].kind is Kind.ASYNC and not operators[0].async_calls:
        return f"  To state its time for a call, divided by its capacity: {flags}"
    return f"  To state the time for each record: {flags}, or .cost=TIME if it computes"


def _owners(graph: LogicalGraph, operators: Sequence[Operator]) -> list[Operator]:
    """The user's operators that these are or serve, each once."""
    return [graph[owner] for owner in dict.fromkeys(graph.shown_as(op.id).id for op in operators)]
