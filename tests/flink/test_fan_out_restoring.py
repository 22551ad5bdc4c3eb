"""An ordered fan-out keeps a keyed, order-sensitive result exact through savepoints and failures."""

import re

import fanning
import pytest
import standalone
from fan_out_jobs import add_numbers, numbers_from_files, running
from harness import (
    RESTORE_PATH,
    environment,
    file_sink,
    stopped_with_a_savepoint,
    wait_until,
    widest_vertex,
    written,
)
from pyflink.common import Types
from restoring_jobs import started

from pyflink_panda.flink.apply.max_parallelism import with_records
from pyflink_panda.flink.capture.job import capture

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]
CHECKPOINTED = {"execution.checkpointing.interval": "200 ms", "python.fn-execution.bundle.size": "20"}
ON_A_CLUSTER = """
import os, sys, time
from dataclasses import replace
import cloudpickle, fanning
from fan_out_jobs import fanned_out, numbers_from_files
from harness import file_sink
from pyflink.common import Types
from pyflink.datastream import StreamExecutionEnvironment
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.jvm.generation import java_environment

(folder,) = sys.argv[1:]
cloudpickle.register_pickle_by_value(fanning)

def look_up(number):
    time.sleep(0.002 * (number % 5))
    return number

def score(number):
    time.sleep(0.002)
    if number == 1500 and not os.path.exists(f"{folder}/killed"):
        with open(f"{folder}/stuck.new", "w") as file:
            file.write(str(os.getpid()))
        os.rename(f"{folder}/stuck.new", f"{folder}/stuck")
        while not os.path.exists(f"{folder}/killed"):
            time.sleep(0.1)
    return fanning.uneven(number)

env = StreamExecutionEnvironment.get_execution_environment().enable_checkpointing(300)
scores = numbers_from_files(env, f"{folder}/in").map(look_up).map(score).key_by(fanning.key_of)
scores.process(fanning.Digest(), Types.STRING()).sink_to(file_sink(f"{folder}/out"))
captured = capture(env, {})
(waiting,) = (at for at, op in enumerate(captured.graph.operators) if op.name == "look_up")
layout = replace(fanned_out(captured.graph, score=3), bundle_size=200).with_threads({waiting: 8})
with applied(captured, layout) as generated:
    print("JobID", java_environment(env).executeAsync(generated.stream_graph).getJobID().toHexString())
"""


def digesting(folder, settings, first, max_parallelism=None):
    env = environment(CHECKPOINTED | settings)
    stream = (
        numbers_from_files(env, folder / "in", max_parallelism)
        .map(first)
        .name("first")
        .map(fanning.uneven)
        .name("second")
    )
    stream.key_by(fanning.key_of).process(fanning.Digest(), Types.STRING()).sink_to(file_sink(folder / "out"))
    return env


def by_number(folder):
    return sorted(written(folder / "out"), key=lambda line: int(line.split()[0]))


def wait_for_lines(job, folder, count):
    result = job.getJobExecutionResult()
    wait_until(lambda: (result.isDone() and result.get()) or len(written(folder / "out")) >= count)


@pytest.mark.parametrize("max_parallelism", [None, 1])  # Of the source, and so of its chain as written.
def test_savepoints_restore_in_both_directions_and_between_plans(tmp_path, max_parallelism):
    """All but the last are taken while records are still on their way."""
    plans = [{}, {"first": 2, "second": 2}, {"first": 3, "second": 2}, {"second": 3}, {}]
    add_numbers(tmp_path / "in", range(count := 1500))
    restore, lines = {}, 0
    for turn, plan in enumerate(plans, start=1):
        env = digesting(tmp_path, restore, fanning.slow_until(tmp_path / "hurry"), max_parallelism)
        # Should a savepoint ever dictate its layout, no function may get its subtasks without the fan-out.
        recorded = {op.recorded.parallelism for op in with_records(capture(env, {})).graph.operators}
        assert recorded <= {1, None}
        if turn == len(plans):
            (tmp_path / "hurry").touch()
        with running(env, **plan) if plan else started(env) as job:
            wait_for_lines(job, tmp_path, count if turn == len(plans) else min(lines + 1, count))
            assert widest_vertex(job) == max(plan.values(), default=1)
            restore = {RESTORE_PATH: stopped_with_a_savepoint(job, tmp_path)}
        lines = len(written(tmp_path / "out"))
        assert by_number(tmp_path) == fanning.digests(range(lines)), plan
    assert lines == count


@pytest.mark.parametrize("mode", ["EXACTLY_ONCE", "AT_LEAST_ONCE"])
def test_a_failover_repeats_and_loses_nothing(tmp_path, mode):
    """As written, every task has one input channel, so even at-least-once checkpoints repeat nothing."""
    restarts = {"restart-strategy.type": "fixed-delay", "restart-strategy.fixed-delay.attempts": "2"}
    settings = restarts | {"execution.checkpointing.mode": mode, "restart-strategy.fixed-delay.delay": "0 s"}
    add_numbers(tmp_path / "in", range(count := 2000))
    env = digesting(tmp_path, settings, fanning.failing_once_at((700, 1400), tmp_path))
    with running(env, first=3, second=3) as job:
        wait_for_lines(job, tmp_path, count)
    assert len(list(tmp_path.glob("failed-*"))) == 2
    assert by_number(tmp_path) == fanning.digests(range(count))


def test_threads_and_a_fan_out_stay_exact_when_a_task_manager_is_killed_in_mid_bundle(tmp_path):
    add_numbers(tmp_path / "in", range(count := 3000))
    (tmp_path / "job.py").write_text(ON_A_CLUSTER)
    (tmp_path / "cluster").mkdir()
    settings = {
        "heartbeat.interval": "1 s",
        "heartbeat.timeout": "30 s",
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": 100,
        "state.checkpoints.dir": (tmp_path / "checkpoints").as_uri(),
    }
    with standalone.session_cluster(tmp_path / "cluster", 2, settings) as cluster, cluster.supervised():
        printed = cluster.flink("run", "-d", "-py", tmp_path / "job.py", tmp_path, with_the_tests=True)
        job = re.search(r"JobID (\w+)", printed)[1]
        wait_until((tmp_path / "stuck").exists, seconds=300)
        assert max(cluster.widths(job)) == 3
        cluster.kill_the_task_manager_of(int((tmp_path / "stuck").read_text()))
        (tmp_path / "killed").touch()
        wait_until(lambda: len(written(tmp_path / "out")) >= count, seconds=400)
        assert cluster.get(f"/jobs/{job}/checkpoints")["counts"]["restored"] >= 1
    assert by_number(tmp_path) == fanning.digests(range(count))
