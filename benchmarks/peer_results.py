"""The tables and the chart of `compare.py`. Each ratio is of two measurements in one repetition."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from matplotlib import rc_context
from matplotlib.figure import Figure

from jax_model.workload import Layout

PANDA, WRITTEN, OPTISAMPLE, ANALYTICAL = RULES = "PANDA", "as written", "OptiSample", "without the network"
_SEARCHING = "best uniform", "expert uniform", "expert settings", "best found"
UNIFORM, EXPERT, SETTINGS, BEST = _SEARCHING
PEERS = (WRITTEN, OPTISAMPLE, UNIFORM, EXPERT, SETTINGS, ANALYTICAL, BEST)
SEARCH = 0  # Only the repeats after it count.
_SMALL = 1.1


@dataclass(frozen=True)
class PeerRun:
    """One line of `peers.jsonl`. `peers` chose the layout, which has so many Python `workers`.

    A run that `is_async` is of the application with its lookup rewritten. `idle_share` is that of the cores.
    """

    format: Literal[1]
    application: str
    emulated: bool
    repeat: int
    peers: tuple[str, ...]
    layout: Layout
    workers: int
    throughput: float
    unsteadiness: float
    speed: float
    is_async: bool = False
    idle_share: float | None = None


def repetitions_of(runs: list[PeerRun]) -> dict[str, list[PeerRun]]:
    """The runs after the search, by application."""
    repetitions: dict[str, list[PeerRun]] = {}
    for run in (run for run in runs if run.repeat != SEARCH):
        repetitions.setdefault(run.application, []).append(run)
    return repetitions


def runs_of(repetitions: list[PeerRun], peer: str) -> list[PeerRun]:
    """A peer's run in each repetition. Of several layouts it keeps the best; `BEST` may take anyone's."""
    if peer in RULES:
        return [run for run in repetitions if peer in run.peers]
    included = {EXPERT: [UNIFORM], SETTINGS: [EXPERT], BEST: [*RULES, SETTINGS]}.get(peer, [])
    contenders = [runs_of(repetitions, other) for other in included]
    own = [run for run in repetitions if peer in run.peers]
    contenders += [
        [run for run in own if (run.layout, run.is_async) == (first.layout, first.is_async)] for first in own
    ]
    return max(filter(None, contenders), key=_mean_throughput, default=[])


def runs_open_to(peer: str, search: list[PeerRun]) -> list[PeerRun]:
    """The runs of a search among which a peer chooses: its own, and those of the peers with fewer levers."""
    allowed = _SEARCHING[: _SEARCHING.index(peer) + 1]
    return [run for run in search if not set(allowed).isdisjoint(run.peers)]


def _mean_throughput(runs: list[PeerRun]) -> float:
    return statistics.geometric_mean(run.throughput for run in runs)


def ratios(repetitions: list[PeerRun], peer: str, figure: str = "throughput") -> list[float]:
    """PANDA's figure over the peer's, in each repetition."""
    pairs = zip(runs_of(repetitions, PANDA), runs_of(repetitions, peer), strict=True)
    return [getattr(ours, figure) / getattr(theirs, figure) for ours, theirs in pairs]


def tables(runs: list[PeerRun]) -> Iterator[str]:
    peers = peers_in(runs)
    columns = [*((peer, "throughput") for peer in peers), (EXPERT, "workers")]
    for cores, is_emulated in (("Real cores", False), ("Emulated cores", True)):
        by_application = repetitions_of([run for run in runs if run.emulated == is_emulated])
        rows = [
            [
                name,
                str(len(runs_of(repetitions, PANDA))),
                f"{statistics.median(run.throughput for run in runs_of(repetitions, PANDA)):,.0f}",
                *(cell(ratios(repetitions, *column)) for column in columns),
            ]
            for name, repetitions in by_application.items()
        ]
        if rows:
            medians = (
                [median_of(ratios(repetitions, *column)) for repetitions in by_application.values()]
                for column in columns
            )
            means = (f"{statistics.geometric_mean(each):.2f}" for each in medians)
            rows.append(["Geometric mean", "", "", *means])
            yield as_a_table([cores, "Repetitions", "records/s", *peers, "workers, against the expert"], rows)


def search_table(runs: list[PeerRun]) -> Iterator[str]:
    """PANDA against the fastest that each peer found in the search. These are single runs, to learn from."""
    rows, by_application = [], []
    for name in dict.fromkeys(run.application for run in runs):
        found = [run for run in runs if (run.application, run.repeat) == (name, SEARCH)]
        for ours in (run.throughput for run in found if PANDA in run.peers):
            by_application.append([ours / max(x.throughput for x in runs_of(found, y)) for y in _SEARCHING])
            rows.append([name, f"{ours:,.0f}", *(f"{ratio:.2f}" for ratio in by_application[-1])])
    means = map(statistics.geometric_mean, zip(*by_application, strict=True))
    rows.append(["Geometric mean", "", *(f"{mean:.2f}" for mean in means)])
    yield as_a_table(["Single runs", "records/s", *_SEARCHING], rows)


def peers_in(runs: list[PeerRun]) -> list[str]:
    """The peers that took part in the repetitions."""
    return [peer for peer in PEERS if any(peer in run.peers for run in runs if run.repeat != SEARCH)]


def as_a_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def cell(repeats: list[float]) -> str:
    """A table's cell for some ratios: a tie if they lie on both sides of 1, or differ within their spread."""
    if set(repeats) == {1}:
        return "same"
    median, least, most = median_of(repeats), min(repeats), max(repeats)
    is_a_tie = least <= 1 <= most or max(median, 1 / median) <= min(most / least, _SMALL)
    return f"{median:.2f} (tie)" if is_a_tie else f"{median:.2f}"


def median_of(repeats: list[float]) -> float:
    """The median ratio. Between two it takes their geometric mean, which favours neither side."""
    return math.sqrt(statistics.median_low(repeats) * statistics.median_high(repeats))


def chart(runs: list[PeerRun], path: Path) -> None:
    by_application = repetitions_of(runs)
    figure = Figure(figsize=(9, 1.6 + 0.5 * len(by_application)), layout="constrained")
    axes = figure.subplots()
    for at, peer in enumerate(peers := peers_in(runs)):
        points = [
            (ratio, row + (at - (len(peers) - 1) / 2) / 8)
            for row, repetitions in enumerate(by_application.values())
            for ratio in ratios(repetitions, peer)
        ]
        axes.scatter([x for x, _ in points], [y for _, y in points], s=22, marker="osD^vx+"[at], label=peer)
    axes.axvline(1, color="grey", linewidth=0.7, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="PANDA's throughput over the peer's, in each repetition")
    axes.set_yticks(range(len(by_application)), list(by_application))
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=len(peers))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "panda"}):
        figure.savefig(path, metadata={"Date": None})
