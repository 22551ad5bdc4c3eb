"""Finds the user's code that may have run in the script's process before its job is submitted."""

import ast
import contextlib
import functools
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from pyflink_panda.analysis.code.libraries import package_of
from pyflink_panda.analysis.code.reach import is_users_file
from pyflink_panda.analysis.code.syntax import last_name
from pyflink_panda.analysis.script.scopes import File, FunctionNode, Names, Scope, object_at

ENGINE = frozenset({"apache_beam", "jax_model", "py4j", "pyflink", "pyflink_panda"})
_MOST_MODULES_OF_A_PLUGIN = 10
# The calls that hand a function to PyFlink, and do not run it.
_TAKE_FUNCTIONS = frozenset(
    {"aggregate", "apply", "filter", "flat_map", "key_by", "map", "partition_custom", "process", "reduce"}
    | {"udaf", "udf", "udtaf", "udtf"}
)


def users_files(stack: Sequence[FrameType]) -> dict[str, File]:
    """Gives the script, its own modules, and the plug-ins that they import for their effect, by module.

    The package that submits the job is the user's even if it is installed. Of a test suite, only the running
    test's module counts.
    """
    running = {package_of(frame.f_globals.get("__name__", "")): None for frame in stack}
    submitter = next((name for name in running if name not in ENGINE | sys.stdlib_module_names), None)
    on_stack = {frame.f_globals.get("__name__") for frame in stack}
    modules = {name: vars(each) for name, each in sys.modules.copy().items() if type(each) is ModuleType}
    own = [
        _file(name, variables)
        for name, variables in modules.items()
        if name == variables.get("__name__") and package_of(name) not in {*ENGINE, "sitecustomize"}
        if name in on_stack or not name.rpartition(".")[2].startswith("test_")
        if package_of(name) in ("__main__", submitter) or _is_users(variables)
    ]
    unlisted = [  # Run by `runpy` under another name, or loaded from a path.
        _file(name, frame.f_globals, is_script=True)
        for frame in stack
        if (name := frame.f_globals.get("__name__", "")) not in modules and _is_users(frame.f_globals)
    ]
    files = {file.module: file for file in [*own, *unlisted] if file}
    for imported in {path for file in files.values() for path in _unused_imports(file)}:
        parts = [name for name in modules if f"{name}.".startswith(f"{imported}.")]
        is_library = package_of(imported) not in ENGINE | sys.stdlib_module_names
        if is_library and len(parts) <= _MOST_MODULES_OF_A_PLUGIN:
            files = {name: file for name in parts if (file := _file(name, modules[name]))} | files
    return files


def _is_users(variables: Mapping[str, Any]) -> bool:
    path = variables.get("__file__")
    return isinstance(path, str) and path.endswith(".py") and is_users_file(path)


def _file(module: str, variables: dict[str, Any], is_script: bool = False) -> File | None:
    path = variables.get("__file__") or ""
    sources = ["".join(linecache.getlines(path, variables))] if path.endswith(".py") else []
    if module == "__main__" and not any(sources):
        path, sources = _script_elsewhere(path, variables)
    trees = [tree for tree in map(_parsed, sources) if tree]
    tree = ast.Module([statement for each in trees for statement in each.body], [])
    return File(module, path, tree, variables, is_script or module == "__main__") if trees else None


def _script_elsewhere(path: str, variables: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Finds a script with no file at hand: in a notebook's cells, after `python -c`, or by its name."""
    if isinstance(cells := variables.get("_ih"), list):
        return "a cell", cells
    if sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        return "the command", [sys.orig_argv[-len(sys.argv)]]
    places = (path, str(Path(sys.path[0], Path(path).name))) if path else ()
    return path, [text for place in places if (text := "".join(linecache.getlines(place)))][:1]


@functools.lru_cache(maxsize=256)
def _parsed(source: str) -> ast.Module | None:
    with contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(source)
    return None


def _unused_imports(file: File) -> Iterator[str]:
    used = _names_in(tuple(file.tree.body))
    for node in file.scope.nodes:
        yield from (loaded for name, _, loaded in file.scope.imported(node) if name not in {*used, "*"})


@functools.lru_cache(maxsize=256)
def _names_in(statements: tuple[ast.stmt, ...]) -> frozenset[str]:
    return frozenset(node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name))


