"""Physical storage, a pattern that says where it sits, and a default for every other cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..contract import Equation, contract
from ..errors import PatternedError
from ..pattern import Axis, IndexAxis, Pattern, PhysicalAxis, axes_of, pattern_of, place, transfer
from ..semiring import RealSemiring, Semiring


class PatternedTensor:
    """A tensor that stores only some of its cells.

    For each index into `physical`, whose axes are `paxes`, the expressions `vaxes` give one cell of the
    tensor. Every other cell holds `default`. Without axes, the tensor is `physical` itself. Physical
    axes of length 1 are squeezed away.
    """

    __slots__ = ("__weakref__", "_axes", "_unsqueezed", "default", "pattern", "physical")

    physical: Tensor
    pattern: Pattern
    default: float
    _axes: tuple[tuple[PhysicalAxis, ...], tuple[Axis, ...]] | None
    _unsqueezed: Tensor | None

    def __init__(
        self,
        physical: Any,
        paxes: Sequence[PhysicalAxis] | None = None,
        vaxes: Sequence[Axis] | None = None,
        default: float = 0,
    ) -> None:
        physical = to_tensor(physical)
        if paxes is None and vaxes is None:
            self.pattern, self._axes = Pattern.dense(tuple(physical.shape)), None
        elif paxes is None or vaxes is None:
            raise PatternedError("give both paxes and vaxes, or neither")
        else:
            self.pattern = pattern_of(paxes, vaxes)
            if physical.shape != (lengths := tuple(axis.numel() for axis in paxes)):
                raise PatternedError(f"physical has shape {tuple(physical.shape)}, but paxes have lengths {lengths}")
            self._axes = tuple(axis for axis in paxes if axis.numel() != 1), tuple(vaxes)
        self.replace_storage(physical)
        self.default = default.item() if isinstance(default, Tensor | np.generic) else default

    @classmethod
    def of(cls, physical: Tensor, pattern: Pattern, default: float = 0) -> PatternedTensor:
        """Wrap storage that is known to fit a pattern."""
        self = cls.__new__(cls)
        self.physical, self.pattern, self.default = physical, pattern, default
        self._axes = self._unsqueezed = None
        return self

    @classmethod
    def one_hot(
        cls, indices: Any, size: int, *, semiring: Semiring | None = None, dtype: torch.dtype | None = None
    ) -> PatternedTensor:
        """The semiring's one at `indices` along a new last axis of length `size`, and its zero elsewhere."""
        semiring, table = semiring or RealSemiring(), to_tensor(indices)
        paxes = [PhysicalAxis(n) for n in table.shape]
        device = indices.device if isinstance(indices, Tensor) else semiring.device
        ones = torch.full(table.shape, semiring.one, dtype=dtype or semiring.dtype, device=device)
        return cls(ones, paxes, [*paxes, IndexAxis(table, paxes, size, runtime=True)], semiring.zero)

    def replace_storage(self, physical: Tensor) -> None:
        """Hold other storage for the same pattern."""
        squeeze = 1 in physical.shape
        self.physical, self._unsqueezed = (physical.squeeze(), physical) if squeeze else (physical, None)

    @property
    def paxes(self) -> tuple[PhysicalAxis, ...]:
        """The axes of `physical`."""
        self._axes = self._axes or axes_of(self.pattern)
        return self._axes[0]

    @property
    def vaxes(self) -> tuple[Axis, ...]:
        """One expression over `paxes` for each axis of the tensor."""
        self._axes = self._axes or axes_of(self.pattern)
        return self._axes[1]

    @property
    def shape(self) -> torch.Size:
        """The shape of the full tensor."""
        return torch.Size(self.pattern.shape)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the storage."""
        return self.physical.dtype

    @property
    def device(self) -> torch.device:
        """The device of the storage."""
        return self.physical.device

    @property
    def requires_grad(self) -> bool:
        """Whether autograd records operations on the stored cells."""
        return self.physical.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> PatternedTensor:
        """Have autograd record operations on the stored cells, or stop it."""
        if self.physical.requires_grad != requires_grad:
            self.leaf.requires_grad_(requires_grad)
            if self._unsqueezed is not None and self._unsqueezed.is_leaf and not requires_grad:
                self.replace_storage(self._unsqueezed)
        return self

    @property
    def leaf(self) -> Tensor:
        """The tensor in which gradients gather: `physical`, or what it was squeezed from."""
        given = self._unsqueezed
        return given if given is not None and given.requires_grad else self.physical

    @property
    def grad(self) -> PatternedTensor | None:
        """The gradient on this tensor's pattern. It is NaN elsewhere: those cells were not computed."""
        grad = self.leaf.grad
        return None if grad is None else self.of(grad.reshape(self.physical.shape), self.pattern, math.nan)

    @grad.setter
    def grad(self, grad: PatternedTensor | Tensor | None) -> None:
        leaf = self.leaf
        leaf.grad = None if grad is None else as_patterned(grad).stored_on(self.pattern).reshape(leaf.shape)

    def backward(self, gradient: PatternedTensor | Tensor | None = None, **options: Any) -> None:
        """As `Tensor.backward`. A gradient of any pattern is first projected onto this tensor's."""
        if gradient is not None:
            self.physical.backward(as_patterned(gradient).stored_on(self.pattern), **options)
        elif math.prod(self.pattern.shape) == 1:
            self.physical.sum().backward(**options)
        else:
            raise PatternedError(f"backward() on shape {self.pattern.shape} needs a gradient; or sum() first")

    def to_dense(self) -> Tensor:
        """The full tensor. It shares storage with this one if nothing needs to be filled in."""
        return place(self.physical, self.pattern, self.default)

    def project(self, paxes: Sequence[PhysicalAxis], vaxes: Sequence[Axis]) -> Tensor:
        """This tensor read through another pattern, as a plain tensor with the axes `paxes`."""
        return self.stored_on(pattern_of(paxes, vaxes)).reshape([axis.numel() for axis in paxes])

    def stored_on(self, pattern: Pattern) -> Tensor:
        """The storage that this tensor's values would have under another pattern."""
        if pattern.shape != self.pattern.shape:
            raise PatternedError(f"cannot project shape {self.pattern.shape} onto shape {pattern.shape}")
        return transfer(self.physical, self.pattern, pattern, self.default)

    def nonphysical(self) -> Nonphysical:
        """Everything but the storage, as a picklable value."""
        return Nonphysical(self.pattern, self.default)

    def sum(self) -> PatternedTensor:
        """The sum of all cells."""
        return self._sum(tuple(range(len(self.pattern.axes))), math.prod(self.pattern.shape))

    def trace(self) -> PatternedTensor:
        """The sum of a square matrix's diagonal."""
        if len(self.shape) != 2 or self.shape[0] != self.shape[1]:
            raise PatternedError(f"trace needs a square matrix, not shape {self.pattern.shape}")
        return self._sum((0, 0), self.shape[0])

    def _sum(self, letters: tuple[int, ...], cells: int) -> PatternedTensor:
        def total(physical: Tensor) -> Tensor:
            return place(*contract(Equation((letters,), ()), [self.pattern], [physical], RealSemiring()), 0)

        stored = total(self.physical)
        unstored = self.default and cells - int(total(torch.ones((), dtype=torch.int64).expand(self.physical.shape)))
        return PatternedTensor(stored + self.default * unstored if unstored else stored)

    def item(self) -> float:
        """The value of a tensor with one cell."""
        return self.to_dense().item()

    def tolist(self) -> Any:
        """The full tensor as nested lists."""
        return self.to_dense().tolist()


