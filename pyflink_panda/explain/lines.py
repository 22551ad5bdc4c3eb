"""One-line messages on standard error. Standard output belongs to the job."""

import sys


def printable(text: str) -> str:
    """Spells out control characters, so that an operator's name cannot steer the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(message: str) -> None:
    print(f"PANDA: {printable(message)}", file=sys.stderr, flush=True)
