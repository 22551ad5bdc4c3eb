"""What may be narrowed, and on which evidence."""

from dataclasses import replace

import pytest
from graphs import context, function, keyed, line, planned, report, sink, source
from outputs import replay, save_plan

from jax_model.workload import Kind
from pyflink_panda.core.options import Options
from pyflink_panda.core.traits import Traits
from pyflink_panda.live.manifest_building import manifest_of

HINTED, TRIVIAL = {"wait": 0.001}, Traits(trivial=True)
ONE_KEY = report("a", 0.001, cpu=1e-5, input_key_counts=(100,))


def job(*operators, records=10_000, **fields):
    return line(source(records=records), *(replace(op, parallelism=8) for op in operators), sink(), **fields)


def row_of(name, known):
    return next(row for row in planned(known).rows if row.id == name)


@pytest.mark.parametrize("goal", [{}, {"rate": 10}, {"rate": 10, "latency": 5}])
def test_a_function_that_was_cheap_on_the_first_records_stays(goal):
    row = row_of("a", context(job(function("a")), **goal))
    cheap_bottleneck = "most of its time is Flink's, to hand records to Python and back"
    assert (row.after, row.reason) == (8, f"{cheap_bottleneck}; not narrowed: the cost of a is from a sample")


def test_a_guess_is_no_better_than_a_sample():
    assert row_of("a", context(job(function("a")), piloted=False, pilot="off", rate=10)).after == 8


@pytest.mark.parametrize("goal", [{}, {"rate": 10}])
@pytest.mark.parametrize(
    "graph",
    [
        job(function("a", hints={"cost": 1e-6})),
        job(function("a", traits=TRIVIAL)),
        job(function("a"), records=100),
    ],
    ids=["hinted", "trivial", "whole input"],
)
def test_other_evidence_narrows_it(graph, goal):
    assert row_of("a", context(graph, **goal)).after == 1


def test_an_observed_cost_narrows_it():
    known = context(job(function("a")), rate=10)
    observed = replace(known, profile={**known.profile, "a": replace(known.profile["a"], observed=True)})
    assert row_of("a", observed).after == 1


def test_a_small_input_is_not_whole_if_the_pilot_stopped_short_or_ran_on_a_stand_in():
    graph = job(function("a"), records=100)
    assert row_of("a", context(graph, report("a", records=99), rate=10)).after == 8
    start = graph.operators[0]
    stand_in = replace(start, source=replace(start.source, sample="digest"))
    assert (
        row_of("a", context(replace(graph, operators=(stand_in, *graph.operators[1:])), rate=10)).after == 8
    )


@pytest.mark.parametrize(("hints", "parallelism"), [({}, 8), ({"keys": 1000}, 1)])
def test_keys_that_come_sorted_narrow_nothing(hints, parallelism):
    graph = job(keyed("a", hints=HINTED | hints))
    assert row_of("a", context(graph, ONE_KEY, order="any", rate=10)).after == parallelism


@pytest.mark.parametrize(
    ("kind", "passed", "hints", "parallelism"),
    [
        (Kind.FILTER, 1, {}, 8),
        (Kind.FLAT_MAP, 100, {}, 8),
        (Kind.FILTER, 100, {}, 1),
        (Kind.FILTER, 1, {"selectivity": 0.01}, 1),
    ],
)
def test_what_the_first_records_let_through_narrows_nothing_behind(kind, passed, hints, parallelism):
    graph = job(
        function("first", kind, TRIVIAL, hints),
        function("between", traits=TRIVIAL),
        function("a", hints=HINTED),
    )
    assert row_of("a", context(graph, report("first", outputs={"": passed}), rate=10)).after == parallelism


@pytest.mark.parametrize(("goal", "parallelism"), [({}, 8), ({"rate": 3000}, 5)])
def test_nothing_is_narrowed_to_match_a_bottleneck_that_only_the_sample_shows(goal, parallelism):
    graph = job(function("first", traits=Traits(state=("n",))), function("a", hints=HINTED))
    known = context(graph, report("first", 0.1, cpu=1e-5), **goal)
    assert parallelism <= row_of("a", known).after <= 8


def test_the_users_limits_narrow_it_as_far_as_they_must():
    assert row_of("a", context(job(function("a")), slots=3)).after == 3
    assert row_of("a", context(job(function("a", hints={"max_parallelism": 2})))).after == 2
    beside_a_pin = job(function("pinned", pinned_by_user=True, group="own"), function("a"))
    plan = planned(context(beside_a_pin, slots=10, rate=10))
    assert (plan.layout.parallelism, plan.goal_met) == ((1, 8, 2, 1), True)


def test_a_saved_plan_and_a_running_job_may_still_narrow(tmp_path):
    known = context(job(function("a")), slots=2)
    plan = planned(known)
    save_plan(tmp_path / "plan.json", None, plan)
    assert replay(tmp_path / "plan.json", known.graph, Options(), None).layout.parallelism == (1, 2, 1)
    manifest = manifest_of(None, known, known.profile, plan.layout, 1, [("id", "name")] * 3)
    assert {bound.least for bound in manifest.bounds} == {1}
