"""The tables and the chart of `compare.py`. Each ratio is of two measurements in one final."""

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
UNIFORM, EXPERT, BEST = "best uniform", "expert uniform", "best found"
PEERS = (WRITTEN, OPTISAMPLE, UNIFORM, EXPERT, ANALYTICAL, BEST)
SEARCH = 0  # The repeats after it are the finals.
_SMALL = 1.1


@dataclass(frozen=True)
class Run:
    """`peers` are those who brought the layout. `workers` are its Python workers, in processes or not."""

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


def finals_of(runs: list[Run]) -> dict[str, list[Run]]:
    finals: dict[str, list[Run]] = {}
    for run in (run for run in runs if run.repeat != SEARCH):
        finals.setdefault(run.application, []).append(run)
    return finals


def showing_of(finals: list[Run], peer: str) -> list[Run]:
    """One for each final. A peer that brought several layouts keeps the best; the best found may be any's."""
    if peer in RULES:
        return [run for run in finals if peer in run.peers]
    if peer == BEST:
        showings = [showing_of(finals, other) for other in (*RULES, UNIFORM, EXPERT)]
    else:
        showings = [showing_of(finals, UNIFORM)] if peer == EXPERT else []
    own = [run for run in finals if peer in run.peers]
    showings += [[run for run in own if run.layout == first.layout] for first in own]
    return max(filter(None, showings), key=_mean_throughput, default=[])


def _mean_throughput(runs: list[Run]) -> float:
    return statistics.geometric_mean(run.throughput for run in runs)


def ratios(finals: list[Run], peer: str, figure: str = "throughput") -> list[float]:
    pairs = zip(showing_of(finals, PANDA), showing_of(finals, peer), strict=True)
    return [getattr(ours, figure) / getattr(theirs, figure) for ours, theirs in pairs]


def tables(runs: list[Run]) -> Iterator[str]:
    columns = [*((peer, "throughput") for peer in PEERS), (EXPERT, "workers")]
    for cores, is_emulated in (("Real cores", False), ("Emulated cores", True)):
        by_application = finals_of([run for run in runs if run.emulated == is_emulated])
        rows = [
            [
                name,
                str(len(showing_of(finals, PANDA))),
                f"{statistics.median(run.throughput for run in showing_of(finals, PANDA)):,.0f}",
                *(cell(ratios(finals, *column)) for column in columns),
            ]
            for name, finals in by_application.items()
        ]
        if rows:
            medians = (
                [median_of(ratios(finals, *column)) for finals in by_application.values()]
                for column in columns
            )
            means = (f"{statistics.geometric_mean(each):.2f}" for each in medians)
            rows.append(["Geometric mean", "", "", *means])
            yield as_a_table([cores, "Finals", "records/s", *PEERS, "workers, against the expert"], rows)


def as_a_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def cell(repeats: list[float]) -> str:
    """It is a tie if the repeats lie on both sides of 1, or if a small difference is within their spread."""
    if set(repeats) == {1}:
        return "same"
    median, least, most = median_of(repeats), min(repeats), max(repeats)
    is_a_tie = least <= 1 <= most or max(median, 1 / median) <= min(most / least, _SMALL)
    return f"{median:.2f}" + " (tie)" * is_a_tie


def median_of(repeats: list[float]) -> float:
    """Between two ratios it takes their geometric mean, which favours neither side."""
    return math.sqrt(statistics.median_low(repeats) * statistics.median_high(repeats))


def chart(runs: list[Run], path: Path) -> None:
    by_application = finals_of(runs)
    figure = Figure(figsize=(9, 1.6 + 0.5 * len(by_application)), layout="constrained")
    axes = figure.subplots()
    for at, peer in enumerate(PEERS):
        points = [
            (ratio, row + (at - 2.5) / 8)
            for row, finals in enumerate(by_application.values())
            for ratio in ratios(finals, peer)
        ]
        axes.scatter([x for x, _ in points], [y for _, y in points], s=22, marker="osD^vx"[at], label=peer)
    axes.axvline(1, color="grey", linewidth=0.7, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="PANDA's throughput over the peer's, in each final")
    axes.set_yticks(range(len(by_application)), list(by_application))
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=len(PEERS))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "panda"}):
        figure.savefig(path, metadata={"Date": None})
