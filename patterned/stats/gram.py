"""AᵀA for A = [counts | labels | 1], without rounding.

Floats are cut into pieces: integers, times a power of two, that are so narrow that no sum of their
products reaches 2**53. Such sums are exact in any order, and their totals are kept in Python's integers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import thresholds
from ..pattern import Coordinate, Pattern
from ..tensor import PatternedTensor, einsum
from .counts import Counts

#: The most frames that one call may sum.
BLOCK_FRAMES = 2**16

_EXACT_BITS = 53
# Counts below this can be multiplied and summed over a block without being cut up.
_SMALL_COUNT = 2**18


@dataclass(frozen=True)
class Gram:
    """A symmetric matrix of fractions: `numerators[i, j] / (denominators[i] * denominators[j])`."""

    numerators: np.ndarray
    denominators: np.ndarray

    @staticmethod
    def zero(size: int) -> Gram:
        return Gram(np.zeros((size, size), object), np.ones(size, object))

    def __len__(self) -> int:
        return len(self.denominators)

    def __add__(self, other: Gram) -> Gram:
        common = np.array(list(map(math.lcm, self.denominators, other.denominators)), object)
        return Gram(self._over(common) + other._over(common), common)

    def select(self, columns: Sequence[int] | np.ndarray) -> Gram:
        """The matrix for some of A's columns, with -1 for a column of zeros."""
        padded, columns = Gram.zero(len(self) + 1), np.asarray(columns, np.int64)
        padded.numerators[:-1, :-1], padded.denominators[:-1] = self.numerators, self.denominators
        return Gram(padded.numerators[np.ix_(columns, columns)], padded.denominators[columns])

    def to_json(self) -> dict[str, Any]:
        """Hexadecimal, since Python will not read a decimal integer of thousands of digits."""
        return {
            "upper": [[f"{x:x}" for x in row[number:]] for number, row in enumerate(self.numerators)],
            "denominators": [f"{x:x}" for x in self.denominators],
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Gram:
        gram = Gram.zero(len(saved["denominators"]))
        gram.denominators[:] = [int(x, 16) for x in saved["denominators"]]
        for number, row in enumerate(saved["upper"]):
            gram.numerators[number, number:] = gram.numerators[number:, number] = [int(x, 16) for x in row]
        return gram

    def _over(self, denominators: np.ndarray) -> np.ndarray:
        factors = denominators // self.denominators
        if not len(changed := np.flatnonzero(factors != 1)):
            return self.numerators
        numerators = self.numerators.copy()
        numerators[changed] *= factors[changed, None]
        numerators[:, changed] *= factors[changed]
        return numerators


class _Pieces(NamedTuple):
    """Column c of a matrix is the sum of `values[p] * 2**shifts[p]` over the p with `columns[p] == c`."""

    values: np.ndarray
    columns: np.ndarray
    shifts: np.ndarray
    ncolumns: int

    def denominators(self) -> np.ndarray:
        """A power of two for each column that makes it whole."""
        bits = np.zeros(self.ncolumns, np.int64)
        np.maximum.at(bits, self.columns, -self.shifts)
        return 1 << bits.astype(object)

    def assemble(self, sums: np.ndarray, denominators: np.ndarray) -> np.ndarray:
        """Turn a row for each piece into a row of numerators for each column."""
        pairs = zip(denominators[self.columns], self.shifts.tolist(), strict=True)
        weights = np.array([unit << shift if shift >= 0 else unit >> -shift for unit, shift in pairs], object)
        rows = np.zeros((self.ncolumns, sums.shape[1]), object)
        np.add.at(rows, self.columns, sums * weights[:, None])
        return rows


def _cut(columns: np.ndarray, bits: int, whole: int = 0) -> _Pieces:
    """Cut columns, given as (columns, frames), into pieces below 2**bits. The first `whole` hold integers."""
    rest, live = np.array(columns, np.float64, order="C"), np.arange(len(columns))
    found = [(rest[:0], live[:0], live[:0])]
    while len(live):
        top = np.maximum(rest.max(1), -rest.min(1))
        if not top.all():
            rest, live = rest[top > 0], live[top > 0]
            continue
        shifts = np.maximum(np.frexp(top)[1] - bits, np.where(live < whole, 0, -1074))
        piece = np.trunc(scaled := _times_power_of_two(rest, -shifts), out=scaled)
        rest -= _times_power_of_two(piece, shifts)
        found.append((piece, live, shifts))
    values, owners, shifts = map(np.concatenate, zip(*found, strict=True))
    return _Pieces(values, owners, shifts, len(columns))


def _times_power_of_two(rows: np.ndarray, powers: np.ndarray) -> np.ndarray:
    with np.errstate(under="ignore"):
        if np.abs(powers).max() > 1000:
            return np.ldexp(rows, powers[:, None])
        return rows * np.ldexp(1.0, powers)[:, None]


def _sum(equation: str, *operands: PatternedTensor | np.ndarray) -> np.ndarray:
    tensors = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in operands]
    return einsum(equation, *tensors).to_dense().numpy()


def _integers(sums: np.ndarray) -> np.ndarray:
    return sums.astype(np.int64).astype(object)


