"""Poses a job's facts and limits as a problem for the optimiser."""

from collections.abc import Sequence

from jax_model.workload import Host
from pyflink_panda.guard.limits import Facts, KeepWorkers, Limit, classes_of
from pyflink_panda.profile.workload import workload_of
from pyflink_panda.solve.problem import Choice, Goal, Problem
from pyflink_panda.targets import source_rates

# Without the `slots` option. Only waiting gains from more slots than cores, and each copy of a waiting
# function is one more client of whatever it waits for.
_SLOTS_PER_CORE, _MOST_SLOTS = 8, 64


def pose(facts: Facts, limits: Sequence[Limit], host: Host) -> Problem:
    graph, options = facts.graph, facts.options
    rates = source_rates(graph, options)
    rate = options.rate if isinstance(options.rate, int | float) else sum(rates.values()) if rates else None
    by_default = max(min(int(_SLOTS_PER_CORE * host.cores), _MOST_SLOTS), graph.as_written.slots)
    slots = min(filter(None, [options.slots, graph.slot_limit]), default=by_default)
    choices = tuple(
        Choice(
            tuple(map(graph.position, tied.members)),
            tied.least,
            max(tied.least, min(tied.most or slots, slots)),
        )
        for tied in classes_of(graph, limits)
    )
    keeps_workers = any(isinstance(limit, KeepWorkers) for limit in limits)
    has_python = any(operator.function for operator in graph.operators)
    return Problem(
        workload=workload_of(graph, facts.profile, rates),
        host=host,
        as_written=graph.as_written,
        choices=choices,
        workers=graph.possible_workers if has_python and not keeps_workers else (graph.workers,),
        slots=slots,
        goal=Goal(rate, graph.records, options.utilization),
    )
