"""The derivatives of a cycle's block products: one einsum for each path from an unknown to a result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import Equation, Letters, contract, lined_up
from ..pattern import Indices, Pattern
from ..solve import Array
from .memory import Memory, Rows
from .stage import Run

#: The letter that runs over the paths of a batch.
ROW = -1


class End(NamedTuple):
    """A block that paths meet: one for each path if `letters` start with `ROW`, and otherwise one for all."""

    rows: Rows
    letters: Letters
    #: Whether the cycle itself computes it.
    varies: bool


@dataclass(frozen=True)
class Paths:
    """A batch of like paths. The derivative along one is the product of the operands met on the way."""

    source: End
    operands: Sequence[End]
    target: End
    sizes: Mapping[int, int]

    @property
    def entries(self) -> int:
        """How many entries of the Jacobian the paths give."""
        return prod(self._shape(self._letters))

    def read(self, memory: Memory) -> list[Tensor]:
        """The operands as they are now. Later steps of the cycle leave these tensors alone."""
        return [memory.read(end.rows).clone() if end.varies else memory.read(end.rows) for end in self.operands]

    def addresses(self, end: End) -> Indices:
        """The places in its flattened bank of the source or the target, shaped (paths, *block)."""
        block = self._shape(end.letters[1:])
        return (end.rows.slots[:, None] * prod(block) + np.arange(prod(block))).reshape(-1, *block)

    def spread(self, array: Indices, end: End, skipped: Sequence[int] = ()) -> Indices:
        """An array shaped as `addresses(end)`, repeated to match `derivatives`."""
        letters = self._letters_without(skipped)
        first = array[tuple(slice(None) if letter in letters else 0 for letter in end.letters)]
        kept = tuple(letter for letter in end.letters if letter in letters)
        return self._broadcast(torch.from_numpy(first), kept, letters).numpy().ravel()

    def derivatives(self, operands: Sequence[Tensor], run: Run, skipped: Sequence[int] = ()) -> Array:
        """The entries of the Jacobian, for just the first position on the `skipped` idle dimensions."""
        inputs = tuple(end.letters for end in self.operands)
        return self._contract(operands, inputs, self._letters_without(skipped), run).ravel()

    def times(self, operands: Sequence[Tensor], vector: Array, transposed: bool, run: Run) -> Array:
        """The derivatives times a vector shaped as `addresses`, without forming them."""
        start, finish = (self.target, self.source) if transposed else (self.source, self.target)
        inputs = tuple(end.letters for end in (*self.operands, start))
        return self._contract([*operands, torch.from_numpy(vector).to(run.device)], inputs, finish.letters, run)

    def idle_dims(self) -> set[int]:
        """The dimensions of the block that pass from unknown to result without meeting any operand."""
        met = {letter for end in self.operands for letter in end.letters}
        pairs = zip(self.source.letters[1:], self.target.letters[1:], strict=False)
        return {dim for dim, (ours, theirs) in enumerate(pairs) if ours == theirs and ours not in met}

    @cached_property
    def _letters(self) -> Letters:
        return tuple(dict.fromkeys(self.target.letters + self.source.letters))

    def _letters_without(self, dims: Sequence[int]) -> Letters:
        dropped = [self.source.letters[1 + dim] for dim in dims]
        return tuple(letter for letter in self._letters if letter not in dropped)

    def _contract(self, operands: Sequence[Tensor], inputs: tuple[Letters, ...], output: Letters, run: Run) -> Array:
        present = tuple(letter for letter in output if any(letter in letters for letters in inputs))
        patterns = [Pattern.dense(self._shape(letters)) for letters in inputs]
        storage = [x.reshape(pattern.physical_shape) for x, pattern in zip(operands, patterns, strict=True)]
        result, _ = contract(Equation(inputs, present), patterns, storage, run.semiring)
        return self._broadcast(result.reshape(self._shape(present)), present, output).cpu().numpy()

    def _broadcast(self, x: Tensor, letters: Letters, output: Letters) -> Tensor:
        x = x.permute([letters.index(letter) for letter in output if letter in letters])
        return lined_up(x, letters, output).expand(self._shape(output))

    def _shape(self, letters: Letters) -> tuple[int, ...]:
        return tuple(self.sizes[letter] for letter in letters)
