"""Finds what a function sets for its whole thread or process, and which such settings it could feel."""

import ast
import contextvars
import dis
import functools
import itertools
import logging
import operator
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyflink_panda.analysis.code.calls import Call, dotted_names
from pyflink_panda.analysis.code.libraries import CLIENTS, COMPUTING, package_of, unknown_among
from pyflink_panda.analysis.code.reach import Reach, codes, is_users_file
from pyflink_panda.analysis.code.syntax import called_name, last_name
from pyflink_panda.analysis.effects.data_flow import DataFlow
from pyflink_panda.analysis.script.library_calls import is_mutator, is_of_one_thread, sets_for_others
from pyflink_panda.core.traits import ANY_SETTING, AmbientSetting

_THREAD_VARIABLES = "thread-local variables"
_OF_A_THREAD = (threading.local, contextvars.ContextVar)
_SCOPED = r"\w*context|errstate|printoptions|catch_warnings|chdir|redirect_std\w+|(no|enable)_grad|\w+_mode"
_GIVES_SETTINGS = r"get_?(context|config|option\w*)|current_thread"
_ADDS = r"add\w*|append|extend|insert|listen|subscribe|(\w+_)?register\w*"
# To repeat these changes nothing: they fill a table by name, or add a place to search.
_IDEMPOTENT = (
    r"(sys|nltk\.data)\.path\.\w+|site\.addsitedir|logging\.addLevelName|(codecs|copyreg|csv|mimetypes)\.\w+"
    r"|sqlite3\.register_\w+|jieba\.add_word|faulthandler\.\w+"
)
_LOGGER_SETTERS = frozenset({"addFilter", "addHandler", "removeFilter", "removeHandler", "setLevel"})
_LOGGER_LISTS = frozenset({"filters", "handlers", "hasHandlers"})
# The libraries and names through which a function feels a library's settings without naming that library.
_FELT_THROUGH = {
    "os": {
        "open",
        "posix",
        "posixpath",
        "genericpath",
        "pathlib",
        "glob",
        "sqlite3",
        "subprocess",
        "tempfile",
    }
    | {"shutil", "environ", "getenv"}
    | CLIENTS
    | (COMPUTING - {"pyflink"}),
    "locale": {"calendar", "format", "strftime", "strptime"},
    "time": {"datetime", "astimezone", "timestamp", "dateutil", "pandas"},
    "socket": CLIENTS,
    "warnings": COMPUTING - {"pyflink"},
    "sys": {"print"},
    "torch": {"sentence_transformers", "torchvision", "transformers"},
    "tensorflow": {"keras", "transformers"},
}
_FELT_IN_RECORDS = ("decimal", "numpy")  # Their numbers follow the settings in any arithmetic.
_COMPUTES = re.compile(r"BINARY_(?!SUBSCR|SLICE)|INPLACE|CALL|COMPARE_OP|FORMAT|UNARY")


class SettingChange(NamedTuple):
    """One place in the code that changes a setting. It is `repeated` if to do it twice differs from once."""

    setting: AmbientSetting
    node: ast.AST
    ancestors: tuple[ast.AST, ...]
    repeated: str = ""


def changes_in(reached: Reach, flow: DataFlow) -> list[SettingChange]:
    """The changes that outlast a `with`, or that hold while the function yields inside one."""
    found = []
    for body in reached.bodies:
        definition, paths = dotted_names(body)
        reader = _ChangeReader(flow, paths)
        changes = [each for node in _with_ancestors(definition) for each in reader.by_a_statement(*node)]
        calls = [call for call in flow.calls.values() if call.body.function is body.function]
        changes += [each for call in calls for each in reader.by_a_call(call)]
        found += [each for each in changes if not reader.is_undone(each)]
    return found


def settings_of(changes: Sequence[SettingChange], whole: Reach, flow: DataFlow) -> set[AmbientSetting]:
    """What the changes set. One to a logger is taken to be to each logger that the function names."""
    settings = {change.setting for change in changes if change.setting.subject != "logging"}
    statements = {ast.unparse(change.node) for change in changes if change.setting.subject == "logging"}
    names = logger_names(whole, flow) if statements else set()
    subjects = ["logging"] if not names or names & {"", "*"} else [f"logging.{name}" for name in names]
    return settings | {AmbientSetting(subject, statement=x) for subject in subjects for x in statements}


def changed_by_records(changes: Sequence[SettingChange], flow: DataFlow) -> list[str]:
    """Labels the settings that one record may leave to the next, or change under another thread."""
    labels = []
    for change in changes:
        tests = _conditions_of(change)
        given = change.node.args if isinstance(change.node, ast.Call) else []
        given = [x.value for x in change.ancestors[-1:] if isinstance(x, ast.Assign)] or given
        is_raced = not change.setting.of_one_thread and any(map(flow.varies, given))
        if change.setting.subject != "logging" and (is_raced or any(map(flow.varies, tests))):
            labels.append(f"the settings of {change.setting.subject}")
    return labels


