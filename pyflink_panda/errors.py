"""The ways in which tuning ends early."""


class OptionError(ValueError):
    """The user gave a bad option or hint. The message is one line, and names it."""


class Declined(Exception):
    """The job is of a kind that PANDA leaves as written. The message says why."""


class TuningError(RuntimeError):
    """PANDA itself failed."""
