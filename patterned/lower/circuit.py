"""The form in which each cell is a sum of products of cells, and may depend on itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..contract import Letters
from ..engine import SCALARS, Label
from ..pattern import Indices, Pattern
from ..solve import ONE, Array, Monomials
from .network import Network


class Bank(NamedTuple):
    """Cells of one shape are the rows of one tensor. Input blocks stay apart, so as not to be copied."""

    shape: tuple[int, ...]
    is_input: bool


class Signature(NamedTuple):
    """A kind of product of blocks: an einsum. Both triples are (out, left, right)."""

    letters: tuple[Letters, Letters, Letters]
    banks: tuple[int, int, int]


#: The products of each kind, as rows (out, left, right).
Blocks = Mapping[Signature, Indices]


class Cells(NamedTuple):
    """What is known of each cell."""

    bank: Indices
    #: 0 for an input or a nonterminal's cell. A partial product is higher than the partial products in it.
    height: Indices
    #: The number in `Circuit.names` of the nonterminal under which to report it, or 0 for an input.
    owner: Indices

    @property
    def is_input(self) -> Array:
        return self.owner == 0


class Placement(NamedTuple):
    """Where a tensor is in a circuit: the storage of `pattern` is the blocks of `cells`, in order."""

    pattern: Pattern
    bank: int
    cells: Sequence[int] | Indices


class Circuit(NamedTuple):
    """Cell `ONE` holds the semiring's one."""

    network: Network
    banks: Sequence[Bank]
    names: Sequence[str]
    cells: Cells
    #: The products of scalars, and those in which a block takes part.
    monomials: Monomials
    blocks: Blocks
    inputs: Mapping[Label, Placement]
    outputs: Mapping[str, Placement]

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.cells.bank)

    @property
    def output_cells(self) -> Indices:
        return np.concatenate([np.zeros(0, np.int64), *(np.asarray(x.cells, np.int64) for x in self.outputs.values())])

    def edges(self) -> tuple[Indices, Indices]:
        """For each factor of each product: the cell that the product adds to, and the factor's cell."""
        blocks = self.blocks.values()
        readers = np.concatenate([self.monomials.entry_targets, *(rows[:, 0].repeat(2) for rows in blocks)])
        return readers, np.concatenate([self.monomials.factors, *(rows[:, 1:].ravel() for rows in blocks)])

    def __str__(self) -> str:
        shown = {ONE: "one"}
        for label, placement in *self.inputs.items(), *self.outputs.items():
            name = label if isinstance(label, str) else f"#{label}"
            shown |= {cell: f"{name}.{number}" for number, cell in enumerate(placement.cells)}
        monomials = self.monomials
        factors = np.split(monomials.factors, monomials.starts[1:])
        rows = [[target, *own] for target, own in zip(monomials.targets, factors, strict=False)]
        rows += [list(row) for own in self.blocks.values() for row in own]
        words = [[shown.get(int(cell), f"c{cell}") for cell in row] for row in rows]
        return "\n".join(f"{out} += {' * '.join(factors)}" for out, *factors in words)

    def check(self) -> None:
        """Assert that

        1. no product adds to an input, and each cell that a product reads or an output holds is an input or has one;
        2. monomials are of scalars, and a product of blocks has its cells in the banks that its signature names.
        """
        (readers, read), bank = self.edges(), self.cells.bank
        assert not self.cells.is_input[readers].any()
        defined = self.cells.is_input.copy()
        defined[readers] = True
        assert defined[read].all() and defined[self.output_cells].all()
        assert (bank[self.monomials.targets] == SCALARS).all() and (bank[self.monomials.factors] == SCALARS).all()
        assert all((bank[rows] == signature.banks).all() for signature, rows in self.blocks.items())
