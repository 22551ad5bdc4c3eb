"""Finds the operators that the options name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyflink_panda.errors import OptionError
from pyflink_panda.graph import JobGraph, Operator, Origin
from pyflink_panda.options import quantities
from pyflink_panda.options.table import Options


def with_hints(graph: JobGraph, options: Options) -> JobGraph:
    """The option's hints go on top of those in the job's code."""
    operators = {operator.id: operator for operator in graph.operators}
    for target, keys in options.hint.items():
        for named in _named("hint", target, graph.shown):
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


def source_samples(graph: JobGraph, options: Options) -> dict[str, Path | Sequence[Any]]:
    """By the source's id. One that names no source is for the only one that the pilot cannot replay."""
    samples: dict[str, Path | Sequence[Any]] = {}
    for target, given in options.sample.items():
        lacking = [
            op for op in graph.sources if op.source and op.source.origin is Origin.EXTERNAL
        ] or graph.sources
        if target is None and len(lacking) > 1:
            raise OptionError(f"sample: say which source it is for, as in {lacking[0].id}=FILE")
        samples |= {
            op.id: given for op in (lacking if target is None else _named("sample", target, graph.sources))
        }
    return samples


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
