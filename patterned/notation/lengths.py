"""Which axes and variables have one length, and what that length is called. No tensor is looked at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..util import DisjointSets
from .expand import WrittenRule
from .tokens import Place
from .tree import Name, Sum, atoms_in


class Axis(NamedTuple):
    tensor: str
    dim: int

    def __str__(self) -> str:
        return f"axis {self.dim} of {self.tensor}"


class Variable(NamedTuple):
    rule: int
    name: str


class Use(NamedTuple):
    """A variable on an axis, alone or shifted by a number."""

    axis: Axis
    written: Sum


class Tie(NamedTuple):
    """An axis without a `shape`, which has the length called `size` and must also have that of `other`."""

    axis: Axis
    size: str
    other: Axis
    place: Place


class Lengths(NamedTuple):
    """The name of the size of each axis and variable."""

    axes: Mapping[Axis, str]
    variables: Mapping[Variable, str]
    uses: Mapping[Variable, Sequence[Use]]
    #: The variables that stand on no axis, and run as far as the indices and conditions allow.
    free: Sequence[Variable]
    ties: Sequence[Tie]
    #: Axes that lend their length to another through a shift alone, each with that other.
    shifted_loans: Sequence[tuple[Axis, Axis]]


def on_axes(rule: WrittenRule) -> Iterator[Use]:
    for mention in rule.lhs, *rule.reads, *rule.lookups:
        yield from (Use(Axis(mention.name, dim), index) for dim, index in enumerate(mention.indices))


def find_lengths(
    rules: Sequence[WrittenRule],
    declared: Mapping[Axis, str],
    sizes: Collection[str],
    measured: Collection[str],
    tie_all_shifts: bool = False,
) -> Lengths:
    """`declared` has the sizes that `shape` gives, and `measured` the variables whose lengths the caller gives.

    A shift ties two axes only if nothing else settles one of them, unless `tie_all_shifts` says otherwise.
    """
    nonterminals = {rule.lhs.name for rule in rules}
    everywhere = [use for rule in rules for use in on_axes(rule)]
    uses: dict[Variable, list[Use]] = {}
    for number, rule in enumerate(rules):
        named = (atom.name for atom in atoms_in(rule.indices) if isinstance(atom, Name))
        uses |= {Variable(number, name): [] for name in named if name not in sizes}
        for use in on_axes(rule):
            if use.written.shifted is not None and use.written.shifted not in sizes:
                uses[Variable(number, use.written.shifted)].append(use)

    classes = _Classes([*(use.axis for use in everywhere), *declared, *uses])
    given = {axis for axis, _ in everywhere if axis.tensor not in nonterminals}
    loans = _join_alone(classes, uses, declared, measured, tie_all_shifts)
    anchors: list[Axis | Variable] = [*given, *declared, *(loan.borrower for loan in loans)]
    anchors += [variable for variable in uses if variable.name in measured]
    shifted_loans = _join_shifted(classes, uses, anchors, measured)

    # A class takes its length from its first lender. The others must agree, which only the tensors can tell.
    first: dict[int, _Loan] = {}
    for loan in loans + shifted_loans:
        first.setdefault(classes.find(loan.borrower), loan)
    for loan in first.values():
        classes.join([loan.borrower, loan.lender])
    ties = [(axis, other, place) for axis, other, place in loans + shifted_loans if isinstance(other, Axis)]

    names = _named(classes, declared, sizes, everywhere, uses)
    axes = {axis: names[classes.find(axis)] for axis in (*(use.axis for use in everywhere), *declared)}
    homes = {variable: _home(variable, own, measured) for variable, own in uses.items()}
    return Lengths(
        axes,
        {variable: names[classes.find(home)] for variable, home in homes.items()},
        uses,
        [variable for variable, own in uses.items() if not own and variable.name not in measured],
        [Tie(axis, axes[axis], other, place) for axis, other, place in ties if axes[axis] != axes[other]],
        [(lender, borrower) for borrower, lender, _ in shifted_loans if isinstance(lender, Axis)],
    )


class _Loan(NamedTuple):
    """An axis whose class takes its length from elsewhere."""

    borrower: Axis
    lender: Axis | Variable
    place: Place


class _Classes:
    def __init__(self, members: Sequence[Axis | Variable]) -> None:
        self.members = {member: number for number, member in enumerate(dict.fromkeys(members))}
        self._sets = DisjointSets()
        self._sets.add(len(self.members))

    def find(self, member: Axis | Variable) -> int:
        return self._sets.find(self.members[member])

    def join(self, members: Sequence[Axis | Variable]) -> None:
        for other in members[1:]:
            self._sets.join(self.members[members[0]], self.members[other])


def _join_alone(
    classes: _Classes,
    uses: Mapping[Variable, Sequence[Use]],
    declared: Collection[Axis],
    measured: Collection[str],
    tie_all_shifts: bool,
) -> list[_Loan]:
    """Join the axes on which one variable stands alone. Those with a `shape` only lend their lengths."""
    loans = []
    for variable, own in uses.items():
        alone = [use for use in own if not use.written.offset or tie_all_shifts]
        undeclared = [use for use in alone if use.axis not in declared]
        classes.join([use.axis for use in undeclared] + [variable] * (variable.name in measured))
        for axis, index in undeclared[:1]:
            loans += [_Loan(axis, use.axis, index.place) for use in alone if use.axis in declared]
    return loans


def _join_shifted(
    classes: _Classes,
    uses: Mapping[Variable, Sequence[Use]],
    anchors: Sequence[Axis | Variable],
    measured: Collection[str],
) -> list[_Loan]:
    """Join the axes of one variable that no anchor settles, and let them borrow from those that one does."""
    roots = set(map(classes.find, anchors))
    settled = {member for member in classes.members if classes.find(member) in roots}
    loans = []
    for variable, own in uses.items():
        unsettled, lenders = [x for x in own if x.axis not in settled], [x for x in own if x.axis in settled]
        classes.join([use.axis for use in unsettled])
        for axis, index in unsettled[:1]:
            if variable.name in measured:
                loans.append(_Loan(axis, variable, index.place))
            else:
                loans += [_Loan(axis, use.axis, index.place) for use in lenders]
    return loans


def _home(variable: Variable, uses: Sequence[Use], measured: Collection[str]) -> Axis | Variable:
    """What a variable takes its length from."""
    if variable.name in measured or not uses:
        return variable
    return min(uses, key=lambda use: use.written.offset != 0).axis


def _named(
    classes: _Classes,
    declared: Mapping[Axis, str],
    sizes: Collection[str],
    everywhere: Sequence[Use],
    uses: Mapping[Variable, Sequence[Use]],
) -> dict[int, str]:
    """A class is called what `shape` calls it, or else after its first variable, or else after its first tensor."""
    names = {classes.find(axis): size for axis, size in declared.items()}
    taken = {*sizes, *names.values()}
    stems: dict[int, list[str]] = defaultdict(list)
    for axis, index in everywhere:
        if index.shifted is not None and index.shifted not in sizes:
            stems[classes.find(axis)].append(index.shifted)
    for axis, _ in everywhere:
        stems[classes.find(axis)].append(axis.tensor)
    for variable in uses:
        stems[classes.find(variable)].append(variable.name)
    for root, (name, *_) in stems.items():
        if root not in names:
            while name in taken:
                name += "'"
            taken.add(names.setdefault(root, name))
    return names
