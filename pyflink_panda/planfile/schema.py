"""What a plan file holds, and which of it is read back. Each lever declares its own fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jax_model.workload import Workers
from pyflink_panda.core.cluster import TaskManagerSize
from pyflink_panda.core.profile import OperatorProfile
from pyflink_panda.levers.lever import SavedValues
from pyflink_panda.levers.table import SETTINGS
from pyflink_panda.levers.workers import MANAGED_WORKERS

# Format 2 adds fields that a reader of format 1 would skip, and then reorder records. A file that needs none
# of them is still written as format 1.
NEWEST_FORMAT, FIELDS_SINCE_FORMAT_2 = 2, frozenset({"threads", "ordered_fan_out", "capacity"})
# The switches under an operator's `pilot`, which are fields of its profile. Its parts include its helpers.
FINDINGS_OF_ANY_PART = ("crashed", "acts_on_import")
FINDINGS_OF_THE_OPERATOR = ("harmless", "would_act", "observed", "checked")


@dataclass(frozen=True)
class SavedOperator:
    """One of the user's operators in a plan file. What the file leaves out is None.

    `found` is what the pilot saw, which the file calls `pilot`. `splits` are a source's `partitions` and
    `readers` in there. `code` is a digest of the operator's functions.
    """

    id: str
    name: str
    inputs: tuple[str, ...] | None
    code: str | None
    found: OperatorProfile
    splits: tuple[int, int] | None
    basis: str | None
    lever_values: Mapping[str, Any]


@dataclass(frozen=True)
class GivenOptions:
    """The `order` and the `hints`, by operator id, that a plan was made with. `code` digests the job's."""

    code: str
    order: str | None
    hints: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class SavedJob:
    """The plan of one job in a plan file. `pilot` is `off` if it was made with no pilot."""

    name: str | None
    operators: tuple[SavedOperator, ...]
    pilot: str | None
    lever_values: Mapping[str, Any]
    given: GivenOptions | None = None
    slots: int | None = None
    task_manager: TaskManagerSize | None = None
    held_vertices: tuple[str, ...] | None = None

    @property
    def settings(self) -> dict[str, str]:
        """The entries of Flink's configuration that the plan sets."""
        settings = {x.key: f"{amount}{x.unit}" for x in SETTINGS if (amount := self.lever_values[x.saved_as])}
        has_own_processes = self.lever_values["workers"] == Workers.PER_OPERATOR
        return settings | ({MANAGED_WORKERS: "false"} if has_own_processes else {})

    @property
    def values(self) -> SavedValues:
        return SavedValues(self.lever_values, {each.id: each.lever_values for each in self.operators})
