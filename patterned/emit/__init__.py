"""A scheduled program as a module of the IR, in one of the formats of `Numbers`."""

from .extended import Extended
from .memory import BACKWARD, CLEARED, GROUP, THREAD
from .nests import write
from .numbers import Numbers, Reals, Scores

__all__ = ["BACKWARD", "CLEARED", "GROUP", "THREAD", "Extended", "Numbers", "Reals", "Scores", "write"]
