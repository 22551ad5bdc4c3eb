"""Records a remote source's sample as bytes, and makes a source of those again."""

from collections.abc import Sequence

from pyflink_panda.flink.jvm.compiled import code_in, compiled_operator
from pyflink_panda.flink.jvm.java import Java, flink_class, items, java_list
from pyflink_panda.flink.jvm.streams import serializer_for, stream_of, with_watermarks_of
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.flink.runtime.collected import first_records
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS


def record(node: Node, sample: Java, environment: Java) -> list[bytes]:
    """Runs the transformation `sample`, which stands for the node, in a job of its own."""
    written = stream_of(environment, _recording(node, sample, environment, plays=False))
    return list(map(bytes, items(first_records(written, "PANDA snapshot", SAMPLE_RECORDS))))


def played(node: Node, records: Sequence[bytes], environment: Java) -> Java:
    """The transformation of recorded records, with the node's own type and watermarks."""
    source = environment.fromCollection(java_list(list(map(bytearray, records))), _bytes_type())
    stream = stream_of(environment, _recording(node, source.getTransformation(), environment, plays=True))
    return with_watermarks_of(node, stream)


def _recording(node: Node, before: Java, environment: Java, plays: bool) -> Java:
    own = node.java.getOutputType()
    given = [serializer_for(own, environment), plays]
    code = code_in(__package__, "PandaRecording")
    return compiled_operator("PandaRecording", code, given, before, own if plays else _bytes_type())


def _bytes_type() -> Java:
    return flink_class("api.common.typeinfo.PrimitiveArrayTypeInfo").BYTE_PRIMITIVE_ARRAY_TYPE_INFO
