"""A loop program with the machine code that has been made from it so far."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ..adjoint import adjoint, keeping
from ..analysis import Program
from ..emit import Numbers, write
from ..ir import with_tangents
from ..schedule import Nest, Schedule, scheduled
from ..targets.machine import Library

Arguments = Mapping[Hashable, int]

# About what a nest and its machine code take for each statement.
_STATEMENT_BYTES = 2**17


class Form(NamedTuple):
    """All that the code of a forward pass depends on besides its program."""

    schedule: Schedule
    numbers: Numbers
    #: The type of each input.
    scalars: tuple[tuple[str, str], ...]
    #: Whether a backward pass may follow.
    keeps: bool
    is_dual: bool = False


class Kernel:
    """One pass through a nest. Its functions each take the address of a table of arguments."""

    def __init__(self, nest: Nest, form: Form, first_keys: Mapping[Hashable, int]) -> None:
        module = write(nest, form.numbers, dict(form.scalars), first_keys)
        self.nest, self.form, self._library = nest, form, Library(with_tangents(module) if form.is_dual else module)
        self.keys, self.measure, self.run = self._library.keys, *map(self._library.function, ["measure", "run"])
        self._blank, self._adjoints = array("q", bytes(8 * len(self.keys))), dict[frozenset[str], Kernel]()

    def table(self, arguments: Arguments, earlier: array[int] | None = None) -> array[int]:
        """It starts with the `earlier` one, that of the forward pass. Arguments that no code reads are passed over."""
        table, keys = self._blank[:] if earlier is None else earlier + self._blank[len(earlier) :], self.keys
        for key, value in arguments.items():
            if key in keys:
                table[keys[key]] = value
        return table

    def adjoint(self, wanted: frozenset[str]) -> Kernel:
        if wanted not in self._adjoints:
            self._adjoints[wanted] = Kernel(adjoint(self.nest, wanted), self.form, self.keys)
        return self._adjoints[wanted]


class Compiled:
    def __init__(self, program: Program) -> None:
        self.program, self.nbytes = program, _STATEMENT_BYTES * len(program.statements)
        self.inputs = [name for name, array in program.arrays.items() if array.kind == "input"]
        self.spaces = [x.space for x in program.statements if program.arrays[x.out.array].kind == "chart"]
        self._nests, self._kernels = dict[Schedule, Nest](), dict[Form, Kernel]()

    def nest(self, schedule: Schedule) -> Nest:
        if schedule not in self._nests:
            self._nests[schedule] = scheduled(self.program, schedule)
        return self._nests[schedule]

    def kernel(self, form: Form) -> Kernel:
        if (kernel := self._kernels.get(form)) is None:
            nest = self.nest(form.schedule)
            kernel = self._kernels[form] = Kernel(
                keeping(nest, form.numbers.reads_again) if form.keeps else nest, form, {}
            )
        return kernel
