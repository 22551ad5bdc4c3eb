import functools
import io
import json
from dataclasses import replace

import pytest
from graphs import context, discard, function, keyed, line, planned, report, sink, source, unaligned
from outputs import new_session, print_plan, save_plan

from jax_model.prediction import Estimate
from pyflink_panda.core import units
from pyflink_panda.core.traits import Traits
from pyflink_panda.explain.summary import summary
from pyflink_panda.explain.terminal import Terminal
from pyflink_panda.pipeline.measure import pilot_progress
from pyflink_panda.pipeline.outputs.table import publish
from pyflink_panda.worker.report import Assignment

WAITING = report("enrich", 0.02, cpu=1e-5)
ONE_THREAD = {"threads": 1}


@functools.cache
def on_two_slots(**goal):
    graph = line(source(), function("enrich", hints=ONE_THREAD), discard())
    return planned(context(graph, WAITING, slots=2, **goal))


def printed(plan, capsys):
    print_plan("orders", plan)
    out, err = capsys.readouterr()
    assert out == ""
    return [" ".join(text.split()) for text in err.splitlines()]


def test_the_printed_plan(capsys):
    helper = function("text", serves="enrich")
    graph = line(source(), function("enrich", hints=ONE_THREAD), helper, discard())
    plan = planned(context(graph, WAITING, slots=8))
    assert printed(plan, capsys) == [
        "PANDA: plan for orders",
        "id operator parallelism load reason",
        "source source 1 0% a source with an unknown number of splits stays as written",
        "enrich enrich 1 -> 8 70% waits 20 ms a record",
        "sink sink 1 0% a sink stays as written",
        "",
        "Slots 8 (as written: 1)",
        "Workers threads of the script's process",
        f"Throughput at most {units.rate(plan.forecast.throughput.value)} "
        f"(as written: {units.rate(plan.forecast.throughput_as_written)})",
        f"Latency {units.duration(plan.forecast.latency.value)} (95th percentile) "
        f"at {units.rate(plan.forecast.rate)}",
        f"Extrapolated to {'; '.join(plan.forecast.extrapolations)}",
        "Bottleneck the 8 subtasks of enrich, at the limit of 8 slots",
    ]
    assert plan.forecast.extrapolations[0] == "4 cores (measured: up to 2 cores)"
    assert (plan.forecast.throughput.value, plan.forecast.throughput_as_written) == pytest.approx(
        (400, 50), rel=0.02
    )


@pytest.mark.parametrize(
    ("hints", "proviso"), [({}, ""), ({"wait": 0.02}, ", if the costs that were not measured are right")]
)
def test_the_intervals_are_printed_and_saved(capsys, tmp_path, hints, proviso):
    plan = planned(context(line(source(), function("enrich", hints=hints), sink()), WAITING))
    figures = {
        "throughput": Estimate(1000, 1.25),
        "latency": Estimate(0.3, 2),
        "extrapolations": ("9 cores",),
    }
    plan = replace(plan, forecast=replace(plan.forecast, **figures))
    assert f"90% likely 800 to 1,250 records/s, and 150 ms to 600 ms{proviso}" in printed(plan, capsys)
    save_plan(tmp_path / "plan.json", None, plan)
    predicted = json.loads((tmp_path / "plan.json").read_text())["jobs"][0]["predicted"]
    assert (predicted["throughput_interval"], predicted["latency_p95_ms_interval"]) == (
        [800, 1250],
        [150, 600],
    )
    assert predicted["extrapolated"] == ["9 cores"]


def test_a_name_stays_text(capsys):
    hostile = replace(function("enrich"), name="[red]:smile:\x1b[2J\n")
    text = "\n".join(printed(planned(context(line(source(), hostile, sink()), WAITING)), capsys))
    assert r"[red]:smile:\x1b[2J\n" in text
    assert "\x1b" not in text


def test_a_missed_rate_names_its_limit():
    plan = on_two_slots(rate=5000)
    assert not plan.goal_met
    assert "5,000 records/s is out of reach" in plan.notes[0].lines[0]
    assert "at the limit of 2 slots" in plan.notes[0].lines[0]


@pytest.mark.parametrize(
    ("goal", "shown"),
    [
        ({}, None),
        ({"rate": 5000}, "5,000 records/s: out of reach"),
        ({"rate": 50, "latency": 0.3}, "50 records/s within 300 ms: predicted to be met"),
    ],
)
def test_the_plan_states_its_goal(goal, shown):
    plan = on_two_slots(**goal)
    assert dict(summary(plan)).get("Goal") == shown


def test_a_goal_that_only_the_interval_misses_is_called_likely():
    plan = on_two_slots(rate=50, latency=0.3)
    unsure = replace(plan, outcome=replace(plan.outcome, latency=Estimate(0.25, 1.5), goal_met=False))
    assert dict(summary(unsure))["Goal"].endswith("300 ms: likely, but not over the whole 90% interval")


