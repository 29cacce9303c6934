"""A lower bound on a solution in the log semiring that is near enough to give each unknown its unit."""

from __future__ import annotations

import numpy as np

from .. import thresholds, tolerances
from ..kernels.graphs import breadth_first, strong_components
from ..kernels.matrices import raise_logs
from .equations import Equations
from .matrix import Array
from .system import System


def from_below(system: System) -> tuple[Equations, Array]:
    """A lower bound on the solution from which to start, in coordinates that suit it."""
    if system.semiring.logarithmic:
        return Equations.around(system, _rough_logs(system))
    # From zero, Newton's first step would mostly just find the constant term, at the cost of a Jacobian.
    return Equations(system), system.zeros() if system.linear else system.constant_term()


def _rough_logs(system: System) -> Array:
    """Iterate until each logarithm has about the right size, or some are seen to run away."""
    stored = system.zeros()
    for step in range(1, system.size + 1):
        before, stored = stored, np.maximum(stored, system.apply(stored))
        if not (stored > before + 1).any():
            break
        if ((before > -np.inf) == (stored > -np.inf)).all():
            worth_checking = step >= thresholds.DIVERGENCE_CHECK_STEPS and step.bit_count() == 1
            if stored.max() > tolerances.RUNAWAY_LOG or (worth_checking and _diverges(system, before, stored)):
                break
        has_cheap_jacobian = system.size <= thresholds.KRYLOV_UNKNOWNS or not system.matrix_free
        if has_cheap_jacobian and step % thresholds.STEPS_PER_SPREAD == 0:
            stored, is_divergent = _spread(system, stored)
            if is_divergent:
                break
    return stored


def _spread(system: System, stored: Array) -> tuple[Array, bool]:
    """Sweep outwards from the constant terms, and then depth first. Each covers paths, where a step takes one edge.

    Also says whether the gains of one sweep were all at least those of the last, which proves divergence.
    """
    jacobian = system.at(stored).jacobian().without(-np.inf)
    rows, constant, gains = jacobian.by_rows(), system.constant_term(), np.full(system.size, np.inf)
    outwards = breadth_first(jacobian.transposed().sparsity.graph, np.flatnonzero(constant > -np.inf))
    order = np.concatenate([outwards, strong_components(jacobian.sparsity.graph, outwards).members])
    for _ in range(thresholds.LINEAR_SWEEPS_PER_SPREAD if system.linear else thresholds.SWEEPS_PER_SPREAD):
        before, stored = stored, stored.copy()
        # A nonlinear term stands in the Jacobian once for each unknown, so its entries must not be added up.
        raise_logs(4 * len(rows.columns), rows, order, constant, stored, system.linear)
        if not (stored > before + 1).any():
            break
        last_gains, gains = gains, np.where(stored > before, stored + np.log(-np.expm1(before - stored)), -np.inf)
        if system.linear and (gains >= last_gains).all():
            return stored, True
    return stored, False


def _diverges(system: System, before: Array, after: Array) -> bool:
    """Whether some of a step's gains, passed through the Jacobian, return at least themselves."""
    equations, x = Equations.around(system, after)
    gains = np.nan_to_num(x - equations.decode(before))
    jacobian = equations.jacobian(system.at(before))
    for _ in range(thresholds.DIVERGENCE_CHECK_STEPS):
        if not (lost := (gains > 0) & ~(jacobian.times(gains) >= gains)).any():
            return bool(gains.any())
        gains[lost] = 0
    return False
