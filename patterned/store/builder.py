"""Gathering frames in memory, and writing them out as one shard."""

from __future__ import annotations

import re
import zlib
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import PatternedError, brief, import_extra
from ..stats.frames import Frame
from ..stats.readers.files import READERS
from ..util import sync
from .chunks import write_array
from .columns import ATOMS, Cell, Column, ColumnBuilder, Variant, atom_count, encode, fields_of, offsets_of
from .layout import METADATA, SHARD_KEY

_SPECIES = Variant(ATOMS, "species", np.dtype(np.intc), 1)
_CELL_OVERHEAD = 100  # bytes of bookkeeping, so that frames of very many small fields also fill a shard
_LONGEST_PATH_NAME = 64


class ShardBuilder:
    """The frames of one shard. Species are numbered by `type_map`, which grows as new ones come."""

    def __init__(self, type_map: Iterable[str], symmetrize: bool) -> None:
        self.type_map = {name: code for code, name in enumerate(type_map)}
        self.symmetrize = symmetrize
        self.nbytes = self.unnamed_types = 0
        self._columns: dict[Variant, ColumnBuilder] = {}
        self._sources: dict[str, int] = {}
        self._stamps: list[int] = []
        self._source, self._position, self._natoms = array("q"), array("q"), array("q")
        self._named, self._types = array("b"), array("i")

    def __len__(self) -> int:
        return len(self._position)

    def add(self, frame: Frame, stamp: int) -> None:
        """Copy a frame. One that is rejected changes nothing."""
        source, position = _origin(frame)
        try:
            cells = [encode(*field) for field in fields_of(frame, self.symmetrize)]
            codes = None if frame.species is None else self._codes(frame.species)
        except PatternedError as error:
            raise PatternedError(f"frame {position} of {source or 'the input'}: {error}") from None
        if codes is not None:
            cells.append(Cell(_SPECIES, (len(codes),), codes.tobytes()))
            self._types += codes
        if frame.types is not None and len(frame.types):
            types = np.asarray(frame.types, np.intc)
            self.unnamed_types = max(self.unnamed_types, int(types.max()) + 1)
            if codes is None:
                self._types.frombytes(types.tobytes())
        for cell in cells:
            if (column := self._columns.get(cell.variant)) is None:
                column = self._columns[cell.variant] = ColumnBuilder(cell.variant)
            column.add(len(self._position), cell)
            self.nbytes += len(cell.data) + len(cell.indices) + _CELL_OVERHEAD
        if source not in self._sources:
            self._sources[source] = len(self._sources)
            self._stamps.append(stamp)
        self._source.append(self._sources[source])
        self._natoms.append(atom_count(frame))
        self._named.append(codes is not None)
        self._position.append(position)

    def write(self, directory: Path, capacity: int) -> int:
        """Write the shard, wait until it is on disk, and return its checksum. A full shard has `capacity` frames."""
        zarr = import_extra("zarr", "data")
        records: dict[str, Any] = {}

        def write_group(path: str, arrays: dict[str, np.ndarray], **attributes: str) -> None:
            zarr.create_group(directory, path=path, attributes=attributes, zarr_format=3)
            for name, values in arrays.items():
                records[f"{path}/{name}"] = write_array(directory / path / name, values)

        write_group("origin", self._origin_arrays())
        write_group("counts", count_arrays(np.array(self._natoms), np.array(self._types), np.array(self._named, bool)))
        columns: list[Column] = []
        for variant, builder in self._columns.items():
            form, arrays = builder.finish(len(self))
            columns.append(Column(_free_path(variant, columns), variant.kind, variant.name, form))
            write_group(columns[-1].path, arrays, name=variant.name, form=form)
        manifest = {
            "frames": len(self),
            "capacity": capacity,
            "symmetrized": self.symmetrize,
            "readers": READERS,
            "columns": [column._asdict() for column in columns],
            "arrays": records,
            "metadata": {
                path.relative_to(directory).as_posix(): zlib.crc32(path.read_bytes())
                for path in sorted(directory.glob(f"*/**/{METADATA}"))
            },
        }
        zarr.open_group(directory, mode="r+").update_attributes({SHARD_KEY: manifest})
        for path in [*directory.rglob("*"), directory]:
            sync(path)
        return zlib.crc32((directory / METADATA).read_bytes())

    def _codes(self, species: Sequence[str]) -> array:
        try:
            if not isinstance(species, str):
                return array("i", map(self.type_map.__getitem__, species))
        except (KeyError, TypeError):
            if all(isinstance(name, str) for name in species):
                return array("i", [self.type_map.setdefault(str(name), len(self.type_map)) for name in species])
        raise PatternedError(f"species must be a list with a name for each atom, not {brief(species)}")

    def _origin_arrays(self) -> dict[str, np.ndarray]:
        names = [source.encode("utf-8", "surrogatepass") for source in self._sources]
        return {
            "source": np.array(self._source),
            "position": np.array(self._position),
            "names": np.frombuffer(b"".join(names), np.uint8),
            "name_offsets": offsets_of([len(name) for name in names]),
            "stamps": np.array(self._stamps, np.uint64),
        }


def count_arrays(natoms: np.ndarray, types: np.ndarray, named: np.ndarray) -> dict[str, np.ndarray]:
    """A row for each frame that lists its types in order, and how many atoms have each; then zeros."""
    ntypes = int(types.max(initial=0)) + 1
    keys, counts = np.unique(np.repeat(np.arange(len(natoms)) * ntypes, natoms) + types, return_counts=True)
    frames, listed_types = np.divmod(keys, ntypes)
    lengths = np.bincount(frames, minlength=len(natoms))
    used = np.arange(lengths.max()) < lengths[:, None]

    def padded(values: np.ndarray) -> np.ndarray:
        rows = np.zeros(used.shape, np.min_scalar_type(values.max(initial=0)))
        rows[used] = values
        return rows

    return {"natoms": natoms, "named": named, "types": padded(listed_types), "values": padded(counts)}


def _origin(frame: Frame) -> tuple[str, int]:
    if not isinstance(frame, Frame):
        raise PatternedError(f"a store takes Frame objects, not {type(frame).__name__}")
    source, position = frame.source, frame.position
    if not isinstance(source, str | Path) or not isinstance(position, int | np.integer) or not 0 <= position < 2**63:
        raise PatternedError(
            f"a frame's source must be a string and its position a count, not {brief(source)} and {brief(position)}"
        )
    return str(source), int(position)


def _free_path(variant: Variant, columns: list[Column]) -> str:
    """A path that any file system takes, even one that ignores case. The true name is an attribute."""
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", variant.name)[:_LONGEST_PATH_NAME] or "_"
    taken = {column.path.lower() for column in columns}
    path, number = f"{variant.kind}/{stem}", 1
    while path.lower() in taken:
        number += 1
        path = f"{variant.kind}/{stem}.{number}"
    return path
