"""What the timing of SQL runs in place of a job's Python UDFs, its sinks, and the end of its input."""

from typing import NamedTuple

from pyflink_panda.flink.jvm.compiled import code_in, compiled_operator
from pyflink_panda.flink.jvm.java import Java, class_name, flink_class, get_field, has_field, serialized
from pyflink_panda.flink.jvm.streams import discarded, stream_of
from pyflink_panda.flink.jvm.transformations import Node

_FORMATS = {"json": "formats.json.JsonFormatFactory", "csv": "formats.csv.CsvFormatFactory"}


class UdfResults(NamedTuple):
    """The serialized `rows` that an operator of UDFs emitted in the pilot, as a Java list."""

    rows: Java
    for_each_input: float


def replaying(udfs: Node, results: UdfResults) -> Java:
    """The transformation that gives the input of a copied Python operator the results from the pilot."""
    operator, row_type, projection = (
        udfs.operator,
        udfs.java.getOutputType(),
        "forwardedFieldGeneratedProjection",
    )
    given = [
        get_field(operator, projection) if has_field(operator, projection) else None,
        row_type.toSerializer(),
        results.rows,
        get_field(operator, "udfOutputType").getFieldCount(),
        float(results.for_each_input),
    ]
    return _operator("PandaUdfResults", given, udfs.java.getInputs().get(0), row_type)


def cut_off(source: Java, seconds: float) -> Java:
    """The source's records of so many seconds, after which its input ends."""
    return _operator("PandaCutOff", [float(seconds)], source, source.getOutputType())


def discarding(environment: Java, before: Java, sinks: list[Node]) -> Java:
    """A sink that writes nothing. It encodes the rows for each of these sinks that takes JSON or CSV."""
    row_type = before.getOutputType()
    for factory in filter(None, map(_format_of, sinks)) if class_name(row_type) == "InternalTypeInfo" else ():
        encoding = flink_class(factory)().createEncodingFormat(
            None, flink_class("configuration.Configuration")()
        )
        encoder = encoding.createRuntimeEncoder(None, row_type.getDataType())
        before = _operator("PandaEncoding", [encoder], before, row_type)
    return discarded(stream_of(environment, before))


def _format_of(sink: Node) -> str | None:
    """The factory of a format like the sink's. Its own is never run, as that may call a schema registry."""
    classes = serialized(sink.factory or sink.java.getSink()).replace(b"/", b".")
    return next(
        (each for name, each in _FORMATS.items() if f"flink.formats.{name}.".encode() in classes), None
    )


def _operator(name: str, given: list[Java], before: Java, output_type: Java) -> Java:
    return compiled_operator(name, code_in(__package__, name), given, before, output_type)
