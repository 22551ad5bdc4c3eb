"""The charts that a plan's page and a running job's page share."""

from collections.abc import Sequence

from markupsafe import Markup

from jax_model.prediction import Part
from pyflink_panda.report import charts
from pyflink_panda.solve.answers import Outcome


def point_of(outcome: Outcome) -> charts.Point:
    return charts.Point(outcome.layout.slots, outcome.prediction.estimate, outcome.latency)


def where_latency_goes(outcome: Outcome, operators: Sequence[tuple[str, list[int]]]) -> Markup:
    """Each operator is a name and its stages. The analytical model tells the shares of the total."""
    waits = outcome.waits
    spent, queued = (
        each[0] * outcome.latency.value / waits.spent.sum() for each in (waits.spent, waits.queued)
    )
    parts = {
        "bundles": spent[:, Part.ENTRY],
        "buffers": (spent[:, Part.RECEIVE] - queued).clip(0),
        "queues": queued,
        "functions": spent[:, Part.FUNCTION],
        "windows and sources": spent[:, Part.STEP],
    }
    path = [(name, stages) for name, stages in operators if spent[stages].any()]
    return charts.stacked_seconds(
        [name for name, _ in path],
        {part: [seconds[stages].sum() for _, stages in path] for part, seconds in parts.items()},
    )
