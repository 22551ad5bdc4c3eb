import java.lang.reflect.Method;
import java.util.Map;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.InternalTimerServiceImpl;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.ProcessingTimeService;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/** At the end of the input, fires the processing-time timers of its chain's head, if no record has come. */
public class PandaTimerFiring extends AbstractStreamOperator implements OneInputStreamOperator {
  private static final long YEAR_MILLIS = 366L * 24 * 3600 * 1000;

  private boolean hasRecords;

  public PandaTimerFiring(
      Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time) {
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord record) {
    hasRecords = true;
  }

  public void processWatermark(Watermark mark) throws Exception {
    Object head = FieldUtils.readField((Object) getContainingTask(), "mainOperator", true);
    if (mark.getTimestamp() != Long.MAX_VALUE || hasRecords || !(head instanceof AbstractStreamOperator)) return;
    Object manager = FieldUtils.readField(head, "timeServiceManager", true);
    if (manager == null) return;
    Method fire = InternalTimerServiceImpl.class.getDeclaredMethod("onProcessingTime", new Class[] {Long.TYPE});
    fire.setAccessible(true);
    Object[] services = ((Map) FieldUtils.readField(manager, "timerServices", true)).values().toArray();
    for (int at = 0; at < services.length; at++) {
      fire.invoke(services[at], new Object[] {Long.valueOf(System.currentTimeMillis() + YEAR_MILLIS)});
    }
  }
}
