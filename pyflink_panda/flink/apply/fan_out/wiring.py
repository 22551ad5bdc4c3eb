"""Wires the operators of each ordered fan-out into a copy of the job.

    input -> dealer => feeder -> functions -> tagger => merge -> consumers

The dealer and the merge have one subtask each, in one slot. Those between them form one chain.
"""

import functools
from collections.abc import Collection
from typing import Any

from jax_model.workload import Layout
from pyflink_panda.flink.apply.fan_out.regions import AddedOperator, Region, Role, regions_of
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm.compiled import code_in, compiled_operator
from pyflink_panda.flink.jvm.java import Java, flink_class, get_field, java_array, set_field
from pyflink_panda.flink.jvm.transformations import Node, Transformations, replace_input
from pyflink_panda.flink.jvm.version import is_at_least

MOST_HELD_BYTES = 16 << 20  # A merge writes what it must hold beyond this to disk.

_CLASSES = {
    Role.DEALER: "PandaDealer",
    Role.FEEDER: "PandaFeeder",
    Role.TAGGER: "PandaTagger",
    Role.SIDE_TAGGER: "PandaSideTagger",
    Role.MERGE: "PandaMerge",
}


def fan_out(
    captured: Captured, copy: Transformations, layout: Layout, among: Collection[str] | None
) -> list[Java]:
    """Adds the operators of every region. Gives those that a stream graph must have among its roots."""
    regions = regions_of(captured.graph, layout, among)
    return [root for region in regions for root in _wire(captured, copy, layout, region)]


def _wire(captured: Captured, copy: Transformations, layout: Layout, region: Region) -> list[Java]:
    first, last = (copy.nodes[captured.nodes[region.members[at]]] for at in (0, -1))
    subtasks, source = first.java.getParallelism(), get_field(first.java, "input")
    add = functools.partial(_add, like=first.java)

    bundle = [layout.bundle_size, layout.bundle_seconds]
    dealer = add(region.added(Role.DEALER), bundle, source, _message_type(), 1)
    feeder = add(region.added(Role.FEEDER), [], _by_number(dealer), source.getOutputType(), subtasks)
    set_field(first.java, "input", feeder)
    for member in region.members:
        always = flink_class("streaming.api.operators.ChainingStrategy").ALWAYS
        copy.nodes[captured.nodes[member]].java.setChainingStrategy(always)

    consumers = [node for node in copy.nodes.values() if last.id in node.inputs]
    tags = _output_tags(consumers, region)
    tagger = add(region.added(Role.TAGGER), [], last.java, _message_type(), subtasks)
    side_taggers = [
        add(region.added(Role.SIDE_TAGGER, at), [at], _side_output(last, tag), _message_type(), subtasks)
        for at, tag in enumerate(tags, start=1)
    ]
    merge = add(region.added(Role.MERGE), [MOST_HELD_BYTES, *tags], tagger, last.java.getOutputType(), 1)
    for consumer in consumers:
        replace_input(consumer, last.java, merge)

    _co_locate(captured, copy, layout, region, [dealer, merge])
    return [merge, *side_taggers]


def _add(
    added: AddedOperator, given: list[Any], before: Java, output_type: Java, parallelism: int, like: Java
) -> Java:
    """A transformation for the added operator, in the slots and with the buffer timeout of `like`."""
    name = _CLASSES[added.role]
    java = compiled_operator(name, code_in(__package__, "BlockOperator", name), given, before, output_type)
    java.setName(added.name)
    java.setUid(added.uid(0))  # A job may demand one. It is replaced once the max parallelism is known.
    java.setParallelism(parallelism)
    java.setBufferTimeout(like.getBufferTimeout())
    if (group := like.getSlotSharingGroup()).isPresent():
        java.setSlotSharingGroup(group.get())
    if parallelism > 1 and like.getMaxParallelism() > 0:
        java.setMaxParallelism(like.getMaxParallelism())
    return java


def _co_locate(
    captured: Captured, copy: Transformations, layout: Layout, region: Region, ends: list[Java]
) -> None:
    """Puts the region's two ends in one slot.

    Flink places a chain by its head, so all that may head the dealer's chain joins the group. Regions that
    may share a chain get one group, and unconnected ones must not. So it is named after their common input.
    """
    graph, top, members = captured.graph, region.members[0], list(ends)
    group = layout.groups[graph.position(top)]
    while len(feeds := graph.inputs(top)) == 1 and layout.groups[graph.position(feeds[0].upstream)] == group:
        top = feeds[0].upstream
        if layout.parallelism[graph.position(top)] == 1:
            members.append(copy.nodes[captured.nodes[top]].java)
    # A trial puts several transformations in the place of a source.
    while not feeds and layout.parallelism[graph.position(top)] == 1 and members[-1].getInputs().size():
        members.append(members[-1].getInputs().get(0))
    for java in members:
        java.setCoLocationGroupKey(f"pyflink-panda/{top}")


def _output_tags(consumers: list[Node], region: Region) -> list[Java]:
    tags = [node.java.getOutputTag() for node in consumers if node.type == "SideOutputTransformation"]
    by_id = {tag.getId(): tag for tag in tags}
    return [by_id[name] for name in region.side_outputs]


def _side_output(function: Node, tag: Java) -> Java:
    return flink_class("streaming.api.transformations.SideOutputTransformation")(function.java, tag)


def _by_number(dealer: Java) -> Java:
    """The dealer's stream, on which each message goes to the subtask that it names."""
    package = "python.legacy" if is_at_least(2, 0) else "api.java.functions"
    partitioner = flink_class("streaming.runtime.partitioner.CustomPartitionerWrapper")(
        flink_class(f"{package}.IdPartitioner")(),
        flink_class("streaming.api.functions.python.PartitionCustomKeySelector")(),
    )
    return flink_class("streaming.api.transformations.PartitionTransformation")(dealer, partitioner)


@functools.cache
def _message_type() -> Java:
    types = flink_class("api.common.typeinfo.Types")
    fields = [types.INT, types.PRIMITIVE_ARRAY(types.BYTE)]
    return types.ROW(java_array(fields, flink_class("api.common.typeinfo.TypeInformation")))
