"""Reads a plan file, which people may have edited.

Unlike the other files, it is read without pydantic, whose import would use up much of what `apply` may add.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pyflink_panda.core.cluster import TaskManagerSize
from pyflink_panda.core.concurrency import RampEnd, ServiceLimit
from pyflink_panda.core.profile import Basis, KeyedState, OperatorProfile
from pyflink_panda.errors import OptionError
from pyflink_panda.levers.lever import SavedField
from pyflink_panda.levers.table import LEVERS
from pyflink_panda.options import quantities
from pyflink_panda.options.hints import read_hints
from pyflink_panda.options.readers import text
from pyflink_panda.planfile.schema import (
    FINDINGS_OF_ANY_PART,
    FINDINGS_OF_THE_OPERATOR,
    NEWEST_FORMAT,
    GivenOptions,
    SavedJob,
    SavedOperator,
)

_MOST_BYTES = 16 * 2**20
_REQUIRED = object()


class _BadField(ValueError):
    """Says what is wrong with a value, after the path to it, such as `jobs[0]: operators[2]: id`."""

    def __init__(self, key: str | int, cause: ValueError) -> None:
        self.is_of_an_item = isinstance(key, int)
        place = f"[{key}]" if self.is_of_an_item else key
        continues_the_path = isinstance(cause, _BadField) and cause.is_of_an_item
        super().__init__(f"{place}{cause}" if continues_the_path else f"{place}: {cause}")


def read_plans(path: Path) -> list[SavedJob]:
    """The jobs of a plan file. Raises OptionError, which names the file and the field that is wrong."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"a plan has at most {_MOST_BYTES >> 20} MB")
        document = json.loads(content, object_pairs_hook=_without_repeats)
        if (found := _get(document, "format", quantities.count)) > NEWEST_FORMAT:
            raise ValueError(
                f"it has format {found}, and this release reads up to {NEWEST_FORMAT}; upgrade pyflink-panda"
            )
        return list(_get(document, "jobs", _each(_job)))
    except RecursionError:
        raise OptionError(f"{path}: nested too deeply") from None
    except json.JSONDecodeError as error:
        raise OptionError(f"{path}: not JSON: {error}") from None
    except (OSError, ValueError) as error:
        raise OptionError(f"{path}: {error}") from None


def _job(entry: object) -> SavedJob:
    operators = _get(entry, "operators", _each(_operator))
    _without_repeats([(operator.id, None) for operator in operators])
    return SavedJob(
        name=_get(entry, "name", text, None),
        operators=operators,
        pilot=_get(entry, "pilot", text, None),
        lever_values=_values(entry, (field for lever in LEVERS for field in lever.job_fields)),
        given=_get(entry, "given", lambda given: _given(given, operators), None),
        slots=_get(entry, "slots", quantities.count, None),
        task_manager=_get(entry, "task_manager", _task_manager, None),
        held_vertices=_get(entry, "held_vertices", _each(_vertex_id), None),
    )


def _vertex_id(value: object) -> str:
    if not re.fullmatch("[0-9a-f]{32}", found := text(value)):
        raise ValueError(f"expected 32 hexadecimal digits, got {found!r:.40}")
    return found


def _task_manager(entry: object) -> TaskManagerSize:
    return TaskManagerSize(
        slots=_get(entry, "slots", quantities.count),
        cores=_get(entry, "cores", quantities.ratio),
        memory_mb=_get(entry, "memory_mb", quantities.count),
        python_memory_mb=round(_get(entry, "python_memory_mb", quantities.ratio)),
    )


def _given(entry: object, operators: Iterable[SavedOperator]) -> GivenOptions:
    ids = {operator.id for operator in operators}

    def by_operator(hints: object) -> dict[str, dict[str, Any]]:
        if not isinstance(hints, dict) or not all(at in ids and isinstance(hints[at], dict) for at in hints):
            raise ValueError("expected an object of hints for each id of an operator")
        return {at: _read_at(at, keys, read_hints) for at, keys in hints.items()}

    return GivenOptions(
        code=_get(entry, "code", text),
        order=_get(entry, "order", quantities.one_of("keyed", "strict", "any"), None),
        hints=_get(entry, "hints", by_operator, {}),
    )


def _operator(entry: object) -> SavedOperator:
    return SavedOperator(
        id=_get(entry, "id", text),
        name=_get(entry, "name", text),
        lever_values=_values(entry, (field for lever in LEVERS for field in lever.operator_fields)),
        inputs=_get(entry, "inputs", _each(text), None),
        code=_get(entry, "code", text, None),
        found=_get(entry, "pilot", _pilot_findings, OperatorProfile()),
        splits=_get(entry, "pilot", _splits, None),
        basis=_get(entry, "basis", quantities.one_of(*Basis), None),
    )


def _values(entry: object, fields: Iterable[SavedField]) -> dict[str, Any]:
    return {
        each.name: _get(entry, each.name, each.read, _REQUIRED if each.is_required else None)
        for each in fields
    }


def _splits(entry: object) -> tuple[int, int] | None:
    partitions = _get(entry, "partitions", quantities.count, None)
    return (partitions, _get(entry, "readers", quantities.count, partitions)) if partitions else None


def _pilot_findings(entry: object) -> OperatorProfile:
    switches = (*FINDINGS_OF_ANY_PART, *FINDINGS_OF_THE_OPERATOR)
    return OperatorProfile(
        state=_get(entry, "state", _each(text), ()),
        encodes=_get(entry, "encodes", quantities.switch, None),
        service=_get(entry, "service", _failing_service, None),
        keyed_state=_get(entry, "keyed_state", _keyed_state, None),
        **{name: _get(entry, name, quantities.switch, False) for name in switches},
    )


def _keyed_state(entry: object) -> KeyedState:
    return KeyedState(
        cache_entries=round(_get(entry, "cache_entries", quantities.ratio)),
        lossy=_get(entry, "lossy", text, ""),
        unseen=_get(entry, "unseen", text, ""),
    )


def _failing_service(entry: object) -> ServiceLimit:
    return ServiceLimit(
        calls_at_once=_get(entry, "calls_at_once", quantities.count),
        calls_per_second=_get(entry, "calls_per_second", quantities.ratio),
        end=RampEnd.ERRORS,
        errors_at=_get(entry, "errors_at", quantities.count),
    )


def _get(entry: object, key: str, read: Callable[[object], Any], default: object = _REQUIRED) -> Any:
    """Reads one field of a JSON object. A null counts as missing."""
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object with {key!r}")
    if entry.get(key) is None:
        if default is _REQUIRED:
            raise ValueError(f"{key!r} is missing")
        return default
    return _read_at(key, entry[key], read)


def _read_at(key: str | int, value: object, read: Callable[[Any], Any]) -> Any:
    try:
        return read(value)
    except ValueError as error:
        raise _BadField(key, error) from None


def _each(read: Callable[[object], Any]) -> Callable[[object], tuple[Any, ...]]:
    """A reader of a list whose items `read` reads."""

    def read_list(entries: object) -> tuple[Any, ...]:
        if not isinstance(entries, list):
            raise ValueError("expected a list")
        return tuple(_read_at(at, entry, read) for at, entry in enumerate(entries))

    return read_list


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The pairs as a dict. A repeated key is refused: after a careless merge, either value could be meant."""
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} stands twice")
    return dict(pairs)
