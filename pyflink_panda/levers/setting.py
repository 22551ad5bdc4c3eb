"""Levers that set keys of Flink's configuration to whole numbers from 1 up, for the whole job."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jax_model.workload import CostFactor, Layout, Workload
from pyflink_panda.core import units
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.plan import Plan
from pyflink_panda.core.problem import Candidate, Problem, SettingChoice
from pyflink_panda.guard.limits import Limit
from pyflink_panda.levers.lever import Lever, SavedField, SavedValues
from pyflink_panda.options import quantities

_LARGEST_JAVA_INT = 2**31 - 1


@dataclass(frozen=True)
class Setting:
    """A `key` of Flink's configuration, and its names in `Layout`, in a plan file and on the terminal.

    A duration is in seconds in the layout, and in milliseconds in the configuration and in the file. `unit`
    follows the number in the configuration, and `purpose` follows it on the terminal.
    """

    key: str
    field: str
    saved_as: str
    label: str
    is_duration: bool = False
    unit: str = ""
    purpose: str = ""

    def value_of(self, amount: int) -> float:
        """The layout's value for a number in the configuration or in a plan file."""
        return amount / 1000 if self.is_duration else amount

    def amount_in(self, layout: Layout) -> int:
        """The layout's value as the whole number that the configuration and a plan file hold."""
        return round(self._value_in(layout) * (1000 if self.is_duration else 1))

    def text_in(self, layout: Layout) -> str:
        """The layout's value as the terminal shows it."""
        value = self._value_in(layout)
        return units.duration(value) if self.is_duration else f"{value:,}"

    def _value_in(self, layout: Layout) -> float:
        value: float = getattr(layout, self.field)
        return value


class SettingLever(Lever):
    """Applies, saves and shows its `settings`. A subclass says which values are safe, and their cost."""

    def __init__(self, *settings: Setting) -> None:
        self.settings = settings
        self.keys = tuple(setting.key for setting in settings)
        self.job_fields = tuple(SavedField(setting.saved_as, _read_amount) for setting in settings)

    @abstractmethod
    def candidates(self, context: PlanningContext, workload: Workload) -> Sequence[Candidate]:
        """The values that a plan may pick, the most cautious first. With none, the job keeps its own.

        The first must be the job's own, unless that has to go. A key that the job sets is never changed.
        """

    def risks(self, context: PlanningContext) -> Iterable[str]:
        """Why another value could change this job's results. Then neither a new nor a saved plan sets one."""
        return ()

    def cost_factor(self, context: PlanningContext, operator: Operator, candidate: Candidate) -> float:
        """What the candidate multiplies the operator's cost for a record by, against the job as written.

        It stays 1 for a setting that the cost model prices itself.
        """
        return 1

    def offer(self, problem: Problem, context: PlanningContext, limits: Sequence[Limit]) -> Problem:
        choice = SettingChoice(self.keys, self._allowed(context, problem.workload))
        return replace(problem, settings=(*problem.settings, choice)) if choice.candidates else problem

    def priced(self, workload: Workload, context: PlanningContext) -> Workload:
        """The workload, in which each stage has the cost factors of this lever's candidates."""
        allowed, stages = self._allowed(context, workload), []
        for operator, stage in zip(context.graph.operators, workload.stages, strict=True):
            factors = (CostFactor(each.fields, self.cost_factor(context, operator, each)) for each in allowed)
            stages.append(
                replace(stage, cost_factors=(*stage.cost_factors, *(x for x in factors if x.factor != 1)))
            )
        return replace(workload, stages=tuple(stages))

    def objections(self, context: PlanningContext, limits: Sequence[Limit], layout: Layout) -> Iterable[str]:
        return self.risks(context) if self._changed(layout, context.graph.as_written) else ()

    def configuration(self, layout: Layout, as_written: Layout | None) -> Mapping[str, str]:
        """The entries for the changed settings, less negative ones: only the job's code can say "never".

        With no `as_written`, every setting counts as changed.
        """
        settings = self.settings if as_written is None else self._changed(layout, as_written)
        return {
            each.key: f"{each.amount_in(layout)}{each.unit}"
            for each in settings
            if each.amount_in(layout) >= 0
        }

    def job_values(self, graph: LogicalGraph, layout: Layout) -> Mapping[str, Any]:
        return {each.saved_as: each.amount_in(layout) for each in self._changed(layout, graph.as_written)}

    def restored(
        self, layout: Layout, saved: SavedValues, graph: LogicalGraph, limits: Sequence[Limit]
    ) -> Layout:
        values: dict[str, Any] = {
            each.field: each.value_of(amount)
            for each in self.settings
            if (amount := saved.job[each.saved_as]) and each.key not in graph.configured
        }
        return replace(layout, **values)

    def changes(self, graph: LogicalGraph, layout: Layout) -> Iterator[str]:
        return (f"{each.key} {each.amount_in(layout)}" for each in self._changed(layout, graph.as_written))

    def summary(self, plan: Plan) -> Iterator[tuple[str, str]]:
        for each in self._changed(plan.layout, plan.as_written):
            text = f"{each.text_in(plan.layout)} (as written: {each.text_in(plan.as_written)})"
            yield each.label, f"{text}, {each.purpose}" if each.purpose else text

    def _allowed(self, context: PlanningContext, workload: Workload) -> tuple[Candidate, ...]:
        """The candidates, if they are safe, with the values that the job sets itself."""
        graph = context.graph
        kept = {
            x.field: getattr(graph.as_written, x.field) for x in self.settings if x.key in graph.configured
        }
        offered = self.candidates(context, workload) if len(kept) < len(self.settings) else ()
        if not offered or any(self.risks(context)):
            return ()
        return tuple(dict.fromkeys(Candidate(tuple((dict(x.fields) | kept).items())) for x in offered))

    def _changed(self, layout: Layout, as_written: Layout) -> list[Setting]:
        return [each for each in self.settings if each.amount_in(layout) != each.amount_in(as_written)]


def _read_amount(value: object) -> int:
    if (amount := quantities.count(value)) > _LARGEST_JAVA_INT:
        raise ValueError(f"expected at most {_LARGEST_JAVA_INT:,}, got {value!r}")
    return amount
