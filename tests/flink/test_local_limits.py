"""A plan makes no local job fail or slower: its own memory, a misleading sample, a declined job."""

import json
import time

import pytest
import user_code
from harness import environment, numbers, planned, saved_job, write, written
from pyflink.common import Types

from pyflink_panda import auto_parallelism
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.runtime.mini_cluster import NETWORK_MEMORY

pytestmark = pytest.mark.usefixtures("quick_solver")

WAITING = {"first.wait": "50ms", "first.threads": 1, "second.wait": "50ms"}
HINTED = {"pilot": "off", "hint": WAITING, "rate": "1M", "order": "any"}


def shuffling(settings, folder):
    env = environment(settings)
    first = numbers(env, 200).map(abs, Types.LONG()).name("first")
    write(first.key_by(lambda n: n, Types.LONG()).map(abs, Types.LONG()).name("second"), folder)
    return env


def with_buffers(count):
    return {NETWORK_MEMORY[1]: f"{32 * count}kb"}


def dry_run(env, **options):
    with pytest.raises(SystemExit) as end, auto_parallelism(dry_run=True, on_error="fail", **options):
        env.execute()
    assert end.value.code == 0


def test_a_plan_fits_the_jobs_own_network_memory_and_a_saved_one_that_does_not_is_refused(tmp_path):
    plan = tmp_path / "plan.json"
    with auto_parallelism(**HINTED, slots=8, save=plan, on_error="fail"):
        shuffling(with_buffers(32), tmp_path / "out").execute()
    assert sorted(map(int, written(tmp_path / "out"))) == list(range(200))
    assert 1 < saved_job(plan)["slots"] < 8

    plan = tmp_path / "wide.json"
    dry_run(shuffling({}, tmp_path / "never"), **HINTED, slots=8, save=plan)
    assert saved_job(plan)["slots"] == 8
    refusal = (
        r"needs \d+ network buffers, and the job sets aside 32; raise or remove taskmanager.memory.network"
    )
    with pytest.raises(RuntimeError, match=refusal), auto_parallelism(apply=plan, order="any"):
        shuffling(with_buffers(32), tmp_path / "never").execute()
    assert not (tmp_path / "never").exists()


@pytest.mark.long
@pytest.mark.parametrize("mode", ["streaming", "batch"])
def test_the_buffers_that_a_saved_plan_is_said_to_need_are_enough_for_flink(tmp_path, mode):
    plan, settings = tmp_path / "plan.json", {"execution.runtime-mode": mode}
    dry_run(shuffling(settings, tmp_path), **HINTED, slots=4, save=plan)
    with pytest.raises(RuntimeError) as refused, auto_parallelism(apply=plan, order="any"):
        shuffling(settings | with_buffers(8), tmp_path).execute()
    needed = next(int(word) for word in str(refused.value).split() if word.isdigit())
    with auto_parallelism(apply=plan, order="any"):
        shuffling(settings | with_buffers(needed), tmp_path / "out").execute()
    assert sorted(map(int, written(tmp_path / "out"))) == list(range(200))


@pytest.mark.parametrize(
    ("settings", "most_slots"),
    [
        ({"execution.runtime-mode": "batch"}, 2),
        ({"state.backend.type": "rocksdb"}, 2),
        ({"execution.runtime-mode": "batch", "taskmanager.numberOfTaskSlots": "8"}, None),
        ({}, None),
    ],
)
def test_fixed_managed_memory_limits_the_slots_of_a_job_that_sorts_or_holds_state_in_it(
    tmp_path, settings, most_slots
):
    env = shuffling({"taskmanager.memory.managed.size": "256mb"} | settings, tmp_path)
    assert capture(env, {}).graph.local_memory.most_slots == most_slots


def test_a_saved_plan_that_would_spread_managed_memory_too_thin_is_refused(tmp_path):
    plan, batch = tmp_path / "plan.json", {"execution.runtime-mode": "batch"}
    dry_run(shuffling(batch, tmp_path), **HINTED, slots=8, save=plan)
    refusal = "takes 8 slots, and taskmanager.memory.managed.size is enough for 1; raise or remove"
    with pytest.raises(RuntimeError, match=refusal), auto_parallelism(apply=plan, order="any"):
        shuffling(batch | {"taskmanager.memory.managed.size": "4mb"}, tmp_path).execute()


def test_the_first_records_narrow_nothing_but_the_whole_input_does(tmp_path):
    def late(n):
        time.sleep(0.008 if n >= 2000 else 0)
        return n

    def widths(records):
        env = environment().set_parallelism(4)
        stream = numbers(env, records)
        stream.map(late).name("late")
        stream.key_by(lambda n: n // 2000).map(late).name("sorted")
        dry_run(env, rate=10, save=tmp_path / "plan.json")
        return [planned(tmp_path / "plan.json")[name] for name in ("late", "sorted")]

    assert (widths(10_000), widths(150)) == ([4, 4], [1, 1])


def test_a_job_that_is_declined_does_not_start_under_fail_or_with_a_saved_plan(tmp_path):
    settings, cause = {"scheduler-mode": "reactive"}, "reactive mode"
    (tmp_path / "plan.json").write_text(json.dumps({"format": 1, "jobs": []}))
    for options in ({"on_error": "fail"}, {"apply": tmp_path / "plan.json"}):
        env = environment(settings)
        write(numbers(env, 200).map(user_code.wait), tmp_path / "out")
        with pytest.raises(RuntimeError, match=f"{cause}.*--panda-on-error run"), auto_parallelism(**options):
            env.execute()
    assert not (tmp_path / "out").exists()


def test_by_default_a_job_that_is_declined_runs_as_written(tmp_path, capsys):
    env = environment({"pipeline.jobvertex-parallelism-overrides": "a:1"})
    write(numbers(env, 3), tmp_path)
    with auto_parallelism():
        env.execute()
    assert written(tmp_path) == ["0", "1", "2"]
    assert "the job is left as written: pipeline.jobvertex" in capsys.readouterr().err
