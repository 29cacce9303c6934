"""What a caller asks of the solvers, and what they report back."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

from ..errors import ConvergenceWarning, CriticalWarning, PatternedError, brief
from ..limits import format_bytes

METHODS = ("newton", "fixed-point", "linear")
EPSILON = 2.0**-52
#: A system this many units in the last place from critical counts as critical.
CRITICAL_ULPS = 4
_LISTED = 10


class Report(NamedTuple):
    """How one recursive component was solved."""

    name: str  # that of the unknown that was furthest from settling
    unknowns: int
    method: str
    steps: int
    residual: float  # the largest relative change that one more step would make
    converged: bool = True
    critical: bool = False
    infinite: int = 0

    def __str__(self) -> str:
        notes = [f"{self.infinite} infinite"] * bool(self.infinite) + ["critical"] * self.critical
        figures = [
            f"{self.unknowns} unknowns",
            self.method,
            f"{self.steps} steps",
            f"residual {self.residual:.1e}",
        ]
        return f"{brief(self.name)}: {', '.join(figures + notes + ['not converged'] * (not self.converged))}"

    def warn(self) -> None:
        """Raise the warnings that this outcome calls for."""
        if not self.converged:
            remedy = "use method newton, or " * (self.method == "fixed-point")
            message = (
                f"{brief(self.name)} still changed by {self.residual:.1e} of its size after {self.steps} "
                f"{self.method} steps, so the result is only a lower bound; {remedy}allow more steps (kmax, -k)"
            )
            warnings.warn(ConvergenceWarning(message), stacklevel=2)
        if self.critical:
            message = (
                f"{brief(self.name)} is within rounding error of critical (the edge of divergence), "
                "and was solved as exactly critical"
            )
            warnings.warn(CriticalWarning(message), stacklevel=2)


class Summary(NamedTuple):
    """The size and cost of a schedule."""

    cells: int
    products: int
    levels: int  # of scalar products; each takes a few calls
    block_calls: int
    operations: int  # for one pass, which takes one step of each component
    bytes: int  # in float64, besides what the solvers factor
    components: list[dict[str, Any]]

    def __str__(self) -> str:
        lines = [
            f"cells: {self.cells:,} computed, from {self.products:,} products",
            f"steps: {self.levels:,} levels of scalars, {self.block_calls:,} batched matrix products",
            f"cost: {self.operations:,} operations per pass",
            f"memory: about {format_bytes(self.bytes)}",
            f"recursive components: {len(self.components):,}",
        ]
        largest = sorted(self.components, key=lambda component: -component["unknowns"])[:_LISTED]
        lines += [
            f"  {brief(c['name'])}: {c['unknowns']:,} unknowns, {'linear' if c['linear'] else 'nonlinear'}, "
            f"{c['jacobian_entries']:,} Jacobian entries"
            for c in largest
        ]
        return "\n".join(lines + ["  and smaller ones"] * (len(self.components) > _LISTED))


@dataclass(frozen=True)
class Options:
    """How to solve recursive components."""

    method: str = "newton"
    tol: float | None = None  # relative to each entry; None is as tight as the weights' dtype allows
    kmax: int = 1000
    epsilon: float = EPSILON  # the rounding unit of the weights
    #: Called at each step with the component's name and the last relative change.
    progress: Callable[[str, float], None] | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise PatternedError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < math.inf):
            raise PatternedError(f"tol must be a finite number of at least 0, not {self.tol!r}")
        if not isinstance(self.kmax, Integral) or self.kmax < 0:
            raise PatternedError(f"kmax must be an integer of at least 0, not {self.kmax!r}")
