"""Reads CSV whose separator, header and order of columns have to be worked out."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyflink_panda.profile.samples.schema import Field, Schema, folded_name

_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_THE_HEADER = 20
_END = "\uffff"  # Parsed as a last line. No text holds it, so a cell that ends in it has an open quote.

Row = tuple[str, list[str]]  # Where a row stands in the file, and its cells.


@dataclass(frozen=True)
class _Reading:
    """The text as split at one delimiter: the rows up to the first `fault`, if there is one.

    A wrong delimiter can take a quote inside a cell for an opening one, so a fault counts only once the
    delimiter is known to be right.
    """

    rows: list[Row]
    fault: str = ""

    def rows_from(self, first: int) -> Iterator[Row]:
        yield from self.rows[first:]
        if self.fault:
            raise ValueError(self.fault)


def read_rows(text: str, schema: Schema, most_rows: int) -> Iterator[Row]:
    """The first rows, with cells in the order of the schema's fields. Raises ValueError with the cause."""
    declared = re.match(r"sep=(.)\n", text)
    text = "\n" + text[declared.end() :] if declared else text
    readings = {
        delimiter: _split(text, delimiter, most_rows + _MOST_ROWS_ABOVE_THE_HEADER)
        for delimiter in (declared[1] if declared else _DELIMITERS)
    }
    names = [folded_name(field.name) for field in schema.fields]
    for reading in readings.values():
        for at, (_, cells) in enumerate(reading.rows[:_MOST_ROWS_ABOVE_THE_HEADER]):
            header = [folded_name(cell) for cell in cells]
            if set(names) <= set(header):
                return _by_name(header, reading.rows_from(at + 1), names)
    reading = _only_fitting(readings, schema)
    has_a_header = len(reading.rows) > 1 and _is_a_header(reading.rows[0][1], schema)
    return reading.rows_from(1 if has_a_header else 0)


def _split(text: str, delimiter: str, most_rows: int) -> _Reading:
    lines = itertools.chain(io.StringIO(text), [_END])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    place = "line 1"
    try:
        for cells in reader:
            if cells == [_END] or len(rows) == most_rows:
                break
            if cells and cells[-1].endswith(_END):
                return _Reading(rows, f"{place}: a quote is never closed")
            if any(map(str.strip, cells)):
                rows.append((place, cells))
            place = f"line {reader.line_num + 1}"
    except csv.Error:
        limit = csv.field_size_limit()
        return _Reading(rows, f"{place}: a quote is never closed, or a cell has over {limit:,} characters")
    return _Reading(rows)


def _only_fitting(readings: dict[str, _Reading], schema: Schema) -> _Reading:
    """The one reading in which every row has a cell for each field. One without a fault comes first."""
    fitting = [
        delimiter
        for delimiter, reading in readings.items()
        if all(len(cells) == len(schema.fields) for _, cells in reading.rows)
    ]
    if not fitting:
        expected = ", ".join(field.name for field in schema.fields)
        raise ValueError(f"expected a header that names {expected}, or just those columns in every line")
    faultless = [delimiter for delimiter in fitting if not readings[delimiter].fault]
    if not faultless:
        return max((readings[delimiter] for delimiter in fitting), key=lambda reading: len(reading.rows))
    first = faultless[0]
    if other := next((each for each in faultless if readings[each] != readings[first]), None):
        raise ValueError(f"{first!r} or {other!r} may be its separator; say which in a first line sep=;")
    return readings[first]


def _by_name(header: list[str], rows: Iterator[Row], names: list[str]) -> Iterator[Row]:
    """The named columns of each row. A repeated header, as in joined files, is left out."""
    if twice := [name for name in names if header.count(name) > 1]:
        raise ValueError(f"two columns are called {twice[0]}")
    columns = [header.index(name) for name in names]
    for place, cells in rows:
        if len(cells) <= max(columns) or any(map(str.strip, cells[len(header) :])):
            raise ValueError(f"{place}: expected {len(header)} columns, got {len(cells)}")
        if [folded_name(cell) for cell in cells] != header:
            yield place, [cells[column] for column in columns]


def _is_a_header(cells: Sequence[str], schema: Schema) -> bool:
    """Whether a row is a header with other names than the fields': a word above each non-text column."""
    typed = [
        (field, cell)
        for field, cell in zip(schema.fields, cells, strict=True)
        if field.kind not in ("text", "bytes", "any")
    ]
    return bool(typed) and all(cell[:1].isalpha() and not _is_valid(cell, field) for field, cell in typed)


def _is_valid(cell: str, field: Field) -> bool:
    try:
        field.read(cell)
    except ValueError:
        return False
    return True
