"""The benchmarks' tables give the peers their due, and PANDA no more than its own."""

import importlib
import random
from pathlib import Path

import pytest
from workloads import chain, layout

from jax_model.analytical.model import AnalyticalModel
from jax_model.documents import parsed
from jax_model.workload import Cost, Host, Layout, Workers

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    for folder in ("examples", "benchmarks"):
        monkeypatch.syspath_prepend(ROOT / folder)


def at(subtasks):
    return Layout((subtasks,), ("default",))


def repetitions(*layouts):
    """The runs that count, from each layout's peers, parallelism, and throughputs from the search on."""
    from peer_results import PeerRun, repetitions_of

    runs = [
        PeerRun(1, "job", False, repeat, peers, at(subtasks), subtasks, throughput, 1, 20)
        for peers, subtasks, throughputs in layouts
        for repeat, throughput in enumerate(throughputs)
    ]
    return repetitions_of(runs)["job"]


def test_a_peer_keeps_its_best_layout_and_not_its_luckiest_runs():
    from peer_results import BEST, EXPERT, PANDA, UNIFORM, ratios

    runs = repetitions(
        ((PANDA,), 1, [1, 100, 100]),
        ((UNIFORM,), 2, [999, 250, 10]),
        ((UNIFORM,), 4, [1, 50, 200]),
        ((EXPERT, BEST), 8, [999, 80, 80]),
    )
    assert ratios(runs, UNIFORM) == ratios(runs, EXPERT) == [2, 0.5]
    assert ratios(runs, EXPERT, "workers") == [0.25, 0.25]


def test_the_best_found_may_be_any_peers():
    from peer_results import BEST, PANDA, UNIFORM, WRITTEN, ratios

    runs = repetitions(((PANDA,), 1, [1, 100]), ((WRITTEN,), 2, [1, 400]), ((UNIFORM, BEST), 4, [1, 200]))
    assert ratios(runs, BEST) == [0.25]


@pytest.mark.parametrize(
    ("repeats", "shown"),
    [
        ([1, 1, 1], "same"),
        ([0.98, 1.2, 1.21], "1.20 (tie)"),
        ([1.01, 1.05, 1.1], "1.05 (tie)"),
        ([0.8, 0.85, 0.9], "0.85"),
        ([0.45, 0.5, 0.9], "0.50"),
        ([0.5, 2], "1.00 (tie)"),
        ([1.9, 2, 2.4], "2.00"),
    ],
)
def test_a_difference_inside_the_noise_is_a_tie(repeats, shown):
    from peer_results import cell

    assert cell(repeats) == shown


def test_claims_are_counted_against_what_any_deployment_met():
    from goal_results import GoalRun, claims
    from peer_results import EXPERT, PANDA

    def run(peer, rate, latency, claimed, throughput, p95):
        return GoalRun(1, "job", False, 0, peer, rate, latency, claimed, at(1), throughput, p95, 20)

    runs = [
        run(PANDA, 30, None, True, 50, 4.0),
        run(PANDA, 60, None, True, 55, None),  # Claimed and missed, though the expert shows it in reach.
        run(PANDA, 120, None, False, 85, None),
        run(PANDA, 30, 0.3, False, 50, 0.5),  # Not claimed, and in reach.
        run(PANDA, 60, 0.3, True, 70, None),  # Nobody was timed at that rate.
        run(EXPERT, 30, 0.3, False, 80, 0.2),
    ]
    assert claims([runs]) == ["1 of 3", "2 of 3", "1 of 2"]


@pytest.mark.parametrize(
    ("module", "record", "file"),
    [
        ("peer_results", "PeerRun", "peers.jsonl"),
        ("peer_summary", "PeerRun", "peers.jsonl"),
        ("goal_results", "GoalRun", "goals.jsonl"),
    ],
)
def test_the_manual_shows_the_committed_runs(module, record, file):
    results, lines = importlib.import_module(module), (ROOT / "benchmarks" / file).read_text().splitlines()
    tables = list(results.tables([parsed(getattr(results, record), line, file) for line in lines]))
    assert tables
    assert [table for table in tables if table not in (ROOT / "docs/peers.md").read_text()] == []


@pytest.mark.parametrize(("workers", "lasting"), [(Workers.PER_OPERATOR, 100), (Workers.PER_SLOT, 140)])
def test_a_stage_that_runs_ahead_counts_only_by_what_it_takes_from_the_bottleneck(workers, lasting):
    """With a worker for each slot, a quarter of its work is under the serial stage's GIL."""
    from bottleneck_rate import bottleneck_rate

    asleep = Cost(0.004, 0, 0.004)
    workload, deployed = chain(asleep, asleep), layout(4, 1, workers=workers)
    (prediction,) = AnalyticalModel().predict(workload, [deployed], Host(2, 2**34, 25))
    assert bottleneck_rate(workload, prediction, [0, 300, 100]) == pytest.approx(lasting, rel=0.02)


def test_the_storm_replay_may_try_every_setting_of_its_grid():
    """The setting stands as a bundle size, in a job that has no Python."""
    from storm_replay import problem_for

    grid = [Layout((1, 2, 2), ("default",) * 3, Workers.PER_SLOT, setting) for setting in (10, 10**7)]
    problem = problem_for(grid, 6, random.Random(0))
    predictions = AnalyticalModel().predict(problem.workload, grid, problem.hardware)
    assert list(map(problem.allows, grid, predictions)) == [True, True]
