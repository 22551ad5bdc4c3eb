"""Random numbers that span orders of magnitude."""

import math
import random


def log_uniform(rng: random.Random, least: float, most: float) -> float:
    """Draws a number whose logarithm is uniform between the bounds."""
    return math.exp(rng.uniform(math.log(least), math.log(max(most, least))))
