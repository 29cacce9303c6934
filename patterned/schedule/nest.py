"""A scheduled program. Each cell is computed once, from one tree of sums and products, and stored once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..analysis import Access, Array, Factor, Segments, Tabled, reads_of
from ..rules import SUM, Affine, Aggregator, Braces, Condition, as_affine, show_index, variables_in
from .inverses import Inverse
from .schedule import Schedule

#: The variable of the examples. That of the loop at depth d is −1 − d.
EXAMPLE = -1
#: The table that lists the examples in the order in which they are taken.
ORDER = "order of the examples"


class Range(NamedTuple):
    """A loop over the values that some bounds allow. Those that fail a guard are passed over."""

    variable: int
    bounds: Sequence[Affine]
    guards: Sequence[Condition] = ()
    in_lanes: bool = False
    #: In a sum, the size that the number of its values is estimated by.
    size: str | None = None


class Branch(NamedTuple):
    """The product of the `reads` and the sum of the `inner` branches, where the guards hold, summed over any `loop`."""

    guards: Sequence[Condition]
    reads: Sequence[Factor]
    #: None stands for one. Under a loop there is at most one.
    inner: Sequence[Branch] | None = None
    loop: Range | None = None
    #: Whether no two of the inner branches have a term for the same cell.
    is_exclusive: bool = False
    #: Tells what it keeps for the backward pass from what others do.
    key: int = 0
    #: Under another aggregator than the sum, whether it is one term. The branches above it only lead there.
    is_term: bool = False

    @property
    def all_reads(self) -> list[Access]:
        return reads_of(read for branch in self.walk() for read in branch.reads)

    def walk(self) -> Iterator[Branch]:
        yield self
        for branch in self.inner or ():
            yield from branch.walk()


class Product(NamedTuple):
    """cell[rows, columns] = left[rows, depth] · right[depth, columns], once for each turn of the `outer` loops."""

    left: Access
    right: Access
    outer: Sequence[Range]
    rows: Sequence[Range]
    depth: Sequence[Range]
    columns: Sequence[Range]
    #: The size that bounds the number of values of each variable.
    sizes: Mapping[int, str]
    #: Whether `right` is the same matrix each time, so that it is prepared only once.
    is_fixed: bool


class Define(NamedTuple):
    """Where the guards hold, and for each turn of the loops, a cell is set to a value."""

    cell: Access
    guards: Sequence[Condition]
    loops: Sequence[Range]
    value: Branch
    #: Those of the variables from 0.
    names: Sequence[str]
    #: A quicker way to the same.
    product: Product | None = None
    #: If there are any, the last loop has a second body for the whole vectors within these bounds.
    interior: Sequence[Affine] = ()
    #: Whether each cell has a place of its own in all lanes, so that those outside the domain may hold anything.
    has_spare_lanes: bool = False
    aggregator: Aggregator = SUM

    @property
    def expressions(self) -> list[Affine]:
        branches = list(self.value.walk())
        loops = [*self.loops, *(x.loop for x in branches if x.loop is not None)]
        guards = [*self.guards, *(x for y in branches for x in y.guards), *(x for y in loops for x in y.guards)]
        indices = [as_affine(index) for x in branches for read in x.reads for index in read.indices]
        return [
            *self.cell.indices,
            *indices,
            *(x.difference for x in guards),
            *(bound for x in loops for bound in x.bounds),
        ]


class Loop(NamedTuple):
    """Its variable rises, from the least to the greatest value that any of some lists of bounds allows."""

    variable: int
    spans: Sequence[Sequence[Affine]]
    body: Sequence[Node]
    #: If it has checkpoints: the arrays whose rows they save, and what a backward pass first runs on each segment.
    segments: Segments | None = None
    saved: Sequence[Define] = ()
    again: Sequence[Node] = ()


class Tasks(NamedTuple):
    """A loop over the rows of a table. Each picks one of the body, and sets the variables from `first` down."""

    number: int
    first: int
    body: Mapping[int, Define]

    @property
    def name(self) -> str:
        return tasks_name(self.number)


def tasks_name(number: int) -> str:
    """That of the table of rows, and of its length."""
    return f"tasks {number}"


class Prepare(NamedTuple):
    """Packs the fixed matrix of a product. In a backward pass, it hands on that matrix's gradient."""

    define: Define

    @property
    def cell(self) -> Access:
        return self.define.cell


class Again(NamedTuple):
    """A part of the forward pass that a backward pass runs again."""

    body: Sequence[Node]


Node: TypeAlias = "Define | Loop | Tasks | Prepare | Again"


