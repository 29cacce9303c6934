"""Matrix products that BLAS cannot do."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ir import Buffer, Code, Module, Value
from ..ir.exponentials import quick_exp
from ..targets import host
from ..targets.machine import Library
from ..targets.threads import in_threads
from ..util import remembered

Array = NDArray[Any]

# A tile of results stays in vector registers while k runs. It is this many vectors wide.
_VECTORS = 2


def max_plus(a: Array, b: Array) -> Array:
    """max over k of a[:, m, k] + b[:, k, n]. Terms that are NaN are passed over."""
    return _best(a, b, False)[0]


def arg_max_plus(a: Array, b: Array) -> tuple[Array, Array]:
    """`max_plus`, and the first k at which each maximum is reached."""
    # The kernel counts k in floating point, to keep it in the same registers.
    counting = a.dtype if a.shape[2] <= 2**24 else np.float64
    best, where = _best(a.astype(counting, copy=False), b.astype(counting, copy=False), True)
    return best.astype(a.dtype, copy=False), where.astype(np.int64)


def sum_of_exponentials(weights: Array, a: Array, b: Array, shift: Array) -> Array:
    """Σ over k of weights[:, m, k] · exp(a[:, m, k] + b[:, k, n] + shift[:, m, n]), for exponents below 80."""
    return _run(_exponentials, 1, a, b, weights=weights, shift=shift)[0]


def _best(a: Array, b: Array, argument: bool) -> list[Array]:
    if b.shape[2] < min(_VECTORS * host.host().vector_bytes // a.itemsize, a.shape[1]):
        return [result.mT for result in _best(b.mT, a.mT, argument)]
    return _run(_greatest, 1 + argument, a, b)


def _run(tile: Callable[..., Any], outputs: int, a: Array, b: Array, **others: Array) -> list[Array]:
    """Threads share the *panels*, each of which is a tile's columns in one matrix of the batch."""
    (batch, height, depth), columns, width = a.shape, b.shape[2], _VECTORS * host.host().vector_bytes // a.itemsize
    results = [np.empty((batch, height, columns), a.dtype) for _ in range(outputs)]
    arrays: dict[Hashable, Array] = {name: np.ascontiguousarray(x) for name, x in {"a": a, "b": b, **others}.items()}
    arrays.update(enumerate(results))
    library = _compiled(tile, outputs, a.dtype.name, host.host())

    def work(first: int, stop: int) -> None:
        own = arrays | {"panel": np.empty(depth * width, a.dtype)}
        sizes = {"height": height, "depth": depth, "columns": columns, "first": first, "stop": stop}
        library.call("panels", {key: x.ctypes.data for key, x in own.items()} | sizes)

    in_threads(work, count=batch * -(-columns // width), terms=a.size * columns)
    return results


class _Tile:
    """Some rows of one panel. Past the last row, they repeat it."""

    def __init__(self, code: Code, scalar: str, rows: Sequence[Value], start: Value, masks: Sequence[Value]) -> None:
        self.code, self.scalar, self.rows, self._start, self._masks = code, scalar, rows, start, masks
        self.lanes, self.depth = masks[0].lanes, code.argument("depth")

    def across(self, k: Value) -> list[Value]:
        """A row of the panel."""
        panel = self.code.buffer("panel", self.scalar).moved(k * (_VECTORS * self.lanes))
        return [panel.load(number * self.lanes, self.lanes) for number in range(_VECTORS)]

    def entry(self, name: str, row: Value, k: Value) -> Value:
        return self.code.buffer(name, self.scalar).moved(row * self.depth).load(k)

    def cells(self, key: Hashable) -> list[tuple[Buffer, Value]]:
        """Where each vector of the tile lies in an array that is shaped like the result, and its mask."""
        whole, columns = self.code.buffer(key, self.scalar), self.code.argument("columns")
        starts = [(self._start + number * self.lanes, mask) for number, mask in enumerate(self._masks)]
        return [(whole.moved(row * columns + start), mask) for row in self.rows for start, mask in starts]

    def filled(self, number: float) -> list[Any]:
        return [
            self.code.local(self.code.constant(number, self.scalar, self.lanes)) for _ in self.rows for _ in self._masks
        ]


def _greatest(tile: _Tile, outputs: int) -> Mapping[int, list[Any]]:
    best, where = tile.filled(-math.inf), tile.filled(0)
    with tile.code.count(0, tile.depth - 1) as k:
        across = tile.across(k)
        terms = (entry + other for row in tile.rows for entry in [tile.entry("a", row, k)] for other in across)
        for term, own, place in zip(terms, best, where, strict=True):
            is_better = term > (old := own.get())
            own.set(term.where(is_better, old))
            place.set(k.to(tile.scalar).where(is_better, place.get()))
    return dict(enumerate([best, where][:outputs]))


def _exponentials(tile: _Tile, outputs: int) -> Mapping[int, list[Any]]:
    sums, shifts = tile.filled(0), [cell.load(0, tile.lanes, mask) for cell, mask in tile.cells("shift")]
    with tile.code.count(0, tile.depth - 1) as k:
        across = tile.across(k)
        for own, shift, (row, other) in zip(sums, shifts, ((row, x) for row in tile.rows for x in across), strict=True):
            term = quick_exp(tile.entry("a", row, k) + other + shift)
            own.set(tile.entry("weights", row, k).apply("fma", term, own.get()))
    return {0: sums}


@remembered
def _compiled(write_tile: Callable[..., Any], outputs: int, scalar: str, machine: host.Host) -> Library:
    code, lanes = Code(Module(), "panels"), machine.vector_bytes // np.dtype(scalar).itemsize
    height, depth, columns = map(code.argument, ["height", "depth", "columns"])
    width, tall = _VECTORS * lanes, (1 if write_tile is _exponentials else 3) * machine.registers // 16
    per_matrix = (columns + (width - 1)) / width
    with code.count(code.argument("first"), code.argument("stop") - 1) as number:
        batch = number / per_matrix
        start = (number - batch * per_matrix) * width
        masks = [code.ramp(lanes) < columns - start - n * lanes for n in range(_VECTORS)]
        with code.count(0, depth - 1) as k:
            source = code.buffer("b", scalar).moved((batch * depth + k) * columns + start)
            for n, mask in enumerate(masks):
                code.buffer("panel", scalar).store(k * width + n * lanes, source.load(n * lanes, lanes, mask))
        with code.count(0, height - 1, tall) as top:
            rows = [batch * height + (top + n).at_most(height - 1) for n in range(tall)]
            for key, found in write_tile(tile := _Tile(code, scalar, rows, start, masks), outputs).items():
                for (cell, mask), own in zip(tile.cells(key), found, strict=True):
                    cell.store(0, own.get(), mask)
    return Library(code.module)
