"""Reads the live environment into a job graph, and changes nothing in it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyflink.version import __version__ as flink_version

from jax_model.workload import Kind, Partitioning, Workers
from pyflink_panda.errors import Declined
from pyflink_panda.flink import configuration as keys
from pyflink_panda.flink.adapters import Function, read_function
from pyflink_panda.flink.configuration import Configuration
from pyflink_panda.flink.generation import Environment, Generated, generate, java_environment
from pyflink_panda.flink.helpers import ROW_CONVERTER, Helper, fold_helpers, helper_role
from pyflink_panda.flink.java import class_name, items
from pyflink_panda.flink.sources import read_source
from pyflink_panda.flink.transformations import Node, Transformations
from pyflink_panda.graph import Edge, JobGraph, Operator
from pyflink_panda.options.hints import Hints

MOST_OPERATORS = 200

# What PyFlink calls an operator that the user did not name.
_DEFAULT_NAMES = (
    *("Map", "FlatMap", "Filter", "Reduce", "PROCESS", "KEYED PROCESS", "async wait operator"),
    *("Co-Map", "Co-Flat Map", "Co-Process", "Keyed Co-Process"),
    *("Co-Process-Broadcast", "Keyed-Co-Process-Broadcast"),
)
_PYFLINKS_JVM_MAPS = ("RemoveTimestampMapFunction", ROW_CONVERTER)
_POINTWISE = (Partitioning.UNSPECIFIED, Partitioning.FORWARD)


@dataclass(frozen=True)
class Captured:
    """The job graph, and the Flink objects behind it. The mappings are keyed by operator id."""

    graph: JobGraph
    environment: Environment
    transformations: Transformations
    as_written: Generated
    nodes: Mapping[str, int]
    functions: Mapping[str, Function]
    samples: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def capture(environment: Environment, stream_hints: Mapping[int, Mapping[str, Any]]) -> Captured:
    """`stream_hints` are keyed by transformation id."""
    java = java_environment(environment)
    configuration = Configuration(java)
    live = Transformations.reachable_from(items(java.getTransformations()))
    _decline_unsupported(configuration, live)
    with configuration.restored():
        as_written = generate(environment, live.copy())

    functions = {
        node.id: read_function(bytes(info.getPythonFunction().getSerializedPythonFunction()))
        for node in live.physical
        if (info := node.function_info) is not None
    }
    roles = {node.id: helper_role(live, node, functions) for node in live.physical}
    operators: dict[int, Operator] = {}
    numbered: Counter[bool] = Counter()
    for node in live.physical:
        keyed_inputs = [at for at in node.inputs if live.nodes[at].is_virtual]
        hints = {
            key: value for at in (*keyed_inputs, node.id) for key, value in stream_hints.get(at, {}).items()
        }
        operator = _operator(node, functions.get(node.id), as_written, hints)
        is_helper = roles[node.id] is not None
        numbered[is_helper] += 1
        prefix = "helper" if is_helper else operator.kind
        operators[node.id] = replace(operator, id=f"{prefix}-{numbered[is_helper]}")

    fusing = configuration.python_option("PYTHON_OPERATOR_CHAINING_ENABLED")
    edges = tuple(_edges(live, operators, roles, java.isChainingEnabled(), fusing))
    sharing = Workers.PER_SLOT if configuration.python_option("USE_MANAGED_MEMORY") else Workers.PER_OPERATOR
    graph = JobGraph(
        operators=tuple(operators.values()),
        edges=edges,
        workers=Workers.LOOPBACK if configuration.has(keys.LOOPBACK_ADDRESS) else sharing,
        process_workers=sharing if configuration.has(keys.MANAGED_WORKERS) else None,
        bundle_size=configuration.python_option("MAX_BUNDLE_SIZE"),
        bundle_seconds=configuration.python_option("MAX_BUNDLE_TIME_MILLS") / 1000,
        buffer_timeout_seconds=java.getBufferTimeout() / 1000,
        slot_limit=int(configuration.get(keys.SLOTS)) if configuration.has(keys.SLOTS) else None,
        checkpointed=java.getCheckpointConfig().isCheckpointingEnabled()
        or any(map(configuration.has, keys.RESTORE_PATHS)),
    )
    return Captured(
        graph=fold_helpers(graph, {operators[at].id: role for at, role in roles.items() if role}),
        environment=environment,
        transformations=live,
        as_written=as_written,
        nodes={operator.id: at for at, operator in operators.items()},
        functions={operators[at].id: function for at, function in functions.items()},
    )


def _decline_unsupported(configuration: Configuration, live: Transformations) -> None:
    if not flink_version.startswith(("1.20.", "2.")):
        raise Declined(f"PyFlink {flink_version} is not supported; 1.20 and 2.x are")
    if not live.nodes:
        raise Declined("it has no operators")
    if configuration.get("execution.target") != "local":
        raise Declined("only local jobs are tuned, and this one goes to a cluster")
    if configuration.get("execution.runtime-mode", "streaming").lower() != "streaming":
        raise Declined("only the streaming runtime mode is tuned")
    if configuration.python_option("PYTHON_EXECUTION_MODE").lower() == "thread":
        raise Declined("in thread mode all functions share one GIL, which PANDA does not model")
    if configuration.has("pipeline.jobvertex-parallelism-overrides"):
        raise Declined("pipeline.jobvertex-parallelism-overrides already sets its parallelism")
    if len(live.physical) > MOST_OPERATORS:
        raise Declined(f"it has more than {MOST_OPERATORS} operators, counting PyFlink's helpers")
    for node in live.physical:
        if (info := node.function_info) is not None and len(info.getInputs()):
            raise Declined(
                "its functions were fused for good by an earlier job that ran as written, "
                "or by get_execution_plan() before tuning was on"
            )


def _operator(
    node: Node, function: Function | None, as_written: Generated, hints: Mapping[str, Any]
) -> Operator:
    """Parallelism and group come from the generated graph, where Flink has applied its defaults."""
    flink_name, uid, deployed = node.java.getName(), node.java.getUid(), as_written.placed[node.id]
    kind = _kind(node, function)
    names = function.names if function else ()
    is_unnamed = flink_name in _DEFAULT_NAMES or (
        kind is Kind.WINDOW and flink_name.endswith(("Windows", "Assigner"))
    )
    max_parallelism = deployed.getMaxParallelism()
    keyed = "Keyed" in (node.type if node.is_broadcast else class_name(node.operator) if function else "")
    return Operator(
        id="",
        name=names[0] if names and is_unnamed else flink_name,
        kind=kind,
        parallelism=deployed.getParallelism(),
        pinned_by_user=node.java.isParallelismConfigured(),
        max_parallelism=max_parallelism if max_parallelism > 0 else None,
        group=deployed.getSlotSharingGroup(),
        keyed=keyed,
        function=function.traits if function else None,
        window=function.window if function else None,
        source=read_source(node) if kind is Kind.SOURCE else None,
        sink_class=_sink_class(node) if kind is Kind.SINK else "",
        output_type=node.java.getOutputType().toString() if function else "",
        aliases=(*names, *([uid] if uid else [])),
        hints=Hints(**{**(function.hints if function else {}), **hints}),
    )


def _sink_class(node: Node) -> str:
    return class_name(node.java.getSink()) if node.type == "SinkTransformation" else node.user_function


def _kind(node: Node, function: Function | None) -> Kind:
    if function:
        return Kind.CO_PROCESS if len(node.inputs) == 2 else function.kind
    if not node.inputs:
        return Kind.SOURCE
    if "Sink" in node.type:
        return Kind.SINK
    if node.type == "TimestampsAndWatermarksTransformation":
        return Kind.WATERMARKS
    operator = node.operator
    is_projection = operator is not None and class_name(operator) == "StreamProject"
    return Kind.MAP if is_projection or node.user_function in _PYFLINKS_JVM_MAPS else Kind.UNKNOWN


def _edges(
    live: Transformations,
    operators: Mapping[int, Operator],
    roles: Mapping[int, Helper | None],
    chaining: bool,
    fusing: bool,
) -> Iterator[Edge]:
    """Restates, for any parallelism, the conditions under which Flink chains and PyFlink fuses."""
    consumers = Counter(at for node in live.nodes.values() for at in set(node.inputs))
    for node in live.physical:
        feeds = list(live.feeds(node))
        for feed in feeds:
            upstream = live.nodes[feed.upstream]
            follows = roles[upstream.id] is Helper.VALUES and node.inputs[0] == upstream.id
            forced = follows or roles[node.id] is Helper.KEY
            partitioning = Partitioning.FORWARD if forced else feed.partitioning
            joinable = (
                len(feeds) == 1
                and partitioning in _POINTWISE
                and upstream.chaining_strategy != "NEVER"
                and node.chaining_strategy == "ALWAYS"
            )
            fusable = (
                joinable
                and fusing
                and operators[node.id].function is not None
                and operators[upstream.id].function is not None
                and not (upstream.is_broadcast or feed.side_output or feed.through_union)
                and feed.partitioning in _POINTWISE
                and consumers[upstream.id] == 1
                and upstream.java.getMaxParallelism() == node.java.getMaxParallelism()
                and (forced or upstream.java.getSlotSharingGroup().equals(node.java.getSlotSharingGroup()))
            )
            yield Edge(
                upstream=operators[upstream.id].id,
                downstream=operators[node.id].id,
                partitioning=partitioning,
                side_output=feed.side_output,
                chainable=joinable and chaining,
                fusable=fusable,
            )
