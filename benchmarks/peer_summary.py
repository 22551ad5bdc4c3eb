"""Sums up the runs of `compare.py` on real cores in several ways, since a few large gains carry any mean."""

import statistics
from collections.abc import Iterator

from applications import APPLICATIONS
from peer_results import (
    BEST,
    EXPERT,
    SETTINGS,
    WRITTEN,
    PeerRun,
    as_a_table,
    median_of,
    peers_in,
    ratios,
    repetitions_of,
)

_SUMMARIES = (  # A row's heading, its average, and which applications count in it.
    ("The median of all {}", median_of, lambda _: True),
    (
        "The geometric mean of the {} without a lookup",
        statistics.geometric_mean,
        lambda x: not x.can_be_async,
    ),
    ("The geometric mean of the {} unsealed", statistics.geometric_mean, lambda x: not x.sealed),
    ("The geometric mean of the {} sealed", statistics.geometric_mean, lambda x: x.sealed),
)


def tables(runs: list[PeerRun]) -> Iterator[str]:
    by_application = repetitions_of([run for run in runs if not run.emulated])
    peers = [peer for peer in peers_in(runs) if peer in (WRITTEN, EXPERT, SETTINGS, BEST)]
    rows = []
    for heading, average, counts in _SUMMARIES:
        if counted := [each for name, each in by_application.items() if counts(APPLICATIONS[name])]:
            averages = (average([median_of(ratios(each, peer)) for each in counted]) for peer in peers)
            rows.append([heading.format(len(counted)), *(f"{each:.2f}" for each in averages)])
    if rows:
        yield as_a_table(["On real cores", *peers], rows)
