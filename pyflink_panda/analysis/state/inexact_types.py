"""Tells from a function's code alone whether its keyed state may come back from Flink changed.

The pilot knows the states' coders and the records' types, and so can clear what is only suspected here.
"""

import dis
import re
from collections.abc import Iterable

from pyflink_panda.analysis.code.reach import Reach, attributes, codes

# Flink's types that round a value or turn an integer into a float, by their names in `Types` and as text.
_INEXACT = re.compile(
    r"\b(float|double|big_?dec(imal)?|instant|(sql_)?time(stamp)?)(TypeInfo)?\b(?!:)", re.IGNORECASE
)
_MAKING_A_SET = frozenset({"set", "frozenset", "BUILD_SET"})


def inexact_state(whole: Reach, folded_types: Iterable[object] = ()) -> str:
    """Names what its state may hold, if that need not be read back as it was written.

    `folded_types` are those of the states that PyFlink keeps for it, such as a reduce's.
    """
    values = [each.value for each in whole.variables]
    described = [attributes(x).get("type_info") for x in values if _is_a_descriptor(type(x).__name__)]
    types = [*described, *folded_types]
    if any(map(_is_a_descriptor, whole.names)):
        types += [*filter(str.isupper, whole.names), *filter(_is_a_type, values)]
    elif not types:
        return ""
    if any(_INEXACT.search(str(each)) for each in types):
        return "a float, a decimal or a time"
    bodies = (code for body in whole.bodies for code in codes(body.function.__code__))
    steps = {step.opname for code in bodies for step in dis.get_instructions(code)}
    return "a set" if _MAKING_A_SET & (whole.names | steps) else ""


def _is_a_descriptor(name: str) -> bool:
    return name.endswith("StateDescriptor")


def _is_a_type(value: object) -> bool:
    return type(value).__module__ == "pyflink.common.typeinfo"
