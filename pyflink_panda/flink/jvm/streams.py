"""Builds on a transformation with Java's `DataStream`, for the jobs that measure a user's job."""

from pyflink_panda.flink.jvm.java import Java, flink_class
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.flink.jvm.version import is_at_least


def stream_of(environment: Java, transformation: Java) -> Java:
    return flink_class("streaming.api.datastream.DataStream")(environment, transformation)


def with_watermarks_of(source: Node, stream: Java) -> Java:
    """The stream's transformation, with the watermarks that the source itself assigns, if it does."""
    if source.type == "SourceTransformation":
        stream = stream.assignTimestampsAndWatermarks(source.java.getWatermarkStrategy())
    return stream.getTransformation()


def serializer_for(record_type: Java, environment: Java) -> Java:
    settings = environment.getConfig()
    return record_type.createSerializer(settings.getSerializerConfig() if is_at_least(1, 19) else settings)


def discarded(stream: Java) -> Java:
    """The transformation of a sink that drops the stream's records."""
    if is_at_least(1, 19):
        return stream.sinkTo(
            flink_class("streaming.api.functions.sink.v2.DiscardingSink")()
        ).getTransformation()
    return stream.addSink(flink_class("streaming.api.functions.sink.DiscardingSink")()).getTransformation()
