"""Describes one transformation as an operator of the job graph."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jax_model.workload import Kind
from pyflink_panda.core.graph import AsyncCalls, Operator, OutputType, Udfs
from pyflink_panda.core.hints import Hints
from pyflink_panda.errors import Declined
from pyflink_panda.flink.capture.functions import Function
from pyflink_panda.flink.capture.helpers import ROW_CONVERTER
from pyflink_panda.flink.capture.sql_operators import TableOperator, is_keyed
from pyflink_panda.flink.connectors.registry import describe_source
from pyflink_panda.flink.jvm.configuration import EXECUTION_MODE, Configuration
from pyflink_panda.flink.jvm.java import Java, class_name, get_field, serialized
from pyflink_panda.flink.jvm.transformations import Node, configuration_of

# What PyFlink calls an operator that the user did not name.
_DEFAULT_NAMES = (
    *("Map", "FlatMap", "Filter", "Reduce", "PROCESS", "KEYED PROCESS", "async wait operator"),
    *("Co-Map", "Co-Flat Map", "Co-Process", "Keyed Co-Process"),
    *("Co-Process-Broadcast", "Keyed-Co-Process-Broadcast"),
)
_PYFLINKS_JVM_MAPS = ("RemoveTimestampMapFunction", ROW_CONVERTER)


def read_operator(
    node: Node,
    function: Function | None,
    table: TableOperator | None,
    deployed: Java,
    hints: Mapping[str, Any],
) -> Operator:
    """The operator, still without an id. `deployed` is its stream node, with Flink's defaults applied."""
    flink_name, uid = node.java.getName(), node.java.getUid()
    kind = table.kind if table else _kind(node, function)
    names = function.names if function else ()
    is_unnamed = flink_name in _DEFAULT_NAMES or (
        kind is Kind.WINDOW and flink_name.endswith(("Windows", "Assigner"))
    )
    parallelism, max_parallelism = deployed.getParallelism(), deployed.getMaxParallelism()
    if parallelism < 1:
        raise Declined(
            "its parallelism is left to Flink's scheduler; set parallelism.default to have it tuned"
        )
    operator = Operator(
        id="",
        name=names[0] if names and is_unnamed else flink_name,
        kind=kind,
        parallelism=parallelism,
        pinned_by_user=node.java.isParallelismConfigured(),
        max_parallelism=max_parallelism if max_parallelism > 0 else None,
        group=deployed.getSlotSharingGroup(),
        keyed=bool(function)
        and any(each in node.operator_class + node.type for each in ("Keyed", "PythonWindow")),
        is_embedded=bool(function) and _is_embedded(node),
        function=function.traits if function else None,
        window=function.window if function else None,
        udfs=Udfs(async_calls=function.async_calls if function else None),
        source=describe_source(node) if kind is Kind.SOURCE else None,
        sink_class=_sink_class(node) if kind is Kind.SINK else "",
        marks_idleness=kind is Kind.WATERMARKS
        and not table
        and b"WatermarkStrategyWithIdleness" in serialized(node.java.getWatermarkStrategy()),
        output=OutputType(
            node.java.getOutputType().toString() if function else "", _field_count(node.java.getOutputType())
        ),
        aliases=(*names, *([uid] if uid else [])),
        hints=Hints(**{**(function.hints if function else {}), **hints}),
    )
    return _with_table_details(operator, node, table, names) if table else operator


def _with_table_details(
    operator: Operator, node: Node, table: TableOperator, functions: tuple[str, ...]
) -> Operator:
    """Adds what the SQL planner says, and names the operator after its table or its UDFs.

    The planner's own names will not do: they end in a number that counts through all the jobs of a script.
    """
    registered = [name for name in table.names if re.fullmatch(r"[^\W\d]\w*", name) or not node.payloads]
    anonymous = re.match(r"\*anonymous_([\w-]+)", operator.name)
    is_async = table.kind is Kind.ASYNC and node.payloads
    async_calls = AsyncCalls(get_field(node.operator, "asyncMaxConcurrentOperations")) if is_async else None
    return replace(
        operator,
        name=", ".join(registered or functions) or (anonymous[1] if anonymous else table.label),
        keyed=is_keyed(node),
        window=table.window,
        relation=table.relation,
        udfs=Udfs(len(set(node.payloads)), "Arrow" in node.operator_class, async_calls),
        aliases=(*registered, *operator.aliases),
    )


def _is_embedded(node: Node) -> bool:
    """Whether a Python function runs in thread mode. A pandas UDF or an aggregate never does."""
    if node.is_broadcast:
        return Configuration(configuration_of(node)).get(EXECUTION_MODE).lower() == "thread"
    return class_name(node.operator).startswith("Embedded")


def _field_count(record_type: Java) -> int:
    if record_type is None:
        return 1
    is_a_row = class_name(record_type) == "InternalTypeInfo"
    return max(
        record_type.toLogicalType().getChildren().size() if is_a_row else record_type.getTotalFields(), 1
    )


def _sink_class(node: Node) -> str:
    """The name by which `core.sinks` tells what the sink writes to."""
    if not node.is_sink:
        return "FileSink"  # The SQL file system connector writes with operators of its own.
    if node.user_function == "OutputFormatSinkFunction":  # And in batch mode, with an output format.
        is_a_file = (
            class_name(get_field(node.operator, "userFunction").getFormat()) == "FileSystemOutputFormat"
        )
        return "FileSink" if is_a_file else node.user_function
    if node.type != "SinkTransformation":
        return node.user_function
    name = class_name(sink := node.java.getSink())
    is_fixed = name == "KafkaSink" and b"FlinkFixedPartitioner" in serialized(sink)
    return "KafkaSink with a partition for each subtask" if is_fixed else name


def _kind(node: Node, function: Function | None) -> Kind:
    if function:
        return Kind.CO_PROCESS if len(node.inputs) == 2 else function.kind
    if not node.inputs:
        return Kind.SOURCE
    if node.is_sink:
        return Kind.SINK
    if node.type == "TimestampsAndWatermarksTransformation":
        return Kind.WATERMARKS
    is_projection = node.operator_class.endswith(".StreamProject")
    return Kind.MAP if is_projection or node.user_function in _PYFLINKS_JVM_MAPS else Kind.UNKNOWN
