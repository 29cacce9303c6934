"""Which variables of a sum of products are the rows, the depth and the columns of a matrix product."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import permutations
from typing import NamedTuple

from ..analysis import Access, Statement
from ..rules import Affine, looked_up_with, variables_in
from .nest import EXAMPLE


class Roles(NamedTuple):
    left: Access
    right: Access
    outer: list[int]
    rows: list[int]
    columns: list[int]


def roles_in(
    term: Statement, cells: Sequence[int], bounds: Sequence[Affine], unchanging: Collection[str]
) -> Roles | None:
    """`cells` are the left side's variables, in the order of memory, and `bounds` all that limit them or the sum."""
    irregular = {*looked_up_with([*term.expressions, *bounds]), *variables_in(x.difference for x in term.tests)}
    scopes = [set(variables_in([bound])).intersection([*cells, *term.free]) for bound in bounds]
    if len(term.factors) != 2 or term.tests or irregular.intersection(term.free):
        return None
    if any(len(scope.intersection(term.free)) > 1 for scope in scopes):
        return None
    # A variable can index a matrix if its range is a box, and it moves each address by a fixed step.
    regular = [x for x in cells if x not in irregular and all(len(scope) == 1 for scope in scopes if x in scope)]
    found = []
    for left, right in permutations(term.factors):
        rows = [x for x in regular if x in left.variables and x not in right.variables]
        columns = [x for x in regular if x in right.variables and x not in left.variables and x != EXAMPLE]
        if columns and set(term.free) <= set(left.variables).intersection(right.variables):
            found.append(Roles(left, right, [x for x in cells if x not in rows + columns], rows, columns))
    return max(found, key=lambda x: (x.right.array in unchanging, x.columns[-1] == cells[-1]), default=None)
