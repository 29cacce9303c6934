"""One step of a plan: gather, multiply or sum, scatter."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..pattern import Gather, Pattern, collapse, intersect, restrict
from ..semiring import Semiring
from .dense import DenseProduct
from .equation import Letters
from .sparse import SparseProduct


class Term(NamedTuple):
    """An operand or a partial result, as planning sees it."""

    pattern: Pattern
    letters: Letters


class Step:
    """What both kinds of step do last: add up the elements that fall on one cell of the result."""

    result: Term
    operations: int
    #: The elements of the temporary tensors.
    workspace: int

    def _finish(self, cells: Pattern, letters: Letters) -> None:
        """`cells` sends each computed element to its cell."""
        self._merge = merge = collapse(cells, fill_gaps=bool(cells.plain_dims))
        self.result = Term(cells if merge is None else merge.pattern, letters)
        self.nbytes = self.result.pattern.nbytes
        if merge is not None:
            self._rows = torch.from_numpy(merge.rows)
            self._rows_first = merge.axes + [a for a in range(len(cells.physical_shape)) if a not in merge.axes]
            self.nbytes += merge.rows.nbytes
            self.workspace += cells.count

    def _describe(self, gathers: Sequence[Gather], work: str) -> str:
        looks_up = any(gather.index is not None for gather in gathers)
        return ", ".join(["gather"] * looks_up + [work] + ["scatter"] * (self._merge is not None))

    def _scatter(self, values: Tensor, semiring: Semiring) -> Tensor:
        if self._merge is None:
            return values
        values = values.permute(self._rows_first).flatten(0, len(self._merge.axes) - 1)
        merged = semiring.scatter(values, self._rows.to(values.device), self._merge.cells)
        return merged.reshape(self.result.pattern.physical_shape)


class Reduce(Step):
    """Takes an operand's diagonals, and sums over the letters that nothing else needs."""

    def __init__(self, operand: Term, needed: Collection[int]) -> None:
        pattern, letters = operand
        repeats = [(letters.index(x), dim) for dim, x in enumerate(letters) if letters.index(x) != dim]
        reading = restrict(pattern, repeats)
        kept = tuple(letter for letter in dict.fromkeys(letters) if letter in needed)
        cells = pattern.select(map(letters.index, kept)).after(reading)
        self.operations = self.workspace = reading.count
        if not reading.count:
            self._finish(Pattern.empty(cells.shape), kept)
            return
        self._gather = Gather(reading)
        axes, used = self._gather.axes, cells.uses()
        self._summed = [dim for dim, axis in enumerate(axes) if axis not in used]
        self._finish(cells.over([axis for axis in axes if axis in used]), kept)
        self.nbytes += self._gather.nbytes

    @property
    def method(self) -> str:
        return self._describe(
            [self._gather] if self.operations else [], "sum" if self.operations and self._summed else "view"
        )

    def __call__(self, semiring: Semiring, storage: Tensor) -> Tensor:
        values = self._gather(storage)
        if self._summed:
            first, last = self._summed[0], self._summed[0] + len(self._summed) - 1
            values = values.movedim(self._summed, list(range(first, last + 1)))
            values = semiring.sum(values.flatten(first, last), first)
        return self._scatter(values, semiring)


class Multiply(Step):
    """Contracts two operands, neither of which repeats a letter."""

    def __init__(self, left: Term, right: Term, needed: Collection[int]) -> None:
        letters = left.letters + right.letters
        kept = tuple(letter for letter in dict.fromkeys(letters) if letter in needed)
        self._gathers: tuple[Gather, Gather] | None = None
        self._sparse: SparseProduct | None = None
        self.operations = self.workspace = 0
        if left.pattern.is_dense and right.pattern.is_dense and left.pattern.count and right.pattern.count:
            self._plan_dense(left, right, kept)
        else:
            self._plan_patterned(left, right, kept)

    def _plan_dense(self, left: Term, right: Term, kept: Letters) -> None:
        sizes = dict(zip(left.letters + right.letters, left.pattern.shape + right.pattern.shape, strict=True))
        ours, theirs = ([x for x in term.letters if sizes[x] != 1] for term in (left, right))
        self._product = DenseProduct(ours, theirs, kept, sizes)
        self.operations, self.workspace = self._product.operations, left.pattern.count + right.pattern.count
        letters = self._product.letters + tuple(letter for letter in kept if sizes[letter] == 1)
        self.result = Term(Pattern.dense(tuple(sizes[letter] for letter in letters)), letters)
        self._merge, self.nbytes = None, 0

    def _plan_patterned(self, left: Term, right: Term, kept: Letters) -> None:
        shared = [(dim, right.letters.index(x)) for dim, x in enumerate(left.letters) if x in right.letters]
        ours, theirs = intersect(left.pattern, right.pattern, shared)
        shape = ours.physical_shape
        both = left.pattern.beside(right.pattern).select(map((left.letters + right.letters).index, kept))
        cells = both.after(Pattern(shape, ours.axes + theirs.axes))
        if not ours.count:
            self._finish(Pattern.empty(cells.shape), kept)
            return
        self._gathers = gathers = Gather(ours), Gather(theirs)
        self._product = DenseProduct(gathers[0].axes, gathers[1].axes, cells.uses(), dict(enumerate(shape)))
        self.operations = self._product.operations
        self.workspace = sum(prod(shape[axis] for axis in gather.axes) for gather in gathers)
        self._finish(cells.over(self._product.letters), kept)
        self.nbytes += gathers[0].nbytes + gathers[1].nbytes
        if self._merge is not None and self.operations == prod(self._product.shape):
            merged = [self._product.letters[axis] for axis in self._merge.axes]
            self._sparse = SparseProduct.fitting(gathers, merged, self._merge)
            if self._sparse is not None:  # its two layouts hold up to six more columns
                self.nbytes += 6 * self._merge.rows.nbytes

    @property
    def method(self) -> str:
        return "sparse product" if self._sparse else self._describe(self._gathers or [], "product")

    def __call__(self, semiring: Semiring, left: Tensor, right: Tensor) -> Tensor:
        if self._sparse is not None and semiring.uses_sparse_kernels:
            fused = self._sparse(semiring, left, right)
            if fused is not None:
                return fused.reshape(self.result.pattern.physical_shape)
        if self._gathers is not None:
            left, right = self._gathers[0](left), self._gathers[1](right)
        return self._scatter(self._product(left, right, semiring), semiring)