def _conditions_of(change: SettingChange) -> Iterator[ast.expr]:
    """The expressions that decide whether a change is made, those of an earlier way out included."""
    for outer, inner in itertools.pairwise([*change.ancestors, change.node]):
        match outer:
            case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Match(test) | ast.For(iter=test):
                yield test
            case ast.BoolOp(values=values):
                yield from itertools.takewhile(functools.partial(operator.is_not, inner), values)
        earlier = itertools.takewhile(functools.partial(operator.is_not, inner), ast.iter_child_nodes(outer))
        yield from (each.test for each in earlier if isinstance(each, ast.If) and _leaves(each))


def _leaves(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Return | ast.Continue | ast.Break) for each in ast.walk(node))


def _is_for_effect(call: Call) -> bool:
    """Whether nothing computes with a call's result. A lambda has no statement in which to drop it."""
    passes_it_on = (ast.BoolOp, ast.IfExp, ast.Tuple)
    user = next(each for each in reversed(call.ancestors) if not isinstance(each, passes_it_on))
    return isinstance(user, ast.Expr) or (isinstance(user, ast.Lambda) and call.name.startswith("set"))


def felt_settings(whole: Reach, flow: DataFlow) -> tuple[str, ...]:
    """The subjects of the settings on which the function's work may depend."""
    if unknown_among(whole.libraries):
        return (ANY_SETTING,)
    libraries = {each.lstrip("_") for each in whole.libraries}
    felt = libraries | {name for name, ways in _FELT_THROUGH.items() if ways & (libraries | whole.names)}
    steps = (step for x in whole.bodies for code in codes(x.function.__code__) for step in dis.Bytecode(code))
    if not whole.bodies or any(_COMPUTES.match(step.opname) for step in steps):
        felt.update(_FELT_IN_RECORDS)
    if any(isinstance(variable.value, _OF_A_THREAD) for variable in whole.variables):
        felt.add(_THREAD_VARIABLES)
    for parts in (name.split(".") for name in logger_names(whole, flow) if name):
        felt.update(".".join(["logging", *parts[:depth]]) for depth in range(len(parts) + 1))
    return tuple(sorted(felt))


class _ChangeReader:
    """Reads one function, in which `paths` has the dotted name of each library's module and function."""

    def __init__(self, flow: DataFlow, paths: dict[str, str]) -> None:
        self._flow, self._paths = flow, paths

    def by_a_statement(self, node: ast.AST, ancestors: tuple[ast.AST, ...]) -> Iterator[SettingChange]:
        if isinstance(node, ast.Attribute | ast.Subscript) and _is_assigned(node):
            if setting := self._held_in(node.value) or self._assigned(node):
                yield SettingChange(setting, node, ancestors)
        elif isinstance(node, ast.With) and _yields(node):
            paths = filter(None, (self._scope_of(item) for item in node.items))
            yield from (
                SettingChange(AmbientSetting(package_of(x), of_one_thread=True), node, ()) for x in paths
            )

    def is_undone(self, change: SettingChange) -> bool:
        """Whether the change is inside a `with` that restores its library's settings."""
        items = [item for each in change.ancestors if isinstance(each, ast.With) for item in each.items]
        return any(package_of(self._scope_of(item)) == change.setting.subject for item in items)

    def by_a_call(self, call: Call) -> Iterator[SettingChange]:
        holder = call.argument(0) if call.name in ("setattr", "delattr") else call.receiver
        path, is_for_effect = self._path(call.node.func), _is_for_effect(call)
        is_a_list = last_name(call.receiver) in _LOGGER_LISTS and is_mutator(call.name)
        if call.name in _LOGGER_SETTERS or is_a_list:
            is_added = re.fullmatch(_ADDS, call.name) and not _adds_only_once(call)
            yield SettingChange(
                AmbientSetting("logging"), call.node, call.ancestors, call.name if is_added else ""
            )
        elif (is_mutator(call.name) or call.name in ("set", "setattr")) and (held := self._held_in(holder)):
            yield SettingChange(held, call.node, call.ancestors)
        elif path.startswith("warnings.") and call.text_of(call.argument(0, "action")) != "error":
            return
        elif path and (path == "atexit.register" or sets_for_others(path, is_for_effect)):
            adds = re.fullmatch(_ADDS, call.name) and not re.fullmatch(_IDEMPOTENT, path)
            repeated = path if adds and not _is_cached(call) else ""
            yield SettingChange(_setting(path), call.node, call.ancestors, repeated)

    def _assigned(self, target: ast.Attribute | ast.Subscript) -> AmbientSetting | None:
        if last_name(target) in ("propagate", "handlers"):
            return AmbientSetting("logging")
        return _setting(path) if (path := self._path(target)) else None

    def _held_in(self, holder: ast.expr | None) -> AmbientSetting | None:
        """The setting, if the expression leads into a `threading.local`, a `ContextVar` or `os.environ`."""
        while isinstance(holder, ast.Name | ast.Attribute | ast.Subscript):
            values = [self._flow.value_of(each) for each in self._flow.sources(holder) or [holder]]
            if any(isinstance(value, _OF_A_THREAD) for value in values):
                return AmbientSetting(_THREAD_VARIABLES, of_one_thread=True)
            if any(type(value).__name__ == "_Environ" for value in values):
                return AmbientSetting("os")
            holder = getattr(holder, "value", None)
        return None

    def _scope_of(self, item: ast.withitem) -> str:
        """The dotted name of a library's context manager that changes its settings while inside."""
        entered = item.context_expr
        is_scoped = isinstance(entered, ast.Call) and re.fullmatch(_SCOPED, called_name(entered))
        return self._path(entered.func) if is_scoped and isinstance(entered, ast.Call) else ""

    def _path(self, node: ast.AST, seen: frozenset[ast.AST] = frozenset()) -> str:
        """The dotted name of what a library keeps, such as `decimal.getcontext().traps[]`. Else empty."""
        match node:
            case ast.Attribute(holder, name):
                return (path := self._path(holder, seen)) and f"{path}.{name}"
            case ast.Subscript(holder):
                return (path := self._path(holder, seen)) and f"{path}[]"
            case ast.Call(callee, []) if re.fullmatch(_GIVES_SETTINGS, last_name(callee)):
                return (path := self._path(callee, seen)) and f"{path}()"
            case ast.Name(name) if name in self._paths:
                return self._paths[name] if _is_of_a_library(self._paths[name]) else ""
        choices = () if node in seen else self._flow.sources(node) or ()
        return next(filter(None, (self._path(each, seen | {node}) for each in choices)), "")


