"""The type of a source's records, and how a typed or saved value becomes one of its fields."""

import datetime
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dateutil.parser import isoparser

from pyflink_panda.options import quantities

_SPACING = r"[ '_\u00a0\u202f\u2019]"
_NULLS = ("", "null", "none", "na", "n/a", "\\n")


@dataclass(frozen=True)
class Field:
    """One field of a record.

    `kind` is text, int, float, decimal, bool, bytes, date, time, timestamp, json or any.
    """

    name: str
    kind: str

    def read(self, value: object) -> Any:
        """Converts a cell's text, or a JSON value, to the field's kind. Raises ValueError if it cannot."""
        if value is None or self.kind == "any":
            return value
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if self.kind in ("text", "bytes"):
            return text if self.kind == "text" else text.encode()
        if text.strip().lower() in _NULLS:
            return None
        if isinstance(value, float) and self.kind == "int":
            # Its point groups no thousands.
            text = str(int(value)) if value.is_integer() else f"{value:.17e}"
        expected, reader = _READERS[self.kind]
        try:
            return reader(text.strip())
        except _Ambiguous as ambiguity:
            raise ValueError(f"{self.name}: {ambiguity}") from None
        except (ValueError, ArithmeticError):
            raise ValueError(f"{self.name}: expected {expected}, got {text[:40]!r}") from None


@dataclass(frozen=True)
class Schema:
    """The type of a source's records. A row or tuple is `composite`, and any other type has one field."""

    fields: tuple[Field, ...]
    composite: bool


class _Ambiguous(ValueError):
    """A number could be read in two ways."""


def folded_name(name: str) -> str:
    """A field's or column's name without case, spacing and punctuation, for comparing the two."""
    return re.sub(r"[\W_]", "", name).casefold()


def _number(text: str) -> Decimal:
    """Reads a number as any locale writes it.

    A lone point is a decimal point. A lone comma is a decimal comma, unless it could group thousands.
    """
    text = re.sub(_SPACING, "", text).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise _Ambiguous(
            f"{text!r} may mean {text.replace(',', '')} or {text.replace(',', '.')}; write one of those"
        )
    for grouping, point in ((",", "."), (".", ",")):
        if re.fullmatch(rf"[+-]?\d{{1,3}}([{grouping}]\d{{3}})+([{grouping}]\d{{3}}|[{point}]\d*)", text):
            return Decimal(text.replace(grouping, "").replace(point, "."))
    return Decimal(text.replace(",", "."))


def _whole(text: str) -> int:
    """Reads a 64-bit integer, in which a comma or a point may group thousands."""
    grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}([,.])\d{3}(\1\d{3})*", text)
    if grouped and text.count(".") == 1 and text.endswith(".000"):
        raise _Ambiguous(f"{text!r} may mean {text[:-4]} or {text.replace('.', '')}; write one of those")
    number = Decimal(text.replace(grouped[1], "")) if grouped else _number(text)
    if number != number.to_integral_value() or abs(number) >= 2**63:
        raise ValueError(text)
    return int(number)


_READERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "int": ("a whole number", _whole),
    "float": ("a number", lambda text: float(_number(text))),
    "decimal": ("a number", _number),
    "bool": ("true or false", quantities.switch),
    "date": ("a date such as 2024-12-31", datetime.date.fromisoformat),
    "time": ("a time such as 23:59:00", isoparser().parse_isotime),
    "timestamp": ("a time such as 2024-12-31 23:59:00", isoparser().isoparse),
    "json": ("JSON", json.loads),
}
