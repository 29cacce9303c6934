"""A small part of a call's input, on which a kernel can be tried. Long axes shrink alike, with their indices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ... import thresholds
from ...analysis import Unordered
from ...emit import PARAMETERS, Reals, Traced
from ...pattern import Indices
from ...rules import count_terms, value_of
from ...util.devices import HOST
from ..choice import Setting, compiled_for, with_bands
from ..kernels import Form

# Weights are brought within this size, which every format can be trusted with. Real ones change by up to this share.
_LARGEST, _NOISE = 30.0, 0.01


def samples(form: Form, setting: Setting, inputs: Sequence[Tensor]) -> Iterator[tuple[Setting, list[Tensor]]]:
    """Ever larger ones, on the host. The last has whole examples."""
    choice, program = setting.choice, compiled_for(setting.choice.rules, setting.choice.variant).program
    shapes = {name: x.sizes for name, x in program.arrays.items() if x.kind == "table"} | dict(form.checks.shapes)
    given = {**choice.rules.shapes, **{name: x.sizes for name, x in program.arrays.items()}}  # some may be unread
    axes = [given[name] for name, _ in form.inputs] * (1 + form.is_dual)
    whole = [x.reshape([setting.sizes[size] for size in own]) for x, own in zip(inputs, axes, strict=True)]
    ratios, least = [1.0], dict(choice.variant.least_entries)
    while ratios[-1] * max(setting.sizes.values(), default=0) > thresholds.SHORT_AXIS:
        if count_terms(choice.compiled.spaces, _scaled(setting, ratios[-1])) <= thresholds.TRIAL_TERMS:
            break
        ratios.append(ratios[-1] / 2)
    for ratio in reversed(ratios):
        sizes = _scaled(setting, ratio)
        tables = {x: _table(_part(setting.tables[x], own, sizes), ratio, least.get(x)) for x, own in shapes.items()}
        if PARAMETERS in setting.tables:
            tables[PARAMETERS] = setting.tables[PARAMETERS].numpy(force=True)
        try:
            sample = choice.setting(*with_bands(program, sizes, tables))
        except Unordered:
            continue
        yield sample, [_weights(_part(x, axes[number], sizes), form, number) for number, x in enumerate(whole)]


def noise(like: Tensor, seed: int) -> Tensor:
    """From 0 to 1, on the host. It leaves torch's own generator alone."""
    return torch.rand(like.shape, generator=torch.Generator(HOST).manual_seed(seed), dtype=like.dtype, device=HOST)


def _scaled(setting: Setting, ratio: float) -> dict[str, int]:
    choice, short = setting.choice, thresholds.SHORT_AXIS
    sizes = {x: n if x.isdecimal() else min(n, max(short, int(n * ratio))) for x, n in setting.sizes.items()}
    if (examples := choice.nest.examples) is not None and not examples.isdecimal():
        sizes[examples] = min(setting.sizes[examples], thresholds.TRIAL_EXAMPLES)
    formulas = {x: own for x, own in choice.rules.formulas.items() if x in sizes}
    return sizes | {x: max(0, int(value_of(own, sizes, {})[0])) for x, own in formulas.items()}


def _part(x: Tensor, axes: Sequence[str], sizes: Mapping[str, int]) -> Tensor:
    """An axis whose length is a difference may have grown, and is then filled with zeros."""
    part = x.detach()
    for axis, size in enumerate(axes):
        part = part.narrow(axis, 0, min(sizes[size], part.shape[axis]))
    whole = torch.zeros([sizes[size] for size in axes], dtype=part.dtype, device=HOST)
    whole[tuple(map(slice, part.shape))] = part.cpu()
    return whole


def _table(entries: Tensor, ratio: float, least: int | None) -> Indices:
    table = entries.numpy().clip(-(2**31), 2**31)
    if table.max(initial=0) > thresholds.SHORT_AXIS:
        table = np.where(table > 0, table * ratio, table)
    return np.array(table if least is None else np.maximum(table, least), np.int64)


def _weights(x: Tensor, form: Form, seed: int) -> Tensor:
    """Zeros stay, and ties go."""
    tame = x.double().nan_to_num(1.0).clamp(-_LARGEST, _LARGEST)
    if isinstance(form.numbers, Reals | Traced):
        return (tame.abs() * (1 + _NOISE * noise(tame, seed))).to(x.dtype)
    noisy = tame + noise(tame, seed)
    return torch.where(x == form.numbers.units[0][-1], x, noisy.to(x.dtype))
