"""One array on disk: written by zarr, and read back a checked chunk at a time.

Zarr reads a missing chunk as fill values, and spends milliseconds on each read. So ordinary reads
find a chunk through the index at the end of the array's file, and compare it with the checksum that
the shard recorded.
"""

from __future__ import annotations

import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import import_extra
from .layout import DamageError

CHUNK_BYTES = 2**16

_INDEX_ENTRY = struct.Struct("<QQ")  # a chunk's offset and length
_CRC_BYTES = 4


def write_array(directory: Path, values: np.ndarray) -> dict[str, Any]:
    """Write an array as one file of small chunks, and return what `ChunkedArray` needs to read it."""
    zarr = import_extra("zarr", "data")
    length, *row = (max(1, n) for n in values.shape)
    rows = max(1, min(length, CHUNK_BYTES // (math.prod(row) * values.itemsize)))
    count = -(-length // rows)
    array = zarr.create_array(
        directory,
        shape=values.shape,
        dtype=values.dtype.name,  # zarr does not know NumPy's second int64, `longlong`
        chunks=(rows, *row),
        shards=(rows * count, *row),
        compressors=[zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), zarr.codecs.Crc32cCodec()],
        config={"write_empty_chunks": True},
        zarr_format=3,
    )
    size, checksums = 0, []
    if values.size:
        array[...] = values
        with open(_chunk_file(directory, values.ndim), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            checksums = [zlib.crc32(_encoded(file, size, count, number)) for number in range(count)]
    return {"shape": values.shape, "dtype": array.dtype.name, "chunk_rows": rows, "bytes": size, "checksums": checksums}


@dataclass(eq=False)
class ChunkedArray:
    """An array that `write_array` wrote. Reading raises `DamageError` unless it is as it was."""

    directory: str
    shape: list[int]
    dtype: str
    chunk_rows: int
    bytes: int
    checksums: list[int]

    @property
    def file(self) -> str:
        return _chunk_file(self.directory, len(self.shape))

    def read(self) -> np.ndarray:
        """The whole array."""
        count = len(self.checksums)
        whole = np.empty((max(self.shape[0], count * self.chunk_rows), *self.shape[1:]), self._dtype)
        for number, encoded in enumerate(self.checked(range(count))):
            _decompressor()(encoded, whole[number * self.chunk_rows : (number + 1) * self.chunk_rows])
        return whole[: self.shape[0]]

    def chunk(self, number: int) -> np.ndarray:
        (encoded,) = self.checked(range(number, number + 1))
        return np.frombuffer(_decompressor()(encoded), self._dtype).reshape(self.chunk_rows, *self.shape[1:])

    def rows(self, start: int, stop: int, cached_chunk: Callable[[ChunkedArray, int], np.ndarray]) -> np.ndarray:
        """A copy of some rows."""
        if start == stop or not self.checksums:
            return np.empty((stop - start, *self.shape[1:]), self._dtype)
        step = self.chunk_rows
        chunk = cached_chunk if step > 1 else ChunkedArray.chunk  # a row with a chunk to itself can be any size
        first, last = start // step, (stop - 1) // step
        if first == last:
            return chunk(self, first)[start - first * step : stop - first * step].copy()
        return np.concatenate(
            [chunk(self, n)[max(0, start - n * step) : stop - n * step] for n in range(first, last + 1)]
        )

    def checked(self, numbers: range) -> Iterator[memoryview]:
        """The compressed bytes of some chunks."""
        if not numbers:
            return
        path = self.file
        try:
            with open(path, "rb", buffering=0) as file:
                if (size := os.fstat(file.fileno()).st_size) != self.bytes:
                    raise DamageError(path, f"the chunk file has {size:,} bytes, and {self.bytes:,} were written")
                for number in numbers:
                    encoded = _encoded(file, size, len(self.checksums), number)
                    if zlib.crc32(encoded) != self.checksums[number]:
                        raise DamageError(path, f"chunk {number} does not match its checksum")
                    yield memoryview(encoded)[:-_CRC_BYTES]
        except (FileNotFoundError, NotADirectoryError):
            raise DamageError(path, "the chunk file is missing") from None

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")


def _chunk_file(directory: str | Path, ndim: int) -> str:
    return f"{directory}/c{'/0' * ndim}"


def _encoded(file: BinaryIO, size: int, count: int, number: int) -> bytes:
    file.seek(size - _CRC_BYTES - (count - number) * _INDEX_ENTRY.size)
    offset, length = _INDEX_ENTRY.unpack(file.read(_INDEX_ENTRY.size))
    if offset + length > size:
        return b""
    file.seek(offset)
    return file.read(length)


@cache
def _decompressor() -> Callable[..., Any]:
    blosc: Any = import_extra("numcodecs.blosc", "data")
    blosc.use_threads = False  # as zarr has it: Blosc's threads do not survive a DataLoader's fork
    return blosc.decompress
