"""Tells how far Flink's autoscaler, which knows none of the limits, may rescale the vertices of a plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jax_model.workload import Layout
from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.guard.limits import Cap, Concern, Limit, Pin, Tie, breaks


class Vertex(NamedTuple):
    """A chain of a tuned job, and the positions of the job's own operators in it.

    Its head has the id `as_written` in a layout that leaves it at its parallelism.
    """

    id: str
    stages: tuple[int, ...]
    as_written: str | None = None


def held_vertices(
    graph: LogicalGraph, layout: Layout, limits: Sequence[Limit], vertices: Sequence[Vertex]
) -> list[str]:
    """The ids of the vertices that would break a limit if they were rescaled, each by itself.

    The autoscaler keeps to a max parallelism and to a topic's partitions of its own accord.
    """

    def is_held(stages: Sequence[int]) -> bool:
        own = {graph.operators[at].id for at in stages}
        caps = [
            x.most
            for x in limits
            if isinstance(x, Cap) and x.operator in own and x.concern is Concern.SUBTASKS
        ]
        splits = [len(graph.operators[at].splits) for at in stages if graph.operators[at].splits]
        ends = {1, min([*caps, *splits], default=1)} - {layout.parallelism[at] for at in stages}
        rescaled = [with_subtasks(layout, stages, end) for end in ends]
        return not (stages and ends) or any(
            breaks(graph, each, limit)
            for each in rescaled
            for limit in limits
            if isinstance(limit, Pin | Cap | Tie)
        )

    return [vertex.id for vertex in vertices if is_held(vertex.stages)]


def with_overrides(
    graph: LogicalGraph,
    layout: Layout,
    limits: Sequence[Limit],
    asked: Mapping[Vertex, int],
    is_safe: Callable[[Layout], bool],
) -> Layout:
    """The layout as near to the `asked` parallelism of each of its vertices as is safe.

    Vertices that are tied take the highest that one of them is asked to change to.
    """
    for tied in _tied(graph, layout, limits, [vertex for vertex in asked if vertex.stages]):
        stages, planned = [at for each in tied for at in each.stages], layout.parallelism[tied[0].stages[0]]
        wanted = max((asked[each] for each in tied if asked[each] != planned), default=planned)
        towards_the_plan = range(wanted, planned, -1 if wanted > planned else 1)
        layout = next(filter(is_safe, (with_subtasks(layout, stages, x) for x in towards_the_plan)), layout)
    return layout


def _tied(
    graph: LogicalGraph, layout: Layout, limits: Sequence[Limit], vertices: Sequence[Vertex]
) -> Iterator[list[Vertex]]:
    together = {at: own for vertex in vertices for own in [[vertex]] for at in vertex.stages}
    for tie in (each for each in limits if isinstance(each, Tie)):
        one, other = graph.position(tie.operator), graph.position(tie.other)
        is_alike = layout.parallelism[one] == layout.parallelism[other] and (
            (one in layout.fanned_out) == (other in layout.fanned_out)
        )
        may_stay_single = tie.or_single and layout.parallelism[one] == 1
        if is_alike and not may_stay_single and together[one] is not together[other]:
            merged = together[one] + together[other]
            together |= {at: merged for vertex in merged for at in vertex.stages}
    yield from {id(each): each for each in together.values()}.values()


def with_subtasks(layout: Layout, stages: Sequence[int], subtasks: int) -> Layout:
    parallelism = (subtasks if at in stages else own for at, own in enumerate(layout.parallelism))
    return replace(layout, parallelism=tuple(parallelism))
