"""Tells what the attributes, imports and callees in a pandas UDF stand for, without running its code."""

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import TypeGuard

from pyflink_panda.analysis.code.reach import is_routine, is_users_file
from pyflink_panda.analysis.rows import operations
from pyflink_panda.analysis.rows.values import UNKNOWN, Accessor, Batch, Plain, Value, constant, merged, plain

_MODEL_LIBRARIES = ("torch", "keras", "tensorflow", "transformers")
_MODEL_NAME = re.compile(r"(.*_)?(model|net|network|classifier)", re.IGNORECASE)


def is_users_function(function: object) -> TypeGuard[FunctionType]:
    return isinstance(function, FunctionType) and (
        is_users_file(function.__code__.co_filename)
        and not function.__code__.co_filename.startswith("<frozen")
    )


def is_a_model(target: object, name: str) -> bool:
    """Whether a callable is a neural network: by its class, or else by the name that `open` gave it."""
    if target is UNKNOWN or target is None:
        return bool(_MODEL_NAME.fullmatch(name))
    return any(cls.__module__.partition(".")[0] in _MODEL_LIBRARIES for cls in type(target).__mro__)


def library_name(callee: Plain, written: str) -> tuple[str, str]:
    """Gives a callee's top-level package, if that is known, and its own name."""
    if callee.path:
        return callee.path.partition(".")[0], callee.path.rpartition(".")[2]
    if is_routine(callee.known) or isinstance(callee.known, type):
        module = getattr(callee.known, "__module__", None) or ""
        is_bound = not isinstance(getattr(callee.known, "__self__", None), ModuleType | None)
        return "" if is_bound else module.partition(".")[0], getattr(callee.known, "__name__", written)
    return "", written


def imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Value]]:
    for each in node.names:
        if isinstance(node, ast.ImportFrom):
            yield each.asname or each.name, attribute_of(_module(node.module or ""), each.name)
        else:
            package = each.name.partition(".")[0]
            yield each.asname or package, _module(each.name if each.asname else package)


def _module(name: str) -> Plain:
    module = importlib.import_module(name) if name == "numpy" else sys.modules.get(name, UNKNOWN)
    return Plain(module, name)


def attribute_of(holder: Value, name: str) -> Value:
    """Gives an attribute without running any code. One that is None may be set in `open`."""
    if isinstance(holder, Batch | Accessor):
        return operations.attribute(holder, name)
    owner = plain(holder)
    if isinstance(owner.known, ModuleType):
        return constant(vars(owner.known).get(name, UNKNOWN), f"{owner.known.__name__}.{name}")
    if owner.known is UNKNOWN:
        return replace(owner, path=f"{owner.path}.{name}" if owner.path else "")
    found = inspect.getattr_static(owner.known, name, None)
    is_own = name in getattr(owner.known, "__dict__", ())
    if isinstance(found, staticmethod):
        return constant(found.__func__)
    if isinstance(found, classmethod):
        return constant(MethodType(found.__func__, owner.known))
    if isinstance(found, FunctionType):
        return constant(found if is_own or isinstance(owner.known, type) else MethodType(found, owner.known))
    return merged([owner]) if found is None or hasattr(type(found), "__get__") else constant(found)
