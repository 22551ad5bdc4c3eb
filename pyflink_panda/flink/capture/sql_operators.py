"""Reads the operators that the SQL planner makes.

Most are generated code, so they are told apart by the description that the planner gives each, such as
`[3]:Calc(select=[k], where=[(v > 1)])`. It may quote secrets, so only a digest of it is kept.
"""

import hashlib
import re
from dataclasses import dataclass

from jax_model.workload import Kind, Partitioning, Window
from pyflink_panda.core.graph import Relation
from pyflink_panda.flink.capture.changelogs import only_inserts
from pyflink_panda.flink.capture.sql_columns import description_of, is_totally_ordered
from pyflink_panda.flink.connectors.registry import may_emit_updates
from pyflink_panda.flink.jvm.java import class_name, full_class_name, get_field, has_field, items, serialized
from pyflink_panda.flink.jvm.transformations import Node, Transformations

# The published list of operators that have no effects. Any other stays as written, and is not piloted.
_ROW_BY_ROW = {
    **dict.fromkeys(("Calc", "PythonCalc", "DataStreamToTable", "TableToDataStream"), Kind.MAP),
    **dict.fromkeys(("ConstraintEnforcer", "StreamRecordTimestampInserter", "MiniBatchAssigner"), Kind.MAP),
    **dict.fromkeys(("Correlate", "PythonCorrelate", "Expand", "WindowTableFunction"), Kind.FLAT_MAP),
    **dict.fromkeys(("SourceConversion", "SinkConversion"), Kind.MAP),
    "PythonAsyncCalc": Kind.ASYNC,
    "DropUpdateBefore": Kind.FILTER,
    "WatermarkAssigner": Kind.WATERMARKS,
}
# By their class, since 1.20 describes them in other words.
_CONVERSIONS = {
    "InputConversionOperator": "DataStreamToTable",
    "OutputConversionOperator": "TableToDataStream",
}
OLDER_CONVERSION = "SinkConversion To "  # That of `to_append_stream` and `to_retract_stream`.
_STATEFUL = {
    r"(Local|Global|Python)?(Group|Hash|Sort)?Window(Aggregate|Rank|Deduplicate)": Kind.WINDOW,
    r"Local(Hash|Sort)WindowAggregate": Kind.WINDOW,
    r"(Local|Global|Incremental|Python)?(Group|GroupTable|Hash|Sort|Over)Aggregate": Kind.PROCESS,
    r"Rank|Deduplicate|ChangelogNormalize|SinkMaterializer|Match|Limit|(Temporal)?Sort(Limit)?": Kind.PROCESS,
    r"(Interval|Window|Temporal|Hash|SortMerge|NestedLoop|Adaptive)?Join": Kind.CO_PROCESS,
    r"MultipleInput": Kind.CO_PROCESS,
}
_COMMUTING = {"COUNT", "MIN", "MAX", "SUM", "$SUM0", "AVG"}
_WINDOW_BOUNDS = {"start", "end", "slice_end", "rowtime", "proctime"}
_SEEDED = r"\bRAND\([^)]|\bRAND_INTEGER\([^,)]*,"  # Each copy would draw the same numbers.
_MADE_UP = re.compile(r"\$[0-9a-f]+(?=\*)")  # The end of the name of an inline function or table.
_SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_FILE_SINK_PACKAGE = "org.apache.flink.connector.file.table."


@dataclass(frozen=True)
class TableOperator:
    """An operator that the SQL planner made.

    `label` is the planner's word for it. `names` are those of its table, or of the functions that it calls.
    """

    label: str
    kind: Kind
    relation: Relation
    window: Window | None = None
    names: tuple[str, ...] = ()


