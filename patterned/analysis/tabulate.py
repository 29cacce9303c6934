"""Taking look-ups out of long sums.

In `X[i,j] += bond[rna[i],rna[k]] * X[i+1,k] * X[k+1,j]`, the first factor is gathered for each i, j and k, but depends
on only two of them. As an array over i and k it is gathered once, and then read in order.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..rules import Affine, Lookup, as_affine, lookups_in, variables_in
from .polyhedra import has_lookup
from .program import Program
from .statements import Access, Statement, at


def tabulate(statement: Statement, program: Program, names: Iterator[str]) -> list[Statement]:
    """Statements with the same sum, the last of which has the original's left side."""
    found = []
    for number, factor in enumerate(statement.factors):
        is_given = factor.array in program.arrays and program.arrays[factor.array].kind == "input"
        if is_given and set(statement.summed).intersection(factor.variables):
            if (pair := _tabulated(statement, number, program, names)) is not None:
                table, statement = pair
                found.append(table)
    return [*found, statement]


def _tabulated(
    statement: Statement, number: int, program: Program, names: Iterator[str]
) -> tuple[Statement, Statement] | None:
    factor, everything = statement.factors[number], set(statement.free)
    #: The index that the statement gives each axis of the new array, and that axis's size.
    axes: dict[Affine, str] = {}

    def inner(index: Affine, size: str) -> Affine:
        """An index in terms of the new array's axes."""
        moving = Affine(0, tuple(term for term in index.terms if isinstance(term[0], int)))
        if has_lookup(index) and not moving.terms and set(variables_in([index])) != everything:
            atoms = (replaced(x) if isinstance(x, Lookup) else x for x, _ in index.terms)
            return Affine(index.offset, tuple(zip(atoms, (times for _, times in index.terms), strict=True)))
        if not (moving := index if has_lookup(index) else moving).terms:
            return index
        axes.setdefault(moving, size)
        rest = Affine() if has_lookup(index) else index.plus(moving, -1)
        return rest.plus(Affine.of(list(axes).index(moving)))

    def replaced(lookup: Lookup) -> Lookup:
        return Lookup(
            lookup.table, tuple(map(inner, map(as_affine, lookup.indices), program.arrays[lookup.table].sizes))
        )

    read = Access(factor.array, tuple(map(inner, factor.indices, program.arrays[factor.array].sizes)))
    plain = sum(not has_lookup(index) for index in axes)
    if not any(map(has_lookup, read.indices)) or plain >= len(everything) or plain > len(statement.out.variables):
        return None
    free, sizes = tuple(range(len(axes))), tuple(axes.values())
    cell, domain = Access(next(names), tuple(map(Affine.of, free))), statement.shadow(list(axes))
    table = Statement(cell, (read,), free, tuple(domain), (), tuple(f"a{n}" for n in free), sizes, sizes)
    # The new array is zero where a look-up falls off, so the statement need not ask.
    accesses = [factor, *map(Access.of, lookups_in(factor.indices))]
    asked = Statement.bounded(
        table._replace(bounds=()), (at(x, y.indices) for y in accesses for x in program.arrays[y.array].domain)
    )
    kept = tuple(bound for bound in statement.bounds if not has_lookup(bound) or bound not in asked.bounds)
    factors = (*statement.factors[:number], Access(cell.array, tuple(axes)), *statement.factors[number + 1 :])
    reader = statement._replace(factors=factors, bounds=kept)
    return table, reader.bounded(at(bound, list(axes)) for bound in domain)
