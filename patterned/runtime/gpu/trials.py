"""Before a kernel first runs on a kind of GPU, it must give what the CPU's code gives. The outcome is kept on disk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ... import tolerances
from ...emit import Reals
from ...emit.gpu import status
from ...errors import PatternedError
from ...ir import FLOAT32, FLOAT64
from ...targets import disk
from ...targets.gpu import Refused
from ..choice import Setting
from ..kernels import Kernel
from ..passes import Pass
from ..trails import best_cells
from . import launches, on_host
from .kernels import GpuKernel
from .room import forward_room, gpu_of
from .samples import noise, samples
from .trails import trails

#: What the GPU gives for a sample, what it should, and whether that is more than zeros.
Comparison = tuple[Sequence[Tensor], Sequence[Tensor], bool]

_PASSED = b"passed"


def try_forward(kernel: GpuKernel, setting: Setting, inputs: Sequence[Tensor]) -> None:
    """Raises `Refused` unless the kernel can be used."""
    if setting.choice.gpu not in kernel.trusted:
        _try(kernel, setting, inputs, partial(_values, kernel))


def try_backward(
    forward: Kernel, setting: Setting, inputs: Sequence[Tensor], are_wanted: tuple[bool, ...] | None
) -> None:
    assert isinstance(forward, GpuKernel)
    if setting.choice.gpu not in (kernel := forward.adjoint(are_wanted)).trusted:
        compare = partial(_trail, forward) if are_wanted is None else partial(_gradients, forward, are_wanted)
        _try(kernel, setting, inputs, compare)


def _try(
    kernel: GpuKernel,
    setting: Setting,
    inputs: Sequence[Tensor],
    compare: Callable[[Setting, Sequence[Tensor]], Comparison],
) -> None:
    """If even whole examples give only zeros, it serves this call and is tried again in the next."""
    identity = kernel.on(gpu := gpu_of(setting)).identity
    if (outcome := _PASSED if identity is None else disk.stored(identity)) is None:
        if not gpu.can_wait:
            raise PatternedError("a GPU's kernels are checked when they first run, so warm up before capturing a graph")
        for sample, weights in samples(kernel.form, setting, inputs):
            found, expected, is_telling = compare(sample, weights)
            if not all(_agree(x.cpu(), y, kernel) for x, y in zip(found, expected, strict=True)):
                outcome = f"a kernel on {gpu.name} gave other numbers than the CPU's, in a trial".encode()
            if outcome or is_telling:
                disk.store(str(identity), outcome := outcome or _PASSED)
                break
    if outcome == _PASSED:
        kernel.trusted.add(gpu)
    elif outcome is not None:
        kernel.loaded[gpu] = outcome.decode()
        raise Refused(outcome.decode())


def _values(kernel: GpuKernel, setting: Setting, weights: Sequence[Tensor]) -> Comparison:
    solved, expected = _forward(kernel, setting, weights)[0], on_host.forward(kernel.form, setting, weights).results
    is_bad = not all(x.holds(setting.sizes, setting.tables) for x in kernel.form.checks.ceilings)
    found = [*solved.results, solved.blocks[-1][status.HAS_BAD_TABLE].double()]
    is_telling = any((x.isfinite() & ((x != 0) | (type(kernel.form.numbers) is not Reals))).any() for x in expected)
    return found, [*expected, torch.tensor(float(is_bad), device="cpu")], is_telling


def _gradients(
    kernel: GpuKernel, are_wanted: tuple[bool, ...], setting: Setting, weights: Sequence[Tensor]
) -> Comparison:
    (solved, inputs), theirs = _forward(kernel, setting, weights), on_host.forward(kernel.form, setting, weights)
    seeds = [1 + noise(x.shape, x.dtype) for x in theirs.results]
    found = launches.backward(solved, inputs, [x.to(gpu_of(setting).device) for x in seeds], are_wanted).results
    expected = on_host.backward(theirs, weights, seeds, are_wanted).results
    return found, expected, any(x.any() for x in expected)


def _trail(kernel: GpuKernel, setting: Setting, weights: Sequence[Tensor]) -> Comparison:
    """The weights along each derivation must add up to the best."""
    (solved, inputs), expected = (
        _forward(kernel, setting, weights),
        on_host.forward(kernel.form, setting, weights).results,
    )
    shapes = {name: tuple(x.shape) for (name, _), x in zip(kernel.form.outputs, expected, strict=True)}
    found = [x.reshape(-1).sort().values for x, _ in best_cells(trails(solved, inputs), inputs, shapes).values()]
    expected = [x[x != kernel.form.numbers.units[0][0]].sort().values for x in expected]
    return found, expected, any(map(len, expected))


def _forward(kernel: GpuKernel, setting: Setting, weights: Sequence[Tensor]) -> tuple[Pass, list[Tensor]]:
    inputs, setting = [x.to(gpu_of(setting).device) for x in weights], launches.resident(setting)
    return launches.forward(forward_room(kernel, setting, inputs), setting, inputs, checks_tables=True), inputs


def _agree(found: Tensor, expected: Tensor, kernel: Kernel) -> bool:
    is_narrow = kernel.form.numbers.scalar == FLOAT32 or found.dtype != torch.float64
    error, finite = tolerances.TRIAL_ERROR[FLOAT32 if is_narrow else FLOAT64], expected.double().nan_to_num(0, 0, 0)
    largest = max(finite.abs().max().item() if finite.numel() else 0, type(kernel.form.numbers) is not Reals)
    return found.shape == expected.shape and torch.allclose(found.double(), expected.double(), 0, error * largest, True)