@dataclass(frozen=True)
class Nonphysical:
    """A patterned tensor without its storage."""

    pattern: Pattern
    default: float

    def reincarnate(self, physical: Tensor) -> PatternedTensor:
        """The same pattern and default around other storage."""
        if tuple(n for n in physical.shape if n != 1) != self.pattern.physical_shape:
            raise PatternedError(
                f"this pattern stores shape {self.pattern.physical_shape}, not {tuple(physical.shape)}"
            )
        tensor = PatternedTensor.of(physical, self.pattern, self.default)
        tensor.replace_storage(physical)
        return tensor


def to_tensor(values: Any) -> Tensor:
    """A tensor as it is; an array or nested lists as torch would convert them."""
    if isinstance(values, Tensor):
        if values.layout != torch.strided:
            raise PatternedError("convert a torch.sparse tensor with PatternedTensor.from_sparse")
        return values
    try:
        array = np.array(values)
        tensor = torch.from_numpy(array)
    except (TypeError, ValueError) as error:
        raise PatternedError(f"cannot make a tensor of this {type(values).__name__}: {error}") from None
    from_python = not isinstance(values, np.ndarray | np.generic) and tensor.is_floating_point()
    return tensor.to(torch.get_default_dtype()) if from_python else tensor


def as_patterned(values: Any) -> PatternedTensor:
    return values if isinstance(values, PatternedTensor) else PatternedTensor(values)
