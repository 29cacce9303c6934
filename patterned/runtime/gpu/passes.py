"""Passes on a GPU. Those named as the CPU's tell the same, and so wait. If a kernel is refused, they use the CPU."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ...emit.gpu import status
from ...emit.scope import FAR
from ...pattern import Indices
from ...targets.gpu import Refused
from .. import trails as host_trails
from ..choice import Setting
from ..kernels import Kernel
from ..passes import Pass
from ..shares import Share
from . import launches, on_host
from . import trails as gpu_trails
from .devices import say_why
from .launches import ALWAYS, Cue
from .room import AMPLE, Allowance, backward_room, forward_room, gpu_of
from .trials import try_out


def start_forward(
    kernel: Kernel,
    setting: Setting,
    inputs: Sequence[Tensor],
    cue: Cue = ALWAYS,
    results: Sequence[Tensor] | None = None,
    allowance: Allowance = AMPLE,
) -> Pass:
    """It waits only for a kernel's trial, and raises `Refused`."""
    try_out(room := forward_room(kernel, launches.resident(setting), inputs, allowance), inputs)
    return launches.forward(room, inputs, cue, results)


def start_backward(
    solved: Pass,
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    are_wanted: tuple[bool, ...] | None,
    cue: Cue = ALWAYS,
    results: Sequence[Tensor] | None = None,
    allowance: Allowance = AMPLE,
) -> Pass:
    (first,) = solved.shares
    if are_wanted is not None and torch.are_deterministic_algorithms_enabled() and not seeds[0].is_cpu:
        raise Refused("deterministic algorithms were asked for after the forward pass")
    try_out(room := backward_room(first, [*inputs, *seeds], are_wanted, allowance), inputs, first)
    return launches.backward(room, solved, inputs, seeds, cue, results)


def forward(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor]) -> Pass:
    try:
        solved = with_status(start_forward(kernel, setting, inputs))
    except Refused as refusal:
        say_why(gpu_of(setting).device, refusal)
        solved = on_host.forward(kernel.form, setting, inputs)
    return solved._replace(form=kernel.form, setting=setting)


def backward(solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]) -> Pass:
    if _is_on_gpu(solved):
        try:
            return with_status(start_backward(solved, inputs, seeds, are_wanted))
        except Refused as refusal:
            solved = _again_on_host(solved, inputs, refusal)
    return on_host.backward(solved, inputs, seeds, are_wanted)


def trails(solved: Pass, inputs: Sequence[Tensor]) -> Iterable[tuple[Share, Indices]]:
    if _is_on_gpu(solved):
        try:
            return gpu_trails.trails(solved, lambda x, trail: start_backward(solved, inputs, x, None, results=trail))
        except Refused as refusal:
            solved = _again_on_host(solved, inputs, refusal)
    return host_trails.trails(solved, on_host.copies(inputs))


def with_status(started: Pass) -> Pass:
    words = started.blocks[-1].tolist()
    (largest,) = struct.unpack("d", struct.pack("q", words[status.LARGEST]))
    is_doubtful, has_left_range = bool(words[status.IS_DOUBTFUL]), bool(words[status.HAS_LEFT_RANGE])
    return started._replace(has_left_range=has_left_range, is_doubtful=is_doubtful, largest=int(min(largest, FAR)))


def _is_on_gpu(solved: Pass) -> bool:
    return solved.shares[0].setting.choice.gpu is not None


def _again_on_host(solved: Pass, inputs: Sequence[Tensor], refusal: Refused) -> Pass:
    say_why(gpu_of(solved.setting).device, refusal)
    return on_host.forward(solved.form, solved.setting, inputs)
