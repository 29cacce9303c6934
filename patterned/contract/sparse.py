"""Listed × dense in the real semiring, fused so that the gathered rows are never stored."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..pattern import Collapse, Gather, Indices
from ..semiring import RealSemiring, Semiring
from ..semiring.builtin import has_nan
from ..util import uncompiled
from ..util.transforms import in_func_transform, is_transformed, outside_transforms

_REAL = RealSemiring()
_BETA_FILTER = "ignore", re.compile("Sparse (CSR tensor support is in beta|invariant checks are)"), UserWarning, None, 0


class _Layout:
    """The cells (rows[k], columns[k]) of a matrix, compressed by row."""

    def __init__(self, rows: Indices, columns: Indices, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.shape = torch.from_numpy(rows), torch.from_numpy(columns), shape
        in_order = bool((rows[1:] >= rows[:-1]).all())
        self._order = None if in_order else torch.from_numpy(rows.argsort(kind="stable"))
        self._sorted_columns = self.columns if self._order is None else self.columns[self._order]
        counts = np.bincount(rows, minlength=shape[0])
        self._bounds = torch.from_numpy(np.append(0, counts.cumsum()))

    @cached_property
    def transposed(self) -> _Layout:
        return _Layout(self.columns.numpy(), self.rows.numpy(), (self.shape[1], self.shape[0]))

    def times(self, values: Tensor, dense: Tensor) -> Tensor:
        if self._order is not None:
            values = values.index_select(0, self._order)
        return embedding_bag(
            self._sorted_columns,
            dense.contiguous(),
            self._bounds[:-1],
            mode="sum",
            per_sample_weights=values.contiguous(),
        )

    def sampled(self, left: Tensor, right: Tensor) -> Tensor:
        """left · rightᵀ at the cells."""
        zeros = left.new_zeros(len(self.rows))
        with _beta_warning_ignored():
            cells = torch.sparse_csr_tensor(
                self._bounds, self._sorted_columns, zeros, self.shape, device="cpu", check_invariants=False
            )
        found = torch.sparse.sampled_addmm(cells, left, right.T, beta=0).values()
        return found if self._order is None else zeros.index_copy_(0, self._order, found)


@contextmanager
def _beta_warning_ignored() -> Iterator[None]:
    """`catch_warnings` and `filterwarnings` would make Python forget which warnings it has shown."""
    filters: Any = warnings.filters
    filters.insert(0, _BETA_FILTER)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(_BETA_FILTER)


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: _Layout, semiring: Semiring, values: Tensor, dense: Tensor) -> Tensor:
        ctx.layout, ctx.semiring = layout, semiring
        ctx.save_for_backward(values, dense)
        semiring.see_product(values, dense, result := layout.times(values.detach(), dense.detach()))
        return result

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (values, dense) = ctx.saved_tensors
        layout = ctx.layout
        (_, _, for_values, for_dense) = ctx.needs_input_grad
        grad = grads[0].contiguous()
        if not (torch.is_grad_enabled() or is_transformed(grad)):
            found = (
                layout.sampled(grad, dense) if for_values else None,
                layout.transposed.times(values.detach(), grad) if for_dense else None,
            )
            for other, gradient in zip((dense, values), found, strict=True):
                if gradient is not None:
                    ctx.semiring.see_product(grad, other, gradient)
            if not any(x is not None and has_nan(x) for x in found):
                return None, None, *found
        by_cell = grad[layout.rows]
        return (
            None,
            None,
            _REAL.mul(by_cell, dense[layout.columns]).sum(1),
            _REAL.scatter(_REAL.mul(by_cell, values[:, None]), layout.columns, len(dense)),
        )


class SparseProduct:
    """result[rows[k]] += values[k] · dense[index[k]], where each row of `dense` is a block."""

    def __init__(self, gathers: Sequence[Gather], listed_side: int, merge: Collapse) -> None:
        self._gathers, self._listed_side, self._merge = gathers, listed_side, merge
        self._layout: _Layout | None = None

    @staticmethod
    def fitting(gathers: Sequence[Gather], merged: list[int], merge: Collapse) -> SparseProduct | None:
        """The fused product, if one operand varies only along the merged axis, and it picks the other's rows."""
        for side in 0, 1:
            listed, dense = gathers[side], gathers[1 - side]
            if len(merged) == 1 and listed.axes == merged == dense.looked_up_axes and len(dense.axes) > 1:
                return SparseProduct(gathers, side, merge)
        return None

    def __call__(self, semiring: Semiring, *operands: Tensor) -> Tensor | None:
        """None if the general path must be taken."""
        side = self._listed_side
        if operands[0].device.type != "cpu" or operands[0].dtype not in (torch.float32, torch.float64):
            return None
        if is_transformed(*operands):
            return None
        if in_func_transform():  # which does not concern these operands
            with outside_transforms():
                return self(semiring, *operands)
        gather = self._gathers[1 - side]
        values, dense = self._gathers[side](operands[side]), gather.rows(operands[1 - side]).flatten(1)
        if self._layout is None:
            assert gather.index is not None
            with torch.inference_mode(False):  # the layout is kept, and must serve autograd later
                self._layout = _Layout(self._merge.rows, gather.index.numpy(), (self._merge.cells, len(dense)))
        result = _SparseMatmul.apply(self._layout, semiring, values, dense)
        return None if has_nan(result) else result
