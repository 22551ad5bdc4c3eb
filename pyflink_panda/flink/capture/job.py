"""Reads the live environment into a logical graph, and changes nothing in it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jax_model.workload import Kind, Layout, Partitioning, Workers
from pyflink_panda.analysis.script.changes import read_script
from pyflink_panda.core.graph import Checkpoints, Edge, LogicalGraph, Operator
from pyflink_panda.core.script import ScriptFacts
from pyflink_panda.errors import Declined
from pyflink_panda.flink.capture.functions import Function, read_function
from pyflink_panda.flink.capture.helpers import Helper, fold_helpers, helper_role
from pyflink_panda.flink.capture.operators import read_operator
from pyflink_panda.flink.capture.sql_operators import OLDER_CONVERSION, read_table_operator
from pyflink_panda.flink.jvm import configuration as keys
from pyflink_panda.flink.jvm import version
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.generation import Environment, Generated, Planned, generate, java_environment
from pyflink_panda.flink.jvm.java import Java, items
from pyflink_panda.flink.jvm.own_fields import job_parameters_of
from pyflink_panda.flink.jvm.transformations import Node, Transformations
from pyflink_panda.flink.runtime.mini_cluster import local_memory
from pyflink_panda.levers.flush_intervals import BUFFER_TIMEOUT
from pyflink_panda.levers.table import LEVERS, SETTINGS, settings_from
from pyflink_panda.levers.workers import MANAGED_WORKERS

MOST_OPERATORS = 600


@dataclass(frozen=True)
class Captured:
    """A job's logical graph, and the Flink objects behind it. The mappings are keyed by operator id.

    `samples` are the user's. `newest` are bounded sources of a topic's newest records, and `history` of
    many more. A snapshot gives `recorded` ones in their place.
    """

    graph: LogicalGraph
    environment: Environment
    planned: Planned | None
    transformations: Transformations
    as_written: Generated
    nodes: Mapping[str, int]
    functions: Mapping[str, Function]
    samples: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    newest: Mapping[str, Java] = field(default_factory=dict)
    history: Mapping[str, Java] = field(default_factory=dict)
    recorded: Mapping[str, Sequence[bytes]] = field(default_factory=dict)

    @property
    def configuration(self) -> Configuration:
        return Configuration.of(java_environment(self.environment))

    def node_of(self, operator: Operator) -> Node:
        return self.transformations.nodes[self.nodes[operator.id]]

    def emitter_of(self, source: Operator) -> Node:
        """The transformation that emits a source's records, and in whose place a sample stands."""
        return self.node_of(self.graph.emitter_of(source))


def capture(
    environment: Environment, stream_hints: Mapping[int, Mapping[str, Any]], planned: Planned | None = None
) -> Captured:
    """Reads the job that is about to be submitted. Raises Declined if PANDA does not support it.

    `stream_hints` are keyed by transformation id. `planned` is given for a job from the Table planner.
    """
    java = java_environment(environment)
    configuration = Configuration.of(java)
    live = Transformations.reachable_from(items(planned.roots if planned else java.getTransformations()))
    _decline_unsupported(configuration, live)
    with configuration.restored():
        as_written = generate(environment, live.copy(), planned)

    parameters = configuration.get(keys.JOB_PARAMETERS) or str(job_parameters_of(java) or "")
    functions = {node.id: read_function(node.payloads, parameters) for node in live.physical if node.payloads}
    tables = {node.id: read_table_operator(live, node, configuration.is_batch) for node in live.physical}
    roles = {node.id: helper_role(live, node, functions, tables) for node in live.physical}
    operators: dict[int, Operator] = {}
    numbered: Counter[bool] = Counter()
    for node in live.physical:
        virtual_inputs = [at for at in node.inputs if live.nodes[at].is_virtual]
        hints = {
            key: value for at in (*virtual_inputs, node.id) for key, value in stream_hints.get(at, {}).items()
        }
        operator = read_operator(
            node, functions.get(node.id), tables[node.id], as_written.placed[node.id], hints
        )
        table, is_helper = tables[node.id], roles[node.id] is not None
        numbered[is_helper] += 1
        # Saved plans hold the ids, and so the kind under which the older conversions first got theirs.
        kind = Kind.UNKNOWN if table and table.label.startswith(OLDER_CONVERSION) else operator.kind
        prefix = "helper" if is_helper else kind
        operators[node.id] = replace(operator, id=f"{prefix}-{numbered[is_helper]}")

    fusing = configuration.python_option("PYTHON_OPERATOR_CHAINING_ENABLED")
    edges = tuple(_edges(live, operators, roles, java.isChainingEnabled(), fusing))
    sharing = Workers.PER_SLOT if configuration.python_option("USE_MANAGED_MEMORY") else Workers.PER_OPERATOR
    amounts = _configured_amounts(java, live)
    is_embedded = any(operator.is_embedded for operator in operators.values())  # They share a GIL too.
    own = {*amounts, *filter(configuration.has, [MANAGED_WORKERS])}
    locked = frozenset(configuration.locked_among(key for lever in LEVERS for key in lever.keys)) - own
    graph = LogicalGraph(
        operators=tuple(operators.values()),
        edges=edges,
        workers=Workers.LOOPBACK if is_embedded or configuration.has(keys.LOOPBACK_ADDRESS) else sharing,
        process_workers=sharing if MANAGED_WORKERS in own | locked else None,
        settings=settings_from(amounts),
        slot_limit=int(configuration.get(keys.SLOTS))
        if configuration.has(keys.SLOTS) and configuration.is_local
        else None,
        configured=locked - {MANAGED_WORKERS} | amounts.keys(),
        locked=locked,
        checkpoints=_checkpoints(java.getCheckpointConfig(), configuration),
        restores=bool(configuration.restore_path),
        batch=_runs_as_a_batch(configuration, as_written),
        pipelined=configuration.get("execution.batch-shuffle-mode").upper() == "ALL_EXCHANGES_PIPELINED",
        caches_by_megabytes=not version.is_at_least(1, 19),
        state_is_off_heap=_keeps_state_off_heap(configuration, as_written.stream_graph),
        adaptive=configuration.is_adaptive,
        script=read_script(configuration.has(keys.LOOPBACK_ADDRESS)) if functions else ScriptFacts(),
    )
    graph = replace(graph, local_memory=local_memory(configuration, graph, as_written.stream_graph))
    return Captured(
        graph=fold_helpers(graph, {operators[at].id: role for at, role in roles.items() if role}),
        environment=environment,
        planned=planned,
        transformations=live,
        as_written=as_written,
        nodes={operator.id: at for at, operator in operators.items()},
        functions={operators[at].id: function for at, function in functions.items()},
    )


