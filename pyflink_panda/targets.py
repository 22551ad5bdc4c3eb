"""Finds the operators that the options name."""

from collections.abc import Sequence
from dataclasses import replace

from pyflink_panda.errors import OptionError
from pyflink_panda.graph import JobGraph, Operator
from pyflink_panda.options import quantities
from pyflink_panda.options.table import Options


def with_hints(graph: JobGraph, options: Options) -> JobGraph:
    """The option's hints go on top of those in the job's code."""
    operators = {operator.id: operator for operator in graph.operators}
    shown = [operator for operator in graph.operators if not operator.serves]
    for target, keys in options.hint.items():
        for named in _named("hint", target, shown):
            operators[named.id] = replace(named, hints=operators[named.id].hints._replace(**keys))
    return replace(graph, operators=tuple(operators.values()))


def source_rates(graph: JobGraph, options: Options) -> dict[str, float] | None:
    """The rate of each source by its id, if the option gives them one by one."""
    if options.rate is None or isinstance(options.rate, int | float):
        return None
    rates = {
        op.id: rate for target, rate in options.rate.items() for op in _named("rate", target, graph.sources)
    }
    if missing := [source.id for source in graph.sources if source.id not in rates]:
        raise OptionError(f"rate: give one for every source, or one in all; {', '.join(missing)} has none")
    return rates


def _named(option: str, target: str, among: Sequence[Operator]) -> list[Operator]:
    """An id beats a name, and a name beats a function's name or a uid. A name may stand for several."""
    for found in (
        [operator for operator in among if operator.id == target],
        [operator for operator in among if operator.name == target],
        [operator for operator in among if target in operator.aliases],
    ):
        if found:
            return found
    known = [name for operator in among for name in (operator.id, operator.name) if name.isprintable()]
    raise OptionError(f"{option}: the job has no {target!r}: {quantities.alternatives(target, known)}")
