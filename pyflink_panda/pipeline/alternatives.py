"""Measures thread mode and mini-batch for a plan's advice.

Neither can help the run that is about to start, so only a dry run takes the time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pyflink_panda.core.plan import Note, Plan
from pyflink_panda.errors import in_one_line
from pyflink_panda.explain import alternatives as notes
from pyflink_panda.explain.advice import GAIN_WORTH_TELLING
from pyflink_panda.explain.terminal import Terminal
from pyflink_panda.flink.capture.job import Captured, capture
from pyflink_panda.flink.pilot.jvm_timing import TimedPart, read_the_jvm
from pyflink_panda.flink.pilot.thread_mode_timing import read_in_thread_mode
from pyflink_panda.profile.alternatives import (
    AGGREGATION_PHASES,
    MINI_BATCH,
    MINI_BATCH_ENABLED,
    MUCH_FASTER,
    operators_for_mini_batch,
    operators_for_thread_mode,
    source_rate,
)
from pyflink_panda.profile.jvm_costs import operators_to_time

_SQL_SECONDS = 5.0  # Most of the code is compiled by then.


def with_alternatives(plan: Plan, captured: Captured, terminal: Terminal, may_measure: bool) -> Plan:
    """The plan, with a last note on each alternative. They come last since they can change results."""
    try:
        found = [
            *_thread_mode(plan, captured, terminal, may_measure),
            *_mini_batch(plan, captured, terminal, may_measure),
        ]
    except Exception as error:  # The plan is good without them.
        terminal.say(f"warning: an alternative could not be measured: {in_one_line(error)}")
        return plan
    return replace(plan, notes=(*plan.notes, *found))


def _thread_mode(plan: Plan, captured: Captured, terminal: Terminal, may_measure: bool) -> Iterator[Note]:
    if not (operators := operators_for_thread_mode(plan)):
        return
    if not may_measure:
        yield notes.unmeasured_alternative("Thread mode")
        return
    terminal.say("timing thread mode on the input, with the sinks cut off")
    graph, stages = captured.graph, plan.problem.workload.stages
    inflows = {op.id: stages[graph.position(op.id)].inflow for op in operators if op.source or op.keyed}
    measured = source_rate(graph, read_in_thread_mode(captured, operators), inflows)
    if measured >= MUCH_FASTER * plan.forecast.throughput.value:
        yield notes.thread_mode(measured, plan.forecast.throughput.value)
    elif measured:
        terminal.say(
            f"thread mode ran at {measured / plan.forecast.throughput.value:.1f} times the plan's speed, "
            f"and is advised only from {MUCH_FASTER:g}"
        )
    else:
        terminal.say("the job did not run in thread mode")


def _mini_batch(plan: Plan, captured: Captured, terminal: Terminal, may_measure: bool) -> Iterator[Note]:
    is_set = captured.configuration.get(MINI_BATCH_ENABLED).lower() == "true"
    if is_set or not (captured.planned and operators_for_mini_batch(plan)):
        return
    if not may_measure:
        yield notes.unmeasured_alternative("Mini-batch")
        return
    terminal.say("timing mini-batch on the input, with the sinks cut off")
    choices = [MINI_BATCH | {AGGREGATION_PHASES: each} for each in ("ONE_PHASE", "TWO_PHASE")]
    one, two = (_replanned(captured, each) for each in choices)
    jobs = [one, two] if len(two.graph.operators) > len(one.graph.operators) else [one]
    *rates, as_written = (_sql_rate(each, plan) for each in (*jobs, captured))
    best = rates.index(max(rates))
    if as_written and rates[best] >= GAIN_WORTH_TELLING * as_written:
        settings = choices[best] if len(jobs) > 1 else MINI_BATCH
        yield notes.mini_batch(rates[best] / as_written, settings, has_two_phases=jobs[best] is two)
    elif as_written:
        terminal.say(
            f"mini-batch ran at {rates[best] / as_written:.2f} times the speed, too little to advise it"
        )


def _replanned(captured: Captured, settings: Mapping[str, str]) -> Captured:
    """The job as the planner makes it under these settings, with what is known of its sources."""
    assert captured.planned
    other = capture(captured.environment, {}, captured.planned.under(settings))
    known = dict(zip((op.id for op in other.graph.sources), captured.graph.sources, strict=True))
    operators = (replace(op, source=known[op.id].source) if op.source else op for op in other.graph.operators)
    history = {at: captured.history[op.id] for at, op in known.items() if op.id in captured.history}
    return replace(other, graph=replace(other.graph, operators=tuple(operators)), history=history)


def _sql_rate(captured: Captured, plan: Plan) -> float:
    """The rate of the largest source. A smaller one may end long before it."""
    timed = operators_to_time(captured.graph, plan.context.options)
    readings = read_the_jvm(TimedPart(captured, timed), _SQL_SECONDS)
    return max(source_rate(captured.graph, readings, {op.id: 1}) for op in timed if op.source)
