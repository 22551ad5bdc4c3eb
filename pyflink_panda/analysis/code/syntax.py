"""Finds a function's syntax tree."""

import ast
import functools
import linecache
from types import CodeType

from pyflink_panda.analysis.code.reach import codes

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definition_of(code: CodeType) -> Definition | None:
    """Finds the code's definition. None if the source is gone, or no longer matches the code."""
    candidates = [
        node
        for node in nodes_of(code.co_filename)
        if isinstance(node, Definition)
        and getattr(node, "name", "<lambda>") == code.co_name
        and _first_line(node) == code.co_firstlineno
    ]
    if len(candidates) > 1:  # Lambdas on one line.
        compiled = _lambdas_by_place("".join(linecache.getlines(code.co_filename)))
        candidates = [x for x in candidates if compiled.get((x.lineno, x.col_offset)) == _essence(code)]
    return candidates[0] if candidates else None


def nodes_of(file: str) -> list[ast.AST]:
    """The file's function definitions and calls."""
    return _nodes("".join(linecache.getlines(file)))


def statements_of(file: str) -> list[ast.stmt]:
    """The file's statements at the top level. It has none if it cannot be read."""
    return _statements("".join(linecache.getlines(file)))


def called_name(node: ast.AST | None) -> str:
    """The last name of what a call calls: `get` for `self.session.get(url)`. Nothing for any other node."""
    return last_name(node.func) if isinstance(node, ast.Call) else ""


def last_name(node: ast.AST | None) -> str:
    """Gives a node's last name: `b` for `b` and for `a.b`, and nothing for any other node."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


@functools.lru_cache(maxsize=64)
def _nodes(source: str) -> list[ast.AST]:
    every = (node for statement in _statements(source) for node in ast.walk(statement))
    return [node for node in every if isinstance(node, Definition | ast.Call)]


@functools.lru_cache(maxsize=64)
def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


def _first_line(node: Definition) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", []))])


@functools.lru_cache(maxsize=64)
def _lambdas_by_place(source: str) -> dict[tuple[int, int], object]:
    """What each lambda compiles to, by its line and column. Each gets its own line, to tell them apart."""
    tree, places = ast.parse(source), {}
    for line, node in enumerate((x for x in ast.walk(tree) if isinstance(x, ast.Lambda)), start=1):
        places[line] = node.lineno, node.col_offset
        node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = line, line, 0, 0
    compiled = codes(compile(tree, "", "exec", dont_inherit=True))
    return {places[each.co_firstlineno]: _essence(each) for each in compiled if each.co_name == "<lambda>"}


def _essence(code: CodeType) -> object:
    constants = [_essence(x) if isinstance(x, CodeType) else (type(x), x) for x in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants
