"""What an einsum would do, without doing it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..contract import Letters, plan_einsum
from ..contract.budget import letter_to_slice
from ..limits import format_bytes, memory_limit
from ..semiring import Semiring, or_real
from ..util import uncompiled
from .einsum import read_arguments


@dataclass(frozen=True, repr=False)
class Explanation:
    """The plan of an einsum. It prints as a table."""

    #: For each step: its equation, its method, its operations and the elements that its result stores.
    steps: list[tuple[str, str, int, int]]
    operations: int
    peak_bytes: int
    #: The index on which the memory budget would slice first, if it does.
    sliced: str | None

    def __repr__(self) -> str:
        rows = [("step", "method", "operations", "stored")]
        rows += [(equation, method, f"{work:,}", f"{stored:,}") for equation, method, work, stored in self.steps]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["{:<{}}  {:<{}}  {:>{}}  {:>{}}".format(*sum(zip(row, widths, strict=True), ())) for row in rows]
        total = f"{self.operations:,} operations, peak memory {format_bytes(self.peak_bytes)}"
        return "\n".join([*lines, total if self.sliced is None else f"{total} before slicing on {self.sliced}"])


@uncompiled
def explain(*arguments: Any, semiring: Semiring | None = None, memory_budget: float | None = None) -> Explanation:
    """The steps, operations and peak memory of `einsum` with the same arguments.

    Run-time tables are costed as if they were fixed.
    """
    equation, patterns, storage = read_arguments(arguments, or_real(semiring))
    plan, itemsize = plan_einsum(equation, tuple(patterns)), storage[0].element_size()
    names = [f"…{name[1]}" if isinstance(name, tuple) and name[:1] == (...,) else str(name) for name in equation.names]
    separator = "" if all(len(name) == 1 for name in names) else " "

    def spell(letters: Letters) -> str:
        return separator.join(names[letter] if letter < len(names) else "_" for letter in letters)

    steps = [
        (
            f"{','.join(spell(plan.terms[number].letters) for number in operands)}->{spell(step.result.letters)}",
            step.method,
            step.operations,
            step.result.pattern.count,
        )
        for step, operands in plan.steps
    ]
    letter = letter_to_slice(plan, (memory_limit() / 2 if memory_budget is None else memory_budget) / itemsize)
    return Explanation(steps, plan.operations, plan.peak * itemsize, None if letter is None else spell((letter,)))
