"""Savepoints of chains whose max parallelism is not the default, from and to the job without PANDA."""

import json
from pathlib import Path

import pytest
from harness import (
    file_sink,
    from_flink,
    numbers,
    stopped_with_a_savepoint,
    vertices_of,
    wait_until,
    widest_vertex,
)
from layouts import laid_out, limits_for, most_subtasks
from pyflink.common import Types
from pyflink.version import __version__ as flink_version
from restoring_jobs import (
    BRANCHES,
    COUNTING,
    RELEASED,
    Note,
    chained_job,
    noted,
    restoring,
    started,
    ticks,
    wait_for_more,
)
from stages import with_options

from pyflink_panda import auto_parallelism
from pyflink_panda.core.options import Options
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.jvm.java import flink_class
from pyflink_panda.guard.limits import breaks

OF_THE_RELEASE = Path(__file__).parent / "savepoints" / f"flink-{flink_version[0]}"
COUNTED_BY_THE_RELEASE = {"1": 25, "2": 19}[flink_version[0]]


def prepared(env):
    return with_options(capture(env, {}), Options())


def most_in(env):
    return most_subtasks(prepared(env), order="any")


def plan_file(env, folder, **widths):
    operators = [
        {"id": op.id, "name": op.name, "parallelism": widths.get(op.name, op.parallelism)}
        for op in capture(env, {}).graph.shown
    ]
    (folder / "plan.json").write_text(json.dumps({"format": 1, "jobs": [{"operators": operators}]}))
    return folder / "plan.json"


def carried_on(job, folder, first_count=1):
    """The job's savepoint, once each branch has gone on from where it was."""
    wait_for_more(job, folder, BRANCHES)
    savepoint = stopped_with_a_savepoint(job, folder)
    for branch in COUNTING:
        counts = noted(folder, branch)
        assert counts == list(range(first_count, first_count + len(counts))), branch
    return savepoint


def saved_while_running(job, folder):
    canonical = flink_class("core.execution.SavepointFormatType").CANONICAL
    return job.triggerSavepoint(str(folder), canonical).get()


def test_a_savepoint_goes_through_two_plans_and_back(tmp_path):
    """Each function leaves its chain, or joins one. `window` and `inherited filter` outgrow their heads'."""
    savepoint = None
    for widths in ({}, dict.fromkeys(BRANCHES, 2), {"window": 3, "inherited filter": 5, "stated": 3}, {}):
        with started(chained_job(tmp_path, savepoint), **widths) as job:
            savepoint = carried_on(job, tmp_path)


@pytest.mark.parametrize(
    ("widths", "is_refused"),
    [
        pytest.param({}, False, marks=pytest.mark.long, id="no change"),
        pytest.param({"inherited count": 5}, True, id="a plan that is refused"),
    ],
)
@from_flink(1, 19)  # As did that release.
def test_a_savepoint_that_commit_dc652d0_tuned_restores_as_written(widths, is_refused, tmp_path, capsys):
    env = chained_job(tmp_path, OF_THE_RELEASE)
    with auto_parallelism(apply=plan_file(env, tmp_path, **widths), on_error="run"), started(env) as job:
        carried_on(job, tmp_path, first_count=COUNTED_BY_THE_RELEASE + 1)
    said = capsys.readouterr().err
    assert "another max parallelism for stated sink" in said
    assert ("tuning failed" in said, "savepoints record its max parallelism as 4" in said) == (
        is_refused,
    ) * 2


@pytest.mark.long
def test_that_savepoint_restores_under_the_plan_that_wrote_it_and_then_under_another(tmp_path):
    savepoint = OF_THE_RELEASE
    for widths in (RELEASED, {"window": 3, "inherited filter": 5}):
        with started(chained_job(tmp_path, savepoint), **widths) as job:
            savepoint = carried_on(job, tmp_path, first_count=COUNTED_BY_THE_RELEASE + 1)


