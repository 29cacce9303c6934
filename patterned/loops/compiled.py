"""A nest with its machine code."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property

from ..kernels.jit import Library
from ..util import remembered
from .code import FLOAT, LANES, Module
from .nest import Nest, statements_in
from .numbers import Numbers, write_from_logs
from .write import matrix_products, task_lists, write

Arguments = Mapping[Hashable, int]

# About what a nest and its machine code take for each statement.
_STATEMENT_BYTES = 2**16


class MachineCode:
    """The machine code of a module."""

    def __init__(self, module: Module) -> None:
        self._library, self._places = Library(str(module)), {key: place for place, key in enumerate(module.keys)}
        self._functions = {name: self._library.function(name) for name in module.functions if name != "gemm"}

    def bound(self, name: str, arguments: Arguments) -> Callable[[Arguments], None]:
        """A function that takes the rest of its arguments. Those that it does not read may be left out."""
        function, places = self._functions[name], self._places
        common = array("q", [arguments.get(key, 0) for key in places])

        def call(rest: Arguments) -> None:
            table = common[:]
            for key in rest.keys() & places.keys():
                table[places[key]] = rest[key]
            function(table.buffer_info()[0])

        return call


class Compiled:
    """A nest, and the code that has been made from it so far."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.task_lists = nest, task_lists(nest)
        self.statements = [statements_in(phase.body) for phase in nest.phases]
        self.products = [matrix_products(nest, phase) for phase in nest.phases]
        self._kernels: dict[tuple[Numbers, bool, bool], MachineCode] = {}

    @cached_property
    def nbytes(self) -> int:
        return _STATEMENT_BYTES * sum(map(len, self.statements))

    def kernel(self, numbers: Numbers, backward: bool, is_dual: bool) -> MachineCode:
        if (key := (numbers, backward, is_dual)) not in self._kernels:
            self._kernels[key] = MachineCode(write(self.nest, *key))
        return self._kernels[key]


@remembered
def log_reader() -> MachineCode:
    """The functions that turn float32 and float64 logarithms into mantissas and exponents."""
    module = Module()
    for source in "float", FLOAT:
        write_from_logs(module, source, 2 * LANES)
    return MachineCode(module)
