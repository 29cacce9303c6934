"""Cells of one kind that do not read each other, in torch operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from .. import tolerances
from ..calculation import Calculation
from ..pattern import Indices, grouped
from ..rules import SUM, Aggregator
from ..semiring import fold_rows
from ..solve import Monomials
from .calculating import calculate, multiply
from .stage import Run

#: What a cell makes of its terms. One that is calculated has a single term, whose factors are the operands.
Kind: TypeAlias = "Aggregator | Calculation"


@dataclass(frozen=True)
class Aggregation:
    kind: Kind
    cells: Indices
    #: The factors of all terms. Those of one degree lie together, as a matrix of one of the `shapes`, a term in each
    #: column.
    reads: Indices
    shapes: Sequence[tuple[int, int]]
    #: For each term in that order, its place among the cells.
    rows: Tensor

    @staticmethod
    def of(kind: Kind, cells: Indices, terms: Monomials) -> Aggregation:
        """The targets of the terms are places among the cells."""
        alike = list(grouped(terms.degrees, np.arange(len(terms)))) if len(terms) else []
        factors = [terms.factors[terms.starts[own] + np.arange(degree)[:, None]] for degree, own in alike]
        reads = np.concatenate([np.zeros(0, np.int64), *map(np.ravel, factors)])
        rows = np.concatenate([reads[:0], *(terms.targets[own] for _, own in alike)])
        return Aggregation(kind, cells, reads, [x.shape for x in factors], torch.from_numpy(rows))

    def solve(self, operands: Tensor, run: Run) -> tuple[Tensor, None]:
        return self.trace(operands, run, None)

    def trace(self, operands: Tensor, run: Run, memo: None) -> tuple[Tensor, None]:
        """The values of the cells, from those of what they read."""
        semiring, count = run.semiring, len(self.cells)
        # A real term that is not chosen has a gradient of 0, which must stay so beside an infinite factor.
        mul = partial(multiply, saturation=run.saturation) if semiring.is_real else semiring.mul
        if not self.shapes:
            return operands.new_full((count,), semiring.one if self.kind == "*" else semiring.zero), None
        parts = zip(operands.split([degree * n for degree, n in self.shapes]), self.shapes, strict=True)
        factors = [part.view(shape).unbind() for part, shape in parts]
        if isinstance(self.kind, Calculation):
            return calculate(self.kind, *factors[0]), None
        terms = torch.cat([reduce(mul, own) for own in factors])
        if self.kind == SUM:
            return semiring.scatter(terms, self.rows, count), None
        if self.kind == "*" and semiring.is_real:
            return self._real_product(terms, run), None
        if self.kind == "*":
            return fold_rows(mul, semiring.one, terms, self.rows, count), None
        return torch.cat([terms, terms.new_full((1,), semiring.zero)])[self._choices(terms.detach())], None

    def _real_product(self, terms: Tensor, run: Run) -> Tensor:
        """Each term gives up a power of two, such that the product of any neighbours is near 1."""
        (rows, order), count = self.rows.sort(stable=True), len(self.cells)
        times = partial(multiply, saturation=run.saturation)

        def scaled(x: Tensor, bits: Tensor) -> Tensor:
            half = (bits := bits.clamp(-2044, 2044)).div(2).round()
            return times(times(x, half.exp2()), (bits - half).exp2())

        totals = terms.detach()[order].abs().log2().nan_to_num(0, 0, 0).cumsum(0).round()
        bits = totals.diff(prepend=totals.new_zeros(1))
        exponents = bits.new_zeros(count).index_add_(0, rows, bits)
        run.trip_if(bool(exponents.abs().max() > tolerances.SATURATION_BITS / 2))
        return scaled(fold_rows(times, 1, scaled(terms[order], -bits), rows, count), exponents)

    def _choices(self, terms: Tensor) -> Tensor:
        """For each cell its first best term, or one that is NaN, or else the number of terms."""
        terms, rows, count = terms.double(), self.rows, len(self.cells)
        best = terms.new_zeros(count).scatter_reduce_(0, rows, terms, f"a{self.kind}", include_self=False)[rows]
        numbers = torch.arange(len(terms), device=rows.device).masked_fill_(
            (terms != best) & ~terms.isnan(), len(terms)
        )
        return rows.new_full((count,), len(terms)).scatter_reduce_(0, rows, numbers, "amin")
