"""Runs the HiGHS solver on a cvxpy program.

Both functions leave the solution in the program's variables, and return a lower bound on the objective. They
return None if there is no solution, or if none was found by the deadline, a `time.monotonic` value.
"""

import contextlib
import time
import warnings
from collections.abc import Callable
from typing import Any

import cvxpy as cp

Expression = Any

_GAP, _EXACT_GAP = 0.01, 1e-6
_MOST_NODES = 10
# Restarts, trial branchings and a large pool of cuts take most of the time here, and gain next to nothing.
_SETTINGS = {
    "threads": 1,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_pool_soft_limit": 1,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


def solve_in_full(program: cp.Problem, deadline: float, exactly: bool) -> float | None:
    """Solves the whole program by branch and bound, to within 1% unless `exactly`."""
    if not _solve(program, deadline, mip_rel_gap=_EXACT_GAP if exactly else _GAP):
        return None
    found = program.solver_stats.extra_stats  # Its objective lacks the constant term.
    return float(program.value - found.objective_function_value + found.mip_dual_bound)


def solve_near_relaxation(
    program: cp.Problem, deadline: float, restrictions: Callable[[], list[Expression]]
) -> float | None:
    """Solves the linear relaxation, and then briefly the program under the `restrictions` drawn from that."""
    if not _solve(program, deadline, solve_relaxation=True):
        return None
    bound, restricted = (
        float(program.value),
        cp.Problem(program.objective, program.constraints + restrictions()),
    )
    return bound if _solve(restricted, deadline, mip_rel_gap=_GAP, mip_max_nodes=_MOST_NODES) else None


def _solve(program: cp.Problem, deadline: float, **options: object) -> bool:
    """Runs HiGHS, and returns whether there is a solution.

    `Problem.solve` will not do: it raises ValueError both for a faulty program and where HiGHS has no
    verdict.
    """
    data, chain, inverse = program.get_problem_data(cp.HIGHS)
    settings = {"time_limit": max(deadline - time.monotonic(), 0.01), **_SETTINGS, **options}
    found = chain.solve_via_data(program, data, solver_opts=settings)
    with warnings.catch_warnings(), contextlib.suppress(cp.SolverError, ValueError):
        warnings.simplefilter("ignore")
        program.unpack_results(found, chain, inverse)
    return program.status in cp.settings.SOLUTION_PRESENT and program.value is not None
