"""The hint flags that override a limit: what they risk, and how they change the planning context."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pyflink_panda.core.context import PlanningContext
from pyflink_panda.options.readers import hints_by_target
from pyflink_panda.options.targets import with_hints

_PREFIX = "--panda-hint "
_CONDITIONS = {
    "partitions": (
        "every partition keeps getting records, since a silent one would hold event time back, "
        "and PANDA is on when you restore a savepoint that was taken under a backlog"
    )
}
_RISKS = {
    "unordered": "unordered lets records overtake each other",
    "stateless": "stateless gives each copy of the function its own variables and subtask index",
    "pilot": "pilot=live repeats the function's effects",
}


def may_change_results(flags: Iterable[str]) -> bool:
    """Whether any of the flags can change the job's results. An unknown one counts as if it could."""
    return any(key not in _CONDITIONS for key in _keys(flags))


def caveats(flags: Iterable[str]) -> list[str]:
    """The sentences that a user must read before giving these flags."""
    keys = _keys(flags)
    conditions = " and ".join(_CONDITIONS[key] for key in keys if key in _CONDITIONS)
    risks = "; ".join(_RISKS.get(key, f"{key} lifts a safeguard") for key in keys if key not in _CONDITIONS)
    if not risks:
        return [f"This keeps the results, provided that {conditions}."] if conditions else []
    provided = [f"It also requires that {conditions}."] if conditions else []
    return [f"This can change the job's results: {risks}.", *provided]


def with_flags(context: PlanningContext, flags: Iterable[str]) -> PlanningContext:
    """The context as it would be if the user gave these flags."""
    graph = context.graph
    for flag in flags:
        graph = with_hints(graph, context.options._replace(hint=_hints(flag)))
    return replace(context, graph=graph)


def _keys(flags: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key for flag in flags for hints in _hints(flag).values() for key in hints))


def _hints(flag: str) -> dict[str, dict[str, Any]]:
    return hints_by_target(flag.removeprefix(_PREFIX))