class Nest(NamedTuple):
    arrays: Mapping[str, Array]
    #: What each thread does once, and what it then does for each group of examples.
    shared: Sequence[Node]
    body: Sequence[Node]
    schedule: Schedule
    examples: str | None
    #: What must be worked out from the tables of each call.
    tasks: Sequence[Tabled]
    inverses: Sequence[Inverse]
    outputs: Sequence[str]
    #: Whether the layout of some array follows the lengths of each group's examples.
    is_ragged: bool = False
    #: If their work does: for each loop of the heaviest statement, its bounds on variable 0. They then have an `ORDER`.
    extents: Sequence[Sequence[Affine]] = ()
    #: Whether sums note what a backward pass needs to know of them.
    keeps_notes: bool = False
    #: In a backward pass, the arrays that get a gradient. Its loops fall, and `shared` comes last.
    flowing: frozenset[str] | None = None
    #: Whether that pass lists the cells that each cell with a gradient reads.
    leaves_trail: bool = False

    @property
    def recomputes_groups(self) -> bool:
        return self.schedule.recomputes_groups and self.examples is not None

    def is_common(self, array: Array) -> bool:
        """Whether there are examples, and it is the same for all."""
        return self.examples is not None and array.examples is None

    def __str__(self) -> str:
        heading = [] if self.examples is None else ["for @0, which threads share:"]
        return "\n".join([*_lines(self.shared, ""), *heading, *_lines(self.body, "  " * len(heading))])

    def check(self) -> None:
        """Assert that

        1. each variable is that of an enclosing loop, and at most one of those is in a vector's lanes;
        2. each access has an index for each axis, and only charts and outputs are written.
        """
        self._check(self.shared, set())
        self._check(self.body, {EXAMPLE})

    def _check(self, body: Sequence[Node], bound: set[int]) -> None:
        for node in body:
            if isinstance(node, Loop):
                self._check(node.body, {*bound, node.variable})
            elif isinstance(node, Tasks):
                self._check(_inside(node), {*bound, *range(node.first, node.first - 64, -1)})
            elif isinstance(node, Define):
                branches = list(node.value.walk())
                loops = [*node.loops, *(x.loop for x in branches if x.loop is not None)]
                accesses = [node.cell, *node.value.all_reads]
                assert set(variables_in(node.expressions)) <= {*bound, *(x.variable for x in loops)}, node
                in_lanes = sum(x.in_lanes for x in node.loops) + any(x.in_lanes for x in loops[len(node.loops) :])
                assert in_lanes <= 1 or self.schedule.team is not None, node
                assert all(len(x.indices) == len(self.arrays[x.array].sizes) for x in accesses), node
                assert self.arrays[node.cell.array].kind in ("chart", "output"), node


def defines_in(body: Sequence[Node]) -> list[Define]:
    return [define for node in body for define in ([node] if isinstance(node, Define) else defines_in(_inside(node)))]


def _inside(node: Node) -> Sequence[Node]:
    return node.body if isinstance(node, Loop) else list(node.body.values()) if isinstance(node, Tasks) else ()


def _lines(body: Sequence[Node], indent: str) -> Iterator[str]:
    for node in body:
        if isinstance(node, Loop | Tasks):
            yield indent + (
                f"for @{-1 - node.variable}:" if isinstance(node, Loop) else "in the order that the tables give:"
            )
            yield from _lines(_inside(node), indent + "  ")
        elif isinstance(node, Again):
            yield from _lines(node.body, indent + "again: ")
        elif isinstance(node, Define):
            names = [*node.names, *(f"@{depth}" for depth in reversed(range(64)))]
            loops = ", ".join(_variable(x, names) for x in node.loops if x.variable != EXAMPLE)
            notes = f" for {loops}" * bool(loops) + ", as a matrix product" * (node.product is not None)
            value = _tree(node.value, names, False) if node.aggregator == SUM else _aggregate(node, names)
            yield f"{indent}{_access(node.cell, names)} = {value}{notes}"


def _access(access: Factor, names: Sequence[str]) -> str:
    if isinstance(access, Braces):
        return access.show(lambda x: _access(x, names), lambda x: show_index(x, names))
    return access.array + f"[{','.join(show_index(x, names) for x in access.indices)}]" * bool(access.indices)


def _variable(loop: Range, names: Sequence[str]) -> str:
    return names[loop.variable] + " in lanes" * loop.in_lanes


def _aggregate(define: Define, names: Sequence[str]) -> str:
    def term(branch: Branch) -> str:
        loops = "".join(f"{_variable(x.loop, names)}: " for x in branch.walk() if x.loop is not None)
        return loops + _tree(next(x for x in branch.walk() if x.is_term), names, False)

    name = "product" if define.aggregator == "*" else define.aggregator
    return f"{name}({', '.join(map(term, define.value.inner or ()))})"


def _tree(branch: Branch, names: Sequence[str], in_product: bool) -> str:
    """Bounds are left out. A term whose index falls off its axis is zero, as in the rules."""
    parts = [_access(x, names) for x in branch.reads]
    in_product = in_product or bool(parts) or branch.loop is not None
    if branch.inner is not None:
        terms = " + ".join(_tree(x, names, in_product and len(branch.inner) == 1) for x in branch.inner) or "zero"
        parts.append(f"({terms})" if len(branch.inner) > 1 and in_product else terms)
    text = " * ".join(parts) or "one"
    return text if branch.loop is None else f"sum({_variable(branch.loop, names)}: {text})"
