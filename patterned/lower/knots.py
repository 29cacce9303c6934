"""The steps for the cycles of one level, where rules have other aggregators than the sum."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..engine import Knot
from ..errors import PatternedError
from ..kernels.sums import substitute
from ..kernels.tiers import Ints, ints
from ..pattern import Indices, ranges
from ..solve import Array, Monomials

_CELLS_NAMED = 4
# Sums are written into their readers down to this depth, since each level makes the terms longer.
_INLINED_LEVELS = 3


class Cycles(NamedTuple):
    """As a `Knot`, but the factors of its terms are cells of the whole stage."""

    cells: Indices
    terms: Monomials
    signs: Indices
    options: Indices

    @staticmethod
    def of(cells: Indices, terms: Monomials, is_product: Array, signs: Indices) -> Cycles:
        """A product of terms becomes one term."""
        is_first = np.append(True, terms.targets[1:] != terms.targets[:-1])
        if is_product.any():
            firsts = np.flatnonzero(is_first | ~is_product[terms.targets])
            terms = Monomials(terms.targets[firsts], np.add.reduceat(terms.degrees, firsts), terms.factors)
            is_first = is_first[firsts]
        return Cycles(cells, terms, signs, (is_first | (signs != 0)[terms.targets]).cumsum() - 1)

    def unknowns(self, places: Ints) -> Ints:
        """For each factor its place among the cells, or −1. `places` is room that is left as it was."""
        places[self.cells] = np.arange(len(self.cells))
        found = places.take(self.terms.factors, mode="clip")
        places[self.cells] = -1
        return found


def knot_of(cycles: Cycles, is_read_once: Array, places: Ints, name: Callable[[int], str]) -> Knot:
    """`is_read_once` tells of each cell of the stage whether one term is all that needs it."""
    if cycles.signs.any():
        _check_is_linear(cycles, cycles.unknowns(places), name)
        for _ in range(_INLINED_LEVELS):
            if (may_move := is_read_once[cycles.cells] & (cycles.signs == 0)).any():
                cycles = _inlined(cycles, cycles.unknowns(places), may_move)
    (cells, terms, signs, options), factors = cycles, cycles.unknowns(places)
    reads = terms.factors[outside := np.flatnonzero(factors < 0)].astype(np.int64)
    factors[outside] = np.arange(len(cells), len(cells) + len(reads))
    return Knot(
        cells, reads, Monomials(terms.targets, terms.degrees, factors), signs, options, lambda x: name(cells[x])
    )


def show_cycle(cells: Indices, name: Callable[[int], str]) -> str:
    names = [name(cell) for cell in np.sort(cells)[:_CELLS_NAMED]]
    more = f" and {len(cells) - len(names):,} more cells" * (len(cells) > len(names))
    return f"{', '.join(names)}{more} would depend on {'itself' if len(cells) == 1 else 'each other'}"


def _check_is_linear(cycles: Cycles, unknowns: Indices, name: Callable[[int], str]) -> None:
    degrees = np.add.reduceat(unknowns >= 0, cycles.terms.starts, dtype=np.int32)
    if degrees.max() > 1:
        culprit = name(cycles.cells[cycles.terms.targets[degrees.argmax()]])
        raise PatternedError(
            f"{show_cycle(cycles.cells, name)} through max= or min=, which needs linear rules, but {culprit} "
            "multiplies two cells of its cycle; if no cell is meant to depend on itself, add a condition that says so"
        )


def _inlined(cycles: Cycles, unknowns: Ints, may_move: Array) -> Cycles:
    """Without some sums, such as the worth of an action, so that a policy's equations have just the states' values.

    The *host*, which is the term that reads such a *guest*, becomes one term for each of the guest's.
    """
    cells, terms, signs, options = cycles
    entries = np.flatnonzero(np.append(may_move, False)[unknowns])
    hosts = terms.starts.searchsorted(entries, "right") - 1
    stays = ~may_move[terms.targets[hosts]]
    entries, hosts, guests = entries[stays], hosts[stays], unknowns[entries[stays]]
    is_kept, counts = np.bincount(guests, minlength=len(cells)) == 0, np.bincount(terms.targets, minlength=len(cells))
    copies, firsts, cuts = is_kept[terms.targets].astype(np.int64), np.full(len(terms), -1), np.full(len(terms), -1)
    copies[hosts], firsts[hosts], cuts[hosts] = counts[guests], (counts.cumsum() - counts)[guests], entries
    outer, inner = np.arange(len(terms)).repeat(copies), ranges(firsts, copies)
    degrees = terms.degrees[outer] + np.append(terms.degrees - 1, 0)[inner]
    factors, starts = ints(degrees.sum()), np.append(terms.starts, len(terms.factors))
    substitute(len(factors), starts, terms.factors, outer, cuts, inner, factors)
    whole = Monomials((is_kept.cumsum() - 1)[terms.targets[outer]], degrees, factors)
    return Cycles(cells[is_kept], whole, signs[is_kept], np.append(0, (np.diff(options[outer]) != 0).cumsum()))
