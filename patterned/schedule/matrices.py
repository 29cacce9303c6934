"""Which variables of a sum of products are the rows, the depth and the columns of a matrix product."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

from .. import thresholds
from ..analysis import Access, Array, Statement, at, pruned
from ..rules import Affine, looked_up_with, variables_in
from .nest import EXAMPLE, Define, Nest, Product, defines_in


class Roles(NamedTuple):
    left: Access
    right: Access
    outer: list[int]
    rows: list[int]
    columns: list[int]
    #: Whether `right` is complete before the loops at hand start, and is the same for all examples.
    is_unchanging: bool


def roles_in(
    term: Statement, cells: Sequence[int], bounds: Sequence[Affine], unchanging: Collection[str]
) -> Roles | None:
    """`cells` are the left side's variables, in the order of memory, and `bounds` all that limit them or the sum."""
    irregular = {*looked_up_with([*term.expressions, *bounds]), *variables_in(x.difference for x in term.tests)}
    scopes = [set(variables_in([bound])).intersection([*cells, *term.free]) for bound in bounds]
    if len(factors := term.needs) != 2 or len(term.factors) != 2 or term.tests or irregular.intersection(term.free):
        return None
    if any(len(scope.intersection(term.free)) > 1 for scope in scopes):
        return None
    # A column's range must be a box. Rows are packed as they come, so they must only leave the depth alone.
    regular = [x for x in cells if x not in irregular and all(len(scope) == 1 for scope in scopes if x in scope)]
    tied = {x for scope in scopes if not scope.isdisjoint(term.free) for x in scope}
    tied.update(looked_up_with(index for factor in factors for index in factor.indices))
    found = []
    for left, right in permutations(factors):
        rows = [x for x in cells if x not in tied and x in left.variables and x not in right.variables]
        columns = [x for x in regular if x in right.variables and x not in left.variables and x != EXAMPLE]
        if columns and set(term.free) <= set(left.variables).intersection(right.variables):
            found.append(
                Roles(
                    left, right, [x for x in cells if x not in rows + columns], rows, columns, right.array in unchanging
                )
            )
    return max(found, key=lambda x: (x.is_unchanging, x.columns[-1] == cells[-1]), default=None)


def product_of(define: Define, roles: Roles, sizes: Sequence[str], arrays: Mapping[str, Array]) -> Product | None:
    """None unless the loops of the depth and of the columns are a box. `sizes` are those of the variables."""
    depth = [x.loop for x in define.value.walk() if x.loop is not None]
    outer, rows, columns = ([x for x in define.loops if x.variable in own] for own in roles[2:5])
    loops, cells = [*rows, *depth, *columns], {*roles.rows, *roles.columns}
    if any(x.guards for x in define.value.walk()) or any(x.guards for x in (*depth, *columns)):
        return None
    if any(cells.intersection(variables_in(x.bounds)) - {x.variable} for x in (*depth, *columns)):
        return None
    bounds = [bound for x in (*depth, *columns) for bound in x.bounds]
    needed = [at(bound, roles.right.indices) for bound in arrays[roles.right.array].domain]
    is_alone = {x.variable for x in (*depth, *columns)}.issuperset(
        variables_in([*bounds, *needed, *roles.right.indices])
    )
    is_fixed = roles.is_unchanging and is_alone and not pruned(needed, bounds)
    named = {x.variable: sizes[x.variable] for x in loops if x.variable != EXAMPLE}
    return Product(roles.left, roles.right, outer, rows, depth, columns, named, is_fixed) if rows or is_fixed else None


def examples_at_once(nest: Nest, sizes: Mapping[str, int]) -> int:
    """How many examples give each matrix product enough rows. A range is on average half of its size.

    A matrix that is larger than the cache needs more rows to repay fetching it.
    """
    wanted = [1]
    for product in (x.product for x in defines_in(nest.body) if x.product is not None):
        if EXAMPLE in (x.variable for x in product.rows):
            rows = prod(max(1, sizes[product.sizes[x.variable]] // 2) for x in product.rows if x.variable != EXAMPLE)
            entries = prod(sizes[product.sizes[x.variable]] for x in (*product.depth, *product.columns))
            wanted.append(
                -(-thresholds.LOOP_MATRIX_ROWS * (1 + min(3, 8 * entries // thresholds.CACHED_CELLS)) // rows)
            )
    return max(wanted)
