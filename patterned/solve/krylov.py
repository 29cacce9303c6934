"""Solving by iteration, for as long as that promises to cost less than elimination."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from .. import thresholds, tolerances
from ..kernels import vectors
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
        sweeps, y, residual = self._sweeps, np.zeros_like(b), b
        scale: Array | float = float(np.abs(b).max()) or 1.0
        excess = 1 / (share or tolerances.KRYLOV_ACCURACY)
        for number in range(thresholds.KRYLOV_ROUNDS):
            y += self._round(residual, scale, transposed, excess, number)
            image = sweeps.times(y, transposed)
            residual = b + image - y
            sizes = np.abs(b) + np.abs(y) + (image if y.min() >= 0 else sweeps.times(np.abs(y), transposed))
            allowed = tolerances.KRYLOV_ACCURACY * sizes + share * np.abs(b)
            if (np.abs(residual) <= allowed + tolerances.KRYLOV_ACCURACY * tolerances.LEAST_NORMAL).all():
                return y
            if not math.isfinite(sizes.sum()):
                break
            scale = np.where(allowed > 0, allowed, allowed[allowed > 0].min(initial=1))
            excess = float(np.abs(residual / scale).max())
        raise _Decided(self._eliminate(math.inf))

    def _round(self, residual: Array, scale: Array | float, transposed: bool, excess: float, number: int) -> Array:
        """A step that shrinks the residual, relative to `scale`, by somewhat more than `excess` if it can."""
        sweeps, goal = self._sweeps, max(tolerances.KRYLOV_ROUND_ACCURACY, 1 / (4 * excess))
        b = sweeps.prepare(residual, transposed) / scale
        # The method can break down on one shadow vector, so later rounds try others.
        shadow = b if number < 2 else np.random.default_rng(number).normal(size=len(b))
        sweep, z, least = partial(self._sweep, np.empty_like(b), transposed), np.zeros_like(b), 1.0
        for steps, left in enumerate(_bicgstab(sweep, b, shadow, None if isinstance(scale, float) else scale, z), 1):
            if (least := min(least, left)) <= goal or steps >= thresholds.KRYLOV_STEPS:
                break
            # The first steps of a round say little of its rate.
            is_rate_known = 2 * steps >= thresholds.FIRST_REVIEW or self._spent > thresholds.SWEEPS_TO_ORDER
            if is_rate_known and self._spent >= self._next_review:
                self._review(2 * steps * math.log(tolerances.KRYLOV_ACCURACY) / min(math.log(least), -1e-9))
        return sweeps.finish(np.multiply(z, scale, out=z), transposed)

    def _sweep(self, room: Array, transposed: bool, z: Array) -> Array:
        self._spent += 1
        return self._sweeps.sweep(z, room, transposed)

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


def _bicgstab(
    sweep: Callable[[Array], Array], b: Array, shadow: Array, units: Array | None, x: Array
) -> Iterator[float]:
    """Van der Vorst's method for x = b + G x from 0, until it breaks down. Gives each residual as a share of b."""
    steps, has_units = 2 * len(b), units is not None
    image, second_image, argument = np.empty_like(b), np.empty_like(b), b.copy() if units is None else b * units
    state = vectors.Vectors(
        x, b.copy(), b.copy(), shadow, image, second_image, b if units is None else units, argument, np.empty(2)
    )
    size, alignment = max(b.max(), -b.min()), np.einsum("k,k", shadow, b)  # BLAS's threads would compete with torch's
    while alignment:
        vectors.subtract_sweep(steps, state, sweep(argument), False, has_units)
        if not math.isfinite(length := alignment / state.found[0]):
            return
        vectors.first_half(steps, state, length, has_units)
        vectors.subtract_sweep(steps, state, sweep(argument), True, has_units)
        if not (second_length := state.found[0] / state.found[1]) or not math.isfinite(second_length):
            x += length * state.direction
            yield float(np.abs(state.residual).max() / size)
            return
        vectors.second_half(steps, state, length, second_length)
        before, (alignment, largest) = alignment, state.found
        yield float(largest / size)
        vectors.turn(steps, state, second_length, alignment / before * length / second_length, has_units)
