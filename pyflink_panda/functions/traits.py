"""What can be told about an operator's Python code by reading it."""

import dis
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from pyflink_panda.functions.digest import code_digest, values_digest
from pyflink_panda.functions.randomness import draws_seeded_numbers
from pyflink_panda.functions.reach import Reach, codes, reach
from pyflink_panda.functions.state import writes

_CHEAP_CALLS = frozenset(
    {"abs", "bool", "float", "int", "len", "list", "max", "min", "round", "str", "tuple", "Row"}
    | {"endswith", "format", "get", "join", "lower", "replace", "split", "startswith", "strip", "upper"}
)
_LOADS_BY_NAME = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF", "IMPORT_NAME")


@dataclass(frozen=True)
class Traits:
    """The facts about one operator's functions.

    `code`, `values`: digests of their code, and of the variables that they read.
    `state`: variables that they change from record to record.
    `client_bound`: variables that they share with the script, which a worker process would not.
    `imported`: (module, dotted name) of the module and class variables that they read.
    `trivial`: they have no loop, and call nothing but cheap built-ins.
    `uses_context`: they may use keyed state or timers.
    `constant_key`: it is the key selector of `window_all`, or like it.
    """

    code: str = ""
    values: str = ""
    state: tuple[str, ...] = ()
    client_bound: tuple[str, ...] = ()
    imported: tuple[tuple[str, str], ...] = ()
    libraries: tuple[str, ...] = ()
    trivial: bool = False
    uses_context: bool = False
    constant_key: bool = False


def read_traits(
    per_record: Sequence[Callable[..., Any]], lifecycle: Sequence[Callable[..., Any]] = ()
) -> Traits:
    """`lifecycle` are the `open` and `close` methods: what they set on their own instance is no state."""
    running, whole = reach(per_record), reach([*per_record, *lifecycle])
    written = [write for body in running.bodies for write in writes(body)]
    shared = [write.label for body in whole.bodies for write in writes(body) if write.shared]
    imported = {variable.home: variable for variable in whole.variables if variable.home}
    immovable = [variable.label for variable in imported.values() if not _can_be_pickled(variable.value)]
    seeded = ["the seeded random generator"] * draws_seeded_numbers(whole)
    return Traits(
        code=code_digest(whole),
        values=values_digest(whole),
        state=tuple(dict.fromkeys([*(write.label for write in written), *seeded])),
        client_bound=tuple(dict.fromkeys([*shared, *immovable, *seeded])),
        imported=tuple(imported),
        libraries=tuple(sorted(whole.libraries - {"builtins"})),
        trivial=not lifecycle and _is_trivial(running),
        uses_context=bool(lifecycle),
        constant_key=len(running.bodies) == 1 and _returns_a_constant(running.bodies[0].function.__code__),
    )


def _can_be_pickled(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:  # Pickling runs the user's code, which may raise anything.
        return False
    return True


def _is_trivial(reached: Reach) -> bool:
    instructions = [
        instruction
        for body in reached.bodies
        for code in codes(body.function.__code__)
        for instruction in dis.get_instructions(code)
    ]
    named = {instruction.argval for instruction in instructions if instruction.opname in _LOADS_BY_NAME}
    loops = any("BACKWARD" in instruction.opname for instruction in instructions)
    return not loops and named <= _CHEAP_CALLS and reached.libraries <= {"builtins", "pyflink", "operator"}


def _returns_a_constant(code: CodeType) -> bool:
    returned = ["RETURN_CONST"] if sys.version_info >= (3, 12) else ["LOAD_CONST", "RETURN_VALUE"]
    return [instruction.opname for instruction in dis.get_instructions(code)] == ["RESUME", *returned]
