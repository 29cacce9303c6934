"""What must hold among the arrays of a shard, whatever wrote them.

Each check raises `Violation` at the first rule that is broken, since later rules rest on earlier ones.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from .builder import count_arrays
from .columns import ARRAYS, ATOMS, BYTES, FLAT, MATRICES, PACKED, PAIRS, ROWS, VALUES, Column
from .layout import Root

Arrays = Mapping[str, np.ndarray]


class Violation(Exception):
    """A broken rule, and the first frame of the shard that breaks it, if it is a matter of one frame."""

    def __init__(self, message: str, frame: int | None = None) -> None:
        super().__init__(message)
        self.frame = frame


def check_origin(arrays: Arrays, frames: int) -> None:
    _check_lengths(arrays, frames, "source", "position")
    sources, source, position = len(arrays["stamps"]), arrays["source"], arrays["position"]
    try:
        _check_offsets(arrays["name_offsets"], sources, len(arrays["names"]))
    except Violation as violation:
        raise Violation(f"in the names of the sources, {violation}") from None
    _require((source >= 0) & (source < sources), lambda f: f"its source is number {source[f]} of {sources}")
    _require(position >= 0, lambda f: f"its position is {position[f]}")


def check_counts(arrays: Arrays, frames: int) -> None:
    _check_lengths(arrays, frames, "natoms", "named", "types", "values")
    if arrays["types"].shape != arrays["values"].shape:
        raise Violation(f"types has shape {arrays['types'].shape} and values {arrays['values'].shape}")
    totals, natoms = arrays["values"].sum(1, dtype=np.int64), arrays["natoms"]
    _require(totals == natoms, lambda f: f"the counts add up to {totals[f]}, and it has {natoms[f]} atoms")


def check_column(column: Column, frames: int, natoms: np.ndarray | None, root: Root, arrays: Arrays) -> None:
    """The atom counts are None if they are damaged themselves."""
    _check_lengths(arrays, frames, *{"present", "shapes", "widths"} & arrays.keys())
    present, offsets = arrays["present"], arrays["offsets"]
    _check_offsets(offsets, frames, None)
    lengths = np.diff(offsets)
    _require(present | (lengths == 0), lambda f: f"it is flagged absent, but its offsets span {lengths[f]} entries")

    def require(holds: np.ndarray, complaint: Callable[[int], str]) -> None:
        _require(holds | ~present, complaint)

    def require_lengths(expected: np.ndarray, why: str) -> None:
        require(lengths == expected, lambda f: f"its offsets span {lengths[f]} entries, not the {expected[f]} {why}")

    if column.form == ROWS and column.kind == VALUES:
        require_lengths(np.ones(frames, int), "of a value that is flagged present")
    elif column.form != ROWS:
        shapes = arrays["shapes"]
        require(shapes.min(1, initial=0) >= 0, lambda f: f"its shape is {shapes[f].tolist()}")
        if column.kind == MATRICES:
            require(shapes[:, 0] == shapes[:, 1], lambda f: f"its shape {shapes[f].tolist()} is not square")
        if column.form == PACKED:
            require_lengths(shapes[:, 0] * (shapes[:, 0] + 1) // 2, "of a packed triangle of its size")
        elif column.form == FLAT:
            require_lengths(shapes.prod(1), "of its shape")
        else:
            least = shapes.prod(1) * arrays["widths"]
            most = least if column.form == BYTES else 4 * least
            require((least <= lengths) & (lengths <= most), lambda f: f"{lengths[f]} bytes do not fit its shape")
    if column.kind in (ATOMS, ARRAYS) and natoms is not None:
        rows = lengths if column.form == ROWS else arrays["shapes"][:, 0]
        require(rows == natoms, lambda f: f"its offsets give it {rows[f]} rows, and it has {natoms[f]} atoms")
    _check_offsets(offsets, frames, len(arrays["data"]))
    if column.kind == ATOMS:
        ntypes = len(root.type_map) if column.name == "species" else root.unnamed_types
        _check_indices(arrays["data"], lengths, np.full(frames, ntypes), "an atom's type")
    if column.kind == PAIRS:
        if arrays["indices"].shape != (offsets[-1], 2):
            raise Violation(f"the pair indices have shape {arrays['indices'].shape}, not ({offsets[-1]}, 2)")
        if natoms is not None:
            _check_indices(arrays["indices"], lengths, natoms, "a pair index")


def _check_indices(indices: np.ndarray, lengths: np.ndarray, limits: np.ndarray, what: str) -> None:
    """Each frame has `lengths` rows of indices, which lie below its limit."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    for wrong in np.argwhere(((indices.T < 0) | (limits[owners] <= indices.T)).T)[:1]:
        frame = int(owners[wrong[0]])
        raise Violation(f"{what} is {indices[tuple(wrong)]}, outside 0 to {limits[frame] - 1}", frame)


def check_counts_of_atoms(counts: Arrays, atoms: list[tuple[Column, Arrays]]) -> None:
    """The counts, which are all that the fit reads, are those of the atoms."""
    natoms, named = counts["natoms"], counts["named"]
    owners = np.repeat(np.arange(len(natoms)), natoms)
    types, has_species = np.zeros(len(owners), int), np.zeros(len(natoms), bool)
    for column, arrays in sorted(atoms, key=lambda pair: pair[0].name == "species"):  # species win over types
        types[arrays["present"][owners]] = arrays["data"]
        has_species |= arrays["present"] & (column.name == "species")
    _require(named == has_species, lambda f: f"it is flagged as {'having' if named[f] else 'lacking'} species")
    expected = count_arrays(natoms, types, named)
    if expected["types"].shape != counts["types"].shape:
        raise Violation(f"the counts have shape {counts['types'].shape}, and the atoms give {expected['types'].shape}")
    agree = (expected["types"] == counts["types"]) & (expected["values"] == counts["values"])
    _require(agree.all(1), lambda f: "the counts are not those of its atoms")


def _check_lengths(arrays: Arrays, frames: int, *names: str) -> None:
    for name in sorted(names):
        if len(arrays[name]) != frames:
            raise Violation(f"{name} has {len(arrays[name])} rows for {frames} frames")


def _check_offsets(offsets: np.ndarray, count: int, end: int | None) -> None:
    if offsets.shape != (count + 1,):
        raise Violation(f"the offsets have shape {offsets.shape}, not ({count + 1},)")
    if offsets[0] != 0:
        raise Violation(f"the offsets start at {offsets[0]}, not 0", 0)
    _require(offsets[1:] >= offsets[:-1], lambda f: f"the offsets decrease from {offsets[f]} to {offsets[f + 1]}")
    if end is not None and offsets[-1] != end:
        raise Violation(f"the offsets end at {offsets[-1]}, and the data at {end}", count - 1)


def _require(holds: np.ndarray, complaint: Callable[[int], str]) -> None:
    if len(broken := np.flatnonzero(~holds)):
        more = f" ({len(broken):,} frames of this shard break this rule)" if len(broken) > 1 else ""
        raise Violation(complaint(broken[0]) + more, int(broken[0]))
