"""Finds functions that draw from a process-wide random generator which the job has seeded."""

import ast
import sys

from pyflink_panda.functions.reach import Reach, codes
from pyflink_panda.functions.syntax import nodes_of


def draws_seeded_numbers(reached: Reach) -> bool:
    """Such a function repeats its results as written. Copies of it would not, nor would another process."""
    own = [code for body in reached.bodies for code in codes(body.function.__code__)]
    if "random" not in reached.libraries and not any("random" in code.co_names for code in own):
        return False
    files = {code.co_filename for code in own} | {getattr(sys.modules["__main__"], "__file__", "")}
    return any(_seeds(node) for file in files for node in nodes_of(file))


def _seeds(node: ast.AST) -> bool:
    called = ast.unparse(node.func) if isinstance(node, ast.Call) and (node.args or node.keywords) else ""
    return called == "seed" or f".{called}".endswith(".random.seed")
