"""The equations to solve: each cell is a sum of products of two cells, and may depend on itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..pattern import Indices

#: The cell that holds the semiring's one, and the bank that holds every cell of shape ().
ONE = SCALARS = 0


class Bank(NamedTuple):
    """Cells of one shape are the rows of one tensor. Input blocks stay apart, so as not to be copied."""

    shape: tuple[int, ...]
    is_input: bool


class Signature(NamedTuple):
    """A kind of product of blocks: an einsum, and the banks of its result and two operands."""

    out: tuple[int, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    banks: tuple[int, int, int]


class Cells(NamedTuple):
    """What is known of each cell."""

    bank: Indices
    height: Indices  # above 0 for a partial product, which is higher than the partial products in it
    owner: Indices  # the name under which to report it


class Circuit:
    """Collects cells and products. A cell that has no products is an input."""

    def __init__(self) -> None:
        self.banks = {Bank((), False): SCALARS}
        self.names: list[str] = [""]
        self.count = 1
        self._runs = [1, SCALARS, 0, 0]
        self._scalar_products: list[int] = []
        self._block_products: dict[Signature, tuple[list[int], list[int]]] = {}

    def bank(self, shape: tuple[int, ...], is_input: bool = False) -> int:
        return self.banks.setdefault(Bank(shape, is_input), len(self.banks)) if shape else SCALARS

    def add_cells(self, count: int, bank: int, height: int = 0, owner: int = 0) -> range:
        self._runs += count, bank, height, owner
        self.count += count
        return range(self.count - count, self.count)

    def product_lists(self, signature: Signature | None) -> tuple[list[int], list[int]]:
        """Where to append products of one kind: as (out, left, right), and as (out, right, left)."""
        if signature is None:
            return self._scalar_products, self._scalar_products
        return self._block_products.setdefault(signature, ([], []))

    def cells(self) -> Cells:
        counts, *columns = _table(self._runs, 4).T
        return Cells(*(column.repeat(counts) for column in columns))

    def scalar_products(self) -> Indices:
        return _table(self._scalar_products, 3)

    def block_products(self) -> dict[Signature, Indices]:
        return {
            signature: np.concatenate([_table(straight, 3), _table(swapped, 3)[:, [0, 2, 1]]])
            for signature, (straight, swapped) in self._block_products.items()
        }


def _table(numbers: list[int], width: int) -> Indices:
    return np.fromiter(numbers, np.int64, len(numbers)).reshape(-1, width)
