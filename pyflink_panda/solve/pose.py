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
    """`host` is this machine. A cluster's cores are taken to be as fast as its."""
    graph, options = facts.graph, facts.options
    rates = source_rates(graph, options)
    rate = options.rate if isinstance(options.rate, int | float) else sum(rates.values()) if rates else None
    measured = graph.measured_rates if must_be_modest(facts) else None
    rate, slots = sum(measured.values()) if measured else rate, _slots(facts, host)
    choices = []
    for tied in classes_of(graph, limits):
        most = max(tied.least, min(tied.most or slots, slots))
        # The rate of one quiet moment is no reason to take away what the job was given.
        least = max(tied.least, min(graph[tied.members[0]].parallelism, most)) if measured else tied.least
        choices.append(Choice(tuple(map(graph.position, tied.members)), least, most))
    keeps_workers = any(isinstance(limit, KeepWorkers) for limit in limits)
    has_python = any(operator.function for operator in graph.operators)
    return Problem(
        workload=workload_of(graph, facts.profile, rates or graph.measured_rates),
        hardware=facts.cluster.pool(host.speed) if facts.cluster else host,
        as_written=graph.as_written,
        choices=tuple(choices),
        workers=graph.possible_workers if has_python and not keeps_workers else (graph.workers,),
        slots=slots,
        goal=Goal(rate, graph.records, options.utilization),
    )


def must_be_modest(facts: Facts) -> bool:
    """With no goal, an endless job would take all of a cluster that others may need."""
    options = facts.options
    has_a_goal = options.slots or isinstance(options.rate, int | float) or source_rates(facts.graph, options)
    return facts.cluster is not None and facts.graph.records is None and not has_a_goal


def _slots(facts: Facts, host: Host) -> int:
    graph, allowed = facts.graph, facts.graph.slots_allowed(facts.options.slots)
    if facts.cluster is None:
        return allowed or max(min(int(_SLOTS_PER_CORE * host.cores), _MOST_SLOTS), graph.as_written.slots)
    if must_be_modest(facts) and not graph.measured_rates:
        allowed = graph.as_written.slots
    return min(allowed or facts.cluster.free_slots, facts.cluster.free_slots)
