"""How many calls a service gets at once. Workers import this, so it loads nothing else."""

from dataclasses import dataclass

from pyflink_panda.core.text_enum import TextEnum

MOST_CALLS_AT_ONCE = 32  # From one function, in all its subtasks and threads, unless a hint allows more.
MOST_THREADS = 256  # In one subtask.
_MOST_CPU_SHARE = 0.5


def mostly_waits(wall_seconds: float, cpu_seconds: float) -> bool:
    return cpu_seconds < _MOST_CPU_SHARE * wall_seconds


class RampEnd(TextEnum):
    """Why the pilot stopped raising the number of calls at once. Only the first two are the service's."""

    KNEE = "knee"  # More calls at once gave hardly more calls a second.
    ERRORS = "errors"
    CEILING = "ceiling"  # It had reached the most that it may try.
    MACHINE = "machine"  # The worker's GIL or this machine's cores could not keep up.
    BUDGET = "budget"  # It had no time or memory for more.


@dataclass(frozen=True)
class ServiceLimit:
    """The most `calls_at_once` that a function's service was seen to take well, and its rate at that many.

    `is_slowed` says that the service then took clearly longer over a call than over one alone. `errors_at` is
    the fewest calls at once that gave errors.
    """

    calls_at_once: int
    calls_per_second: float
    end: RampEnd
    is_slowed: bool = False
    errors_at: int | None = None

    @property
    def is_found(self) -> bool:
        """Whether the service itself takes no more. Otherwise nothing is known about more calls at once."""
        return self.end in (RampEnd.KNEE, RampEnd.ERRORS)
