"""Says in a few words why an operator got its parallelism, and what bounds the job."""

from collections.abc import Sequence

from jax_model.prediction import Resource
from jax_model.workload import Cost, Layout, Workers
from pyflink_panda.core import units
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.outcome import Outcome
from pyflink_panda.core.problem import Problem
from pyflink_panda.core.profile import Basis, OperatorProfile
from pyflink_panda.explain.in_order import SHARE_THAT_REACHES_A_CAP, limits_on_scaling_in_order
from pyflink_panda.explain.state_access import is_mostly_state_access
from pyflink_panda.guard.functions import takes_several_cores
from pyflink_panda.guard.limits import Cap, Concern, Floor, Limit, ParallelismGroup, Pin, Tie, counted_for
from pyflink_panda.levers.narrowing import why_not_narrowed
from pyflink_panda.levers.table import LEVERS

_CHEAP_SECONDS = 30e-6
_NEARLY_ALL = 0.8
_GROWTH_WORTH_TELLING = 1.2


def reason_for(
    operator: Operator,
    context: PlanningContext,
    limits: Sequence[Limit],
    group: ParallelismGroup,
    outcome: Outcome,
    is_guessed: bool,
    state_access: str = "",
) -> str:
    """The text of the plan's `reason` column for one operator. `state_access` words that part of its cost."""
    graph, layout = context.graph, outcome.layout
    at = graph.position(operator.id)
    pins = [limit for limit in group.limits if isinstance(limit, Pin)]
    if pins and at not in layout.fanned_out and not _scales_inside(operator, layout, at):
        first = _why_pinned(graph, operator, pins, [x for x in group.limits if isinstance(x, Tie)])
        known = context.profile[operator.id]
        own_load = (
            _cost(known.cost) if takes_several_cores(known.cost) and operator.function else _in_the_jvm(known)
        )
        first = "; ".join(filter(None, [own_load, state_access, first]))
    else:
        first = _for_its_cost(operator, context, group, outcome, is_guessed, state_access)
    remarks = (remark for lever in LEVERS for remark in lever.remarks(graph, layout, at))
    held_by = limits_on_scaling_in_order(operator, context, limits, group, layout, already_given=first)
    return "; ".join([first, *remarks, *held_by])


def _scales_inside(operator: Operator, layout: Layout, at: int) -> bool:
    """Whether each subtask has several calls under way, so that a limit on subtasks explains little."""
    return layout.threads_of(at) > 1 or operator.async_calls is not None


def _for_its_cost(
    operator: Operator,
    context: PlanningContext,
    group: ParallelismGroup,
    outcome: Outcome,
    is_guessed: bool,
    state_access: str,
) -> str:
    graph = context.graph
    at = graph.position(operator.id)
    known = context.profile[operator.id]
    cheap = known.cost.wall_seconds < _CHEAP_SECONDS
    words = [_in_the_jvm(known) or ("cheap" if cheap else _cost(known.cost))]
    if is_guessed:
        words = ["its cost is only guessed"]
    elif words == ["cheap"] and operator.function and at == outcome.prediction.bottleneck[1]:
        words = ["most of its time is Flink's, to hand records to Python and back"]
    elif not cheap and known.basis is Basis.HINTED and operator.hints.cost is None and operator.hints.wait:
        words[0] += f" (with a hinted wait of {units.duration(operator.hints.wait)})"
    elif not cheap and (known.observed or known.basis is not Basis.MEASURED):
        words[0] += f" ({'observed' if known.observed else known.basis})"
    if state_access and not is_guessed:
        words = [state_access, *([] if cheap else words)]
    layout, parallelism = outcome.layout, outcome.layout.parallelism[at]
    scales_apart_from_its_group = _scales_inside(operator, layout, at) or at in layout.fanned_out
    caps = [
        x.reason if (owner := graph.shown_as(x.operator)) is operator else f"as {owner.name}: {x.reason}"
        for x in group.limits
        if isinstance(x, Cap) and (x.operator == operator.id or not scales_apart_from_its_group)
        if x.concern is Concern.COPIES or not operator.async_calls
        if counted_for(x.concern, layout, at) >= SHARE_THAT_REACHES_A_CAP * x.most
    ]
    floors = [x.reason for x in group.limits if isinstance(x, Floor) and x.operator == operator.id]
    stays_parallel = parallelism == operator.parallelism > 1
    words += (caps + floors if stays_parallel else caps)[:1]
    if stays_parallel and (why_kept := why_not_narrowed(context, group)):
        words.append(why_kept)
    fusions, demands = outcome.prediction.fusions, outcome.prediction.demands[:, Resource.THREAD]
    heaviest = max((other for other, first in enumerate(fusions) if first == fusions[at]), key=demands.item)
    if (partner := graph.shown_as(graph.operators[heaviest].id)) is not operator:
        words.append(f"fused with {partner.name}")
    return "; ".join(words)


