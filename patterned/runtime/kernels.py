"""A loop program with the machine code that has been made from it so far."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from ..adjoint import adjoint, keeping
from ..analysis import Program
from ..emit import BACKWARD_POOLS, FORWARD_POOLS, Numbers, write, write_needs
from ..ir import tangent_key, with_tangents
from ..schedule import Nest, Schedule, scheduled
from ..targets.machine import Library

#: The first places of every table of arguments. No code reads the last.
FIRST, STOP, GROUP, INTERRUPT, IS_DOUBTFUL, LARGEST, _UNREAD = range(7)
_FIRST_NAMES = "first", "stop", "group", "interrupt", "is_doubtful", "largest", "unread"
_FIRST_KEYS: Mapping[Hashable, int] = {name: place for place, name in enumerate(_FIRST_NAMES)}
# About what a nest and its machine code take for each statement.
_STATEMENT_BYTES = 2**17


class Form(NamedTuple):
    """All that the code of a forward pass depends on besides its program."""

    schedule: Schedule
    numbers: Numbers
    #: The inputs and the outputs, in the order in which they are passed, each with its type.
    inputs: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[str, str], ...]
    #: Whether a backward pass may follow.
    keeps: bool
    is_dual: bool = False


class Kernel:
    """One pass through a nest. `measure` and `run` each take the address of a table of arguments.

    The lists of places in that table have those of the tangents last, if the numbers are dual.
    """

    def __init__(self, nest: Nest, form: Form, first_keys: Mapping[Hashable, int] = _FIRST_KEYS) -> None:
        module = write(nest, form.numbers, dict(form.inputs + form.outputs), first_keys)
        self.nest, self.form, self._library = nest, form, Library(with_tangents(module) if form.is_dual else module)
        self.measure, self.run = self._library.function("measure"), self._library.function("run")
        keys, is_backward = self._library.keys, nest.flowing is not None
        #: What the table of a backward pass has beyond that of the forward pass, or else all of it.
        self.blank = array("q", bytes(8 * (len(keys) - len(first_keys) * is_backward)))
        inputs, outputs = ([name for name, _ in own] for own in (form.inputs, form.outputs))
        named = [key for key in keys if isinstance(key, tuple)]
        self.sizes = [key[1] for key in named if key[0] == "size"]
        self.tables = [key[1] for key in named if key[0] == "values" and key[1] not in inputs + outputs]
        self.size_places, self.table_places = (
            [keys["size", x] for x in self.sizes],
            [keys["values", x] for x in self.tables],
        )
        self.inputs, self.outputs = (
            self._places("values", inputs),
            self._places("gradient" if is_backward else "values", outputs),
        )
        self.gradients = self._places("gradient", [name for name in inputs if name in (nest.flowing or ())])
        self.blocks = self._places("block", [False]), self._places("block", [True])
        self.pools = [keys["bytes", pool] for pool in (BACKWARD_POOLS if is_backward else FORWARD_POOLS)]
        self._adjoints: dict[tuple[bool, ...], Kernel] = {}

    def adjoint(self, are_wanted: tuple[bool, ...]) -> Kernel:
        if are_wanted not in self._adjoints:
            wanted = [name for (name, _), is_wanted in zip(self.form.inputs, are_wanted, strict=True) if is_wanted]
            self._adjoints[are_wanted] = Kernel(adjoint(self.nest, wanted), self.form, self._library.keys)
        return self._adjoints[are_wanted]

    def _places(self, kind: str, names: Iterable[Hashable]) -> list[int]:
        keys: list[Hashable] = [(kind, name) for name in names]
        return [self._library.keys.get(key, _UNREAD) for key in keys + list(map(tangent_key, keys)) * self.form.is_dual]


class Compiled:
    def __init__(self, program: Program) -> None:
        self.program, self.nbytes = program, _STATEMENT_BYTES * len(program.statements)
        self.inputs = [name for name, array in program.arrays.items() if array.kind == "input"]
        self.spaces = [x.space for x in program.statements if program.arrays[x.out.array].kind == "chart"]
        self._nests, self._kernels, self._needs = dict[Schedule, Nest](), dict[Form, Kernel](), dict[int, Library]()

    def nest(self, schedule: Schedule) -> Nest:
        if schedule not in self._nests:
            self._nests[schedule] = scheduled(self.program, schedule)
        return self._nests[schedule]

    def kernel(self, form: Form) -> Kernel:
        if form not in self._kernels:
            nest = self.nest(form.schedule)
            self._kernels[form] = Kernel(keeping(nest, form.numbers.reads_again) if form.keeps else nest, form)
        return self._kernels[form]

    def needs(self, nest: Nest, number: int) -> Library:
        """That of one of the loops which the tables order. All schedules have the same."""
        if number not in self._needs:
            self._needs[number] = Library(write_needs(nest, nest.tasks[number]))
        return self._needs[number]
