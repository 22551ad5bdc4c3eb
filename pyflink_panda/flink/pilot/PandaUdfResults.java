import java.util.List;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.ProcessingTimeService;
import org.apache.flink.streaming.runtime.tasks.StreamTask;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.utils.JoinedRowData;
import org.apache.flink.table.data.utils.ProjectedRowData;
import org.apache.flink.table.runtime.generated.GeneratedProjection;
import org.apache.flink.table.runtime.generated.Projection;

/** Stands in for Python UDFs. It passes on a row's own columns, with results that the UDFs gave for other rows. */
public class PandaUdfResults extends AbstractStreamOperator implements OneInputStreamOperator {
  private final Projection forwarded;
  private final RowData[] results;
  private final double resultsForARow;
  private double due;
  private int next;

  public PandaUdfResults(Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time)
      throws Exception {
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    forwarded = given[0] == null ? null : (Projection) ((GeneratedProjection) given[0]).newInstance(loader);
    List emitted = (List) given[2];
    int[] columns = new int[((Integer) given[3]).intValue()];
    results = new RowData[emitted.size()];
    for (int at = 0; at < results.length; at++) {
      RowData row = (RowData) ((TypeSerializer) given[1]).deserialize(new DataInputDeserializer((byte[]) emitted.get(at)));
      for (int column = 0; column < columns.length; column++) columns[column] = row.getArity() - columns.length + column;
      results[at] = ProjectedRowData.from(columns).replaceRow(row);
    }
    resultsForARow = ((Double) given[4]).doubleValue();
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord record) {
    RowData row = (RowData) record.getValue();
    RowData own = forwarded == null ? row : forwarded.apply(row);
    for (due += resultsForARow; due >= 1; due--) {
      output.collect(record.replace(new JoinedRowData(row.getRowKind(), own, results[next])));
      next = (next + 1) % results.length;
    }
  }
}
