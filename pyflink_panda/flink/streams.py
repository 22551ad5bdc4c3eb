"""Finds the transformation that a hint on a stream is about."""

from collections.abc import Collection
from typing import Any

from pyflink.datastream import DataStream, DataStreamSink, KeyedStream

from pyflink_panda.flink.transformations import Transformations


def hinted_transformation(stream: Any, keys: Collection[str]) -> int:
    if isinstance(stream, DataStreamSink):
        return int(stream._j_data_stream_sink.getTransformation().getId())
    if isinstance(stream, DataStream):
        transformation = stream._j_data_stream.getTransformation()
        node = Transformations.reachable_from([transformation]).nodes[transformation.getId()]
        if not node.is_virtual or (isinstance(stream, KeyedStream) and set(keys) <= {"keys"}):
            return node.id
    raise ValueError(
        "this stream is not the output of one operator; hint the stream that an operator returns"
    )