def read_table_operator(live: Transformations, node: Node, batch: bool) -> TableOperator | None:
    if node.operator_class.startswith(_FILE_SINK_PACKAGE):
        return TableOperator("filesystem", Kind.SINK, Relation())
    record_type = node.java.getOutputType()
    has_rows = record_type is not None and class_name(record_type) == "InternalTypeInfo"
    if node.function_info or not (has_rows or node.operator_class.startswith("org.apache.flink.table.")):
        return None
    text = description_of(node)
    label = re.split(r"[^\w ]", text)[0]
    digest, signed_as = (hashlib.sha256(x.encode()).hexdigest()[:16] for x in (_MADE_UP.sub("", text), text))
    label = _CONVERSIONS.get(node.operator_class.rpartition(".")[2], label)
    if not node.inputs or node.is_sink:
        table = re.search(r"table=\[(?:\[[^,\]]*, [^,\]]*, |[^.\]]*\.[^.\]]*\.)([^,\]]+)", text)
        table = table or re.fullmatch(r"KafkaSource-[^.]*\.[^.]*\.(.+)", text)
        kind = Kind.SINK if node.inputs else Kind.SOURCE
        updates = kind is Kind.SOURCE and not batch and _may_update(node, label, row_by_row=False)
        relation = Relation(
            digest, updates, upserts=node.is_sink and _may_have_a_key(live, node), signed_as=signed_as
        )
        return TableOperator(label, kind, relation, names=(table[1],) if table else ())

    keyed = is_keyed(node)
    row_by_row = (label in _ROW_BY_ROW or label.startswith(OLDER_CONVERSION)) and not keyed
    code = b"" if node.payloads else serialized(node.java.getOperatorFactory())
    hides_udfs = b"PythonFunctionInfo" in code
    members = re.findall(r"(?:[+:]- |members=\[(?:\\n|\s)*)(\w+)\(", text) if label == "MultipleInput" else []
    is_opaque = any(member != "Union" and _kind(member) in (Kind.UNKNOWN, Kind.ASYNC) for member in members)
    if hides_udfs or is_opaque or _calls_a_java_udf(code) or (code and re.search(_SEEDED, text)):
        kind = Kind.UNKNOWN
    else:
        kind = _kind(label)
    sorts = label in ("Sort", "SortLimit", "TemporalSort") and _gets_every_row(live, node)
    only_arranges = label == "Sort" and not sorts  # For the operator behind it, which says what it needs.
    relation = Relation(
        digest,
        updates=not batch and _may_update(node, label, row_by_row),
        # Not a local aggregate, which hands on what it takes back.
        appends=keyed and bool(only_inserts(node.id)),
        needs_order=not (row_by_row or only_arranges or _commutes(live, node, label, text, batch)),
        sorts=sorts,
        blocking=batch and not row_by_row,
        filters="where=[" in text,
        takes_changes=label == "DataStreamToTable" and _may_update(node, label, row_by_row),
        hides_udfs=hides_udfs,
        signed_as=signed_as,
    )
    names = (
        tuple(dict.fromkeys(name for name in _called_functions(text) if not name.isupper()))
        if node.payloads
        else ()
    )
    return TableOperator(label, kind, relation, _window(node, text) if kind is Kind.WINDOW else None, names)


def _kind(label: str) -> Kind:
    if label.startswith(OLDER_CONVERSION):
        return Kind.MAP
    stateful = (kind for pattern, kind in _STATEFUL.items() if re.fullmatch(pattern, label))
    return _ROW_BY_ROW.get(label) or next(stateful, Kind.ASYNC if "Async" in label else Kind.UNKNOWN)


def _gets_every_row(live: Transformations, node: Node) -> bool:
    """Whether one subtask gets all rows. The exchange that gathers them may lie further upstream."""
    return node.java.getMaxParallelism() == 1 or any(
        feed.partitioning is Partitioning.GLOBAL
        or (feed.partitioning.may_forward and _gets_every_row(live, live.nodes[feed.upstream]))
        for feed in live.feeds(node)
    )


def _may_have_a_key(live: Transformations, sink: Node) -> bool:
    """Whether the sink may have a primary key. The planner then checks that its columns take no null."""
    for feed in live.feeds(sink):
        before = live.nodes[feed.upstream]
        text = description_of(before)
        if "NotNullEnforcer" in text or "SinkMaterializer" in text:
            return True
        if text.startswith("StreamRecordTimestampInserter") and _may_have_a_key(live, before):
            return True
    return False


def is_keyed(node: Node) -> bool:
    fields = [name for name in ("stateKeySelector", "stateKeySelector1") if has_field(node.java, name)]
    return bool(fields) and get_field(node.java, fields[0]) is not None


