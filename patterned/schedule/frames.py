"""A piece's cell, as the loops around it see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..analysis import Array, at, canonical
from ..rules import Affine, both_ways, solve_for
from .nest import EXAMPLE


class Frame(NamedTuple):
    """Axes that the loops leave `free` stand for themselves."""

    cell: tuple[Affine, ...]
    free: tuple[int, ...]
    #: The times that fix the other axes, the outermost first.
    times: tuple[Affine, ...] = ()
    #: What else the loops require of the cell.
    bounds: tuple[Affine, ...] = ()

    @staticmethod
    def of(array: Array) -> Frame:
        cell = tuple(Affine.of(EXAMPLE if axis == array.examples else axis) for axis in range(len(array.sizes)))
        return Frame(cell, tuple(array.loop_axes))

    def at_time(self, time: Affine, variable: int) -> Frame:
        """A diagonal takes the place of the later of its axes, as in the order and in memory."""
        difference = at(time, self.cell).plus(Affine.of(variable), -1)
        solutions = (solve_for(difference, [axis]) for axis in sorted(self.free, reverse=True))
        is_plain = all(isinstance(atom, int) for atom, _ in time.terms) and len(time.terms) <= 2
        if not is_plain or (solved := next(filter(None, solutions), None)) is None:
            return self._replace(bounds=(*self.bounds, *both_ways(difference)))

        def fixed(x: Affine) -> Affine:
            return canonical(x.replacing(*solved))

        free = tuple(axis for axis in self.free if axis != solved[0])
        return Frame(tuple(map(fixed, self.cell)), free, (*self.times, time), tuple(map(fixed, self.bounds)))

    def at_place(self, axes: Sequence[int], variable: int) -> Frame:
        """With some axes fixed by the variables from one down."""
        return self.at_time(Affine.of(axes[0]), variable).at_place(axes[1:], variable - 1) if axes else self
