"""Cutting an array into pieces, for a recursion that no one time per array can order.

A chart that grows both ways from its diagonal is one: its two triangles need opposite times.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from ..rules import Affine
from .polyhedra import Polyhedron
from .program import Piece


def cut(piece: Piece) -> list[Piece]:
    """Pieces whose regions do not meet. The cells between them are left to the caller."""
    groups = [([statement], [statement.shadow(statement.out.indices)]) for statement in piece.statements]
    while True:
        regions = [_hull(shadows) for _, shadows in groups]
        pairs = combinations(range(len(groups)), 2)
        if (
            pair := next((x for x in pairs if not Polyhedron.of(regions[x[0]] + regions[x[1]]).is_empty), None)
        ) is None:
            break
        for ours, theirs in zip(groups[pair[0]], groups.pop(pair[1]), strict=True):
            ours.extend(theirs)  # type: ignore[attr-defined]
    if len(groups) < 2:
        return [piece]
    named = enumerate(zip(groups, regions, strict=True))
    return [Piece(f"{piece.array}/{number}", piece.array, own, region) for number, ((own, _), region) in named]


def _hull(shadows: Sequence[Sequence[Affine]]) -> tuple[Affine, ...]:
    """Those of their bounds that hold in all."""
    bounds = dict.fromkeys(bound for own in shadows for bound in own)
    return tuple(bound for bound in bounds if all(Polyhedron.of(own).margin(bound) >= 0 for own in shadows))
