"""The derivatives of a cycle's block products: one einsum for each path from an unknown to a result."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import Equation, Letters, contract
from ..lower.circuit import Signature
from ..pattern import Indices, Pattern, match_rows
from ..semiring import Semiring
from .blocks import Shapes
from .memory import Array, Memory, Rows

_ROW = -1


class _End(NamedTuple):
    """One cell for each of a batch of paths, and the letters of its block."""

    bank: int
    cells: Indices
    letters: Letters

    def select(self, chosen: Array) -> _End:
        return self._replace(cells=self.cells[chosen])


class Paths:
    """A batch of like paths. The derivative along one is the product of the operands met on the way."""

    def __init__(self, ends: Sequence[_End], slots: Indices, shapes: Shapes) -> None:
        self._source, *siblings, self._target = (end._replace(cells=slots[end.cells]) for end in ends)
        self._sizes = {x: n for end in ends for x, n in zip(end.letters, shapes[end.bank][1:], strict=True)}
        self._sizes[_ROW] = len(ends[0].cells)
        self._siblings = [
            (Rows(bank, cells[:1]), letters) if (cells == cells[0]).all() else (Rows(bank, cells), (_ROW, *letters))
            for bank, cells, letters in siblings
        ]
        self._letters = tuple(dict.fromkeys((_ROW, *self._target.letters, *self._source.letters)))
        self.entries = prod(self._shape(self._letters))

    def addresses(self) -> list[tuple[int, Indices]]:
        """The banks and places of the results and of the unknowns, each shaped (paths, *block)."""
        found = []
        for bank, slots, letters in self._target, self._source:
            size = prod(self._shape(letters))
            found.append((bank, (slots[:, None] * size + np.arange(size)).reshape(-1, *self._shape(letters))))
        return found

    def spread(self, rows: Indices, columns: Indices, skipped: Sequence[int] = ()) -> list[Indices]:
        """Arrays shaped as `addresses`, repeated to match `derivatives`."""
        letters, spread = self._letters_without(skipped), []
        for array, end in (rows, self._target), (columns, self._source):
            own = (_ROW, *end.letters)
            first = array[tuple(slice(None) if letter in letters else 0 for letter in own)]
            kept = tuple(letter for letter in own if letter in letters)
            spread.append(self._broadcast(torch.from_numpy(first), kept, letters).numpy().ravel())
        return spread

    def derivatives(self, memory: Memory, semiring: Semiring, skipped: Sequence[int] = ()) -> Array:
        """The entries of the Jacobian, for just the first position on the `skipped` idle dimensions."""
        return self._contract(memory, semiring, [], self._letters_without(skipped)).cpu().numpy().ravel()

    def sources(self) -> list[tuple[int, int]]:
        """The bank and slot of each path's unknown."""
        return [(self._source.bank, slot) for slot in self._source.cells.tolist()]

    def idle_dims(self) -> set[int]:
        """The dimensions of the block that pass from unknown to result without meeting any operand."""
        met = {letter for _, letters in self._siblings for letter in letters}
        pairs = zip(self._source.letters, self._target.letters, strict=False)
        return {dim for dim, (ours, theirs) in enumerate(pairs) if ours == theirs and ours not in met}

    def _letters_without(self, dims: Sequence[int]) -> Letters:
        return tuple(x for x in self._letters if all(x != self._source.letters[dim] for dim in dims))

    def apply(self, memory: Memory, semiring: Semiring, vector: Array, transposed: bool) -> Array:
        """The derivatives times a vector shaped as `addresses`, without forming them."""
        start, end = (self._target, self._source) if transposed else (self._source, self._target)
        operand = torch.from_numpy(vector).to(memory.device), (_ROW, *start.letters)
        return self._contract(memory, semiring, [operand], (_ROW, *end.letters)).cpu().numpy()

    def _contract(
        self, memory: Memory, semiring: Semiring, extra: list[tuple[Tensor, Letters]], output: Letters
    ) -> Tensor:
        operands = [(memory.read(rows), letters) for rows, letters in self._siblings] + extra
        present = tuple(x for x in output if any(x in letters for _, letters in operands))
        patterns = [Pattern.dense(self._shape(letters)) for _, letters in operands]
        storage = [x.reshape(pattern.physical_shape) for (x, _), pattern in zip(operands, patterns, strict=True)]
        result, _ = contract(Equation(tuple(letters for _, letters in operands), present), patterns, storage, semiring)
        return self._broadcast(result.reshape(self._shape(present)), present, output)

    def _broadcast(self, x: Tensor, letters: Letters, output: Letters) -> Tensor:
        x = x.permute([letters.index(letter) for letter in output if letter in letters])
        return x[tuple(slice(None) if letter in letters else None for letter in output)].expand(self._shape(output))

    def _shape(self, letters: Letters) -> tuple[int, ...]:
        return tuple(self._sizes[letter] for letter in letters)


def find_paths(
    products: Sequence[tuple[Signature, Indices]],
    unknown: Indices,
    first_twin: int,
    slots: Indices,
    shapes: Shapes,
) -> list[Paths]:
    """All paths that lead from an unknown, through partial products, to a twin."""
    fresh = count()

    def through(signature: Signature, side: int, rows: Indices, letters: Letters) -> list[_End]:
        """The other operand and the result of products that one operand enters with `letters`."""
        names = dict(zip(signature[side], letters, strict=True))
        names.update((x, next(fresh)) for x in signature[3 - side] if x not in names)
        terms = signature.out, signature.left, signature.right
        return [_End(signature.banks[k], rows[:, k], tuple(names[x] for x in terms[k])) for k in (3 - side, 0)]

    entrances = [(signature, side, rows) for signature, rows in products for side in (1, 2)]
    open_paths = []
    for signature, side, rows in entrances:
        if len(rows := rows[match_rows([rows[:, side]], [unknown])[0]]):
            letters = tuple(next(fresh) for _ in signature[side])
            open_paths.append(
                [
                    _End(signature.banks[side], rows[:, side], letters),
                    *through(signature, side, rows, letters),
                ]
            )
    paths = []
    while open_paths:
        ends = open_paths.pop()
        arrived = ends[-1].cells >= first_twin
        if arrived.any():
            paths.append(Paths([end.select(arrived) for end in ends], slots, shapes))
        for signature, side, rows in entrances if not arrived.all() else ():
            ours, theirs = match_rows([ends[-1].cells], [rows[:, side]])
            if len(ours):
                step = through(signature, side, rows[theirs], ends[-1].letters)
                open_paths.append([*(end.select(ours) for end in ends[:-1]), *step])
    return paths
