"""What every semiring offers, derived from its two operations."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from .. import thresholds
from ..errors import PatternedError, brief
from ..util import late, uncompiled, without_autocast
from ..util.modes import under_autocast
from ..util.transforms import is_mapped
from .guard import guarded_add, guarded_mul, guarded_sum
from .watch import Watch


class Semiring(ABC):
    """A commutative semiring on tensors. A subclass needs only `zero`, `one`, `add` and `mul`.

    Operands are converted to `dtype` if one is given, and otherwise keep their own. `device` is where
    `zeros`, `eye` and `from_int` put their results.
    """

    zero: float
    one: float
    #: Whether the operations are + and × of numbers, which may then be negative.
    is_real = False
    #: Whether torch's own sparse kernels give this semiring's products.
    uses_sparse_kernels = False
    #: Whether the operations that a subclass defines have sound derivatives at zero without a guard.
    handles_zeros = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        guards: dict[str, Any] = {
            "add": guarded_add,
            "mul": guarded_mul,
            "sum": partial(guarded_sum, by_adding=Semiring.sum),
        }
        for name, guard in () if cls.handles_zeros else guards.items():
            if inspect.isfunction(operation := vars(cls).get(name)):
                setattr(cls, name, guard(operation))

    def __init__(self, dtype: torch.dtype | None = None, device: torch.device | str = "cpu") -> None:
        self.fixed_dtype = dtype
        self.device = device

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fixed_dtype or ''})"

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the tensors that this semiring makes."""
        return self.fixed_dtype or torch.get_default_dtype()

    def working_dtype(self, dtypes: Sequence[torch.dtype]) -> torch.dtype:
        """The dtype in which operands of the given dtypes are combined."""
        return self.fixed_dtype or (reduce(torch.promote_types, dtypes) if dtypes else self.dtype)

    def total_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """That of a total whose terms have some dtype. Under autocast it is at least float32, as torch's losses are."""
        is_autocast = dtype.itemsize < 4 and dtype.is_floating_point and not self.fixed_dtype and under_autocast()
        return torch.float32 if is_autocast else dtype

    def watched_by(self, watch: Watch) -> Semiring:
        """The same semiring, which shows its products to a watch if they can lose their range."""
        return self

    def see_product(self, a: Tensor, b: Tensor, result: Tensor) -> None:  # noqa: B027
        """Show the watch, if there is one, a product that was made elsewhere."""

    @abstractmethod
    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """x ⊕ y, with broadcasting."""

    @abstractmethod
    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        """x ⊗ y, with broadcasting."""

    def add_(self, x: Tensor, y: Tensor) -> Tensor:
        """x ⊕= y."""
        return x.copy_(self.add(x.clone(), y))

    def sub(self, x: Tensor, y: Tensor) -> Tensor:
        """Some d with y ⊕ d = x, for y ≤ x."""
        raise PatternedError(f"{type(self).__name__} does not define sub")

    def star(self, x: Tensor) -> Tensor:
        """1 ⊕ x ⊕ x² ⊕ …"""
        raise PatternedError(f"{type(self).__name__} does not define star")

    def zeros(self, shape: Sequence[int]) -> Tensor:
        """A tensor of the semiring's zero."""
        return torch.full(tuple(shape), self.zero, dtype=self.dtype, device=self.device)

    def eye(self, n: int) -> Tensor:
        """The identity matrix."""
        return self.zeros((n, n)).fill_diagonal_(self.one)

    def from_int(self, n: int | Tensor) -> Tensor:
        """The sum of n ones."""
        counts = torch.as_tensor(n, device=self.device).long()
        total, power = self.zeros(counts.shape), torch.full_like(self.zeros(()), self.one)
        for bit in range(int(counts.max()).bit_length() if counts.numel() else 0):
            total = torch.where((counts >> bit) % 2 == 1, self.add(total, power), total)
            power = self.add(power, power)
        return total

    def sum(self, x: Tensor, dim: int) -> Tensor:
        """The sum along one dimension; the sum of nothing is zero."""
        x = x.movedim(dim, 0)
        if not len(x):
            x = torch.cat([x, x.new_full((1, *x.shape[1:]), self.zero)])
        while len(x) > 1:
            half = len(x) // 2
            x = torch.cat([self.add(x[:half], x[half : 2 * half]), x[2 * half :]])
        return x[0]

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        """A tensor of `count` rows, in which row r is the sum of the `values[k]` with `rows[k] == r`."""
        return fold_rows(self.add, self.zero, values, rows, count)

    @uncompiled
    @without_autocast
    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """The batched product of shapes (B, M, K) and (B, K, N), none of them 0. Differentiable."""
        from torch_semiring_einsum import compile_equation, semiring_einsum_forward

        def sum_block(terms: Tensor, dims: Sequence[int]) -> Tensor:
            return self.sum(terms, dims[0]).clone()

        def multiply(x: Tensor, y: Tensor) -> None:
            x.copy_(self.mul(x.clone(), y))

        def run(compute_sum: Callable[..., Tensor]) -> Tensor:
            return compute_sum(self.add_, sum_block, multiply)

        if is_mapped(a) or is_mapped(b):  # the product is formed in place, so both operands must have the same examples
            both = torch.cat([a.flatten(), b.flatten()])
            a, b = both[: a.numel()].view(a.shape), both[a.numel() :].view(b.shape)
        block = max(1, thresholds.TERMS_AT_ONCE // (a.shape[0] * a.shape[1] * b.shape[2]))
        return semiring_einsum_forward(compile_equation("bmk,bkn->bmn"), [a, b], block, run)

    def einsum(self, equation: str, *operands: Tensor) -> Tensor:
        """`patterned.einsum` in this semiring, with a plain tensor as its result."""
        return late.einsum(equation, *operands, semiring=self).to_dense()

    def mm(self, a: Tensor, b: Tensor) -> Tensor:
        """The product of two matrices."""
        return self.einsum("ij,jk->ik", a, b)

    def mv(self, a: Tensor, v: Tensor) -> Tensor:
        """The product of a matrix and a vector."""
        return self.einsum("ij,j->i", a, v)

    def solve(self, a: Any, b: Any) -> Tensor:
        """The least x with x = a·x ⊕ b, where b is a vector or a matrix."""
        return late.solve_linear(a, b, self).to_dense()


def fold_rows(
    combine: Callable[[Tensor, Tensor], Tensor], neutral: float, values: Tensor, rows: Tensor, count: int
) -> Tensor:
    """`Semiring.scatter` for any operation, by combining neighbours in pairs."""
    rows, order = rows.sort(stable=True)
    values = values[order]
    rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    while rank.any():
        odd = rank % 2 == 1
        paired = odd.roll(-1)
        values = values.index_put((paired,), combine(values[paired], values[odd]))
        values, rows, rank = values[~odd], rows[~odd], rank[~odd] // 2
    return values.new_full((count, *values.shape[1:]), neutral).index_put((rows,), values)


def checked(semiring: Any) -> Semiring | None:
    """What a caller gave as `semiring`."""
    if semiring is None or isinstance(semiring, Semiring):
        return semiring
    if isinstance(semiring, type) and issubclass(semiring, Semiring):
        raise PatternedError(f"semiring must be an instance; write semiring={semiring.__name__}()")
    raise PatternedError(
        "semiring must be RealSemiring(), LogSemiring(), ViterbiSemiring(), MinPlusSemiring(), BoolSemiring() "
        f"or a Semiring of your own, not {brief(semiring)}"
    )
