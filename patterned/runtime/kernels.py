"""A loop program with the machine code that has been made from it so far."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from ..adjoint import adjoint, keeping
from ..analysis import Program
from ..emit import Numbers, write
from ..ir import with_tangents
from ..schedule import Nest, Schedule, scheduled
from ..targets.machine import Library

# About what a nest and its machine code take for each statement.
_STATEMENT_BYTES = 2**17


class Form(NamedTuple):
    """All that the code of a forward pass depends on besides its program."""

    schedule: Schedule
    numbers: Numbers
    #: The type of each input and output.
    scalars: tuple[tuple[str, str], ...]
    #: Whether a backward pass may follow.
    keeps: bool
    is_dual: bool = False


class Kernel:
    """One pass through a nest. `measure` and `run` each take the address of a table of arguments."""

    def __init__(self, nest: Nest, form: Form, first_keys: Mapping[Hashable, int]) -> None:
        module = write(nest, form.numbers, dict(form.scalars), first_keys)
        self.nest, self.form, self._library = nest, form, Library(with_tangents(module) if form.is_dual else module)
        self.measure, self.run = self._library.function("measure"), self._library.function("run")
        self.keys = keys = self._library.keys
        for key in "first", "stop", "group", "interrupt":
            keys.setdefault(key, len(keys))
        #: The part of a table that follows the first keys.
        self.blank = array("q", bytes(8 * (len(keys) - len(first_keys))))
        #: For each kind of key that is a pair, the place of each name.
        self.places: dict[Hashable, dict[Any, int]] = defaultdict(dict)
        for key, place in keys.items():
            if isinstance(key, tuple):
                self.places[key[:-1] if len(key) > 2 else key[0]][key[-1]] = place
        self._adjoints: dict[frozenset[str], Kernel] = {}

    def adjoint(self, wanted: frozenset[str]) -> Kernel:
        """Its table starts with that of this pass."""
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
            nest = keeping(nest, form.numbers.reads_again) if form.keeps else nest
            kernel = self._kernels[form] = Kernel(nest, form, {})
        return kernel
