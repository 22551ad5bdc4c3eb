"""Counts rows, bytes and keys between the Table operators of a pilot.

A tap is a Java operator, which Flink compiles from text as it does the planner's own. It also drops the
rows that a Python UDF only padded: such a function owes a result for every row, even once it is stopped.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from pyflink_panda.flink.capture import Captured
from pyflink_panda.flink.java import Java, class_name, flink_class, get_field, has_field, java_array
from pyflink_panda.flink.transformations import Node
from pyflink_panda.samples.files import SAMPLE_RECORDS
from pyflink_panda.workers.report import MAIN_OUTPUT, Report

_ROWS_SIZED = 50
_MOST_ROWS = 20_000  # That one operator passes on. A join of two samples can give millions.
_CODE = """
public class PandaTap extends org.apache.flink.streaming.api.operators.AbstractStreamOperator
    implements org.apache.flink.streaming.api.operators.OneInputStreamOperator {
  private final String name;
  private final org.apache.flink.api.common.typeutils.TypeSerializer rows;
  private final org.apache.flink.api.java.functions.KeySelector keys;
  private final boolean padded;
  private final int most;
  private final java.util.List doubtful = new java.util.ArrayList();
  private int passed;

  public PandaTap(Object[] given, org.apache.flink.streaming.runtime.tasks.StreamTask task,
      org.apache.flink.streaming.api.graph.StreamConfig config,
      org.apache.flink.streaming.api.operators.Output output,
      org.apache.flink.streaming.runtime.tasks.ProcessingTimeService time) {
    name = (String) given[0];
    rows = (org.apache.flink.api.common.typeutils.TypeSerializer) given[1];
    keys = (org.apache.flink.api.java.functions.KeySelector) given[2];
    padded = ((Boolean) given[3]).booleanValue();
    most = ((Integer) given[4]).intValue();
    setup(task, config, output);
    setProcessingTimeService(time);
  }

  public void processElement(RECORD record) throws Exception {
    org.apache.flink.table.data.RowData row = (org.apache.flink.table.data.RowData) record.getValue();
    if (keys != null) {
      getRuntimeContext().getHistogram(name + " keys").add(Integer.valueOf(keys.getKey(row).hashCode()));
    } else if (padded && row.isNullAt(row.getArity() - 1)) {
      // Padding goes on to the end, so a null is real if a result follows it.
      try {
        if (doubtful.size() < most) doubtful.add(record.copy(rows.copy(row)));
      } catch (NullPointerException inAColumnThatTakesNoNull) {
      }
    } else {
      for (int at = 0; at < doubtful.size(); at++) pass((RECORD) doubtful.get(at));
      doubtful.clear();
      pass(record);
    }
  }

  private void pass(RECORD record) throws Exception {
    getRuntimeContext().getLongCounter(name + " rows").add(1L);
    if (passed == most) return;
    if (passed++ < SIZED) {
      org.apache.flink.core.memory.DataOutputSerializer bytes =
          new org.apache.flink.core.memory.DataOutputSerializer(64);
      rows.serialize(record.getValue(), bytes);
      getRuntimeContext().getLongCounter(name + " bytes").add((long) bytes.length());
    }
    getRuntimeContext().getLongCounter(name + " passed").add(1L);
    output.collect(record);
  }
}
""".replace("RECORD", "org.apache.flink.streaming.runtime.streamrecord.StreamRecord").replace(
    "SIZED", str(_ROWS_SIZED)
)


def output_tap(node: Node) -> Java:
    """What the node's consumers are to read: a tap, if the node emits a table's rows."""
    record_type = node.java.getOutputType()
    if node.is_virtual or record_type is None or class_name(record_type) != "InternalTypeInfo":
        return node.java
    is_call = bool(node.payloads) and "Aggregate" not in node.operator_class
    return _tap(node.java, str(node.id), padded=is_call, most=_MOST_ROWS if node.inputs else SAMPLE_RECORDS)


def key_tap(node: Node) -> Java:
    """A branch beside a keyed operator, which counts the keys of its first input."""
    selector = "stateKeySelector" if has_field(node.java, "stateKeySelector") else "stateKeySelector1"
    return _tap(node.java.getInputs().get(0), str(node.id), keys=get_field(node.java, selector))


def _tap(before: Java, name: str, keys: Java = None, padded: bool = False, most: int = 0) -> Java:
    record_type = before.getOutputType()
    given = java_array([name, record_type.toSerializer(), keys, padded, most])
    code = flink_class("table.runtime.generated.GeneratedOperator")(
        "PandaTap", _CODE, given, flink_class("configuration.Configuration")()
    )
    factory = flink_class("table.runtime.operators.CodeGenOperatorFactory")(code)
    return flink_class("streaming.api.transformations.OneInputTransformation")(
        before, "tap", factory, record_type, 1
    )


def with_counts(
    captured: Captured, tapped: list[str], reports: Mapping[str, Report], result: Java
) -> dict[str, Report]:
    """Adds what the taps of a finished job counted. A JVM operator has no other report."""
    graph, counted = captured.graph, result.getAllAccumulatorResults()

    def count(operator_id: str, what: str) -> Java:
        return counted.get(f"{captured.nodes[operator_id]} {what}")

    joined = dict(reports)
    for operator_id in tapped:
        entered = sum(count(edge.upstream, "passed") or 0 for edge in graph.inputs(operator_id))
        report = reports.get(operator_id, Report(operator_id, entered, finished=True))
        if (keys := count(operator_id, "keys")) is not None:
            shares = sorted(map(int, re.findall(r"=(\d+)", keys.toString())), reverse=True)
            report = replace(report, input_key_counts=tuple(shares))
        if rows := count(operator_id, "rows"):
            width = count(operator_id, "bytes") / min(rows, _ROWS_SIZED)
            report = replace(report, outputs={MAIN_OUTPUT: rows}, output_bytes=width)
        elif graph[operator_id].window:
            report = replace(report, outputs={})
        joined[operator_id] = report
    return joined
