"""Markov chains: linear systems whose rows, or whose columns, sum to at most 1.

A row that sums to 1 within rounding is taken to do so exactly. Elimination then needs no subtraction, and loses no
digits however rarely the chain ends.
"""

from __future__ import annotations

from typing import NamedTuple

from .. import tolerances
from ..kernels import wide_arrays
from ..kernels.matrices import find_leaks
from .critical import widest_band
from .matrix import Array, Matrix
from .options import Rounding
from .system import System


class Chain(NamedTuple):
    """A system's matrix, or that matrix `transposed`, with what the sum of each row lacks of 1."""

    matrix: Matrix
    leaks: Array
    transposed: bool


def as_chain(system: System, stored: Matrix, rounding: Rounding) -> Chain | None:
    """`stored` is the system's matrix. None if it is no chain, or is large and closed, which is quicker to prove."""
    zero, logs = float(system.semiring.zero), system.semiring.logarithmic
    matrix, band = stored.without(zero), tolerances.CRITICAL_ULPS * rounding.unit
    # An earlier cycle can magnify the rounding of a row, and only the general solver asks by how much.
    least_slack = band if system.has_given_weights else widest_band(band)
    is_whole = system.is_irreducible and matrix.sparsity is stored.sparsity and system.size > tolerances.SMALL_CHAIN
    nothing = wide_arrays.zeros(system.size) if wide_arrays.is_wide(stored.values) else system.zeros()
    for transposed in False, True:
        own = matrix.transposed() if transposed else matrix
        leaks = (nothing if transposed or system.ways_out is None else system.ways_out).copy()
        conserving = find_leaks(4 * len(own.values), own.by_rows(), band, least_slack, leaks, logs)
        if conserving > 0:
            is_closed = (wide_arrays.mantissas(leaks) == zero).all()
            return None if is_whole and is_closed else Chain(own, leaks, transposed)
        if conserving == 0 and not system.precise_residuals:  # with which Newton's method has given every digit
            return Chain(own, leaks, transposed)
    return None
