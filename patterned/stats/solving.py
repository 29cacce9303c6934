"""From a scan to its fit: isolated atoms become assigned biases, and what the data leaves open is NaN."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import PatternedError, PatternedWarning
from .accumulator import Fit, RankWarning, ReduStatAccumulator, unfitted_warning
from .options import HEAD, Options
from .scan import Reference, Scan


def solve_scan(
    scan: Scan, options: Options, assigned_bias: Any, rcond: float | None, old_bias: Any, group: str = ""
) -> Fit:
    """The fit of a scan. Messages begin with the name of its `group`, if it is one."""
    prefix = f"{group}: " if group else ""
    if len(scan.heads) > 1 and HEAD not in (options.where or ()):
        raise PatternedError(
            f"{prefix}the frames have several heads ({', '.join(scan.heads)}), which seldom share their references. "
            f"Fit each with --group-by {HEAD}, or give --where {HEAD}=NAME for each head to fit together"
        )
    accumulator = scan.accumulator
    if scan.references:
        accumulator = accumulator if scan.frames else _of_references_alone(scan)
        assigned_bias = _with_references(accumulator, scan, assigned_bias, old_bias, prefix)
    elif options.isolated_atoms:
        warnings.warn(
            f"{prefix}there is no isolated atom to take a reference from: "
            "no labelled frame of one atom has config_type=IsolatedAtom or says that it is not periodic",
            PatternedWarning,
            stacklevel=3,
        )
    fit, doubt = accumulator._solve(assigned_bias, rcond, old_bias)
    if doubt is not None:
        warnings.warn(type(doubt)(f"{prefix}{doubt}"), stacklevel=3)
    names = fit.type_map or []
    unfitted = [names[number] for number in fit.undetermined]
    if unfitted := unfitted + [name for name in scan.unlabelled_types if name not in names]:
        warnings.warn(RankWarning(f"{prefix}{unfitted_warning(unfitted)}"), stacklevel=3)
    fit.bias[[number for number in fit.undetermined if _may_be_in_data(names[number], scan, options)]] = np.nan
    return replace(fit, frames=scan.frames)


def less_old_bias(fit: Fit, scan: Scan, old_bias: Any) -> Fit:
    """The fit to the labels as they were summed: less the predictions of a model that has the old bias already."""
    old = np.nan_to_num(scan.accumulator._per_type(old_bias, "old_bias", fit.bias.shape[1:]))
    return replace(fit, bias=fit.bias - old.reshape(fit.bias.shape))


def _may_be_in_data(name: str, scan: Scan, options: Options) -> bool:
    """Whether frames outside the fit may have a type. DeePMD's bias of 0 is only for a type that no frame has."""
    is_partial = scan.sample is not None or options.where is not None or options.group_by is not None
    # A user's source, and the first release's cache, count their unlabelled frames without naming the types.
    return is_partial or name in scan.unlabelled_types or (scan.unlabelled > 0 and not scan.unlabelled_types)


def _with_references(
    accumulator: ReduStatAccumulator, scan: Scan, assigned_bias: Any, old_bias: Any, prefix: str
) -> np.ndarray:
    """The assigned biases, with its isolated atom's label for each type that the user left free."""
    shape = accumulator.label_shape or ()
    assigned = accumulator._per_type(assigned_bias, "assigned_bias", shape)
    old = np.nan_to_num(accumulator._per_type(old_bias, "old_bias", shape))
    for number, name in enumerate(accumulator.type_map or ()):
        own = [reference for reference in scan.references if reference.name == name]
        own = [reference for reference in own if reference.marked] or own
        if not own or number in accumulator.exclude or not np.isnan(assigned[number]).any():
            continue
        if len(own) > 1:
            raise PatternedError(
                f"{prefix}the isolated atoms of {name} disagree: {' and '.join(map(_described, own))}. "
                f"Give {name} with --assign, or choose frames with --where or --group-by"
            )
        assigned[number] = old[number] + own[0].value
    return assigned


def _of_references_alone(scan: Scan) -> ReduStatAccumulator:
    """Sums for data that has nothing but isolated atoms, since there can be no fit without a frame."""
    names = scan.accumulator.type_map or []
    accumulator = ReduStatAccumulator(len(names), exclude=scan.accumulator.exclude, type_map=names)
    for reference in scan.references:
        value = np.array([reference.value])
        accumulator.add([name == reference.name for name in names], value[:, 0] if value.size == 1 else value)
    return accumulator


def _described(reference: Reference) -> str:
    return f"{' '.join(map(repr, reference.value))} ({reference.source}, frame {reference.position})"
