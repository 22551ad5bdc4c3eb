"""An enumeration of texts. Python has its own from 3.11 on."""

from enum import Enum


class TextEnum(str, Enum):
    """Its members are texts, and print as their values."""

    def __str__(self) -> str:
        return str(self.value)
