"""Kernels that are interpreted while that is cheaper than loading a compiler. Both tiers give the same bits."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import thresholds

if TYPE_CHECKING:
    from .jit import Library

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
#: A kernel's arrays are flat and contiguous. Cells, terms and entries are counted in 32 bits.
Ints = NDArray[Any]
Floats = NDArray[Any]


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
        self._asked += steps
        if not (is_worth_compiling(steps) and self._asked > thresholds.STEPS_TO_COMPILE):
            interpreted: Any = self._function
            return interpreted(*map(_for_interpreter, arguments))
        table = array("q")
        kinds = _lay_out(arguments, table)
        if kinds not in self._compiled:
            from .jit import Library
            from .translate import ENTRY, translate

            library = Library(translate(self._function, kinds), vectorize=True)
            self._compiled[kinds] = library, library.function(ENTRY)
        self._compiled[kinds][1](table.buffer_info()[0])
        result: Any = table[0]
        return result


def is_worth_compiling(steps: int) -> bool:
    """Count some steps, and say whether those so far would have paid for loading LLVM."""
    Kernel.asked += steps
    return Kernel.asked > thresholds.STEPS_TO_LOAD


def ints(count: int, value: int | None = None) -> Ints:
    """Memory that is never touched costs nothing, so without a value it can be sized for the worst case."""
    return (
        np.empty(count, np.int32)
        if value is None
        else np.full(count, value, np.int32)
        if value
        else np.zeros(count, np.int32)
    )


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
            assert argument.ndim == 1 and argument.flags.c_contiguous
            table.extend((argument.ctypes.data, len(argument)))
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
