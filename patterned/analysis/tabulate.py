"""Taking look-ups out of long sums.

In `X[i,j] += bond[rna[i],rna[k]] * X[i+1,k] * X[k+1,j]`, the first factor is gathered for each i, j and k, but depends
on only two of them. As an array over i and k it is gathered once, and then read in order.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..rules import Affine, Lookup, lookups_in, quotients_in, variables_in
from .polyhedra import has_lookup
from .program import Program
from .statements import Access, Statement, at, canonical


def tabulate(statement: Statement, program: Program, names: Iterator[str]) -> list[Statement]:
    """Statements with the same sum, the last of which has the original's left side."""
    found, inputs = [], {name for name, array in program.arrays.items() if array.kind == "input"}
    for factor in statement.needs:
        is_summed = not set(statement.summed).isdisjoint(factor.variables)
        if factor.array in inputs and is_summed and not any(quotients_in(factor.indices)):
            tries = (_tabulated(statement, factor, program, names, is_whole) for is_whole in (True, False))
            if (pair := next(filter(None, tries), None)) is not None:
                table, statement = pair
                found.append(table)
    return [*found, statement]


def _tabulated(
    statement: Statement, factor: Access, program: Program, names: Iterator[str], is_whole: bool
) -> tuple[Statement, Statement] | None:
    """Unless it `is_whole`, a look-up that needs all the variables stays where it is, as an index of the new array."""
    #: The index that the statement gives each axis of the new array, and that axis's size.
    axes: dict[Affine, str] = {}

    def inner(index: Affine, size: str) -> Affine:
        """An index in terms of the new array's axes."""
        moving = Affine(0, tuple(term for term in index.terms if isinstance(term[0], int)))
        if has_lookup(index) and not moving.terms and (is_whole or set(variables_in([index])) != set(statement.free)):
            terms = ((replaced(atom) if isinstance(atom, Lookup) else atom, times) for atom, times in index.terms)
            return Affine(index.offset, tuple(terms))
        if not (moving := index if has_lookup(index) else moving).terms:
            return index
        axes.setdefault(moving, size)
        rest = Affine() if has_lookup(index) else index.plus(moving, -1)
        return rest.plus(Affine.of(list(axes).index(moving)))

    def replaced(lookup: Lookup) -> Lookup:
        return Lookup(lookup.table, tuple(map(inner, Access.of(lookup).indices, program.arrays[lookup.table].sizes)))

    read = Access(factor.array, tuple(map(inner, factor.indices, program.arrays[factor.array].sizes)))
    plain = sum(not has_lookup(index) for index in axes)
    if not any(map(has_lookup, read.indices)) or plain >= len(statement.free) or plain > len(statement.out.variables):
        return None
    free, sizes, indices = tuple(range(len(axes))), tuple(axes.values()), list(axes)
    cell, domain = Access(next(names), tuple(map(Affine.of, free))), statement.shadow(indices)
    table = Statement(cell, (read,), free, tuple(domain), (), tuple(f"a{n}" for n in free), sizes, sizes)
    # The new array is zero where a look-up falls off, so the statement need not ask.
    moved = set(lookups_in(factor.indices)).difference(lookups_in(indices))
    accesses = [factor, *map(Access.of, moved)]
    asked = {canonical(at(bound, x.indices)) for x in accesses for bound in program.arrays[x.array].domain}
    kept = tuple(bound for bound in statement.bounds if bound not in asked or moved.isdisjoint(lookups_in([bound])))
    number = statement.factors.index(factor)
    factors = (*statement.factors[:number], Access(cell.array, tuple(indices)), *statement.factors[number + 1 :])
    return table, statement._replace(factors=factors, bounds=kept).bounded(at(bound, indices) for bound in domain)
