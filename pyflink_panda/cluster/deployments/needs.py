"""What a plan needs of its deployment, and the entries of Flink's configuration that say so."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pyflink_panda.core.cluster import TaskManagerSize
from pyflink_panda.options import quantities

SLOTS = "taskmanager.numberOfTaskSlots"
PROCESS_MEMORY = "taskmanager.memory.process.size"
OFF_HEAP = "taskmanager.memory.task.off-heap.size"
NETWORK_MEMORY = "taskmanager.memory.network.max"
EXCLUDED = "job.autoscaler.vertex.exclude.ids"
AUTOSCALER_SWITCHES = ("job.autoscaler.enabled", "kubernetes.operator.job.autoscaler.enabled")
PLAN_FOLDER, PLAN_NAME, APPLY = "/opt/panda", "plan.json", "--panda-apply"
T = TypeVar("T")


@dataclass(frozen=True)
class DeploymentNeeds:
    """The `slots` of a saved plan, and the size of its task managers. The plan is `text`, from `path`.

    `settings` are those of its levers that the deployment is to hold. The autoscaler must leave the
    `held_vertices` alone. They are written if the file switches it on, or if the job `is_autoscaled` anyway.
    """

    slots: int
    size: TaskManagerSize
    settings: Mapping[str, str]
    path: Path
    text: str
    held_vertices: Sequence[str] | None = None
    is_autoscaled: bool = False

    @property
    def task_managers(self) -> int:
        return math.ceil(self.slots / self.size.slots)

    def entries(self, present: Mapping[str, Any]) -> dict[str, str]:
        """The entries for a configuration. Off-heap memory that it has already is never taken away."""
        sizes = {SLOTS: str(self.size.slots), OFF_HEAP: f"{self._off_heap_mb(present)}m"}
        return sizes | dict(self.settings) | self._for_the_autoscaler(present)

    def _for_the_autoscaler(self, present: Mapping[str, Any]) -> dict[str, str]:
        if not (
            self.is_autoscaled or any(str(present.get(x)).lower() == "true" for x in AUTOSCALER_SWITCHES)
        ):
            return {}
        if self.held_vertices is None:
            raise ValueError("the plan does not say what the autoscaler must leave alone; make it again")
        excluded = [*re.findall("[0-9a-f]{32}", str(present.get(EXCLUDED))), *self.held_vertices]
        return {EXCLUDED: ";".join(dict.fromkeys(excluded))} if excluded else {}

    def total_memory(self, present: Mapping[str, Any]) -> str:
        return f"{self.size.memory_mb + self._off_heap_mb(present)}m"

    def _off_heap_mb(self, present: Mapping[str, Any]) -> int:
        return max(self.size.python_memory_mb, math.ceil(off_heap_bytes(present) / 2**20))


def off_heap_bytes(configuration: Mapping[str, Any]) -> float:
    return value_of(configuration, OFF_HEAP, quantities.size, 0.0)


def value_of(holder: Mapping[str, Any], key: str, read: Callable[[Any], T], default: T) -> T:
    """Reads one value, and names its key in an error."""
    if (value := holder.get(key)) is None:
        return default
    try:
        if isinstance(value, list | dict):
            raise ValueError("expected one value")
        return read(value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}"[:200]) from None


def with_the_plan(arguments: list[Any]) -> None:
    """Gives a job's arguments the mounted plan, in place of any other."""
    for at in reversed(range(len(arguments))):
        if str(arguments[at]).partition("=")[0] == APPLY:
            del arguments[at : at + (2 if arguments[at] == APPLY else 1)]
    arguments.extend([APPLY, f"{PLAN_FOLDER}/{PLAN_NAME}"])
