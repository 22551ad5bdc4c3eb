"""Wraps the methods through which PyFlink submits a job. Outside a tuned scope they act as before."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from pyflink.datastream import DataStream, StreamExecutionEnvironment

from pyflink_panda import scope
from pyflink_panda.errors import OptionError
from pyflink_panda.explain.lines import say
from pyflink_panda.flink import tables
from pyflink_panda.flink.configuration import Configuration
from pyflink_panda.flink.generation import Environment, java_environment, stream_graph_of
from pyflink_panda.flink.java import Java, items, java_list, set_field
from pyflink_panda.flink.reaper import note_interrupt, reap_at_exit
from pyflink_panda.flink.transformations import Transformations
from pyflink_panda.options.table import Options, read_settings

Plain = Callable[[], Any]  # The call as the job made it.


@functools.cache
def install_hooks() -> None:
    reap_at_exit()
    _wrap(StreamExecutionEnvironment, "execute", functools.partial(_execute, outlives=False))
    _wrap(StreamExecutionEnvironment, "execute_async", functools.partial(_execute, outlives=True))
    _wrap(StreamExecutionEnvironment, "get_execution_plan", _execution_plan)
    _wrap(DataStream, "execute_and_collect", _collect)
    for cls, name in tables.submitting_methods():
        _wrap(cls, name, _table_call)


def _wrap(cls: type, name: str, hook: Callable[[Any, dict[str, Any], Plain], Any]) -> None:
    method = getattr(cls, name)

    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
        plain = functools.partial(method, self, *arguments, **keywords)
        if not scope.is_on():
            return plain()
        try:
            return hook(self, inspect.signature(method).bind(self, *arguments, **keywords).arguments, plain)
        except KeyboardInterrupt:
            note_interrupt()
            raise
        except OptionError as error:
            if scope.is_on_for_the_script():  # Then the user is at a shell, and wants no traceback.
                scope.refuse(error)
            raise

    setattr(cls, name, wrapper)


def _options(configuration: Configuration) -> Options:
    return scope.options(read_settings(configuration.starting_with("panda."), lambda option: option.key))


def _execute(environment: Environment, arguments: dict[str, Any], plain: Plain, outlives: bool) -> Any:
    from pyflink_panda.tuning import tuned

    java = java_environment(environment)
    with tuned(
        environment, _options(Configuration(java)), arguments.get("job_name"), outlives
    ) as stream_graph:
        if stream_graph is None:
            return plain()
        with _in_place_of_the_generated(environment, stream_graph):
            try:
                return plain()
            except Exception as error:
                error.add_note("PANDA tuned this job. With --no-auto-parallelism it runs as written.")
                raise


@contextlib.contextmanager
def _in_place_of_the_generated(environment: Environment, stream_graph: Java) -> Iterator[None]:
    """Both `execute` methods get their stream graph from `_generate_stream_graph`, and only from there."""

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


def _execution_plan(environment: Environment, _: dict[str, Any], plain: Plain) -> Any:
    """PyFlink's own would fuse the live transformations, after which they could not be tuned."""
    java = java_environment(environment)
    with contextlib.suppress(Exception), Configuration(java).restored():
        copy = Transformations.reachable_from(items(java.getTransformations())).copy()
        return stream_graph_of(environment, copy)[0].getStreamingPlanAsJSON()
    return plain()


def _collect(stream: Any, _: dict[str, Any], plain: Plain) -> Any:
    options = _options(Configuration(stream._j_data_stream.getExecutionEnvironment()))
    say("the job is left as written: only jobs submitted by execute() or execute_async() are tuned")
    if options.dry_run:
        raise SystemExit(0)
    return plain()


def _table_call(owner: Any, _: dict[str, Any], plain: Plain) -> Any:
    """Many such calls submit nothing, and only the planner knows which."""

    def end_the_script(_transformations: Java) -> None:
        raise SystemExit(0)

    _say_once("Table and SQL jobs are left as written; only DataStream jobs are tuned")
    java = tables.java_table_environment(owner)
    if not _options(Configuration(java.getConfig())).dry_run:
        return plain()
    with tables.intercepted(java, end_the_script):
        return plain()


_say_once = functools.cache(say)
