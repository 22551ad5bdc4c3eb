"""Finds the user's code that a function can run, and the variables that outlive a call of it."""

import dis
import functools
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path
from types import CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, TypeGuard

from pyflink_panda.core.traits import Home

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    "<__array_function__",  # The functions that NumPy up to 1.24 makes from text.
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_MOST_ITEMS_SEARCHED = 100
CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__", "__setstate__"})
_NOT_IN_A_WORKER = frozenset(
    {"__del__", "__getstate__", "__init_subclass__", "__reduce__", "__reduce_ex__", "__set_name__"}
)


@dataclass(frozen=True)
class Body:
    """A Python function, and what its first parameter is bound to, if anything."""

    function: FunctionType
    instance: object = None


@dataclass(frozen=True)
class Variable:
    """An attribute, closure cell, default argument or global.

    `home` is the module and dotted name under which another process finds it. It is None for a
    variable that is pickled together with the function.
    """

    label: str
    value: object
    home: Home | None = None


@dataclass
class Reach:
    """Everything that the entry points, `entries`, can reach. Their own `packages` count as the user's.

    `libraries` are the top-level packages that they name. `shared` has the ids of the objects that an
    imported module holds, at any depth: in loopback mode those are the script's own, and not copies.
    `caches` are the `lru_cache`s that the user made. It `is_partly_indirect` if a walk that is not exhaustive
    could find other code.
    """

    entries: list[Callable[..., Any]] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    bodies: list[Body] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    libraries: set[str] = field(default_factory=set)
    classes: list[type] = field(default_factory=list)
    caches: list[Any] = field(default_factory=list)
    shared: set[int] = field(default_factory=set)
    is_partly_indirect: bool = False

    @property
    def names(self) -> set[str]:
        """Every global, attribute and module that the code names."""
        return {
            name for body in self.bodies for code in codes(body.function.__code__) for name in code.co_names
        }


def codes(code: CodeType) -> Iterator[CodeType]:
    """Yields a code object, and those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def free_values(function: FunctionType) -> dict[str, object]:
    """The function's closure, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    return values


def default_values(function: FunctionType) -> dict[str, object]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    return dict(defaults) | (function.__kwdefaults__ or {})


def attributes(instance: object) -> dict[str, Any]:
    """An instance's own attributes, read without running its properties."""
    slots = {
        name: member
        for cls in type(instance).__mro__
        if "__slots__" in vars(cls)
        for name, member in vars(cls).items()
        if inspect.ismemberdescriptor(member)
    }
    own = dict(getattr(instance, "__dict__", {}))
    return own | {name: getattr(instance, name) for name in slots if hasattr(instance, name)}


def is_routine(value: object) -> TypeGuard[Callable[..., Any]]:
    """Whether it is any kind of function or method. `inspect` knows a bound `__next__` only from 3.11 on."""
    return inspect.isroutine(value) or isinstance(value, MethodWrapperType)


def is_imported(module_name: str | None) -> bool:
    """Whether cloudpickle refers to this module's members by name, rather than copying them."""
    return module_name != "__main__" and module_name in sys.modules


def is_users_file(path: str) -> bool:
    """Whether a file is outside every folder of installed packages, and no installer has put it there.

    An environment may also borrow another's packages, by a `.pth` file or the import path. And `pip install
    --target` puts them anywhere, even beside the script.
    """
    return not (_is_of_a_library_folder(path) or any(path in _installed_in(folder) for folder in sys.path))


def _is_of_a_library_folder(path: str) -> bool:
    return path.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in path or "/dist-packages/" in path


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files that an installer has recorded in this folder. A project's own `.egg-info` records none."""
    records = () if _is_of_a_library_folder(f"{folder}/") else Path(folder).glob("*.dist-info/RECORD")
    files = (file for record in records for file in PathDistribution(record.parent).files or ())
    return frozenset(str(Path(folder, file).absolute()) for file in files)


def is_users(value: object, entry_packages: set[str]) -> bool:
    """Whether a function, class or module is the user's, or an object's class is."""
    code = value if _is_code(value) else type(value)
    package = _package_of(code)
    if package == "__main__" or package in entry_packages:
        return True
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", "")
    if name not in sys.modules:
        return package not in sys.stdlib_module_names
    path = getattr(sys.modules[name], "__file__", None)
    return bool(path) and is_users_file(str(path)) and package != "pyflink_panda"


