"""The lever that sizes Python bundles: larger for throughput, and smaller where checkpoints would wait."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jax_model.workload import Layout, Workload
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.problem import Candidate, Problem
from pyflink_panda.guard.batches import objections_to_other_bundles
from pyflink_panda.guard.caching import has_evidence_on_all_state, objections_to_longer_bundles
from pyflink_panda.guard.limits import Limit
from pyflink_panda.levers.setting import Setting, SettingLever

BUNDLE_SIZE = Setting(
    key="python.fn-execution.bundle.size", field="bundle_size", saved_as="bundle_size", label="Bundle size"
)
BATCH_SIZE = Setting(
    key="python.fn-execution.arrow.batch.size",
    field="batch_size",
    saved_as="arrow_batch_size",
    label="Batch size",
    purpose="rows for each call of a pandas UDF",
)
_SMALLER, _LARGER = (500, 200, 100, 50, 20, 10), (5000, 20_000, 100_000)
_MOST_ROWS = 10_000  # In a pandas UDF's batch.
_HARMLESS_SECONDS = 5
_SHARE_OF_THE_CHECKPOINT_TIMEOUT = 0.1
# Without checkpoints. A savepoint waits for a bundle too, and Flink gives it 600 s.
_LONGEST_SECONDS, _LONGEST_SECONDS_IF_BOUNDED = 60, 300
_MOST_BYTES = 32 * 2**20  # Of a bundle's records and results, which the JVM may hold all at once.
_CHEAP_CALL_SECONDS = 200e-6  # Beside a dearer function, the end of a bundle costs next to nothing.
_SHARE_WORTH_LARGER_BATCHES = 0.05


class BundleSizeLever(SettingLever):
    """Sets the most records in a bundle, and in a pandas UDF's batch, which never spans two bundles.

    The end of a bundle takes round trips to the JVM, one for each state that it changed. But a checkpoint
    waits for the current bundle, and a backlog fills every bundle.
    """

    def offer(self, problem: Problem, context: PlanningContext, limits: Sequence[Limit]) -> Problem:
        offered = super().offer(problem, context, limits)
        return replace(offered, bundle_seconds=_longest_bundle_seconds(context.graph))

    def candidates(self, context: PlanningContext, workload: Workload) -> Sequence[Candidate]:
        graph, written = context.graph, context.graph.as_written
        record_seconds, longest_seconds = (
            _seconds_in_the_slowest_call(workload),
            _longest_bundle_seconds(graph),
        )
        if graph.checkpoints and not graph.batch and written.bundle_size * record_seconds > longest_seconds:
            size = next((size for size in _SMALLER if size * record_seconds <= longest_seconds), _SMALLER[-1])
            return [_candidate(size, written.batch_size)]
        if not (sizes := larger_bundle_sizes(context, workload)):
            return []
        batches_gain = any(
            1 - _batch_factor(context, op, _MOST_ROWS) >= _SHARE_WORTH_LARGER_BATCHES
            for op in graph.operators
        )
        larger = (
            _candidate(size, min(size, _MOST_ROWS) if batches_gain else written.batch_size) for size in sizes
        )
        return [_candidate(written.bundle_size, written.batch_size), *larger]

    def risks(self, context: PlanningContext) -> Iterable[str]:
        return objections_to_other_bundles(context)

    def objections(self, context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> Iterable[str]:
        is_larger = layout.bundle_size > context.graph.as_written.bundle_size
        return (
            objections_to_longer_bundles(context)
            if is_larger
            else super().objections(context, limits, layout)
        )

    def cost_factor(self, context: PlanningContext, operator: Operator, candidate: Candidate) -> float:
        return _batch_factor(context, operator, min(size for _, size in candidate.fields))


def larger_bundle_sizes(context: PlanningContext, workload: Workload) -> list[int]:
    """The sizes above the job's own that are safe, that fit the memory, and that may pay."""
    python = [stage for stage in workload.stages if stage.has_bundles]
    has_state = any(x.keys and x.keys.state and x.keys.state.writes for x in python)
    is_cheap = bool(python) and _seconds_in_the_slowest_call(workload) < _CHEAP_CALL_SECONDS
    is_measured = all(context.profile[op.id].records for op in context.graph.operators if op.function)
    if not ((has_state or is_cheap) and is_measured and has_evidence_on_all_state(context)):
        return []
    if any(objections_to_longer_bundles(context)):
        return []
    record_bytes = max(workload.bytes_in_and_out(at) for at, x in enumerate(workload.stages) if x.python)
    own = context.graph.as_written.bundle_size
    return [size for size in _LARGER if size > own and size * record_bytes <= _MOST_BYTES]


def _candidate(bundle_size: int, batch_size: int) -> Candidate:
    return Candidate(((BUNDLE_SIZE.field, bundle_size), (BATCH_SIZE.field, batch_size)))


def _longest_bundle_seconds(graph: LogicalGraph) -> float:
    if not graph.checkpoints or graph.batch:
        return _LONGEST_SECONDS_IF_BOUNDED if graph.is_bounded else _LONGEST_SECONDS
    return min(
        max(graph.checkpoints.interval_seconds, _HARMLESS_SECONDS),
        _SHARE_OF_THE_CHECKPOINT_TIMEOUT * graph.checkpoints.timeout_seconds,
    )


def _batch_factor(context: PlanningContext, operator: Operator, rows: int) -> float:
    """What batches of so many rows multiply a pandas UDF's cost by, against the job's own."""
    known, written = context.profile[operator.id], context.graph.as_written
    if not (known.overheads.batch_seconds and known.cost.wall_seconds):
        return 1
    more_calls = 1 / rows - 1 / min(written.bundle_size, written.batch_size)
    return max(1 + more_calls * known.overheads.batch_seconds / known.cost.wall_seconds, 1 / _MOST_ROWS)


def _seconds_in_the_slowest_call(workload: Workload) -> float:
    """The most time that one record of a bundle takes, in a function and in all that may fuse behind it."""
    seconds = [stage.cost.wall_seconds if stage.has_bundles else 0 for stage in workload.stages]
    for link in sorted(workload.links, key=lambda link: -link.downstream):
        if link.fusable:
            seconds[link.upstream] += workload.stages[link.upstream].selectivity * seconds[link.downstream]
    return max(seconds)
