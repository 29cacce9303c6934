"""Storage that was given with axes of length 1, which patterns leave out."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..util import uncompiled
from ..util.transforms import all_examples


class Squeezed:
    """A view that follows the tensor it was taken from, through `requires_grad_()` and a change of `.data`.

    The view stays one object while that tensor is unchanged, so that autograd and optimizers can name it.
    """

    __slots__ = ("_seen", "_view", "given")

    def __init__(self, given: Tensor) -> None:
        self.given = given
        self._seen, self._view = _state(given), _linked_view(given)

    @uncompiled
    def view(self) -> Tensor:
        """The given tensor as it is now, without its axes of length 1."""
        if (state := _state(self.given)) != self._seen:
            if self._view_is_trained():
                self._view.data = self.given.squeeze()
            else:
                self._view = _linked_view(self.given)
            self._seen = state
        return self._view

    def source(self) -> Tensor:
        """The tensor that a copy must hold to keep the same link to autograd."""
        return self.view() if self._view_is_trained() else self.given

    def _view_is_trained(self) -> bool:
        """Whether the view itself was asked for a gradient, and so is a leaf of its own."""
        was_linked = self._seen[0]
        return self._view.requires_grad and not (was_linked or self.given.requires_grad)


def _state(x: Tensor) -> tuple[Any, ...]:
    # The old view keeps the old memory alive, so new data cannot come to have its address.
    return x.requires_grad, all_examples(x).data_ptr(), x.stride(), x.dtype, x.device


def _linked_view(x: Tensor) -> Tensor:
    """A view that passes gradients on, even if it is first wanted under `no_grad`."""
    if torch.is_grad_enabled():
        return x.squeeze()
    with torch.inference_mode(False), torch.enable_grad():
        return x.squeeze()
