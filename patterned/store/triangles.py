"""Symmetric matrices as their lower triangles, row by row."""

from __future__ import annotations

import numpy as np
import torch

from ..errors import PatternedError
from ..pattern import Pattern, listed
from ..tensor import PatternedTensor
from ..util import remembered


def is_symmetric(matrix: np.ndarray) -> bool:
    """Whether the two triangles have the same bits: 0.0 is not -0.0, and a NaN equals only its like."""
    return matrix.tobytes() == matrix.T.tobytes()


def symmetrized(matrix: np.ndarray) -> np.ndarray:
    """The mean of a real floating-point matrix and its transpose. Other matrices are left alone."""
    if matrix.dtype.kind != "f" or is_symmetric(matrix):
        return matrix
    with np.errstate(all="ignore"):
        mean = np.where(matrix == matrix.T, matrix, matrix / 2 + matrix.T / 2)
    return unpack(pack_triangle(mean), len(matrix))


def pack_triangle(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.tri(len(matrix), dtype=bool)]


def unpack(packed: np.ndarray, n: int) -> np.ndarray:
    matrix, lower = np.empty((n, n), packed.dtype), np.tri(n, dtype=bool)
    matrix[lower] = matrix.T[lower] = packed
    return matrix


def lower_triangle(packed: np.ndarray, n: int) -> PatternedTensor:
    pattern = _triangle(n)
    return PatternedTensor.of(torch.from_numpy(packed).reshape(pattern.physical_shape), pattern)


def inflate(triangle: PatternedTensor) -> torch.Tensor:
    """The dense symmetric matrix with this lower triangle.

    Entries are copied and never added, so the result is exactly symmetric. Gradients flow back.
    """
    if len(triangle.shape) != 2 or triangle.shape[0] != triangle.shape[1]:
        raise PatternedError(f"inflate needs a square matrix, not shape {tuple(triangle.shape)}")
    dense = triangle.to_dense()
    return torch.where(torch.ones_like(dense, dtype=torch.bool).tril(), dense, dense.T)


@remembered
def _triangle(n: int) -> Pattern:
    return listed((n, n), (0, 1), np.tril_indices(n))
