"""Products of dense blocks: all those of one kind and level are one batched matrix product."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from torch import Tensor

from ..contract import DenseProduct
from .memory import Cell, CellStage, Memory, Rows
from .stage import Cost, Run

# What the Python objects of one batch take, besides its slots.
_BATCH_BYTES = 2500


class _Memo(NamedTuple):
    #: This batch's part of the outs, where others add to them too.
    part: Tensor | None
    product: Any


@dataclass(frozen=True)
class BlockProducts(CellStage):
    """out[o] ⊕= Σ over t of left[o, t] ⊗ right[o, t], each ⊗ being the same einsum of two blocks."""

    out: Rows
    operands: tuple[Rows, Rows]
    #: The shape in which each of the three is read from its bank.
    out_shape: tuple[int, ...]
    operand_shapes: tuple[tuple[int, ...], tuple[int, ...]]
    product: DenseProduct
    #: How to permute the product's axes into those of the outs, or None if they agree.
    permutation: list[int] | None
    #: Whether scales vary along the summed letters, as they do when the terms are different cells.
    uneven: bool
    #: Whether nothing has written to the outs before, and whether nothing else ever does.
    is_first: bool
    is_alone: bool

    def __str__(self) -> str:
        return f"blocks: {self.out_shape} from {self.operand_shapes[0]} and {self.operand_shapes[1]}"

    @property
    def cost(self) -> Cost:
        operations, rows = self.product.operations, [len(x.slots) for x in (self.out, *self.operands)]
        copied = sum(prod(shape) for shape in self.operand_shapes if shape[0] > 1)
        return Cost(
            operations=operations,
            elements=2 * copied + prod(self.out_shape),
            nbytes=_BATCH_BYTES + 8 * sum(rows),
            products=max(rows),
            block_calls=1,
            longest_sum=operations // prod(self.out_shape),
        )

    def reads(self) -> set[Cell]:
        return self.operands[0].cells() | self.operands[1].cells()

    def writes(self) -> set[Cell]:
        return self.out.cells()

    def forward(self, values: Memory, run: Run) -> _Memo:
        semiring = run.multiplying
        left, right = map(values.read, self.operands)
        result, memo = self.product.forward(left, right, semiring, self.uneven)
        part = self._as_rows(result)
        values.write(self.out, part if self.is_first else semiring.add(values.read(self.out), part))
        return _Memo(None if self.is_alone else part, memo)

    def skip(self, values: Memory, run: Run) -> None:
        """`forward`, with every product taken as zero."""
        if self.is_first:
            values.write(self.out, values.bank(self.out.bank).new_full(self.out_shape, run.semiring.zero))

    def backward(self, values: Memory, gradients: Memory, run: Run, memo: _Memo) -> None:
        semiring = run.multiplying
        grad = total_grad = gradients.read(self.out)
        if memo.part is not None:
            grad = semiring.part_gradient(memo.part, values.read(self.out), total_grad)
            if semiring.selective:  # a term that ties with this one must not get the gradient again
                gradients.write(self.out, total_grad.masked_fill(grad != 0, 0))
        if self.permutation is not None:
            axes = range(len(self.permutation))
            grad = grad.view([self.product.shape[x] for x in self.permutation]).permute(
                [*map(self.permutation.index, axes)]
            )
        needs = [rows.bank not in gradients.unwanted for rows in self.operands]
        found = self.product.backward(memo.product, grad, needs, semiring)
        for rows, shape, operand_grad in zip(self.operands, self.operand_shapes, found, strict=True):
            if operand_grad is not None:
                gradients.add(rows, operand_grad.reshape(*shape), disposable=operand_grad.numel() > grad.numel())

    def trace(self, values: Memory, run: Run, memo: Any) -> None:
        # Banks are written in place later, so autograd must be given copies.
        left, right = (values.read(rows).clone() for rows in self.operands)
        part = self._as_rows(self.product(left, right, run.semiring))
        values.write(self.out, part if self.is_first else run.semiring.add(values.read(self.out).clone(), part))

    def _as_rows(self, result: Tensor) -> Tensor:
        if self.permutation is not None:
            result = result.reshape(self.product.shape).permute(self.permutation)
        return result.reshape(*self.out_shape)
