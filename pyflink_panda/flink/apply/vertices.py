"""Finds the vertices of a tuned job, and the parallelisms that an autoscaler gave them."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply.chains import chains_of
from pyflink_panda.flink.apply.operator_ids import operator_ids
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.configuration import PARALLELISM_OVERRIDES, Configuration
from pyflink_panda.flink.jvm.generation import Generated
from pyflink_panda.flink.jvm.java import has_field
from pyflink_panda.guard.autoscaler import Vertex

_MOST_SUBTASKS = 2**15  # Flink's own limit.


def vertices_of(captured: Captured, generated: Generated) -> list[Vertex]:
    """A vertex has the id of its chain's head."""
    ids, written = operator_ids(generated), operator_ids(captured.as_written)
    names = {id(node): name for name, node in generated.named.items()}
    runs_in = [names[id(generated.placed[captured.nodes[op.id]])] for op in captured.graph.operators]
    return [
        Vertex(
            ids[chain[0]].hex(),
            tuple(at for at, name in enumerate(runs_in) if name in chain),
            written[chain[0]].hex() if chain[0] in written else None,
        )
        for chain in chains_of(generated)
    ]


def overrides_in(configuration: Configuration) -> dict[str, int]:
    """The parallelism for each vertex id. Raises TuningError for one that Flink would not take."""
    given = dict(configuration.option("PipelineOptions", "PARALLELISM_OVERRIDES"))
    for vertex, text in given.items():
        if not (text.isdecimal() and 1 <= int(text) <= _MOST_SUBTASKS):
            raise TuningError(f"{PARALLELISM_OVERRIDES} gives {vertex} the parallelism {text!r}")
    return {vertex: int(text) for vertex, text in given.items()}


@contextmanager
def overrides_disarmed(captured: Captured, generated: Generated) -> Iterator[None]:
    """Makes each override name the parallelism that its vertex has. The job's own beat the cluster's."""
    configuration = captured.configuration
    given = overrides_in(configuration)
    ids = operator_ids(generated) if given else {}
    deployed = {each.hex(): generated.named[name].getParallelism() for name, each in ids.items()}
    if (kept := {vertex: deployed.get(vertex, asked) for vertex, asked in given.items()}) == given:
        yield
        return
    text = ",".join(f"{vertex}:{parallelism}" for vertex, parallelism in kept.items())
    with configuration.restored():
        configuration.set(PARALLELISM_OVERRIDES, text)
        if has_field(generated.stream_graph, "jobConfiguration"):  # From Flink 1.19 on, it has a copy.
            generated.stream_graph.getJobConfiguration().setString(PARALLELISM_OVERRIDES, text)
        yield
