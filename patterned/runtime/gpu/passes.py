"""Passes on a GPU that tell what the CPU's tell, and so wait. If a kernel is refused, the CPU takes its place."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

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
from .room import forward_room, gpu_of
from .trials import try_backward, try_forward


def forward(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor]) -> Pass:
    try:
        try_forward((room := forward_room(kernel, setting, inputs)).kernel, setting, inputs)
        solved = with_status(launches.forward(room, launches.resident(setting), inputs))
    except Refused as refusal:
        say_why(gpu_of(setting).device, refusal)
        solved = on_host.forward(kernel.form, setting, inputs)
    return solved._replace(form=kernel.form, setting=setting)


def backward(solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]) -> Pass:
    if _is_on_gpu(solved):
        try:
            try_backward(solved.shares[0].kernel, solved.setting, inputs, are_wanted)
            return with_status(launches.backward(solved, inputs, seeds, are_wanted))
        except Refused as refusal:
            solved = _again_on_host(solved, inputs, refusal)
    return on_host.backward(solved, inputs, seeds, are_wanted)


def trails(solved: Pass, inputs: Sequence[Tensor]) -> Iterable[tuple[Share, Indices]]:
    if _is_on_gpu(solved):
        try:
            try_backward(solved.shares[0].kernel, solved.setting, inputs, None)
            return gpu_trails.trails(solved, inputs)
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
