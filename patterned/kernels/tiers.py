"""Kernels that are interpreted while that is cheaper than loading a compiler. Both tiers give the same bits."""

from __future__ import annotations

import ctypes
import hashlib
import struct
from array import array
from collections.abc import Callable, Iterable
from functools import cache, update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import thresholds, tolerances
from ..targets.exceptions import forget_exceptions
from .wide_views import WIDE, View

if TYPE_CHECKING:
    from ..ir import Module
    from ..targets.machine import Library

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
#: A kernel's arrays are flat, contiguous and writable. Cells, terms and entries are counted in 32 bits.
Ints = NDArray[Any]
Floats = NDArray[Any]
#: The name of a kernel in its module. It reads its arguments from a table, and leaves its result in the first entry.
ENTRY = "kernel"
#: How many turns of a loop over cells a prefetch runs ahead.
AHEAD = 6

_NO_BYTES = ctypes.c_char * 0


class Kernel(Generic[Arguments, Result]):
    """A function in the subset that `translate` takes. The functions that it calls are plain ones."""

    #: The steps that all kernels together have been asked for. It decides only speed.
    asked = 0

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._compiled: dict[tuple[Any, ...], tuple[Library, Callable[[int], None]]] = {}
        self._asked = 0

    def __call__(self, steps: int, /, *arguments: Arguments.args, **_: Arguments.kwargs) -> Result:
        """`steps` is about how many turns the inner loops will take."""
        is_wide = _has_wide(arguments)
        steps *= thresholds.STEPS_PER_WIDE_STEP if is_wide else 1
        self._asked += steps
        if not (is_worth_compiling(steps) and self._asked > thresholds.STEPS_TO_COMPILE):
            interpreted: Any = self._function
            return interpreted(*map(_for_wide_interpreter if is_wide else _for_interpreter, arguments))
        table = array("q")
        kinds = _lay_out(arguments, table)
        if kinds not in self._compiled:
            self._compiled[kinds] = self._load(kinds, is_wide)
            forget_exceptions()  # whoever watches for them means the kernel's, not the compiler's
        self._compiled[kinds][1](table.buffer_info()[0])
        result: Any = table[0]
        return result

    def _load(self, kinds: tuple[Any, ...], is_wide: bool) -> tuple[Library, Callable[[int], None]]:
        from ..targets.machine import Library

        def write() -> Module:
            from .translate import translate

            return translate(self._function, kinds, is_wide)

        function = self._function
        library = Library(f"{_sources(function.__code__.co_filename)} {function.__name__} {kinds}", write)
        return library, library.function(ENTRY)


def is_worth_compiling(steps: int) -> bool:
    """Count some steps, and say whether those so far would have paid for loading LLVM."""
    Kernel.asked += steps
    return Kernel.asked > thresholds.STEPS_TO_LOAD


def foresee(steps: int) -> None:
    """Say that kernels will soon take this many steps. If LLVM would be loaded halfway, none is interpreted first."""
    if Kernel.asked + steps > thresholds.STEPS_TO_LOAD:
        Kernel.asked += steps


def prefetch(array: NDArray[Any], index: int) -> None:
    """In machine code, start to load an element that is needed soon. The index may lie anywhere.

    It goes to the second level of cache, which can wait for several times as many lines at once as the first.
    """


def ints(count: int, value: int | None = None) -> Ints:
    """Memory that is never touched costs nothing, so without a value it can be sized for the worst case."""
    if value is None:
        return np.empty(count, np.int32)
    return np.full(count, value, np.int32) if value else np.zeros(count, np.int32)


@cache
def _sources(file: str) -> str:
    """A digest of all that a kernel in some file can use, which is quicker to make than its text."""
    return hashlib.sha256(Path(file).read_bytes() + _shared_sources()).hexdigest()


@cache
def _shared_sources() -> bytes:
    root = Path(tolerances.__file__).parent
    paths = [root / "tolerances.py", root / "thresholds.py"]
    paths += [path for package in ("ir", "targets", "kernels") for path in sorted((root / package).glob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()


def _has_wide(arguments: Iterable[Any]) -> bool:
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype.char == WIDE.char:
                return True
        elif isinstance(argument, tuple) and _has_wide(argument):
            return True
    return False


def _for_wide_interpreter(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple.__new__(type(argument), map(_for_wide_interpreter, argument))
    holds_floats = isinstance(argument, np.ndarray) and argument.dtype in (WIDE, np.float64)
    return View(argument) if holds_floats else _for_interpreter(argument)


def _for_interpreter(argument: Any) -> Any:
    """A view gives Python's own numbers, which are several times as quick as NumPy's."""
    if isinstance(argument, tuple):
        return tuple.__new__(type(argument), map(_for_interpreter, argument))
    return argument.data if isinstance(argument, np.ndarray) else argument


def _lay_out(arguments: Iterable[Any], table: array[int]) -> tuple[Any, ...]:
    """Add arguments to a table, and return their kinds. Both are as `translate` describes."""
    kinds: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            (length,) = argument.shape
            # This refuses an array with gaps, and is several times as quick as NumPy's own way to the address.
            table.extend((ctypes.addressof(_NO_BYTES.from_buffer(argument.data)), length))
            kinds.append(argument.dtype.char)
        elif isinstance(argument, tuple):
            kinds.append(tuple.__new__(type(argument), _lay_out(argument, table)))
        elif isinstance(argument, bool):
            kinds.append(argument)
        elif isinstance(argument, float):
            table.frombytes(struct.pack("d", argument))
            kinds.append(float)
        else:
            table.append(argument)
            kinds.append(int)
    return tuple(kinds)
