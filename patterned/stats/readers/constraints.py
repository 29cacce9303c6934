"""ASE's constraints as fields of a frame."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import import_extra

MOVE_MASK, SCALED_MOVE_MASK, CONSTRAINTS = FIELDS = "move_mask", "scaled_move_mask", "constraints"


def constraint_fields(constraints: Iterable[Any], natoms: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Per-frame values and per-atom arrays. A mask is True where an atom is free to move.

    `move_mask` is that of extended XYZ: a flag for each atom, or for each Cartesian axis if some are fixed singly.
    `scaled_move_mask` is along the cell's vectors. Any other constraint is listed as ASE writes it.
    """
    kinds, others = import_extra("ase.constraints", "data"), []
    whole, cartesian, scaled = np.ones(natoms, bool), np.ones((natoms, 3), bool), np.ones((natoms, 3), bool)
    by_axis = False
    for constraint in constraints:
        if isinstance(constraint, kinds.FixAtoms):
            whole[constraint.index] = False
        elif isinstance(constraint, kinds.FixCartesian):
            cartesian[constraint.index] &= ~constraint.mask
            by_axis = True
        elif isinstance(constraint, kinds.FixScaled):
            scaled[constraint.index] &= ~constraint.mask
        else:
            others.append(constraint)
    masks = {MOVE_MASK: cartesian & whole[:, None] if by_axis else whole, SCALED_MOVE_MASK: scaled}
    return {CONSTRAINTS: others or None}, {name: mask for name, mask in masks.items() if not mask.all()}
