"""Gets between the Table planner and the executor, where a SQL job's transformations pass by."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pyflink import table

from pyflink_panda.flink.java import Java, get_field, swapped_field

_SUBMITTING = {
    "TableEnvironment": ("execute_sql",),
    "Table": ("execute", "execute_insert", "to_pandas"),
    "StatementSet": ("execute",),
    "CompiledPlan": ("execute",),
    "TablePipeline": ("execute",),
}


def submitting_methods() -> list[tuple[type, str]]:
    """The last two classes came with 2.x."""
    return [
        (getattr(table, cls), name)
        for cls, names in _SUBMITTING.items()
        if hasattr(table, cls)
        for name in names
    ]


def java_table_environment(owner: Any) -> Java:
    return getattr(owner, "_t_env", owner)._j_tenv


@contextmanager
def intercepted(table_environment: Java, before_submission: Callable[[Java], None]) -> Iterator[None]:
    """Inside, each job's list of transformations is shown to `before_submission`, which may change them.

    What that raises ends the submission, and comes out of the block as itself.
    """
    proxy = _Executor(get_field(table_environment, "execEnv"), before_submission)
    try:
        with swapped_field(table_environment, "execEnv", proxy):
            yield
    finally:
        if proxy.raised:
            raise proxy.raised from None


class _Executor:
    """The JVM calls this back through py4j."""

    class Java:
        implements = ("org.apache.flink.table.delegation.Executor",)

    def __init__(self, real: Any, before_submission: Callable[[Any], None]) -> None:
        self._real, self._before_submission = real, before_submission
        self.raised: BaseException | None = None

    def createPipeline(self, transformations: Any, *rest: Any) -> Any:  # noqa: N802
        try:
            self._before_submission(transformations)
        except BaseException as error:
            self.raised = error
            return None  # The submission then fails on the missing pipeline, and py4j logs nothing.
        return self._real.createPipeline(transformations, *rest)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return (lambda *_: None) if self.raised else getattr(self._real, name)
