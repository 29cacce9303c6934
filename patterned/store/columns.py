"""Turning the fields of frames into columns of plain arrays, and back.

A column holds one field for the frames of a shard in which it has one dtype and rank. Most fields
need just one; an energy that is float32 in some frames and float64 in others takes two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import PatternedError, brief
from ..stats.frames import Frame
from .triangles import is_symmetric, pack_triangle, symmetrized, unpack

ATOMS, VALUES, ARRAYS, PAIRS, MATRICES = "atoms", "values", "arrays", "pairs", "matrices"
KINDS = VALUES, ARRAYS, PAIRS, MATRICES  # the attributes of `Frame` that hold named fields
ROWS, FLAT, PACKED, TEXT, BYTES = "rows", "flat", "packed", "text", "bytes"

_NUMBERS = frozenset(map(np.dtype, "?bhiqBHIQefdFD"))  # flags, and integers, reals and complex numbers of each width
_MOST_TYPES = 2**31

ReadRows = Callable[[str, int, int], np.ndarray]


class Column(NamedTuple):
    """A field's group within a shard, and the form that its values have there."""

    path: str
    kind: str
    name: str
    form: str

    @property
    def field(self) -> str:
        return f"{self.kind}/{self.name}"


class Variant(NamedTuple):
    """What the frames of a column have in common."""

    kind: str
    name: str
    dtype: np.dtype
    ndim: int
    form: str | None = None  # None: rows if the shapes allow it, else flat
    pairs: tuple[np.dtype, tuple[int, ...]] | None = None  # the indices' dtype, and the shape of a pair's value


class Cell(NamedTuple):
    """One field of one frame, copied."""

    variant: Variant
    shape: tuple[int, ...]
    data: bytes
    indices: bytes = b""
    width: int = 0


def atom_count(frame: Frame) -> int:
    atoms = frame.species if frame.species is not None else frame.types
    return 0 if atoms is None else len(atoms)


def fields_of(frame: Frame, symmetrize: bool) -> Iterator[tuple[str, str, Any]]:
    """(kind, name, checked arrays) for every field but the species."""
    if frame.types is not None:
        types = _array(frame.types, ATOMS, "types")
        if types.ndim != 1 or (types.size and not _are_indices(types, _MOST_TYPES)):
            raise PatternedError(f"types must be a list of non-negative integers, not {brief(frame.types)}")
        if len(types) != atom_count(frame):
            raise PatternedError(f"it has {atom_count(frame)} species but {len(types)} types")
        yield ATOMS, "types", types
    natoms = atom_count(frame)
    for name, value in _named(frame.values, VALUES):
        yield VALUES, name, _array(value, VALUES, name)
    for name, value in _named(frame.arrays, ARRAYS):
        array = _array(value, ARRAYS, name)
        if array.shape[:1] != (natoms,):
            raise PatternedError(f"arrays/{name} has shape {array.shape}, not a row for each of {natoms} atoms")
        yield ARRAYS, name, array
    for name, value in _named(frame.pairs, PAIRS):
        yield PAIRS, name, _pair_list(value, name, natoms)
    for name, value in _named(frame.matrices, MATRICES):
        matrix = _array(value, MATRICES, name)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype not in _NUMBERS:
            raise PatternedError(f"matrices/{name} must be square and numeric, not {matrix.dtype} {matrix.shape}")
        yield MATRICES, name, symmetrized(matrix) if symmetrize else matrix


def encode(kind: str, name: str, value: Any) -> Cell:
    if kind == PAIRS:
        indices, value = value
        variant = Variant(kind, name, value.dtype, value.ndim, None, (indices.dtype, value.shape[1:]))
        return Cell(variant, value.shape, value.tobytes(), indices.tobytes())
    if kind == MATRICES:
        form, stored = (PACKED, pack_triangle(value)) if is_symmetric(value) else (FLAT, value)
        return Cell(Variant(kind, name, value.dtype, 2, form), value.shape, stored.tobytes())
    if value.dtype.kind in "US":
        form, data, width = BYTES, value.tobytes(), value.itemsize
        if value.dtype.kind == "U":
            form, data, width = TEXT, _recode(data, "utf-32", "utf-8"), width // 4
        return Cell(Variant(kind, name, np.dtype(np.uint8), value.ndim, form), value.shape, data, b"", width)
    return Cell(Variant(kind, name, value.dtype, value.ndim), value.shape, value.tobytes())


