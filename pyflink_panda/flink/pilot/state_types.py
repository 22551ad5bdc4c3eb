"""Finds a keyed state that some path of a function's code may give a value of another type than its own."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pyflink.common import Row

from pyflink_panda.analysis.code.reach import attributes
from pyflink_panda.analysis.state.shapes import (
    ANY_PART,
    FLOAT,
    INT,
    UNKNOWN,
    Path,
    Shape,
    Shapes,
    container,
    may_differ,
    scalar,
)
from pyflink_panda.analysis.state.written_types import State, TypeFlow
from pyflink_panda.flink.capture.entry_points import entry_points

_SCALARS = {
    **dict.fromkeys(("TinyIntCoder", "SmallIntCoder", "IntCoder", "BigIntCoder"), int),
    "FloatCoder": float,
    "DoubleCoder": float,
    "BooleanCoder": bool,
    "CharCoder": str,
}
_DEEPEST, _MOST_PARTS = 4, 50


class TypeFindings(NamedTuple):
    """Names a state that may get a value of another type, or one that the sample never made."""

    lossy: str = ""
    unseen: str = ""


class StateTypes:
    """Reads `function`, which is PyFlink's adapter, with the types of the records that it has been given.

    A float in those may as well be an integer, unless it is among the `float_fields` of its input.
    """

    def __init__(self, function: object, float_fields: Sequence[Sequence[Path]]) -> None:
        self._function, self._float_fields = function, float_fields
        self._records: dict[str, Shapes] = defaultdict(set)

    def note(self, method: str, record: object) -> None:
        _add(self._records[method], record, _DEEPEST)

    def findings(self, handles: Mapping[str, Any]) -> TypeFindings:
        """Checks the states that the function has made, whose `handles` are by name."""
        states = {}
        for name, handle in handles.items():
            coder = getattr(handle, "_map_value_coder", None) or handle._value_coder
            if _rounds(coder):
                return TypeFindings(lossy=name)
            states[id(handle)] = State(name, _shape_of(coder), is_a_list=hasattr(handle, "add_all"))
        for method, records in self._records.items():
            is_the_second = method.endswith(("2", "broadcast_element"))
            _doubt_the_floats(records, self._float_fields[-1 if is_the_second else 0])
        flow, folds = TypeFlow(states), [each for handle in handles.values() for each in _folds_of(handle)]
        for entry in (each for each in entry_points(self._function).per_record if each not in folds):
            flow.result(entry, self._records_for(getattr(entry, "__name__", "")))
        flow.finish()
        if unseen := flow.described - handles.keys():
            return TypeFindings(unseen=min(unseen))
        for handle in handles.values():
            _fold(flow, handle, states[id(handle)], self._records_for("process_element"))
        lossy = (each.name for each in states.values() if may_differ(each.written, each.declared))
        return TypeFindings(lossy=next(lossy, ""))

    def _records_for(self, method: str) -> Shapes:
        called_as = re.sub("^(map|flat_map|filter)", "process_element", method)
        return self._records.get(called_as) or {UNKNOWN}


def _add(shapes: Shapes, value: object, depth: int) -> None:
    """Adds a value's type to these, and the types of its parts to theirs."""
    if not (parts := list(itertools.islice(_parts_of(value), _MOST_PARTS)) if depth else []):
        shapes.add(scalar(type(value)) if not isinstance(value, list | dict) else _of_class(shapes, value))
    for key, part in parts:
        known = _of_class(shapes, value).parts
        place = key if key in known or len(known) < 2 * _MOST_PARTS else ANY_PART
        _add(known.setdefault(place, set()), part, depth - 1)


def _of_class(shapes: Shapes, value: object) -> Shape:
    own = (each for each in shapes if each.cls is type(value) and each is not scalar(each.cls))
    shapes.add(shape := next(own, Shape(type(value))))
    return shape


def _parts_of(value: object) -> Iterable[tuple[Hashable, object]]:
    if isinstance(value, list | tuple | Row):
        return itertools.chain(zip(getattr(value, "_fields", ()), value, strict=False), enumerate(value))
    return (value if isinstance(value, dict) else attributes(value)).items()


def _doubt_the_floats(shapes: Shapes, sure: Sequence[Path]) -> None:
    if FLOAT in shapes and () not in sure:
        shapes.add(INT)
    for key, parts in (item for shape in shapes for item in shape.parts.items()):
        _doubt_the_floats(parts, [path[1:] for path in sure if path and path[0] in (key, ANY_PART)])


def _folds_of(handle: Any) -> list[Any]:
    folder = getattr(handle, "_reduce_function", None) or getattr(handle, "_agg_function", None)
    return entry_points(folder).per_record


def _fold(flow: TypeFlow, handle: Any, state: State, records: Shapes) -> None:
    """Notes what a reducing or an aggregating state keeps. A window adds its records to such a state."""
    if aggregate := getattr(handle, "_agg_function", None):
        accumulators = flow.result(aggregate.create_accumulator) | {state.declared}
        state.written = flow.result(aggregate.add, state.written or records, accumulators)
    else:
        for reducer in _folds_of(handle):
            state.written |= flow.result(reducer, {state.declared}, {state.declared})


def _shape_of(coder: Any) -> Shape:
    """The type of what a coder decodes."""
    match name := type(coder).__name__:
        case "TupleCoder":
            return Shape(tuple, {at: {_shape_of(each)} for at, each in enumerate(coder._field_coders)})
        case "RowCoder":
            fields = enumerate(zip(coder._field_names, map(_shape_of, coder._field_coders), strict=True))
            return Shape(Row, {key: {shape} for at, (field, shape) in fields for key in (at, field)})
        case "GenericArrayCoder" | "PrimitiveArrayCoder":
            return container(list, {_shape_of(coder._elem_coder)})
        case "MapCoder":
            return container(dict, {_shape_of(coder._value_coder)})
    return scalar(_SCALARS.get(name))


def _rounds(coder: object) -> bool:
    """Whether a coder has a part of 32-bit floats, which a sample's round numbers may survive."""
    parts = [x for each in vars(coder).values() for x in (each if isinstance(each, list) else [each])]
    inner = (part for part in parts if type(part).__name__.endswith("Coder"))
    return type(coder).__name__ == "FloatCoder" or any(map(_rounds, inner))
