"""Which GPU serves a call, if any does."""

from __future__ import annotations

import warnings

import torch

from ...errors import DeviceWarning
from ...targets.gpu import EMULATOR, Gpu, Refused, cuda
from ...util.devices import HOST


def gpu_for(device: torch.device, for_gradients: bool) -> Gpu | None:
    """The host stands for the emulator. A GPU adds to gradients in no fixed order, which is not deterministic."""
    if device == HOST:
        return EMULATOR
    if for_gradients and torch.are_deterministic_algorithms_enabled():
        return None
    try:
        return cuda(torch.device(device.type, torch.cuda.current_device()) if device.index is None else device)
    except Refused as refusal:
        say_why(device, refusal)
        return None


def say_why(device: torch.device, refusal: Refused) -> None:
    warnings.warn(DeviceWarning(f"loops run on the CPU in place of {device}, since {refusal}"), stacklevel=1)
