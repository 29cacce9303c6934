"""ASE's `Atoms` and database rows as frames. Fields keep the names that ASE gives them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import import_extra
from ..elements import element_of
from ..frames import Frame, bad_frame
from .constraints import FIELDS as CONSTRAINT_FIELDS
from .constraints import constraint_fields
from .fields import add_value

_ATOM_RESULTS = "forces", "energies", "stresses", "charges", "magmoms", "born_effective_charges"
_ROW_ARRAYS = "positions", "initial_magmoms", "initial_charges", "masses", "tags", "momenta", *_ATOM_RESULTS
# These describe the row and not the calculation.
_BOOKKEEPING = "numbers", "id", "unique_id", "ctime", "mtime", "user"
_PARAMETERS = "calculator_parameters"
_BANDS = "kpoint_weights", "eigenvalues", "occupations"


def is_atoms(item: Any) -> bool:
    return hasattr(item, "get_chemical_symbols")


def is_row(item: Any) -> bool:
    return hasattr(item, "toatoms")


def frame_of_atoms(
    atoms: Any, source: str, position: int, only: Collection[str] | None = None, *, just_read: bool = False
) -> Frame:
    """A frame of `info`, `arrays`, the constraints and the calculator's finished results. Nothing is calculated.

    Results count only if they are those of these atoms: one calculator is often attached to many.
    """
    results = getattr(atoms.calc, "results", {})
    if results and not just_read and atoms.calc.check_state(atoms):
        results = {}
    values = {"cell": atoms.cell.array, "pbc": atoms.pbc}
    if atoms.get_celldisp().any():
        values["celldisp"] = atoms.get_celldisp().ravel()
    constrained, arrays = constraint_fields(atoms.constraints, len(atoms)) if atoms.constraints else ({}, {})
    for name, result in results.items():
        (arrays if name in _ATOM_RESULTS else values)[name] = result
    if results:
        values |= _calculation(atoms.calc, only)
    own_arrays = {name: array for name, array in atoms.arrays.items() if name != "numbers"}
    values, arrays = _joined(values | constrained, atoms.info, "info"), _joined(arrays, own_arrays, "arrays")
    return frame_of_fields(atoms.numbers, values, arrays, source, position, only)


def frame_of_row(row: Any, source: str, position: int, only: Collection[str] | None = None) -> Frame:
    """A frame of a row's columns, key-value pairs and `data`, where fairchem keeps the charge and the spin."""
    constraints = row.constraints if only is None or any(name in only for name in CONSTRAINT_FIELDS) else ()
    values, arrays = constraint_fields(constraints, len(row.numbers)) if constraints else ({}, {})
    for name in row:
        if name not in _BOOKKEEPING:
            (arrays if name in _ROW_ARRAYS else values)[name] = row[name]
    values[_PARAMETERS] = values.get(_PARAMETERS) or None
    data = dict(row.data or {})
    # MACE's converter keeps `info` and `arrays` under these two keys.
    values = _joined(values, data.pop("__info__", {}), "info")
    arrays = _joined(arrays, data.pop("__arrays__", {}), "arrays")
    return frame_of_fields(row.numbers, _joined(values, data, "data"), arrays, source, position, only)


def _calculation(calculator: Any, only: Collection[str] | None) -> dict[str, Any]:
    """What a calculator knows besides its results: its settings, and the bands that a DFT program's output gave."""
    name = getattr(calculator, "name", None)
    found = {
        "calculator": None if name == "unknown" else name,
        _PARAMETERS: getattr(calculator, "parameters", None) or None,
    }
    if not isinstance(calculator, import_extra("ase.calculators.singlepoint", "data").SinglePointDFTCalculator):
        return found
    found |= {"fermi_level": calculator.eFermi, "ibz_kpoints": calculator.ibz_kpts, "bz_kpoints": calculator.bz_kpts}
    if calculator.kpts and (only is None or any(name in only for name in _BANDS)):
        spins = [[k for k in calculator.kpts if k.s == spin] for spin in sorted({k.s for k in calculator.kpts})]
        found["kpoint_weights"] = [k.weight for k in spins[0]]
        for name, attribute in ("eigenvalues", "eps_n"), ("occupations", "f_n"):
            bands = [[getattr(k, attribute) for k in kpoints] for kpoints in spins]
            found[name] = bands if np.size(bands[0][0]) else None
    return found


def _joined(first: Mapping[str, Any], second: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """The fields of both. Where they give one name different values, the second's is called ORIGIN.NAME."""
    joined = {name: value for name, value in first.items() if value is not None}
    for name, value in second.items():
        if name not in joined:
            joined[name] = value
        elif value is not None and not np.array_equal(_array(joined[name]), _array(value)):
            joined[f"{origin}.{name}"] = value
    return joined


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
    """Numbers or text as they are, and anything else, such as a dict or a ragged or mixed list, in ASE's JSON."""
    with suppress(ValueError):
        array = np.array(value)
        is_mixed = array.dtype.kind == "U" and not all(isinstance(x, str) for x in np.array(value, object).flat)
        if array.dtype.kind in "biufcUS" and not is_mixed:
            return array
    try:
        return np.array(import_extra("ase.io.jsonio", "data").encode(value))
    except (TypeError, ValueError, RuntimeError):
        return np.array(str(value))
