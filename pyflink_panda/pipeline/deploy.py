"""Readies a job for submission in its planned layout, with the manifest that `observe` and `watch` read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from jax_model.analytical.engine import REFERENCE_SPEED
from jax_model.workload import Layout, Partitioning
from pyflink_panda.core.installation import why_it_cannot_plan
from pyflink_panda.core.options import Options
from pyflink_panda.core.plan import Plan
from pyflink_panda.errors import TuningError, last_cause
from pyflink_panda.explain.terminal import Terminal
from pyflink_panda.flink.apply import admission, job_parameters
from pyflink_panda.flink.apply.fallback import needs_fitting
from pyflink_panda.flink.apply.fan_out.regions import Role, regions_of
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.apply.operator_ids import hashes_of, operator_ids
from pyflink_panda.flink.apply.vertices import overrides_disarmed, vertices_of
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.configuration import PARALLELISM_OVERRIDES
from pyflink_panda.flink.jvm.generation import Generated
from pyflink_panda.flink.jvm.java import Java
from pyflink_panda.guard.autoscaler import held_vertices
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.live import manifest
from pyflink_panda.live.manifest_building import manifest_of
from pyflink_panda.options.targets import stated_rate
from pyflink_panda.pipeline.locate import may_be_adaptive
from pyflink_panda.planfile.checking import AppliedPlan
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.profile.observed_costs import with_observed_costs


class Deployment(NamedTuple):
    """The `stream_graph` to submit, or None for the job as written. Either is described by `generated`."""

    stream_graph: Java | None
    generated: Generated


@contextmanager
def deployed(
    captured: Captured, plan: Plan | AppliedPlan, job_name: str | None, outlives: bool, terminal: Terminal
) -> Iterator[Deployment]:
    """What to submit inside the block."""
    changes = plan.layout != captured.graph.as_written or needs_fitting(captured)
    with ExitStack() as stack:
        generated = captured.as_written
        if changes:
            if isinstance(plan, AppliedPlan):
                _check_groups(captured, plan.layout, plan.context.options)
            with admission.checking_locked_keys(captured):
                generated = stack.enter_context(applied(captured, plan.layout, outlives))
            if not plan.context.cluster:
                admission.check_local_memory(captured, plan.layout, generated)
        stack.enter_context(overrides_disarmed(captured, generated))
        if _can_be_observed(captured, plan):
            try:
                text = manifest.encoded(_manifest(captured, plan, job_name, generated, terminal))
                stack.enter_context(job_parameters.with_parameter(captured, manifest.PARAMETER, text))
            except Exception as error:  # The plan is good without it.
                terminal.say(f"warning: `observe` and `watch` will not know this job: {last_cause(error)}")
        yield Deployment(generated.stream_graph if changes else None, generated)


def strayed_vertices(captured: Captured, plan: AppliedPlan, generated: Generated) -> Iterator[str]:
    """Warns if the ids that a deployment took from the plan may not keep the autoscaler from its vertices."""
    is_rescaled = captured.configuration.has(PARALLELISM_OVERRIDES)  # A stateless head then has another id.
    if (
        plan.held_vertices
        and not is_rescaled
        and not set(plan.held_vertices) <= {x.hex() for x in operator_ids(generated).values()}
    ):
        yield (
            "warning: the job lacks some of the plan's held_vertices, so Flink's autoscaler may not leave "
            "the right ones alone; plan with this default and max parallelism, and export again"
        )


def with_held_vertices(captured: Captured, plan: Plan, generated: Generated) -> Plan:
    context = plan.context
    if context.graph.batch or not (context.options.save or plan.trials):
        return plan
    held = held_vertices(context.graph, plan.layout, limits_of(context), vertices_of(captured, generated))
    return replace(plan, held_vertices=tuple(held))


def _check_groups(captured: Captured, layout: Layout, options: Options) -> None:
    """Refuses a saved plan that puts the ends of a forward edge in different slot sharing groups.

    The adaptive scheduler sizes each group by itself, and rebalances records between groups that differ.
    """
    graph, parallelism, groups = captured.graph, layout.parallelism, layout.groups
    split_pairs = [
        " and ".join(graph.shown_as(at).name for at in (edge.upstream, edge.downstream))
        for edge in graph.edges
        for up, down in [(graph.position(edge.upstream), graph.position(edge.downstream))]
        if up not in layout.fanned_out and down not in layout.fanned_out
        if groups[up] != groups[down] and graph[edge.upstream].group == graph[edge.downstream].group
        if parallelism[up] > 1
        and edge.partitioning.between(parallelism[up], parallelism[down]) is Partitioning.FORWARD
    ]
    if split_pairs and may_be_adaptive(captured, options):
        raise TuningError(
            f"the plan puts {split_pairs[0]} in different slot sharing groups, to which the adaptive "
            "scheduler may give different parallelisms, and so reorder their records; "
            "make a new plan for this cluster"
        )


def _can_be_observed(captured: Captured, plan: Plan | AppliedPlan) -> bool:
    """Whether the job gets a manifest."""
    is_tiny = isinstance(plan, Plan) and bool(plan.left_alone)
    fits = len(captured.graph.operators) <= manifest.MOST_OPERATORS
    return (
        fits and not is_tiny and not plan.context.options.dry_run and job_parameters.can_be_reached(captured)
    )


def _manifest(
    captured: Captured,
    plan: Plan | AppliedPlan,
    job_name: str | None,
    generated: Generated,
    terminal: Terminal,
) -> manifest.Manifest:
    context = plan.context
    if isinstance(plan, Plan):
        costs, speed = context.profile, plan.problem.hardware.for_slots(1).speed
        reasons = {row.id: row.reason for row in plan.rows}
        rate = plan.problem.goal.rate
    else:  # A saved plan holds no costs.
        costs, speed = assemble(context.graph, {}), REFERENCE_SPEED
        if not why_it_cannot_plan():  # Else `observe` has never run here.
            costs = with_observed_costs(costs, context.graph, job_name, terminal.say)
        reasons = {operator.id: "as in the saved plan" for operator in context.graph.shown}
        rate = stated_rate(context)
    in_flink = job_parameters.names_in_flink(captured, generated)
    fan_outs = fan_outs_in_flink(captured, plan.layout, generated)
    return manifest_of(job_name, context, costs, plan.layout, speed, in_flink, reasons, fan_outs, rate)


def fan_outs_in_flink(
    captured: Captured, layout: Layout, generated: Generated
) -> list[manifest.DeployedFanOut]:
    """The layout's ordered fan-outs, with the ids that their own operators have in the stream graph."""
    if not (regions := regions_of(captured.graph, layout)):
        return []
    hashes = hashes_of(generated)
    return [
        manifest.DeployedFanOut(
            tuple(map(captured.graph.position, region.members)),
            *(
                bytes(hashes.get(generated.named[region.added(role).node_name].getId())).hex()
                for role in (Role.DEALER, Role.FEEDER, Role.MERGE)
            ),
        )
        for region in regions
    ]
