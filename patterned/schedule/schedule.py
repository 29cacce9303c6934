"""The decisions that change a program's speed, as one value."""

from __future__ import annotations

from typing import NamedTuple

#: What fills the lanes of a vector: examples, the cells along one axis, or those along a diagonal.
LANES = "examples", "axis", "wavefront"
#: On a GPU each example has a *team* of threads in place of lanes: part of a warp, a block, or several blocks.
TEAMS = "warp", "block", "blocks"


class Schedule(NamedTuple):
    lanes: str
    width: int
    #: The type of the floats that it computes with.
    scalar: str
    #: The inputs and tables whose examples are moved into lanes beforehand, and not gathered as they are read.
    turned: frozenset[str] = frozenset()
    #: The inputs that are read so often that they are first converted, in the order that suits the lanes.
    copied: frozenset[str] = frozenset()
    #: The arrays to whose gradients so much is added that each lane, or each of some warps, has its own.
    spread: frozenset[str] = frozenset()
    #: The partial products that are computed as matrix products.
    matrices: frozenset[str] = frozenset()
    #: The arrays whose sums have the lanes, though some axis of their own could.
    dots: frozenset[str] = frozenset()
    #: The sizes that are compiled in.
    constants: tuple[tuple[str, int], ...] = ()
    #: Whether an array keeps only the rows that will be read again.
    has_windows: bool = True
    #: Whether a row takes the place of the one before it where it can, which halves what the cache must hold.
    overwrites_rows: bool = False
    #: Whether loops in lanes have a quicker body for the cells that are away from all edges.
    has_interiors: bool = True
    #: The arrays that the backward pass computes again, a row at a time, where that saves keeping them.
    recomputed: frozenset[str] = frozenset()
    #: Whether it does so with all arrays, a group of examples at a time.
    recomputes_groups: bool = False
    #: Whether it does so with the arrays of each loop, a segment at a time, from checkpoints.
    has_checkpoints: bool = False
    #: Whether arrays have all their cells, even if tables hold them within a band.
    ignores_bands: bool = False
    #: One of `TEAMS`, on a GPU. The width is then 1, and a team's size is an argument.
    team: str | None = None
    #: Whether a warp keeps in its registers the rows that it can.
    holds_rows: bool = False

    @property
    def has_products(self) -> bool:
        """Whether its program gives each sum that could be a matrix product an array to itself."""
        return bool(self.matrices or self.dots)

    def __str__(self) -> str:
        """Without the width, so that it reads the same on every processor."""
        filling = {"examples": "examples", "axis": "cells of an axis", "wavefront": "cells of a diagonal"}[self.lanes]
        lists = {
            "turned": self.turned,
            "copied": self.copied,
            "matrix products": self.matrices,
            "dot products": self.dots,
            "compiled in": [f"{x} = {n}" for x, n in self.constants],
        }
        parts = [f"{filling} in {'lanes' if self.team is None else 'threads'}, in {self.scalar}"]
        parts += [f"{heading}: {', '.join(sorted(names))}" for heading, names in lists.items() if names]
        return "; ".join(parts)