def dense_gram(columns: np.ndarray, whole: int = 0) -> Gram:
    """The Gram matrix of any finite floats, given as (columns, frames). The first `whole` columns hold integers."""
    pieces = _cut(columns, (_EXACT_BITS - (columns.shape[1] - 1).bit_length()) // 2, whole)
    denominators = pieces.denominators()
    sums = _integers(_sum("pf,qf->pq", pieces.values, pieces.values))
    return Gram(pieces.assemble(pieces.assemble(sums, denominators).T, denominators), denominators)


def label_gram(labels: np.ndarray) -> Gram:
    """The Gram matrix of [labels | 1]."""
    return dense_gram(np.vstack([labels.T, np.ones(len(labels))]))


def composition_gram(composition: np.ndarray, labels: np.ndarray, divisor: int) -> Gram:
    """For frames that all have the counts `composition / divisor`: each count is a multiple of the column of ones."""
    ntypes, tail = len(composition), label_gram(labels)
    gram = tail.select([len(tail) - 1] * ntypes + list(range(len(tail))))
    gram.numerators[:ntypes] *= _integers(composition)[:, None]
    gram.numerators[:, :ntypes] *= _integers(composition)
    gram.denominators[:ntypes] *= divisor
    return gram


def block_gram(counts: Counts, ntypes: int, labels: np.ndarray, divisors: np.ndarray | None) -> Gram:
    """For integer counts in float64, with each frame's counts divided by its integer in `divisors`."""
    slots = len(counts.types)
    small = slots > 0 and counts.values.max() < _SMALL_COUNT
    # Rough nanoseconds a frame: a dense product is far quicker for each term, but has more terms.
    worth_listing = 3 * slots**2 + 15 * slots < ntypes**2 / 15 + 6 * ntypes + 4 * slots
    if divisors is None:
        if small and worth_listing:
            return _listed_gram(counts, ntypes, labels, [1], None)
        return _unlisted_gram(counts, ntypes, labels, 1)
    distinct, groups = np.unique(divisors, return_inverse=True)
    total = Gram.zero(ntypes + labels.shape[1] + 1)
    step = max(thresholds.FIT_TABLE_CELLS // ntypes**2, 1) if small else 1
    for first in range(0, len(distinct), step):
        rows = np.flatnonzero(groups // step == first // step)
        part, these = counts.of_frames(rows), list(map(int, distinct[first : first + step]))
        if small:
            total += _listed_gram(part, ntypes, labels[rows], these, groups[rows] - first)
        else:
            total += _unlisted_gram(part, ntypes, labels[rows], these[0])
    return total


def _unlisted_gram(counts: Counts, ntypes: int, labels: np.ndarray, divisor: int) -> Gram:
    gram = dense_gram(np.vstack([counts.columns(ntypes), labels.T, np.ones(len(labels))]), whole=ntypes)
    gram.denominators[:ntypes] *= divisor
    return gram


def _patterned(types: np.ndarray, values: np.ndarray, ntypes: int) -> PatternedTensor:
    """Counts as a tensor (slots, frames, types) that stores one type for each slot of each frame."""
    slot, frame = Pattern.identity(types.shape).axes
    pattern = Pattern(types.shape, (slot, frame, Coordinate.looked_up(ntypes, types, runtime=True)))
    return PatternedTensor.of(torch.from_numpy(values).squeeze(), pattern.squeezed())


def _listed_gram(
    counts: Counts, ntypes: int, labels: np.ndarray, divisors: Sequence[int], groups: np.ndarray | None
) -> Gram:
    """Scatter the products of each frame's few counts. Frame f's counts are divided by `divisors[groups[f]]`."""
    types, values = counts
    # Each group sums into rows of its own, which are divided afterwards.
    rows, nrows = types if groups is None else types + groups * ntypes, len(divisors) * ntypes
    listed = _patterned(rows, values, nrows)
    pairs = np.zeros((nrows, ntypes))
    for gap in range(1, len(types)):  # Each pair of slots is summed once, and the table is mirrored.
        earlier, later = _patterned(rows[:-gap], values[:-gap], nrows), _patterned(types[gap:], values[gap:], ntypes)
        pairs += _sum("sft,sfu->tu", earlier, later)
    table = pairs.reshape(-1, ntypes, ntypes)
    table = table + table.transpose(0, 2, 1)
    table[:, range(ntypes), range(ntypes)] += _sum("sft,sf->t", listed, values).reshape(-1, ntypes)
    atoms = _sum("sft->t", listed)
    pieces = _cut(labels.T, _EXACT_BITS - int(atoms.max() + 1).bit_length())
    crossed = np.stack([*(_sum("sft,f->t", listed, piece) for piece in pieces.values), atoms], 1)

    common = math.lcm(*divisors)
    weights = np.array([common // divisor for divisor in divisors], object)
    crossed = _weighted_sum(crossed.reshape(len(divisors), ntypes, -1), weights).T
    tail = label_gram(labels)
    units = np.append(np.maximum(pieces.denominators(), tail.denominators[:-1]), tail.denominators[-1:])
    lower = np.vstack([pieces.assemble(crossed[:-1], units), crossed[-1:] * units[-1]])
    numerators = np.block([[_weighted_sum(table, weights**2), lower.T], [lower, tail._over(units)]])
    return Gram(numerators, np.append(np.full(ntypes, common, object), units))


def _weighted_sum(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if len(weights) == 1:  # whose weight is 1
        return _integers(sums[0])
    total = np.zeros(sums[0].size, object)
    for group, weight in zip(sums.reshape(len(weights), -1), weights, strict=True):
        cells = np.flatnonzero(group)
        total[cells] += _integers(group[cells]) * weight
    return total.reshape(sums.shape[1:])
