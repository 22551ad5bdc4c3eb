"""Finds what a function keeps and PANDA cannot see inside, such as a file or a generator. That is state."""

import ast
import functools
import hmac
import inspect
import io
import itertools
import sqlite3
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, MappingProxyType, ModuleType

from pyflink_panda.analysis.code.calls import Call, assignments
from pyflink_panda.analysis.code.libraries import CLIENTS, COMPUTING
from pyflink_panda.analysis.code.reach import CONSTRUCTORS, Reach, Variable, attributes, is_routine
from pyflink_panda.analysis.code.syntax import definition_of, last_name

_MOST_OBJECTS, _MOST_ITEMS = 20_000, 200
_HANDLES = CLIENTS | {"apache_beam", "asyncio", "concurrent", "logging", "pyflink", "pyflink_panda", "ssl"}
_UNCHANGING = COMPUTING | {
    "abc",
    "cryptography",
    "json",
    "re",
    "struct",
    "thread",
    "threading",
    "weakref",
    "zoneinfo",
}
_HASHES = frozenset({"hashlib", "blake2", "sha3"})
_STREAMS = frozenset(
    {
        "open",
        "TemporaryFile",
        "NamedTemporaryFile",
        "GzipFile",
        "compressobj",
        "decompressobj",
        "ParquetWriter",
    }
    | {"BZ2Compressor", "LZMACompressor", "reader", "writer", "DictReader", "DictWriter", "encryptor"}
)
_ITERATORS = frozenset(
    {"builtins.iter", "builtins.enumerate", "builtins.zip", "builtins.map", "builtins.filter"}
)


def opaque_variables(reached: Reach) -> list[str]:
    """Labels the variables that now hold something that PANDA cannot see inside."""
    return [
        variable.label
        for variable in reached.variables
        if any(map(_is_opaque, held_parts(variable.value))) and not _is_a_hash_template(variable, reached)
    ]


def opaque_assignments(whole: Reach, calls: Sequence[Call], made_in_open: Sequence[type]) -> Iterator[str]:
    """Yields the attributes and globals to which the code assigns an opaque object, on any branch."""
    generators = {
        each.function.__name__ for each in whole.bodies if inspect.isgeneratorfunction(each.function)
    }
    by_node = {call.node: call for call in calls}
    for definition, body in {call.ancestors[0]: call.body for call in calls}.items():
        if body.function.__name__ in CONSTRUCTORS and body.instance not in made_in_open:
            continue
        kept = {name for node in ast.walk(definition) if isinstance(node, ast.Global) for name in node.names}
        closed = {node.context_expr for node in ast.walk(definition) if isinstance(node, ast.withitem)}
        for target, value in (each for each in assignments(definition) if each[1] not in closed):
            call = by_node.get(value) if isinstance(value, ast.Call) else None
            is_opaque = isinstance(value, ast.GeneratorExp) or (
                call and _makes_an_opaque_object(call, generators)
            )
            if is_opaque and (isinstance(target, ast.Attribute) or getattr(target, "id", None) in kept):
                yield ast.unparse(target)


def _is_a_hash_template(variable: Variable, reached: Reach) -> bool:
    """Whether the variable holds a hash or an HMAC that the code only ever copies, and so never changes."""
    if not (isinstance(variable.value, hmac.HMAC) or _package(variable.value) in _HASHES):
        return False
    definitions = [definition_of(body.function.__code__) for body in reached.bodies]
    nodes = [node for definition in definitions if definition for node in ast.walk(definition)]
    copied = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "copy"}
    uses = {
        node
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if last_name(node) == variable.label.rpartition(".")[2]
    }
    return None not in definitions and bool(uses) and uses <= copied


def _makes_an_opaque_object(call: Call, generators: set[str]) -> bool:
    if call.package in COMPUTING:
        return False
    if call.name == "connect":
        return call.package == "duckdb" or "memory" in (call.text_of(call.argument(0, "database")) or "")
    return call.name in _STREAMS | generators or call.path in _ITERATORS or call.package == "itertools"


def held_parts(value: object) -> Iterator[object]:
    """The value and all that it holds, short of what a library of known habits holds."""
    pending, seen = [value], dict[int, object]()
    while pending and len(seen) < _MOST_OBJECTS:
        part = pending.pop()
        if isinstance(part, str | bytes | int | float | type | ModuleType | None) or id(part) in seen:
            continue
        seen[id(part)] = part
        if _package(part) not in _HANDLES:
            yield part
            pending += [] if _package(part) in _UNCHANGING else _held_by(part)


def _held_by(value: object) -> list[object]:
    if is_routine(value):  # The closures of the user's functions are variables of their own.
        return [getattr(value, "__self__", None)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    held = [*attributes(value).values(), *([value.default_factory] if isinstance(value, defaultdict) else [])]
    if isinstance(value, dict | MappingProxyType):
        return [*held, *itertools.islice(value.values(), _MOST_ITEMS)]
    return (
        [*held, *itertools.islice(value, _MOST_ITEMS)]
        if isinstance(value, list | tuple | set | deque)
        else held
    )


def _is_opaque(value: object) -> bool:
    if isinstance(value, io.IOBase):
        return not (value.closed or value in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))
    if isinstance(value, sqlite3.Connection | sqlite3.Cursor):
        return not _is_on_disk(value.connection if isinstance(value, sqlite3.Cursor) else value)
    if isinstance(value, defaultdict):  # One that numbers its keys changes with a mere look-up.
        factory = value.default_factory
        numbers = isinstance(factory, FunctionType) and not {"len", "next"}.isdisjoint(
            factory.__code__.co_names
        )
        return numbers or getattr(factory, "__name__", "") == "__len__"
    if hasattr(type(value), "__next__") or type(value).__name__.endswith("CipherContext"):
        return True
    if _package(value) in _UNCHANGING or is_routine(value) or isinstance(value, Mapping | property):
        return False
    try:
        value.__reduce_ex__(5)
    except Exception:  # That runs the user's code, and is how a native object says that it shows nothing.
        return True
    return False


def _is_on_disk(connection: sqlite3.Connection) -> bool:
    """Whether the database is in files, so that all copies of a function see the same one.

    A connection answers only the thread that made it. So the pilot asks from the function's own thread.
    """
    with suppress(sqlite3.Error):
        cursor = connection.cursor()
        cursor.row_factory = None  # The connection's own may make rows that have no positions.
        return all(row[2] for row in cursor.execute("pragma database_list").fetchall())
    return False


def _package(value: object) -> str:
    return str(type(value).__module__).partition(".")[0].lstrip("_")
