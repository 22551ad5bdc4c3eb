"""Tiny job graphs, written out by hand."""

from dataclasses import replace
from itertools import pairwise

from jax_model.analytical.model import AnalyticalModel
from jax_model.workload import Host, Kind, Partitioning
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import Checkpoints, Edge, LogicalGraph, Operator, equal_shares
from pyflink_panda.core.hints import Hints
from pyflink_panda.core.options import Options
from pyflink_panda.core.recorded import Recorded, Recovery
from pyflink_panda.core.source import Source
from pyflink_panda.core.traits import Traits
from pyflink_panda.flink.connectors.registry import CONNECTORS
from pyflink_panda.pipeline.plan import make_plan
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.solve.search import answers_to
from pyflink_panda.worker.report import (
    Behaviour,
    KeyCounts,
    MeasuredCosts,
    OutputStatistics,
    Report,
    Stop,
    StopCause,
)

ORIGINS = {connector.origin.name: connector.origin for connector in CONNECTORS}
HOST = Host(cores=4, memory_bytes=64 * 2**30, speed=25)


def source(name="source", origin="collection", records=None, **fields):
    return Operator(name, name, Kind.SOURCE, source=Source(ORIGINS[origin], records), **fields)


def topic(partitions=8, **fields):
    context = {"splits": equal_shares(partitions), "readers": partitions} | fields
    return Operator("topic", "topic", Kind.SOURCE, source=Source(ORIGINS["kafka"], **context))


def function(name, kind=Kind.MAP, traits=None, hints=None, **fields):
    return Operator(name, name, kind, function=traits or Traits(), hints=Hints(**hints or {}), **fields)


def keyed(name, kind=Kind.PROCESS, **fields):
    return function(name, kind, keyed=True, **fields)


def sink(name="sink", sink_class="CollectSinkFunction", **fields):
    return Operator(name, name, Kind.SINK, sink_class=sink_class, **fields)


def discard(name="sink", **fields):
    """A sink whose order nobody sees, so that only the rule under test holds what feeds it."""
    return sink(name, "DiscardingSink", **fields)


def line(*operators, partitioning=None, **fields):
    """One after the other. `partitioning` is keyed by the operator that an edge leads to."""
    edges = []
    for up, down in pairwise(operators):
        route = (partitioning or {}).get(
            down.id, Partitioning.HASH if down.keyed else Partitioning.UNSPECIFIED
        )
        joinable = route in (Partitioning.UNSPECIFIED, Partitioning.FORWARD)
        fusable = joinable and bool(up.function and down.function)
        edges.append(Edge(up.id, down.id, route, chainable=joinable, fusable=fusable))
    return LogicalGraph(operators, tuple(edges), **fields)


def unaligned(graph):
    """The job with unaligned checkpoints, under which nothing is fanned out."""
    recorded = Recorded(128, is_needed=False, recovery=Recovery(is_unaligned=True))
    operators = tuple(replace(operator, recorded=recorded) for operator in graph.operators)
    return replace(graph, operators=operators, checkpoints=Checkpoints(600, 600, queues=False))


def report(name, wall=5e-6, cpu=None, gil=None, stopped=None, crashed=False, **fields):
    """`stopped` describes an effect, or the error if it `crashed`. Each field goes to its part."""
    cpu = wall if cpu is None else cpu
    besides = {
        name: fields.pop(name) for name in ("memory_bytes", "one_row_seconds", "batch_rows") if name in fields
    }
    costs = MeasuredCosts(wall, cpu, cpu if gil is None else gil, **besides)
    outputs = OutputStatistics(
        fields.pop("outputs", {"": 100}), fields.pop("output_bytes", 0), encodes=fields.pop("encodes", True)
    )
    keys = KeyCounts(fields.pop("key_counts", ()), fields.pop("input_key_counts", ()))
    records, finished = fields.pop("records", 100), fields.pop("finished", True)
    counted = fields.pop("state_counts", None)
    stop = stopped and Stop(StopCause.ERROR if crashed else StopCause.EFFECT, stopped)
    return Report(
        name, records, costs, outputs, keys, counted, Behaviour(**fields), stopped=stop, finished=finished
    )


def context(graph, *reports, piloted=True, **options):
    """Unless told otherwise, the pilot found each function cheap."""
    cheap = {op.id: report(op.id) for op in graph.operators if op.function and piloted}
    return PlanningContext(
        graph, assemble(graph, cheap | {each.operator_id: each for each in reports}), Options(**options)
    )


def planned(known, with_curve=False):
    return make_plan(known, HOST, lambda questions: answers_to(questions, AnalyticalModel()), with_curve)
