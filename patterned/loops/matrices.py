"""Which statements are matrix products."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations
from math import prod
from typing import NamedTuple

from ..rules import looked_up_with, variables_in
from .statements import Access, Statement


class MatrixProduct(NamedTuple):
    """out[rows, columns] ⊕= left[rows, depth] ⊗ right[depth, columns], once for each value of the `outer` variables."""

    left: Access
    right: Access
    outer: list[int]
    rows: list[int]
    depth: list[int]
    columns: list[int]
    #: Whether `right` is the same matrix each time, so that it is prepared only once.
    is_fixed: bool

    def block(self, statement: Statement, sizes: Mapping[str, int]) -> int:
        """The entries of the matrix that belongs to the model, and so does not vary with a batch's lengths."""
        return prod(sizes[statement.sizes[x]] for x in self.columns + (self.depth if self.is_fixed else self.rows))


def as_matrix_product(statement: Statement, changing: frozenset[str]) -> MatrixProduct | None:
    """`changing` are the arrays that the statement's own phase writes."""
    if len(statement.factors) != 2 or not statement.summed:
        return None
    found = filter(
        None, (_product(statement, left, right, changing) for left, right in permutations(statement.factors))
    )
    last = variables_in(statement.out.indices[-1:])
    return max(found, key=lambda x: (x.is_fixed, x.columns[-1] in last), default=None)


def _product(statement: Statement, left: Access, right: Access, changing: frozenset[str]) -> MatrixProduct | None:
    out, depth = statement.out, [x for x in left.variables if x in statement.summed]
    kept = [x for x in out.variables if x in statement.free]
    # A variable can index a matrix if its range is a box, and it moves each address by a fixed step.
    indices = [*out.indices, *left.indices, *right.indices]
    irregular = {
        *looked_up_with([*indices, *statement.constraints]),
        *variables_in(x.difference for x in statement.tests),
    }
    scopes = [set(variables_in([bound])) & set(statement.free) for bound in statement.bounds]
    regular = [x for x in kept if x not in irregular and all(len(scope) == 1 for scope in scopes if x in scope)]
    rows = [x for x in regular if x in left.variables and x not in right.variables]
    columns = [x for x in regular if x in right.variables and x not in left.variables]
    if set(depth) != set(statement.summed) or not set(depth) <= set(right.variables) - irregular:
        return None
    if not columns or any(len(scope.intersection(depth)) > 1 for scope in scopes):
        return None
    own = {*depth, *columns}
    ranges = [variables_in([bound]) for bound in statement.bounds if own.intersection(variables_in([bound]))]
    moving = [variables_in([index]) for index in right.indices]
    is_fixed = right.array not in changing and all(x and own.issuperset(x) for x in (*ranges, *moving))
    outer = [x for x in kept if x not in rows and x not in columns]
    return MatrixProduct(left, right, outer, rows, depth, columns, is_fixed) if rows or is_fixed else None
