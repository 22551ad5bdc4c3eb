"""Puts an application between sockets, pilots it as a user's job, and measures it in a layout."""

import functools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from applications.application import Application, Lines
from bottleneck_rate import bottleneck_rate, rate_counting_stages
from counting import counted
from jax_model.analytical.model import AnalyticalModel
from jax_model.analytical.throughput import MOST_IN_FLIGHT
from jax_model.layout_batch import layout_batch_of
from jax_model.prediction import Prediction, Resource
from jax_model.training.corpus import Measurement
from jax_model.training.samples import sustained_throughput
from jax_model.workload import Host, Layout
from pyflink_panda.api import SESSION
from pyflink_panda.collect.driver import CountedStep, DriverResult, Phase, Schedule
from pyflink_panda.collect.jobs.query import between_sockets
from pyflink_panda.collect.running import run_under_load, with_results
from pyflink_panda.collect.sockets import listener
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.options import Options
from pyflink_panda.core.outcome import Outcome
from pyflink_panda.core.problem import Problem
from pyflink_panda.flink.capture.job import Captured, capture
from pyflink_panda.flink.jvm.transformations import configuration_of, replace_functions
from pyflink_panda.flink.runtime.envelope import DeferredCall
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.pipeline.measure import measure
from pyflink_panda.pipeline.prepare import with_options
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS
from pyflink_panda.solve.answers import Questions
from pyflink_panda.solve.planner import Planner
from pyflink_panda.solve.problem_building import build_problem
from to_the_end import lines_out
from turns import Turn

SLOTS = 8
_SETTLED = 1.1
# The least and the most seconds of a saturation, which ends between them as soon as it is steady.
BRIEFLY, UNTIL_STEADY = (6, 10), (6, 40)
_BUNDLES_IN_A_RUN = 3


class OfferedLoad(NamedTuple):
    """Saturation, and then for some `seconds` a `share` of the throughput that it showed, or a `rate`.

    The saturation lasts for some `saturation_seconds`, between the least and the most. A job that is measured
    beside others has a `turn`.
    """

    share: float = 0
    rate: float = 0
    seconds: float = 5
    saturation_seconds: tuple[float, float] = UNTIL_STEADY
    turn: Turn | None = None


@dataclass(frozen=True)
class PilotedApplication:
    """An application that is ready to deploy.

    `measure`, called once, gives its start-up time and what the driver saw. Or else `results` gives the lines
    that a layout makes of the first so many of each input.
    """

    captured: Captured
    context: PlanningContext
    host: Host
    measure: Callable[[Layout, Sequence[OfferedLoad]], tuple[float, list[DriverResult]]]
    results: Callable[[Layout, int], list[str]]

    def problem(self, rate: float | None = None, latency: float | None = None) -> Problem:
        context = replace(self.context, options=self.context.options._replace(rate=rate, latency=latency))
        return build_problem(context, limits_of(context), self.host)


def with_counters(captured: Captured, control: Path) -> Captured:
    functions = {}
    for operator_id, function in captured.functions.items():
        stage, node = (
            captured.graph.position(operator_id),
            captured.transformations.nodes[captured.nodes[operator_id]],
        )
        payloads = tuple(
            pickle.dumps(DeferredCall(counted, (payload, control, stage))) for payload in function.payloads
        )
        replace_functions(node, payloads, configuration_of(node))
        functions[operator_id] = replace(function, payloads=payloads)
    return replace(captured, functions=functions)


def schedule_for(
    application: Application, problem: Problem, layout: Layout, control: Path, loads: Sequence[OfferedLoad]
) -> Schedule:
    stages = problem.workload.stages
    batch = layout_batch_of(problem.workload, [layout], problem.hardware)
    seconds = (
        AnalyticalModel().predictions_for(batch)[0].demands[:, Resource.THREAD] / batch.placement.shares[0]
    )
    steps = {
        at: CountedStep(stages[at].inflow, float(seconds[at]))
        for at in rate_counting_stages(problem.workload)
    }
    lines, saturation, turn = (
        functools.partial(Lines, application),
        loads[0].saturation_seconds,
        loads[0].turn,
    )
    schedule = Schedule(
        warm_up=Phase(lines),
        phases=[
            Phase(lines, [share] if share else [], steps, rates=[rate] if rate else [])
            for share, rate, *_ in loads
        ],
        calls=[1] * len(stages),
        sinks=1,
        control=control,
        bundle_seconds=layout.bundle_seconds,
        warm_up_seconds=3,
        cores=os.sched_getaffinity(0),
        saturation_seconds=saturation if turn else long_enough(problem, layout, saturation),
        paced_seconds=max(load.seconds for load in loads),
        quiet_seconds=0.4 + 2 * layout.bundle_seconds,  # Nothing may be left in a bundle.
        drains_first=len(loads) > 1,
    )
    return replace(schedule, when_started=turn.wait_for_the_others, clock=turn.clock) if turn else schedule


