"""A scheduled program as a module of the IR, in one of the formats of `Numbers`."""

from .extended import Extended
from .needs import write_needs
from .nests import write
from .numbers import Numbers, Reals, Scores
from .planes import BACKWARD_POOLS, FORWARD_POOLS

__all__ = ["BACKWARD_POOLS", "FORWARD_POOLS", "Extended", "Numbers", "Reals", "Scores", "write", "write_needs"]
