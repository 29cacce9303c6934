"""Least squares from an exact Gram matrix.

Normal equations square the condition number, and a variance taken from sums cancels most of their
digits. Neither matters at 120 digits, and the matrices are only as large as the number of types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Context, Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np

from .. import tolerances
from .gram import Gram

_CONTEXT = Context(prec=120)

_decimal: Callable[[np.ndarray], Any] = np.frompyfunc(Decimal, 1, 1)


class Solution(NamedTuple):
    bias: np.ndarray
    std: np.ndarray
    rank: int
    #: The types whose biases could change together without changing any prediction.
    entangled: list[int]


@contextmanager
def _precisely(gram: Gram) -> Iterator[np.ndarray]:
    """The matrix in decimals, which depend on its value alone and not on its denominators."""
    with localcontext(_CONTEXT):
        sums, divided = _decimal(gram.numerators), gram.denominators != 1
        cells = np.nonzero(divided[:, None] | divided)
        sums[cells] /= _decimal(gram.denominators[cells[0]] * gram.denominators[cells[1]])
        yield sums


def fit_biases(gram: Gram, assigned: np.ndarray, rcond: float) -> Solution:
    """The least-norm fit for A = [X | Y | 1]. Rows of `assigned` that hold no NaN are fixed."""
    ntypes = len(assigned)
    fixed = ~np.isnan(assigned).any(1)
    seen = np.flatnonzero(gram.numerators.diagonal()[:ntypes] != 0)
    free, size = ~fixed[seen], len(seen)
    bias = np.where(fixed[:, None], assigned, 0)
    with _precisely(gram.select([*seen, *range(ntypes, len(gram))])) as sums:
        xx, xy, x1 = sums[:size, :size], sums[:size, size:-1], sums[:size, -1]
        yy, y1, frames = sums.diagonal()[size:-1], sums[size:-1, -1], sums[-1, -1]
        precise, rank, entangled = _decimal(bias[seen]), 0, np.zeros(0, bool)
        if free.any():
            unexplained = xy[free] - xx[np.ix_(free, ~free)] @ precise[~free]
            precise[free], rank, entangled = _least_norm(xx[np.ix_(free, free)], unexplained, rcond)
        squares = yy + (precise * (xx @ precise - 2 * xy)).sum(0)
        std = _std(squares, y1 - x1 @ precise, frames, yy)
        if free.any():
            fitted = precise[free]
            is_negligible = abs(fitted) <= tolerances.FIT_NEGLIGIBLE * abs(fitted).max(0)
            bias[seen[free]] = np.where(is_negligible, 0, fitted).astype(float)
    return Solution(bias, std, rank, seen[free][entangled].tolist())


def mean_and_std(gram: Gram) -> tuple[np.ndarray, np.ndarray]:
    """Of each column of Y, for A = [Y | 1]."""
    with _precisely(gram) as sums:
        squares, totals, count = sums.diagonal()[:-1], sums[:-1, -1], sums[-1, -1]
        return (totals / count).astype(float), _std(squares, totals, count, squares)


def triangular_factor(gram: Gram) -> np.ndarray:
    """A square, upper triangular R with RᵀR = gram, and a row of zeros for each dependent column."""
    factor = np.zeros((len(gram), len(gram)))
    with _precisely(gram) as sums:
        rows, pivots = _cholesky(sums, pivoting=False)
    factor[pivots] = rows.astype(float)
    return factor


def _std(squares: np.ndarray, totals: np.ndarray, count: Decimal, scale: np.ndarray) -> np.ndarray:
    spread = zip(squares - totals * totals / count, scale * tolerances.FIT_NEGLIGIBLE**2, strict=True)
    return np.array([float((x / count).sqrt()) if x > noise else 0.0 for x, noise in spread])


def _least_norm(xx: np.ndarray, xy: np.ndarray, rcond: float) -> tuple[np.ndarray, int, np.ndarray]:
    """The solution, the rank, and which unknowns are left undetermined."""
    size, magnitude = len(xx), xx.diagonal().max().adjusted()
    if abs(magnitude) > 100:  # Tiny fractional counts would underflow in float64.
        xx, xy = (x * Decimal(1).scaleb(-magnitude) for x in (xx, xy))
    rounded = xx.astype(float)
    eigenvalues = np.linalg.eigvalsh(rounded)
    if eigenvalues[0] > max(tolerances.FIT_WELL_CONDITIONED, 2 * rcond**2) * eigenvalues[-1]:
        return _refined(xx, rounded, xy), size, np.zeros(size, bool)

    rows, pivots = _cholesky(xx, pivoting=True)
    _, singular_values, directions = np.linalg.svd(rows.astype(float))
    rank = int((singular_values > rcond * singular_values[0]).sum())
    entangled = np.linalg.norm(directions[rank:], axis=0) > 1e-6
    if rank < len(pivots):  # The cut drops directions that the data does, just barely, determine.
        kept = _decimal(directions[:rank].T)
        image = rows @ kept
        return kept @ _solve(image.T @ image, kept.T @ xy), rank, entangled

    others = np.setdiff1d(range(size), pivots)
    solution, null = np.zeros(xy.shape, object), np.zeros((size, len(others)), object)
    solution[pivots] = _solve_factored(rows[:, pivots], xy[pivots])
    if len(others):
        null[pivots] = -_back_substitute(rows[:, pivots], rows[:, others])
        null[others, range(len(others))] = Decimal(1)
        solution = solution - null @ _solve(null.T @ null, null.T @ solution)
    return solution, rank, entangled


def _refined(xx: np.ndarray, rounded: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Solve in float64, and again for what the precise residual says is left."""
    solution, residual = _decimal(np.zeros(xy.shape)), xy
    for _ in range(tolerances.FIT_MOST_REFINEMENTS):
        unit = np.array([largest or Decimal(1) for largest in abs(residual).max(0)])
        step = _decimal(np.linalg.solve(rounded, (residual / unit).astype(float))) * unit
        solution = solution + step
        if (abs(step).max(0) <= tolerances.FIT_REFINED * abs(solution).max(0)).all():
            return solution
        residual = xy - xx @ solution
    return _solve(xx, xy)


