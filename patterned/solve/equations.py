"""A system and its values, seen as equations over the non-negative reals."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ..engine.memory import Array, Memory
from ..engine.system import System
from ..pattern import Indices
from ..semiring import BuiltinSemiring, LogSemiring
from .linear import Krylov, Matrix, Repeated, Solver
from .options import EPSILON

#: Carries gradients back through the earlier stages, and gives their effect if each input is off by its last place.
Upstream = Callable[[Memory], float]

# Above this many unknowns, elimination can cost far more than a few dozen products with the Jacobian.
KRYLOV_UNKNOWNS = 1500
_EXACT_FACTORS = 20_000
# An unknown that outgrows its unit by this factor gets a new one.
_OUTGROWN = 8.0
# Logarithms this large have few digits left, and come only from divergence.
_RUNAWAY = 1e11
# One this low stands for zero, as -1e30 often does. A step relative to it would be lost in rounding.
_MASKED = -1e11


class Equations:
    """x = F(x) in the real semiring, where the numbers in memory are the unknowns themselves."""

    def __init__(
        self, system: System, memory: Memory, semiring: BuiltinSemiring, upstream: Upstream | None = None
    ) -> None:
        self.system, self.memory, self.semiring, self.upstream = system, memory, semiring, upstream
        # Where the platform has wider floats, scalar residuals use them, and ill-conditioning costs no digits.
        self._wide = None if system.batches or isinstance(semiring, LogSemiring) else np.longdouble

    @staticmethod
    def of(system: System, memory: Memory, semiring: BuiltinSemiring, upstream: Upstream | None) -> Equations:
        return (LogEquations if isinstance(semiring, LogSemiring) else Equations)(system, memory, semiring, upstream)

    def restrict(self, part: Indices) -> Equations:
        return type(self)(self.system.restrict(part), self.memory, self.semiring, self.upstream)

    def rounding_gain(self, x: Array, weights: Array) -> float:
        """How many units in the last place `weights` · F(x) moves if each of the circuit's inputs moves by one."""
        if self.upstream is None:
            return 0.0
        self.store(x)
        memos = self.system.run(self.memory, self.semiring)
        gradients, units = self.memory.gradients(), self.sensitivities()
        seed = weights / (weights @ x)
        self.system.pull_back(self.memory, gradients, self.semiring, memos, seed if units is None else seed * units)
        return self.upstream(gradients)

    def magnitude(self, shares: Array | None = None) -> float:
        """By how much rounding errors exceed the unit in the last place: at most, or on a weighted average."""
        return 1.0

    def is_rounding(self, residual: Array, x: Array) -> bool:
        """Whether a residual is no more than the error of computing it."""
        return self._wide is None and bool((np.abs(residual) <= EPSILON * x).all())

    def start(self) -> Array:
        """A lower bound on the solution."""
        # From zero, Newton's first step would mostly just find the constant term, at the cost of a Jacobian.
        return (
            np.zeros(self.system.size) if self.system.linear else self.system.constant_term(self.memory, self.semiring)
        )

    def rescaled(self, x: Array) -> Array:
        """The same point, in coordinates that suit its size better if there are any."""
        return x

    def encode(self, x: Array, unknowns: Indices | slice = slice(None), sign: int = 1) -> Array:
        return x

    def decode(self, stored: Array, unknowns: Indices | slice = slice(None), sign: int = 1) -> Array:
        return stored

    def store(self, x: Array) -> None:
        self.system.put(self.memory, self.encode(x))

    def current(self) -> Array:
        return self.decode(self.system.get(self.memory))

    def step(self, stored: Array) -> Array:
        """F, on numbers as they are stored."""
        self.system.put(self.memory, stored)
        self.system.run(self.memory, self.semiring)
        return self.system.get(self.memory, twins=True)

    def residual(self, x: Array) -> Array:
        """F(x) − x. The Jacobian is taken at the last point given here."""
        if self._wide is None:
            return self.decode(self.step(self.encode(x))) - x
        self.store(x)
        return (self.system.monomials.sums(self.memory.scalars, self.semiring, self._wide) - x).astype(np.float64)

    def exact_residual(self, x: Array) -> Array | None:
        """F(x) − x in rational arithmetic, or None if the system is not a modest one of finite scalars."""
        monomials = self.system.monomials
        if self._wide is None or len(monomials.factors) > _EXACT_FACTORS:
            return None
        self.store(x)
        if not np.isfinite(factors := self.memory.scalars[monomials.factors]).all():
            return None
        exact: Any = np.frompyfunc(Fraction, 1, 1)
        sums = np.add.reduceat(np.multiply.reduceat(exact(factors), monomials.starts), monomials.sum_starts)
        return (sums - exact(x)).astype(np.float64)

    def jacobian(self, wide: bool = False) -> Matrix:
        return Matrix(*self.system.jacobian(self.memory, self.semiring, self._wide if wide else None))

    def solver(self, shift: float = 0.0) -> Solver | None:
        """A solver for (1 + shift) I − J by the cheapest means, or None if the series in J diverges."""
        copies = self.system.copies if self.semiring.zero == 0 else None  # in logs, each copy has its own units
        if copies is not None and len(copies.numbers) <= KRYLOV_UNKNOWNS:
            values = [paths.derivatives(self.memory, self.semiring, copies.dims) for paths in self.system.paths]
            one = Matrix(copies.sparsity, np.concatenate(values)).factor(shift)
            return None if one is None else Repeated(one, copies.numbers)
        if self.system.size <= KRYLOV_UNKNOWNS or shift:
            return self.jacobian().factor(shift)
        from scipy.sparse import csr_array

        rows, columns, stored = self.system.scalar_derivatives(self.memory, self.semiring)
        inside = rows >= 0
        rows, columns, stored = rows[inside], columns[inside], stored[inside]
        scaled = self.decode(self.semiring.times(stored, self.encode(np.ones(len(rows)), columns)), rows)
        scalars = csr_array((scaled, (rows, columns)), (self.system.size,) * 2)
        return Krylov.of(self.system.size, partial(self._times, scalars), lambda: self.jacobian().factor())

    def _times(self, scalars: Array, vector: Array, transposed: bool) -> Array:
        result = (scalars.T if transposed else scalars) @ vector
        sign = -1 if transposed else 1
        # Logarithms have no sign, so the two signs go through separately.
        signed = [(1, vector)] if self.semiring.zero == 0 else [(1, vector.clip(0)), (-1, (-vector).clip(0))]
        for paths, ends in zip(self.system.paths, self.system.path_unknowns, strict=True):
            outs, ins = ends[::sign]
            for factor, part in signed:
                operand = self.encode(np.where(ins >= 0, part[ins], 0), ins, sign)
                values = self.decode(paths.apply(self.memory, self.semiring, operand, transposed), outs, sign)
                result += factor * np.bincount(outs[outs >= 0], values[outs >= 0], len(vector))
        return result

    def dependencies(self, alive: Array) -> tuple[Array, Indices, Indices]:
        """With just the `alive` unknowns non-zero: which equations are, and the non-zero derivatives."""
        zero = self.semiring.zero
        reached = self.step(np.where(alive, float(self.semiring.one), zero)) != zero
        sparsity, values = self.system.jacobian(self.memory, self.semiring)
        return reached, sparsity.rows[values != zero], sparsity.columns[values != zero]

    def sensitivities(self) -> Array | None:
        """The derivative of each unknown with respect to the number stored for it; None stands for ones."""
        return None


