"""Finds the cache in which each subtask of a SQL Top-N keeps its ranks, and makes a twin with no misses."""

from pyflink_panda.flink.jvm.compiled import code_in, compiled_operator
from pyflink_panda.flink.jvm.java import (
    Java,
    class_name,
    flink_class,
    get_field,
    has_field,
    java_class,
    set_field,
    shallow_copy,
)
from pyflink_panda.flink.jvm.transformations import Node

_ROOM_FOR_ALL = 2**30
_FILTER = "PandaSomeKeys"


def cached_keys_of(node: Node) -> float:
    """How many keys' ranks one subtask caches. 0 for an operator with no such cache."""
    if not (node.operator and node.operator_class.endswith(".KeyedProcessOperator")):
        return 0
    function = node.operator.getUserFunction()
    if not (has_field(function, "cacheSize") and has_field(function, "isConstantRankEnd")):
        return 0
    methods = java_class("org.apache.commons.lang3.reflect.MethodUtils")
    rows_of_a_key = methods.invokeMethod(function, True, "getDefaultTopNSize")
    return float(max(get_field(function, "cacheSize") // rows_of_a_key, 1))


def twin_without_misses(rank: Java) -> Java | None:
    """A second Top-N with room for every key, so that the gap in cost is that of the misses.

    It gets only some of the keys, so as not to slow the first. None if no exchange leads to the Top-N.
    """
    exchange = get_field(rank, "input")
    if class_name(exchange) != "PartitionTransformation":
        return None
    before, code = get_field(exchange, "input"), code_in(__package__, _FILTER)
    some = compiled_operator(_FILTER, code, [rank.getStateKeySelector()], before, before.getOutputType())
    factory = flink_class("util.InstantiationUtil").clone(rank.getOperatorFactory())
    set_field(factory.getOperator().getUserFunction(), "cacheSize", _ROOM_FOR_ALL)
    return _another(rank, input=_another(exchange, input=some), operatorFactory=factory)


def _another(transformation: Java, **changed_fields: Java) -> Java:
    new_id = flink_class("api.dag.Transformation").getNewNodeId()
    return shallow_copy(transformation, id=new_id, uid=None, **changed_fields)
