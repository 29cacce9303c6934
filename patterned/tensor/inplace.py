"""Changing a tensor in place."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, Self

import torch

from ..errors import PatternedError, brief
from ..pattern import check_cells, union
from ..util.transforms import needs_gradient, share_memory
from .binary import Binary
from .core import Core, is_broadcast
from .indexing import Indexing, for_torch
from .unary import Unary


class InPlace(Unary, Binary, Indexing):
    """These write into the storage, which views share, and set this tensor's own default.

    If the result does not fit the storage, the tensor gets new storage, and its views keep the old.
    """

    __slots__ = ()

    def copy_(self, src: Any) -> Self:
        """Take the values of a tensor that broadcasts to this one's shape."""
        source = self._beside(self._as_tensor(src), [self]).to(self.device, self.dtype).expand(self.shape)
        if union(self.pattern, source.pattern).count == self.pattern.count:
            values = source.stored_on(self.pattern)
            self._make_writable()
            self.physical.copy_(values.clone() if share_memory(values, self.physical) else values)
        elif self.requires_grad and self.is_leaf:
            raise PatternedError(
                "the result has cells outside the pattern of this tensor, which gathers gradients and so "
                "must keep its storage; assign the result to a new tensor instead"
            )
        else:
            self.replace_storage(source.clone().physical)
            self.pattern, self._axes = source.pattern, None
        self.default = source.default if not source.pattern.is_full else self.default
        return self

    @property
    def data(self) -> Self:
        """The same storage, outside autograd. Assigning to it copies values in."""
        return self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        with torch.no_grad():
            self.copy_(values)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Write to cells that the pattern stores."""
        values = self._beside(self._as_tensor(value), [self]).to(self.device, self.dtype).clone()
        if self.pattern.is_dense:
            entries = tuple(map(for_torch, self._entries(index)))
            self._make_writable()
            self.to_dense()[entries] = values.to_dense()
            return
        check_cells(self.pattern.count, 8, "writing to a patterned tensor")
        places = torch.arange(self.pattern.count, device=self.device).view(self.pattern.physical_shape)
        chosen = self.of(places, self.pattern)[index]
        if not chosen.pattern.is_full:
            raise PatternedError(
                f"index {brief(index)} reaches cells that the pattern does not store; "
                "use where or masked_fill, or write to to_dense()"
            )
        self._make_writable()
        # `put_` would be shorter, but vmap loops over it. The first axis serves storage that has none.
        storage, flat = self.physical[None], chosen.to_dense()
        at = [flat // prod(storage.shape[axis + 1 :]) % n for axis, n in enumerate(storage.shape)]
        storage[tuple(at)] = values.expand(chosen.shape).to_dense()

    def _make_writable(self) -> None:
        """Give broadcast cells a place each."""
        if not is_broadcast(self.physical):
            return
        if self.requires_grad and self.is_leaf:
            grad = self.grad
            self.replace_storage(self.detach().clone().physical.requires_grad_())
            self.grad = grad
        else:
            self.replace_storage(self.clone().physical)

    def _update(self, operation: Callable[..., Self], *arguments: Any, **options: Any) -> Self:
        tensors = [x.physical if isinstance(x, Core) else x for x in (self, *arguments)]
        recorded = any(isinstance(x, torch.Tensor) and needs_gradient(x) for x in tensors)
        # The backward pass may need the old values, which are about to be overwritten.
        result = operation(self.clone() if recorded else self, *arguments, **options)
        if not torch.can_cast(result.dtype, self.dtype):
            raise PatternedError(f"a result in {result.dtype} cannot be written to a tensor in {self.dtype}")
        return self.copy_(result)

    def fill_(self, value: Any) -> Self:
        """Set every cell, stored or not."""
        return self.copy_(self._map(torch.zeros_like).detach().with_default(0).add(value))

    def zero_(self) -> Self:
        """Set every cell to 0."""
        return self.fill_(0)

    def neg_(self) -> Self:
        """`neg` in place."""
        return self._update(type(self).neg)

    def abs_(self) -> Self:
        """`abs` in place."""
        return self._update(type(self).abs)

    def exp_(self) -> Self:
        """`exp` in place."""
        return self._update(type(self).exp)

    def log_(self) -> Self:
        """`log` in place."""
        return self._update(type(self).log)

    def log1p_(self) -> Self:
        """`log1p` in place."""
        return self._update(type(self).log1p)

    def relu_(self) -> Self:
        """`relu` in place."""
        return self._update(type(self).relu)

    def nan_to_num_(self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Self:
        """`nan_to_num` in place."""
        return self._update(type(self).nan_to_num, nan, posinf, neginf)

    def clamp_(self, min: Any = None, max: Any = None) -> Self:
        """`clamp` in place."""
        return self._update(type(self).clamp, min, max)

    def add_(self, other: Any, *, alpha: float = 1) -> Self:
        """`add` in place."""
        return self._update(type(self).add, other, alpha=alpha)

    def sub_(self, other: Any, *, alpha: float = 1) -> Self:
        """`sub` in place."""
        return self._update(type(self).sub, other, alpha=alpha)

    def mul_(self, other: Any) -> Self:
        """`mul` in place."""
        return self._update(type(self).mul, other)

    def div_(self, other: Any, *, rounding_mode: str | None = None) -> Self:
        """`div` in place."""
        return self._update(type(self).div, other, rounding_mode=rounding_mode)

    __iadd__ = add_
    __isub__ = sub_
    __imul__ = mul_
    __itruediv__ = div_
