"""How far an irreducible system is from the edge of divergence.

The margin m is such that F / (1 + m) is exactly critical: positive if F diverges, negative if it does not.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..engine.memory import Array
from .equations import Equations
from .linear import Matrix, Solver
from .options import EPSILON

_LEAST_SHIFT = 1e-11
_PROBE = 1e-4
_MOST_STEPS = 40


def widest_band(band: float) -> float:
    """How wide the critical band can become where earlier loops magnify the weights' rounding errors."""
    return max(1e-9, 16 * band)


def is_linear(equations: Equations) -> bool:
    """Whether the Jacobian is constant; stored zeros can make it so where the structure does not."""
    if equations.system.linear:
        return True
    found = []
    for value in 1.0, 1e30:
        equations.residual(np.full(equations.system.size, value))
        found.append(equations.jacobian().values)
    return np.array_equal(found[0], found[1])


class Edge(NamedTuple):
    """A margin, and where they were found, the double root and the left Perron vector."""

    margin: float
    point: Array | None = None
    left: Array | None = None


def linear_margin(equations: Equations, band: float) -> Edge:
    """The spectral radius of the Jacobian less 1, or ∞ if that is far above the band."""
    if not math.isfinite(equations.residual(np.ones(equations.system.size)).sum()):
        return Edge(math.inf)
    jacobian = equations.jacobian(wide=True)
    solver = jacobian.factor(max(_LEAST_SHIFT, 64 * band))
    if solver is None:
        return Edge(math.inf)
    left, right = _perron_vectors(solver, np.ones(equations.system.size))
    return Edge(-_gap(jacobian, left, right), None, left)


def turning_point(equations: Equations, x: Array, band: float) -> Edge:
    """From a point near a double root: that root of F / (1 + m), and the margin m.

    Newton's method finds only half the digits of a double root. Adding the condition that the spectral
    radius is 1 + m makes the root simple.
    """
    previous = margin = math.inf
    for _ in range(_MOST_STEPS):
        residual = equations.residual(x)
        jacobian = equations.jacobian(wide=True)
        shifts = _LEAST_SHIFT * 30.0 ** np.arange(8)
        if (solver := next(filter(None, map(jacobian.factor, shifts)), None)) is None:
            return Edge(math.inf)
        left, right = _perron_vectors(solver, x)
        margin, gap = float(left @ residual / (left @ x)), _gap(jacobian, left, right)
        curvature = (gap - _gap_at(equations, x + _PROBE * right, left, right)) / _PROBE
        if not curvature > 0:
            return Edge(math.copysign(math.inf, -gap))
        at_turn = margin - gap**2 / (2 * curvature * float(left @ x))
        if abs(at_turn) > widest_band(band) + abs(margin) / 2:
            return Edge(at_turn)
        sideways = solver.solve(residual - margin * x)
        sideways -= right * (left @ sideways)
        step = sideways + right * (_gap_at(equations, x + sideways, left, right) + margin) / curvature
        change = float(np.abs(step / x).max())
        if not (x + step).min() > 0:
            return Edge(at_turn)
        if change >= previous:
            break
        x, previous = x + step, change
        if change <= EPSILON:
            break
    return Edge(margin, x, left)


def _perron_vectors(solver: Solver, scale: Array) -> tuple[Array, Array]:
    """The leading eigenvectors by inverse iteration; right is at most `scale`, and left · right is 1."""
    left, right = 1 / scale, scale
    for _ in range(_MOST_STEPS):
        before = left * right
        right = solver.solve(right)
        right = right / (right / scale).max()
        left = solver.solve(left, transposed=True)
        left = left / (left @ right)
        if np.abs(left * right - before).sum() < 1e-13:
            break
    return left, right


def _gap(jacobian: Matrix, left: Array, right: Array) -> float:
    """1 less the spectral radius. Errors in the two vectors enter only as their product."""
    return float(left @ (right - jacobian.times(right)))


def _gap_at(equations: Equations, x: Array, left: Array, right: Array) -> float:
    equations.residual(x)
    return _gap(equations.jacobian(wide=True), left, right)
