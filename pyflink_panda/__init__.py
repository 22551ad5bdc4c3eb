"""Sets each PyFlink operator's parallelism before the job starts."""

from pyflink_panda.api import auto_parallelism, hint, install

__all__ = ["auto_parallelism", "hint", "install"]

install()