def reach(entries: Iterable[Callable[..., Any]], exhaustive: bool = True) -> Reach:
    """Walks from the entry points to all of the user's code and variables that they can get at.

    `exhaustive` also follows an `lru_cache`, `getattr(self, ...)` and a container's own methods, and
    tells a global from an attribute of the same name.
    """
    entries = list(entries)
    packages = {_package_of(entry) for entry in entries} - set(sys.stdlib_module_names)
    walk = _Walk(Reach(entries, packages), exhaustive)
    for entry in entries:
        walk.visit(entry)
    walk.follow_attributes()
    walk.spread_sharing()
    return walk.found


def _package_of(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else "builtins"


class _Walk:
    """Follows globals and closures exactly, and attributes by name.

    Which object an attribute is read from is not known before the code runs. So a member of any
    reached object, class or module counts as reached once any reached code uses its name. Special methods
    are called with no name, so those count always.
    """

    def __init__(self, found: Reach, exhaustive: bool) -> None:
        self.found, self._exhaustive = found, exhaustive
        self._names = {"__call__", "__getitem__", "__setitem__", "__contains__", "__next__", "__enter__"}
        self._owners: list[object] = []
        self._held: dict[int, list[object]] = {}
        self._seen: dict[tuple[int, object], object] = {}

    def visit(self, value: object, instance: object = None) -> None:
        if isinstance(value, str | bytes | int | float | None) or not self._first(value, id(instance)):
            return
        if isinstance(value, functools._lru_cache_wrapper) and not self._is_a_librarys_own(value):
            self.found.caches.append(value)
        if isinstance(value, MethodType):
            self._held[id(value)] = [value.__self__]
            self.visit(value.__self__)
            self.visit(value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            self.visit(value.func)
            for name, argument in [*enumerate(value.args), *value.keywords.items()]:
                self._variable(f"argument {name}", argument)
        elif isinstance(value, staticmethod | classmethod):
            self.visit(value.__func__, instance if isinstance(value, classmethod) else None)
        elif isinstance(value, property):
            self.visit(value.fget, instance)
        elif isinstance(value, functools.cached_property):
            self.visit(value.func, instance)
        elif isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS_SEARCHED:
            self._held[id(value)] = list(value.values() if isinstance(value, dict) else value)
            for item in self._held[id(value)]:
                self.visit(item)
            if self._exhaustive and not isinstance(value, tuple) and self._is_users(value):
                self._owners.append(value)
                self.found.is_partly_indirect = True
        elif not self._is_users(value):
            self.found.libraries.add(_package_of(value if _is_code(value) else type(value)))
            self.visit(_wrapped_by(value), instance)
        elif isinstance(value, FunctionType):
            self._function(value, instance)
        else:
            self._owners.append(value)
            self.found.classes += [value] if isinstance(value, type) else []
            if self._exhaustive and (wrapped := _wrapped_by(value)) is not None:
                self.visit(wrapped, instance)
                self.found.is_partly_indirect = True

    def follow_attributes(self) -> None:
        done = -1
        while done != len(self._seen):
            done = len(self._seen)
            for owner in list(self._owners):
                self._members(owner)

    def spread_sharing(self) -> None:
        pending = [variable.value for variable in self.found.variables if variable.home]
        while pending:
            value = pending.pop()
            if id(value) not in self.found.shared and not isinstance(value, str | bytes | int | float | None):
                self.found.shared.add(id(value))
                pending += self._held.get(id(value), [])

    def _first(self, value: object, aspect: object) -> bool:
        known = (id(value), aspect) in self._seen
        self._seen[id(value), aspect] = value  # Held, so that its id is not used again.
        return not known

    def _is_users(self, value: object) -> bool:
        return is_users(value, self.found.packages)

    def _is_a_librarys_own(self, cache: Any) -> bool:
        in_its_module = getattr(sys.modules.get(cache.__module__), getattr(cache, "__name__", ""), None)
        return in_its_module is cache and not self._is_users(cache)

    def _function(self, function: FunctionType, instance: object) -> None:
        self.found.bodies.append(Body(function, instance))
        names = sorted({name for code in codes(function.__code__) for name in code.co_names})
        self._names.update(names)
        if self._exhaustive and instance is not None and "getattr" in names:
            self._names.update(_looked_up(function, instance))
            self.found.is_partly_indirect = True
        self._held[id(function)] = [*free_values(function).values(), *default_values(function).values()]
        for name, value in (free_values(function) | default_values(function)).items():
            # A decorator's closure holds the method that it wraps.
            self._variable(name, value, instance=instance if isinstance(value, FunctionType) else None)
        module = function.__globals__.get("__name__", "")
        shared = is_imported(module) and vars(sys.modules[module]) is function.__globals__
        steps = [step for code in codes(function.__code__) for step in dis.get_instructions(code)]
        as_globals = {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))}
        for name in (each for each in names if each in function.__globals__ and not each.startswith("__")):
            if name in as_globals or not self._exhaustive:
                self._variable(name, function.__globals__[name], (module, name) if shared else None)
            else:  # It is the name of an attribute.
                self.found.is_partly_indirect = True
        for name in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self.found.libraries.add(name.partition(".")[0])
            self.visit(sys.modules.get(name))

    def _members(self, owner: object) -> None:
        if isinstance(owner, ModuleType):
            for name in sorted(self._names & vars(owner).keys()):
                if not name.startswith("__") and self._first(owner, name):
                    home = (owner.__name__, name) if is_imported(owner.__name__) else None
                    self._variable(f"{owner.__name__}.{name}", vars(owner)[name], home)
            return
        if not isinstance(owner, type):
            items = self._held.get(id(owner), []) if isinstance(owner, list | dict) else []
            self._held[id(owner)] = list({id(x): x for x in [*items, *attributes(owner).values()]}.values())
            for name, value in attributes(owner).items():
                if not name.startswith("__") and self._first(owner, name):
                    self._variable(f"self.{name}", value)
        for cls in (owner if isinstance(owner, type) else type(owner)).__mro__:
            importable = is_imported(cls.__module__) and "<locals>" not in cls.__qualname__
            for name in sorted(self._used_of(cls, owner)) if self._is_users(cls) else ():
                member = vars(cls)[name]
                if hasattr(type(member), "__get__"):
                    self.visit(member, owner)
                elif not name.startswith("__") and self._first(cls, name):
                    home = (cls.__module__, f"{cls.__qualname__}.{name}") if importable else None
                    self._variable(f"{cls.__name__}.{name}", member, home)

    def _used_of(self, cls: type, owner: object) -> set[str]:
        """Names the members of a class that may run or be read in a worker.

        An object that is here already was constructed in the script. A worker only unpickles it.
        """
        special = {
            name for name, member in vars(cls).items() if name.startswith("__") and _is_written(member)
        }
        names = (self._names & vars(cls).keys()) | (special - _NOT_IN_A_WORKER)
        return names if isinstance(owner, type) else names - (CONSTRUCTORS - {"__setstate__"})

    def _variable(self, label: str, value: object, home: Home | None = None, instance: object = None) -> None:
        # The script may point a module's name at another function, and a bound method holds its object.
        is_bound = is_routine(value) and not isinstance(
            getattr(value, "__self__", None), ModuleType | type | None
        )
        if home or is_bound or not _is_code(value):
            self.found.variables.append(Variable(label, value, home))
        self.visit(value, instance)


