"""Finds the regions of a layout: the runs of fanned-out functions that share one dealer and one merge."""

from collections.abc import Collection
from dataclasses import dataclass

from jax_model.workload import Layout
from pyflink_panda.core.graph import Edge, LogicalGraph
from pyflink_panda.core.text_enum import TextEnum


class Role(TextEnum):
    """The job of an operator that an ordered fan-out adds. The values are part of the operators' uids."""

    DEALER = "dealer"
    FEEDER = "feeder"
    TAGGER = "tagger"
    SIDE_TAGGER = "side-tagger"
    MERGE = "merge"


@dataclass(frozen=True)
class AddedOperator:
    """An operator that an ordered fan-out adds beside the function `operator_id`.

    That is the region's first function for a dealer or feeder, and its last for the others. Side taggers are
    numbered from 1.
    """

    role: Role
    operator_id: str
    number: int = 0

    @property
    def name(self) -> str:
        """The operator's name in Flink."""
        name = f"PANDA {self.role} of {self.operator_id}"
        return f"{name} #{self.number}" if self.number else name

    @property
    def node_name(self) -> str:
        """The operator's key in `Generated.named`."""
        return f"{self.name} 1"

    def uid(self, max_parallelism: int) -> str:
        """The uid, which names the max parallelism so that no two plans record different ones under it."""
        return f"pyflink-panda/fan-out/{self.operator_id}/{self.role}/{self.number}/{max_parallelism}"


@dataclass(frozen=True)
class Region:
    """Fanned-out functions, by id, of which each feeds only the next. The last may have `side_outputs`."""

    members: tuple[str, ...]
    side_outputs: tuple[str, ...]

    def added(self, role: Role, number: int = 0) -> AddedOperator:
        is_in_front = role in (Role.DEALER, Role.FEEDER)
        return AddedOperator(role, self.members[0] if is_in_front else self.members[-1], number)

    @property
    def all_added(self) -> list[AddedOperator]:
        return [
            *(self.added(role) for role in Role if role is not Role.SIDE_TAGGER),
            *(self.added(Role.SIDE_TAGGER, at + 1) for at in range(len(self.side_outputs))),
        ]


def regions_of(graph: LogicalGraph, layout: Layout, among: Collection[str] | None = None) -> list[Region]:
    """The layout's regions, each after those that feed it. With `among`, only those operators run."""
    runs: list[list[str]] = []
    for stage in sorted(layout.fanned_out):
        operator_id = graph.operators[stage].id
        if layout.parallelism[stage] == 1 or (among is not None and operator_id not in among):
            continue
        feed, *others = graph.inputs(operator_id)
        before = next((run for run in runs if run[-1] == feed.upstream), None)
        if before and not others and _stays_in_one_chain(graph, layout, feed):
            before.append(operator_id)
        else:
            runs.append([operator_id])
    return [
        Region(tuple(run), tuple(sorted({e.side_output for e in graph.outputs(run[-1]) if e.side_output})))
        for run in runs
    ]


def _stays_in_one_chain(graph: LogicalGraph, layout: Layout, edge: Edge) -> bool:
    up, down = graph.position(edge.upstream), graph.position(edge.downstream)
    return (
        (edge.chainable or edge.fusable)
        and edge.side_output is None
        and len(graph.outputs(edge.upstream)) == 1
        and (layout.parallelism[up], layout.groups[up]) == (layout.parallelism[down], layout.groups[down])
        and down not in layout.new_chains
    )
