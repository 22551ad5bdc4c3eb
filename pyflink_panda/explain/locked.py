"""Lists the settings that a plan would make, were the configuration not locked."""

from collections.abc import Iterator, Mapping

from pyflink_panda.core.outcome import Outcome
from pyflink_panda.core.plan import Note, Plan
from pyflink_panda.explain.advice import GAIN_WORTH_TELLING, throughput_phrase
from pyflink_panda.levers.table import configuration_for


def locked_settings(plan: Plan, unlocked: Outcome) -> Iterator[Note]:
    """`unlocked` is the plan if the job could set every key."""
    entries: Mapping[str, str] = configuration_for(unlocked.layout, plan.as_written)
    if not (wanted := sorted(entries.keys() & plan.context.graph.locked)):
        return
    gain = ""
    if unlocked.goal_met and not (plan.outcome.goal_met or plan.guesses):
        gain = " It would then meet the goal."
    elif (
        plan.tells_throughput
        and unlocked.prediction.throughput >= GAIN_WORTH_TELLING * plan.outcome.prediction.throughput
    ):
        gain = f" It would then {throughput_phrase(unlocked, bool(plan.guesses))}."
    heading = (
        f"The configuration is locked. Put these into the platform's own settings, and plan again.{gain}"
    )
    yield Note((heading, *(f"{key}: {entries[key]}" for key in wanted)))
