"""The saved form of a patterned tensor. Every later release must still read each version of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..errors import FormatError
from ..pattern import Pattern, pattern_from_state, pattern_state
from .blank import Blank
from .core import as_number

FORMAT_VERSION = 1


def saved_structure(pattern: Pattern, default: float) -> dict[str, Any]:
    """Everything that is saved but the storage."""
    mark = {"blank": [default.one]} if isinstance(default, Blank) else {}
    return {"version": FORMAT_VERSION, "default": as_number(default), **mark, **pattern_state(pattern)}


def read_structure(state: Mapping[str, Any]) -> tuple[Pattern, float]:
    """The pattern and default that were saved."""
    with reading():
        if state["version"] > FORMAT_VERSION:
            raise FormatError(
                f"this tensor was saved in format version {state['version']}, but this release of patterned "
                f"reads up to version {FORMAT_VERSION}; upgrade patterned to load it"
            )
        default = as_number(state["default"])
        return pattern_from_state(state), Blank(default, *state["blank"]) if "blank" in state else default


@contextmanager
def reading() -> Iterator[None]:
    """Report any fault in what was saved as a `FormatError`."""
    try:
        yield
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"a saved patterned tensor is damaged: it has no {error}") from None
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise FormatError(f"a saved patterned tensor is damaged: {error}") from None
