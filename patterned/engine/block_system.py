"""A cycle that holds blocks, as a `System` for the solvers. The run's memory is its scratch space."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..limits import check_memory
from ..pattern import Indices
from ..solve import Array, Copies, Full, Matrix, Point, Polynomials, Sparsity, System
from . import driver
from .blocks import BlockProducts
from .memory import Memory
from .paths import Paths
from .stage import Run, Stage
from .unknowns import Unknowns


class _Repeats(NamedTuple):
    """The Jacobian as one matrix repeated along idle dimensions. Each column of `unknowns` is one copy."""

    dims: list[int]
    unknowns: Indices
    sparsity: Sparsity


@dataclass(frozen=True)
class BlockJacobian:
    """Where the derivatives of a cycle's monomials and paths stand in its Jacobian."""

    unknowns: Unknowns
    scalars: Sparsity
    paths: Sequence[Paths]

    @cached_property
    def entries(self) -> int:
        return len(self.scalars.rows) + sum(paths.entries for paths in self.paths)

    @cached_property
    def ends(self) -> list[tuple[Indices, Indices]]:
        """For each batch of paths, the numbers of its equations and of its unknowns, shaped (paths, *block)."""
        x, twins = self.unknowns.x, self.unknowns.twins
        return [
            (
                twins.numbers(p.target.rows.bank, p.addresses(p.target)),
                x.numbers(p.source.rows.bank, p.addresses(p.source)),
            )
            for p in self.paths
        ]

    @cached_property
    def sparsity(self) -> Sparsity:
        check_memory(48 * self.entries, f"a Jacobian of {self.entries:,} entries")
        scalars = self.scalars
        is_one_path = (
            self.paths and self.entries == scalars.size**2 == self.paths[0].entries and len(self.ends[0][0]) == 1
        )
        if is_one_path and all(np.array_equal(end.ravel(), np.arange(scalars.size)) for end in self.ends[0]):
            return Full(scalars.size)
        rows, columns = self._cells(skipped=())
        return Sparsity(
            scalars.size, np.concatenate([scalars.rows, *rows]), np.concatenate([scalars.columns, *columns])
        )

    @cached_property
    def repeats(self) -> _Repeats | None:
        """For equations such as x = a·x + b with a matrix b."""
        if len(self.scalars.rows) or len(self.unknowns.x.groups) > 1 or not self.paths:
            return None
        if not (dims := sorted(set.intersection(*(paths.idle_dims() for paths in self.paths)))):
            return None
        block = self.ends[0][0].shape[1:]
        numbers = np.arange(self.scalars.size).reshape(-1, *block)
        numbers = np.moveaxis(numbers, [dim + 1 for dim in dims], range(-len(dims), 0))
        numbers = numbers.reshape(-1, prod(block[dim] for dim in dims))
        rows, columns = (numbers[:, 0].searchsorted(np.concatenate(cells)) for cells in self._cells(dims))
        return _Repeats(dims, numbers, Sparsity(len(numbers), rows, columns))

    def _cells(self, skipped: Sequence[int]) -> tuple[list[Indices], list[Indices]]:
        pairs = list(zip(self.paths, self.ends, strict=True))
        rows = [paths.spread(equations, paths.target, skipped) for paths, (equations, _) in pairs]
        return rows, [paths.spread(unknowns, paths.source, skipped) for paths, (_, unknowns) in pairs]


class BlockSystem(System):
    matrix_free = True

    def __init__(
        self,
        stages: Sequence[Stage[Memory]],
        recursive: Sequence[bool],
        jacobian: BlockJacobian,
        scalars: Polynomials,
        linear: bool,
        memory: Memory,
        run: Run,
    ) -> None:
        """`stages` take x to F(x), and `recursive` marks those that read the cycle. `scalars` are its monomials."""
        self.semiring, self.size, self.linear = run.native, scalars.size, linear
        self.layout, self.run, self.has_given_weights = jacobian, run, not run.rounding.has_other_cycles
        self._stages, self._recursive, self._scalars, self._memory = stages, recursive, scalars, memory

    def name(self, unknown: int) -> str:
        return self.layout.unknowns.name(unknown)

    def apply(self, x: Array) -> Array:
        self.layout.unknowns.x.put(self._memory, x)
        driver.forward(self._stages, self._memory, self.run)
        return self.layout.unknowns.twins.get(self._memory)

    def at(self, x: Array) -> Point:
        value = self.apply(x)
        scalars = self._scalars.at(x) if len(self.layout.scalars.rows) else None
        return _BlockPoint(self, x, value, scalars, [paths.read(self._memory) for paths in self.layout.paths])

    def constant_term(self) -> Array:
        """A lower bound on F(0) that costs nothing for the block products in which an unknown takes part."""
        self.layout.unknowns.x.put(self._memory, self.zeros())
        for stage, recursive in zip(self._stages, self._recursive, strict=True):
            (stage.skip if recursive and isinstance(stage, BlockProducts) else stage.forward)(self._memory, self.run)
        return self.layout.unknowns.twins.get(self._memory)

    def cycle_weights(self) -> Array:
        return self._scalars.cycle_weights()


class _BlockPoint(Point):
    def __init__(
        self, system: BlockSystem, x: Array, value: Array, scalars: Point | None, operands: list[list[Tensor]]
    ) -> None:
        self.x, self._value, self._scalars = x, value, scalars
        self._system, self._layout, self._run = system, system.layout, system.run
        self._paths = list(zip(system.layout.paths, operands, strict=True))

    @property
    def value(self) -> Array:
        return self._value

    def jacobian(self, precise: bool = False) -> Matrix:
        sparsity = self._layout.sparsity
        parts = [] if self._scalar_jacobian is None else [self._scalar_jacobian.values]
        parts += [paths.derivatives(operands, self._run) for paths, operands in self._paths]
        return Matrix(sparsity, parts[0] if len(parts) == 1 else np.concatenate(parts))

    def copies(self) -> Copies | None:
        if (repeats := self._layout.repeats) is None:
            return None
        values = [paths.derivatives(operands, self._run, repeats.dims) for paths, operands in self._paths]
        return Copies(Matrix(repeats.sparsity, np.concatenate(values)), repeats.unknowns)

    def times(self, vector: Array, transposed: bool) -> Array:
        semiring, result, direction = self._system.semiring, self._system.zeros(), -1 if transposed else 1
        if self._scalar_jacobian is not None:
            sparsity, values = self._scalar_jacobian
            outs, ins = (sparsity.rows, sparsity.columns)[::direction]
            semiring.plus.at(result, outs, semiring.times(values, vector[ins]))
        for (paths, operands), ends in zip(self._paths, self._layout.ends, strict=True):
            outs, ins = ends[::direction]
            semiring.plus.at(result, outs.ravel(), paths.times(operands, vector[ins], transposed, self._run).ravel())
        return result

    @cached_property
    def _scalar_jacobian(self) -> Matrix | None:
        return None if self._scalars is None else self._scalars.jacobian()
