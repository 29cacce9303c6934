"""Physical storage, a pattern that says where it sits, and a default for every other cell."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from ..errors import LimitError, PatternedError, brief
from ..limits import check_memory, memory_limit
from ..pattern import (
    FEW_CELLS,
    Axis,
    Pattern,
    PhysicalAxis,
    as_array,
    axes_of,
    pattern_of,
    place,
    standardized,
    transfer,
    unrepeated,
)
from ..util.modes import only_inlined, uncompiled
from ..util.transforms import is_transformed, needs_gradient
from .blank import Blank, inherited
from .squeezed import Squeezed
from .traced import traced_whole
from .typed import typed, with_digits

_LEFT_OUT = Blank(0)


class OutOfRangeError(PatternedError, IndexError):
    """An index or a dimension that the tensor does not have."""


class UnsupportedError(PatternedError, TypeError):
    """An operation that would have to turn a patterned tensor dense."""


class MissingMemberError(PatternedError, AttributeError):
    """A member that only plain tensors have."""


class Core:
    """The state of a `PatternedTensor`. Each family of operations is a subclass that adds no state."""

    __slots__ = ("__weakref__", "_axes", "_hides_grad", "_storage", "default", "pattern")

    pattern: Pattern
    default: float
    _axes: tuple[tuple[PhysicalAxis, ...], tuple[Axis, ...]] | None
    _storage: Tensor | Squeezed
    #: Whether this is a row that was cut, outside autograd, from a tensor with a gradient. It is unset otherwise.
    _hides_grad: bool

    def __init__(
        self,
        physical: Any,
        paxes: Sequence[PhysicalAxis] | None = None,
        vaxes: Sequence[Axis] | None = None,
        default: float = _LEFT_OUT,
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
        self.default = default if isinstance(default, Blank) else as_number(default)
        if default is _LEFT_OUT and (paxes is None or physical.dtype == torch.bool):
            self.default = 0  # nothing is left out, or False is, which suits every semiring

    @classmethod
    def of(cls, physical: Tensor, pattern: Pattern, default: float = 0) -> Self:
        """Wrap storage that is known to fit a pattern."""
        self = object.__new__(cls)  # as `cls.__new__`, the compiler of torch 2.6 could not follow it
        self._storage, self.pattern, self.default, self._axes = physical, pattern, default, None
        return self

    def _sharing_storage(self, pattern: Pattern, default: float) -> Self:
        """Another tensor on the very same storage, which it follows as this one does."""
        other = self.of(self.physical, pattern, default)
        other._storage = self._storage
        return other

    @property
    def physical(self) -> Tensor:
        """The stored cells, as a plain tensor without axes of length 1."""
        storage = self._storage
        return storage.view() if isinstance(storage, Squeezed) else storage

    @physical.setter
    def physical(self, physical: Tensor) -> None:
        self._storage = physical

    def replace_storage(self, physical: Tensor) -> None:
        """Hold other storage for the same pattern."""
        self._storage = Squeezed(physical) if 1 in physical.shape else physical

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

    @overload
    def size(self, dim: None = None) -> torch.Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> torch.Size | int:
        """The shape, or the length of one axis."""
        return self.shape if dim is None else self.pattern.shape[self._dim(dim)]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.pattern.axes)

    def dim(self) -> int:
        """The number of axes."""
        return len(self.pattern.axes)

    def numel(self) -> int:
        """The number of cells, stored or not."""
        return math.prod(self.pattern.shape)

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

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Have autograd record operations on the stored cells, or stop it."""
        if self.physical.requires_grad != requires_grad:
            self.leaf.requires_grad_(requires_grad)
        return self

    @property
    def leaf(self) -> Tensor:
        """The tensor in which gradients gather: `physical`, or what it was squeezed from."""
        storage = self._storage
        return storage.given if isinstance(storage, Squeezed) and storage.given.requires_grad else self.physical

    @property
    def _source(self) -> Tensor:
        """The storage as it was given, for a copy to hold."""
        return self._storage.source() if isinstance(self._storage, Squeezed) else self._storage

    @property
    def grad(self) -> Self | None:
        """The gradient on this tensor's pattern. It is NaN elsewhere: those cells were not computed."""
        grad = self.leaf.grad
        if grad is None and getattr(self, "_hides_grad", False):
            raise UnsupportedError(
                "the rows of a PatternedTensor have no gradients of their own; "
                "pass x.physical, not x, to functions such as clip_grad_norm_"
            )
        return None if grad is None else self.of(grad.reshape(self.physical.shape), self.pattern, math.nan)

    @grad.setter
    def grad(self, grad: Core | Tensor | None) -> None:
        leaf = self.leaf
        leaf.grad = None if grad is None else self._coerce(grad).stored_on(self.pattern).reshape(leaf.shape)

    @property
    def is_leaf(self) -> bool:
        """Whether the storage was given rather than computed."""
        return self.leaf.is_leaf

    def retain_grad(self) -> None:
        """Have a computed tensor keep its gradient too."""
        self.leaf.retain_grad()

    def backward(self, gradient: Core | Tensor | None = None, **options: Any) -> None:
        """As `Tensor.backward`. A gradient of any pattern is first projected onto this tensor's."""
        root, seed = self._seeded(gradient)
        root.backward(seed, **options)

    def _seeded(self, gradient: Core | Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Where a backward pass from this tensor starts, and with what."""
        if gradient is not None:
            check_room(self.pattern, self.physical)
            return self.physical, self._coerce(gradient).stored_on(self.pattern)
        if self.numel() != 1:
            raise PatternedError(f"backward() on shape {self.pattern.shape} needs a gradient; or sum() first")
        return self.physical.sum(), None

    @only_inlined
    def to_dense(self) -> Tensor:
        """The full tensor. It shares storage with this one if nothing needs to be filled in."""
        if is_compiling() and (whole := traced_whole(self)) is not None:
            return whole
        return self._placed()

    @uncompiled
    def _placed(self) -> Tensor:
        return place(self.physical, self.pattern, self.default)

    def project(self, paxes: Sequence[PhysicalAxis], vaxes: Sequence[Axis]) -> Tensor:
        """This tensor read through another pattern, as a plain tensor with the axes `paxes`."""
        return self.stored_on(pattern_of(paxes, vaxes)).reshape([axis.numel() for axis in paxes])

    def stored_on(self, pattern: Pattern) -> Tensor:
        """The storage that this tensor's values would have under another pattern."""
        if pattern.shape != self.pattern.shape:
            raise PatternedError(f"cannot project shape {self.pattern.shape} onto shape {pattern.shape}")
        return transfer(self.physical, self.pattern, pattern, self.default)

    @classmethod
    def _coerce(cls, values: Any) -> Self:
        if isinstance(values, cls):
            return values
        return cls.of(values.physical, values.pattern, values.default) if isinstance(values, Core) else cls(values)

    @classmethod
    def _beside(cls, values: Any, others: Sequence[Any]) -> Self:
        """An operand as a tensor. Lists keep their digits if any of the others is in float64."""
        x = cls._coerce(values)
        if isinstance(values, list | tuple) and any(getattr(y, "dtype", None) is torch.float64 for y in others):
            x.physical = with_digits(x.physical)
        return x

    @classmethod
    def of_plain(cls, values: Tensor, default: float = 0) -> Self:
        """Wrap a tensor that nobody else will reshape in place."""
        return cls.of(values.squeeze() if 1 in values.shape else values, Pattern.dense(tuple(values.shape)), default)

    def _rearranged(self, physical: Tensor, pattern: Pattern) -> Self:
        return self.of(*standardized(physical, pattern), self.default)

    def _default_tensor(self, dtype: torch.dtype | None = None) -> Tensor:
        """The default on the CPU, rounded as `to_dense` would round it, and then converted."""
        return number_tensor(self.default).to(self.physical.dtype).to(dtype or self.physical.dtype)

    def _default_as(self, dtype: torch.dtype) -> float:
        """The default of this tensor in another dtype."""
        default = self._default_tensor(dtype).item()
        return (
            self.default
            if isinstance(self.default, Blank) and dtype != torch.bool and self.default == default
            else default
        )

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """A function of each cell, applied to the storage and to the default."""
        default = function(self._default_tensor())
        check_room(self.pattern, default)
        return self.of(function(self.physical), self.pattern, inherited(default.item(), [self.default]))

    def _dim(self, dim: int, spare: int = 0) -> int:
        """A dimension counted from the front, in a tensor with `spare` more axes than this one."""
        count = len(self.pattern.axes) + spare
        if not -count <= index(dim) < count:
            raise OutOfRangeError(f"dimension {dim} is out of range for shape {self.pattern.shape}")
        return index(dim) % count

    def _dims(self, dims: int | Sequence[int]) -> list[int]:
        found = [self._dim(dim) for dim in (dims if isinstance(dims, Sequence) else [dims])]
        if len(set(found)) < len(found):
            raise PatternedError(f"dimensions {dims} name one axis of shape {self.pattern.shape} twice")
        return found


def as_number(default: Any) -> float:
    """A default as a Python number."""
    if type(default) in (int, float, bool, complex):
        return default
    if isinstance(default, Blank):
        return float(default)
    if isinstance(default, Tensor) and is_transformed(default):
        raise PatternedError("a default is a constant, so under a transform it must be a Python number")
    if getattr(default, "requires_grad", False):
        raise PatternedError("a default is a constant, so it cannot require a gradient; store those cells instead")
    if hasattr(default, "item") and math.prod(default.shape) == 1:
        return default.item()
    raise PatternedError(f"a default must be one number, not {brief(default)}")


def number_tensor(number: float) -> Tensor:
    """A Python number as a tensor on the CPU, with no rounding."""
    return torch.from_numpy(np.array(number))


def check_room(pattern: Pattern, like: Tensor) -> None:
    """Refuse a result too large to store. Broadcast operands can be far larger than memory."""
    if pattern.count > FEW_CELLS:
        what = f"storing {pattern.count:,} cells of a result of shape {pattern.shape}"
        check_memory(pattern.count * like.element_size(), what)


def converted(storage: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """`storage.to(...)`. Broadcast storage that is too large to write out stays broadcast."""
    if storage.numel() > FEW_CELLS:
        corner = storage.detach()[(slice(1),) * storage.dim()]
        sample = corner.to(*arguments, **options)
        nbytes = storage.numel() * sample.element_size()
        if sample is not corner and nbytes > memory_limit():
            linked = needs_gradient(storage) and (sample.is_floating_point() or sample.is_complex())
            if is_broadcast(storage) and not linked and "memory_format" not in options:
                return converted(unrepeated(storage), *arguments, **options).expand(storage.shape)
            check_memory(nbytes, f"converting {storage.numel():,} cells to {sample.dtype}")
    return storage.to(*arguments, **options)


def is_broadcast(storage: Tensor) -> bool:
    """Whether several elements share one place in memory."""
    return 0 in storage.stride() and storage.numel() > 0


def same_number(x: Any, y: Any) -> bool:
    """Equality in which NaN equals NaN."""
    return bool(x == y or (x != x and y != y))


def to_tensor(values: Any) -> Tensor:
    """A tensor as it is; an array with its dtype; nested lists as `typed` numbers; a full patterned one."""
    if isinstance(values, Tensor):
        if values.layout != torch.strided:
            raise PatternedError("convert a torch.sparse tensor with PatternedTensor.from_sparse")
        return values
    if isinstance(values, Core):
        if not values.pattern.is_full and values.numel() > 1:
            raise PatternedError("these values have a pattern of their own; pass to_dense() to use all their cells")
        return values.to_dense()
    try:
        array = as_array(values, "a tensor of these values")
        if array.dtype.kind in "US":
            raise TypeError("it holds text; number the words first")
        tensor = torch.from_numpy(array)
    except LimitError:
        raise
    except (TypeError, ValueError) as error:
        raise PatternedError(f"cannot make a tensor of this {type(values).__name__}: {error}") from None
    from_python = not isinstance(values, np.ndarray | np.generic) and tensor.is_floating_point()
    return typed(array) if from_python else tensor