def scopes_on(stack: Sequence[FrameType], files: Mapping[str, File]) -> Iterator[Scope]:
    """The user's functions that are running now."""
    for frame in stack:
        if file := files.get(frame.f_globals.get("__name__", "")):
            yield from (x for x in _around(file.scope, frame.f_lineno) if x.name == frame.f_code.co_name)


def _around(scope: Scope, line: int) -> Iterator[Scope]:
    """The definitions inside a scope, at any depth, that hold this line."""
    for node in scope.nodes:
        if isinstance(node, FunctionNode | ast.ClassDef) and node.lineno <= line <= (node.end_lineno or line):
            yield scope.inner(node)
            yield from _around(scope.inner(node), line)


class Execution:
    """The nodes that running some scopes may evaluate, with those of every definition that they name.

    A function that is only handed to PyFlink is not run. Which object a method is called on is not known, so
    that of a named class counts once any of the code uses its name.
    """

    def __init__(self, roots: Sequence[Scope], names: Names) -> None:
        self.nodes: dict[Scope, list[ast.AST]] = {}
        self._names = names
        self._attributes: set[str] = set()
        self._classes: dict[Scope, None] = {}
        pending = list(roots)
        while pending:
            while pending:
                if (scope := pending.pop()) not in self.nodes:
                    pending += self._run(scope)
            pending = [each for cls in self._classes for each in self._methods(cls) if each not in self.nodes]

    def _run(self, scope: Scope) -> Iterator[Scope]:
        handed = {
            node for call in scope.nodes if isinstance(call, ast.Call) for node in self._handed(call, scope)
        }
        self.nodes[scope] = [node for node in scope.nodes if node not in handed]
        for node in self.nodes[scope]:
            if isinstance(node, ast.ClassDef) or (
                isinstance(node, FunctionNode) and self._is_callback(node, scope)
            ):
                yield scope.inner(node)
            elif isinstance(node, ast.Name | ast.Attribute | ast.Call):
                self._attributes.update([node.attr] if isinstance(node, ast.Attribute) else [])
                for named in (each for each in self._names.meanings(node, scope) if isinstance(each, Scope)):
                    self._classes.update({named: None} if isinstance(named.node, ast.ClassDef) else {})
                    yield named

    def _handed(self, call: ast.Call, scope: Scope) -> Iterator[ast.AST]:
        is_builtin = isinstance(call.func, ast.Name) and call.func.id in ("map", "filter", "reduce")
        if last_name(call.func) not in _TAKE_FUNCTIONS or is_builtin:
            return
        if any(package_of(path) not in ENGINE for path in self._names.makers(call.func, scope)):
            return
        for given in [*call.args, *(keyword.value for keyword in call.keywords)]:
            is_partial = isinstance(given, ast.Call) and last_name(given.func) == "partial"
            function = given.args[0] if isinstance(given, ast.Call) and is_partial and given.args else given
            if isinstance(function, ast.Name | ast.Lambda):
                yield from ast.walk(function)
            elif isinstance(function, ast.Attribute):
                yield function

    def _is_callback(self, function: FunctionNode, scope: Scope) -> bool:
        """Whether the function's decorator may call it, as a command line library's does."""
        inert = {*ENGINE, "abc", "builtins", "contextlib", "functools", "pytest", "typing"}
        for decorator in function.decorator_list:
            paths = self._names.paths(decorator.func if isinstance(decorator, ast.Call) else decorator, scope)
            if not paths or any(package_of(path) not in inert for path in paths):
                return not isinstance(scope.node, ast.ClassDef)
        return False

    def _methods(self, cls: Scope) -> Iterator[Scope]:
        assert isinstance(cls.node, ast.ClassDef)
        assert cls.parent
        bases = {
            path: object_at(path) for base in cls.node.bases for path in self._names.paths(base, cls.parent)
        }
        flinks = [base for path, base in bases.items() if package_of(path) == "pyflink"]
        for node in (node for node in cls.nodes if isinstance(node, FunctionNode)):
            is_special = node.name.startswith("__")
            if is_special or not any(hasattr(base, node.name) for base in flinks):
                overrides = any(hasattr(base, node.name) for base in bases.values())
                yield from (
                    [cls.inner(node)] if is_special or overrides or node.name in self._attributes else []
                )
