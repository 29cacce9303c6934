"""Sums of products of numbered values, all at once in a few NumPy calls."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import thresholds
from ..pattern import Indices, ranges, run_starts
from ..semiring import BuiltinSemiring
from .matrix import Array

#: The number of the value that is the semiring's one.
ONE = 0


class Padded(NamedTuple):
    """Some monomials as the columns of a matrix, filled up to one degree with ones."""

    monomials: Indices
    #: The place of each in `Monomials.factors`, or −1 for padding.
    entries: Indices
    factors: Indices


class Monomials:
    """Products of values. Monomial k adds to `targets[k]`, and takes the next `degrees[k]` of `factors`.

    Sums need the monomials of one target to be neighbours.
    """

    def __init__(self, targets: Indices, degrees: Indices, factors: Indices) -> None:
        self.targets, self.degrees, self.factors = targets, degrees, factors
        self.starts = degrees.cumsum() - degrees

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, chosen: Indices) -> Monomials:
        degrees = self.degrees[chosen]
        return Monomials(self.targets[chosen], degrees, self.factors[ranges(self.starts[chosen], degrees)])

    @cached_property
    def sum_starts(self) -> Indices:
        """The first monomial of each sum."""
        return run_starts(self.targets)

    @cached_property
    def outs(self) -> Indices:
        """The target of each sum."""
        return self.targets[self.sum_starts]

    @cached_property
    def entry_targets(self) -> Indices:
        """For each entry of `factors`, the target of its monomial."""
        return self.targets.repeat(self.degrees)

    @cached_property
    def padded(self) -> list[Padded]:
        groups = [np.arange(len(self))]
        if int(self.degrees.max(initial=0)) * len(self) > len(self.factors) + thresholds.FREE_PADDING:
            rounded_up = 2 ** np.ceil(np.log2(self.degrees))
            heights = np.where(self.degrees <= thresholds.EXACT_DEGREES, self.degrees, rounded_up)
            groups = [np.flatnonzero(heights == height) for height in np.unique(heights)]
        with_one, matrices = np.append(self.factors, ONE), []
        for group in groups:
            depth = np.arange(self.degrees[group].max(initial=1))[:, None]
            entries = np.where(depth < self.degrees[group], self.starts[group] + depth, -1)
            matrices.append(Padded(group, entries, with_one[entries]))
        return matrices

    @cached_property
    def _others(self) -> Indices | None:
        """A column for each entry of `factors`: the others of its monomial, and then ones. None if that is large."""
        most = int(self.degrees.max(initial=1))
        if most * len(self.factors) > thresholds.LISTED_OTHERS:
            return None
        starts, depth = self.starts.repeat(self.degrees), np.arange(max(1, most - 1))[:, None]
        entries = starts + depth + (starts + depth >= np.arange(len(self.factors)))
        return np.where(depth + 1 < self.degrees.repeat(self.degrees), self.factors.take(entries, mode="clip"), ONE)

    def sums(self, values: Array, semiring: BuiltinSemiring) -> Array:
        """The value of each of `outs`."""
        return semiring.plus.reduceat(products(values[self.factors], self.starts, semiring), self.sum_starts)

    def leave_one_out(self, values: Array, semiring: BuiltinSemiring) -> Array:
        """For each entry of `factors`, the product of the others in its monomial."""
        if (places := self._others) is None:
            return self._prefixes_times_suffixes(values, semiring)
        result = semiring.times.reduce(columns := values[places])
        if math.isnan(np.add.reduce(result)):  # zero met infinity
            result[(columns == semiring.zero).any(0)] = semiring.zero
        return result

    def _prefixes_times_suffixes(self, values: Array, semiring: BuiltinSemiring) -> Array:
        result = np.empty(len(self.factors) + 1, values.dtype)
        for _, entries, factors in self.padded:
            if len(factors) <= 2:  # nothing to multiply
                result[entries] = values[factors[::-1]] if len(factors) == 2 else semiring.one
                continue
            columns = values[factors]
            others = np.empty_like(columns)
            others[0] = semiring.one
            _accumulate(semiring.times, columns[:-1], out=others[1:])
            suffixes = _accumulate(semiring.times, columns[:0:-1], out=np.empty_like(columns[1:]))
            semiring.times(others[:-1], suffixes[::-1], out=others[:-1])
            if math.isnan(np.add.reduce(others, None)):  # zero met infinity
                zeros = columns == semiring.zero
                others[zeros.sum(0) > zeros] = semiring.zero
            result[entries] = others
        return result[:-1]

    def derivatives(self, values: Array, semiring: BuiltinSemiring) -> Array:
        """For each entry of `factors`, the derivative of its target by it. `values` holds the targets' too."""
        if not semiring.logarithmic:
            return self.leave_one_out(values, semiring)
        terms = products(values[self.factors], self.starts, semiring)
        return semiring.term_shares(terms, values[self.targets], self.targets).repeat(self.degrees)


def products(factors: Array, starts: Indices, semiring: BuiltinSemiring) -> Array:
    """The products of consecutive runs, in which zero wins over infinity."""
    terms = semiring.times.reduceat(factors, starts)
    if math.isnan(np.add.reduce(terms)):
        terms[np.logical_or.reduceat(factors == semiring.zero, starts)] = semiring.zero
    return terms


def times(x: Array, y: Array) -> Array:
    """x · y with 0 · ∞ = 0."""
    with np.errstate(invalid="ignore"):
        return np.where((x == 0) | (y == 0), 0, x * y)


def _accumulate(operation: np.ufunc, rows: Array, out: Array) -> Array:
    """`operation.accumulate`, which is slow on a few long rows."""
    if len(rows) * thresholds.LONG_ROWS > rows.shape[1]:
        return operation.accumulate(rows, out=out)
    out[0] = rows[0]
    for number in range(1, len(rows)):
        operation(out[number - 1], rows[number], out=out[number])
    return out
