"""Finds the objects that copies of a function share in one process, and may not use at the same time."""

import re
import sqlite3
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from types import CellType, ModuleType

from pyflink_panda.analysis.code.calls import Call
from pyflink_panda.analysis.code.reach import Reach, is_routine
from pyflink_panda.analysis.sharing import thread_safety
from pyflink_panda.analysis.sharing.copies import SharedNodes
from pyflink_panda.analysis.state import known_reads
from pyflink_panda.analysis.state.flow import ObjectFlow
from pyflink_panda.analysis.state.heap import HeapNode, RunPhase, Touch, TouchKind
from pyflink_panda.analysis.state.library_effects import is_a_console
from pyflink_panda.core.aliasing import ANY
from pyflink_panda.core.traits import HazardKind, ThreadHazard

_ENDS_ITS_USE = r"close\w*|disconnect|dispose|quit|shutdown|stop|terminate"
_OF_A_CLIENT = r"cursor|execute\w*|fetch(one|many|all)|request|recv\w*|send\w*|run_until_complete"
_CLOSED_BY_WITH = ("httpx", "pymongo", "redis", "requests", "concurrent", "urllib3")
_OF_A_MEMO = frozenset({"__getitem__", "__setitem__", "__contains__", "get", "setdefault", "len"})
_HOLD_VARIABLES = ("builtins.", "collections.", "types.")


def shared_object_hazards(
    flow: ObjectFlow, whole: Reach, calls: Sequence[Call], pickled_bound: Sequence[object]
) -> Iterator[ThreadHazard]:
    """Yields a hazard for each shared object that is neither only read, nor thread-safe, nor under a lock."""
    shared = SharedNodes(flow.heap, whole, pickled_bound)
    checks = [call.argument(4, "check_same_thread") for call in calls if call.name == "connect"]
    is_unbound = bool(checks) and all(getattr(each, "value", True) is False for each in checks)
    for node, touches in flow.heap.touches.items():
        if node in shared.labels and not is_a_console(node):
            yield from _SharedObject(flow, shared, node, touches).hazards(is_unbound)
    if not flow.is_complete:
        yield ThreadHazard(HazardKind.UNPROVEN, "its code is too large to follow")
    for name in flow.unread:
        yield ThreadHazard(HazardKind.UNPROVEN, f"the source of {name} is not at hand")


def _refuses_other_threads(value: object) -> bool:
    """Whether it is an SQLite connection or cursor that fails on any thread but its own."""
    connection = getattr(value, "connection", value)
    with ThreadPoolExecutor(1) as other:
        return isinstance(connection, sqlite3.Connection) and bool(
            other.submit(connection.cursor).exception()
        )


