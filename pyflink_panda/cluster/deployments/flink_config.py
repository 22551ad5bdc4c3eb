"""Flink's `config.yaml`, whose keys may be written with dots or be nested."""

from collections.abc import Mapping
from typing import Any

from pyflink_panda.cluster.deployments.needs import (
    AUTOSCALER_SWITCHES,
    EXCLUDED,
    NETWORK_MEMORY,
    OFF_HEAP,
    PROCESS_MEMORY,
    SLOTS,
    DeploymentNeeds,
)

TEMPLATE = "taskmanager.numberOfTaskSlots: 1"


def edit(documents: list[Any], needs: DeploymentNeeds) -> None:
    if len(documents) != 1 or not isinstance(configuration := documents[0], dict):
        raise ValueError("expected Flink's configuration: one document of keys with values")
    present = sizes_in(configuration)
    sizes = {"taskmanager.cpu.cores": f"{needs.size.cores:g}", PROCESS_MEMORY: needs.total_memory(present)}
    set_entries(configuration, {**sizes, **needs.entries(present), "panda.apply": str(needs.path.resolve())})


def sizes_in(configuration: dict[str, Any]) -> dict[str, Any]:
    """The entries that size a task manager or steer the autoscaler, by their whole keys."""
    places = {
        key: _place_of(configuration, key)
        for key in (SLOTS, OFF_HEAP, NETWORK_MEMORY, EXCLUDED, *AUTOSCALER_SWITCHES)
    }
    return {key: holder.get(rest) for key, (holder, rest) in places.items()}


def set_entries(configuration: dict[str, Any], entries: Mapping[str, str]) -> None:
    for key, value in entries.items():
        holder, rest = _place_of(configuration, key)
        if str(holder.get(rest)) != value:
            holder[rest] = value


def _place_of(holder: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The nesting in which a key stands, or else the nearest that there is, and the rest of the key."""
    nestings = (each for each in holder if key.startswith(f"{each}.") and isinstance(holder[each], dict))
    outer = None if key in holder else next(nestings, None)
    return _place_of(holder[outer], key.removeprefix(f"{outer}.")) if outer else (holder, key)
