"""The steps of `observe`: collect a window of metrics, analyze it, and store the observed costs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from jax_model.prediction import CostModel, Prediction
from jax_model.training.corpus import Deployment, Family, Measurement, append_to_corpus, is_steady
from jax_model.workload import Hardware, Layout
from pyflink_panda.cluster.task_managers import read_cluster
from pyflink_panda.core import units
from pyflink_panda.core.clock import Clock
from pyflink_panda.core.cluster import Cluster
from pyflink_panda.errors import TuningError
from pyflink_panda.live.learning import TOO_FEW_RECORDS, ObservedWorkload, as_deployed, observed_workload
from pyflink_panda.live.observation import Observation, observation_of
from pyflink_panda.live.running_job import RunningJob
from pyflink_panda.live.window import SnapshotWindow
from pyflink_panda.profile import observed_costs, uncertainty

_EXTRA_WAIT_SECONDS = 120


@dataclass(frozen=True)
class WindowAnalysis:
    """What one window of a job's metrics shows.

    `halves` are the observations of the window's two halves. `as_planned` is predicted from the costs that
    the job was planned with, and `corrected` from the `observed` workload.
    """

    observation: Observation
    halves: tuple[Observation, ...]
    cluster: Cluster
    hardware: Hardware
    observed: ObservedWorkload
    as_planned: Prediction
    corrected: Prediction


def filled_window(
    job: RunningJob, seconds: float, clock: Clock, on_progress: Callable[[float], None]
) -> SnapshotWindow:
    """Takes snapshots until they span `seconds`. The window starts again if the job restarts."""
    window, deadline = SnapshotWindow(seconds), clock.now() + 2 * seconds + _EXTRA_WAIT_SECONDS
    while clock.now() < deadline:
        window.add(job.snapshot(clock))
        if window.is_full:
            return window
        on_progress(window.covered_seconds)
        clock.sleep(window.pause_seconds)
    raise TuningError(f"{job.name} did not run for {units.duration(seconds)} without a restart")


def analyze_window(job: RunningJob, window: SnapshotWindow, model: CostModel) -> WindowAnalysis:
    """Fits the job's workload to a full window, and predicts with the planned and the fitted costs."""
    manifest = job.manifest
    whole, *halves = (observation_of(manifest, each) for each in window.whole_and_halves())
    workload, layout = as_deployed(manifest, whole)
    cluster = _cluster_of(job, layout)
    hardware = cluster.pool(manifest.speed)
    observed = observed_workload(manifest, whole, hardware, model)
    as_planned, corrected = (
        model.predict(each, [layout], hardware)[0] for each in (workload, observed.workload)
    )
    return WindowAnalysis(whole, tuple(halves), cluster, hardware, observed, as_planned, corrected)


def store_observation(job: RunningJob, analysis: WindowAnalysis) -> Iterator[str]:
    """Stores the observed costs and a training measurement, and yields a message for each."""
    if not analysis.observed.costs:
        yield f"nothing is stored: the job showed no new cost, or had {TOO_FEW_RECORDS}"
        return
    path = observed_costs.store(
        job.manifest.key, analysis.observed.costs, analysis.observation.is_nearly_idle
    )
    yield f"the job's next plan on this machine will use {path}"
    deployment = _measurement(job, analysis)
    if deployment and is_steady(deployment.points[0]):
        append_to_corpus(corpus := path.with_name("measurements.jsonl"), deployment)
        yield f"added a measurement for `train --fine-tune` to {corpus}"
    elif deployment:
        yield "the job's rate was too unsteady for `train --fine-tune`; a longer --window may help"


def _cluster_of(job: RunningJob, layout: Layout) -> Cluster:
    """The job's cluster, with the job's own slots counted as free."""
    cluster = read_cluster(job.endpoint).without_a_job_of(layout.slots)
    if not cluster.free_slots:
        raise TuningError("the cluster has no task manager")
    return cluster


def _measurement(job: RunningJob, analysis: WindowAnalysis) -> Deployment | None:
    """The window as a measurement to train on, or None.

    The job must be saturated and every function's cost known, or the neural network would blame the engine.
    """
    manifest, observed, rates = (
        job.manifest,
        analysis.observed,
        [half.source_rate for half in analysis.halves],
    )
    known = zip(manifest.workload.stages, manifest.entries, strict=True)
    has_unknowns = any(stage.python and entry.doubt == uncertainty.UNKNOWN for stage, entry in known)
    if has_unknowns or not (analysis.observation.is_saturated and observed.rate and min(rates)):
        return None
    stages = zip(observed.workload.stages, manifest.workload.stages, strict=True)
    as_piloted = tuple(replace(seen, cost=planned.cost) for seen, planned in stages)
    host = analysis.hardware.for_slots(observed.layout.slots)
    return Deployment(
        format=1,
        query=int.from_bytes(manifest.key.encode(), "big") % 2**48,
        flink_version=job.flink_version,
        emulated=False,
        workload=replace(observed.workload, stages=as_piloted),
        layout=observed.layout,
        startup_seconds=0,
        points=(Measurement((), host, observed.rate, (), max(rates) / min(rates), ()),),
        family=Family.OBSERVED,
        task_managers=len(analysis.cluster.task_managers),
    )
