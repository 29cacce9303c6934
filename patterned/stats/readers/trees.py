"""The tree of a DeePMD system, in a directory or an HDF5 group, as arrays that are read a slice at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ...errors import FormatError, brief, import_extra
from ...util import open_text
from ..frames import bad_frame

GROUP_MARK = "#"

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_INTEGER_TEXT = "real_atom_types", "numb_copy"


class NpyArray:
    """A .npy file. It is mapped afresh for each slice, so that the pages already read leave memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.shape: tuple[int, ...] = self._mapped().shape

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(self._mapped()[rows])

    def _mapped(self) -> np.ndarray:
        try:
            return np.lib.format.open_memmap(self._path, "r")
        except (ValueError, EOFError) as error:
            raise FormatError(f"{self._path} is damaged or is not an array of numbers: {error}") from None


class TextArray:
    """A .raw file, one frame to a line. Slices are quick when they come in order."""

    def __init__(self, path: Path) -> None:
        self._path, self._row, self._offset = path, 0, 0
        with _open_text(path) as file:
            lines = _lines(file)
            width = len(next(lines, "").split())
            self.shape: tuple[int, ...] = (bool(width) + sum(1 for _ in lines), width)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if start < self._row:
            self._row = self._offset = 0
        with _open_text(self._path) as file:
            file.seek(self._offset)
            lines = list(islice(_lines(file), start - self._row, stop - self._row))
            self._row, self._offset = stop, file.tell()
        values = np.empty((len(lines), self.shape[1]))
        for row, line in enumerate(lines):
            words = line.replace("D", "e").replace("d", "e").split()
            if len(words) != self.shape[1]:
                raise bad_frame(str(self._path), start + row, f"{len(words)} values, but frame 0 has {self.shape[1]}")
            try:
                values[row] = list(map(float, words))
            except ValueError:
                raise bad_frame(str(self._path), start + row, f"expected numbers, not {brief(line)}") from None
        whole = self._path.stem in _INTEGER_TEXT and np.isfinite(values).all() and not (values % 1).any()
        return values.astype(np.int64) if whole else values


def flat_slice(array: Any, start: int, stop: int) -> np.ndarray:
    """Part of an array's entries in C order, reading little more than that part."""
    if isinstance(array, TextArray):
        axis = 0
    else:  # A single long row is sliced along its length.
        axis = next((axis for axis, size in enumerate(array.shape) if size > 1), len(array.shape) - 1)
    width = prod(array.shape[axis + 1 :])
    rows = slice(start // width, -(-stop // width))
    return np.ravel(array[(*[0] * axis, rows) if axis else rows])[start % width :][: stop - start]


def _open_text(path: Path) -> AbstractContextManager[TextIO]:
    return open_text(path, str(path), errors="replace")


def _lines(file: TextIO) -> Iterator[str]:
    """The lines that hold more than a comment. Iterating over the file itself would disable `tell`."""
    return filter(None, (line.partition("#")[0].strip() for line in iter(file.readline, "")))


class Directory:
    def __init__(self, path: Path) -> None:
        self._path = path

    def entries(self, folder: str = "") -> list[str]:
        path = self._path / folder
        return sorted(name for name in os.listdir(path) if name[0] != ".") if path.is_dir() else []

    def words(self, name: str) -> list[str]:
        with _open_text(self._path / name) as file:
            return " ".join(_lines(file)).split()

    def array(self, name: str) -> Any:
        return (NpyArray if name.endswith(".npy") else TextArray)(self._path / name)


class Group:
    def __init__(self, group: Any) -> None:
        self._group = group

    def entries(self, folder: str = "") -> list[str]:
        node = self._group[folder] if folder else self._group
        return sorted(node) if hasattr(node, "keys") else []

    def words(self, name: str) -> list[str]:
        items = np.ravel(self._group[name][()]).tolist()
        return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]

    def array(self, name: str) -> Any:
        return self._group[name]


Tree = Directory | Group


@contextmanager
def open_tree(path: Path, group: str | None) -> Iterator[Tree]:
    if group is None:
        yield Directory(path)
    else:
        with open_group(path, group) as node:
            yield Group(node)


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE or path.suffix.lower() in (".hdf5", ".h5")


@contextmanager
def open_group(path: Path, group: str) -> Iterator[Any]:
    h5py = import_extra("h5py", "data")
    try:
        with h5py.File(path, "r") as file:
            if group not in file:
                raise FormatError(f"{path} has no group {group}; at its top are {brief(sorted(file), 200)}")
            yield file[group]
    except OSError as error:
        raise FormatError(f"{path} cannot be read as HDF5: {error}") from None
