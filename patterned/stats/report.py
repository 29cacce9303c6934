"""A fit as text: a table for people, and JSON for programs, DeePMD and MACE."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from ..errors import PatternedError
from .accumulator import Fit
from .elements import ATOMIC_NUMBERS
from .scanner import Scan
from .tally import total_key

# Data sets have many names for what DeePMD's models output under one.
_ENERGIES = "energy", "ref_energy", "free_energy", "dft_energy", "total_energy", "u0"
_DEEPMD_OUTPUTS = dict.fromkeys(_ENERGIES, "energy") | {"polarizability": "polar"}


def as_table(fit: Fit, scan: Scan, label: str) -> str:
    """A row for each type, and then what the fit was made from."""
    names, per_type = fit.type_map or [], fit.std.ndim == fit.bias.ndim
    rows = [["type", "bias", "std" * per_type, ""]]
    for number, name in enumerate(names):
        note = "excluded" if number in scan.accumulator.exclude else "not observed" * (name not in fit.observed)
        rows.append([name, _numbers(fit.bias[number]), _numbers(fit.std[number]) if per_type else "", note])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(x.ljust(n) for x, n in zip(row, widths, strict=True) if n).rstrip() for row in rows]
    frames = f"{fit.frames:,}"
    if scan.sample is not None:
        frames += f", a sample of at most {scan.sample:,} from each system"
    if scan.unlabelled:
        frames += f" ({scan.unlabelled:,} more have no label)"
    facts = [("frames", frames), ("rank", str(fit.rank)), *[("std", _numbers(fit.std))] * (not per_type)]
    facts += [("range", f"{key} from {meter.min_val!r} to {meter.max_val!r}") for key, meter in scan.meters.items()]
    return "\n".join([*lines, "", *(f"{name:<7} {text}" for name, text in facts)])


def as_json(fit: Fit, scan: Scan, label: str) -> str:
    """Everything, with null for a number that the data does not give."""
    names, per_type = fit.type_map or [], fit.std.ndim == fit.bias.ndim
    return _dumps(
        {
            "label": label,
            "frames": fit.frames,
            "type_map": names,
            "bias": dict(zip(names, _lists(fit.bias), strict=True)),
            "std": dict(zip(names, _lists(fit.std), strict=True)) if per_type else _lists(fit.std),
            "observed": fit.observed,
            "rank": fit.rank,
            "unlabelled": scan.unlabelled,
            "sample": scan.sample,
            "range": {key: [meter.min_val, meter.max_val] for key, meter in scan.meters.items()},
        }
    )


def as_deepmd(fit: Fit, scan: Scan, label: str) -> str:
    """The two entries that go into the "model" of DeePMD's input."""
    output = _DEEPMD_OUTPUTS.get(total_key(label).lower(), total_key(label))
    biases = [None if np.isnan(row).any() else row.tolist() for row in fit.bias]
    return _dumps({"type_map": fit.type_map, "preset_out_bias": {output: biases}})


def as_mace(fit: Fit, scan: Scan, label: str) -> str:
    """The file for MACE's --E0s: atomic numbers and their energies."""
    if fit.bias[0].size != 1:
        raise PatternedError(f"MACE takes one number for each element, and {label} has shape {fit.bias.shape[1:]}")
    energies: dict[int, float] = {}
    for name, bias in zip(fit.type_map or [], fit.bias.ravel().tolist(), strict=True):
        # The zero of an element that was neither seen nor assigned would pass for an energy.
        if name not in fit.observed and (bias == 0 or np.isnan(bias)):
            continue
        number = ATOMIC_NUMBERS.get(name.capitalize())
        if number is None and name not in fit.observed:
            continue
        if number is None or number in energies:
            raise PatternedError(f"MACE takes one energy for each element, and the type {name} is not one of its own")
        energies[number] = bias
    return json.dumps(dict(sorted(energies.items())))


FORMATS = {"table": as_table, "json": as_json, "deepmd": as_deepmd, "mace": as_mace}


def _numbers(values: np.ndarray) -> str:
    return " ".join(map(repr, np.ravel(values).tolist()))


def _lists(values: np.ndarray) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _dumps(entries: dict[str, Any]) -> str:
    """JSON with one line for each entry."""
    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()) + "\n}"
