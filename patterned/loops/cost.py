"""How many terms a nest has, counting each variable over its whole size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from math import prod

from .compiled import Compiled
from .statements import Statement


def operations(statements: Iterable[Statement], sizes: Mapping[str, int]) -> int:
    return sum(prod(sizes[size] for size in statement.space) for statement in statements)


def formula(compiled: Compiled, sizes: Mapping[str, int]) -> str:
    """Such as `3·n^2 + b·n, with b = 8, n = 40`."""
    spaces = Counter(tuple(sorted(x.space)) for statements in compiled.statements for x in statements)
    terms = []
    for space, count in sorted(spaces.items(), key=lambda item: -len(item[0])):
        powers = [
            (size if size.replace("'", "").isidentifier() or size[0] == "|" else f"({size})", n)
            for size, n in Counter(space).items()
        ]
        terms.append("·".join([str(count)] * (count > 1 or not space) + [x + f"^{n}" * (n > 1) for x, n in powers]))
    values = ", ".join(f"{size} = {sizes[size]:,}" for size in sorted({size for space in spaces for size in space}))
    return (" + ".join(terms) or "0") + f", with {values}" * bool(values)
