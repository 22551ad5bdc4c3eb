"""Stores the costs that `observe` measured in a running job, for that job's next plan."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from jax_model.workload import Cost, Kind
from pyflink_panda.core.files import data_folder, write_atomically
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.outputs import MAIN_OUTPUT
from pyflink_panda.core.profile import Basis, OperatorProfile, Profile

_MOST_BYTES = 4 * 2**20
_SLOW_SINK_SECONDS = 200e-6  # Any less may be the model's own error about the operators in its chain.


@dataclass(frozen=True)
class ObservedCost:
    """What was observed of one operator. It holds while the operator has this `signature`.

    A figure that was not observed is None. The field names are those of the stored file.
    """

    signature: str
    cost: Cost | None = None
    selectivity: float | None = None
    hot_key_share: float | None = None

    def __post_init__(self) -> None:
        amounts = [*vars(self.cost or Cost()).values(), self.selectivity or 0]
        if not (all(0 <= each < 1e9 for each in amounts) and 0 <= (self.hot_key_share or 0) <= 1):
            raise ValueError("costs and selectivities must be from 0 up, and shares from 0 to 1")


@dataclass(frozen=True)
class _Stored:
    format: Literal[1]
    operators: dict[str, ObservedCost]


def key_of(job_name: str | None, graph: LogicalGraph) -> str:
    """The key under which a job's observed costs are stored. It is the same for every plan of the job.

    Only the key of a job with a name survives an edit to one of its functions.
    """
    identity = job_name or [
        (graph.code_of(op.id), op.relation and op.relation.signed_as) for op in graph.shown
    ]
    return _digest([identity, *((op.id, op.name, *map(str, graph.wiring_of(op.id))) for op in graph.shown)])


def signature_of(operator: Operator) -> str:
    """A digest of the operator's code and hints, so that a later edit or hint voids its observed cost.

    A digest of the values that its function reads follows a dot, if it reads any.
    """
    hints, code = operator.hints, operator.function and operator.function.code
    stated: tuple[object, ...] = (hints.cost, hints.wait, hints.selectivity, hints.keys)
    if operator.async_calls:  # A cost that was stored with no capacity is not that of one call.
        stated += (operator.async_calls.capacity,)
    written = _digest([code, operator.relation and operator.relation.signed_as, operator.sink_class, *stated])
    return (
        f"{written}.{operator.function.values}" if operator.function and operator.function.values else written
    )


def file_of(key: str) -> Path:
    return data_folder() / "observed" / f"{key}.json"


def store(key: str, observed: Mapping[str, ObservedCost], are_rough: bool = False) -> Path:
    """Merges observed costs into the job's file, and returns its path.

    An older figure stays unless it was observed again. Costs that `are_rough` replace no older cost. A file
    that cannot be read is left alone.
    """
    from jax_model.documents import adapter_for

    path = file_of(key)
    known = read_observed_costs(path)
    for operator_id, observed_cost in observed.items():
        if (before := known.get(operator_id)) and before.signature == observed_cost.signature:
            observed_cost = replace(observed_cost, cost=None) if are_rough and before.cost else observed_cost
            observed_cost = replace(
                before, **{name: new for name, new in vars(observed_cost).items() if new is not None}
            )
        known[operator_id] = observed_cost
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(
        path, adapter_for(_Stored).dump_json(_Stored(1, known), indent=2, exclude_none=True) + b"\n"
    )
    return path


def read_observed_costs(path: Path) -> dict[str, ObservedCost]:
    """The costs in a file, by operator id. A missing file has none, and a bad one raises ValueError."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"{path} has more than {_MOST_BYTES >> 20} MB")
        from jax_model.documents import parsed  # Slow to import, and most jobs have no such file.

        return parsed(_Stored, path.read_bytes(), str(path)).operators
    return {}


def with_observed_costs(
    profile: Profile, graph: LogicalGraph, job_name: str | None, say: Callable[[str], None]
) -> Profile:
    """The profile, corrected by what `observe` has stored for this job."""
    try:
        observed = read_observed_costs(file_of(key_of(job_name, graph)))
    except (OSError, ValueError) as error:
        say(f"warning: what was observed of this job is not used: {error}")
        return profile
    return {
        op.id: _with_observed_cost(profile[op.id], op, observed_cost)
        if (observed_cost := observed.get(op.id)) and _holds(observed_cost, op, profile[op.id])
        else profile[op.id]
        for op in graph.operators
    }


def _holds(observed_cost: ObservedCost, operator: Operator, known: OperatorProfile) -> bool:
    """Whether an observed cost is still valid for the operator.

    A signature with no digest of values cannot show that those are unchanged, so it gives way to the pilot.
    """
    signature = signature_of(operator)
    is_of_this_code = observed_cost.signature == signature.partition(".")[0]
    return observed_cost.signature == signature or (is_of_this_code and known.basis is not Basis.MEASURED)


def _with_observed_cost(
    known: OperatorProfile, operator: Operator, observed_cost: ObservedCost
) -> OperatorProfile:
    if observed_cost.cost:
        is_significant = bool(operator.function) or (
            operator.kind is Kind.SINK and observed_cost.cost.wall_seconds >= _SLOW_SINK_SECONDS
        )
        known = replace(
            known,
            basis=Basis.MEASURED,
            cost=observed_cost.cost,
            unmeasured_because="",
            overheads=replace(known.overheads, growth=1, timed_within=0),
            observed=is_significant,
        )
    if observed_cost.selectivity is not None and len(known.selectivity) == 1:
        known = replace(known, selectivity={MAIN_OUTPUT: observed_cost.selectivity})
    if observed_cost.hot_key_share is not None and known.keys:
        from jax_model.skew import with_a_hot_key

        known = replace(known, keys=with_a_hot_key(known.keys, observed_cost.hot_key_share))
    return known


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]
