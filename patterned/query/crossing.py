"""Moving many tensors between an accelerator and the host. Each transfer waits, so they go together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

HOST = torch.device("cpu")


def moved(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """The same tensors on a device, in one transfer for each dtype. It is differentiable."""
    found, groups = list(tensors), defaultdict[object, list[int]](list)
    for number, x in enumerate(tensors):
        if x.device != device:
            groups[x.device, x.dtype].append(number)
    for numbers in groups.values():
        own = [tensors[number] for number in numbers]
        parts = torch.cat([x.reshape(-1) for x in own]).to(device).split([x.numel() for x in own])
        for number, x, part in zip(numbers, own, parts, strict=True):
            found[number] = part.view(x.shape).clone()  # views of one tensor could not be changed in place
    return found
