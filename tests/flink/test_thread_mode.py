"""Jobs in PyFlink's thread mode are planned, and thread mode is measured for a job that would gain by it."""

import itertools
import re
from pathlib import Path

import pytest
from harness import environment, from_flink, numbers, planned, planned_threads, python, written
from layouts import limits_for, ways_in_order
from pyflink.common import Types
from sql import rows_in

from pyflink_panda.flink.capture.job import capture
from pyflink_panda.guard.limits import Pin, Tie

JOB = Path(__file__).with_name("thread_mode_job.py")


def tuned(job, mode, folder, *flags):
    saving = ("--panda-save", folder / "plan.json", "--panda-on-error", "fail")
    return python(JOB, job, mode, folder, "--auto-parallelism", *saving, *flags).stderr


def by_key(lines):
    return sorted(map(eval, lines), key=lambda result: result[0])


@from_flink(1, 19)  # Before, the pilot takes milliseconds for a new key, which thread mode does not.
def test_waiting_functions_get_subtasks_and_keep_their_results(tmp_path):
    said = tuned("waiting", "thread", tmp_path)
    widths = planned(tmp_path / "plan.json")
    assert "thread mode, with one GIL" in said
    assert min(widths["look up"], widths["count"]) > 1
    assert set(planned_threads(tmp_path / "plan.json").values()) == {1}
    assert written(tmp_path / "plain") == [str(3 * number) for number in range(3000)]
    counts = [(key, 1 + number // 64, number) for key in range(64) for number in range(key, 3000, 64)]
    assert by_key(written(tmp_path / "keyed")) == counts
    assert sorted(map(int, written(tmp_path / "windows"))) == sorted(
        n for _, seen, n in counts if seen % 5 == 0
    )


@pytest.mark.long
def test_udfs_are_measured_and_keep_their_order(tmp_path):
    tuned("tables", "thread", tmp_path)
    assert planned(tmp_path / "plan.json")["look_up"] > 1
    expected = itertools.chain.from_iterable((3 * number, -3 * number) for number in range(3000))
    assert [int(each) for (each,) in rows_in(tmp_path / "copies")] == list(expected)


def test_fused_functions_stay_together_and_one_that_hashes_text_stays_single():
    env = environment({"python.execution-mode": "thread"})
    parsed = numbers(env, 10).map(str).name("text").map(lambda text: hash(text)).name("hashes")
    numbers(env, 10).map(abs, Types.LONG()).name("plain").print()
    parsed.print()
    captured = capture(env, {})
    graph, limits = captured.graph, limits_for(captured)
    held = {(type(each), graph[each.operator].name) for each in limits if "thread mode" in each.reason}
    assert {(Pin, "hashes"), (Tie, "hashes")} <= held
    assert (Pin, "plain") not in held
    assert "threads" not in ways_in_order(graph, limits, "plain")


@pytest.mark.long
def test_a_dry_run_measures_thread_mode_and_lets_no_write_through(tmp_path):
    said = tuned("many_keys", "process", tmp_path, "--panda-dry-run")
    assert re.search(r"In thread mode the job ran at [\d,]+ records/s", said)
    assert 'config.set_string("python.execution-mode", "thread")' in said
    assert [each.name for each in tmp_path.iterdir()] == ["plan.json"]


@pytest.mark.long
def test_the_write_that_was_stopped_does_happen_in_the_job(tmp_path):
    python(JOB, "writes_rarely", "thread", tmp_path)
    assert (tmp_path / "leaked").exists()
