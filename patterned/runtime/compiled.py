"""A loop program with the code that has been made from it so far."""

from __future__ import annotations

from ..adjoint import keeping
from ..analysis import Program
from ..emit import write_needs
from ..rules import entries_in
from ..schedule import Nest, Schedule, scheduled
from ..targets.machine import Library
from .gpu.kernels import GpuKernel
from .kernels import Form, Kernel

# About what a nest and its machine code take for each statement.
_STATEMENT_BYTES = 2**17


class Compiled:
    def __init__(self, program: Program) -> None:
        self.program, self.nbytes = program, _STATEMENT_BYTES * len(program.statements)
        self.inputs = [name for name, array in program.arrays.items() if array.kind == "input"]
        self.spaces = [x.space for x in program.statements if program.arrays[x.out.array].kind == "chart"]
        reads = (read for x in program.statements for read in x.reads if read.array == x.out.array)
        #: The tables that say how far back along an axis a chart reads itself.
        self.steps = {x.table for read in reads for x in entries_in(own for own in read.indices if len(own.terms) > 1)}
        self._nests, self._kernels, self._needs = dict[Schedule, Nest](), dict[Form, Kernel](), dict[int, Library]()

    def nest(self, schedule: Schedule) -> Nest:
        if schedule not in self._nests:
            self._nests[schedule] = scheduled(self.program, schedule)
        return self._nests[schedule]

    def kernel(self, form: Form) -> Kernel:
        if form not in self._kernels:
            nest = self.nest(form.schedule)
            kind = Kernel if form.schedule.team is None else GpuKernel
            self._kernels[form] = kind(keeping(nest, form.numbers.reads_again) if form.keeps else nest, form)
        return self._kernels[form]

    def needs(self, nest: Nest, number: int) -> Library:
        """That of one of the loops which the tables order. All schedules have the same."""
        if number not in self._needs:
            self._needs[number] = Library(write_needs(nest, nest.tasks[number]))
        return self._needs[number]