class _SharedObject:
    """One object that all copies share, and what their code does with it."""

    def __init__(self, flow: ObjectFlow, shared: SharedNodes, node: HeapNode, touches: Set[Touch]) -> None:
        self._flow, self._shared, self._node, self._touches = flow, shared, node, touches
        self._label, self._dotted_name = shared.labels[node], self._dotted_name_of(node)

    def hazards(self, is_unbound: bool) -> Iterator[ThreadHazard]:
        """`is_unbound` says that the function's code tells SQLite to let any thread use a connection."""
        if any(map(self._closes, self._touches)):
            yield ThreadHazard(HazardKind.LIFECYCLE, f"each copy would close {self._label}, which all share")
        for change in self._touches:
            if change.kind is TouchKind.CHANGE and self._shared.has_part(self._node, change.key):
                yield from self._of_a_change(change)
        # SQLite refuses any thread but the one that made the connection, unless it is told otherwise.
        is_of_its_thread = self._dotted_name.startswith("sqlite3.") and (
            _refuses_other_threads(self._node.value) if self._node.exists else not is_unbound
        )
        if self._is_only_read or (self._is_locked(self._touches) and not is_of_its_thread):
            return
        subject = f"its copies would share {self._label}"
        if thread_safety.serves_one_thread(self._dotted_name) and not self._may_be_an_answer:
            reason = f"{subject}, which serves one thread at a time"
            yield ThreadHazard(HazardKind.UNSAFE_OBJECT, reason, self._label if is_of_its_thread else "")
        elif not thread_safety.is_thread_safe(self._dotted_name):
            yield ThreadHazard(HazardKind.UNPROVEN, f"{subject}, which is not known to be thread-safe")

    def _of_a_change(self, change: Touch) -> Iterator[ThreadHazard]:
        node, label = self._node, change.holder.label if change.holder else self._label
        is_being_made = not node.exists and node.phase is change.phase
        if is_being_made and node.lasts:
            return
        # Of any other object, a call counts as a change merely because nothing is known of it.
        is_of_a_variable = change.name in ("", "__setitem__") or self._dotted_name.startswith(_HOLD_VARIABLES)
        is_sure = is_of_a_variable and not is_being_made
        if change.phase is RunPhase.OPEN:
            kind = HazardKind.LIFECYCLE if is_sure else HazardKind.UNPROVEN
            yield ThreadHazard(kind, f"each copy's open or close would change {label}, which all share")
        elif not (self._is_a_memo or self._is_locked(self._rivals_of(change))):
            verb = "fill" if change.phase is RunPhase.LOAD else "change"
            kind = HazardKind.RACE if is_sure else HazardKind.UNPROVEN
            yield ThreadHazard(kind, f"its copies would {verb} {label} at the same time")

    def _rivals_of(self, change: Touch) -> list[Touch]:
        """The uses that a change could collide with. One to a variable leaves other variables alone."""
        return [each for each in self._touches if not change.holder or each.holder == change.holder]

    def _closes(self, touch: Touch) -> bool:
        if touch.kind is not TouchKind.CALL or (not self._node.exists and self._node.phase is touch.phase):
            return False
        is_by_with = touch.name == "__exit__" and self._dotted_name.partition(".")[0] in _CLOSED_BY_WITH
        return is_by_with or bool(re.fullmatch(_ENDS_ITS_USE, touch.name))

    def _is_locked(self, touches: Set[Touch] | list[Touch]) -> bool:
        """Whether one lock, which the copies share too, is held in each of the uses."""
        held = frozenset.intersection(*(each.locks for each in touches))
        return any(lock in self._shared.labels for lock in held)

    @property
    def _may_be_an_answer(self) -> bool:
        """Whether only its library is known, and nothing that is done with it shows it to be a client."""
        is_a_client = any(re.fullmatch(_OF_A_CLIENT, each.name) for each in self._touches)
        return self._dotted_name.endswith(".") and not is_a_client

    @property
    def _is_a_memo(self) -> bool:
        """Whether it is a plain dict whose entries are only looked up and added, each in one step."""
        return self._node.cls is dict and all(
            each.name in _OF_A_MEMO and each.key == ANY for each in self._touches
        )

    @property
    def _is_only_read(self) -> bool:
        """Whether it is code, or something of no known class that is used as plain data."""
        node = self._node
        if node.target or isinstance(node.value, type | ModuleType | CellType) or is_routine(node.value):
            return True
        if node.cls or node.maker or (node.owner and self._dotted_name_of(node.owner[0]).partition(".")[2]):
            return False
        called = (each.name for each in self._touches if each.kind is TouchKind.CALL)
        return thread_safety.makes_only_safe_objects(node.package) or all(
            map(known_reads.reads_plain_data, called)
        )

    def _dotted_name_of(self, node: HeapNode) -> str:
        """Names the object's class, or else what made it or holds it. At worst it names only the package."""
        if cls := self._flow.members.library.library_class(node):
            return f"{cls.__module__}.{cls.__qualname__}".lstrip("_")
        of_its_owner = self._dotted_name_of(node.owner[0]) if node.owner else ""
        is_a_part = of_its_owner and not of_its_owner.startswith(_HOLD_VARIABLES)
        return node.maker or (of_its_owner if is_a_part else f"{node.package}.")
