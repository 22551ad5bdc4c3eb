"""Wraps the methods through which PyFlink submits a job. While tuning is off they act as before."""

import contextlib
import contextvars
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from pyflink.datastream import DataStream, StreamExecutionEnvironment

from pyflink_panda.core.options import Options
from pyflink_panda.errors import NotSubmitted, OptionError
from pyflink_panda.flink.capture.changelogs import changelogs_noted
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.gateway import free_objects_apart
from pyflink_panda.flink.jvm.generation import (
    Environment,
    Planned,
    environment_around,
    java_environment,
    stream_graph_of,
)
from pyflink_panda.flink.jvm.java import Java, items, java_list, set_field
from pyflink_panda.flink.jvm.transformations import Transformations
from pyflink_panda.flink.runtime.collected import CollectedRecords
from pyflink_panda.flink.runtime.reaper import note_interrupt, reap_at_exit
from pyflink_panda.flink.submit import table_executor
from pyflink_panda.flink.submit.imports import once_imported
from pyflink_panda.flink.submit.no_result import NoResult

OriginalCall = Callable[[], Any]  # The call as the job made it.

_in_a_table_call = contextvars.ContextVar("pyflink_panda_table_call", default=False)


class Submission(NamedTuple):
    """A job that is being submitted. If it `outlives` the call, it runs on after the call returns.

    `planned` is set for a job that comes from the Table planner.
    """

    environment: Environment
    options: Options
    job_name: str | None
    outlives: bool
    planned: Planned | None = None


class Tuner(Protocol):
    """What the hooks hand a job to. The pipeline implements it."""

    def is_on(self) -> bool: ...

    def begin_job(self, configured: Mapping[str, str]) -> Options:
        """The options of a new job, whose configuration has these `panda.` keys."""

    def tuned(self, submission: Submission) -> AbstractContextManager[Java | None]:
        """Gives the stream graph to submit inside the block, or None to submit the job as written."""

    def on_bad_option(self, error: OptionError) -> None:
        """May end the script. Otherwise the error is raised to it."""


@functools.cache
def install_hooks(tuner: Tuner) -> None:
    """Wraps PyFlink's submitting methods, once. Those of the Table API are wrapped when it is imported."""
    reap_at_exit()
    _wrap(tuner, StreamExecutionEnvironment, "execute", functools.partial(_execute, outlives=False))
    _wrap(tuner, StreamExecutionEnvironment, "execute_async", functools.partial(_execute, outlives=True))
    _wrap(tuner, StreamExecutionEnvironment, "get_execution_plan", _execution_plan)
    _wrap(tuner, DataStream, "execute_and_collect", _collect)
    once_imported("pyflink.table", functools.partial(_hook_tables, tuner))


def _hook_tables(tuner: Tuner, package: ModuleType) -> None:
    for cls, name in table_executor.methods_of(package, table_executor.SUBMITTING):
        _wrap(tuner, cls, name, _table_call)
    for cls, name in table_executor.methods_of(package, table_executor.CONVERTING):
        _wrap(tuner, cls, name, _conversion)


def _wrap(
    tuner: Tuner, cls: type, name: str, hook: Callable[[Tuner, Any, dict[str, Any], OriginalCall], Any]
) -> None:
    """Replaces a method with one that calls `hook` while tuning is on."""
    method = getattr(cls, name)

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
        original = functools.partial(method, self, *arguments, **keywords)
        if not tuner.is_on():
            return original()
        free_objects_apart()
        try:
            return hook(
                tuner, self, inspect.signature(method).bind(self, *arguments, **keywords).arguments, original
            )
        except NotSubmitted:
            return NoResult()
        except KeyboardInterrupt:
            note_interrupt()
            raise
        except OptionError as error:
            tuner.on_bad_option(error)
            raise

    setattr(cls, name, wrapper)


def _begin_job(tuner: Tuner, java: Java) -> Options:
    return tuner.begin_job(Configuration.of(java).starting_with("panda."))


def _execute(
    tuner: Tuner, environment: Environment, arguments: dict[str, Any], original: OriginalCall, outlives: bool
) -> Any:
    options = _begin_job(tuner, java_environment(environment))
    return _submit(tuner, Submission(environment, options, arguments.get("job_name"), outlives), original)


