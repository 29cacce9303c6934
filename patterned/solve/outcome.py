"""What the solvers give back."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import ConvergenceWarning, CriticalWarning, PatternedError, brief
from ..pattern import Indices
from ..semiring import BuiltinSemiring
from .equations import Equations
from .matrix import Array, Solver
from .options import Options


class Change(NamedTuple):
    """The largest relative change of a step, and the unknown that made it."""

    size: float
    unknown: int


class Round(NamedTuple):
    """The unknowns that one step improved, and their values before it."""

    improved: Indices
    before: Array


class Doubt(NamedTuple):
    """A part of a system that is critical or not, depending on how far earlier work has magnified rounding errors.

    The solver cannot see that work. Its caller measures the part's *gain*: by how many units in the last place
    `seed` · F(`point`) moves if each original weight moves by one. Then it solves again with the gain.
    """

    #: The part's first unknown, under which to give the gain.
    part: int
    point: Array
    seed: Array


class Factored(NamedTuple):
    """A solver for I − J at the solution, and the coordinates in which J was taken."""

    equations: Equations
    solver: Solver | None


class Outcome(NamedTuple):
    """A least solution as the semiring stores it, and what was learnt on the way."""

    x: Array
    steps: int = 0
    #: The kind of linear solver that served.
    kind: str = "dense"
    #: What was left when the steps ran out.
    unconverged: Change | None = None
    critical: Sequence[int] = ()
    doubts: Sequence[Doubt] = ()
    #: Kept if one run of Newton's method served for everything.
    factored: Factored | None = None
    #: In a selective semiring, the order in which the values were found.
    rounds: Sequence[Round] = ()
    #: And whether a cycle gains, so that the best derivation uses it without end.
    is_unbounded: bool = False
    #: An estimate of the largest relative error that rounding in the solver has left.
    error: Change | None = None
    #: Whether an infinity in x may stand for a number that is only too large for a float.
    overflowed: bool = False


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
    error: float = 0.0  # the relative error that is left, where that is more than half the digits

    @staticmethod
    def of(
        x: Array,
        after: Array,
        semiring: BuiltinSemiring,
        name: Callable[[int], str],
        method: str,
        steps: int,
        critical: bool,
    ) -> Report:
        """That of a solution x, which one more step would take to `after`."""
        with np.errstate(all="ignore"):
            changes = np.where(x == after, 0, np.abs(after - x) / (1 if semiring.logarithmic else np.abs(after)))
        infinite = int((np.isinf(x) & (x != semiring.zero)).sum())
        return Report(
            name(int(changes.argmax())), len(x), method, steps, float(changes.max()), True, critical, infinite
        )

    def __str__(self) -> str:
        steps = "1 step" if self.steps == 1 else f"{self.steps} steps"
        figures = [f"{self.unknowns} unknowns", self.method, steps, f"residual {self.residual:.1e}"]
        notes = [f"{self.infinite} infinite"] * bool(self.infinite) + ["critical"] * self.critical
        return f"{brief(self.name)}: {', '.join(figures + notes + ['not converged'] * (not self.converged))}"

    def warn(self, options: Options) -> None:
        """Raise the warnings that this outcome calls for. Running out of steps that nobody limited is an error."""
        if not self.converged:
            remedy = "use method newton, or " * (self.method == "fixed-point")
            message = (
                f"{brief(self.name)} still changed by {self.residual:.1e} of its size after {self.steps} "
                f"{self.method} steps, so the result is only a lower bound; {remedy}allow more steps (kmax, -k)"
            )
            if options.kmax is None and options.method != "fixed-point":
                raise PatternedError(message)
            warnings.warn(ConvergenceWarning(message), stacklevel=2)
        if self.critical:
            message = (
                f"{brief(self.name)} is within rounding error of critical (the edge of divergence), "
                "and was solved as exactly critical"
            )
            warnings.warn(CriticalWarning(message), stacklevel=2)
        if self.error:
            message = (
                f"{brief(self.name)} is so near the edge of divergence that it may be off by {self.error:.0e} of its "
                "size; if it is a Markov chain, make each row sum to 1, with a state for each way of ending"
            )
            warnings.warn(CriticalWarning(message), stacklevel=2)


class Solved(Protocol):
    """A solved system. There can be thousands, so its report is made only on request."""

    @property
    def calls_for_warning(self) -> bool: ...

    def report(self) -> Report: ...
