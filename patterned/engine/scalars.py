"""Sums of products of scalar cells, a whole level of them in three NumPy calls."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from ..lower.circuit import ONE
from ..pattern import Indices, ranges
from ..semiring import BuiltinSemiring, RealSemiring
from .memory import Array, Memory

# Products of different degrees are padded to one, if that adds no more than this many entries.
_FREE_PADDING = 2048


class Monomials:
    """Products of scalar cells. Each adds to one target, and those of one target are neighbours."""

    def __init__(self, targets: Indices, degrees: Indices, factors: Indices) -> None:
        self.targets, self.degrees, self.factors = targets, degrees, factors
        self.starts = degrees.cumsum() - degrees
        self.sum_starts = run_starts(targets)
        self.outs = targets[self.sum_starts]

    def select(self, chosen: Indices) -> Monomials:
        degrees = self.degrees[chosen]
        return Monomials(self.targets[chosen], degrees, self.factors[ranges(self.starts[chosen], degrees)])

    @cached_property
    def entry_targets(self) -> Indices:
        """For each entry of `factors`, the target of its product."""
        return self.targets.repeat(self.degrees)

    def sums(self, values: Array, semiring: BuiltinSemiring, dtype: type | None = None) -> Array:
        terms = products(values[self.factors].astype(dtype or values.dtype, copy=False), self.starts, semiring)
        return semiring.plus.reduceat(terms, self.sum_starts)

    @cached_property
    def padded(self) -> list[tuple[Indices, Indices]]:
        """The products as columns of a few matrices: their numbers, and entries (−1 is padding)."""
        groups = [np.arange(len(self.degrees))]
        if int(self.degrees.max(initial=0)) * len(self.degrees) > len(self.factors) + _FREE_PADDING:
            classes = np.where(self.degrees <= 4, self.degrees, 2 + np.ceil(np.log2(self.degrees)))
            groups = [np.flatnonzero(classes == kind) for kind in sorted(set(classes.tolist()))]
        matrices = []
        for group in groups:
            depth = np.arange(self.degrees[group].max(initial=1))[:, None]
            matrices.append((group, np.where(depth < self.degrees[group], self.starts[group] + depth, -1)))
        return matrices

    @cached_property
    def padded_factors(self) -> list[Indices]:
        with_one = np.append(self.factors, ONE)
        return [with_one[entries] for _, entries in self.padded]

    def leave_one_out(self, values: Array, semiring: BuiltinSemiring, dtype: type | None = None) -> Array:
        """For each entry of `factors`, the product of the others in its monomial."""
        result = np.empty(len(self.factors) + 1, dtype or values.dtype)
        for (_, entries), factors in zip(self.padded, self.padded_factors, strict=True):
            columns = values[factors].astype(result.dtype, copy=False)
            others = np.empty_like(columns)
            others[0] = semiring.one
            others[1:] = _running(semiring.times, columns[:-1])
            semiring.times(others[:-1], _running(semiring.times, columns[:0:-1])[::-1], out=others[:-1])
            if math.isnan(others.sum()):
                zeros = columns == semiring.zero
                others[zeros.sum(0) > zeros] = semiring.zero
            result[entries] = others
        return result[:-1]

    def derivatives(self, values: Array, semiring: BuiltinSemiring) -> Array:
        """For each entry of `factors`, the derivative of its target with respect to it."""
        if isinstance(semiring, RealSemiring):
            return self.leave_one_out(values, semiring)
        terms = torch.from_numpy(products(values[self.factors], self.starts, semiring))
        totals = torch.from_numpy(values[self.targets])
        shares = semiring.part_gradient(terms, totals, torch.ones_like(terms)).numpy()
        if semiring.selective:
            winners = np.flatnonzero(shares)
            shares[np.delete(winners, run_starts(self.targets[winners]))] = 0
        return shares.repeat(self.degrees)


class ScalarSweep:
    """Consecutive levels of monomials, of which each reads only cells that earlier ones have set."""

    def __init__(self, monomials: Monomials, level_starts: Indices) -> None:
        self.monomials, self.level_starts = monomials, level_starts
        m = monomials
        terms = np.append(level_starts, len(m.targets))
        entries = np.append(m.starts, len(m.factors))[terms]
        sums = m.sum_starts.searchsorted(terms)
        starts = m.starts - entries[:-1].repeat(np.diff(terms))
        sum_starts = m.sum_starts - terms[:-1].repeat(np.diff(sums))
        bounds = [[slice(*pair) for pair in pairwise(edges.tolist())] for edges in (entries, terms, sums)]
        self._forward = [
            (
                m.factors[e],
                starts[t],
                sum_starts[s] if s.stop - s.start < t.stop - t.start else None,
                m.outs[s],
            )
            for e, t, s in zip(*bounds, strict=True)
        ]
        self._backward = [(e, m.factors[e], m.entry_targets[e]) for e in reversed(bounds[0])]
        self.longest_sum = int(np.diff(m.sum_starts, append=len(m.targets)).max())
        self.operations, self.workspace = len(m.factors), 6 * len(m.factors)

    def forward(self, memory: Memory, semiring: BuiltinSemiring) -> None:
        values, multiply, add = memory.scalars, semiring.times.reduceat, semiring.plus.reduceat
        try:
            with np.errstate(invalid="raise"):
                for factors, starts, sum_starts, outs in self._forward:
                    terms = multiply(values[factors], starts)
                    values[outs] = terms if sum_starts is None else add(terms, sum_starts)
        except FloatingPointError:  # zero met infinity
            for factors, starts, sum_starts, outs in self._forward:
                terms = products(values[factors], starts, semiring)
                values[outs] = terms if sum_starts is None else add(terms, sum_starts)

    def backward(self, memory: Memory, gradients: Memory, semiring: BuiltinSemiring, memo: None) -> None:
        derivatives, grads = self.monomials.derivatives(memory.scalars, semiring), gradients.scalars
        with np.errstate(invalid="raise"):
            for entries, factors, targets in self._backward:
                try:
                    flow = grads[targets] * derivatives[entries]
                except FloatingPointError:
                    flow = times(grads[targets], derivatives[entries])
                try:
                    np.add.at(grads, factors, flow)
                except FloatingPointError:  # ∞ − ∞ has been stored as NaN, which is the answer
                    continue


def products(factors: Array, starts: Indices, semiring: BuiltinSemiring) -> Array:
    """The products of consecutive runs, in which zero wins over infinity."""
    terms = semiring.times.reduceat(factors, starts)
    if math.isnan(terms.sum()):
        terms[np.logical_or.reduceat(factors == semiring.zero, starts)] = semiring.zero
    return terms


def times(x: Array, y: Array) -> Array:
    """x · y with 0 · ∞ = 0."""
    with np.errstate(invalid="ignore"):
        return np.where((x == 0) | (y == 0), 0, x * y)


def run_starts(keys: Indices) -> Indices:
    """Where each run of equal keys begins."""
    fresh = np.empty(len(keys), bool)
    fresh[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    return fresh.nonzero()[0]


def _running(operation: np.ufunc, rows: Array) -> Array:
    """`operation.accumulate`, which is slow on a few long rows."""
    if len(rows) * 64 > rows.shape[1]:
        return operation.accumulate(rows)
    result = rows.copy()
    for number in range(1, len(rows)):
        operation(result[number - 1], result[number], out=result[number])
    return result
