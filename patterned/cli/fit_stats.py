"""Fit one bias per element to a label of atomistic frames, exactly, over every frame.

    patterned fit-stats data/ more.xyz --label energy --assign H=-13.6 --format mace > e0s.json

A path is a DeePMD directory, HDF5 file (or FILE#/GROUP) or LMDB, an extended XYZ file (compressed or
not), one of MACE's HDF5 files, any file that ASE reads, a directory to search, or a store. Under
torchrun, the ranks share the reading.
"""

from __future__ import annotations

import argparse
import json
import os
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .. import store
from ..errors import PatternedError, PatternedWarning
from ..stats import Fit, ReduStatScanner, Scan, handover, plot, remarks, report
from ..stats.elements import is_number
from ..stats.options import Options, read_type_map
from .progress import progress

_SETTLING_SECONDS = 0.1
FORMATS = {"table": report.as_table, "json": report.as_json, "deepmd": handover.as_deepmd, "mace": handover.as_mace}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="the data")
    add("--label", required=True, metavar="KEY", help="the label to fit, such as energy")
    add("--type-map", type=_type_map, metavar="H,C,O", help="the types, in order; 1=H,2=C names a file's numbers")
    add("--intensive", action="store_true", help="the label is a mean over atoms, not a total")
    add("--assign", type=_assignment, action="append", default=[], metavar="NAME=JSON", help="fix a type's bias")
    add("--exclude", type=_names, action="extend", default=[], metavar="NAME", help="do not count a type's atoms")
    add("--rcond", type=float, metavar="X", help="drop singular values up to X times the largest")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--type-blind", action="store_true", help="give all types one bias")
    kind.add_argument("--per-atom", action="store_true", help="the label has a value for each atom")
    add("--minus", metavar="KEY", help="subtract this label first, such as a model's prediction")
    add("--where", type=_condition, action="append", default=[], metavar="KEY=VALUE", help="fit only such frames")
    add("--group-by", metavar="KEY", help="make a fit for each value of this key, such as head or charge")
    add("--skip-invalid", action="store_true", help="leave out and count labels that are not finite numbers")
    add("--isolated-atoms", action="store_true", help="assign each element the label of its isolated atom")
    add("--outliers", type=int, default=0, metavar="N", help="name the N worst frames, in a second pass")
    add("--format", choices=FORMATS, default="table", help="what to print (default: table)")
    add("--cache", type=Path, metavar="FILE", help="keep the sums here, and reuse them while the data is unchanged")
    add("--sample", type=int, metavar="N", help="read only the first N labelled frames of each system")
    add("--plot", type=Path, metavar="FILE", help="draw frames per element and the residuals, in a second pass")


def run(arguments: argparse.Namespace) -> int:
    """Scan, solve and print."""
    assigned = _assigned(arguments.assign, read_type_map(arguments.type_map)[0])
    with _one_thread(), _process_group() as rank, warnings.catch_warnings(action="ignore") if rank else nullcontext():
        if assigned and arguments.type_blind:
            _warn("--assign has no effect on a type-blind fit")
        figure = plot.new_figure(arguments.plot) if arguments.plot and rank == 0 else None
        with progress("reading", "frames", wanted=rank == 0) as bar:
            scanner = _scanner(arguments, bar.add if bar else None)
            scan = scanner.scan()
        if rank > 0 and not arguments.outliers:
            return 0
        _check_names(assigned, scan.accumulator.type_map)
        fits: dict[Any, Fit]
        if arguments.group_by is None:
            fits = {None: scanner.solve(assigned, arguments.rcond)}
        else:
            fits = scanner.solve_groups(assigned, arguments.rcond)
    if rank > 0:
        return 0
    outcomes = {value: report.Outcome(fit, (scan.groups or {}).get(value, scan)) for value, fit in fits.items()}
    print(FORMATS[arguments.format](outcomes, scan, scanner._options))
    for remark in _remarks(outcomes, scan, scanner._options, assigned, arguments.format):
        _warn(remark)
    if figure is not None:
        plot.draw(figure, scan, scanner.residuals(fits))
        figure.savefig(arguments.plot)
    return 0


