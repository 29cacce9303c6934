"""Solving by iteration, for as long as that promises to cost less than elimination."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from .. import thresholds, tolerances
from ..kernels import vectors
from ..kernels.vectors import Vectors
from .matrix import Array, Solver
from .sparse import TooCostly
from .sweeps import Sweeps

#: Takes the number of operations that it may use, and raises `TooCostly` beyond them.
Eliminate = Callable[[float], Solver | None]


class _Decided(Exception):
    """Iteration has given way to a solver, or has proved that there is none."""

    def __init__(self, solver: Solver | None) -> None:
        self.solver = solver


class Krylov(Solver):
    """BiCGSTAB. Each round works relative to the sizes found so far, so that small entries come out right too."""

    def __init__(self, sweeps: Sweeps, eliminate: Eliminate) -> None:
        self._sweeps, self._eliminate = sweeps, eliminate
        self._spent, self._next_review, self._refused = 0, thresholds.FIRST_REVIEW, 0.0
        self._decided: _Decided | None = None
        #: Until the series is known to converge, a vector that approaches the leading eigenvector.
        self._growing: Array | None = None
        #: The least that a row's sum lacks of 1.
        self._slack = 1 - sweeps.greatest_row_sum

    @staticmethod
    def of(sweeps: Sweeps, eliminate: Eliminate) -> Solver | None:
        """None unless the series Σ Jᵏ converges. A positive y with y = 1 + J y proves that it does."""
        solver = Krylov(sweeps, eliminate)
        if solver._slack > tolerances.KRYLOV_ACCURACY:
            return solver
        solver._growing = ones = np.ones(sweeps.size)
        try:
            solver._look_for_growth(1)
            proof = solver._iterate(ones, False, tolerances.ROUGH_RESIDUAL)
        except _Decided as decided:
            return decided.solver
        solver._growing = None
        return solver if proof.min() > 0 else None

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self._decided.solver.kind if self._decided and self._decided.solver else "matrix-free"

    @property
    def is_iterative(self) -> bool:  # type: ignore[override]
        return self._decided is None

    def solve(self, b: Array, transposed: bool = False) -> Array:
        return self._solve(b, transposed, 0.0)

    def estimate(self, b: Array) -> Array:
        if self._slack > 0 and (bound := b.max() / self._slack) <= tolerances.ILL_CONDITIONED * b.min():
            return np.broadcast_to(bound, b.shape)
        return self._solve(b, False, tolerances.ROUGH_RESIDUAL)

    def _solve(self, b: Array, transposed: bool, share: float) -> Array:
        if not math.isfinite(b.sum()):
            return np.full_like(b, np.nan)
        if self._decided is None:
            try:
                return self._iterate(b, transposed, share)
            except _Decided as decided:
                self._decided = _Decided(decided.solver)  # without the traceback, which holds the vectors
        return np.full_like(b, np.nan) if self._decided.solver is None else self._decided.solver.solve(b, transposed)

    def _iterate(self, b: Array, transposed: bool, share: float) -> Array:
        """Until each residual is within rounding of its entry's terms, or within a `share` of b."""
        # The rounds share their vectors, since the system takes longer to provide a long one than a pass takes.
        sweeps, y, state = self._sweeps, np.zeros(len(b)), Vectors.with_room(len(b))
        state.residual[:] = b = np.require(b, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
        scale: Array | float = float(max(b.max(), -b.min())) or 1.0
        excess = 1 / (share or tolerances.KRYLOV_ACCURACY)
        for number in range(thresholds.KRYLOV_ROUNDS):
            y += self._round(state, scale, transposed, excess, number)
            product = sweeps.times(y, transposed, state.image)
            magnitudes = product if y.min() >= 0 else sweeps.times(np.abs(y), transposed, state.second_image)
            if vectors.judge(4 * len(b), state, b, y, product, magnitudes, share):
                return y
            scale, excess = state.units, float(state.found[0])
            if excess == math.inf:
                break
        raise _Decided(self._eliminate(math.inf))

    def _round(self, state: Vectors, scale: Array | float, transposed: bool, excess: float, number: int) -> Array:
        """A step that shrinks the residual, relative to `scale`, by somewhat more than `excess` if it can."""
        sweeps, goal, least = self._sweeps, max(tolerances.KRYLOV_ROUND_ACCURACY, 1 / (4 * excess)), 1.0
        np.divide(sweeps.prepare(state.residual, transposed), scale, out=state.residual)
        # The method can break down on one shadow vector, so later rounds try others.
        state.shadow[:] = state.residual if number < 2 else np.random.default_rng(number).normal(size=sweeps.size)
        for steps, left in enumerate(_bicgstab(partial(self._sweep, transposed), state, scale is state.units), 1):
            if (least := min(least, left)) <= goal or steps >= thresholds.KRYLOV_STEPS:
                break
            # The first steps of a round say little of its rate.
            is_rate_known = 2 * steps >= thresholds.FIRST_REVIEW or self._spent > thresholds.SWEEPS_TO_ORDER
            if is_rate_known and self._spent >= self._next_review:
                self._review(2 * steps * math.log(tolerances.KRYLOV_ACCURACY) / min(math.log(least), -1e-9))
        return sweeps.finish(np.multiply(state.x, scale, out=state.x), transposed)

    def _sweep(self, transposed: bool, z: Array) -> None:
        self._spent += 1
        self._sweeps.sweep(z, transposed)

    def _review(self, projected: float) -> None:
        """Eliminate if that costs no more than the sweeps that are `projected`, or that have been spent."""
        self._next_review *= 2
        if self._growing is not None:
            self._look_for_growth(self._spent // 2)
        expected = max(self._spent, min(projected, thresholds.MOST_PROJECTED_SWEEPS))
        if expected > max(thresholds.SWEEPS_TO_ORDER, thresholds.REVIEW_GROWTH * self._refused):
            self._refused = expected
            with suppress(TooCostly):
                raise _Decided(self._eliminate(expected * self._sweeps.entries * thresholds.OPERATIONS_PER_ENTRY))

    def _look_for_growth(self, steps: int) -> None:
        """Some steps of the power method. A non-negative v with G v ≥ v proves divergence (Collatz and Wielandt)."""
        assert self._growing is not None
        for _ in range(steps - 1):
            after = self._sweeps.at_least(self._growing) + self._growing  # the sum has no period
            self._growing = after / after.max()
        kept = self._growing
        for _ in range(min(steps, thresholds.PRUNING_STEPS)):
            shrinks = self._sweeps.at_least(kept) < (1 - tolerances.KRYLOV_ACCURACY) * kept
            if not shrinks.any():
                raise _Decided(None)
            if not (kept := np.where(shrinks, 0, kept)).any():
                return


def _bicgstab(sweep: Callable[[Array], None], state: Vectors, has_units: bool) -> Iterator[float]:
    """Van der Vorst's method for x = b + G x, until it breaks down. Gives each residual as a share of b, the first."""
    x, residual, direction, shadow, image, second_image, units, found = state
    x[:], direction[:], steps, size = 0, residual, 2 * len(x), max(residual.max(), -residual.min())
    np.multiply(residual, units if has_units else 1.0, out=image)
    alignment = np.einsum("k,k", shadow, residual)  # BLAS's threads would compete with torch's
    while alignment:
        sweep(image)
        vectors.subtract_sweep(steps, state, image, direction, shadow, has_units)
        if not math.isfinite(length := alignment / found[0]):
            return
        vectors.first_half(steps, state, length, has_units)
        sweep(second_image)
        vectors.subtract_sweep(steps, state, second_image, residual, residual, has_units)
        if not (second_length := found[0] / found[1]) or not math.isfinite(second_length):
            x += length * direction
            yield float(np.abs(residual).max() / size)
            return
        vectors.second_half(steps, state, length, second_length)
        before, (alignment, largest) = alignment, found
        yield float(largest / size)
        vectors.turn(steps, state, second_length, alignment / before * length / second_length, has_units)
