"""The lever that sets how long Python bundles and network buffers wait for more records."""

from collections.abc import Iterable, Sequence

from jax_model.workload import Layout, Workload
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.outcome import FlushIntervals
from pyflink_panda.core.problem import Candidate
from pyflink_panda.guard.batches import objections_to_other_bundles
from pyflink_panda.guard.caching import objections_to_longer_bundles
from pyflink_panda.guard.limits import Limit
from pyflink_panda.levers.bundle_size import larger_bundle_sizes
from pyflink_panda.levers.setting import Setting, SettingLever

BUNDLE_TIME = Setting(
    key="python.fn-execution.bundle.time",
    field="bundle_seconds",
    saved_as="bundle_time_ms",
    label="Bundle time",
    is_duration=True,
)
BUFFER_TIMEOUT = Setting(
    key="execution.buffer-timeout.interval",
    field="buffer_timeout_seconds",
    saved_as="buffer_timeout_ms",
    label="Buffer time",
    is_duration=True,
    unit=" ms",
)

# A buffer's timeout costs less CPU than a bundle's, and a record waits out two of a bundle's.
_SHORTER = tuple(
    FlushIntervals(bundle_ms / 1000, buffer_ms / 1000)
    for bundle_ms, buffer_ms in ((500, 100), (200, 50), (100, 20), (50, 10), (20, 5), (10, 5))
)
_FOR_A_BOUNDED_JOB, _FOR_AN_UNBOUNDED_JOB = (3.0, 10.0, 60.0), (0.5, 0.2, 0.1, 0.05, 0.02)
_LEAST_RATIO_IN_A_CHART = 1.9


class FlushIntervalsLever(SettingLever):
    """Sets the bundle time and the buffer timeout together. Only a latency goal changes the second.

    Without one, it goes with larger bundles. A bounded job may give those longer to fill, and an unbounded
    one shorter, so that its records wait no longer than for the small bundles that it had.
    """

    def candidates(self, context: PlanningContext, workload: Workload) -> Sequence[Candidate]:
        graph, written = context.graph, context.graph.as_written
        own = FlushIntervals(written.bundle_seconds, written.buffer_timeout_seconds)
        if not context.options.latency or graph.batch:
            if not larger_bundle_sizes(context, workload):
                return []
            times = (own.bundle_seconds, *(_FOR_A_BOUNDED_JOB if graph.is_bounded else _FOR_AN_UNBOUNDED_JOB))
            return [Candidate(tuple(own._replace(bundle_seconds=each)._asdict().items())) for each in times]
        has_bundles = any(stage.has_bundles for stage in workload.stages)
        shorter = (
            FlushIntervals(min(bundle, own.bundle_seconds) if has_bundles else own.bundle_seconds, buffer)
            for bundle, buffer in _SHORTER
        )
        return [Candidate(tuple(each._asdict().items())) for each in (own, *shorter)]

    def risks(self, context: PlanningContext) -> Iterable[str]:
        return objections_to_other_bundles(context)

    def objections(self, context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> Iterable[str]:
        is_longer = bundle_seconds_of(layout) > bundle_seconds_of(context.graph.as_written)
        return (
            objections_to_longer_bundles(context)
            if is_longer
            else super().objections(context, limits, layout)
        )


def flush_intervals_around(layout: Layout) -> tuple[FlushIntervals, ...]:
    """The intervals for a chart, longest first: the layout's own, and the usual ones that differ enough."""
    own = FlushIntervals(bundle_seconds_of(layout), layout.buffer_timeout_seconds)
    usual = (FlushIntervals(Layout.bundle_seconds, Layout.buffer_timeout_seconds), *_SHORTER)
    ratios = {each: each.bundle_seconds / own.bundle_seconds for each in usual}
    others = (each for each, ratio in ratios.items() if max(ratio, 1 / ratio) >= _LEAST_RATIO_IN_A_CHART)
    return tuple(sorted((own, *others), reverse=True))


def bundle_seconds_of(layout: Layout) -> float:
    """The bundle time that Flink goes by: it takes its default for any that is not above 0."""
    return layout.bundle_seconds if layout.bundle_seconds > 0 else Layout.bundle_seconds
