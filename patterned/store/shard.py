"""Reading one shard."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..stats.frames import Frame
from ..stats.readers.files import READERS
from .chunks import ChunkedArray
from .columns import ATOMS, KINDS, Column, Packed, decode
from .layout import METADATA, SHARD_KEY, SHARDS, DamageError, ShardEntry

ChunkCache = Callable[[ChunkedArray, int], np.ndarray]


def chunk_cache(chunks: int = 128) -> ChunkCache:
    """By default, enough for going through frames in order."""
    return lru_cache(chunks)(ChunkedArray.chunk)


class Shard:
    """A shard whose manifest is the one that the root lists."""

    def __init__(self, store: Path, entry: ShardEntry, cache: ChunkCache = ChunkedArray.chunk) -> None:
        self.path, self.name, self._cache = store / SHARDS / entry.name, entry.name, cache
        try:
            text = (self.path / METADATA).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            what = "the shard's manifest" if self.path.exists() else "the shard"
            raise DamageError(self.path, f"{what} is missing") from None
        if zlib.crc32(text) != entry.checksum:
            raise DamageError(self.path, "the shard's manifest does not match its checksum")
        manifest = json.loads(text)["attributes"][SHARD_KEY]
        self.frames: int = manifest["frames"]
        self.capacity: int = manifest["capacity"]
        self.symmetrized: bool = manifest["symmetrized"]
        self.has_earlier_readers: bool = manifest.get("readers", 1) < READERS
        self.metadata: dict[str, int] = manifest["metadata"]
        self.columns = [Column(**column) for column in manifest["columns"]]
        self.arrays = {
            name: ChunkedArray(f"{self.path}/{name}", **record) for name, record in manifest["arrays"].items()
        }

    def read(self, array: str) -> np.ndarray:
        return self.arrays[array].read()

    def rows(self, group: str, array: str, start: int, stop: int) -> np.ndarray:
        return self.arrays[f"{group}/{array}"].rows(start, stop, self._cache)

    def row(self, group: str, array: str, number: int) -> np.ndarray:
        return self.rows(group, array, number, number + 1)[0]

    def sources(self) -> list[str]:
        """The sources of this shard's frames, each once."""
        names = self.read("origin/names").tobytes()
        return [_name(names[start:stop]) for start, stop in pairwise(self.read("origin/name_offsets").tolist())]

    def origin(self, number: int) -> tuple[str, int]:
        """A frame's source, and its position there."""
        source = int(self.row("origin", "source", number))
        start, stop = self.rows("origin", "name_offsets", source, source + 2).tolist()
        return _name(self.rows("origin", "names", start, stop).tobytes()), int(self.row("origin", "position", number))

    def value(self, column: Column, number: int, keep_packed: bool = False) -> Any:
        """A frame's value in a column where it is present."""
        value = decode(column, partial(self.rows, column.path), number)
        return value.unpacked() if isinstance(value, Packed) and not keep_packed else value

    def frame(self, number: int, type_map: Sequence[str], keep_packed: bool = False) -> Frame:
        """A frame as it was written; or with its symmetric matrices still `Packed`."""
        fields: dict[str, dict[str, Any]] = {kind: {} for kind in (ATOMS, *KINDS)}
        for column in self.columns:
            if self.row(column.path, "present", number):
                fields[column.kind][column.name] = self.value(column, number, keep_packed)
        atoms = fields.pop(ATOMS)
        species = [type_map[code] for code in atoms["species"].tolist()] if "species" in atoms else None
        source, position = self.origin(number)
        return Frame(species=species, types=atoms.get("types"), source=source, position=position, **fields)


def _name(encoded: bytes) -> str:
    return encoded.decode("utf-8", "surrogatepass")
