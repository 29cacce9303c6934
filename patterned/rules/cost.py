"""Numbers of terms, counting each variable over its whole size. A *space* is the sizes of one rule's variables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import prod

_MONOMIALS_SHOWN = 8


def count_terms(spaces: Iterable[Sequence[str]], sizes: Mapping[str, int]) -> int:
    return sum([prod([sizes[size] for size in space]) for space in spaces])


def terms_formula(spaces: Iterable[Sequence[str]], sizes: Mapping[str, int]) -> str:
    """Such as `3·n^2 + b·n terms, with b = 8, n = 40`. The greatest monomials come first."""
    counts = Counter(tuple(sorted(space)) for space in spaces)
    shown = sorted(counts, key=lambda space: (-len(space), -count_terms([space], sizes)))[:_MONOMIALS_SHOWN]
    monomials = []
    for space in shown:
        powers = [_bracketed(size) + f"^{power}" * (power > 1) for size, power in Counter(space).items()]
        monomials.append("·".join([str(counts[space])] * (counts[space] > 1 or not space) + powers))
    named = sorted({size for space in shown for size in space if not size.isdecimal()})
    values = ", ".join(f"{size} = {sizes[size]:,}" for size in named)
    total = " + ".join(monomials + ["…"] * (len(shown) < len(counts))) or "0"
    return f"{total} terms" + f", with {values}" * bool(values)


def _bracketed(size: str) -> str:
    return size if size.replace("'", "").isidentifier() or size.isdecimal() or size[0] == "|" else f"({size})"
