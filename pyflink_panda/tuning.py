"""The whole flow, from a live environment to the stream graph that is submitted in its place."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from jax_model.analytical import AnalyticalModel
from pyflink_panda import scope
from pyflink_panda.errors import Declined, OptionError, TuningError
from pyflink_panda.explain import advice, units
from pyflink_panda.explain.lines import say
from pyflink_panda.explain.plan import Plan, plan_of
from pyflink_panda.explain.saved import save_plan
from pyflink_panda.flink.apply import applied
from pyflink_panda.flink.capture import Captured, capture
from pyflink_panda.flink.generation import Environment
from pyflink_panda.flink.java import Java
from pyflink_panda.guard.limits import Facts, Limit
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.host import local_host
from pyflink_panda.options.table import Options
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.solve.planner import Planner
from pyflink_panda.solve.pose import pose
from pyflink_panda.solve.problem import outcome_of
from pyflink_panda.solve.tiny import is_tiny
from pyflink_panda.targets import source_rates, with_hints


@contextmanager
def tuned(
    environment: Environment, options: Options, job_name: str | None, outlives: bool
) -> Iterator[Java | None]:
    """The stream graph to submit inside the block, or None to submit the job as written."""
    with ExitStack() as stack:
        stream_graph = None
        try:
            captured = capture(environment, scope.stream_hints)
            captured = replace(captured, graph=with_hints(captured.graph, options))
            source_rates(captured.graph, options)  # Checked now, before anything starts.
            plan = (
                _left_alone(captured, options)
                if is_tiny(captured.graph, options)
                else _plan(captured, options)
            )
            if plan.changes:
                stream_graph = stack.enter_context(applied(captured, plan.layout, outlives)).stream_graph
            _publish(plan, options, job_name)
        except OptionError:
            raise
        except Declined as reason:
            say(f"the job is left as written: {reason}")
        except Exception as error:
            stream_graph = None
            stack.close()
            _give_up(error, options)
        if options.dry_run:
            raise SystemExit(0)
        yield stream_graph


def _plan(captured: Captured, options: Options) -> Plan:
    from pyflink_panda.measuring import measure  # Slow to import, and a tiny job must not wait for it.

    with Planner() as planner:
        profile, host = measure(captured, options)
        facts = Facts(captured.graph, profile, options)
        limits = limits_of(facts)
        problem, unlimited = pose(facts, limits, host), pose(facts, _firm(limits), host)
        outcomes = planner.solve(list(dict.fromkeys([problem, unlimited])))
    plan = plan_of(facts, limits, problem, outcomes[0])
    notes = (
        *advice.missed_goals(problem, plan),
        *advice.held_back(facts.graph, limits, problem, outcomes[0], outcomes[-1]),
        *advice.unmeasured(facts),
    )
    return replace(plan, notes=notes)


def _firm(limits: Sequence[Limit]) -> list[Limit]:
    return [limit for limit in limits if not limit.lift]


def _left_alone(captured: Captured, options: Options) -> Plan:
    graph = captured.graph
    facts = Facts(graph, assemble(graph, {}), options)
    problem = pose(facts, [], local_host())
    plan = plan_of(facts, [], problem, outcome_of(problem, AnalyticalModel(), graph.as_written))
    why = f"its input of {units.counted(graph.records or 0, 'record')} is too small to gain from tuning"
    return replace(
        plan, rows=tuple(replace(row, reason="the input is tiny") for row in plan.rows), left_alone=why
    )


def _publish(plan: Plan, options: Options, job_name: str | None) -> None:
    if options.save:
        save_plan(options.save, job_name, plan)
    if plan.left_alone:
        say(f"the job is left as written: {plan.left_alone}")
    else:
        from pyflink_panda.explain.terminal import print_plan  # As slow to import.

        print_plan(job_name, plan)


def _give_up(error: Exception, options: Options) -> None:
    first_line = next(iter(str(error).strip().splitlines()), "")
    cause = first_line if isinstance(error, TuningError) else f"{type(error).__name__}: {first_line}"
    if options.on_error == "fail":
        raise TuningError(f"PANDA could not tune the job: {cause}") from error
    if options.dry_run:
        say(f"error: no plan could be made: {cause}")
        raise SystemExit(1)
    say(f"warning: tuning failed, so the job runs as written: {cause}")
