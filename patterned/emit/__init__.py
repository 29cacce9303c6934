"""A scheduled program as a module of the IR, in one of the formats of `Numbers`."""

from .extended import Extended
from .given import Given
from .needs import write_needs
from .nests import write
from .numbers import Numbers, Reals, Scores
from .planes import BACKWARD_POOLS, FORWARD_POOLS, Found
from .traced import PARAMETERS, Traced, traced_numbers
from .trail import cell_width

__all__ = [
    "BACKWARD_POOLS", "FORWARD_POOLS", "PARAMETERS", "Extended", "Found", "Given", "Numbers", "Reals", "Scores",
    "Traced", "cell_width", "traced_numbers", "write", "write_needs",
]  # fmt: skip
