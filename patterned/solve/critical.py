"""How far an irreducible system is from the edge of divergence.

The margin m is such that F / (1 + m) is exactly critical: positive if F diverges, negative if it does not.
The band is the size of margin that is put down to rounding.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import tolerances
from ..tolerances import EPSILON
from .equations import Equations
from .linear import factor
from .matrix import Array, Matrix, Solver
from .options import Rounding


class Margin(NamedTuple):
    """A margin, and where they were found, the double root and the left Perron vector."""

    size: float
    root: Array | None = None
    left: Array | None = None


def critical_band(equations: Equations, rounding: Rounding, shares: Array | None = None) -> float:
    """The band that rounding in this system alone explains. `shares` says which equations matter."""
    magnitude = equations.weight_magnitude(shares) if equations.system.linear else equations.magnitude(shares)
    return tolerances.CRITICAL_ULPS * max(rounding.unit, EPSILON * magnitude)


def widest_band(band: float) -> float:
    """How wide the band can become where earlier loops magnify the weights' rounding errors."""
    return max(tolerances.WIDEST_BAND, tolerances.MOST_WIDENING * band)


def is_linear(equations: Equations) -> bool:
    """Whether the Jacobian is constant; stored zeros can make it so where the structure does not.

    Its entries are polynomials with non-negative coefficients, so any that is not constant differs between two
    points that are far apart.
    """
    if equations.system.linear:
        return True
    ones = np.ones(equations.system.size)
    near = equations.jacobian(equations.at(ones))
    far = equations.jacobian(equations.at(tolerances.FAR_POINT * ones))
    return np.array_equal(near.values, far.values)


def linear_margin(equations: Equations, band: float) -> Margin:
    """The spectral radius of the Jacobian less 1, or ∞ if that is far above the band."""
    ones = np.ones(equations.system.size)
    point = equations.at(ones)
    if not math.isfinite(equations.residual(point, ones).sum()):
        return Margin(math.inf)
    jacobian = equations.jacobian(point, precise=True)
    sums = jacobian.times(ones)  # the spectral radius lies between the least and the greatest
    if sums.min() - 1 > widest_band(band) or np.abs(sums - 1).max() <= band:
        return Margin(float(sums.min() - 1))
    solver = factor(jacobian, max(tolerances.LEAST_SHIFT, tolerances.SHIFT_IN_BANDS * band))
    if solver is None:
        return Margin(math.inf)
    left, right = _perron_vectors(solver, ones)
    return Margin(-_gap(jacobian, left, right), None, left)


def turning_point(equations: Equations, x: Array, band: float) -> Margin:
    """From a point near a double root: that root of F / (1 + m), and the margin m.

    Newton's method finds only half the digits of a double root. Adding the condition that the spectral
    radius is 1 + m makes the root simple. Each step moves along the right Perron vector to meet that condition,
    and sideways to cancel the rest of the residual.
    """
    shifts = tolerances.LEAST_SHIFT * tolerances.SHIFT_GROWTH ** np.arange(tolerances.MOST_SHIFTS)
    previous = margin = math.inf
    for _ in range(tolerances.MOST_EDGE_STEPS):
        point = equations.at(x)
        residual, jacobian = equations.residual(point, x), equations.jacobian(point, precise=True)
        if (solver := next(filter(None, (factor(jacobian, shift) for shift in shifts)), None)) is None:
            return Margin(math.inf)
        left, right = _perron_vectors(solver, x)
        margin, gap = float(left @ residual / (left @ x)), _gap(jacobian, left, right)
        further = _gap_at(equations, x + tolerances.CURVATURE_STEP * right, left, right)
        curvature = (gap - further) / tolerances.CURVATURE_STEP
        if not curvature > 0:
            return Margin(math.copysign(math.inf, -gap))
        at_turn = margin - gap**2 / (2 * curvature * float(left @ x))
        if abs(at_turn) > widest_band(band) + abs(margin) / 2:
            return Margin(at_turn)
        sideways = solver.solve(residual - margin * x)
        sideways -= right * (left @ sideways)
        step = sideways + right * (_gap_at(equations, x + sideways, left, right) + margin) / curvature
        change = float(np.abs(step / x).max())
        if not (x + step).min() > 0:
            return Margin(at_turn)
        if change >= previous:
            break
        x, previous = x + step, change
        if change <= EPSILON:
            break
    return Margin(margin, x, left)


def _perron_vectors(solver: Solver, scale: Array) -> tuple[Array, Array]:
    """The leading eigenvectors by inverse iteration; right is at most `scale`, and left · right is 1."""
    left, right = 1 / scale, scale
    for _ in range(tolerances.MOST_EDGE_STEPS):
        before = left * right
        right = solver.solve(right)
        right = right / (right / scale).max()
        left = solver.solve(left, transposed=True)
        left = left / (left @ right)
        if np.abs(left * right - before).sum() < tolerances.SETTLED_EIGENVECTOR:
            break
    return left, right


def _gap(jacobian: Matrix, left: Array, right: Array) -> float:
    """1 less the spectral radius. Errors in the two vectors enter only as their product."""
    precise = Matrix(jacobian.sparsity, jacobian.values.astype(np.longdouble, copy=False))
    return float(left @ (right - precise.times(right)))


def _gap_at(equations: Equations, x: Array, left: Array, right: Array) -> float:
    return _gap(equations.jacobian(equations.at(x), precise=True), left, right)
