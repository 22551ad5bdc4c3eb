"""Gathers a sample inside the JVM, and makes a source of it."""

from pyflink_panda.flink.jvm.compiled import code_in, compiled_object, compiled_operator
from pyflink_panda.flink.jvm.java import Java, java_longs
from pyflink_panda.flink.jvm.streams import serializer_for, with_watermarks_of
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.profile.samples.runs import SAMPLE_BYTES, SAMPLE_RECORDS, Sampling, runs_among


def new_sampler(record_type: Java, environment: Java) -> Java:
    """An empty `PandaSampler` for records of this type."""
    serializer = serializer_for(record_type, environment)
    code = code_in(__package__, "PandaSampler")
    return compiled_object("PandaSampler", code, [serializer, SAMPLE_RECORDS, SAMPLE_BYTES])


def stream_in_place_of(node: Node, sampler: Java, environment: Java) -> Java | None:
    """The transformation of the sampler's records, with the node's own type and watermarks. None if empty."""
    if sampler.records().isEmpty():
        return None
    return with_watermarks_of(node, environment.fromCollection(sampler.records(), node.java.getOutputType()))


def runs_of(whole: Java, records: int, sampling: Sampling) -> Java:
    """The transformation of runs from all over a table's source that can only be read from its start."""
    record_type = whole.getOutputType()
    starts = java_longs([run.start for run in runs_among(records, sampling)])
    given = [record_type.toSerializer(), starts, sampling.run_records]
    return compiled_operator("PandaRuns", code_in(__package__, "PandaRuns"), given, whole, record_type)
