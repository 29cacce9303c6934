"""Pack frames into a Zarr store, verify it, or describe it.

    patterned store pack data/ more.xyz --out frames.zarr
    patterned store verify frames.zarr --sample 100 --check mine:ended_normally
    patterned store info frames.zarr --extrapolate 50e6

A pack that was stopped resumes when it is run again. verify exits with status 1 if it finds a problem.
"""

from __future__ import annotations

import argparse
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..limits import format_bytes
from ..store import pack, verify
from ..store.columns import MATRICES
from ..store.layout import VERSION
from ..store.summary import Summary, summarize
from ..store.verification import SAMPLE
from ..store.writer import SHARD_FRAMES
from .progress import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, function: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(function=function)
        return subparser

    packing = action("pack", _pack, "write the frames of some sources to a store, or resume doing so")
    add = packing.add_argument
    add(
        "sources", nargs="+", metavar="SOURCE", help="a file or directory that fit-stats reads, or that the parser does"
    )
    add("--out", required=True, metavar="STORE", help="the directory to write")
    add("--shard-frames", type=_count(1), default=SHARD_FRAMES, metavar="N", help="at most (default %(default)s)")
    add("--symmetrize", action="store_true", help="store each real matrix as the mean of it and its transpose")
    add("--parser", type=_function, metavar="MODULE:FUNCTION", help="your own function from a source to its frames")
    add = packing.add_mutually_exclusive_group().add_argument
    add("--append", action="store_true", help="add to a store the frames that it lacks")
    add("--overwrite", action="store_true", help="replace a store")

    add = action("verify", _verify, "check every shard, and compare some frames with their sources").add_argument
    add("store", metavar="STORE")
    add("--sample", type=_count(0), default=SAMPLE, metavar="N", help="frames to compare (default %(default)s)")
    add("--seed", type=int, default=0, metavar="S", help="chooses the sample (default %(default)s)")
    add("--parser", type=_function, metavar="MODULE:FUNCTION", help="the function that the store was packed with")
    add("--check", type=_function, action="append", default=[], metavar="MODULE:FUNCTION", help="run it on each frame")

    add = action("info", _info, "print a store's counts and sizes").add_argument
    add("store", metavar="STORE")
    add("--extrapolate", type=_count(1), metavar="N", help="also project the size to N frames")


def run(arguments: argparse.Namespace) -> int:
    return arguments.function(arguments)


def _pack(arguments: argparse.Namespace) -> int:
    options = {
        name: getattr(arguments, name) for name in ("parser", "shard_frames", "symmetrize", "append", "overwrite")
    }
    with progress("packing", "frames") as bar:
        store = pack(arguments.sources, arguments.out, progress=bar.reach if bar else None, **options)
    print(f"{arguments.out} is complete, with {_plural(len(store), 'frame')}")
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    with progress("verifying", "shards") as bar:
        options = {name: getattr(arguments, name) for name in ("sample", "seed", "parser")}
        report = verify(arguments.store, checks=arguments.check, progress=bar.reach if bar else None, **options)
    for problem in report.problems:
        print(problem)
    print(
        f"{'ok' if report.ok else _plural(len(report.problems), 'problem')}: checked "
        f"{_plural(report.shards, 'shard')} with {_plural(report.frames, 'frame')}; "
        f"{report.matched:,} of {report.sampled:,} sampled frames match their sources"
        + f"; your checks ran on {_plural(report.checked, 'frame')}"
        * bool(arguments.check)
    )
    return 0 if report.ok else 1


def _info(arguments: argparse.Namespace) -> int:
    summary = summarize(arguments.store)
    root = summary.root
    print(f"layout version {VERSION}, {'complete' if root.complete else 'INCOMPLETE'}")
    counts = (root.frames, "frame"), (summary.atoms, "atom"), (len(root.shards), "shard")
    print(", ".join(_plural(*count) for count in counts) + f", {format_bytes(summary.nbytes)}")
    if root.type_map:
        print("species:", *root.type_map)
    if root.frames:
        sizes = [[name, *(f"{x:,.1f}".removesuffix(".0") for x in h.spread())] for name, h in summary.sizes.items()]
        _print_table(["size", "least", "median", "greatest"], sizes)
        _print_fields(summary, arguments.extrapolate)
    elif arguments.extrapolate:
        print("there are no frames to extrapolate from")
    return 0


def _print_fields(summary: Summary, target: int | None) -> None:
    frames = summary.root.frames
    scale, metadata = (target or frames) / frames, summary.projected_metadata(target or frames)

    def row(name: str, nbytes: int, projected: float, present: str = "", packed: str = "") -> list[str]:
        return [name, present, packed, f"{nbytes / frames:,.1f}", *([format_bytes(projected)] if target else [])]

    rows = [
        row(
            name,
            field.nbytes,
            field.nbytes * scale,
            f"{field.frames:,}",
            f"{field.packed:,}" * name.startswith(MATRICES),
        )
        for name, field in sorted(summary.fields.items())
    ]
    rows.append(row("metadata", summary.metadata, metadata))
    rows.append(row("total", summary.nbytes, (summary.nbytes - summary.metadata) * scale + metadata))
    _print_table(["field", "frames", "packed", "bytes per frame", *([f"at {target:,} frames"] if target else [])], rows)


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for name, *cells in header, *rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def _function(name: str) -> Callable[..., Any]:
    """The user's own function. Its module may be in the working directory, as it may for `python -m`."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise argparse.ArgumentTypeError(f"cannot load {name!r} as MODULE:FUNCTION: {error!r}") from None
    if not callable(function):
        raise argparse.ArgumentTypeError(f"expected MODULE:FUNCTION, and {name!r} is not a function")
    return function


def _count(least: int) -> Callable[[str], int]:
    """A parser of whole numbers, which may be written as 1,000,000 or 1e6."""

    def parse(text: str) -> int:
        with suppress(ValueError):
            number = float(re.sub(r",(?=\d{3}(,|$))", "", text))
            if number.is_integer() and least <= number < 2**63:
                return int(number)
        raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")

    return parse


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