def _keeps_state_off_heap(configuration: Configuration, stream_graph: Java) -> bool:
    if (backend := stream_graph.getStateBackend()) is not None:
        return bool(backend.useManagedMemory())
    named = configuration.get("state.backend.type", configuration.get("state.backend"))
    return named.lower() not in ("", "hashmap", "jobmanager", "filesystem")


def _runs_as_a_batch(configuration: Configuration, as_written: Generated) -> bool:
    if configuration.runtime_mode == "automatic":
        return bool(as_written.stream_graph.getJobType().name() == "BATCH")
    return configuration.is_batch


def _configured_amounts(java: Java, live: Transformations) -> dict[str, int]:
    """The numbers that the job itself gives to the levers' settings, by Flink's key."""
    configuration = Configuration.of(java)
    plain = (each.key for each in SETTINGS if each is not BUFFER_TIMEOUT)
    amounts = {key: int(configuration.get(key)) for key in plain if configuration.has(key)}
    # The buffer timeout has two keys, and each operator may have its own. The longest counts.
    own = (node.java.getBufferTimeout() for node in live.physical)  # Negative unless the operator sets one.
    timeouts_ms = [java.getBufferTimeout(), *(each for each in own if each >= 0)]
    has_a_key = configuration.has(BUFFER_TIMEOUT.key) or configuration.has(keys.OLD_BUFFER_TIMEOUT)
    if has_a_key or [each / 1000 for each in timeouts_ms] != [Layout.buffer_timeout_seconds]:
        never_ends = min(timeouts_ms) < 0
        amounts[BUFFER_TIMEOUT.key] = min(timeouts_ms) if never_ends else max(timeouts_ms)
    return amounts


def _checkpoints(settings: Java, configuration: Configuration) -> Checkpoints | None:
    if not settings.isCheckpointingEnabled():
        return None
    is_debloated = configuration.get(keys.DEBLOATING).lower() == "true"
    return Checkpoints(
        settings.getCheckpointInterval() / 1000,
        settings.getCheckpointTimeout() / 1000,
        queues=not (is_debloated or settings.isUnalignedCheckpointsEnabled()),
        is_exact=settings.getCheckpointingMode().name() == "EXACTLY_ONCE",
    )


def _decline_unsupported(configuration: Configuration, live: Transformations) -> None:
    if version.is_at_least(3, 0) or not version.is_at_least(1, 17):
        raise Declined(f"PyFlink {version.FLINK_VERSION} is not supported; 1.17 to 1.20 and 2.x are")
    if not live.nodes:
        raise Declined("it has no operators")
    if configuration.get("scheduler-mode").lower() == "reactive":
        raise Declined(
            "in reactive mode Flink sets every parallelism itself, and would keep no plan's limits"
        )
    if len(live.physical) > MOST_OPERATORS:
        raise Declined(f"it has more than {MOST_OPERATORS} operators, counting PyFlink's helpers")
    for node in live.physical:
        if (info := node.function_info) is not None and len(info.getInputs()):
            raise Declined(
                "PyFlink has already fused its functions, which cannot be undone. That happens in an "
                "earlier job that ran as written, or in get_execution_plan() before tuning was on"
            )


def _edges(
    live: Transformations,
    operators: Mapping[int, Operator],
    roles: Mapping[int, Helper | None],
    chaining: bool,
    fusing: bool,
) -> Iterator[Edge]:
    """The graph's edges, each with whether Flink may chain it and PyFlink may fuse it."""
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
                and partitioning.may_forward
                and upstream.chaining_strategy != "NEVER"
                and node.chaining_strategy == "ALWAYS"
            )
            fusable = (
                joinable
                and fusing
                and node.function_info is not None
                and upstream.function_info is not None
                and not (upstream.is_broadcast or feed.side_output or feed.through_union)
                and feed.partitioning.may_forward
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
