"""Turns a user's sample into records of a source's own type."""

import base64
import datetime
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyflink.common import Row
from pyflink.common.typeinfo import RowTypeInfo, TupleTypeInfo, _from_java_type

from pyflink_panda.core.graph import PICKLED
from pyflink_panda.errors import OptionError
from pyflink_panda.flink.jvm.generation import Environment, java_environment
from pyflink_panda.flink.jvm.java import Java, class_name, flink_class, items, java_list
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.profile.samples.files import read_sample_file
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS
from pyflink_panda.profile.samples.schema import Field, Schema

# A field's kind, by the name that Flink prints for its type. Any other is taken to be written as JSON.
_KINDS = {
    **dict.fromkeys(("String", "Character"), "text"),
    **dict.fromkeys(("Byte", "Short", "Integer", "Long", "BigInteger"), "int"),
    **dict.fromkeys(("Float", "Double"), "float"),
    **dict.fromkeys(("Date", "LocalDate"), "date"),
    **dict.fromkeys(("Time", "LocalTime"), "time"),
    **dict.fromkeys(("Timestamp", "LocalDateTime"), "timestamp"),
    "BigDecimal": "decimal",
    "Boolean": "bool",
    "byte[]": "bytes",
    PICKLED: "any",
    # The roots of SQL's types.
    **dict.fromkeys(("CHAR", "VARCHAR"), "text"),
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), "int"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TIMESTAMP_WITHOUT_TIME_ZONE", "TIMESTAMP_WITH_LOCAL_TIME_ZONE"), "timestamp"),
    **dict.fromkeys(("BINARY", "VARBINARY"), "bytes"),
    "DATE": "date",
    "TIME_WITHOUT_TIME_ZONE": "time",
    "DECIMAL": "decimal",
    "BOOLEAN": "bool",
}


def sample_records(source: Node, given: Path | Sequence[Any]) -> list[Any]:
    """The first records of the list or file that the user gave for a source."""
    if not isinstance(given, Path):
        return list(given[:SAMPLE_RECORDS])
    try:
        return read_sample_file(given, _schema(source.java.getOutputType()))
    except (OSError, ValueError) as error:
        raise OptionError(f"sample: {given}: {error}") from None


def _schema(record_type: Java) -> Schema:
    if class_name(record_type) == "InternalTypeInfo":
        return Schema(
            tuple(Field(name, _KINDS.get(root, "json")) for name, root in _columns(record_type)),
            composite=True,
        )
    if class_name(record_type) not in ("RowTypeInfo", "TupleTypeInfo"):
        return Schema((Field("the record", _KINDS.get(record_type.toString(), "json")),), composite=False)
    names = [str(name) for name in record_type.getFieldNames()]
    kinds = [_KINDS.get(record_type.getTypeAt(at).toString(), "json") for at in range(len(names))]
    return Schema(tuple(map(Field, names, kinds)), composite=True)


def _columns(record_type: Java) -> list[tuple[str, str]]:
    """The name and the type root of each of a table's columns."""
    fields = items(record_type.toRowType().getFields())
    return [(field.getName(), field.getType().getTypeRoot().name()) for field in fields]


def stream_of(records: Sequence[Any], source: Node, environment: Environment) -> Java:
    """A Java stream of the records, with the source's own type, timestamps and watermarks."""
    java_type = source.java.getOutputType()
    try:
        if class_name(java_type) == "InternalTypeInfo":
            stream = java_environment(environment).fromCollection(_table_rows(records, java_type), java_type)
        else:
            record_type = None if java_type.toString() == PICKLED else _from_java_type(java_type)
            if isinstance(record_type, RowTypeInfo | TupleTypeInfo):
                records = _with_arity(records, java_type.getArity())
            stream = environment.from_collection(records, record_type)._j_data_stream
    except Exception as error:  # PyFlink's conversions fail in any number of ways.
        cause = str(error).strip().splitlines()[:2]
        raise OptionError(
            f"sample: it does not fit the source's type {java_type.toString()}: {' '.join(cause)}"
        ) from None
    if source.type == "SourceTransformation":
        return stream.assignTimestampsAndWatermarks(source.java.getWatermarkStrategy())
    return stream


def _with_arity(records: Sequence[Any], arity: int) -> list[Any]:
    if any(isinstance(each, str) or (not isinstance(each, dict) and len(each) != arity) for each in records):
        raise ValueError(f"each record needs {arity} fields")
    return [
        tuple(each) if isinstance(each, Row | list) and not hasattr(each, "_fields") else each
        for each in records
    ]


def _table_rows(records: Sequence[Any], record_type: Java) -> Java:
    """A Java list of `RowData`, made by Flink's JSON format, which knows every SQL type."""
    columns = _columns(record_type)
    reader = flink_class("formats.json.JsonRowDataDeserializationSchema")(
        record_type.toRowType(),
        record_type,
        False,
        False,
        flink_class("formats.common.TimestampFormat").ISO_8601,
    )
    reader.open(None)
    rows = []
    for record in _with_arity(records, len(columns)):
        values = [record.get(name) for name, _ in columns] if isinstance(record, dict) else record
        row = {
            name: _json_timestamp(value, root) for (name, root), value in zip(columns, values, strict=True)
        }
        rows.append(reader.deserialize(bytearray(json.dumps(row, default=_json_text).encode())))
    return java_list(rows)


def _json_timestamp(value: object, root: str) -> object:
    """A timestamp as Flink's JSON format reads it, and any other value as it is. No zone means UTC."""
    if not isinstance(value, datetime.datetime):
        return value
    in_utc = value.astimezone(datetime.timezone.utc).replace(tzinfo=None) if value.tzinfo else value
    return in_utc.isoformat() + ("Z" if root == "TIMESTAMP_WITH_LOCAL_TIME_ZONE" else "")


def _json_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
