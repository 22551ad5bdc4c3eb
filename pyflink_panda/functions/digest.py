"""Digests of values and code that are the same in every process."""

import hashlib
import io
import pickle
import sys
from types import CodeType, FunctionType, ModuleType

from pyflink_panda.functions.reach import Reach, attributes, codes

# Packages whose objects change with each use, although no result depends on that.
_CLIENTS = frozenset(
    {"aiohttp", "boto3", "botocore", "cassandra", "elasticsearch", "grpc", "http", "httpcore", "httpx"}
    | {"kafka", "logging", "mysql", "psycopg", "psycopg2", "pymongo", "pymysql", "redis", "requests"}
    | {"socket", "sqlalchemy", "ssl", "urllib", "urllib3"}
)


_OWN_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}  # Behind the modules' functions.


class _Canonical(pickle.Pickler):
    """Pickles for comparison only: sets in order, code by name, and Flink's own handles not at all."""

    opaque: frozenset[str] = frozenset()

    def persistent_id(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            return "set " + " ".join(sorted(repr(v) if type(v) in (str, int) else digest(v) for v in value))
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            return f"{value.__module__}.{value.__qualname__}"
        module = str(type(value).__module__)
        if module in _OWN_GENERATORS and value is getattr(sys.modules[module], _OWN_GENERATORS[module], None):
            return "each process has its own"
        if (
            module.startswith(("pyflink.fn_execution", "apache_beam"))
            or module.partition(".")[0] in self.opaque
        ):
            return "a handle"
        return None


def state_digest(value: object) -> str:
    """Blind to what goes on inside a network client."""
    return digest(value, _CLIENTS)


def digest(value: object, opaque: frozenset[str] = frozenset(), _depth: int = 3) -> str:
    stream = io.BytesIO()
    pickler = _Canonical(stream, protocol=5)
    pickler.opaque = opaque
    pickler.fast = True  # No memo, so that equal values agree whether or not they are the same object.
    try:
        pickler.dump(value)
    except Exception:  # Pickling runs the user's code, and gives up on locks, sockets and cycles.
        parts = value if isinstance(value, dict) else attributes(value)
        inner = [digest(part, opaque, _depth - 1) for part in list(parts.values())] if _depth else []
        size = len(value) if isinstance(value, list | tuple | dict) else 0
        stream = io.BytesIO(repr((type(value).__qualname__, size, inner)).encode())
    return hashlib.sha256(stream.getbuffer()).hexdigest()[:16]


def code_digest(reached: Reach) -> str:
    """Changes when the code does, but not when it only moves in its file."""
    instructions = [
        (code.co_code, code.co_names, [const for const in code.co_consts if not isinstance(const, CodeType)])
        for body in reached.bodies
        for code in codes(body.function.__code__)
    ]
    return digest(instructions)


def values_digest(reached: Reach) -> str:
    return digest([(variable.label, digest(variable.value)) for variable in reached.variables])
