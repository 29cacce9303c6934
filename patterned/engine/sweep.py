"""Scalar cells, a whole level of them in three NumPy calls, which cost far less than torch's on short vectors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..pattern import Indices
from ..semiring import Semiring
from ..solve import Monomials, products, times
from .memory import SCALARS, Cell, CellStage, Memory, Rows
from .stage import Cost, Run

# The index arrays of a sweep come to about this much for each factor, and its views to this much for each level.
_FACTOR_BYTES, _LEVEL_BYTES = 64, 1200


class _Level(NamedTuple):
    """Some consecutive monomials, with their places counted from the level's own start."""

    factors: Indices
    starts: Indices
    #: None if each sum has one term.
    sum_starts: Indices | None
    outs: Indices
    #: Where `factors` stand among those of the whole sweep.
    entries: slice
    #: For each of `factors`, the cell that its monomial adds to.
    targets: Indices


@dataclass(frozen=True)
class ScalarSweep(CellStage):
    """Levels of monomials over slots of the scalar bank. Each level reads only what earlier ones have set."""

    monomials: Monomials
    #: The first monomial of each level.
    level_starts: Indices

    def __str__(self) -> str:
        return f"sweep: {len(self.monomials)} products in {len(self.level_starts)} levels"

    @property
    def cost(self) -> Cost:
        factors, levels = len(self.monomials.factors), len(self.level_starts)
        return Cost(
            operations=factors,
            elements=6 * factors,
            nbytes=_FACTOR_BYTES * factors + _LEVEL_BYTES * (levels + 1),
            products=len(self.monomials),
            levels=levels,
            longest_sum=int(np.diff(self.monomials.sum_starts, append=len(self.monomials)).max()),
        )

    def reads(self) -> set[Cell]:
        return Rows.of(SCALARS, self.monomials.factors).cells()

    def writes(self) -> set[Cell]:
        return Rows.of(SCALARS, self.monomials.outs).cells()

    def forward(self, values: Memory, run: Run) -> None:
        scalars, semiring = values.scalars, run.native
        multiply, add = semiring.times.reduceat, semiring.plus.reduceat
        try:
            with _reporting(run, "raise"):
                for factors, starts, sum_starts, outs, _, _ in self._levels:
                    terms = multiply(scalars[factors], starts)
                    scalars[outs] = terms if sum_starts is None else add(terms, sum_starts)
        except FloatingPointError:  # zero met infinity
            with _reporting(run, "ignore"):
                for factors, starts, sum_starts, outs, _, _ in self._levels:
                    terms = products(scalars[factors], starts, semiring)
                    scalars[outs] = terms if sum_starts is None else add(terms, sum_starts)

    def backward(self, values: Memory, gradients: Memory, run: Run, memo: None) -> None:
        with _reporting(run, "ignore"):
            derivatives = self.monomials.derivatives(values.scalars, run.native)
        grads = gradients.scalars
        with _reporting(run, "raise"):
            for factors, _, _, _, entries, targets in reversed(self._levels):
                try:
                    flow = grads[targets] * derivatives[entries]
                except FloatingPointError:
                    flow = times(grads[targets], derivatives[entries])
                try:
                    np.add.at(grads, factors, flow)
                except FloatingPointError:  # ∞ − ∞ has been stored as NaN, which is the answer
                    continue

    def trace(self, values: Memory, run: Run, memo: Any) -> None:
        scalars = values.bank(SCALARS)
        for start, stop in pairwise([*self.level_starts.tolist(), len(self.monomials)]):
            level = self.monomials.select(np.arange(start, stop))
            terms = torch.cat(
                [_product_of_rows(scalars[torch.from_numpy(x.factors)], run.semiring) for x in level.padded]
            )
            order = np.concatenate([x.monomials for x in level.padded]).argsort()
            sums = level.sum_starts.searchsorted(np.arange(len(level)), "right") - 1
            totals = run.semiring.scatter(terms[order], torch.from_numpy(sums), len(level.outs))
            scalars[torch.from_numpy(level.outs)] = totals

    @cached_property
    def _levels(self) -> list[_Level]:
        whole, targets = self.monomials, self.monomials.entry_targets
        if len(self.level_starts) == 1:
            sum_starts = whole.sum_starts if len(whole.outs) < len(whole) else None
            return [_Level(whole.factors, whole.starts, sum_starts, whole.outs, slice(None), targets)]
        term_bounds = np.append(self.level_starts, len(whole))
        entry_bounds = np.append(whole.starts, len(whole.factors))[term_bounds]
        sum_bounds = whole.sum_starts.searchsorted(term_bounds)
        starts = whole.starts - entry_bounds[:-1].repeat(np.diff(term_bounds))
        sum_starts = whole.sum_starts - term_bounds[:-1].repeat(np.diff(sum_bounds))
        levels = []
        spans = [[slice(*pair) for pair in pairwise(x.tolist())] for x in (entry_bounds, term_bounds, sum_bounds)]
        for entries, terms, sums in zip(*spans, strict=True):
            adds = sum_starts[sums] if sums.stop - sums.start < terms.stop - terms.start else None
            levels.append(
                _Level(whole.factors[entries], starts[terms], adds, whole.outs[sums], entries, targets[entries])
            )
        return levels


def _reporting(run: Run, invalid: Any) -> np.errstate:
    """A context in which NumPy trips the watch of a real run."""
    if run.watch is None or not run.semiring.is_real:
        return np.errstate(invalid=invalid)
    return np.errstate(invalid=invalid, under="call", over="call", call=run.watch.trip)


def _product_of_rows(rows: Tensor, semiring: Semiring) -> Tensor:
    while len(rows) > 1:
        half = len(rows) // 2
        rows = torch.cat([semiring.mul(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return rows[0]
