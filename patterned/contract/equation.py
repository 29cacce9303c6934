"""Einsum equations, checked against their operands' shapes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple

from ..errors import PatternedError, brief
from ..util import remembered

Letters = tuple[int, ...]
Term = tuple[Hashable, ...]
Shapes = tuple[tuple[int, ...], ...]


class Equation(NamedTuple):
    """An equation whose indices, called letters, are integers."""

    inputs: tuple[Letters, ...]
    output: Letters
    #: What the user called each letter, where that is known.
    names: Term = ()


@remembered
def parse_equation(written: str | tuple[tuple[Term, ...], Term | None], shapes: Shapes) -> Equation:
    """Read "ij,jk->ik", or the same as lists of index names. An axis of length 1 broadcasts."""
    try:
        inputs, output = _split(written) if isinstance(written, str) else written
        return _number(inputs, output, shapes)
    except PatternedError as error:
        listed = ", ".join(map(str, shapes))
        raise PatternedError(f"einsum {brief(written, 200)} on shapes {listed[:400]}: {error}") from None


def _split(text: str) -> tuple[tuple[Term, ...], Term | None]:
    def term(part: str) -> Term:
        if stray := set(part.replace("...", "", 1)) & set(".,->"):
            raise PatternedError(f"unexpected {min(stray)!r} in {part!r}")
        return tuple(... if letter == "." else letter for letter in part.replace("...", "."))

    left, arrow, right = "".join(text.split()).partition("->")
    return tuple(map(term, left.split(","))), term(right) if arrow else None


def _number(inputs: Sequence[Term], output: Term | None, shapes: Shapes) -> Equation:
    if len(inputs) != len(shapes):
        raise PatternedError(f"the equation has {len(inputs)} operands, but {len(shapes)} were given")
    spans = [len(shape) - len(term) + 1 if ... in term else 0 for term, shape in zip(inputs, shapes, strict=True)]
    widest = max(spans, default=0)
    if output is None:
        counts = Counter(name for term in inputs for name in term if name is not ...)
        once = [name for name, n in counts.items() if n == 1]
        output = (..., *sorted(once, key=lambda name: (0, name) if isinstance(name, int) else (1, str(name))))
    terms = [_expand(term, span) for term, span in zip(inputs, spans, strict=True)]

    sizes: dict[Hashable, int] = {}
    for position, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        if len(term) != len(shape):
            raise PatternedError(f"operand {position} has {len(shape)} axes, but {len(term)} indices")
        for name, size in zip(term, shape, strict=True):
            known = sizes.get(name, 1)
            if 1 not in (known, size) and known != size:
                shown = "..." if isinstance(name, tuple) and name[:1] == (...,) else name
                raise PatternedError(f"index {shown!r} has length {known}, but {size} in operand {position}")
            sizes[name] = size if known == 1 else known
    output = _expand(output, widest)
    if missing := [name for name in output if name not in sizes]:
        raise PatternedError(f"output index {missing[0]!r} is in no operand")

    numbers, fresh = {name: number for number, name in enumerate(sizes)}, count(len(sizes))
    return Equation(
        tuple(
            tuple(numbers[name] if size == sizes[name] else next(fresh) for name, size in zip(term, shape, strict=True))
            for term, shape in zip(terms, shapes, strict=True)
        ),
        tuple(numbers[name] for name in output),
        tuple(sizes),
    )


def _expand(term: Term, span: int) -> Term:
    """Give the axes under an ellipsis names that line up from the right."""
    if ... not in term:
        return term
    at = term.index(...)
    return (*term[:at], *((..., back) for back in range(span, 0, -1)), *term[at + 1 :])