def logger_names(whole: Reach, flow: DataFlow) -> set[str]:
    """The loggers that the function names. The root's name is empty, and a computed one is `*`."""
    held = [each.value for each in whole.variables if isinstance(each.value, logging.Logger)]
    names = {"" if each is logging.root else each.name for each in held}
    for call in (each for each in flow.calls.values() if each.name in ("getLogger", "getChild")):
        given = call.argument(0, "name")
        is_whole = call.name == "getLogger" and isinstance(given, ast.Constant | ast.Name | ast.Attribute)
        names.add("" if given is None else (is_whole and call.text_of(given)) or "*")
    return names


def _is_assigned(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def _setting(path: str) -> AmbientSetting:
    return AmbientSetting(package_of(path).lstrip("_"), is_of_one_thread(path))


def _is_of_a_library(path: str) -> bool:
    package = package_of(path)
    file = getattr(sys.modules.get(package), "__file__", None)
    return package not in ("", "__main__", "pyflink", "pyflink_panda") and not (file and is_users_file(file))


def _adds_only_once(call: Call) -> bool:
    """Whether a logger gets a handler or filter only if it has none, or after it has lost those it had."""
    if called_name(call.argument(0)) == "NullHandler" or _is_cached(call):
        return True
    for node in ast.walk(call.ancestors[0]):
        if isinstance(node, ast.If) and _LOGGER_LISTS & set(map(last_name, ast.walk(node.test))):
            is_a_check = node in call.ancestors or isinstance(node.body[-1], ast.Return)
        elif isinstance(node, ast.For) and called_name(getattr(node.body[0], "value", None)):
            is_a_check = "removeHandler" in map(called_name, ast.walk(node))
        elif isinstance(node, ast.Call):
            is_a_check = ast.unparse(node.func).endswith(".handlers.clear")
        else:
            is_a_check = isinstance(node, ast.Assign) and last_name(node.targets[0]) == "handlers"
        if is_a_check and getattr(node, "lineno", 0) <= getattr(call.node, "lineno", 0):
            return True
    return False


def _is_cached(call: Call) -> bool:
    decorators = getattr(call.ancestors[0], "decorator_list", [])
    is_cached = any((called_name(each) or last_name(each)) in ("cache", "lru_cache") for each in decorators)
    return is_cached and call.body.instance is None


def _yields(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))


def _with_ancestors(definition: ast.AST) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    pending: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(definition, ())]
    while pending:
        each, above = pending.pop()
        yield each, above
        pending += [(child, (*above, each)) for child in ast.iter_child_nodes(each)]
