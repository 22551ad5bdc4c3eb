import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.ProcessingTimeService;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/** Keeps some runs of its input's records, and emits them at its end, in the order in which their starts are given. */
public class PandaRuns extends AbstractStreamOperator implements OneInputStreamOperator, BoundedOneInput {
  private final TypeSerializer records;
  private final List starts = new ArrayList();
  private final long[] rising;
  private final int length;
  private final List[] runs;
  private long position;
  private int next;
  private Watermark last;

  public PandaRuns(Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time) {
    records = (TypeSerializer) given[0];
    length = ((Integer) given[2]).intValue();
    Long[] wanted = (Long[]) given[1];
    rising = new long[wanted.length];
    runs = new List[wanted.length];
    for (int at = 0; at < wanted.length; at++) {
      starts.add(wanted[at]);
      rising[at] = wanted[at].longValue();
      runs[at] = new ArrayList();
    }
    java.util.Arrays.sort(rising);
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord record) {
    if (next < rising.length && position >= rising[next]) {
      List run = runs[starts.indexOf(Long.valueOf(rising[next]))];
      run.add(records.copy(record.getValue()));
      if (run.size() == length) next++;
    }
    position++;
  }

  public void processWatermark(Watermark mark) {
    last = mark;
  }

  public void endInput() throws Exception {
    for (int at = 0; at < runs.length; at++) {
      for (int item = 0; item < runs[at].size(); item++) output.collect(new StreamRecord(runs[at].get(item)));
    }
    if (last != null) super.processWatermark(last);
  }
}
