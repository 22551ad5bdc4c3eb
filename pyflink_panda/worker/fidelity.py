"""Tells whether a record has come back from pickling as it was."""

from pyflink_panda.analysis.code.libraries import unknown_among
from pyflink_panda.analysis.code.reach import attributes

_DEEPEST, _MOST_ITEMS = 4, 20


def is_alike(record: object, decoded: object, depth: int = _DEEPEST) -> bool:
    """Whether a decoded record has the types and the parts of the original.

    A library's objects are taken at their word. A class may leave attributes out of its pickle.
    """
    if type(record) is not type(decoded) or type(record) is object:  # Such a marker is told by its identity.
        return False
    if isinstance(record, set | frozenset) and len(record) > 1:  # Another one's items may change places.
        return False
    if isinstance(record, str | bytes | int | float | None) or not depth:
        return True
    before, after = _parts(record), _parts(decoded)
    pairs = list(zip(before, after, strict=False))[:_MOST_ITEMS]
    return len(before) <= len(after) and all(is_alike(*pair, depth - 1) for pair in pairs)


def _parts(value: object) -> list[object]:
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    package = str(type(value).__module__).partition(".")[0]
    is_a_librarys = package != "pyflink" and not unknown_among([package])
    return [] if is_a_librarys or callable(value) else [each for _, each in sorted(attributes(value).items())]
