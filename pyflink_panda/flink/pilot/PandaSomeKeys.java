import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.ProcessingTimeService;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/** Passes on the records of one key in eight. */
public class PandaSomeKeys extends AbstractStreamOperator implements OneInputStreamOperator {
  private final KeySelector keys;

  public PandaSomeKeys(Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time) {
    keys = (KeySelector) given[0];
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord record) throws Exception {
    if ((keys.getKey(record.getValue()).hashCode() & 7) == 0) output.collect(record);
  }
}
