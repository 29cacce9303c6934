"""Value and gradients of programs with other aggregators than `+=`, braces or a user's semiring."""

from .recurrence_speed import races
from .recurrences import MIXED_LOOPS, PROCESSES


def measure():
    return races(MIXED_LOOPS + PROCESSES)
