"""Turns a user's sample into records of a source's own type."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyflink.common import Row
from pyflink.common.typeinfo import RowTypeInfo, TupleTypeInfo, _from_java_type

from pyflink_panda.errors import OptionError
from pyflink_panda.flink.generation import Environment
from pyflink_panda.flink.java import Java, class_name
from pyflink_panda.flink.transformations import Node
from pyflink_panda.graph import PICKLED
from pyflink_panda.samples.files import SAMPLE_RECORDS, read_sample_file
from pyflink_panda.samples.schema import Field, Schema

# By the name that Flink prints for a type. Any other is taken to be written as JSON.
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
}


def sample_records(source: Node, given: Path | Sequence[Any]) -> list[Any]:
    if not isinstance(given, Path):
        return list(given[:SAMPLE_RECORDS])
    try:
        return read_sample_file(given, _schema(source.java.getOutputType()))
    except (OSError, ValueError) as error:
        raise OptionError(f"sample: {given}: {error}") from None


def _schema(record_type: Java) -> Schema:
    if class_name(record_type) not in ("RowTypeInfo", "TupleTypeInfo"):
        return Schema((Field("the record", _KINDS.get(record_type.toString(), "json")),), composite=False)
    names = [str(name) for name in record_type.getFieldNames()]
    kinds = [_KINDS.get(record_type.getTypeAt(at).toString(), "json") for at in range(len(names))]
    return Schema(tuple(map(Field, names, kinds)), composite=True)


def stream_of(records: Sequence[Any], source: Node, environment: Environment) -> Java:
    """It gets its timestamps and watermarks as the source's own records would."""
    java_type = source.java.getOutputType()
    try:
        record_type = None if java_type.toString() == PICKLED else _from_java_type(java_type)
        if isinstance(record_type, RowTypeInfo | TupleTypeInfo):
            arity = java_type.getArity()
            if any(
                isinstance(each, str) or (not isinstance(each, dict) and len(each) != arity)
                for each in records
            ):
                raise ValueError(f"each record needs {arity} fields")
            records = [
                tuple(each) if isinstance(each, Row | list) and not hasattr(each, "_fields") else each
                for each in records
            ]
        stream = environment.from_collection(records, record_type)._j_data_stream
    except Exception as error:  # PyFlink's conversions fail in any number of ways.
        cause = str(error).strip().splitlines()[:2]
        raise OptionError(
            f"sample: it does not fit the source's type {java_type.toString()}: {' '.join(cause)}"
        ) from None
    if source.type == "SourceTransformation":
        return stream.assignTimestampsAndWatermarks(source.java.getWatermarkStrategy())
    return stream
