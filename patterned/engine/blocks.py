"""Products of dense blocks: all those of one kind and level become one batched matrix product."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from torch import Tensor

from ..contract import DenseProduct
from ..lower.circuit import Signature
from ..pattern import Indices
from ..semiring import BuiltinSemiring, Semiring
from ..util import remembered
from .memory import Memory, Rows
from .scalars import run_starts

Shapes = Sequence[tuple[int, ...]]

_OUT, _TERM = -1, -2
# A block shared by many products gets a call of its own, if that saves copying this many elements.
_WORTH_SHARING = 2**15

_dense_product: Any = remembered(lambda left, right, kept, sizes: DenseProduct(left, right, kept, dict(sizes)))


class BlockProducts:
    """out[o] ⊕= Σ over t of left[o, t] ⊗ right[o, t], each ⊗ being the einsum of one signature."""

    def __init__(self, signature: Signature, shapes: Shapes, slots: Indices, first: bool) -> None:
        """`slots` has shape (outs, terms, 3). `first` says that nothing has written to the outs yet."""
        out_bank, *banks = signature.banks
        self.out, self._first = Rows(out_bank, slots[:, 0, 0].copy()), first
        #: Whether nothing else writes to the outs.
        self.alone = False
        sizes = {_OUT: slots.shape[0], _TERM: slots.shape[1]}
        self.operands: list[Rows] = []
        self._shapes, letters = [], []
        covered = np.zeros(2, bool)
        for side, bank, own in zip((1, 2), banks, signature[1:3], strict=True):
            cells = slots[:, :, side]
            varies = np.array([(cells != cells[:1]).any(), (cells != cells[:, :1]).any()])
            if side == 2:  # a product that is listed twice counts twice
                varies |= ~covered & (np.array(cells.shape) > 1)
            covered |= varies
            cells = cells[: None if varies[0] else 1, : None if varies[1] else 1]
            sizes.update(zip(own, shapes[bank][1:], strict=True))
            letters.append((*(x for x, needed in zip((_OUT, _TERM), varies, strict=True) if needed), *own))
            self.operands.append(Rows(bank, cells.flatten()))
            self._shapes.append((cells.size, *shapes[bank][1:]))
        self._uneven = all(_TERM in own for own in letters) and bool(signature.left and signature.right)
        kept = (_OUT, *signature.out) if len(slots) > 1 else signature.out
        self._product = _dense_product(*letters, kept, tuple(sizes.items()))
        if self._product.letters != kept:
            swapped = _dense_product(*letters[::-1], kept, tuple(sizes.items()))
            if swapped.letters[-1:] == kept[-1:] != self._product.letters[-1:] or swapped.letters == kept:
                self._product, self.operands, self._shapes = swapped, self.operands[::-1], self._shapes[::-1]
        order = [self._product.letters.index(letter) for letter in kept]
        self._order = None if order == sorted(order) else order
        self._inverse = [kept.index(letter) for letter in self._product.letters]
        self._kept_shape, self._out_shape = [sizes[x] for x in kept], (len(slots), *shapes[out_bank][1:])
        self.operations = self._product.operations
        self.longest_sum = self.operations // prod(self._out_shape)
        self.workspace = 2 * sum(prod(stored) for stored in self._shapes if stored[0] > 1) + prod(self._out_shape)

    def forward(self, memory: Memory, semiring: BuiltinSemiring) -> Any:
        left, right = map(memory.read, self.operands)
        result, memo = self._product.forward(left, right, semiring, self._uneven)
        result = self._as_rows(result)
        memory.write(self.out, result if self._first else semiring.add(memory.read(self.out), result))
        return None if self.alone else result, memo

    def skip(self, memory: Memory, semiring: BuiltinSemiring) -> None:
        """`forward`, with every product taken as zero."""
        if self._first:
            memory.write(self.out, memory.bank(self.out.bank).new_full(self._out_shape, semiring.zero))

    def backward(self, memory: Memory, gradients: Memory, semiring: BuiltinSemiring, memo: Any) -> None:
        result, product_memo = memo
        grad = total_grad = gradients.read(self.out)
        if result is not None:
            grad = semiring.part_gradient(result, memory.read(self.out), total_grad)
            if semiring.selective:  # a term that ties with this one must not get the gradient again
                gradients.write(self.out, total_grad.masked_fill(grad != 0, 0))
        if self._order is not None:
            grad = grad.view(self._kept_shape).permute(self._inverse)
        needs = [rows.bank not in memory.unwanted for rows in self.operands]
        found = self._product.backward(product_memo, grad, needs, semiring)
        for rows, stored, operand_grad in zip(self.operands, self._shapes, found, strict=True):
            if operand_grad is not None:
                gradients.add(rows, operand_grad.reshape(*stored), disposable=operand_grad.numel() > grad.numel())

    def replay(self, memory: Memory, semiring: Semiring) -> None:
        """`forward` under autograd."""
        left, right = (memory.read(rows).clone() for rows in self.operands)
        result = self._as_rows(self._product(left, right, semiring))
        memory.write(self.out, result if self._first else semiring.add(memory.read(self.out).clone(), result))

    def _as_rows(self, result: Tensor) -> Tensor:
        if self._order is not None:
            result = result.reshape(self._product.shape).permute(self._order)
        return result.reshape(*self._out_shape)


def batch_products(
    products: Sequence[tuple[Signature, Indices]], shapes: Shapes, written: Indices
) -> list[BlockProducts]:
    """The calls for one level. Rows are (out, left, right) slots; `written` are scalars already begun."""
    writers: dict[int, dict[int, int]] = {0: dict.fromkeys(written.tolist(), 1)}
    batches = []
    for signature, rows in products:
        counts = writers.setdefault(signature.banks[0], {})
        for group in _by_shared_block(signature, rows, shapes):
            group = group[np.lexsort(group.T[::-1])]
            starts = run_starts(group[:, 0])
            outs, terms = group[starts, 0].tolist(), np.diff(starts, append=len(group))
            kinds = 2 * terms + [out not in counts for out in outs]
            counts.update((out, counts.get(out, 0) + 1) for out in outs)
            for kind in sorted(set(kinds.tolist())):
                slots = group[starts[kinds == kind, None] + np.arange(kind // 2)]
                batches.append((BlockProducts(signature, shapes, slots, bool(kind % 2)), slots[:, 0, 0], counts))
    for batch, batch_outs, counts in batches:
        batch.alone = all(counts[out] == 1 for out in batch_outs.tolist())
    return [batch for batch, _, _ in batches]


def _by_shared_block(signature: Signature, rows: Indices, shapes: Shapes) -> Iterator[Indices]:
    for side in 1, 2:
        size = prod(shapes[signature.banks[side]][1:])
        if len(rows) > 2 and size * len(rows) >= 2 * _WORTH_SHARING:
            order = rows[:, side].argsort(kind="stable")
            starts = run_starts(rows[order, side])
            if len(starts) > 1 and size * (len(rows) / len(starts) - 1) >= _WORTH_SHARING * (1 + (size < 4096) * 64):
                yield from np.split(rows[order], starts[1:])
                return
    yield rows