def _submit(tuner: Tuner, submission: Submission, original: OriginalCall) -> Any:
    try:
        with tuner.tuned(submission) as stream_graph:
            if stream_graph is None:
                return original()
            with (
                _in_place_of_the_generated(submission.environment, stream_graph),
                _noting_that_it_was_tuned(),
            ):
                return original()
    except NotSubmitted:  # The environment's next job starts from nothing, as after a submission.
        set_field(java_environment(submission.environment), "transformations", java_list([]))
        raise


@contextlib.contextmanager
def _noting_that_it_was_tuned() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if sys.version_info >= (3, 11):
            error.add_note("PANDA tuned this job. With --no-auto-parallelism it runs as written.")
        raise


@contextlib.contextmanager
def _in_place_of_the_generated(environment: Environment, stream_graph: Java) -> Iterator[None]:
    """Makes the environment submit `stream_graph` inside the block.

    Both `execute` methods get their stream graph from `_generate_stream_graph`, and only from there.
    """

    def generated(clear_transformations: bool = False, job_name: str | None = None) -> Java:
        if clear_transformations:
            set_field(java_environment(environment), "transformations", java_list([]))
        if job_name is not None:
            stream_graph.setJobName(job_name)
        return stream_graph

    environment._generate_stream_graph = generated
    try:
        yield
    finally:
        del environment._generate_stream_graph


def _execution_plan(
    _tuner: Tuner, environment: Environment, _: dict[str, Any], original: OriginalCall
) -> Any:
    """The hook of `get_execution_plan`, which answers from a copy of the job.

    PyFlink's own would fuse the live transformations, after which they could not be tuned.
    """
    java = java_environment(environment)
    with contextlib.suppress(Exception), Configuration.of(java).restored():
        copy = Transformations.reachable_from(items(java.getTransformations())).copy()
        return stream_graph_of(environment, copy.java_roots())[0].getStreamingPlanAsJSON()
    return original()


def _collect(tuner: Tuner, stream: Any, arguments: dict[str, Any], original: OriginalCall) -> Any:
    """The hook of `execute_and_collect`.

    PyFlink's own adds its sink and submits in one Java call, so this takes the same steps one by one.
    """
    java, limit = stream._j_data_stream.getExecutionEnvironment(), arguments.get("limit")
    if limit is not None and limit < 1:
        return original()
    options, name = _begin_job(tuner, java), arguments.get("job_execution_name") or "DataStream Collect"
    if limit and options.order == "keyed":  # The order then decides which records are returned.
        options = options._replace(order="strict")
    environment = environment_around(java)
    results = CollectedRecords(stream._j_data_stream.collectAsync(), stream.get_type())
    start = functools.partial(inspect.unwrap(StreamExecutionEnvironment.execute_async), environment, name)
    _submit(tuner, Submission(environment, options, name, outlives=True), start)
    if limit is None:
        return results
    with results:
        return list(itertools.islice(results, limit))


def _conversion(_tuner: Tuner, owner: Any, _: dict[str, Any], original: OriginalCall) -> Any:
    """The hook of the methods that turn a table into a stream. It records which streams are changelogs."""
    with changelogs_noted(table_executor.java_table_environment(owner)):
        return original()


def _table_call(tuner: Tuner, owner: Any, _: dict[str, Any], original: OriginalCall) -> Any:
    """The hook of the Table API's methods that may submit a job.

    Many such calls submit nothing, and only the planner knows which. Some call each other.
    """
    if _in_a_table_call.get():
        return original()
    table_environment, context = table_executor.java_table_environment(owner), contextvars.copy_context()

    def tune(planned: Planned, name: str | None) -> Java | None:
        java = table_environment.getPlanner().getExecEnv()
        submission = Submission(environment_around(java), _begin_job(tuner, java), name, True, planned)
        stream_graph = stack.enter_context(tuner.tuned(submission))
        if stream_graph is not None:
            stack.enter_context(_noting_that_it_was_tuned())
        return stream_graph

    with (
        contextlib.ExitStack() as stack,
        table_executor.intercepted(table_environment, lambda *job: context.run(tune, *job)),
    ):
        stack.callback(_in_a_table_call.reset, _in_a_table_call.set(True))
        return original()
