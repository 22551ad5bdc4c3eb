"""Measures each application's highest throughput under PANDA and under its peers. It can be resumed.

A search climbs through each peer's candidates, measuring each once and briefly. Its winners and the peers
that follow a rule are then measured in several repetitions, each in a shuffled order. Only those count, so
that no plan wins by its luck in the search.
"""

import functools
import os
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import peers
from applications import UNSEALED
from applications.application import Application
from jax_model.analytical.model import AnalyticalModel
from jax_model.workload import Layout
from measuring import OfferedLoad, empty_cache, piloted, planned, processes_of, throughput_of
from peer_results import (
    ANALYTICAL,
    BEST,
    EXPERT,
    OPTISAMPLE,
    PANDA,
    SEARCH,
    SETTINGS,
    UNIFORM,
    WRITTEN,
    PeerRun,
    chart,
    search_table,
    tables,
)
from pyflink_panda.core.problem import Problem
from pyflink_panda.solve.search import best_layout
from results_file import measure_missing, parser_for, rounded

_CORES = len(os.sched_getaffinity(0))


class Contender(NamedTuple):
    """A layout of the application, or of the one whose lookup `is_async`."""

    layout: Layout
    is_async: bool = False


def measured(
    application: Application, contender: Contender, repeat: int, chosen_by: Sequence[str]
) -> PeerRun:
    with piloted(application.rewritten() if contender.is_async else application) as job:
        problem, layout = job.problem(), contender.layout
        _, (seen,) = job.measure(layout, [OfferedLoad(is_brief=repeat == SEARCH)])
    run = PeerRun(
        format=1,
        application=application.name,
        emulated=application.emulated,
        repeat=repeat,
        peers=tuple(chosen_by),
        layout=layout,
        workers=processes_of(problem, layout),
        throughput=rounded(throughput_of(problem, layout, seen)),
        unsteadiness=rounded(seen.saturated.unsteadiness),
        speed=rounded(seen.saturated.usage.speed),
        is_async=contender.is_async,
        idle_share=rounded(1 - seen.saturated.usage.busy_cores / _CORES),
    )
    print(run, flush=True)
    return run


def search(application: Application, problem: Problem) -> list[PeerRun]:
    """Measures the peers that search, PANDA's plan, and the layouts next to that."""
    plan, runs = planned(problem).layout, dict[Contender, PeerRun]()

    def run_for(peer: str, layout: Layout, is_async: bool = False) -> PeerRun:
        contender = Contender(layout, is_async)
        run = runs.get(contender) or measured(application, contender, SEARCH, ())
        runs[contender] = replace(run, peers=tuple(dict.fromkeys([*run.peers, peer])))
        return run

    best = peers.climb(peers.uniform_candidates(problem, plan), _CORES, functools.partial(run_for, UNIFORM))
    if any(stage.python for stage in problem.workload.stages):
        for peer, layouts in ((EXPERT, peers.expert_candidates), (SETTINGS, peers.expert_settings)):
            peers.climb(layouts(problem, plan), best, functools.partial(run_for, peer))
    if application.can_be_async:
        with piloted(application.rewritten()) as job:
            rewritten = peers.expert_settings(job.problem(), plan)
        peers.climb(rewritten, 1, functools.partial(run_for, SETTINGS, is_async=True))
    run_for(PANDA, plan)
    for layout in peers.around(problem, plan):
        run_for(BEST, layout)
    return list(runs.values())


def repetition(
    application: Application, problem: Problem, repeat: int, found: list[PeerRun]
) -> list[PeerRun]:
    """Measures the search's winners and the peers that follow a rule. A layout that several chose runs once.

    The cores' speed drifts, so a peer that searched has its fastest, and also its fastest for that speed.
    """
    outcome, ranks = planned(problem), (lambda run: run.throughput, lambda run: run.throughput / run.speed)
    by_peer = {
        peer: [Contender(run.layout, run.is_async) for run in (max(own, key=rank) for rank in ranks)]
        for peer in (UNIFORM, EXPERT, SETTINGS, BEST)
        if (own := [run for run in found if peer in run.peers])
    }
    by_peer |= {
        PANDA: [Contender(outcome.layout)],
        ANALYTICAL: [Contender(best_layout(problem, AnalyticalModel()))],
        WRITTEN: [Contender(peers.flinks_default(problem, _CORES))],
        OPTISAMPLE: [Contender(peers.optisample(problem, outcome.prediction.throughput))],
    }
    contenders = list(dict.fromkeys(each for own in by_peer.values() for each in own))
    return [
        measured(application, each, repeat, [peer for peer, own in by_peer.items() if each in own])
        for each in random.Random(repeat).sample(contenders, len(contenders))
    ]


def round_of(application: Application, repeat: int, earlier: list[PeerRun]) -> list[PeerRun]:
    with empty_cache():
        with piloted(application) as job:
            problem = job.problem()
        if repeat == SEARCH:
            return search(application, problem)
        return repetition(application, problem, repeat, [run for run in earlier if run.repeat == SEARCH])


def main() -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("chart", type=Path, nargs="?")
    parser.add_argument(
        "--search-only", action="store_true", help="one round to learn from, with no repetition"
    )
    given = parser.parse_args()
    rounds = [SEARCH] if given.search_only else range(SEARCH, given.repeats + 1) if given.repeats else ()
    if given.search_only:
        given.only = given.only or UNSEALED
    runs = measure_missing(given, PeerRun, rounds, round_of)
    print(*(search_table(runs) if given.search_only else tables(runs)), sep="\n")
    if given.chart:
        chart(runs, given.chart)


if __name__ == "__main__":
    main()
