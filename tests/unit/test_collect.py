"""The training queries, their scenarios, and what becomes of their measurements."""

import json
import random
import socket
from dataclasses import replace

import numpy as np
import pytest
from graphs import HOST
from workloads import shipped_corpus

from jax_model.key_classes import key_misses
from jax_model.training.corpus import (
    Deployment,
    Family,
    LatencyMeasurement,
    Measurement,
    Usage,
    append_to_corpus,
    read_corpus,
    workload_at,
)
from jax_model.training.samples import paced_samples, saturated_samples
from jax_model.workload import Cost, Keys, Kind, Layout, Link, Stage, Workload
from pyflink_panda.collect.collector import Task, missing_tasks
from pyflink_panda.collect.driver import disagreement
from pyflink_panda.collect.load import MOST_STEPS, ControlBlock, SyntheticFunction
from pyflink_panda.collect.ordered import random_spread, spread_layout, spread_scenarios
from pyflink_panda.collect.queries import Series, random_query
from pyflink_panda.collect.scenarios import random_scenarios
from pyflink_panda.collect.short_bundles import short_bundle_scenario
from pyflink_panda.collect.sockets import JobSockets, QueryLines
from pyflink_panda.collect.stateful import stateful_layout

QUERIES = [random_query(number) for number in range(300)]
STAGES = (
    Stage(Kind.SOURCE),
    Stage(Kind.FILTER, selectivity=0.5),
    Stage(Kind.PROCESS, inflow=0.5, keys=Keys(9)),
)
POINT = Measurement((Cost(), Cost(), Cost(0.001)), HOST, 100, (), 1.0, (LatencyMeasurement(50, 1, 2, 100),))
DEPLOYMENT = Deployment(
    1, 5, "2", False, Workload(STAGES, (Link(0, 1), Link(1, 2))), Layout((1,) * 3, ("",) * 3), 1, (POINT,)
)


def test_only_the_held_out_families_have_chains_of_filters_and_wide_joins():
    for query in QUERIES:
        steps = query.steps
        chained = any(step.shape == steps[at].shape == "filter" for step in steps for at in step.inputs)
        assert chained == (query.family is Family.FILTERS)
        assert (query.sources > 3) == (query.family is Family.JOINS)
        assert len(steps) <= MOST_STEPS
    assert {query.family for query in QUERIES} == set(Family) - {Family.APPLICATION, Family.OBSERVED}
    held_out = {family for family in Family if replace(DEPLOYMENT, query=1, family=family).held_out}
    assert held_out == {Family.FILTERS, Family.JOINS, Family.APPLICATION}


@pytest.mark.parametrize("emulated", [True, False])
def test_only_emulated_scenarios_hold_the_gil_asleep(emulated):
    scenarios = [
        each for query in QUERIES for each in random_scenarios(random.Random(0), query, 8, emulated, 2)
    ]
    assert any(effort.held for each in scenarios for effort in each.efforts) == emulated
    assert max(effort.wait + effort.held for each in scenarios for effort in each.efforts) <= 0.02 + 1e-9


def test_a_running_filter_follows_the_control_block_and_counts_its_calls(tmp_path):
    query = next(query for query in QUERIES if query.family is Family.FILTERS)
    (scenario,) = random_scenarios(random.Random(0), query, 1, False, 1)
    step = next(at for at, each in enumerate(query.steps) if each.shape == "filter")
    control, lines = (
        ControlBlock(tmp_path / "control"),
        QueryLines(query, 0, epoch=7).texts(np.arange(10**9, 10**9 + 3000))[0],
    )
    control.set(scenario.efforts, scenario.selectivities)
    parse, keep = (SyntheticFunction(tmp_path / "control", at, query.payload) for at in (0, step))
    records = list(map(parse.parse, lines.decode().splitlines()))
    assert [record[:2] for record in records] == [(7, 10**9 + n) for n in range(3000)]
    assert {record[2] - query.first_key for record in records} <= set(range(query.keys))
    assert sum(map(keep.filter, records)) / 3000 == pytest.approx(scenario.selectivities[step], abs=0.03)
    assert control.counts()[:3] == [(0, 3000), (step, 3000), (0, 0)]


def test_a_points_selectivities_and_keys_replace_the_pilots():
    stages = workload_at(
        DEPLOYMENT.workload, replace(POINT, selectivities=(None, 0.2, None), keys=Keys(3))
    ).stages
    assert (stages[2].inflow, stages[2].keys, stages[2].cost, stages[1].keys) == (
        0.2,
        Keys(3),
        Cost(0.001),
        None,
    )


