"""A factor that is computed where it is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

from ..calculation import Calculation
from .indices import Affine, Index, variables_in


class _Indexed(Protocol):
    @property
    def indices(self) -> tuple[Index, ...]: ...


#: How a form of the rules holds a tensor with its indices.
Read = TypeVar("Read", bound=_Indexed)
Other = TypeVar("Other", bound=_Indexed)


class Braces(NamedTuple, Generic[Read]):
    """Each operand of the calculation is a cell, or the value of an index."""

    calculation: Calculation
    operands: tuple[Read | Affine, ...]

    @property
    def reads(self) -> list[Read]:
        return [x for x in self.operands if not isinstance(x, Affine)]

    @property
    def numbers(self) -> list[Affine]:
        return [x for x in self.operands if isinstance(x, Affine)]

    @property
    def indices(self) -> tuple[Index, ...]:
        return *(index for read in self.reads for index in read.indices), *self.numbers

    @property
    def variables(self) -> tuple[int, ...]:
        return variables_in(self.indices)

    def trimmed(self) -> Braces[Read]:
        """With each operand that it uses once, and no other."""
        used = {int(x.number): self.operands[int(x.number)] for x in self.calculation.walk() if x.operator == "operand"}
        distinct = tuple(dict.fromkeys(used.values()))
        return Braces(self.calculation.renumbered({n: distinct.index(x) for n, x in used.items()}), distinct)

    def mapped(self, read: Callable[[Read], Other], number: Callable[[Affine], Affine] = lambda x: x) -> Braces[Other]:
        return Braces(self.calculation, tuple(number(x) if isinstance(x, Affine) else read(x) for x in self.operands))

    def show(self, read: Callable[[Read], str], number: Callable[[Affine], str]) -> str:
        def shown(x: Read | Affine) -> str:
            if not isinstance(x, Affine):
                return read(x)
            return text if (text := number(x)).isidentifier() else f"({text})"

        return f"{{{self.calculation.show(list(map(shown, self.operands)))}}}"