def _cholesky(matrix: np.ndarray, pivoting: bool) -> tuple[np.ndarray, list[int]]:
    """Rows R with RᵀR = matrix, which may be singular, and the columns in which R is upper triangular."""
    rows = np.zeros(matrix.shape, object)
    pivots: list[int] = []
    remaining = matrix.diagonal().copy()
    floor = matrix.diagonal() * tolerances.FIT_VANISHED_PIVOT
    live = np.ones(len(matrix), bool)
    while len(candidates := np.flatnonzero(live & (remaining > floor))):
        pivot = int(candidates[remaining[candidates].argmax() if pivoting else 0])
        live[: 0 if pivoting else pivot] = False
        done, row = rows[: len(pivots)], rows[len(pivots)]
        row[live] = (matrix[pivot, live] - done[:, pivot] @ done[:, live]) / remaining[pivot].sqrt()
        remaining, live[pivot] = remaining - row * row, False
        pivots.append(pivot)
    return rows[: len(pivots)], pivots


def _back_substitute(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    solution = np.zeros(right.shape, object)
    for row in reversed(range(len(upper))):
        solution[row] = (right[row] - upper[row, row + 1 :] @ solution[row + 1 :]) / upper[row, row]
    return solution


def _solve_factored(upper: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _back_substitute(upper, _back_substitute(upper.T[::-1, ::-1], right[::-1])[::-1])


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    rows, pivots = _cholesky(matrix, pivoting=True)
    solution = np.zeros(right.shape, object)
    solution[pivots] = _solve_factored(rows[:, pivots], right[pivots])
    return solution
