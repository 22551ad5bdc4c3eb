"""The events that `watch` prints, and the wording of their messages."""

from typing import NamedTuple

from jax_model.workload import Layout
from pyflink_panda.core import units
from pyflink_panda.core.outcome import Outcome
from pyflink_panda.core.text_enum import TextEnum
from pyflink_panda.explain.scaling_text import scaled_text
from pyflink_panda.live.manifest import Manifest
from pyflink_panda.live.policy import JobLoad


class EventKind(TextEnum):
    """The `kind` of an event, as it is printed."""

    WATCHING = "watching"
    WAITING = "waiting"
    RECOMMENDED = "recommended"
    RESCALED = "rescaled"
    REDEPLOY = "redeploy"
    LIMITED = "limited"
    ENDED = "ended"


class Event(NamedTuple):
    """One line of `watch`. Its fields are those of the JSON.

    `parallelism` and `threads` are by operator id, and `ordered_fan_out` has the ids of those fanned out.
    """

    kind: EventKind
    message: str
    parallelism: dict[str, int] | None = None
    threads: dict[str, int] | None = None
    ordered_fan_out: list[str] | None = None

    @property
    def repeat_key(self) -> object:
        """An event is not printed if the last one of its kind had the same key."""
        return (self.parallelism, self.threads) if self.parallelism else self.message


def event_about(kind: EventKind, message: str, manifest: Manifest, layout: Layout) -> Event:
    """An event that gives a layout of the user's operators."""
    entries = manifest.entries
    return Event(
        kind,
        message,
        parallelism={x.id: layout.parallelism[at] for at, x in enumerate(entries) if x.id == x.owner},
        threads={entries[at].id: count for at, count in layout.threads},
        ordered_fan_out=[entries[at].id for at in layout.fanned_out],
    )


def describe_load(load: JobLoad, with_backlog: bool) -> str:
    """The input rate beside the job's capacity."""
    at_least = "at least " if load.is_saturated else ""
    backlog = f" with a backlog of {round(load.backlog):,}" if with_backlog and load.backlog else ""
    return (
        f"the input is {at_least}{units.rate(max(load.input_rates))}{backlog}, "
        f"and the job can take {units.rate(load.capacity)}"
    )


def describe_change(manifest: Manifest, running: Layout, planned: Outcome) -> str:
    """What a plan changes in the running job, and the throughput that it would have."""
    entries, layout = manifest.entries, planned.layout
    changes = [
        f"{entry.name} {_parallelism_of(running, at)} -> {_parallelism_of(layout, at)}"
        for at, entry in enumerate(entries)
        if _parallelism_of(running, at) != _parallelism_of(layout, at) and entry.id == entry.owner
    ]
    changes += [
        f"a new chain at {entries[at].name}" for at in layout.new_chains if at not in running.new_chains
    ]
    if layout.workers is not running.workers:
        changes.append(f"{layout.workers} workers")
    throughput = units.rate(planned.prediction.throughput)
    return f"{', '.join(changes)}, for {throughput} on {units.counted(layout.slots, 'slot')}"


def needing_a_redeployment(submitted: Layout, planned: Layout) -> str:
    """Names what a plan has that no rescale can give the job, such as `threads and workers`."""
    differs = {
        "threads": planned.threads != submitted.threads,
        "fan-outs": not set(planned.fanned_out) <= set(submitted.fanned_out),
        "workers": planned.workers is not submitted.workers,
    }
    # Where nothing else differs, it is the job's chains that keep it from the planned parallelism.
    differs["chains"] = planned.new_chains != submitted.new_chains or not any(differs.values())
    return " and ".join(name for name, is_new in differs.items() if is_new)


def _parallelism_of(layout: Layout, stage: int) -> str:
    return scaled_text(str(layout.parallelism[stage]), layout.threads_of(stage), stage in layout.fanned_out)
