"""Solving (I − J) y = b for a non-negative matrix J.

I − J is then an M-matrix, so elimination need not pivot. The series Σ Jᵏ converges exactly when every pivot is
positive, and only the diagonal sees a subtraction, so each entry of y is accurate however the rows are
scaled.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import thresholds, tolerances
from ..limits import check_memory
from ..pattern import Indices

Array = NDArray[Any]


class Solver(Protocol):
    @property
    def kind(self) -> str: ...

    def solve(self, b: Array, transposed: bool = False) -> Array: ...


class Sparsity:
    """The cells of a square matrix's entries. A cell may have several."""

    def __init__(self, size: int, rows: Indices, columns: Indices) -> None:
        self.size, self.rows, self.columns = size, rows, columns
        self.is_dense = size <= thresholds.DENSE_UNKNOWNS or len(rows) >= thresholds.DENSE_SHARE * size**2

    @cached_property
    def places(self) -> Indices | None:
        """Each entry's place in the flattened matrix, or None if the entries are that matrix."""
        places = self.rows * self.size + self.columns
        return None if len(places) == self.size**2 and (places[1:] > places[:-1]).all() else places


class Matrix(NamedTuple):
    sparsity: Sparsity
    values: Array

    def times(self, vector: Array) -> Array:
        """J·v, in the precision of the values."""
        result = np.zeros(self.sparsity.size, self.values.dtype)
        np.add.at(result, self.sparsity.rows, self.values * vector[self.sparsity.columns])
        return result

    def multiplier(self) -> Callable[[Array, bool], Array]:
        """(v, transposed) ↦ J·v or its transpose, for many products with one matrix."""
        from scipy.sparse import csr_array

        compressed = csr_array((self.values, (self.sparsity.rows, self.sparsity.columns)), (self.sparsity.size,) * 2)
        return lambda vector, transposed: (compressed.T if transposed else compressed) @ vector

    def factor(self, shift: float = 0.0) -> Solver | None:
        """A solver for (1 + shift) I − J, or None if the spectral radius of J reaches 1 + shift."""
        sparsity, values = self.sparsity, self.values.astype(np.float64, copy=False)
        if not math.isfinite(values.sum()):
            return None
        if not sparsity.is_dense:
            return _SparseLU.of(sparsity, values, shift)
        size = sparsity.size
        check_memory(32 * size**2, f"a dense Jacobian of {size:,} unknowns")
        flat = values if sparsity.places is None else np.bincount(sparsity.places, values, size**2)
        flat = np.negative(flat, dtype=np.float64)
        flat[:: size + 1] += 1 + shift
        if size <= thresholds.INVERTED_UNKNOWNS:
            return _Inverse.of(flat.reshape(size, size))
        # LAPACK reads the transpose without a copy, and does not pivot there if the rows sum to at most 1.
        packed = _eliminate(torch.from_numpy(flat.reshape(size, size).T))
        return None if packed is None else _DenseLU(packed)


class _Inverse(NamedTuple):
    """Gauss-Jordan elimination in Python, for a few unknowns."""

    matrix: Array
    kind: str = "dense"

    @staticmethod
    def of(matrix: Array) -> _Inverse | None:
        rows = matrix.tolist()
        for k, row in enumerate(rows):
            pivot, row[k] = row[k], 1.0
            if not pivot > 0:
                return None
            row[:] = [entry / pivot for entry in row]
            for other in rows:
                if other is not row and (weight := other[k]):
                    other[k] = 0.0
                    other[:] = [entry - weight * above for entry, above in zip(other, row, strict=True)]
        return _Inverse(np.array(rows))

    def solve(self, b: Array, transposed: bool = False) -> Array:
        return (self.matrix.T if transposed else self.matrix).dot(b)


class _DenseLU:
    kind = "dense"

    def __init__(self, packed: Tensor) -> None:
        self._packed, self._pivots = packed, torch.from_numpy(np.arange(1, len(packed) + 1, dtype=np.int32))

    def solve(self, b: Array, transposed: bool = False) -> Array:
        columns = torch.from_numpy(b.reshape(len(b), -1))
        solved = torch.linalg.lu_solve(self._packed, self._pivots, columns, adjoint=not transposed)
        return solved.numpy().reshape(b.shape)


