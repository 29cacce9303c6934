"""Choosing a subcommand, and turning whatever goes wrong into one line and a status."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import PatternedError, PatternedWarning
from ..version import __version__

# Each is the module of the same name here, with `add_arguments(parser)` and `run(arguments) -> status`.
COMMANDS = {
    "sum-product": "print a grammar's sum-product and its gradients",
    "factorize": "split a grammar's rules into smaller ones",
    "infer": "answer queries on a factor graph in the UAI format",
    "fit-stats": "fit one bias per element to the labels of atomistic frames",
    "store": "pack frames into a Zarr store, verify it, or describe it",
}

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status."""
    # Python's last collection would otherwise spend a fifth of a second on torch's objects.
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PatternedWarning)
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _say("warning", message)
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except (PatternedError, ImportError) as error:
        _say("error", str(error))
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        _drop_output()
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        _say("error", f"out of memory: {error}".removesuffix(": "))
    return 1


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        parser = _parser("patterned", "Sparse, differentiable semiring computation.")
        subcommands = parser.add_subparsers(dest="command", required=True)
        for name, summary in COMMANDS.items():
            subcommands.add_parser(name, help=summary)
        parser.parse_args(argv)
    command = importlib.import_module(f"{__package__}.{argv[0].replace('-', '_')}")
    parser = _parser(f"patterned {argv[0]}", command.__doc__)
    command.add_arguments(parser)
    return command.run(parser.parse_args(argv[1:]))


def _parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        name, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=f"patterned {__version__}")
    return parser


def _say(kind: str, message: str) -> None:
    print(f"{kind}: {' '.join(message.splitlines())}", file=sys.stderr)


def _drop_output() -> None:
    """Keep Python from failing again, noisily, when it flushes a broken standard output at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