def _called_functions(text: str) -> list[str]:
    """The functions in what an operator selects or invokes."""
    unquoted = re.sub(r"'(?!w\$)[^']*'", "", text)
    invoked = re.search(r"invocation=\[(.*?)\], correlate=", unquoted)
    calls = re.findall(r"([\w$]+)\(", invoked[1] if invoked else unquoted.partition("select=[")[2])
    return [name for name in calls if name not in _WINDOW_BOUNDS]


def _calls_a_java_udf(code: bytes) -> bool:
    """Whether the generated code has a field for a function whose class is not Flink's own."""
    classes = re.findall(rb"private transient ([\w.$]+) function_", code)
    builtin = (b"org.apache.flink.table.runtime.", b"org.apache.flink.table.planner.")
    return not all(name.startswith(builtin) for name in classes)


def _may_update(node: Node, label: str, row_by_row: bool) -> bool:
    """Whether the operator may take rows back. Without the planner's word, any may that holds state."""
    if (inserts := only_inserts(node.id)) is not None:
        return not inserts
    if not node.inputs:
        return may_emit_updates(node)
    return not get_field(node.operator, "isInsertOnly") if label == "DataStreamToTable" else not row_by_row


def _commutes(live: Transformations, node: Node, label: str, text: str, batch: bool) -> bool:
    """Whether every order of the operator's input gives the same rows, retracted ones included."""
    if label.endswith("Join"):
        return batch or (label == "Join" and "joinType=[InnerJoin]" in text)
    if not label.endswith("Aggregate") or "Python" in label or "Over" in label or _has_count_window(node):
        return False
    called = {re.sub(r"^(Partial|Final)_", "", name) for name in _called_functions(text)}
    if not batch and ("Window" not in label or "emit=[" in text):
        # Any other aggregate shows the order in its running values.
        return called <= {"COUNT"} and _counts_one_way(live, node, text)
    has_floats = re.search(r"\b(FLOAT|DOUBLE)\b", node.java.getOutputType().toString())
    if not has_floats:
        return called <= _COMMUTING
    compared = re.findall(r"(?:\b|_)M(?:IN|AX)\((?:DISTINCT )?(.*?)\)", text.partition("select=[")[2])
    return called <= {"COUNT", "MIN", "MAX"} and all(
        is_totally_ordered(live, node, each) for each in compared
    )


def _counts_one_way(live: Transformations, node: Node, text: str) -> bool:
    """Whether each running count goes 1, 2, 3, and all of them in step.

    One that may skip a row, for its FILTER or a null, begins at 0 only if such a row comes first. One with
    DISTINCT skips rows too, which shows against any other count.
    """
    if "FILTER" in text.partition("select=[")[2]:
        return False
    counted = re.findall(r"\bCOUNT\((.*?)\)(?: AS |[,\]])", text.partition("select=[")[2])
    if all(re.fullmatch(r"\*|count1\$\d+", argument) for argument in counted):  # Or a partial COUNT(*).
        return True
    columns = items(live.nodes[node.inputs[0]].java.getOutputType().toRowType().getFields())
    never_null = [f"DISTINCT {each.getName()}" for each in columns if not each.getType().isNullable()]
    return len(counted) == 1 and counted[0] in never_null


def _has_count_window(node: Node) -> bool:
    has_one = node.operator is not None and has_field(node.operator, "windowAssigner")
    return has_one and ".Count" in full_class_name(get_field(node.operator, "windowAssigner"))


def _window(node: Node, text: str) -> Window:
    sizes = [
        int(number) * _SECONDS_PER_UNIT[unit]
        for key in ("size|max_size|gap", "slide|step")
        for number, unit in re.findall(rf"\b(?:{key})=\[(\d+) (ms|s|min|h|d)\]", text)[:1]
    ]
    counted = _has_count_window(node)
    if grouped := re.search(r"GroupWindow\('[^,]*, [^,]*, ([\d, ]+)\)", text):
        sizes = [int(number) / (1 if counted else 1000) for number in grouped[1].split(",")]
    if not sizes:
        return Window("custom")
    shape = "session" if "session" in text.lower() else "sliding" if len(sizes) > 1 else "tumbling"
    return Window(shape, counted, sizes[0], sizes[-1])
