"""Filling a kernel's table of arguments. Python's loops would take much of a small call's time, so `map` does it."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from ..pattern import Indices
from ..rules import Tables
from .kernels import Kernel

#: An integer that is always 0.
NOTHING = array("q", [0])

_NO_BYTES = ctypes.c_char * 0


def enter(
    kernel: Kernel, table: array[int], sizes: Mapping[str, int], tables: Tables, inputs: Sequence[Tensor]
) -> None:
    """A backward pass is given its seeds after the inputs. Measuring needs neither."""
    any(map(table.__setitem__, kernel.table_places, map(address_of, map(tables.__getitem__, kernel.tables))))
    enter_all_but_tables(kernel, table, sizes, inputs)


def enter_all_but_tables(kernel: Kernel, table: array[int], sizes: Mapping[str, int], inputs: Sequence[Tensor]) -> None:
    any(map(table.__setitem__, kernel.size_places, map(sizes.__getitem__, kernel.sizes)))
    point(table, kernel.inputs, inputs)
    for place, number, axis in kernel.strides if inputs else ():
        table[place] = inputs[number].stride()[axis]


def point(table: array[int], places: Iterable[int], tensors: Iterable[Tensor]) -> None:
    any(map(table.__setitem__, places, map(Tensor.data_ptr, tensors)))


def address_of(table: Indices) -> int:
    """Code may read the first entry even of a table that has none."""
    return ctypes.addressof(_NO_BYTES.from_buffer(table if table.size else NOTHING))  # type: ignore[arg-type]
