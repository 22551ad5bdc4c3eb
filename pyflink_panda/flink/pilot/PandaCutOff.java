import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.flink.runtime.io.network.api.StopMode;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.api.operators.SourceOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.ProcessingTimeService;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/** Ends the source that it is chained to some time after its first record, as if the input were over. */
public class PandaCutOff extends AbstractStreamOperator implements OneInputStreamOperator {
  private final long nanos;
  private long records;
  private long deadline;

  public PandaCutOff(Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time) {
    nanos = (long) (((Double) given[0]).doubleValue() * 1e9);
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord record) throws Exception {
    output.collect(record);
    if (records++ == 0) deadline = System.nanoTime() + nanos;
    if (records % 1024 != 0 || System.nanoTime() < deadline) return;
    deadline = Long.MAX_VALUE;
    Object source = FieldUtils.readField((Object) getContainingTask(), "mainOperator", true);
    if (source instanceof SourceOperator) ((SourceOperator) source).stop(StopMode.DRAIN);
    else MethodUtils.invokeMethod(FieldUtils.readField(source, "userFunction", true), "cancel");
  }
}
