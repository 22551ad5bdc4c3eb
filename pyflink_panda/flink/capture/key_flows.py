"""Finds how each of PyFlink's adapters calls the user's function, and so what becomes of a record's key."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyflink_panda.analysis.code.reach import attributes
from pyflink_panda.analysis.keys import key_flows
from pyflink_panda.analysis.keys.key_flows import Method
from pyflink_panda.analysis.state.flow import Input
from pyflink_panda.core.key_flow import Emission, Field, KeyFlow
from pyflink_panda.core.traits import Traits
from pyflink_panda.flink.capture.entry_points import is_pyflinks, reducer_of

_OF_A_PROCESS_FUNCTION = {
    **dict.fromkeys(
        ("process_element", "process_element1", "process_element2"), (Input.RECORD, Input.CONTEXT)
    ),
    "on_timer": (Input.OTHER, Input.CONTEXT),
}
_PROCESS_FUNCTIONS = frozenset({"ProcessFunction", "KeyedProcessFunction", "KeyedCoProcessFunction"})


def read_key_flow(adapter: object, traits: Traits, lifecycle: Sequence[Method]) -> KeyFlow:
    """Reads the flow of a DataStream function. Any other has no emissions, and proves nothing."""
    if not is_pyflinks(type(adapter)):
        if _PROCESS_FUNCTIONS.isdisjoint(cls.__name__ for cls in type(adapter).__mro__):
            return KeyFlow()
        methods = {getattr(adapter, name, None): given for name, given in _OF_A_PROCESS_FUNCTION.items()}
        own = {method: given for method, given in methods.items() if method and not is_pyflinks(method)}
        return key_flows.of_generators(own, lifecycle)
    match attributes(adapter):
        case {"_get_key_func": selector}:
            return key_flows.of_a_selector(selector, traits, lifecycle)
        case {"_map_func": function}:
            return key_flows.of_a_map(function, lifecycle)
        case {"_filter_func": function}:
            return key_flows.of_a_filter(function, lifecycle)
        case {"_flat_map_func": function}:
            return key_flows.of_generators({function: [Input.RECORD]}, lifecycle)
        case {"_reduce_function": function}:
            return _of_a_reduce(function, lifecycle)
        case {"internal_window_function": _, "late_data_output_tag": tag}:
            flow = _of_a_window(adapter, lifecycle)
            late = [Emission(Field(), tag.tag_id)] if tag and flow.emissions else []
            return replace(flow, emissions=(*flow.emissions, *late))
    return KeyFlow()


def _of_a_reduce(function: Method, lifecycle: Sequence[Method]) -> KeyFlow:
    owner = getattr(function, "__self__", None)
    if is_pyflinks(type(owner)) and "_pos" in attributes(owner):
        return key_flows.of_an_aggregate_of(attributes(owner)["_pos"])
    return key_flows.of_a_reduce(function, lifecycle)


def _of_a_window(window: Any, lifecycle: Sequence[Method]) -> KeyFlow:
    state, function = window.window_state_descriptor, window.internal_window_function._wrapped_function
    if is_pyflinks(type(function)):  # It passes on the result of a reduce, or of an aggregate.
        reducer = reducer_of(window)
        return _of_a_reduce(reducer, lifecycle) if reducer else KeyFlow()
    if "All" in type(window.internal_window_function).__name__:  # It is given no key.
        return KeyFlow()
    elements = Input.RECORDS if type(state).__name__ == "ListStateDescriptor" else Input.OTHER
    method = function.apply if hasattr(function, "apply") else function.process
    return key_flows.of_generators({method: (Input.KEY, Input.OTHER, elements)}, lifecycle)
