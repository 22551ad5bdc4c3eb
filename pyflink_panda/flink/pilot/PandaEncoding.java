import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.ProcessingTimeService;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/** Encodes each row as a sink would, and writes it nowhere. */
public class PandaEncoding extends AbstractStreamOperator implements OneInputStreamOperator {
  private final SerializationSchema format;

  public PandaEncoding(Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time)
      throws Exception {
    format = (SerializationSchema) given[0];
    format.open(null);
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord record) {
    format.serialize(record.getValue());
    output.collect(record);
  }
}
