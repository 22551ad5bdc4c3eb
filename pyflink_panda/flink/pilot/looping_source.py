"""A source that gives a sample's records over and over, as fast as they are taken."""

from py4j.protocol import Py4JError

from pyflink_panda.core.graph import Operator
from pyflink_panda.errors import TuningError, last_cause
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.compiled import compiled_operator
from pyflink_panda.flink.jvm.generation import environment_around
from pyflink_panda.flink.jvm.java import Java, flink_class
from pyflink_panda.flink.jvm.streams import serializer_for, stream_of
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.flink.pilot.environment import local_environment, sample_of
from pyflink_panda.flink.runtime.collected import first_records
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, sampling_for

_ENDLESS = 2**62
_CODE = """
public class PandaLoop extends org.apache.flink.streaming.api.operators.AbstractStreamOperator
    implements org.apache.flink.streaming.api.operators.OneInputStreamOperator {
  private final org.apache.flink.api.common.typeutils.TypeSerializer records;
  private final java.util.List sample;

  public PandaLoop(Object[] given, org.apache.flink.streaming.runtime.tasks.StreamTask task,
      org.apache.flink.streaming.api.graph.StreamConfig config,
      org.apache.flink.streaming.api.operators.Output output,
      org.apache.flink.streaming.runtime.tasks.ProcessingTimeService time) throws Exception {
    records = (org.apache.flink.api.common.typeutils.TypeSerializer) given[0];
    sample = new org.apache.flink.api.common.typeutils.base.ListSerializer(records).deserialize(
        new org.apache.flink.core.memory.DataInputDeserializer((byte[]) given[1]));
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(org.apache.flink.streaming.runtime.streamrecord.StreamRecord record)
      throws Exception {
    int at = (int) (((Long) record.getValue()).longValue() % sample.size());
    output.collect(record.replace(records.copy(sample.get(at))));
  }
}
"""


class LoopingSource:
    """A trial's source. It reads its sample once, in a job of its own, as the pilot would get it."""

    def __init__(self, captured: Captured, source: Operator) -> None:
        self._node: Node = captured.emitter_of(source)
        self._has_watermarks = bool(source.source and source.source.has_watermarks)
        java = local_environment(captured)
        found = sample_of(captured, source, environment_around(java), sampling_for(captured.graph))
        if found is None:
            raise TuningError(f"the sample of {source.name} is empty")
        sample = stream_of(java, found)
        self._serializer = serializer_for(sample.getType(), java)
        try:
            records = first_records(sample, "PANDA sample", SAMPLE_RECORDS)
        except Py4JError as error:
            raise TuningError(f"the sample of {source.name} cannot be read: {last_cause(error)}") from None
        if records.isEmpty():
            raise TuningError(f"the sample of {source.name} is empty")
        written = flink_class("core.memory.DataOutputSerializer")(1 << 16)
        flink_class("api.common.typeutils.base.ListSerializer")(self._serializer).serialize(records, written)
        self._bytes = bytearray(written.getCopyOfBuffer())

    def transformation(self, java_environment: Java, parallelism: int, group: str) -> Java:
        numbers = java_environment.fromSource(
            flink_class("api.connector.source.lib.NumberSequenceSource")(0, _ENDLESS),
            flink_class("api.common.eventtime.WatermarkStrategy").noWatermarks(),
            "sample",
        ).getTransformation()
        given, record_type = [self._serializer, self._bytes], self._node.java.getOutputType()
        steps = [numbers, compiled_operator("PandaLoop", _CODE, given, numbers, record_type)]
        if self._has_watermarks and self._node.type == "SourceTransformation":
            strategy = self._node.java.getWatermarkStrategy()
            marked = stream_of(java_environment, steps[-1]).assignTimestampsAndWatermarks(strategy)
            steps.append(marked.getTransformation())
        for step in steps:
            step.setParallelism(parallelism)
            step.setSlotSharingGroup(group)
        return steps[-1]
