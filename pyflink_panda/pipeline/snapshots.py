"""Takes a snapshot of a job's remote sources and cluster, and plans from one in their place."""

import hashlib
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from pyflink_panda.core import units
from pyflink_panda.core.graph import Operator
from pyflink_panda.core.options import Options
from pyflink_panda.core.snapshot import NOTICE, Snapshot, SourceSnapshot, write_snapshot
from pyflink_panda.errors import OptionError, TuningError
from pyflink_panda.explain.terminal import Terminal
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.connectors.connector import in_place_of
from pyflink_panda.flink.connectors.recording import record
from pyflink_panda.flink.pilot.environment import local_environment
from pyflink_panda.flink.remote_sources import with_remote_sources
from pyflink_panda.pipeline.locate import cluster_for


def take_snapshot(captured: Captured, options: Options, path: Path, terminal: Terminal) -> None:
    cluster, captured = cluster_for(captured, options, terminal), with_remote_sources(captured)
    sources = tuple(_snapshot_of(captured, operator) for operator in _remote_sources(captured))
    if not (sources or cluster):
        raise TuningError("the job has no source in Kafka and no cluster, so it can be planned anywhere")
    write_snapshot(
        path, Snapshot(1, NOTICE, datetime.now(timezone.utc).isoformat(timespec="seconds"), cluster, sources)
    )
    records = units.counted(sum(len(each.records) for each in sources), "record")
    terminal.say(f"saved {path}, which holds {records} of the input; plan from it with --panda-snapshot")


def with_snapshot(captured: Captured, snapshot: Snapshot) -> Captured:
    """The job with what the snapshot has of its remote sources. Raises OptionError if they do not fit."""
    saved, graph = {each.id: each for each in snapshot.sources}, captured.graph
    operators, recorded = list(graph.operators), dict[str, tuple[bytes, ...]]()
    for operator in _remote_sources(captured):
        found = saved.get(operator.id)
        if not found or (found.name, found.type) != (operator.name, _type_of(captured, operator)):
            raise OptionError(
                f"snapshot: it has no source {operator.name} ({operator.id}) of this type; take a new one"
            )
        assert operator.source
        source = replace(
            operator.source,
            **{name: getattr(found, name) for name in ("splits", "readers", "rate", "backlog")},
            records=found.size,
            digest=hashlib.sha256(b"".join(found.records)).hexdigest(),
            trouble="" if found.records else "its snapshot has no records",
        )
        operators[graph.position(operator.id)] = replace(operator, source=source)
        recorded |= {operator.id: found.records} if found.records else {}
    return replace(captured, graph=replace(graph, operators=tuple(operators)), recorded=recorded)


def _snapshot_of(captured: Captured, operator: Operator) -> SourceSnapshot:
    assert operator.source
    source, node, java = operator.source, captured.emitter_of(operator), local_environment(captured)
    if operator.id not in captured.newest:
        raise TuningError(f"{operator.name}: {source.trouble}")
    records = record(node, in_place_of(node, captured.newest[operator.id], java), java)
    facts = (source.splits, source.readers, source.rate, source.backlog, source.records)
    return SourceSnapshot(operator.id, operator.name, _type_of(captured, operator), *facts, tuple(records))


def _remote_sources(captured: Captured) -> list[Operator]:
    return [each for each in captured.graph.sources if each.source and each.source.origin.is_remote]


def _type_of(captured: Captured, source: Operator) -> str:
    return str(captured.emitter_of(source).java.getOutputType().toString())