def _scanner(arguments: argparse.Namespace, on_frames: Callable[[int], object] | None) -> ReduStatScanner:
    names = "type_map intensive exclude type_blind per_atom minus sample cache"
    names += " group_by skip_invalid isolated_atoms outliers"
    options = {name: getattr(arguments, name) for name in names.split()}
    where = {key: [value for other, value in arguments.where if other == key] for key, _ in arguments.where}
    return ReduStatScanner(list(_sources(arguments.paths)), arguments.label, where=where, progress=on_frames, **options)


def _remarks(
    outcomes: report.Outcomes, scan: Scan, options: Options, assigned: Collection[str], form: str
) -> Iterator[str]:
    yield from remarks.remarks_on_frames(scan, options)
    for value, outcome in outcomes.items():
        own = list(remarks.remarks_on_fit(outcome, options, assigned))
        if form in handover.TRAINERS:
            own += handover.remarks_on_types(form, outcome, options)
        yield from (remark if value is None else f"{options.group_by}={value}: {remark}" for remark in own)
    if form in handover.TRAINERS:
        yield from handover.remarks_on_form(form, options)
        for fit, _ in outcomes.values():  # A trainer's file has no place for them.
            yield from (f"{x.source}, frame {x.position}, has the residual {x.residual!r}" for x in fit.outliers)


def _sources(paths: Sequence[str]) -> Iterator[Any]:
    for path in {os.path.realpath(path): path for path in paths}.values():
        yield from store.fit_sources(path) if store.is_store(path) else [path]


@contextmanager
def _one_thread() -> Iterator[None]:
    """The sums are many short steps, and on a busy machine each would wait milliseconds for its other threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _process_group() -> Iterator[int]:
    """Join the other ranks if torchrun started this process, and give its rank."""
    launched = {"RANK", "MASTER_ADDR"} <= set(os.environ) and os.environ.get("WORLD_SIZE", "1") != "1"
    if not launched or dist.is_initialized():
        yield dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
        return
    dist.init_process_group("gloo")
    try:
        yield dist.get_rank()
    finally:
        # Torch 2.6 deadlocks unless gloo's thread gets the GIL first. A barrier would not do, since a rank may fail.
        time.sleep(_SETTLING_SECONDS)
        dist.destroy_process_group()


def _warn(message: str) -> None:
    warnings.warn(message, PatternedWarning, stacklevel=2)


def _assigned(pairs: Sequence[tuple[str, Any]], type_map: Sequence[str] | None) -> dict[str, Any]:
    assigned: dict[str, Any] = {}
    for name, value in pairs:
        if assigned.setdefault(name, value) != value:
            raise PatternedError(f"--assign gives {name} two different values")
    _check_names(assigned, type_map)
    return assigned


def _check_names(assigned: dict[str, Any], type_map: Sequence[str] | None) -> None:
    if type_map is not None and (unknown := [name for name in assigned if name not in type_map]):
        raise PatternedError(
            f"cannot assign {', '.join(unknown)}: the types are {', '.join(type_map)} (--type-map can add others)"
        )


def _names(text: str) -> list[str]:
    if not (names := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("expected names, such as H,C,O")
    return names


def _type_map(text: str) -> list[str] | dict[int, str]:
    if "=" not in text:
        return _names(text)
    pairs = [entry.partition("=")[::2] for entry in _names(text)]
    numbered = {int(number): name for number, name in pairs if is_number(number) and name}
    if len(numbered) < len(pairs):
        raise argparse.ArgumentTypeError(f"expected a different number for each name, such as 1=H,2=O, not {text!r}")
    return numbered


def _condition(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key.strip() or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as head=pbe, not {text!r}")
    return key.strip(), value.strip()


def _assignment(text: str) -> tuple[str, Any]:
    name, _, written = text.partition("=")
    try:
        value = np.array(json.loads(written))
    except ValueError:
        value = np.array(None)
    if not name.strip() or value.dtype.kind not in "if" or not np.isfinite(value).all():
        raise argparse.ArgumentTypeError(f"expected NAME=JSON with numbers, such as H=-13.6 or O=[0,0,1], not {text!r}")
    return name.strip(), value.tolist()