def decode(column: Column, rows: ReadRows, frame: int) -> Any:
    """A frame's value, given a way to read rows of the column's arrays. A packed matrix comes as `Packed`."""
    start, stop = rows("offsets", frame, frame + 2).tolist()
    data = rows("data", start, stop)
    if column.kind == PAIRS:
        return rows("indices", start, stop), data
    if column.form == ROWS:
        return data[0, ...] if column.kind == VALUES else data
    shape = rows("shapes", frame, frame + 1)[0].tolist()
    if column.form == FLAT:
        return data.reshape(shape)
    if column.form == PACKED:
        return Packed(data, shape[0])
    width = rows("widths", frame, frame + 1).item()
    if column.form == BYTES:
        return np.ndarray(shape, f"S{width}", bytearray(data))
    return np.ndarray(shape, f"U{width}", bytearray(_recode(data.tobytes(), "utf-8", "utf-32")))


class Packed(NamedTuple):
    """The lower triangle of a symmetric n × n matrix."""

    values: np.ndarray
    n: int

    def unpacked(self) -> np.ndarray:
        return unpack(self.values, self.n)


class ColumnBuilder:
    """The cells of one variant, gathered until their shard is written."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self._data, self._indices = bytearray(), bytearray()
        self._frames: list[int] = []
        self._shapes: list[int] = []
        self._nbytes: list[int] = []
        self._widths: list[int] = []

    def add(self, frame: int, cell: Cell) -> None:
        self._data += cell.data
        self._indices += cell.indices
        self._frames.append(frame)
        self._shapes += cell.shape
        self._nbytes.append(len(cell.data))
        self._widths.append(cell.width)

    def finish(self, frames: int) -> tuple[str, dict[str, np.ndarray]]:
        """The column's form and its arrays, in a shard of so many frames."""
        kind, _, dtype, ndim, form, pairs = self.variant
        shapes = np.array(self._shapes, np.int64).reshape(len(self._frames), ndim)
        row_shapes = shapes if kind == VALUES else shapes[:, 1:]
        form = form or (ROWS if (row_shapes == row_shapes[0]).all() else FLAT)

        def by_frame(values: np.ndarray) -> np.ndarray:
            spread = np.zeros((frames, *values.shape[1:]), values.dtype)
            spread[self._frames] = values
            return spread

        arrays = {"present": by_frame(np.ones(len(shapes), bool)), "data": np.frombuffer(self._data, dtype)}
        if form == ROWS:
            lengths = np.ones(len(shapes), np.int64) if kind == VALUES else shapes[:, 0]
            arrays["data"] = arrays["data"].reshape(lengths.sum(), *row_shapes[0])
        else:
            lengths = np.array(self._nbytes) // dtype.itemsize
            arrays["shapes"] = by_frame(shapes)
        if form in (TEXT, BYTES):
            arrays["widths"] = by_frame(np.array(self._widths))
        if pairs:
            arrays["indices"] = np.frombuffer(self._indices, pairs[0]).reshape(-1, 2)
        return form, {**arrays, "offsets": offsets_of(by_frame(lengths))}


def offsets_of(lengths: Any) -> np.ndarray:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def _named(fields: Mapping[str, Any], kind: str) -> Iterator[tuple[str, Any]]:
    """The fields that are there: None stands for absent."""
    for name, value in fields.items():
        if not isinstance(name, str):
            raise PatternedError(f"the names of {kind} must be strings, not {brief(name)}")
        if value is not None:
            yield name, value


def _array(value: Any, kind: str, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PatternedError(f"{kind}/{name} is not an array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in _NUMBERS and array.dtype.kind not in "US":
        raise PatternedError(
            f"{kind}/{name} has dtype {array.dtype}; a store holds flags, strings, and numbers of up to 64 bits"
        )
    return array


def _pair_list(value: Any, name: str, natoms: int) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise PatternedError(f"pairs/{name} must be (indices, values), not {brief(value)}")
    indices, values = (_array(part, PAIRS, name) for part in value)
    if indices.shape == (0,):
        indices = np.zeros((0, 2), np.int64)
    if indices.shape[1:] != (2,) or values.shape[:1] != indices.shape[:1] or values.dtype not in _NUMBERS:
        raise PatternedError(
            f"pairs/{name} needs indices of shape (k, 2) and k numeric values, "
            f"not {indices.shape} and {values.dtype} {values.shape}"
        )
    if indices.size and not _are_indices(indices, natoms):
        raise PatternedError(
            f"pairs/{name} must index the {natoms} atoms by integers from 0: {brief(indices.tolist())}"
        )
    return indices, values


def _are_indices(array: np.ndarray, size: int) -> bool:
    return array.dtype.kind in "iu" and 0 <= int(array.min()) <= int(array.max()) < size


def _recode(data: bytes, source: str, target: str) -> bytes:
    native = {"utf-32": "utf-32-le" if np.little_endian else "utf-32-be", "utf-8": "utf-8"}
    return data.decode(native[source], "surrogatepass").encode(native[target], "surrogatepass")
