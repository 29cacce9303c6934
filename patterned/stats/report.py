"""Fits as text: a table for people, and JSON for programs."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .accumulator import Fit
from .options import Options
from .scan import Scan


class Outcome(NamedTuple):
    """A fit, with the scan that it was made from."""

    fit: Fit
    scan: Scan


#: The outcome for each value of `group_by`, or without groups the only one, under None.
Outcomes = Mapping[Any, Outcome]


def as_table(outcomes: Outcomes, scan: Scan, options: Options) -> str:
    """For each fit a row for each type and what the fit was made from, and then the sources."""
    parts = []
    for value, (fit, own) in outcomes.items():
        if value is not None:
            parts.append([_printable(f"{options.group_by}={value}")])
        parts += [_type_rows(fit, own), _facts(fit, own)]
        if fit.outliers:
            rows = [[repr(residual), str(position), source] for source, position, residual in fit.outliers]
            parts.append(_aligned([["residual", "frame", "source"], *rows]))
    rows = [[_count(frames), _count(read), source] for source, frames, read in scan.sources]
    parts.append(_aligned([["fitted", "read", "source"], *rows]))
    return "\n\n".join(map("\n".join, parts))


def as_json(outcomes: Outcomes, scan: Scan, options: Options) -> str:
    """Everything, with null for a number that the data does not give."""
    if options.group_by is None:
        entries = _fit_entries(*outcomes[None])
    else:
        groups = {value: _fit_entries(*outcome) for value, outcome in outcomes.items()}
        entries = {"frames": scan.frames, "group_by": options.group_by, "groups": groups, **_left_out(scan)}
    return one_line_each(
        {
            "label": options.label,
            **entries,
            "unchosen": scan.unchosen,
            "ungrouped": scan.ungrouped,
            "sources": [row._asdict() for row in scan.sources],
            "passed_over": [row._asdict() for row in scan.passed_over],
        }
    )


def one_line_each(entries: Mapping[str, Any]) -> str:
    """JSON with one line for each entry."""
    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()) + "\n}"


def _type_rows(fit: Fit, scan: Scan) -> list[str]:
    rows, isolated = [["type", "bias", "std" * _has_std_per_type(fit), ""]], {x.name for x in scan.references}
    for number, name in enumerate(fit.type_map or []):
        note = "has an isolated atom" if name in isolated else "not observed" * (name not in fit.observed)
        std = _numbers(fit.std[number]) if _has_std_per_type(fit) else ""
        bias = "none" if number in fit.undetermined else _numbers(fit.bias[number])
        rows.append([name, bias, std, "excluded" if number in scan.accumulator.exclude else note])
    return _aligned(rows)


def _facts(fit: Fit, scan: Scan) -> list[str]:
    frames = f"{fit.frames:,}"
    if scan.sample is not None:
        frames += f", a sample of at most {scan.sample:,} from each system"
    left_out = {
        "have no label": scan.unlabelled,
        "have an invalid label": scan.invalid,
        "are isolated atoms": scan.isolated,
        "were not chosen": scan.unchosen,
    }
    if reasons := [f"{count:,} more {reason}" for reason, count in left_out.items() if count]:
        frames += f" ({', '.join(reasons)})"
    facts = [("frames", frames), ("rank", str(fit.rank))]
    facts += [("std", _numbers(fit.std))] * (not _has_std_per_type(fit))
    facts += [("range", f"{key} from {x.min_val!r} to {x.max_val!r}") for key, x in scan.meters.items() if x.num_seen]
    return [f"{name:<7} {text}" for name, text in facts]


def _fit_entries(fit: Fit, scan: Scan) -> dict[str, Any]:
    names = fit.type_map or []
    return {
        "frames": fit.frames,
        "type_map": names,
        "bias": dict(zip(names, _lists(fit.bias), strict=True)),
        "std": dict(zip(names, _lists(fit.std), strict=True)) if _has_std_per_type(fit) else _lists(fit.std),
        "observed": fit.observed,
        "rank": fit.rank,
        **_left_out(scan),
        "range": {key: [meter.min_val, meter.max_val] for key, meter in scan.meters.items()},
        "outliers": [outlier._asdict() for outlier in fit.outliers],
    }


def _left_out(scan: Scan) -> dict[str, int | None]:
    return {"unlabelled": scan.unlabelled, "invalid": scan.invalid, "isolated": scan.isolated, "sample": scan.sample}


def _has_std_per_type(fit: Fit) -> bool:
    return fit.std.ndim == fit.bias.ndim


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(x.ljust(n) for x, n in zip(row, widths, strict=True) if n).rstrip() for row in rows]


def _printable(text: str) -> str:
    """A name from the data may hold line ends, terminal codes or bytes that are not text."""
    return text if text.isprintable() else repr(text)


def _count(frames: int | None) -> str:
    return "?" if frames is None else f"{frames:,}"


def _numbers(values: np.ndarray) -> str:
    return " ".join(map(repr, np.ravel(values).tolist()))


def _lists(values: np.ndarray) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
