"""Telling per-atom arrays and matrices from per-frame values, in formats that do not say which is which."""

from __future__ import annotations

from math import isqrt

import numpy as np

from ..frames import Frame, bad_frame

ATOM_PREFIXES = "atom_", "atomic_"
#: DeePMD fills a missing label with zeros, and sets the flag find_KEY to 0.
FOUND_PREFIX = "find_"

_VECTORS = "coord", "force", "spin", "force_mag", "velocity"
# Such labels are often given for some types only, and 3 values for a third of the atoms look like 1 for each.
_WIDTHS = {"dipole": 3, "polarizability": 9, "polar": 9}
_MATRICES = "hessian", "fock", "hamiltonian", "overlap", "density_matrix"


def is_per_atom(name: str) -> bool:
    return name in _VECTORS or name == "aparam" or name.startswith(ATOM_PREFIXES)


def as_matrix(name: str, value: np.ndarray) -> np.ndarray | None:
    """The value as a square matrix, if that is what its whole name says it is: hessian_eigenvalues is no matrix."""
    if name.lower() not in _MATRICES or not value.ndim or value.dtype.kind not in "fiuc":
        return None
    side = isqrt(value.size)
    return value.reshape(side, side) if side * side == value.size else None


def add_value(frame: Frame, name: str, value: np.ndarray) -> None:
    """File a field that is not per-atom."""
    if (matrix := as_matrix(name, value)) is None:
        frame.values[name] = value
    else:
        frame.matrices[name] = matrix


def add_field(frame: Frame, name: str, value: np.ndarray, real: np.ndarray) -> None:
    """File a field of DeePMD's where it belongs. `real` is False for the atoms that are padding."""
    slots = len(real)
    if name in _VECTORS and value.size != 3 * slots:
        raise bad_frame(frame.source, frame.position, f"{name} has {value.size} values for {slots} atoms")
    if is_per_atom(name) and slots and value.size and value.size % slots == 0:
        width = value.size // slots
        if _WIDTHS.get(name.partition("_")[2], width) == width:
            shape = value.shape[1:] if value.ndim > 1 and len(value) == slots else (width,) * (width > 1)
            frame.arrays[name] = value.reshape(slots, *shape)[real]
            return
    if (matrix := as_matrix(name, value)) is not None:
        kept = np.repeat(real, 3)
        frame.matrices[name] = matrix[np.ix_(kept, kept)] if len(matrix) == 3 * slots and not real.all() else matrix
    else:
        frame.values[name] = value.reshape(()) if value.shape == (1,) else value


def check_types(types: np.ndarray, ntypes: int | None, source: str, first: int) -> np.ndarray:
    """Rows of atom types, for the frames from `first` on, as integers that are -1 or within the type map."""
    if types.dtype.kind not in "iuf":
        raise bad_frame(source, first, f"atom types must be integers, not {types.dtype}")
    bad = ~((types >= -1) & (types < (2**16 if ntypes is None else ntypes)))
    if types.dtype.kind == "f":
        bad |= types != np.floor(types)
    if bad.any():
        row, atom = np.argwhere(bad)[0]
        allowed = "an index" if ntypes is None else f"an index into the type map's {ntypes} names"
        raise bad_frame(source, first + row, f"atom {atom} has type {types[row, atom]:g}, which is not -1 or {allowed}")
    return types if types.dtype.kind == "i" else types.astype(np.int64)


def new_frame(types: np.ndarray, names: list[str] | None, source: str, position: int) -> Frame:
    """A frame of the real atoms among `types`."""
    real = types[types >= 0]
    if names is None:
        return Frame(None, real, source=source, position=position)
    return Frame([names[number] for number in real.tolist()], source=source, position=position)
