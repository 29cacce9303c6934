"""A chart that only names some braces, such as a table of distances, need not be stored."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..rules import Affine, Braces
from .statements import Access, Statement, at, over_axes


def with_definitions_in_place(
    statements: Sequence[Statement], charts: Collection[str], outputs: Collection[str]
) -> Sequence[Statement]:
    """The braces stand where the chart is read, if that computes each once and the chart outgrows their inputs."""
    for chart in (x for x in charts if x not in outputs):
        own = [x for x in statements if x.out.array == chart]
        if len(own) != 1 or not _is_definition(own[0], charts):
            continue
        reads = [(x, read) for x in statements for read in x.reads if read.array == chart]
        if len({x.out.array for x, _ in reads}) == 1 and all(_may_compute(x, read) for x, read in reads):
            statements = [_written_out(x, own[0]) for x in statements if x is not own[0]]
    return statements


def _is_definition(statement: Statement, charts: Collection[str]) -> bool:
    """Under `*=`, a cell without a term would not be like an absent factor."""
    free, factors, cell = statement.free, statement.factors, statement.out.indices
    has_one_term = not statement.tests and len(cell) == len(free) and set(cell) == set(map(Affine.of, free))
    is_braces = len(factors) == 1 and isinstance(factors[0], Braces) and statement.aggregator != "*"
    inputs_are_small = all(x.array not in charts and len(x.variables) < len(free) for x in statement.reads)
    return has_one_term and is_braces and inputs_are_small


def _may_compute(statement: Statement, read: Access) -> bool:
    is_only_a_factor = statement.needs.count(read) == statement.reads.count(read)
    return is_only_a_factor and len(read.variables) == len(statement.free) <= len(read.indices)


def _written_out(statement: Statement, definition: Statement) -> Statement:
    def moved_to(read: Access) -> Statement:
        return definition.mapped(lambda x: at(over_axes(x, definition.out.variables), read.indices))

    factors = list(statement.factors)
    for place, read in enumerate(statement.factors):
        if isinstance(read, Access) and read.array == definition.out.array:
            statement, factors[place] = statement.bounded((moved := moved_to(read)).bounds), moved.factors[0]
    return statement._replace(factors=tuple(factors))