def test_what_was_unsteady_or_shared_the_cores_is_left_out():
    shared, (paced,) = Usage(25, 1, 0.5, 0.5, 0, foreign_cores=0.5), POINT.paced
    changes = [
        {},
        {"unsteadiness": 2},
        {"usage": shared},
        {"paced": (replace(paced, usage=shared), paced, paced)},
    ]
    corpus = [replace(DEPLOYMENT, points=tuple(replace(POINT, **each) for each in changes))]
    assert [[each.point_index for each in of(corpus)] for of in (saturated_samples, paced_samples)] == [
        [0, 3],
        [0, 3, 3],
    ]


@pytest.mark.parametrize(("python_cores", "sustained"), [(0.2, 1000), (3.9, 1500)])
def test_subtasks_that_run_ahead_of_a_hot_key_do_not_count_unless_they_take_its_core(python_cores, sustained):
    """Two subtasks that each took 750 records a second, although one of them is due three in four."""
    seen = {"stage_rates": (None, None, 1500), "busiest_shares": (None, None, 0.5), "throughput": 1500}
    point = replace(
        POINT, keys=Keys(2, (0.75, 0.25), (1500, 500)), usage=Usage(25, 0, python_cores, 0.1, 0, 0), **seen
    )
    (sample,) = saturated_samples([replace(DEPLOYMENT, layout=Layout((1, 1, 2), ("",) * 3), points=(point,))])
    assert sample.measured == pytest.approx(sustained, rel=0.01)


def test_a_query_is_known_at_the_speed_of_its_window_and_an_application_at_the_pilots():
    stages = (*STAGES[:2], replace(STAGES[2], cost=Cost(0.01)))
    point = replace(POINT, usage=Usage(10, 1, 0.5, 0.5, 0, 0))
    query = replace(
        DEPLOYMENT, workload=replace(DEPLOYMENT.workload, stages=stages), points=(point,), pilot_speed=20
    )
    slowed, as_piloted = saturated_samples([query, replace(query, application="mine")])
    assert (slowed.host.speed, as_piloted.host.speed) == (10, 20)
    assert as_piloted.workload.stages[2].cost == Cost(0.011)
    assert 0.015 < slowed.workload.stages[2].cost.wall_seconds < 0.021


def test_collecting_resumes_and_repeats_some_queries_at_the_end_of_their_batch(tmp_path):
    append_to_corpus(tmp_path / "corpus", DEPLOYMENT)
    assert missing_tasks(tmp_path / "corpus", range(4, 9)) == [
        Task(4, 0),
        Task(6, 0),
        Task(7, 0),
        Task(5, 1),
        Task(8, 0),
    ]


def test_the_sockets_tell_how_far_the_slowest_sink_has_got():
    (quick, from_quick), (slow, from_slow) = socket.socketpair(), socket.socketpair()
    with quick, from_quick, slow, from_slow:
        sockets = JobSockets([], [from_quick, from_slow])
        quick.sendall(b"".join(b"%d\n" % serial for serial in range(500)))
        sockets.exchange(1)
        assert sockets.answered == 0
        slow.sendall(b"7\n12,text\n34")
        sockets.exchange(1)
        assert sockets.answered == 12


@pytest.mark.parametrize(("cheap", "factor"), [(0, 1.1), (200, 1.1), (3000, 15)])
def test_a_cheap_step_that_runs_far_ahead_makes_a_window_unsteady(cheap, factor):
    assert disagreement([100, 110], [cheap, 100, 110]) == pytest.approx(factor)
    assert disagreement([], []) == 1


def test_the_numbers_in_the_shipped_corpus_still_draw_the_queries_that_were_measured():
    for deployment in shipped_corpus():
        query = random_query(deployment.query)
        counted = [rate for rate in deployment.points[0].stage_rates if rate is not None]
        assert (deployment.family, len(counted)) == (query.family, len(query.in_python))


def test_ordered_queries_vary_both_levers_in_both_apis_whether_held_out_or_not():
    kinds, counts = set(), set()
    for number in range(Series.ORDERED, Series.ORDERED + 120):
        query, rng = random_query(number), random.Random(number)
        spread, steps = random_spread(rng, query, number), [None, *query.in_python, None]
        layout = spread_layout(rng, spread, Layout((1,) * len(steps), ("",) * len(steps)), steps)
        assert not query.is_keyed
        assert layout.threads or layout.fanned_out
        assert [at for at, subtasks in enumerate(layout.parallelism) if subtasks > 1] == list(
            layout.fanned_out
        )
        for scenario in spread_scenarios(rng, query, spread):
            assert all(any(scenario.efforts[step]) for step in spread.costly)
        held_out = replace(DEPLOYMENT, query=number, family=query.family).held_out
        kinds.add((query.in_sql, bool(layout.fanned_out), held_out))
        counts |= {count for _, count in layout.threads}
    assert len(kinds) == 8
    assert (min(counts), max(counts)) == (2, 64)


