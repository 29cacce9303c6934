"""The cycles of one level as a map x ↦ F(x) on a flat vector of unknowns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..limits import check_memory
from ..lower.circuit import SCALARS
from ..pattern import Indices
from ..semiring import BuiltinSemiring
from ..solve.linear import Sparsity
from .blocks import BlockProducts
from .jacobian import Paths
from .memory import Array, Memory
from .scalars import Monomials, ScalarSweep


class Unknowns(NamedTuple):
    """The unknowns in one bank. x is kept at `addresses` (in rising order), and F(x) goes to `twins`."""

    bank: int
    addresses: Indices
    twins: Indices
    owners: Indices


class Copies(NamedTuple):
    """Each column of `numbers` lists the unknowns of one copy of a matrix with the given sparsity."""

    dims: list[int]
    numbers: Indices
    sparsity: Sparsity


class System:
    """The structure of x = F(x). It holds no values: those are in the `Memory` given to each call."""

    def __init__(
        self,
        groups: Sequence[Unknowns],
        monomials: Monomials,
        batches: Sequence[BlockProducts],
        paths: Sequence[Paths],
        linear_blocks: bool,
        names: Sequence[str],
    ) -> None:
        self.groups, self.monomials, self.batches, self.paths = groups, monomials, batches, paths
        self._linear_blocks, self._names = linear_blocks, names
        ends = np.cumsum([len(group.addresses) for group in groups]).tolist()
        self.spans = [slice(end - len(group.addresses), end) for group, end in zip(groups, ends, strict=True)]
        self.size: int = ends[-1]
        self.sweep = ScalarSweep(monomials, np.zeros(1, np.int64)) if len(monomials.targets) else None
        self.stages: list[Any] = [self.sweep, *batches] if self.sweep else list(batches)

        columns = self.number(SCALARS, monomials.factors)
        self._unknown_entries = np.flatnonzero(columns >= 0)
        self._scalar_cells = (
            self.number(SCALARS, monomials.entry_targets[self._unknown_entries], True),
            columns[self._unknown_entries],
        )
        #: For each factor that is an unknown, the number of its monomial.
        self.recursive_monomials = owners = monomials.starts.searchsorted(self._unknown_entries, "right") - 1
        self.linear = linear_blocks and not (owners[1:] == owners[:-1]).any()
        self.entries = len(self._unknown_entries) + sum(path.entries for path in paths)
        self.longest_sum = max(stage.longest_sum for stage in self.stages)
        self.workspace = 12 * self.size + sum(stage.workspace for stage in self.stages)

    def name(self, unknown: int) -> str:
        return self._names[np.concatenate([group.owners for group in self.groups])[unknown]]

    def number(self, bank: int, addresses: Indices, twins: bool = False) -> Indices:
        """The unknown that each address belongs to, or −1."""
        for group, span in zip(self.groups, self.spans, strict=True):
            if group.bank == bank:
                own = group.twins if twins else group.addresses
                places = own.searchsorted(addresses).clip(max=len(own) - 1)
                return np.where(own[places] == addresses, places + span.start, -1)
        return np.full(addresses.shape, -1)

    def restrict(self, part: Indices) -> System:
        """The equations of some unknowns, given in rising order. The others become constants."""
        groups = []
        for group, span in zip(self.groups, self.spans, strict=True):
            if len(own := part[(span.start <= part) & (part < span.stop)] - span.start):
                groups.append(Unknowns(group.bank, group.addresses[own], group.twins[own], group.owners[own]))
        monomials = self.monomials
        if not self.batches:  # batches add to what the monomials have written, so those must all run
            monomials = monomials.select(np.flatnonzero(np.isin(monomials.targets, groups[0].twins)))
        return System(groups, monomials, self.batches, self.paths, self._linear_blocks, self._names)

    def get(self, memory: Memory, twins: bool = False) -> Array:
        parts = [memory.get(group.bank, group.twins if twins else group.addresses) for group in self.groups]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(np.float64, copy=False)

    def put(self, memory: Memory, x: Array, twins: bool = False) -> None:
        for group, span in zip(self.groups, self.spans, strict=True):
            memory.put(group.bank, group.twins if twins else group.addresses, x[span])

    def run(self, memory: Memory, semiring: BuiltinSemiring) -> list[Any]:
        """Compute the partial products and the twins from the unknowns in memory."""
        return [stage.forward(memory, semiring) for stage in self.stages]

    def constant_term(self, memory: Memory, semiring: BuiltinSemiring) -> Array:
        """A lower bound on F(0) that costs nothing for the block products in which an unknown takes part."""
        self.put(memory, np.full(self.size, float(semiring.zero)))
        if self.sweep:
            self.sweep.forward(memory, semiring)
        for batch, constant in zip(self.batches, self._constant_batches, strict=True):
            (batch.forward if constant else batch.skip)(memory, semiring)
        return self.get(memory, twins=True)

    @cached_property
    def _constant_batches(self) -> list[bool]:
        varying = {(batch.out.bank, slot) for batch in self.batches for slot in batch.out.slots.tolist()}
        for paths in self.paths:
            varying.update(paths.sources())
        return [
            all(varying.isdisjoint((rows.bank, slot) for slot in rows.slots.tolist()) for rows in batch.operands)
            for batch in self.batches
        ]

    def pull_back(
        self, memory: Memory, gradients: Memory, semiring: BuiltinSemiring, memos: Sequence[Any], grad: Array
    ) -> None:
        """Add to `gradients` the vector-Jacobian product of the last `run` with `grad`."""
        for batch in self.batches:
            gradients.write(batch.out, gradients.read(batch.out).zero_())
        self.put(gradients, grad, twins=True)
        for stage, memo in zip(reversed(self.stages), reversed(memos), strict=True):
            stage.backward(memory, gradients, semiring, memo)

    @cached_property
    def path_unknowns(self) -> list[tuple[Indices, Indices]]:
        """For each batch of paths, the numbers of its equations and of its unknowns."""
        ends = [paths.addresses() for paths in self.paths]
        return [(self.number(*results, True), self.number(*unknowns)) for results, unknowns in ends]

    @cached_property
    def _jacobian_cells(self) -> tuple[Sparsity, Indices | None]:
        check_memory(48 * self.entries, f"a Jacobian of {self.entries:,} entries")
        spread = [paths.spread(*ends) for paths, ends in zip(self.paths, self.path_unknowns, strict=True)]
        rows, columns = map(np.concatenate, zip(self._scalar_cells, *spread, strict=True))
        if min(rows.min(initial=0), columns.min(initial=0)) >= 0:
            return Sparsity(self.size, rows, columns), None
        kept = np.flatnonzero((rows >= 0) & (columns >= 0))
        return Sparsity(self.size, rows[kept], columns[kept]), kept

    def jacobian(self, memory: Memory, semiring: BuiltinSemiring, dtype: type | None = None) -> tuple[Sparsity, Array]:
        """The entries of ∂F/∂x, in the semiring, after a `run`. Entries of one cell add up."""
        sparsity, kept = self._jacobian_cells
        parts = [paths.derivatives(memory, semiring) for paths in self.paths]
        if len(self._unknown_entries) or not parts:
            parts.insert(0, self.scalar_derivatives(memory, semiring, dtype)[2])
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return sparsity, values if kept is None else values[kept]

    @cached_property
    def copies(self) -> Copies | None:
        """The Jacobian as one matrix repeated along idle dimensions, as for x = a·x + b with a matrix b."""
        if len(self._unknown_entries) or len(self.groups) > 1 or not self.paths:
            return None
        dims = sorted(set.intersection(*(paths.idle_dims() for paths in self.paths)))
        block = self.path_unknowns[0][0].shape[1:]
        if not dims or self.size % prod(block) or min(x.min() for ends in self.path_unknowns for x in ends) < 0:
            return None
        numbers = np.moveaxis(np.arange(self.size).reshape(-1, *block), [dim + 1 for dim in dims], range(-len(dims), 0))
        numbers = numbers.reshape(-1, prod(block[dim] for dim in dims))
        spread = [paths.spread(*ends, dims) for paths, ends in zip(self.paths, self.path_unknowns, strict=True)]
        rows, columns = (numbers[:, 0].searchsorted(np.concatenate(cells)) for cells in zip(*spread, strict=True))
        return Copies(dims, numbers, Sparsity(len(numbers), rows, columns))

    def scalar_derivatives(
        self, memory: Memory, semiring: BuiltinSemiring, dtype: type | None = None
    ) -> tuple[Indices, Indices, Array]:
        """The rows, columns and values that the monomials give to the Jacobian."""
        return *self._scalar_cells, self.monomials.leave_one_out(memory.scalars, semiring, dtype)[self._unknown_entries]
