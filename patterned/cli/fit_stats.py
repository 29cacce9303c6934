"""Fit one bias per element to a label of atomistic frames, exactly, over every frame.

    patterned fit-stats data/ more.xyz --label energy --assign H=-13.6 --format mace > e0s.json

A path is a DeePMD directory, an HDF5 file (or FILE#/GROUP), an LMDB, an extended XYZ file (gzipped
or not), a directory to search for those, or a store. Under torchrun, the ranks share the reading.
"""

from __future__ import annotations

import argparse
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .. import store
from ..errors import PatternedError, PatternedWarning
from ..stats import ReduStatScanner, Scan, plot
from ..stats.report import FORMATS
from .progress import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="the data")
    add("--label", required=True, metavar="KEY", help="the label to fit, such as energy")
    add("--type-map", type=_names, metavar="H,C,O", help="the types, in order (default: those in the data)")
    add("--intensive", action="store_true", help="the label is a mean over atoms, not a total")
    add("--assign", type=_assignment, action="append", default=[], metavar="NAME=JSON", help="fix a type's bias")
    add("--exclude", type=_names, action="extend", default=[], metavar="NAME", help="do not count a type's atoms")
    add("--rcond", type=float, metavar="X", help="drop singular values up to X times the largest")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--type-blind", action="store_true", help="give all types one bias")
    kind.add_argument("--per-atom", action="store_true", help="the label has a value for each atom")
    add("--minus", metavar="KEY", help="subtract this label first, such as a model's prediction")
    add("--format", choices=FORMATS, default="table", help="what to print (default: table)")
    add("--cache", type=Path, metavar="FILE", help="keep the sums here, and reuse them while the data is unchanged")
    add("--sample", type=int, metavar="N", help="read only the first N labelled frames of each system")
    add("--plot", type=Path, metavar="FILE", help="draw frames per element and the residuals, in a second pass")


def run(arguments: argparse.Namespace) -> int:
    """Scan, solve and print."""
    assigned = _assigned(arguments.assign, arguments.type_map)
    if assigned and arguments.type_blind:
        _warn("--assign has no effect on a type-blind fit")
    with _one_thread(), _process_group() as rank:
        figure = plot.new_figure(arguments.plot) if arguments.plot and rank == 0 else None
        with progress("reading", "frames", wanted=rank == 0) as bar:
            scanner = ReduStatScanner(
                list(_sources(arguments.paths)),
                arguments.label,
                type_map=arguments.type_map,
                intensive=arguments.intensive,
                exclude=arguments.exclude,
                type_blind=arguments.type_blind,
                per_atom=arguments.per_atom,
                minus=arguments.minus,
                sample=arguments.sample,
                cache=arguments.cache,
                progress=bar.add if bar else None,
            )
            scan = scanner.scan()
    if rank > 0:
        return 0
    _check_names(assigned, scan.accumulator.type_map)
    fit = scanner.solve(assigned, arguments.rcond)
    print(FORMATS[arguments.format](fit, scan, arguments.label))
    _remark_on(scan, arguments)
    if figure is not None:
        plot.draw(figure, fit, scanner.residuals(fit), " - ".join(scan.meters))
        figure.savefig(arguments.plot)
    return 0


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
        dist.destroy_process_group()


def _remark_on(scan: Scan, arguments: argparse.Namespace) -> None:
    if scan.sample is not None:
        _warn(f"this is a fit to a sample: at most {scan.sample:,} frames of each system, {scan.frames:,} in all")
    if scan.unlabelled:
        total = scan.frames + scan.unlabelled
        _warn(f"left out {scan.unlabelled:,} of {total:,} frames, which have no {' or no '.join(scan.meters)}")
    if scan.one_atom_frames and not arguments.assign:
        _warn(
            f"frames of a single atom ({scan.one_atom_frames:,}) were fitted like any other; "
            "if they are reference energies, give those with --assign"
        )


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


def _assignment(text: str) -> tuple[str, Any]:
    name, _, written = text.partition("=")
    try:
        value = np.array(json.loads(written))
    except ValueError:
        value = np.array(None)
    if not name.strip() or value.dtype.kind not in "if" or not np.isfinite(value).all():
        raise argparse.ArgumentTypeError(f"expected NAME=JSON with numbers, such as H=-13.6 or O=[0,0,1], not {text!r}")
    return name.strip(), value.tolist()
