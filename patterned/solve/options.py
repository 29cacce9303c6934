"""What a caller asks of the solvers, and how exact the numbers that it gives them are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

import torch

from .. import thresholds, tolerances
from ..errors import PatternedError

METHODS = ("newton", "fixed-point", "linear")


@dataclass(frozen=True)
class Options:
    """How to solve recursive components."""

    method: str = "newton"
    #: Relative to each entry. None is as tight as the weights' dtype allows.
    tol: float | None = None
    #: The most steps for a component. A caller who gives it, or asks for "fixed-point", accepts a lower bound.
    kmax: int | None = None
    #: Called at each step with the name of an unknown and its relative change.
    progress: Callable[[str, float], None] | None = None
    #: Systems of more unknowns try iteration before elimination.
    matrix_free_above: int = thresholds.KRYLOV_UNKNOWNS

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise PatternedError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < math.inf):
            raise PatternedError(f"tol must be a finite number of at least 0, not {self.tol!r}")
        if self.kmax is not None and (not isinstance(self.kmax, Integral) or self.kmax < 0):
            raise PatternedError(f"kmax must be an integer of at least 0, not {self.kmax!r}")

    def most_steps(self, unknowns: int = 0) -> int:
        """By default, plain iteration may pass a value along all of its `unknowns` before it begins to converge."""
        return tolerances.MOST_STEPS + unknowns if self.kmax is None else int(self.kmax)


class Rounding(NamedTuple):
    """The sources of error in a system's coefficients."""

    #: The unit in the last place of the weights as they were given.
    weights: float = tolerances.EPSILON
    #: The most terms in any sum of the whole computation.
    longest_sum: int = 0
    #: Whether that has other cycles, which can magnify both.
    has_other_cycles: bool = True

    @staticmethod
    def of(dtype: torch.dtype, longest_sum: int, cycles: int) -> Rounding:
        info = torch.finfo(dtype if dtype.is_floating_point else torch.float64)
        share = tolerances.NARROW_BAND / tolerances.CRITICAL_ULPS if info.bits <= 16 else 1
        return Rounding(share * info.eps, longest_sum, cycles > 1)

    @property
    def unit(self) -> float:
        """The larger of the two, as a last place of which `CRITICAL_ULPS` cover the error."""
        summed = tolerances.EPSILON * tolerances.ULPS_PER_TERM * self.longest_sum
        return max(self.weights, summed / tolerances.CRITICAL_ULPS)
