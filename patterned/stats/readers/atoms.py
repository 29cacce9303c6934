"""ASE's `Atoms` and database rows as frames. Fields keep the names that ASE gives them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import import_extra
from ..elements import element_of
from ..frames import Frame, bad_frame
from .fields import add_value

_ATOM_RESULTS = "forces", "energies", "stresses", "charges", "magmoms", "born_effective_charges"
_ROW_ARRAYS = "positions", "initial_magmoms", "initial_charges", "masses", "tags", "momenta", *_ATOM_RESULTS
# These describe the row and not the calculation.
_BOOKKEEPING = "numbers", "id", "unique_id", "ctime", "mtime", "user", "calculator_parameters"


def is_atoms(item: Any) -> bool:
    return hasattr(item, "get_chemical_symbols")


def is_row(item: Any) -> bool:
    return hasattr(item, "toatoms")


def frame_of_atoms(
    atoms: Any, source: str, position: int, only: Collection[str] | None = None, *, just_read: bool = False
) -> Frame:
    """A frame of `info`, `arrays` and the calculator's finished results. Nothing is calculated.

    Results count only if they are those of these atoms: one calculator is often attached to many.
    """
    results = getattr(atoms.calc, "results", {})
    if results and not just_read and atoms.calc.check_state(atoms):
        results = {}
    values = {**atoms.info, "cell": atoms.cell.array, "pbc": atoms.pbc}
    arrays = {name: array for name, array in atoms.arrays.items() if name != "numbers"}
    for name, result in results.items():
        (arrays if name in _ATOM_RESULTS else values)[name] = result
    return frame_of_fields(atoms.numbers, values, arrays, source, position, only)


def frame_of_row(row: Any, source: str, position: int, only: Collection[str] | None = None) -> Frame:
    """A frame of a row's columns, key-value pairs and `data`, where fairchem keeps the charge and the spin."""
    data = dict(row.data or {})
    # MACE's converter keeps `info` and `arrays` under these two keys.
    info, arrays = data.pop("__info__", {}), dict(data.pop("__arrays__", {}))
    values = data | info
    for name in row:
        if name not in _BOOKKEEPING and row[name] is not None:
            (arrays if name in _ROW_ARRAYS else values)[name] = row[name]
    return frame_of_fields(row.numbers, values, arrays, source, position, only)


def frame_of_fields(
    numbers: Any,
    values: Mapping[str, Any],
    arrays: Mapping[str, Any],
    source: str,
    position: int,
    only: Collection[str] | None,
) -> Frame:
    """A frame of atomic numbers, and of copies of the fields that are wanted and are not None."""

    def wanted(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {str(key): _array(x) for key, x in fields.items() if (only is None or key in only) and x is not None}

    try:
        frame = Frame(list(map(element_of, np.asarray(numbers).tolist())), source=source, position=position)
    except (ValueError, TypeError) as error:
        raise bad_frame(source, position, str(error)) from None
    for name, value in wanted(values).items():
        add_value(frame, name, value)
    for name, array in wanted(arrays).items():
        (frame.arrays if array.shape[:1] == (len(numbers),) else frame.values)[name] = array
    return frame


def _array(value: Any) -> np.ndarray:
    """Numbers or text as they are, and anything else, such as a dict or a ragged list, as text in ASE's JSON."""
    with suppress(ValueError):
        array = np.array(value)
        if array.dtype.kind in "biufcUS":
            return array
    try:
        return np.array(import_extra("ase.io.jsonio", "data").encode(value))
    except TypeError:
        return np.array(str(value))
