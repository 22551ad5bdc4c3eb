"""Finds functions that draw from a process-wide random generator which the job has seeded."""

import linecache
import re
import sys

from pyflink_panda.functions.reach import Reach, codes

_SEEDING = re.compile(r"^[^#\n]*(?:\brandom\.|(?<![\w.]))seed\(\s*[^)\s]", re.MULTILINE)


def draws_seeded_numbers(reached: Reach) -> bool:
    """Such a function repeats its results as written. Copies of it would not, nor would another process."""
    own = [code for body in reached.bodies for code in codes(body.function.__code__)]
    if "random" not in reached.libraries and not any("random" in code.co_names for code in own):
        return False
    files = {code.co_filename for code in own} | {getattr(sys.modules["__main__"], "__file__", "")}
    return any(_SEEDING.search("".join(linecache.getlines(file))) for file in files)
