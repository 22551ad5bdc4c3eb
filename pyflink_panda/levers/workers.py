"""The lever that picks the worker mode: which Python operators share a process, and so a GIL."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax_model.workload import Layout, Workers
from pyflink_panda.core import units
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph
from pyflink_panda.core.plan import Plan
from pyflink_panda.core.problem import Problem
from pyflink_panda.guard.limits import KeepWorkers, Limit, OwnProcesses
from pyflink_panda.levers.lever import Lever, SavedField, SavedValues
from pyflink_panda.options import quantities

MANAGED_WORKERS = "python.fn-execution.memory.managed"  # If false, each operator has processes of its own.


class WorkersLever(Lever):
    """Picks among the job's possible worker modes, unless the guard keeps its workers.

    Leaving the script's process also takes a link to the script, which `flink.apply.layout` opens.
    """

    keys = (MANAGED_WORKERS,)
    job_fields = (SavedField("workers", quantities.one_of(*Workers)),)

    def offer(self, problem: Problem, context: PlanningContext, limits: Sequence[Limit]) -> Problem:
        graph = context.graph
        has_functions = any(operator.function for operator in graph.operators)
        may_move = has_functions and not any(isinstance(limit, KeepWorkers) for limit in limits)
        return replace(
            problem,
            workers=graph.possible_workers if may_move else (graph.workers,),
            in_own_processes=tuple(graph.position(x.operator) for x in limits if isinstance(x, OwnProcesses)),
        )

    def configuration(self, layout: Layout, as_written: Layout | None) -> Mapping[str, str]:
        if layout.workers is Workers.LOOPBACK or (as_written and layout.workers is as_written.workers):
            return {}
        return {MANAGED_WORKERS: "true" if layout.workers is Workers.PER_SLOT else "false"}

    def job_values(self, graph: LogicalGraph, layout: Layout) -> Mapping[str, Any]:
        return {"workers": layout.workers}

    def restored(
        self, layout: Layout, saved: SavedValues, graph: LogicalGraph, limits: Sequence[Limit]
    ) -> Layout:
        """The layout with the saved worker mode. Loopback means no change, since clusters lack that mode."""
        workers = Workers(saved.job["workers"] or Workers.LOOPBACK)
        if workers is Workers.LOOPBACK or graph.is_in_thread_mode:
            return layout
        return replace(
            layout, workers=graph.possible_workers[-1] if MANAGED_WORKERS in graph.locked else workers
        )

    def objections(self, context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> Iterator[str]:
        if layout.workers not in context.graph.possible_workers:
            yield f"its configuration rules out {layout.workers} workers"

    def changes(self, graph: LogicalGraph, layout: Layout) -> Iterator[str]:
        yield f"{layout.workers} workers"

    def summary(self, plan: Plan) -> Iterator[tuple[str, str]]:
        processes = units.counted(plan.forecast.processes, "process", "processes")
        texts = {
            Workers.LOOPBACK: "threads of the script's process",
            Workers.PER_SLOT: f"{processes}, one for each slot",
            Workers.PER_OPERATOR: f"{processes}, one for each Python subtask",
        }
        if plan.context.graph.is_in_thread_mode:
            yield "Workers", "thread mode, with one GIL for each task manager"
        elif plan.forecast.processes:
            yield "Workers", texts[plan.layout.workers]
