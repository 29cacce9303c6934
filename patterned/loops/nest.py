"""The form from which code is written: arrays, and phases of loops around statements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..rules import Affine, variables_in
from .statements import Statement

#: The variable of a loop over examples, and the sizes that say which examples a thread takes.
EXAMPLE, FIRST, STOP = -1, "<first>", "<stop>"


class Loop(NamedTuple):
    """Its variable rises, over the values at which some statement of the body has a term."""

    variable: int
    body: Sequence[Node]


class Tasks(NamedTuple):
    """Statements whose order is found from the tables, at run time.

    A *place* is an array with positions on its `axes`. A task is a statement with values for its `variables`, which
    fix the place that it writes and those that its `reads` (by number) do.
    """

    statements: Sequence[Statement]
    variables: Sequence[tuple[int, ...]]
    reads: Sequence[tuple[int, ...]]
    axes: Mapping[str, tuple[int, ...]]


class Clear(NamedTuple):
    """Sets to zero what is not yet clear of an array, for the examples at hand.

    With a `row`, it goes only as far as that place on the first axis after theirs. In a window it takes just that row.
    """

    array: str
    row: Affine | None = None


Node: TypeAlias = "Statement | Loop | Tasks | Clear"


class Window(NamedTuple):
    """Only the last `rows` positions on one axis are kept. Their number is a power of two."""

    axis: int
    rows: int


class Band(NamedTuple):
    """The position on `axis` exceeds that on the earlier axis `along` by at least `low` and at most `high`."""

    axis: int
    along: int
    low: Affine
    high: Affine


class Array(NamedTuple):
    """How one tensor lies in memory."""

    #: "input", "chart" (a nonterminal), or "partial" (a product, each of whose cells is set just once).
    kind: str
    sizes: tuple[str, ...]
    #: Its axes, the slowest first.
    order: tuple[int, ...]
    #: The axis of the examples, if it comes first.
    examples: int | None = None
    window: Window | None = None
    band: Band | None = None
    #: The axes of a partial product that stay fixed from its writer to its reader. Only gradients need them stored.
    passing: tuple[int, ...] = ()
    #: Whether the backward pass computes it again instead.
    is_recomputed: bool = False
    #: Whether the caller must clear it, because an earlier phase adds to it or its examples do not come first.
    is_cleared_early: bool = False

    @property
    def row_axis(self) -> int:
        return self.order[self.examples is not None]


class Phase(NamedTuple):
    """One function of the code."""

    body: Sequence[Node]
    #: The number of examples that threads can share, by the name of that size.
    examples: str | None = None
    #: The arrays that several examples read, so that each thread needs a gradient of its own.
    shared: tuple[str, ...] = ()

    @property
    def takes_examples_in_turn(self) -> bool:
        return any(isinstance(node, Loop) and node.variable == EXAMPLE for node in self.body)

    def __str__(self) -> str:
        return "\n".join([f"threads share {self.examples}"] * (self.examples is not None) + list(_lines(self.body, "")))


class Nest(NamedTuple):
    arrays: Mapping[str, Array]
    tables: Mapping[str, tuple[str, ...]]
    phases: Sequence[Phase]
    #: Whether statements that are matrix products run as such.
    uses_matrices: bool

    def __str__(self) -> str:
        return "\n".join(map(str, self.phases))

    def nodes(self) -> Iterator[Node]:
        return (node for phase in self.phases for node in walk(phase.body))

    @property
    def marked(self) -> list[str]:
        """The arrays that have a flag beside each gradient, where sums are choices.

        Few cells then have a gradient, and the flags spare clearing and reading the others.
        """
        shared = {name for phase in self.phases for name in phase.shared}
        return [name for name, array in self.arrays.items() if array.kind != "input" and name not in shared]

    def check(self) -> None:
        """Assert that

        1. each variable of a statement is free or is that of an enclosing loop or task;
        2. each access has an index for each axis, no input is written, and a partial product has one writer.
        """
        written = [x.out.array for x in self.nodes() if isinstance(x, Statement)]
        assert all(
            self.arrays[x].kind == "chart" or (self.arrays[x].kind, written.count(x)) == ("partial", 1) for x in written
        )
        for phase in self.phases:
            self._check_body(phase.body, set())

    def _check_body(self, body: Sequence[Node], bound: set[int]) -> None:
        for node in body:
            if isinstance(node, Loop):
                self._check_body(node.body, {*bound, node.variable})
            elif isinstance(node, Tasks):
                for statement, variables in zip(node.statements, node.variables, strict=True):
                    self._check_body([statement], {*bound, *variables})
            elif isinstance(node, Statement):
                accesses = node.out, *node.factors
                used = variables_in([*node.constraints, *(index for x in accesses for index in x.indices)])
                assert set(used) <= {*bound, *node.free} and bound.isdisjoint(node.free), node
                assert all(len(x.indices) == len(self.arrays[x.array].sizes) for x in accesses), node


def walk(body: Sequence[Node]) -> Iterator[Node]:
    """Every node, each before those inside it."""
    for node in body:
        yield node
        yield from walk(node.body if isinstance(node, Loop) else node.statements if isinstance(node, Tasks) else ())


def statements_in(body: Sequence[Node]) -> list[Statement]:
    return [node for node in walk(body) if isinstance(node, Statement)]


def _lines(body: Sequence[Node], indent: str) -> Iterator[str]:
    for node in body:
        if isinstance(node, Loop):
            yield f"{indent}for @{-1 - node.variable}:"
            yield from _lines(node.body, indent + "  ")
        elif isinstance(node, Tasks):
            yield f"{indent}in the order that the tables give:"
            yield from _lines(node.statements, indent + "  ")
        elif isinstance(node, Statement):
            yield f"{indent}{node}"
