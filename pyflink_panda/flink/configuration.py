"""Reads and changes an environment's Flink configuration."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyflink_panda.flink.java import Java, flink_class, items

LOOPBACK_ADDRESS = (
    "python.loopback-server.address"  # Set by PyFlink for a local job; without it, workers fork.
)
MANAGED_WORKERS = "python.fn-execution.memory.managed"
BUNDLE_SIZE = "python.fn-execution.bundle.size"
BUNDLE_MILLISECONDS = "python.fn-execution.bundle.time"
BUFFER_TIMEOUT = "execution.buffer-timeout.interval"
RESTORE_PATHS = ("execution.state-recovery.path", "execution.savepoint.path")
SLOTS = "taskmanager.numberOfTaskSlots"


class Configuration:
    """The very object that the environment and its Python operators hold."""

    def __init__(self, java_environment: Java) -> None:
        self.java = java_environment.getConfiguration()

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

    def python_option(self, constant: str) -> Java:
        return self.java.get(getattr(flink_class("python.PythonOptions"), constant))

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undoes, on leaving, whatever was changed inside."""
        before = flink_class("configuration.Configuration")(self.java)
        try:
            yield
        finally:
            for key in set(self.keys()) - set(items(before.keySet())):
                self.remove(key)
            self.java.addAll(before)
