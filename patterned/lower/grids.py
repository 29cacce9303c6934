"""Going through all the assignments of a rule's variables, without joins, and finding the cells of each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..kernels.sums import Sums, count_terms, place_terms
from ..kernels.tiers import Ints, ints
from ..pattern import Indices, Pattern
from ..rules import SUM, Affine, Reference, Rule, holds_where, value_of
from .ways import Segment

#: What listing and running hold at the peak for each two factors or cells.
PRODUCT_BYTES = 48


class Terms(NamedTuple):
    targets: Ints
    #: A row for each factor.
    factors: Ints


class Grid(NamedTuple):
    """Its shape has an axis for the stored cells of a sparse factor, the `leader`, and then one for each variable.

    That has length 1 if the leader gives the variable its values.
    """

    leader: Reference | None
    shape: list[int]

    @staticmethod
    def of(rule: Rule, segment: Segment) -> Grid:
        """The smallest. Only a sum can pass over the cells that are not stored."""
        lengths = [segment.job.sizes[size] for size in rule.variables]
        grids = [Grid(None, [1, *lengths])]
        for factor in rule.factors if rule.aggregator == SUM else ():
            bare_variables = {index for index in factor.indices if isinstance(index, int)}
            if _is_sparse(factor, segment) and len(bare_variables) == len(factor.indices):
                others = [1 if variable in factor.indices else length for variable, length in enumerate(lengths)]
                grids.append(Grid(factor, [segment.patterns[factor.name].count, *others]))
        return min(grids[::-1], key=lambda grid: grid.size)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def slabs(self, segment: Segment) -> Iterator[Slab]:
        """Its positions in order, as open meshes so small that the arithmetic on each stays in cache."""
        (leader, shape), stored_cells = self, cache(lambda name: _StoredCells.of(segment.patterns[name]))
        columns = (
            {} if leader is None else dict(zip(leader.indices, segment.patterns[leader.name].locate(), strict=True))
        )
        axis = next((axis for axis, length in enumerate(shape) if length > 1), 0)
        step = max(1, thresholds.LISTED_AT_ONCE // max(1, prod(shape[axis + 1 :])))
        for start in range(0, shape[axis] if self.size else 0, step):
            own = np.arange(start, min(start + step, shape[axis]))
            stored, *positions = np.ix_(*(own if k == axis else np.arange(n) for k, n in enumerate(shape)))
            known: dict[Any, Any] = {**segment.job.sizes, **dict(enumerate(positions))}
            known |= {variable: column[stored] for variable, column in columns.items()}
            yield Slab(segment, known, np.broadcast(stored, *positions).shape, leader, stored, stored_cells)


class Place(NamedTuple):
    """Where in its tensor's storage a reference points. Each part is a number or an array over a slab."""

    position: Any
    is_on_axes: Any
    is_stored: Any = True


class Slab(NamedTuple):
    segment: Segment
    #: The value of each size and variable.
    known: Mapping[Any, Any]
    shape: tuple[int, ...]
    leader: Reference | None
    stored: Indices
    stored_cells: Callable[[str], _StoredCells]

    def holds(self, rule: Rule) -> Any:
        return holds_where(rule.conditions, self.known, self.segment.job.tables)

    def place(self, reference: Reference) -> Place:
        if reference is self.leader:
            return Place(self.stored, True)
        job, exists = self.segment.job, True
        place: Any = None
        for index, size in zip(reference.indices, job.rules.shapes[reference.name], strict=True):
            (position, defined), length = value_of(index, self.known, job.tables), job.sizes[size]
            if (
                isinstance(index, Affine)
                and not 0 <= np.min(position, initial=0) <= np.max(position, initial=0) < length
            ):
                defined = defined & (position >= 0) & (position < length)
            place = position if place is None else place * length + position
            exists = exists & defined
        place = 0 if place is None else place
        if not _is_sparse(reference, self.segment):
            return Place(place, exists)
        keys, places = self.stored_cells(reference.name)
        found = keys.searchsorted(place)
        return Place(places[found], exists, keys[found] == place)

    def kept(self, columns: Ints, holds: Any) -> Ints:
        """Of some arrays over the slab, the entries at which something holds."""
        flat = columns.reshape(len(columns), -1)
        return flat if np.all(holds) else flat.compress(np.broadcast_to(holds, self.shape).ravel(), axis=1)


class _StoredCells(NamedTuple):
    """A pattern's cells in the flattened tensor, in rising order, and the place of each in storage.

    One more follows them, so that every search ends.
    """

    keys: Indices
    places: Indices

    @staticmethod
    def of(pattern: Pattern) -> _StoredCells:
        keys = np.ravel_multi_index(tuple(pattern.locate()), pattern.shape) if pattern.count else np.zeros(0, np.int64)
        places = keys.argsort()
        return _StoredCells(np.append(keys[places], 2**63 - 1), np.append(places, 0))


def charts_of(segment: Segment) -> dict[str, tuple[int, ...]]:
    shapes, sizes = segment.job.rules.shapes, segment.job.sizes
    return {name: tuple([sizes[size] for size in shapes[name]]) for own in segment.components for name in own}


def inputs_of(segment: Segment) -> dict[str, Pattern]:
    read = (name for own in segment.components for lhs in own for name in segment.job.rules.reads(lhs))
    return {name: segment.patterns[name] for name in read if name in segment.patterns}


def by_cell(groups: Sequence[Terms], count: int) -> Sums:
    free = ints(2 * (count + 1), 0)
    for targets, own in groups:
        count_terms(len(targets), targets, len(own), free[2:])
    terms, factors = (column.cumsum(out=column) for column in (free[::2], free[1::2]))
    sums = Sums(terms.copy(), ints(terms[-1] + 1), ints(factors[-1]))
    sums.starts[-1] = len(sums.factors)
    for targets, own in groups:
        place_terms(2 * own.size, targets, own.ravel(), len(own), free, sums)
    return sums


def _is_sparse(factor: Reference, segment: Segment) -> bool:
    return factor.name in segment.patterns and not segment.patterns[factor.name].is_dense
