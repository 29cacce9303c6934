"""Which pieces of a nest the threads of a team can go through without waiting for each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..analysis import Access, Array, at
from ..rules import variables_in
from .nest import Define, Node


def side_by_side(body: Sequence[Node], arrays: Mapping[str, Array]) -> Iterator[list[Node]]:
    """The nodes in runs, of which only those of pieces have several. The same runs serve a backward pass."""
    run: list[Node] = []
    for node in body:
        if not all(isinstance(x, Define) and isinstance(node, Define) and _are_apart(x, node, arrays) for x in run):
            yield run
            run = []
        run.append(node)
    yield from filter(None, [run])


def _are_apart(a: Define, b: Define, arrays: Mapping[str, Array]) -> bool:
    reads = [(x, y) for x, reader in ((a, b), (b, a)) for y in reader.value.all_reads if y.array == x.cell.array]
    return a.cell.array != b.cell.array and all(_is_of_another_time(y, x.cell, arrays[y.array]) for x, y in reads)


def _is_of_another_time(read: Access, written: Access, array: Array) -> bool:
    """Whether it lies in another row than all that is being written. A window has room for both."""
    for position, *_ in array.coordinates:
        row = at(position, written.indices)
        distance = at(position, read.indices).plus(row, -1)
        if max(variables_in([row]), default=-1) < 0 and distance.offset and not distance.terms:
            return True
    return False