@pytest.mark.long
def test_flink_alone_refuses_that_savepoint(tmp_path):
    env = chained_job(tmp_path, OF_THE_RELEASE)
    with pytest.raises(Exception, match="Max parallelism mismatch"), started(env) as job:
        carried_on(job, tmp_path)


@pytest.mark.long
def test_a_function_behind_a_collection_widens_between_savepoints(tmp_path):
    """Small buffers hold the source back, so it has not ended when a savepoint is taken."""
    savepoint = None
    for widths in ({}, {"note": 2}, {}):
        env = restoring(savepoint, {"taskmanager.memory.segment-size": "4 kb"})
        records = env.from_collection(["1" * 2000] * 3000, Types.STRING())
        records.map(Note(tmp_path / "notes", pause_seconds=0.05)).name("note").filter(lambda _: False).print()
        assert most_in(env)["note"] > 2
        with started(env, **widths) as job:
            wait_for_more(job, tmp_path, ["notes"])
            assert widest_vertex(job) == widths.get("note", 1)
            savepoint = saved_while_running(job, tmp_path)


def test_only_what_savepoints_need_is_held_to_their_max_parallelism(tmp_path):
    most = most_in(chained_job(tmp_path, OF_THE_RELEASE))
    assert (most["inherited count"], most["inherited filter"], most["window"]) == (4, 85, 85)


@pytest.mark.parametrize(("max_parallelism", "most"), [(2, 2), (128, 85)])
def test_a_sink_with_state_stays_within_the_max_parallelism_of_its_chain(max_parallelism, most, tmp_path):
    env = restoring(None)
    head = ticks(env).rebalance().map(str, Types.STRING()).set_max_parallelism(max_parallelism)
    head.sink_to(file_sink(tmp_path)).name("files")
    captured = with_options(capture(env, {}), Options(hint={"files": {"wait": 0.01}}))
    assert most_subtasks(captured, sinks_in_order=False)["files"] == most


@pytest.mark.parametrize(("is_outlasted", "most"), [(True, 1), (False, 85)])
def test_what_finishes_before_the_job_keeps_its_place_in_savepoints(is_outlasted, most):
    env = restoring(None)
    numbers(env, 5).map(abs).print()
    (ticks(env) if is_outlasted else numbers(env, 5)).map(str).print()
    assert most_in(env)["abs"] == most


@pytest.mark.long
def test_functions_that_have_finished_in_the_savepoint_are_not_parted(tmp_path):
    def job_from(savepoint):
        env = restoring(savepoint, {"execution.checkpointing.interval": "200 ms"})
        env.from_collection([1]).rebalance().map(abs).map(repr).print()
        ticks(env).map(Note(tmp_path / "notes")).name("note").filter(lambda _: False).name("none").print()
        return env

    def may_widen(name):
        layout = laid_out(captured.graph, "parallelism", **{name: 2})
        return not any(breaks(captured.graph, layout, limit) for limit in limits_for(captured, order="any"))

    with started(job_from(None)) as job:
        wait_until(
            lambda: [each.getAggregateState().name() for each in vertices_of(job)].count("FINISHED") == 2
        )
        savepoint = saved_while_running(job, tmp_path)
    captured = prepared(job_from(savepoint))
    assert (may_widen("abs"), may_widen("note")) == (False, True)
    with pytest.raises(Exception, match="finished"), started(job_from(savepoint), abs=2) as job:
        wait_for_more(job, tmp_path, ["notes"])


def test_a_savepoint_that_cannot_be_read_holds_a_job_that_states_no_max_parallelism(tmp_path):
    def job(settings=None):
        env = restoring(tmp_path / "elsewhere", settings)
        ticks(env).map(abs).print()
        return env

    assert (most_in(job())["abs"], most_in(job({"pipeline.max-parallelism": "12"}))["abs"]) == (1, 12)
    with (
        pytest.raises(TuningError, match="cannot be read from here"),
        auto_parallelism(apply=plan_file(job(), tmp_path, abs=2), on_error="fail"),
    ):
        job().execute()