def test_slots_that_cannot_be_kept_to_are_a_missed_goal():
    pinned = function("enrich", parallelism=8, pinned_by_user=True)
    plan = planned(context(line(source(), pinned, sink()), WAITING, slots=2))
    assert (plan.goal_met, dict(summary(plan))["Goal"]) == (False, "on 2 slots: out of reach")


def test_a_batch_job_is_not_said_to_meet_a_latency():
    plan = planned(context(line(source(), function("enrich"), sink(), batch=True), WAITING, latency=0.001))
    assert (plan.goal_met, dict(summary(plan)).get("Goal")) == (False, None)
    assert plan.notes[0].lines == (
        "Warning: a batch job has no latency to plan for, so that goal is left out.",
    )


def test_for_a_bounded_job_a_gain_is_in_run_time():
    stateful = function("enrich", traits=Traits(state=("self.seen",)), hints=ONE_THREAD)
    plan = planned(context(line(source(records=50_000), stateful, discard()), WAITING, slots=4))
    assert plan.notes[0].lines[0].startswith("Without these limits the job would finish 3.")


def test_all_limits_that_hold_the_job_back_are_named_and_their_flags_give_the_gain():
    def job(enrich=None, count=None):
        stateful = function("enrich", traits=Traits(state=("self.seen",)), hints=ONE_THREAD | (enrich or {}))
        graph = line(source(), stateful, keyed("count", hints=count), discard())
        return context(unaligned(graph), WAITING, slots=4)

    held = planned(job())
    assert tuple(note.lines for note in held.notes) == (
        (
            "Without these limits the job would be 4.0 times as fast:",
            "  enrich: keeps state in self.seen",
            "  enrich: needs its input in order",
            "  enrich: keeps the order into count",
            "  This can change the job's results: stateless gives each copy of the function its own "
            "variables and subtask index; unordered lets records overtake each other.",
            "  If its results do not depend on them: "
            "--panda-hint enrich.stateless=true --panda-hint count.unordered=true",
        ),
    )
    overridden = planned(job({"stateless": True}, {"unordered": True}))
    assert overridden.forecast.throughput.value / held.forecast.throughput.value == pytest.approx(4, rel=0.02)


def test_an_unmeasured_function_gets_the_flags_that_would_measure_it():
    stopped = report("enrich", stopped="was about to open a connection")
    plan = planned(context(line(source(), function("enrich"), sink()), stopped))
    assert not plan.changes
    (note,) = plan.notes
    assert note.lines[0] == "enrich was not measured: it was about to open a connection."
    assert "--panda-hint enrich.wait=TIME" in note.lines[1]
    assert note.lines[2].endswith("--panda-hint enrich.pilot=live")


def test_a_saved_file_holds_each_job_of_the_script(tmp_path):
    graph, session = line(source(), function("enrich", hints=ONE_THREAD), discard()), new_session()
    plan = planned(context(graph, WAITING, slots=4, save=tmp_path / "plan.json"))
    (tmp_path / "plan.json").write_text("from an earlier run")
    publish(session, "first", plan)
    publish(session, None, plan)
    saved = json.loads((tmp_path / "plan.json").read_text())
    assert (saved["format"], [job["name"] for job in saved["jobs"]]) == (1, ["first", None])
    job = saved["jobs"][0]
    assert (job["slots"], job["goal_met"]) == (4, True)
    assert job["predicted"]["throughput"] == pytest.approx(200, rel=0.02)
    assert job["predicted"]["latency_p95_ms"] == pytest.approx(plan.forecast.latency.value * 1000, rel=0.001)
    assert job["operators"][1] == {
        "id": "enrich",
        "name": "enrich",
        "parallelism": 4,
        "parallelism_as_written": 1,
        "basis": "measured",
        "reason": "waits 20 ms a record",
        "inputs": ["source"],
        "pilot": {"checked": True, "encodes": True},
    }


def test_a_session_writes_to_its_own_terminal_and_forgets_anothers_files(tmp_path, capsys):
    plan = planned(context(line(source(), function("enrich"), sink()), WAITING, slots=2, save=tmp_path / "p"))
    for name in ("first", "second"):
        publish(new_session(stream := io.StringIO()), name, plan)
        assert stream.getvalue().startswith(f"PANDA: plan for {name}\n")
    assert [job["name"] for job in json.loads((tmp_path / "p").read_text())["jobs"]] == ["second"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 us"), (0.00081, "810 us"), (0.0051, "5.1 ms"), (303, "300 s"), (9000, "2.5 h")],
)
def test_durations(seconds, text):
    assert units.duration(seconds) == text


@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_the_pilots_progress_is_a_bar_on_a_terminal_and_one_line_in_a_log(on_a_terminal, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(on_a_terminal)))
    graph = line(source(), replace(function("enrich"), name="[red]enrich"), sink())
    with pilot_progress(graph, [Assignment("enrich", 1)], Terminal()) as show:
        show({"enrich": WAITING})
    out, err = capsys.readouterr()
    assert out == ""
    assert ("[red]enrich: 100 records" in err) is on_a_terminal
    assert (
        err.strip() == "PANDA: measuring 1 operator on a sample, with the sinks cut off"
    ) is not on_a_terminal
