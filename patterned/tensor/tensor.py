"""`PatternedTensor` itself. Saved files name the classes here, so they must stay importable from this module."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from ..errors import PatternedError
from ..pattern import Pattern
from ..semiring import Semiring
from ..util import late
from ..util.modes import uncompile_methods
from .constructors import Constructors
from .containers import Fields, register_as_pytree
from .core import Core, MissingMemberError, UnsupportedError
from .display import Display
from .saving import read_structure, reading, saved_structure
from .slices import Slices
from .typed import lend_digits


class PatternedTensor(Slices, Constructors, Display, Fields):
    """A tensor that stores only some of its cells.

    For each index into `physical`, whose axes are `paxes`, the expressions `vaxes` give one cell of the
    tensor. Every other cell holds `default`. Without axes, the tensor is `physical` itself. Physical
    axes of length 1 are squeezed away.

    Methods and operators mean what they do in torch, and keep as much of the pattern as they can.
    """

    __slots__ = ()

    def nonphysical(self) -> Nonphysical:
        """Everything but the storage, as a picklable value."""
        return Nonphysical(self.pattern, self.default)

    def matmul(self, other: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The matrix product, with vectors and batches as in `torch.matmul`."""
        from .einsum import einsum

        other = as_patterned(other)
        if not self.ndim or not other.ndim or self.size(-1) != other.size(-min(other.ndim, 2)):
            raise PatternedError(f"cannot multiply matrices of shapes {self.pattern.shape} and {other.pattern.shape}")
        row, column = "i" * (self.ndim > 1), "k" * (other.ndim > 1)
        return einsum(f"...{row}j,...j{column}->...{row}{column}", self, other, semiring=semiring)

    def __matmul__(self, other: Any) -> PatternedTensor:
        return self.matmul(other)

    def __rmatmul__(self, other: Any) -> PatternedTensor:
        return as_patterned(other).matmul(self)

    def mm(self, b: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The product of two matrices."""
        return self.matmul(self._operand("mm", b, (2, 2)), semiring)

    def mv(self, v: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The product of a matrix and a vector."""
        return self.matmul(self._operand("mv", v, (2, 1)), semiring)

    def dot(self, v: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The inner product of two vectors."""
        return self.matmul(self._operand("dot", v, (1, 1)), semiring)

    def bmm(self, b: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The products of two batches of matrices."""
        return self.matmul(self._operand("bmm", b, (3, 3)), semiring)

    def outer(self, vec2: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The outer product of two vectors."""
        other = self._operand("outer", vec2, (1, 1))
        return self.unsqueeze(1).matmul(other.unsqueeze(0), semiring)

    def _operand(self, name: str, other: Any, ndims: tuple[int, int]) -> PatternedTensor:
        other = as_patterned(other)
        if (self.ndim, other.ndim) != ndims:
            raise PatternedError(
                f"{name} takes tensors with {ndims[0]} and {ndims[1]} axes, "
                f"not shapes {self.pattern.shape} and {other.pattern.shape}"
            )
        return other

    def solve(self, b: Any, semiring: Semiring | None = None) -> PatternedTensor:
        """The least x with x = self·x + b, where b is a vector or a matrix."""
        return late.solve_linear(self, b, semiring)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        from .dispatch import dispatch

        return dispatch(func, args, kwargs or {})

    if not TYPE_CHECKING:  # a checker would take any name for a member

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and hasattr(Tensor, name) and not hasattr(type(self), name):
                raise MissingMemberError(f"PatternedTensor has no {name}; call to_dense() on the tensor first")
            return object.__getattribute__(self, name)

    def _refuse_parameter(self, _: bool) -> None:
        raise UnsupportedError(
            "a PatternedTensor cannot be a Parameter; make one of x.physical, "
            "and get the tensor from it with x.nonphysical().reincarnate(parameter)"
        )

    #: `torch.nn.Parameter` sets this on whatever it is given.
    _is_param = property(fset=_refuse_parameter)

    def __getstate__(self) -> dict[str, Any]:
        return saved_structure(self.pattern, self.default) | {"physical": lend_digits(self._source, self._source)}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        structure = Nonphysical(*read_structure(state))
        with reading():
            self._restore(structure, state["physical"])

    def __copy__(self) -> Self:
        return type(self).__new__(type(self))._restore(self.nonphysical(), self._source)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # As with pickling, computed storage becomes a leaf. The pattern is immutable, so it is shared.
        leaf = self._source if self.is_leaf else self.leaf.detach().requires_grad_()
        return type(self).__new__(type(self))._restore(self.nonphysical(), lend_digits(leaf, copy.deepcopy(leaf, memo)))

    def _restore(self, structure: Nonphysical, physical: Tensor) -> Self:
        structure.check(physical)
        self.pattern, self.default, self._axes = structure.pattern, structure.default, None
        self.replace_storage(physical)
        return self


@dataclass(frozen=True)
class Nonphysical:
    """A patterned tensor without its storage."""

    pattern: Pattern
    default: float

    def reincarnate(self, physical: Tensor) -> PatternedTensor:
        """The same pattern and default around other storage."""
        self.check(physical)
        tensor = PatternedTensor.of(physical, self.pattern, self.default)
        tensor.replace_storage(physical)
        return tensor

    def check(self, physical: Tensor) -> None:
        """Refuse storage that does not fit the pattern, axes of length 1 aside."""
        if tuple(n for n in physical.shape if n != 1) != self.pattern.physical_shape:
            raise PatternedError(
                f"this pattern stores shape {self.pattern.physical_shape}, not {tuple(physical.shape)}"
            )

    def __getstate__(self) -> dict[str, Any]:
        return saved_structure(self.pattern, self.default)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        pattern, default = read_structure(state)
        vars(self).update(pattern=pattern, default=default)


torch.serialization.add_safe_globals([PatternedTensor, Nonphysical])
register_as_pytree(PatternedTensor)
uncompile_methods(Nonphysical)
# These only read or set attributes, and are called too often to pay for a wrapper.
_ACCESSORS = "of", "of_plain", "physical", "shape", "ndim", "dim", "dtype", "device", "requires_grad"
_HOOKS = "__hash__", "__getattr__"
for _family in PatternedTensor.__mro__:
    if issubclass(_family, Core):
        uncompile_methods(_family, leaving=(*_ACCESSORS, *_HOOKS, "to_dense"))  # that one ends a graph only if it must


def as_patterned(values: Any) -> PatternedTensor:
    """A patterned tensor as it is; anything else as a dense one."""
    return values if isinstance(values, PatternedTensor) else PatternedTensor(values)
