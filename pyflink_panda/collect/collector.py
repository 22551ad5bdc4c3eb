"""Deploys training queries one after another, and appends what it measures to a corpus."""

import itertools
import multiprocessing
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from jax_model.corpus import Deployment, Point, append_to_corpus, read_corpus
from jax_model.workload import Cost
from pyflink_panda.cluster.local import local_host
from pyflink_panda.collect.driver import Setting, drive, line, listener
from pyflink_panda.collect.load import Effort
from pyflink_panda.collect.queries import random_efforts, random_layout, random_query
from pyflink_panda.flink.apply import applied
from pyflink_panda.flink.capture import capture
from pyflink_panda.flink.generation import java_environment
from pyflink_panda.flink.jobs import running
from pyflink_panda.flink.pilot import run_pilot
from pyflink_panda.flink.training_jobs import build_job
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.profile.workload import workload_of
from pyflink_panda.samples.files import SAMPLE_RECORDS
from pyflink_panda.workers.report import Assignment
from pyflink_panda.workers.stopwatch import GilProbe, Stopwatch

_SETTINGS = 2
_LONGEST_DEPLOYMENT_SECONDS = 240
_TIMING_SECONDS = 0.06


def collect(corpus: Path, queries: range) -> Iterator[tuple[int, Exception | None]]:
    """Measures the queries that the corpus lacks. Yields each, with its error if it failed."""
    done = {deployment.query for deployment in read_corpus(corpus)} if corpus.exists() else set()
    for query in itertools.filterfalse(done.__contains__, queries):
        try:
            append_to_corpus(corpus, measure(query))
        except Exception as error:  # One failed deployment must not end hours of measuring.
            yield query, error
        else:
            yield query, None


def measure(seed: int) -> Deployment:
    rng = random.Random(seed)
    query = random_query(rng)
    with ExitStack() as stack:
        board = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="panda-"))) / "board"
        sink, *sources = (stack.enter_context(listener()) for _ in range(1 + query.sources))
        ports = [server.getsockname()[1] for server in sources]
        captured = capture(build_job(query, board, ports, sink.getsockname()[1]), {})
        graph = captured.graph
        stage_of = {int(op.name): at for at, op in enumerate(graph.operators) if op.name.isdigit()}
        step_of = {stage: step for step, stage in stage_of.items()}

        sample = [
            line(query, 0, *pair, 0) for pair in itertools.islice(query.keyed_serials(), SAMPLE_RECORDS)
        ]
        assignments = [Assignment(operator_id, 1.0, may_act=True) for operator_id in captured.functions]
        reports = run_pilot(
            replace(captured, samples={source.id: sample for source in graph.sources}), assignments
        )
        workload = workload_of(graph, assemble(graph, reports))

        layout = random_layout(rng, graph, workload)
        widths = [layout.parallelism[stage_of[step]] for step in range(len(query.steps))]
        settings = [
            Setting(random_efforts(rng, query, widths), rng.uniform(0.1, 0.8)) for _ in range(_SETTINGS)
        ]
        costs = [[_timed(effort) for effort in setting.efforts] for setting in settings]

        pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(1))
        driving = pool.apply_async(drive, (query, settings, board, sources, sink))
        generated = stack.enter_context(applied(captured, layout))
        submitted = time.monotonic()
        stack.enter_context(running(java_environment(captured.environment), generated.stream_graph))
        started, seen = driving.get(_LONGEST_DEPLOYMENT_SECONDS)

    stages = range(len(graph.operators))
    points = tuple(
        Point(
            added_costs=tuple(added[step_of[at]] if at in step_of else Cost() for at in stages),
            host=local_host(each.speed),
            throughput=each.throughput,
            stage_rates=tuple(each.step_rates[step_of[at]] if at in step_of else None for at in stages),
            unsteadiness=each.unsteadiness,
            paced=each.paced,
        )
        for added, each in zip(costs, seen, strict=True)
    )
    return Deployment(1, seed, version("apache-flink"), False, workload, layout, started - submitted, points)


def _timed(effort: Effort) -> Cost:
    """What the pilot's own instrument reads for this effort."""
    if not any(effort):
        return Cost()
    watch, gil = Stopwatch(), GilProbe()
    while watch.elapsed_seconds < _TIMING_SECONDS * min(sum(effort) / 200e-6, 1) or watch.calls < 5:
        with watch.timing(gil):
            effort.spend()
    gil.stop()
    return Cost(
        *(total / watch.calls for total in (watch.wall_seconds, watch.cpu_seconds, watch.gil_seconds))
    )
