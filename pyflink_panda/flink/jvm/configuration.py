"""Reads and changes an environment's Flink configuration."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pyflink_panda.flink.jvm.java import Java, flink_class, items

EXECUTION_MODE = "python.execution-mode"
# Set by PyFlink for a local job; without it, workers fork.
LOOPBACK_ADDRESS = "python.loopback-server.address"
JOB_PARAMETERS = "pipeline.global-job-parameters"
PARALLELISM_OVERRIDES = "pipeline.jobvertex-parallelism-overrides"
OLD_BUFFER_TIMEOUT = "execution.buffer-timeout"
DEBLOATING = "taskmanager.network.memory.buffer-debloat.enabled"
SLOTS = "taskmanager.numberOfTaskSlots"
PYTHON_JOB_OPTIONS = "python.job-options"
_RESTORE_PATHS = ("execution.state-recovery.path", "execution.savepoint.path")


class Configuration:
    """The very object that an environment, or an operator, holds."""

    def __init__(self, java: Java) -> None:
        self.java = java

    @staticmethod
    def of(holder: Java) -> "Configuration":
        return Configuration(holder.getConfiguration())

    def copy(self) -> "Configuration":
        return Configuration(flink_class("configuration.Configuration")(self.java))

    @property
    def is_local(self) -> bool:
        return self.get("execution.target") == "local"

    @property
    def runtime_mode(self) -> str:
        return self.get("execution.runtime-mode").lower()

    @property
    def is_batch(self) -> bool:
        return self.runtime_mode == "batch"

    @property
    def is_adaptive(self) -> bool:
        return self.get("jobmanager.scheduler").lower() == "adaptive"

    @property
    def is_locked(self) -> bool:
        """Flink then fails a job whose program has changed any key but the wildcards."""
        return not self.option("DeploymentOptions", "PROGRAM_CONFIG_ENABLED")

    def locked_among(self, wanted: Iterable[str]) -> list[str]:
        """The keys that a program may not change. A wildcard also covers the entries of a map."""
        if not self.is_locked:
            return []
        free = tuple(f"{key}." for key in items(self.option("DeploymentOptions", "PROGRAM_CONFIG_WILDCARDS")))
        return [key for key in wanted if not f"{key}.".startswith(free)]

    @property
    def restore_path(self) -> str | None:
        return next(filter(None, map(self.get, _RESTORE_PATHS)), None)

    def get(self, key: str, default: str = "") -> str:
        return str(self.java.getString(key, default))

    def set(self, key: str, value: object) -> None:
        self.java.setString(key, str(value).lower() if isinstance(value, bool) else str(value))

    def remove(self, key: str) -> None:
        self.java.removeKey(key)

    def has(self, key: str) -> bool:
        return bool(self.java.containsKey(key))

    def keys(self) -> list[str]:
        return items(self.java.keySet())

    def starting_with(self, prefix: str) -> dict[str, str]:
        return {key: self.get(key) for key in self.keys() if key.startswith(prefix)}

    def option(self, holder: str, constant: str) -> Java:
        """Its value as Flink reads it, with the default and any deprecated key."""
        return self.java.get(getattr(flink_class(f"configuration.{holder}"), constant))

    def python_option(self, constant: str) -> Java:
        return self.java.get(getattr(flink_class("python.PythonOptions"), constant))

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undoes, on leaving, whatever was changed inside."""
        before = self.copy().java
        try:
            yield
        finally:
            for key in set(self.keys()) - set(items(before.keySet())):
                self.remove(key)
            self.java.addAll(before)