def _eliminate(matrix: Tensor) -> Tensor | None:
    """L and U in one matrix, or None at the first pivot that is not positive."""
    size = len(matrix)
    packed, pivots, _ = torch.linalg.lu_factor_ex(matrix)
    if int(pivots.numpy().sum()) == size * (size + 1) // 2:  # no row was moved
        return packed if packed.numpy().diagonal().min() > 0 else None
    packed = matrix.clone()
    if size <= thresholds.UNBLOCKED_UNKNOWNS:
        array = packed.numpy()
        for k in range(size):
            if not array[k, k] > 0:
                return None
            below = array[k + 1 :, k]
            below /= array[k, k]
            array[k + 1 :, k + 1 :] -= below[:, None] * array[k, k + 1 :]
        return packed
    top, bottom = slice(size // 2), slice(size // 2, None)
    if (first := _eliminate(matrix[top, top])) is None:
        return None
    packed[top, top] = first
    packed[top, bottom] = torch.linalg.solve_triangular(first, matrix[top, bottom], upper=False, unitriangular=True)
    packed[bottom, top] = torch.linalg.solve_triangular(first, matrix[bottom, top], upper=True, left=False)
    if (second := _eliminate(matrix[bottom, bottom] - packed[bottom, top] @ packed[top, bottom])) is None:
        return None
    packed[bottom, bottom] = second
    return packed


class _SparseLU(NamedTuple):
    run: Callable[[Array, str], Array]
    kind: str = "sparse"

    @staticmethod
    def of(sparsity: Sparsity, values: Array, shift: float) -> _SparseLU | None:
        from scipy.sparse import csc_array, eye_array
        from scipy.sparse.linalg import splu

        size = sparsity.size
        matrix = (1 + shift) * eye_array(size, format="csc") - csc_array(
            (values, (sparsity.rows, sparsity.columns)), (size, size)
        )
        try:
            lu = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        except RuntimeError:  # a pivot of exactly 0
            return None
        return _SparseLU(lu.solve) if (lu.perm_r == lu.perm_c).all() and lu.U.diagonal().min() > 0 else None

    def solve(self, b: Array, transposed: bool = False) -> Array:
        return self.run(b, "T" if transposed else "N")


class Repeated(NamedTuple):
    """One factorisation that serves each column of `numbers`."""

    solver: Solver
    numbers: Indices

    @property
    def kind(self) -> str:
        return self.solver.kind

    def solve(self, b: Array, transposed: bool = False) -> Array:
        result = np.empty_like(b)
        result[self.numbers] = self.solver.solve(b[self.numbers], transposed)
        return result


class Krylov:
    """GMRES, which needs only products with J. Where it cannot prove its answer, elimination takes over."""

    def __init__(self, times: Callable[[Array, bool], Array], eliminate: Callable[[], Solver | None]) -> None:
        self._times, self._eliminate, self.kind = times, eliminate, "matrix-free"

    @staticmethod
    def of(size: int, times: Callable[[Array, bool], Array], eliminate: Callable[[], Solver | None]) -> Solver | None:
        solver = Krylov(times, eliminate)
        # A positive y with y = 1 + J·y proves that the series converges.
        proof = solver._iterate(np.ones(size), False, accuracy=tolerances.KRYLOV_PROOF_ACCURACY)
        proved = proof is not None and proof.min() > 0 and (times(proof, False) < proof - 0.5).all()
        return solver if proved else eliminate()

    @cached_property
    def _fallback(self) -> Solver | None:
        return self._eliminate()

    def solve(self, b: Array, transposed: bool = False) -> Array:
        y = None if "_fallback" in vars(self) else self._iterate(b, transposed, tolerances.KRYLOV_ACCURACY)
        if y is not None:
            return y
        return np.full_like(b, np.nan) if self._fallback is None else self._fallback.solve(b, transposed)

    def _iterate(self, b: Array, transposed: bool, accuracy: float) -> Array | None:
        from scipy.sparse.linalg import LinearOperator, gmres

        y, residual = np.zeros_like(b), b
        scale = np.full_like(b, np.abs(b).max() or 1)
        for _ in range(thresholds.KRYLOV_ROUNDS):
            # Each round works relative to the sizes found so far, so that small entries come out right too.
            operator = LinearOperator(
                (len(b), len(b)), lambda v, s=scale: v - self._times(v * s, transposed) / s, dtype=b.dtype
            )
            rtol = max(accuracy, tolerances.KRYLOV_ROUND_ACCURACY)
            step, _ = gmres(operator, residual / scale, rtol=rtol, restart=thresholds.KRYLOV_STEPS, maxiter=1)
            y = y + step * scale
            before, residual = np.abs(residual / scale).max(), b + self._times(y, transposed) - y
            sizes = np.abs(b) + np.abs(y) + self._times(np.abs(y), transposed)
            if (np.abs(residual) <= accuracy * sizes).all():
                return y
            if not np.abs(residual / scale).max() < before / thresholds.KRYLOV_LEAST_GAIN:
                return None
            scale = np.where(sizes > 0, sizes, sizes[sizes > 0].min())
        return None