def test_stateful_queries_vary_keys_caches_bundles_and_workers():
    queries = [random_query(number) for number in range(Series.STATEFUL, Series.STATEFUL + 40)]
    assert all(query.is_keyed for query in queries)
    assert {query.in_event_time for query in queries} == {True, False}
    assert min(x.keys for x in queries) < Layout.cache_size < max(x.keys for x in queries)
    workload = Workload((Stage(Kind.MAP), Stage(Kind.PROCESS, keys=Keys(100))), (Link(0, 1),))
    uniform = [Layout((2, 2), ("", ""))]
    layouts = [stateful_layout(random.Random(seed), workload, uniform) for seed in range(40)]
    assert {layout.parallelism for layout in layouts} == {(1, 2), (2, 2)}
    assert len({(x.workers, x.bundle_size, x.cache_size) for x in layouts}) == 8


def test_queries_with_short_bundles_have_cheap_or_costly_functions_and_no_held_out_shape():
    kinds = set()
    for number in range(Series.SHORT_BUNDLES, Series.SHORT_BUNDLES + 100):
        query = random_query(number)
        efforts = short_bundle_scenario(random.Random(number), query, most_subtasks=2).efforts
        assert {at for at, effort in enumerate(efforts) if any(effort)} <= set(query.in_python)
        kinds.add((query.family, max(map(sum, efforts)) > 50e-6))
    assert kinds == {(family, is_costly) for family in (Family.STREAM, Family.SQL) for is_costly in (0, 1)}


def test_ordered_queries_are_measured_once_and_on_all_cores(tmp_path):
    numbers = range(Series.ORDERED, Series.ORDERED + 30)
    tasks = missing_tasks(tmp_path / "corpus", numbers)
    assert tasks == [Task(number, 0) for number in numbers]
    assert not any(task.is_on_one_core for task in tasks)
    assert [Task(number, 0).is_on_one_core for number in (7, 8, 15, 16)] == [False, True, True, False]


@pytest.mark.parametrize(("query", "misses"), [(1, 0.9 / 3), (5, 0.9)])
def test_in_training_only_the_first_of_a_flat_maps_copies_can_miss_the_cache(query, misses):
    stages = (STAGES[0], Stage(Kind.FLAT_MAP, selectivity=3), STAGES[2])
    deployment = replace(
        DEPLOYMENT,
        query=query,
        workload=replace(DEPLOYMENT.workload, stages=stages),
        points=(replace(POINT, keys=Keys(10_000)),),
    )
    (sample,) = saturated_samples([deployment])
    assert key_misses(sample.workload.stages[2].keys, 1, cache_size=1000) == pytest.approx(misses, rel=0.01)


def in_python(**fields):
    stages = (*STAGES[:2], Stage(Kind.MAP, python=True))
    workload = replace(DEPLOYMENT.workload, stages=stages)
    return replace(DEPLOYMENT, workload=workload, layout=replace(DEPLOYMENT.layout, **fields))


@pytest.mark.parametrize(
    ("fields", "version"),
    [({}, 1), ({"threads": ((2, 8),)}, 2), ({"parallelism": (1, 1, 2), "fanned_out": (2,)}, 2)],
)
def test_only_a_line_that_an_older_release_would_misread_has_the_newer_format(tmp_path, fields, version):
    append_to_corpus(tmp_path / "corpus", in_python(**fields))
    assert json.loads((tmp_path / "corpus").read_text())["format"] == version
    assert [each.layout for each in read_corpus(tmp_path / "corpus")] == [in_python(**fields).layout]


@pytest.mark.parametrize("fields", [{"threads": ((3, 2),)}, {"threads": ((2, 0),)}, {"fanned_out": (0,)}])
def test_threads_or_a_fan_out_that_cannot_be_are_refused(fields):
    with pytest.raises(ValueError, match="threads"):
        in_python(**fields)


@pytest.mark.parametrize("copies", [8, 10], ids=["one for each thread", "some were renewed"])
def test_a_threads_share_of_the_calls_is_not_taken_for_its_subtasks(copies):
    seen = {"stage_rates": (None, None, 7000), "busiest_shares": (None, None, 1 / copies), "throughput": 7000}
    point = replace(POINT, usage=Usage(25, 0, 0.2, 0.1, 0, 0), **seen)
    (sample,) = saturated_samples([replace(in_python(threads=((2, 8),)), points=(point,))])
    assert sample.measured == 7000
