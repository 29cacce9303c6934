"""Grouping the block products of one turn into batched matrix products."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from .. import thresholds
from ..contract import DenseProduct, Letters
from ..engine import SCALARS, BlockProducts, Rows, Shapes
from ..pattern import Indices, run_starts
from ..util import remembered
from .circuit import Blocks, Signature
from .slots import Slots

# The letters that run over a batch's outs, and over the terms of each.
_OUT, _TERM = -1, -2


class _Batch(NamedTuple):
    signature: Signature
    #: Shaped (outs, terms, 3).
    slots: Indices
    is_first: bool


class _Side(NamedTuple):
    rows: Rows
    letters: Letters
    shape: tuple[int, ...]


def batch_products(slots: Slots, blocks: Blocks, begun: Indices) -> list[BlockProducts]:
    """The calls for products that do not read each other. `begun` are the scalars that monomials have written."""
    writers: dict[int, Counter[int]] = defaultdict(Counter, {SCALARS: Counter(set(begun.tolist()))})
    batches = []
    for signature, cells in blocks.items():
        rows, counts = slots.read[cells], writers[signature.banks[0]]
        rows[:, 0] = slots.written[cells[:, 0]]
        for group in _by_shared_block(signature, rows, slots.shapes):
            group = group[np.lexsort(group.T[::-1])]
            starts = run_starts(group[:, 0])
            outs, lengths = group[starts, 0].tolist(), np.diff(starts, append=len(group)).tolist()
            alike: dict[tuple[int, bool], list[int]] = defaultdict(list)
            for out, start, terms in zip(outs, starts.tolist(), lengths, strict=True):
                alike[terms, out not in counts].append(start)
            counts.update(outs)
            for (terms, is_first), own in sorted(alike.items()):
                batches.append(_Batch(signature, group[np.array(own)[:, None] + np.arange(terms)], is_first))
    return [_as_call(batch, slots.shapes, writers[batch.signature.banks[0]]) for batch in batches]


def _by_shared_block(signature: Signature, rows: Indices, shapes: Shapes) -> Iterator[Indices]:
    """The products apart for each large block that many of them share, or else all together."""
    for side in 1, 2:
        size = prod(shapes[signature.banks[side]][1:])
        if len(rows) > 2 and size * len(rows) >= 2 * thresholds.SHARED_ELEMENTS:
            order = rows[:, side].argsort(kind="stable")
            starts = run_starts(rows[order, side])
            saved = size * (len(rows) / len(starts) - 1)
            penalty = thresholds.SMALL_SHARING_PENALTY if size < thresholds.SMALL_SHARED_BLOCK else 1
            if len(starts) > 1 and saved >= penalty * thresholds.SHARED_ELEMENTS:
                yield from np.split(rows[order], starts[1:])
                return
    yield rows


def _as_call(batch: _Batch, shapes: Shapes, writers: Counter[int]) -> BlockProducts:
    (out_letters, *operand_letters), (out_bank, *operand_banks) = batch.signature
    outs, terms, _ = batch.slots.shape
    sizes, sides = {_OUT: outs, _TERM: terms}, list[_Side]()
    # An operand lacks a batch letter along which it stays the same block, and is then not copied.
    unseen = {letter for letter in sizes if sizes[letter] > 1}
    for side, bank, own in zip((1, 2), operand_banks, operand_letters, strict=True):
        cells = batch.slots[:, :, side]
        varies = {letter for letter, first in ((_OUT, cells[:1]), (_TERM, cells[:, :1])) if (cells != first).any()}
        if side == 2:  # a product that is listed twice counts twice
            varies |= unseen
        unseen -= varies
        cells = cells[: None if _OUT in varies else 1, : None if _TERM in varies else 1]
        sizes.update(zip(own, shapes[bank][1:], strict=True))
        letters = (*(letter for letter in (_OUT, _TERM) if letter in varies), *own)
        sides.append(_Side(Rows.of(bank, cells.flatten()), letters, (cells.size, *shapes[bank][1:])))

    kept = (_OUT, *out_letters) if outs > 1 else out_letters
    product, swapped = _cheaper_order(sides[0].letters, sides[1].letters, kept, tuple(sizes.items()))
    left, right = sides[::-1] if swapped else sides
    permutation = [product.letters.index(letter) for letter in kept]
    out_slots = batch.slots[:, 0, 0].copy()
    return BlockProducts(
        out=Rows.of(out_bank, out_slots),
        operands=(left.rows, right.rows),
        out_shape=(outs, *shapes[out_bank][1:]),
        operand_shapes=(left.shape, right.shape),
        product=product,
        permutation=None if permutation == sorted(permutation) else permutation,
        uneven=_TERM in left.letters and _TERM in right.letters and all(operand_letters),
        is_first=batch.is_first,
        is_alone=all(writers[out] == 1 for out in out_slots.tolist()),
    )


@remembered
def _cheaper_order(
    left: Letters, right: Letters, kept: Letters, sizes: tuple[tuple[int, int], ...]
) -> tuple[DenseProduct, bool]:
    """The product, and whether its operands are exchanged: they are if its result then needs less transposing."""
    straight = DenseProduct(left, right, kept, dict(sizes))
    if straight.letters != kept:
        swapped = DenseProduct(right, left, kept, dict(sizes))
        if swapped.letters == kept or swapped.letters[-1:] == kept[-1:] != straight.letters[-1:]:
            return swapped, True
    return straight, False
