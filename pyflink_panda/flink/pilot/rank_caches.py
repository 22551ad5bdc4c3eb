"""Finds the cache in which each subtask of a SQL Top-N keeps its ranks, and makes a twin with no misses."""

from pyflink_panda.flink.jvm.java import (
    Java,
    flink_class,
    get_field,
    has_field,
    java_class,
    set_field,
    shallow_copy,
)
from pyflink_panda.flink.jvm.transformations import Node

_ROOM_FOR_ALL = 2**30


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


def twin_without_misses(transformation: Java) -> Java:
    """A second Top-N on the same input, with room for every key. The gap in cost is that of the misses."""
    factory = flink_class("util.InstantiationUtil").clone(transformation.getOperatorFactory())
    set_field(factory.getOperator().getUserFunction(), "cacheSize", _ROOM_FOR_ALL)
    twin = shallow_copy(transformation, operatorFactory=factory)
    set_field(twin, "id", flink_class("api.dag.Transformation").getNewNodeId())
    set_field(twin, "uid", None)
    return twin
