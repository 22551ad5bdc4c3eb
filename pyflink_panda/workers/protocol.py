"""What the script and its workers tell each other."""

import functools
import importlib
from dataclasses import dataclass
from enum import Enum, auto

Home = tuple[str, str]  # A module, and a variable's dotted name in it.


class Channel(Enum):
    """A connection's first message, after the worker's process id, says what it is for."""

    REQUESTS = auto()
    LIFELINE = auto()
    STDOUT = auto()
    STDERR = auto()


@dataclass(frozen=True)
class Surroundings:
    """What a function in loopback mode finds around it. `digests` are those of the variables it reads."""

    import_path: list[str]
    environment: dict[str, str]
    working_folder: str
    arguments: list[str]
    digests: dict[Home, str]


@dataclass(frozen=True)
class Fetch:
    """Asks for a variable's pickled value."""

    home: Home


def locate(home: Home) -> tuple[object, str]:
    """The module or class that holds a variable, and the variable's name there."""
    *path, name = home[1].split(".")
    return functools.reduce(getattr, path, importlib.import_module(home[0])), name
