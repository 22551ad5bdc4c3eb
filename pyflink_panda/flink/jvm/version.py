"""The release of PyFlink that is installed."""

from pyflink.version import __version__

FLINK_VERSION: str = __version__


def is_at_least(major: int, minor: int) -> bool:
    return tuple(map(int, FLINK_VERSION.split(".")[:2])) >= (major, minor)
