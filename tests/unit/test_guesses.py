"""No verdict or figure rests on a guess. Each such job stands beside a twin whose costs are known."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from counters import MODEL, STOPPED, job, manifest_for, snapshots
from graphs import HOST, context, discard, function, keyed, line, planned, report, sink, source, topic
from outputs import print_plan, replay, report_plan, save_plan

from jax_model.workload import Kind
from pyflink_panda.core.graph import Operator, Relation
from pyflink_panda.core.hints import Hints
from pyflink_panda.core.options import Options
from pyflink_panda.core.traits import Traits
from pyflink_panda.explain.summary import summary
from pyflink_panda.live import printing
from pyflink_panda.live.comparison import compared
from pyflink_panda.live.learning import as_deployed, observed_workload
from pyflink_panda.live.observation import observation_of
from pyflink_panda.live.observing import WindowAnalysis
from pyflink_panda.options.readers import hints_by_target
from pyflink_panda.pipeline.plan import plan_for_a_tiny_input
from pyflink_panda.planfile.writing import as_json, entry_of

TRIVIAL = Traits(trivial=True)
WAITING = report("enrich", 0.02, cpu=1e-5)
PRINT = sink(sink_class="PrintSinkFunction")


def through(*operators, end=PRINT, records=None):
    return line(source(records=records), *operators, end)


def jvm(kind, **fields):
    return Operator("call", "call", kind, **fields)


def unpiloted(graph, **options):
    return context(graph, piloted=False, pilot="off", **options)


def filtered(**hints):
    some = function("call", Kind.FILTER, TRIVIAL, hints)
    return unpiloted(through(some, function("enrich", hints={"wait": 0.02})))


def with_a_key_selector(**hints):
    owner = function("call", traits=TRIVIAL, hints=hints)
    return unpiloted(
        through(owner, function("key", Kind.KEY_BY, serves="call"), keyed("sum", traits=TRIVIAL))
    )


TWINS = {
    "stopped": (context(through(function("call")), STOPPED), context(through(function("call")))),
    "pilot off": (unpiloted(through(function("call"))), unpiloted(through(function("call", traits=TRIVIAL)))),
    "async": (
        context(through(function("call", Kind.ASYNC, TRIVIAL)), piloted=False),
        context(through(function("call", Kind.ASYNC, hints={"wait": 1e-4})), piloted=False),
    ),
    "lookup join or Java UDF": (
        context(through(jvm(Kind.UNKNOWN, relation=Relation()))),
        context(through(jvm(Kind.PROCESS, relation=Relation(), keyed=True))),
    ),
    "external sink": (
        context(through(end=sink("call", sink_class="JdbcSink"))),
        context(through(end=sink("call", sink_class="JdbcSink", hints=Hints(wait=1e-3)))),
    ),
    "key selector": (with_a_key_selector(), with_a_key_selector(cost=1e-4)),
    "selectivity": (filtered(), filtered(selectivity=0.5)),
}


def aiming(known, **options):
    return replace(known, options=known.options._replace(slots=2, **options))


def saved(plan):
    return json.loads(as_json([entry_of(None, plan)]))["jobs"][0]


@pytest.mark.parametrize(("guessed", "known"), TWINS.values(), ids=TWINS)
def test_a_goal_is_unknown_while_a_guess_matters_and_met_once_it_is_known(guessed, known):
    unknown, met = (planned(aiming(each, rate=20)) for each in (guessed, known))
    assert (unknown.goal_met, dict(summary(unknown))["Goal"]) == (False, "20 records/s: unknown")
    assert (saved(unknown)["goal_met"], saved(unknown)["predicted"]["guessed"]) == (False, ["call"])
    assert re.search(r"call was not (measured|counted): \w", " ".join(unknown.notes[0].lines))
    assert (met.goal_met, dict(summary(met))["Goal"]) == (True, "20 records/s: predicted to be met")
    assert saved(met)["predicted"]["guessed"] == []


@pytest.mark.parametrize(
    "sink_class",
    [
        "PrintSinkFunction",
        "FileSink",
        "StreamingFileSink",
        "KafkaSink",
        "FlinkKafkaProducer",
        "DiscardingSink",
    ],
)
def test_a_sink_that_waits_for_no_reply_leaves_a_goal_known(sink_class):
    assert planned(context(through(end=sink(sink_class=sink_class)), rate=20, slots=1)).goal_met


def test_a_latency_is_unknown_too():
    plan = planned(context(through(function("call")), STOPPED, latency=60, slots=2))
    assert (plan.goal_met, dict(summary(plan))["Goal"]) == (False, "within 60 s: unknown")


@pytest.mark.parametrize("is_guessed", [True, False])
def test_no_output_has_a_figure_that_rests_on_a_guess(is_guessed, tmp_path, capsys):
    graph = through(function("call"), records=10**6)
    plan = planned(context(graph, piloted=not is_guessed, pilot="off", slots=2, report="page.html"))
    print_plan(None, plan)
    report_plan(tmp_path / "page.html", None, plan)
    terminal, page, entry = capsys.readouterr().err, (tmp_path / "page.html").read_text(), saved(plan)
    for text in (terminal, re.sub(r"(?s)<style.*?</style>|<(?!text)[^>]*>|<text[^>]*>", " ", page)):
        for figure in ("(?i)bottleneck", "Run time", "Latency", "90% likely", r"(?<!under )\d%\s+(?!likely)"):
            assert bool(re.search(figure, text)) != is_guessed, figure
        assert bool(re.search(r"Throughput\s+unknown", text)) == is_guessed
        assert ("records/s" in text) != is_guessed
        assert "200 us" not in text
    told = [entry["predicted"][key] for key in ("latency_p95_ms", "bottleneck")]
    told += [step["bottleneck"] for step in entry["curve"]]
    assert {each is None for each in told} == {is_guessed}
    assert entry["goal_met"]  # It has none.
    save_plan(tmp_path / "plan.json", None, plan)
    assert replay(tmp_path / "plan.json", graph, Options(), None).layout == plan.layout


def test_an_interval_is_dropped_with_the_guess():
    plan = planned(context(through(function("call")), STOPPED, slots=1))
    sure = replace(plan.outcome, prediction=replace(plan.outcome.prediction, spread=1.2))
    assert plan.guesses.bound(plan.problem, sure).prediction.estimate.interval is None


@pytest.mark.parametrize("seconds", [0, 1e-5, 0.02])
def test_the_throughput_that_is_told_is_a_bound_whatever_the_cost_turns_out_to_be(seconds):
    graph, known = through(function("enrich"), function("call")), report("enrich", 1e-3)
    bound, real = (
        planned(context(graph, known, each, slots=1)) for each in (STOPPED, report("call", seconds))
    )
    assert dict(summary(bound))["Throughput"].startswith("at most ")
    assert bound.forecast.throughput.value >= 0.999 * real.forecast.throughput.value
    assert saved(bound)["predicted"]["upper_bound"]


def test_a_rate_that_even_the_bound_misses_is_out_of_reach_and_no_remedy_claims_to_meet_it():
    graph = through(function("enrich", hints={"threads": 1}), end=sink(sink_class="JdbcSink"))
    plan = planned(context(graph, WAITING, rate=90, slots=2, order="any"))
    assert dict(summary(plan))["Goal"] == "90 records/s: out of reach"
    warning, *remedies = plan.notes[0].lines
    assert warning.endswith("limited by the 2 subtasks of enrich, at the limit of 2 slots.")
    (remedy,) = remedies
    assert re.fullmatch(r"  On 3 slots, it would sustain up to 1\d\d records/s, .*: --panda-slots 3", remedy)


def test_a_curve_behind_a_guess_is_a_table_of_bounds(tmp_path, capsys):
    graph = through(function("enrich", hints={"threads": 1}), end=sink(sink_class="JdbcSink"))
    plan = planned(context(graph, WAITING, slots=2, order="any", report="page.html"))
    print_plan(None, plan)
    report_plan(tmp_path / "page.html", None, plan)
    for text in (capsys.readouterr().err, (tmp_path / "page.html").read_text()):
        assert "records/s at most" in text
        assert not re.search("(?i)bottleneck|90% likely|95th", text)
    assert [step.throughput.value for step in plan.curve] == pytest.approx([50, 100], rel=0.05)


def test_a_rate_that_only_the_guess_misses_is_unknown_and_gets_no_advice_on_slots():
    plan = planned(unpiloted(through(function("call")), rate=10**6, slots=2))
    assert dict(summary(plan))["Goal"].endswith(": unknown")
    assert [note.lines[0] for note in plan.notes] == ["call was not measured: the pilot is off."]


def test_a_tiny_input_is_saved_without_the_guess():
    plan = plan_for_a_tiny_input(through(function("call"), records=10), Options(), HOST)
    assert (saved(plan)["predicted"]["bottleneck"], plan.goal_met) == (None, True)


def test_a_time_that_is_asked_for_cannot_be_pasted_unfilled_and_acting_comes_last():
    graph = through(function("call"), function("later"))
    (note,) = planned(context(graph, STOPPED, piloted=False, slots=1)).notes
    *times, live = re.findall(r"--panda-hint ([^\s,]+)", "\n".join(note.lines))
    assert (times, live) == (["call.wait=TIME", "later.wait=TIME"], "call.pilot=live")
    assert "repeats its side effects" in note.lines[-1]
    with pytest.raises(ValueError, match="expected a duration"):
        hints_by_target(times[0])


@pytest.mark.parametrize(
    ("graph", "options", "words"),
    [
        (
            line(source(origin="unknown"), function("a", traits=TRIVIAL), PRINT),
            {},
            "replay source.*=FILE",
        ),
        (through(function("a", traits=TRIVIAL)), {"pilot": "off"}, "the pilot is off"),
        (through(jvm(Kind.UNKNOWN), function("a", traits=TRIVIAL)), {}, "the pilot cannot run call"),
        (through(), {}, "the JVM is timed only on SQL"),
    ],
)
def test_a_job_in_which_nothing_was_measured_says_so_and_why(graph, options, words):
    (note,) = planned(context(graph, piloted=False, slots=1, **options)).notes
    assert re.match(f"Nothing in the job was measured.*{words}", " ".join(note.lines))


def test_a_measured_job_gets_no_such_note():
    assert planned(context(through(function("a", traits=TRIVIAL)), slots=1)).notes == ()


@pytest.mark.parametrize("between", [(), (jvm(Kind.UNKNOWN),)])
def test_a_sample_is_asked_for_only_if_the_pilot_would_then_get_through(between):
    plan = planned(context(line(source(origin="unknown"), *between, function("a"), PRINT), piloted=False))
    assert any("--panda-sample" in text for text in plan.notes[0].lines) == (not between)
    assert dict(summary(plan))["Not known"].endswith("nothing in the job was measured")


def observed(known, vertex_ids, busy):
    """The job takes 40 records a second. Its counters are simulated."""
    manifest = manifest_for(known)
    seen = observation_of(manifest, snapshots(manifest, vertex_ids, [40] * (len(vertex_ids) + 1), busy))
    corrected = observed_workload(manifest, seen, HOST, MODEL)
    workloads = (as_deployed(manifest, seen)[0], corrected.workload)
    predictions = (MODEL.predict(each, [corrected.layout], HOST)[0] for each in workloads)
    running = SimpleNamespace(manifest=manifest, name="job", id="0" * 32)
    return compared(running, WindowAnalysis(seen, (), None, HOST, corrected, *predictions))


@pytest.mark.parametrize("found", [STOPPED, report("call", 0.0125, cpu=1e-5)], ids=["guessed", "measured"])
def test_observe_sets_no_guess_beside_what_it_saw(found):
    seen = observed(context(job(), found), ["topic"] * 3, {"topic": 0.5})
    call, lines = seen.operators[1], dict(printing.summary(seen))
    predicted = (seen.throughput.predicted, call.seconds_a_record.predicted, call.busy.predicted)
    assert {each is None for each in predicted} == {found is STOPPED}
    assert ("(-)" if found is STOPPED else "(at most ") in lines["Throughput"]
    assert (seen.throughput.observed, lines["Bottleneck"]) == (pytest.approx(80, rel=0.1), "call")


@pytest.mark.parametrize("busy", [None, 0.01])
def test_observe_infers_nothing_while_the_chain_of_a_guess_tells_no_busy_time(busy):
    known = context(job(topic(), function("call"), keyed("count"), sink()), STOPPED, report("count", 0.01))
    seen = observed(known, ["topic", "topic", "count", "count"], {"topic": busy, "count": 0.4})
    assert (seen.throughput.observed is None) == (busy is None)
    assert ("Bottleneck" not in dict(printing.summary(seen))) == (busy is None)
    assert any("cost of call is still not known" in each for each in seen.warnings) == (busy is None)


def test_observe_does_not_pick_among_untimed_functions_of_one_chain():
    graph = job(topic(), function("call"), function("again"), sink())
    seen = observed(context(graph, STOPPED, piloted=False), ["topic"] * 4, {"topic": 1})
    assert dict(printing.summary(seen))["Bottleneck"] == "call or again"


def test_a_hinted_wait_is_not_passed_off_as_the_whole_cost():
    graph = line(source(), function("score", hints={"wait": 50e-6}), discard())
    plan = planned(context(graph, report("score", 2e-3), slots=2))
    assert plan.rows[1].reason.startswith("holds the GIL for 2.1 ms a record (with a hinted wait of 50 us)")
