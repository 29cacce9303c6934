"""What a device can hold, and moving tensors between it and the host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..errors import PatternedError

HOST = torch.device("cpu")


def is_cuda(device: torch.device) -> bool:
    """Whether it is a GPU of NVIDIA's. Torch gives AMD's the same name."""
    return device.type == "cuda" and torch.version.hip is None


def is_capturing(device: torch.device) -> bool:
    """Whether its current stream records a CUDA graph, so that the host cannot wait for it."""
    if not is_cuda(device):
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def refuse_capture(device: torch.device, why: str) -> None:
    if is_capturing(device):
        raise PatternedError(f"this call cannot be captured in a CUDA graph: {why}")


def home_of_float64(device: torch.device) -> torch.device:
    """The device itself, or the host if it has no float64, as Apple's MPS has none."""
    if device != HOST:
        try:
            torch.empty(0, dtype=torch.float64, device=device)
        except Exception:  # each backend refuses in its own way
            return HOST
    return device


def refuse_meta(tensors: Iterable[Tensor]) -> None:
    if any(x.is_meta and type(x) in (Tensor, torch.nn.Parameter) for x in tensors):
        raise PatternedError("a tensor on the meta device has no values to compute with; give it real ones first")


def moved(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """The same tensors on a device, in one transfer for each dtype, since each waits. It is differentiable."""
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
