"""The public functions. Nothing here loads PyFlink until a job is to be tuned."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from types import MethodType
from typing import Any, Literal, TypedDict, TypeVar, cast, overload

from typing_extensions import Unpack

from pyflink_panda.core.clock import Clock
from pyflink_panda.core.job_plan import Plans
from pyflink_panda.errors import OptionError, TuningError
from pyflink_panda.explain.terminal import Terminal
from pyflink_panda.options.hints import FUNCTION_ATTRIBUTE, read_hints
from pyflink_panda.options.table import Settings
from pyflink_panda.pipeline.activation import hook_if_on
from pyflink_panda.pipeline.session import Session, checked_settings

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

SESSION = Session(Terminal(), Clock())  # The script's own.


class _Keywords(TypedDict, total=False):
    """The options of `auto_parallelism` and `plan`, for type checkers."""

    rate: float | str | Mapping[str, float | str] | None
    latency: str | timedelta | None
    slots: int | None
    utilization: float | str | None
    cluster: str | os.PathLike[str] | None
    order: Literal["keyed", "strict", "any"] | None
    pilot: Literal["safe", "live", "off"] | None
    sample: str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any] | None
    snapshot: str | os.PathLike[str] | None
    hint: str | Sequence[str] | Mapping[str, Any] | None
    dry_run: bool | None
    save: str | os.PathLike[str] | None
    apply: str | os.PathLike[str] | None
    report: str | os.PathLike[str] | None
    model: str | os.PathLike[str] | None
    on_error: Literal["run", "fail"] | None


class _Hints(TypedDict, total=False):
    """The hints of `hint`, for type checkers."""

    cost: str | timedelta
    wait: str | timedelta
    selectivity: float
    keys: int
    partitions: int
    memory: str | int
    max_parallelism: int
    threads: int
    stateless: bool
    unordered: bool
    pilot: Literal["live", "off"]


class _Tuning:
    """What `auto_parallelism` returns: a decorator and a context manager that switch tuning on."""

    def __init__(self, keywords: Callable[[], Settings]) -> None:
        self._keywords = keywords
        self._entered: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        self._entered.append(SESSION.block({} if SESSION.is_switched_off else self._keywords()))
        self._entered[-1].__enter__()
        hook_if_on(SESSION)

    def __exit__(self, *_: object) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __call__(self, function: F) -> F:
        import inspect

        keywords = self._keywords

        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            with _Tuning(keywords):
                return function(*arguments, **named)

        @functools.wraps(function)
        async def call_async(*arguments: Any, **named: Any) -> Any:
            with _Tuning(keywords):
                return await function(*arguments, **named)

        return cast(F, call_async if inspect.iscoroutinefunction(function) else call)


@overload
def auto_parallelism(function: F, /, **options: Unpack[_Keywords]) -> F: ...
@overload
def auto_parallelism(**options: Unpack[_Keywords]) -> _Tuning: ...
def auto_parallelism(function: Callable[..., Any] | None = None, /, **options: Unpack[_Keywords]) -> Any:
    """Tunes every job submitted inside: as a decorator, bare or with options, or as a `with` block.

    A bad option raises ValueError at once, unless tuning is switched off.
    """
    keywords = functools.cache(lambda: checked_settings(options, "name"))
    if not (SESSION.is_switched_off or _may_be_a_worker()):
        keywords()
    tuning = _Tuning(keywords)
    if function is not None and not callable(function):
        raise OptionError(
            f"auto_parallelism takes its options by keyword, such as rate=5000; got {function!r}"
        )
    return tuning if function is None else tuning(function)


def plan(function: Callable[[], object], /, **options: Unpack[_Keywords]) -> Plans:
    """Calls the function, and returns the plans of the jobs that it would submit. None is submitted.

    A submitting call returns a stand-in with no records. Raises RuntimeError if a job cannot be planned.
    """
    if not callable(function):
        raise OptionError(
            f"plan takes the function that submits the job, and calls it itself; got {function!r}"
        )
    if options.get("apply"):
        raise OptionError("plan makes new plans, so it takes no `apply`")
    with SESSION.only_planning(checked_settings(options, "name")) as planning:
        hook_if_on(SESSION)
        try:
            function()
        finally:
            if planning.errors:
                raise planning.errors[0]
    if not planning.plans:
        raise TuningError("the function ended without submitting a job")
    return Plans(planning.plans)


@overload
def hint(target: T, /, **hints: Unpack[_Hints]) -> T: ...
@overload
def hint(**hints: Unpack[_Hints]) -> Callable[[T], T]: ...
def hint(target: Any = None, /, **hints: Unpack[_Hints]) -> Any:
    """States what PANDA cannot see about a stream's operator or a function, and returns that target.

    A function must get its hints before a stream or a table is given it. With no target, this is a decorator.
    """
    try:
        values = read_hints(hints)
        if target is None:
            return lambda decorated: hint(decorated, **hints)
        if type(target).__module__ == "pyflink.datastream.data_stream":
            from pyflink_panda.flink.capture.hint_targets import hinted_transformation

            SESSION.stream_hints.setdefault(hinted_transformation(target, values), {}).update(values)
        elif type(target).__module__ == "pyflink.table.udf":
            from pyflink_panda.flink.capture.hint_targets import hinted_udf

            hint(hinted_udf(target), **hints)
        else:
            _hint_function(target.__func__ if isinstance(target, MethodType) else target, values)
    except ValueError as error:
        raise OptionError(f"hint: {error}") from None
    return target


def _hint_function(function: object, values: dict[str, Any]) -> None:
    try:
        setattr(function, FUNCTION_ATTRIBUTE, getattr(function, FUNCTION_ATTRIBUTE, {}) | values)
    except (AttributeError, TypeError):
        raise ValueError(f"a {type(function).__name__} cannot carry hints; hint the stream instead") from None


def install() -> None:
    """Reads PANDA's flags and variables, as importing the package does.

    Call it where a linter would delete an import that looks unused.
    """
    if not _may_be_a_worker():
        SESSION.read_command_line()
        hook_if_on(SESSION)


def _may_be_a_worker() -> bool:
    """Whether this process may be one of Flink's Python workers, which must not read options.

    Flink's Python workers import the job's modules and inherit its variables, but lack its files.

    The script itself looks like one while a job of its own runs in loopback mode.
    """
    return os.environ.get("PYFLINK_GATEWAY_DISABLED", "").lower() not in ("", "0", "false")