def long_enough(problem: Problem, layout: Layout, seconds: tuple[float, float]) -> tuple[float, float]:
    """The seconds of a saturation, raised to hold a few large bundles, by up to three times the most.

    Such a bundle takes its records in at once, and then none while it writes their state back.
    """
    if layout.bundle_size <= Layout.bundle_size:
        return seconds
    prediction, stages = _predicted(problem, layout), problem.workload.stages
    at = prediction.bottleneck[1]
    records = min(layout.bundle_size, MOST_IN_FLIGHT) * layout.parallelism[at] / stages[at].inflow
    for_bundles = min(_BUNDLES_IN_A_RUN * records / prediction.throughput, _BUNDLES_IN_A_RUN * seconds[1])
    return max(seconds[0], for_bundles), max(seconds[1], for_bundles)


@contextmanager
def piloted(application: Application) -> Iterator[PilotedApplication]:
    """Puts an application between sockets, and pilots it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="panda-")))
        sink, *sources = (stack.enter_context(listener()) for _ in range(1 + len(application.inputs)))
        sink_port, *ports = (server.getsockname()[1] for server in (sink, *sources))
        captured = capture(between_sockets(lambda _, lines: [application.job(*lines)], ports, sink_port), {})
        texts = Lines(application).texts(range(SAMPLE_RECORDS))
        samples = {
            op.id: text.decode().splitlines() for op, text in zip(captured.graph.sources, texts, strict=True)
        }
        options = Options(slots=SLOTS, order=application.order, sample=samples)
        captured = with_options(SESSION, captured, options)
        profile, host = measure(captured, options, SESSION.terminal)
        context = PlanningContext(captured.graph, profile, options)

        @_keeping_the_environment()
        def measured(layout: Layout, loads: Sequence[OfferedLoad]) -> tuple[float, list[DriverResult]]:
            schedule = schedule_for(application, job.problem(), layout, folder / "control", loads)
            captured.configuration.set("heartbeat.timeout", "1 h")  # It may wait long for its turn.
            return run_under_load(with_counters(captured, schedule.control), layout, schedule, sources, sink)

        @_keeping_the_environment()
        def results(layout: Layout, records: int) -> list[str]:
            inputs = zip(sources, Lines(application).texts(range(records)), strict=True)
            return lines_out(captured, layout, list(inputs), sink)

        yield (job := PilotedApplication(captured, context, host, measured, results))


@contextmanager
def _keeping_the_environment() -> Iterator[None]:
    """Takes back the variables that a loopback worker sets. A child that inherits them may start no JVM.

    The guard would take `mock.patch.dict` for a change to a library, and keep the functions in this process.
    """
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def empty_cache() -> Iterator[None]:
    """Points the cache at an empty folder, so that the pilot runs as it does in a user's first run."""
    with tempfile.TemporaryDirectory(prefix="panda-") as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        yield


@functools.cache
def planned(problem: Problem) -> Outcome:
    with Planner() as planner:
        return planner.solve(Questions(problem))[problem]


def point_of(problem: Problem, layout: Layout, seen: DriverResult) -> Measurement:
    steps = [at if stage.python else None for at, stage in enumerate(problem.workload.stages)]
    return with_results(Measurement((), problem.hardware.for_slots(layout.slots), 0, (), 1, ()), seen, steps)


def throughput_of(problem: Problem, layout: Layout, seen: DriverResult) -> float:
    """The throughput that would last, from a driver's result."""
    point = point_of(problem, layout, seen)
    if point.unsteadiness > _SETTLED:
        rate = bottleneck_rate(problem.workload, _predicted(problem, layout), seen.saturated.step_rates)
        point = replace(point, throughput=rate or point.throughput)
    return sustained_throughput(problem.workload, layout, point)


def processes_of(problem: Problem, layout: Layout) -> int:
    """A layout's worker processes. A job with no Python counts as one, so that there is a ratio."""
    return max(_predicted(problem, layout).processes, 1)


def _predicted(problem: Problem, layout: Layout) -> Prediction:
    return AnalyticalModel().predict(problem.workload, [layout], problem.hardware)[0]