class LogEquations(Equations):
    """The log semiring, with each unknown measured in units of an estimate of its own size."""

    def __init__(
        self, system: System, memory: Memory, semiring: BuiltinSemiring, upstream: Upstream | None = None
    ) -> None:
        super().__init__(system, memory, semiring, upstream)
        self._units = np.zeros(system.size)

    def magnitude(self, shares: Array | None = None) -> float:
        sizes = np.where(self._units < _MASKED, 1, np.abs(self._units).clip(1))
        return float(sizes.max() if shares is None else shares @ sizes / shares.sum())

    def is_rounding(self, residual: Array, x: Array) -> bool:
        return bool((np.abs(residual) <= 2 * EPSILON * np.abs(self._units).clip(1) * x).all())

    def start(self) -> Array:
        """Iterate until each unknown has about the right size, or some are seen to run away."""
        stored = np.full(self.system.size, -np.inf)
        for step in range(1, self.system.size + 1):
            before, stored = stored, np.maximum(stored, self.step(stored))
            if not (stored > before + 1).any():
                break
            if ((before > -np.inf) == (stored > -np.inf)).all() and (
                stored.max() > _RUNAWAY or (step >= 16 and step.bit_count() == 1 and self._diverges(before, stored))
            ):
                break
        return self._in_own_units(stored)

    def _diverges(self, before: Array, after: Array) -> bool:
        """Whether some of the last step's gains, passed through the Jacobian, return at least themselves."""
        gains = np.nan_to_num(self._in_own_units(after) - self.decode(before))
        jacobian = self.jacobian()
        for _ in range(16):
            if not (lost := (gains > 0) & ~(jacobian.times(gains) >= gains)).any():
                return bool(gains.any())
            gains[lost] = 0
        return False

    def residual(self, x: Array) -> Array:
        return np.where(self._units < _MASKED, 0, super().residual(x))

    def rescaled(self, x: Array) -> Array:
        return self._in_own_units(self.encode(x)) if x.max() > _OUTGROWN else x

    def current(self) -> Array:
        return self._in_own_units(self.system.get(self.memory))

    def _in_own_units(self, stored: Array) -> Array:
        self._units = np.where(np.isfinite(stored), stored, 0)
        return self.decode(stored)

    def encode(self, x: Array, unknowns: Indices | slice = slice(None), sign: int = 1) -> Array:
        return np.log(x) + sign * self._units[unknowns]

    def decode(self, stored: Array, unknowns: Indices | slice = slice(None), sign: int = 1) -> Array:
        return np.exp(stored - sign * self._units[unknowns])

    def jacobian(self, wide: bool = False) -> Matrix:
        sparsity, stored = self.system.jacobian(self.memory, self.semiring)
        # An unknown that is zero stays so, and passes no gradient on.
        units = np.where(self.system.get(self.memory) > -np.inf, self._units, -np.inf)[sparsity.columns]
        own = self._units[sparsity.rows]
        return Matrix(sparsity, np.where((units > -np.inf) & (own >= _MASKED), np.exp(stored + (units - own)), 0))

    def sensitivities(self) -> Array:
        x = self.decode(self.system.get(self.memory))
        return np.where(np.isinf(x), 1, x)
