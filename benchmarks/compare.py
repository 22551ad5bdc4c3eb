"""Measures each application's highest throughput under PANDA and under its peers. It can be resumed.

A search climbs through each peer's candidates, measuring each once and briefly. Its winners and the peers
that follow a rule are then deployed together, and take turns on the cores. Only those repetitions count, so
that no plan wins by its luck in the search, or by the cores' speed.
"""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import peer_summary
import peers
from applications import UNSEALED
from applications.application import Application
from jax_model.analytical.model import AnalyticalModel
from jax_model.workload import Layout
from measuring import (
    BRIEFLY,
    OfferedLoad,
    empty_cache,
    long_enough,
    piloted,
    planned,
    processes_of,
    throughput_of,
)
from peer_results import (
    ANALYTICAL,
    BEST,
    EXPERT,
    OPTISAMPLE,
    PANDA,
    PEERS,
    SEARCH,
    SETTINGS,
    UNIFORM,
    WRITTEN,
    PeerRun,
    chart,
    runs_open_to,
    search_table,
    tables,
)
from pyflink_panda.core.problem import Problem
from pyflink_panda.solve.search import best_layout
from results_file import measure_missing, parser_for, rounded
from turns import Turn, in_turns

_CORES = len(os.sched_getaffinity(0))
_IN_TURNS_SECONDS = 16


class Contender(NamedTuple):
    """A layout of the application, or of the one whose lookup `is_async`."""

    layout: Layout
    is_async: bool = False


def measured(
    application: Application,
    contender: Contender,
    repeat: int = SEARCH,
    chosen_by: Sequence[str] = (),
    seconds: tuple[float, float] = BRIEFLY,
    turn: Turn | None = None,
) -> PeerRun:
    with piloted(application.rewritten() if contender.is_async else application) as job:
        problem, layout = job.problem(), contender.layout
        _, (seen,) = job.measure(layout, [OfferedLoad(saturation_seconds=seconds, turn=turn)])
    usage = seen.saturated.usage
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
        speed=rounded(usage.speed),
        is_async=contender.is_async,
        idle_share=rounded(1 - usage.own_cores / _CORES),
    )
    print(run, flush=True)
    return run


def search(application: Application, problem: Problem) -> list[PeerRun]:
    """Measures the peers that search, PANDA's plan, and the layouts next to that."""
    plan, runs = planned(problem).layout, dict[Contender, PeerRun]()

    def run_for(peer: str, layout: Layout, is_async: bool = False) -> PeerRun:
        contender = Contender(layout, is_async)
        run = runs.get(contender) or measured(application, contender)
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
    for layout in peers.around(problem, run_for(PANDA, plan)):
        run_for(BEST, layout)
    return list(runs.values())


def repetition(
    application: Application, problem: Problem, repeat: int, found: list[PeerRun], wanted: Sequence[str]
) -> list[PeerRun]:
    """Measures PANDA and the `wanted` peers in turns. A layout that several chose runs once."""
    outcome = planned(problem)
    by_peer = {
        PANDA: Contender(outcome.layout),
        ANALYTICAL: Contender(best_layout(problem, AnalyticalModel())),
        WRITTEN: Contender(peers.flinks_default(problem, _CORES)),
        OPTISAMPLE: Contender(peers.optisample(problem, outcome.prediction.throughput)),
        **{peer: winner_of(runs_open_to(peer, found)) for peer in (UNIFORM, EXPERT, SETTINGS, BEST)},
    }
    chosen_by: dict[Contender, list[str]] = {}
    for peer in (PANDA, *wanted):
        chosen_by.setdefault(by_peer[peer], []).append(peer)
    for_bundles = (long_enough(problem, each.layout, BRIEFLY)[0] for each in chosen_by if not each.is_async)
    seconds = (max(_IN_TURNS_SECONDS, *for_bundles),) * 2
    return in_turns(
        [
            functools.partial(measured, application, contender, repeat, own, seconds)
            for contender, own in chosen_by.items()
        ]
    )


def winner_of(runs: Sequence[PeerRun]) -> Contender:
    """The fastest of a search's runs, halfway allowing for real cores' speed, whose reading is noisy too."""
    best = max(runs, key=lambda run: run.throughput / (1 if run.emulated else run.speed**0.5))
    return Contender(best.layout, best.is_async)


def round_of(
    application: Application, repeat: int, earlier: list[PeerRun], wanted: Sequence[str]
) -> list[PeerRun]:
    with empty_cache():
        with piloted(application) as job:
            problem = job.problem()
        if repeat == SEARCH:
            return search(application, problem)
        found = [run for run in earlier if run.repeat == SEARCH]
        return repetition(application, problem, repeat, found, wanted)


def main() -> None:
    parser = parser_for(__doc__, repeats=2)
    parser.add_argument("chart", type=Path, nargs="?")
    parser.add_argument(
        "--search-only", action="store_true", help="one round to learn from, with no repetition"
    )
    parser.add_argument(
        "--peer", action="append", choices=PEERS, help="repeat only against these and the expert"
    )
    given = parser.parse_args()
    rounds = [SEARCH] if given.search_only else range(SEARCH, given.repeats + 1) if given.repeats else ()
    if given.search_only:
        given.only = given.only or UNSEALED
    wanted = [peer for peer in PEERS if peer in (*(given.peer or PEERS), EXPERT)]
    runs = measure_missing(given, PeerRun, rounds, functools.partial(round_of, wanted=wanted))
    shown = search_table(runs) if given.search_only else [*tables(runs), *peer_summary.tables(runs)]
    print(*shown, sep="\n")
    if given.chart:
        chart(runs, given.chart)


if __name__ == "__main__":
    main()