def _looked_up(function: FunctionType, instance: object) -> set[str]:
    """The methods that `getattr(self, name)` may give: those that begin with a text of its, or all."""
    steps = [step.argval for code in codes(function.__code__) for step in dis.get_instructions(code)]
    own = function.__code__.co_varnames[:1]
    following = [
        steps[at + 2] for at in range(len(steps) - 2) if (steps[at], steps[at + 1]) == ("getattr", *own)
    ]
    methods = {name for name in dir(type(instance)) if not name.startswith("__")} - {"open", "close"}
    texts = tuple(
        each for code in codes(function.__code__) for each in code.co_consts if isinstance(each, str) and each
    )
    named = {name for name in methods if name.startswith(texts)}
    return set() if not following else named or (set() if set(following) <= set(texts) else methods)


def _wrapped_by(value: object) -> object:
    return inspect.getattr_static(value, "__wrapped__", None) if callable(value) else None


def _is_code(value: object) -> bool:
    return isinstance(value, type | ModuleType) or is_routine(value)


def _is_written(member: object) -> bool:
    """Whether a class's member is a function, and no wrapper of the standard library's or PyFlink's."""
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    module = function.__globals__.get("__name__", "") if isinstance(function, FunctionType) else "builtins"
    package = module.partition(".")[0]
    return package not in sys.stdlib_module_names and package != "pyflink"
