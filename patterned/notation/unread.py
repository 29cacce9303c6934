"""Elements of a given tensor that no rule reads, just because a nonterminal has taken its length."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..rules import SUM
from ..util import FreshNames
from .expand import WrittenRule
from .lengths import Axis, Lengths, Use, on_axes
from .tree import Name, comparisons_in

_ALL = 2**62


class _Site(NamedTuple):
    """One use of an axis in a rule."""

    use: Use
    rule: WrittenRule
    #: All the uses of its variable on axes of the same length, or None if it has no variable that runs freely.
    alongside: Sequence[Use] | None


def refuse_unread(
    rules: Sequence[WrittenRule], lengths: Lengths, declared: Collection[Axis], sizes: Collection[str]
) -> None:
    nonterminals = {rule.lhs.name for rule in rules}
    guessed = {axis for axis in lengths.axes if axis.tensor in nonterminals and axis not in declared}
    if not any(use.written.offset for uses in lengths.uses.values() for use in uses):
        return
    reads: dict[Axis, list[_Site]] = {}
    writes: dict[Axis, list[_Site]] = {}
    for site in _sites(rules, lengths, sizes):
        (writes if _is_left(site.use, site.rule) else reads).setdefault(site.use.axis, []).append(site)
    # More cells would change nothing if no rule read them, or if none wrote them, unless they moved the end.
    ends = {axis for rule in rules for axis, index in on_axes(rule) if index.is_literal and index.offset < 0}
    inner = {axis for axis in guessed - ends if axis.tensor != rules[0].lhs.name}
    doubtful = guessed - _closed_at_the_end(inner, reads, guessed)
    if all(rule.aggregator == SUM and rule.reads == rule.factors for rule in rules):  # or else such zeros count
        doubtful -= _closed_at_the_end(inner, writes, guessed)

    # A nonterminal whose last cells are not read does not need the last elements of what it is made of.
    tails: dict[Axis, tuple[int, Axis]] = {}
    for _ in range(len(nonterminals) + 1):
        found = {axis: min(_tail(read, doubtful, tails) for read in own) for axis, own in reads.items()}
        found = {axis: x for axis, x in found.items() if 0 < x[0] < _ALL and axis.tensor != rules[0].lhs.name}
        if found == tails:
            break
        tails = found
    given = [axis for axis in reads if axis.tensor not in nonterminals]
    more = {axis: 0 for axis in tails if axis in guessed} | {cause: count for count, cause in sorted(tails.values())}
    for axis, (count, cause) in tails.items():
        if axis in given:
            what = "last element" if count == 1 else f"last {count} elements"
            raise reads[axis][0].use.written.place.error(
                f"if {cause.tensor} is as long as {axis.tensor}, no rule reads the {what} of {axis.tensor}; to read "
                f"all, add the line '{_shape_line(lengths, declared, given, more)}'"
            )
    for lender, borrower in lengths.shifted_loans:
        if borrower in doubtful and lender in given and all(map(_skips_first, reads[lender])):
            raise reads[lender][0].use.written.place.error(
                f"no rule reads the first element of {lender.tensor}, so it does not tell how long {borrower.tensor} "
                f"is; say so in a line such as '{_shape_line(lengths, declared, given, {borrower: 0})}'"
            )


def _sites(rules: Sequence[WrittenRule], lengths: Lengths, sizes: Collection[str]) -> Iterator[_Site]:
    for rule in rules:
        for use in (uses := list(on_axes(rule))):
            name, size = use.written.shifted, lengths.axes[use.axis]
            alongside = [x for x in uses if x.written.shifted == name and lengths.axes[x.axis] == size]
            is_free = name is not None and name not in sizes and not _bounds(rule, name, sizes)
            yield _Site(use, rule, alongside if is_free else None)


def _is_left(use: Use, rule: WrittenRule) -> bool:
    return any(use.written is index for index in rule.lhs.indices)


def _closed_at_the_end(axes: set[Axis], sites: Mapping[Axis, Sequence[_Site]], guessed: Collection[Axis]) -> set[Axis]:
    """The axes on which the sites could pass the end only by a look-up, which is an error, or along with each other."""

    def stops(site: _Site) -> bool:
        (_, index), rule, alongside = site
        if alongside is None:
            return index.is_look_up or (index.is_literal and index.offset == 0)
        return any(
            other.axis not in guessed or (other.axis in axes and _is_left(other, rule) != _is_left(site.use, rule))
            for other in alongside
            if other.written.offset >= index.offset
        )

    while still_open := {axis for axis in axes if not all(map(stops, sites.get(axis, ())))}:
        axes = axes - still_open
    return axes


def _bounds(rule: WrittenRule, name: str, sizes: Collection[str]) -> bool:
    """Whether a condition bounds a variable by sizes and numbers alone, so that the writer has chosen its range."""
    for left, operator, right in comparisons_in(rule.condition):
        others = [x for x, _ in (*left.terms, *right.terms) if not (isinstance(x, Name) and x.name in sizes)]
        if operator != "!=" and [isinstance(x, Name) and x.name for x in others] == [name]:
            return True
    return False


def _tail(read: _Site, guessed: Collection[Axis], tails: Mapping[Axis, tuple[int, Axis]]) -> tuple[int, Axis]:
    """How many last elements a use misses for the sake of a guessed axis, and that axis."""
    (axis, index), rule, alongside = read
    if alongside is None:
        reads_the_start = index.is_literal and index.offset >= 0 and axis not in guessed
        return (_ALL if reads_the_start else 0), axis
    missed = [(written.offset - index.offset, other) for other, written in alongside]
    for other, written in alongside:
        if other in tails and other.tensor == rule.lhs.name != axis.tensor and written is rule.lhs.indices[other.dim]:
            missed.append((written.offset - index.offset + tails[other][0], tails[other][1]))
    meant = max([0, *(count for count, other in missed if other not in guessed)])
    return max([(0, axis), *((count, other) for count, other in missed if other in guessed and count > meant)])


def _skips_first(read: _Site) -> bool:
    index = read.use.written
    return index.offset != 0 if index.is_literal else read.alongside is not None and index.offset > 0


def _shape_line(lengths: Lengths, declared: Collection[Axis], given: Sequence[Axis], more: Mapping[Axis, int]) -> str:
    """That for the tensors of some axes, which get `more` cells, and for given tensors that tell their sizes."""
    names = {lengths.axes[axis]: lengths.axes[axis] for axis in declared}
    taken = FreshNames([*names, *(variable.name for variable in lengths.variables)])
    sizes = {size for axis, size in lengths.axes.items() if axis.tensor in {x.tensor for x in more}}
    tellers = {lengths.axes[axis]: axis for axis in reversed(given) if lengths.axes[axis] in sizes - names.keys()}

    def length(axis: Axis) -> str:
        if (size := lengths.axes[axis]) not in names:
            names[size] = taken.take(size.upper()).replace("'", "_")
        return f"{names[size]}+{more[axis]}" if more.get(axis) else names[size]

    tensors = dict.fromkeys(axis.tensor for axis in (*reversed(tellers.values()), *more))
    shapes = {name: sorted(axis for axis in lengths.axes if axis.tensor == name) for name in tensors}
    return "shape " + ", ".join(f"{name}[{','.join(map(length, axes))}]" for name, axes in shapes.items())
