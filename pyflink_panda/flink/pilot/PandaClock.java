import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.lang.management.ThreadMXBean;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.flink.api.common.JobID;
import org.apache.flink.metrics.groups.OperatorIOMetricGroup;
import org.apache.flink.metrics.groups.OperatorMetricGroup;
import org.apache.flink.runtime.taskexecutor.slot.TaskSlotTable;
import org.apache.flink.runtime.taskmanager.Task;

/** Reads the CPU time of a mini-cluster's tasks, and the records of their operators. */
public class PandaClock implements org.apache.flink.api.common.functions.Function {
  private final Object miniCluster;
  private final JobID job;
  private final boolean keepsEndedTasks;
  private final Set known = new LinkedHashSet();

  public PandaClock(Object[] given) {
    miniCluster = given[0];
    job = (JobID) given[1];
    keepsEndedTasks = ((Boolean) given[2]).booleanValue();
  }

  /** A line for each operator: its name, records in and out, and the nanoseconds of each thread of its task. */
  public String read() throws Exception {
    List managers = (List) FieldUtils.readField(miniCluster, "taskManagers", true);
    if (!keepsEndedTasks) known.clear();
    if (!managers.isEmpty()) {
      TaskSlotTable slots = (TaskSlotTable) FieldUtils.readField(managers.get(0), "taskSlotTable", true);
      for (Iterator running = slots.getTasks(job); running.hasNext(); ) known.add(running.next());
    }
    ThreadMXBean clocks = ManagementFactory.getThreadMXBean();
    ThreadInfo[] threads = clocks.getThreadInfo(clocks.getAllThreadIds());
    StringBuilder lines = new StringBuilder();
    for (Iterator tasks = known.iterator(); tasks.hasNext(); ) {
      Task task = (Task) tasks.next();
      StringBuilder times = new StringBuilder();
      for (int at = 0; at < threads.length; at++) { // A source's own threads are named after its task.
        if (threads[at] != null && threads[at].getThreadName().endsWith(task.getExecutingThread().getName())) {
          long id = threads[at].getThreadId();
          times.append("\t").append(id).append("=").append(clocks.getThreadCpuTime(id));
        }
      }
      Object[] operators = ((Map) FieldUtils.readField((Object) task.getMetricGroup(), "operators", true)).values().toArray();
      for (int at = 0; at < operators.length; at++) {
        OperatorIOMetricGroup records = ((OperatorMetricGroup) operators[at]).getIOMetricGroup();
        lines.append(FieldUtils.readField(operators[at], "operatorName", true));
        lines.append("\t").append(records.getNumRecordsInCounter().getCount());
        lines.append("\t").append(records.getNumRecordsOutCounter().getCount()).append(times).append("\n");
      }
    }
    return lines.toString();
  }
}
