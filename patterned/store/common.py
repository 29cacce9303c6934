"""The four fields that every format has, found under whichever names a frame's format gave them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..stats.frames import Frame
from ..stats.readers.fields import FOUND_PREFIX

# Each list is in order of preference, and a name in lower case stands for any letter case.
_POSITIONS = "positions", "pos", "coord"
_FORCES = "forces", "force", "ref_forces", "ref_force", "dft_forces", "dft_force"
_ENERGY = "energy", "ref_energy", "dft_energy", "total_energy", "E", "e_pot"
_CELL = "cell", "lattice", "box"


def positions_of(frame: Frame) -> np.ndarray | None:
    return _first(frame, _POSITIONS, [(3,)], per_atom=True)


def forces_of(frame: Frame) -> np.ndarray | None:
    return _first(frame, _FORCES, [(3,)], per_atom=True)


def energy_of(frame: Frame) -> np.ndarray | None:
    energy = _first(frame, _ENERGY, [(), (1,)])
    return None if energy is None else energy.reshape(())


def cell_of(frame: Frame) -> np.ndarray | None:
    """The cell's vectors as rows. For a molecule, ASE writes zeros, and DeePMD any box along with `nopbc`."""
    cell = _first(frame, _CELL, [(3, 3), (9,), (3,)])
    if cell is None or not cell.any() or frame.values.get("nopbc"):
        return None
    return np.diag(cell) if cell.shape == (3,) else cell.reshape(3, 3)


def _first(
    frame: Frame, names: Sequence[str], shapes: Sequence[tuple[int, ...]], per_atom: bool = False
) -> np.ndarray | None:
    """The first of the named fields that holds numbers of a fitting shape, with integers widened to floats."""
    fields = frame.arrays if per_atom else frame.values
    for name in names:
        for key in sorted((key for key in fields if name in (key, key.lower())), key=lambda key: key != name):
            value = fields[key]
            is_placeholder = not np.all(frame.values.get(FOUND_PREFIX + key, True))
            if value.dtype.kind in "iuf" and value.shape[per_atom:] in shapes and not is_placeholder:
                return value if value.dtype.kind == "f" else value.astype(np.float64)
    return None
