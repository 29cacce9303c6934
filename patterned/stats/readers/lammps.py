"""LAMMPS's files. ASE reads them, but it makes up elements and energies, and leaves out columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from ...util import open_text
from ..frames import Frame
from .ase import AseFile, reading
from .atoms import frame_of_atoms
from .files import picked
from .xyz_values import parse_value, parse_words

TEXT_DUMP = "lammps-dump-text"

# ASE gives these columns other names, if a dump has all of a group.
_RENAMED = ("x", "y", "z"), ("fx", "fy", "fz"), ("q",), ("element",)
_UNREAD_ITEMS = {"TIME": "time", "UNITS": "units"}


class _Snapshot(NamedTuple):
    """What a text dump says of one frame, beyond the box and the step."""

    items: dict[str, str]
    columns: list[str]
    lines: list[str]


class LammpsFile(AseFile):
    """A data file, or a dump in text or binary."""

    def was_read_rightly(self, revision: int) -> bool:
        return revision >= 3  # Before, a dump with forces had an energy of 0.

    def frames_at(self, positions: Iterable[int], only: Collection[str] | None = None) -> Iterator[Frame]:
        snapshots = self._snapshots() if self._kind == TEXT_DUMP else repeat(_Snapshot({}, [], []))
        with reading(self.name):
            for position, (atoms, snapshot) in picked(zip(self._images(), snapshots, strict=False), positions):
                if atoms.calc is not None:
                    atoms.calc.results.pop("energy", None)  # No dump has one; ASE puts a 0 beside the forces.
                # Where a file names no elements, ASE takes its type numbers for atomic numbers.
                numbered = "element" not in snapshot.columns and (atoms.arrays.get("type") == atoms.numbers).all()
                if numbered and atoms.has("momenta") and not atoms.has("masses"):
                    atoms.arrays["velocities"] = atoms.get_velocities()
                    del atoms.arrays["momenta"]  # They are for the masses of those elements.
                atoms.info |= {name: parse_value(text) for name, text in snapshot.items.items()}
                atoms.arrays |= _other_columns(snapshot, atoms.arrays, only)
                frame = frame_of_atoms(atoms, self.name, position, only, just_read=True)
                if numbered:
                    frame.species = list(map(str, atoms.numbers.tolist()))
                yield frame

    def _snapshots(self) -> Iterator[_Snapshot]:
        items, natoms = {}, 0
        with open_text(self._path, self.name, errors="replace") as file:
            for line in file:
                item = line.partition("ITEM:")[2].strip()
                if item in _UNREAD_ITEMS:
                    items[_UNREAD_ITEMS[item]] = next(file).strip()
                elif item == "NUMBER OF ATOMS":
                    natoms = int(next(file).split()[0])
                elif item.startswith("ATOMS"):
                    yield _Snapshot(dict(items), item.split()[1:], list(islice(file, natoms)))


def _other_columns(snapshot: _Snapshot, taken: Collection[str], only: Collection[str] | None) -> dict[str, Any]:
    """The columns that ASE left out, in its order of the atoms, which is by id."""
    columns = snapshot.columns
    renamed = {name for group in _RENAMED if set(group) <= set(columns) for name in group}
    wanted = [name for name in columns if name not in (*taken, *renamed) and (only is None or name in only)]
    if not wanted:
        return {}
    rows = [line.split() for line in snapshot.lines]
    if "id" in columns:
        rows.sort(key=lambda row: int(row[columns.index("id")]))
    return {name: _numbers([row[columns.index(name)] for row in rows]) for name in wanted}


def _numbers(words: list[str]) -> np.ndarray:
    with suppress(ValueError):
        return parse_words(words, "I")
    return parse_words(words, "R")
