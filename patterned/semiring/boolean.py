"""Reachability."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..util.transforms import on_plain_batches
from .builtin import BuiltinSemiring, Gradients
from .real import plain_product


class BoolSemiring(BuiltinSemiring):
    """(or, and). Any number other than 0 counts as true."""

    zero, one = False, True
    plus, times = np.logical_or, np.logical_and
    selective = True

    def __init__(self, device: torch.device | str = "cpu") -> None:
        super().__init__(torch.bool, device)

    def working_dtype(self, dtypes: Sequence[torch.dtype]) -> torch.dtype:
        return torch.bool

    def from_real(self, weights: Tensor) -> Tensor:
        return weights != 0

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x | y

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return x & y

    def sub(self, x: Tensor, y: Tensor) -> Tensor:
        return x & ~y

    def star(self, x: Tensor) -> Tensor:
        return torch.ones_like(x)

    def sum(self, x: Tensor, dim: int) -> Tensor:
        return x.any(dim)

    def scatter(self, values: Tensor, rows: Tensor, count: int) -> Tensor:
        return values.new_zeros((count, *values.shape[1:])).index_add_(0, rows, values)

    def product(self, a: Tensor, b: Tensor) -> tuple[Tensor, None]:
        return plain_product(a.float(), b.float()) > 0, None

    def transformed_product(self, a: Tensor, b: Tensor) -> Tensor:
        return on_plain_batches(lambda a, b: self.product(a, b)[:1], a, b)[0]

    def product_gradients(self, a: Tensor, b: Tensor, memo: Any, grad: Tensor, needs: Sequence[bool]) -> Gradients:
        return None, None

    def part_gradient(self, part: Tensor, total: Tensor, grad: Tensor) -> Tensor:
        return torch.zeros_like(grad)
