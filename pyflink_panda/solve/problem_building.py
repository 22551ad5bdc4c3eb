"""Builds the optimiser's problem from a job, the guard's limits and what each lever offers."""

import math
from collections.abc import Sequence
from dataclasses import replace

from jax_model.analytical.footprint import BufferPool
from jax_model.workload import Host
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.goal import Goal
from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.core.problem import Problem
from pyflink_panda.guard.limits import Limit
from pyflink_panda.levers.table import LEVERS, with_cost_factors
from pyflink_panda.options.targets import source_rates, stated_rate
from pyflink_panda.profile.time_windows import with_windows_at
from pyflink_panda.profile.workload import workload_of

# Without the `slots` option. Only waiting gains from more slots than cores, and each copy of a waiting
# function is one more client of whatever it waits for.
_SLOTS_PER_CORE, _MOST_SLOTS = 8, 64
_USABLE_BUFFERS = 0.8  # Of a mini-cluster's. Sinks and restores need some that the job's graph does not show.
_SHARE_OF_THE_CHECKPOINT_TIMEOUT = 0.5


def build_problem(context: PlanningContext, limits: Sequence[Limit], host: Host, slots: int = 0) -> Problem:
    """The optimiser's problem for a job, under the guard's limits.

    `host` is this machine, and a cluster's cores are taken to be as fast. `slots`, if given, replaces the
    limit on slots.
    """
    graph, slots = context.graph, slots or _slots(context, host)
    if not context.cluster:
        slots = min(slots, graph.local_memory.most_slots or slots)
    rates = source_rates(graph, context.options) or graph.measured_rates
    rate = stated_rate(context) or sum((rates or {}).values())
    profile = with_windows_at(graph, context.profile, workload_of(graph, context.profile, rates), rate)
    problem = Problem(
        workload=with_cost_factors(workload_of(graph, profile, rates), context),
        hardware=context.cluster.pool(host.speed) if context.cluster else host,
        as_written=graph.as_written,
        choices=(),
        workers=(),
        slots=slots,
        goal=_goal(context),
        buffer_pools=_buffer_pools(context),
        barrier_seconds=longest_barrier_wait(graph),
        keeps_its_latency=not (graph.is_bounded or context.options.latency),
    )
    for lever in LEVERS:
        problem = lever.offer(problem, context, limits)
    return problem


def longest_barrier_wait(graph: LogicalGraph) -> float:
    """The seconds that a checkpoint's barrier may spend behind full network buffers."""
    if graph.checkpoints and graph.checkpoints.queues and not graph.batch:
        return _SHARE_OF_THE_CHECKPOINT_TIMEOUT * graph.checkpoints.timeout_seconds
    return math.inf


def _goal(context: PlanningContext) -> Goal:
    graph, options = context.graph, context.options
    rate, latency = stated_rate(context), None if graph.batch else options.latency
    if not rate and (latency or must_leave_slots_free(context)) and graph.measured_rates:
        rate = sum(graph.measured_rates.values())
    records = None if graph.records is None else max(graph.records, 1)
    return Goal(rate, latency, records, options.utilization)


def must_leave_slots_free(context: PlanningContext) -> bool:
    """Whether the job is unbounded, on a cluster and without a goal, and so must not take every free slot."""
    has_a_goal = context.options.slots or context.options.latency or stated_rate(context)
    return context.cluster is not None and not (context.graph.is_bounded or has_a_goal)


def _buffer_pools(context: PlanningContext) -> tuple[BufferPool, ...]:
    if context.cluster:
        return context.cluster.buffer_pools(context.graph.has_blocking_exchanges)
    own = context.graph.local_memory.network
    return (replace(own, buffers=_USABLE_BUFFERS * own.buffers),) if own else ()


def _slots(context: PlanningContext, host: Host) -> int:
    graph, allowed = context.graph, context.graph.slots_allowed(context.options.slots)
    if context.cluster is None:
        return allowed or max(min(int(_SLOTS_PER_CORE * host.cores), _MOST_SLOTS), graph.as_written.slots)
    if must_leave_slots_free(context) and not graph.measured_rates:
        allowed = graph.as_written.slots
    return min(allowed or context.cluster.free_slots, context.cluster.free_slots)