def _why_pinned(graph: LogicalGraph, operator: Operator, pins: list[Pin], ties: list[Tie]) -> str:
    """The operator's own reason to stay as written, or else the pinned operator in its parallelism group."""

    def is_own(operator_id: str) -> bool:
        return graph.shown_as(operator_id) is operator

    own = [pin.reason for pin in pins if is_own(pin.operator)]
    outward = [tie for tie in ties if is_own(tie.operator) != is_own(tie.other)]
    tie = min(outward, key=lambda tie: not is_own(tie.operator), default=None)
    if own:
        return own[0]
    if tie and tie.or_single:  # Only order ties so, and its reason says enough.
        return tie.reason
    kept = f"keeps the parallelism of {graph.shown_as(pins[0].operator).name}"
    return f"{kept}: {tie.reason}" if tie else kept


def _in_the_jvm(known: OperatorProfile) -> str:
    """The cost of the first operator of a chain that was timed in the JVM. Empty for any other."""
    if not (known.overheads.timed_within and known.cost.wall_seconds):
        return ""
    text = f"its chain takes {units.duration(known.cost.wall_seconds)} a record in the JVM"
    if known.keys and known.overheads.miss.wall_seconds:
        text += f", and {units.duration(known.overheads.miss.wall_seconds)} more on a miss in its cache"
    if known.overheads.growth < _GROWTH_WORTH_TELLING:
        return text
    return f"{text}, which grew {known.overheads.growth:.1f} times over {known.records:,} records"


def _cost(cost: Cost) -> str:
    each = f"{units.duration(cost.wall_seconds)} a record"
    if takes_several_cores(cost):
        return f"computes for {each}, on {cost.cpu_seconds / cost.wall_seconds:.2g} cores"
    if cost.gil_seconds > _NEARLY_ALL * cost.wall_seconds:
        return f"holds the GIL for {each}"
    if cost.gil_seconds > cost.wall_seconds / 2:
        return f"takes {each}, and holds the GIL for {cost.gil_seconds / cost.wall_seconds:.0%} of that"
    return (
        f"computes for {each}, outside the GIL"
        if cost.cpu_seconds > cost.wall_seconds / 2
        else f"waits {each}"
    )


def bottleneck_of(graph: LogicalGraph, problem: Problem, outcome: Outcome) -> str:
    """The resource that limits the plan's throughput, and the operator that uses it most, in words."""
    resource, stage = outcome.prediction.bottleneck
    name, layout = graph.shown_as(graph.operators[stage].id).name, outcome.layout
    user = f"the state access of {name}" if is_mostly_state_access(problem, layout, stage) else name
    if resource is Resource.CORES:
        cores = problem.hardware.for_slots(layout.parallelism[stage]).cores
        return f"the {cores:.3g} cores, used most by {user}"
    if resource is Resource.GIL:
        process = "the script" if layout.workers is Workers.LOOPBACK else "a worker"
        process = "the task manager" if graph.is_in_thread_mode else process
        return f"the GIL of {process}, held most by {user}"
    if graph.operators[stage].async_calls:
        return f"the capacity of {name}"
    if layout.threads_of(stage) > 1:
        return f"the {layout.copies_of(stage)} threads of {name}"
    is_limited = layout.slots == problem.slots and layout.parallelism[stage] == max(layout.parallelism)
    at_limit = f", at the limit of {units.counted(layout.slots, 'slot')}" if is_limited else ""
    subtasks = units.counted(layout.parallelism[stage], "subtask")
    return f"the {subtasks} of {name}{at_limit}" if user == name else f"{user}, in its {subtasks}{at_limit}"
