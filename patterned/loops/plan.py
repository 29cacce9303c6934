"""The loop compiler's passes, from rules to a nest. None of them knows a length or a table's entries."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

from ..rules import RuleSet
from .arrange import arrange
from .expose import Outline, expose
from .factor import PARTIAL_MARK, factor
from .nest import Nest
from .order import Unordered
from .phases import find_phases
from .statements import Statement, statement_of
from .support import Supports, find_supports, with_total_sizes, within_supports


class Variant(NamedTuple):
    """All that a nest depends on besides the rules."""

    #: The nonterminals to compute, and those of them that are wanted whole.
    charts: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The inputs that have structure.
    outlines: tuple[tuple[str, Outline], ...] = ()
    #: The least entry, 0 or 1, of tables that must be known to have one, such as the weights of a knapsack.
    least_entries: tuple[tuple[str, int], ...] = ()
    uses_matrices: bool = False
    #: Whether to keep only the rows that will be read again, which rules out a backward pass.
    streams: bool = False


def plan_nest(rules: RuleSet, variant: Variant) -> Nest:
    """Raises `Unordered` if no loops can run the rules."""
    rules = expose(rules, dict(variant.outlines))
    known = dict(variant.least_entries)
    statements = [statement_of(rule, rules, known) for chart in variant.charts for rule in rules.of(chart)]
    supports = find_supports(statements, {chart: len(rules.shapes[chart]) for chart in variant.charts})
    try:
        return _nest(rules, statements, supports, variant)
    except Unordered:
        if (tighter := with_total_sizes(statements, supports)) == supports:
            raise
    return _nest(rules, statements, tighter, variant)


def _nest(rules: RuleSet, statements: Sequence[Statement], supports: Supports, variant: Variant) -> Nest:
    statements = [x for statement in statements if (x := within_supports(statement, supports)) is not None]
    factored, partials = _factored(statements, rules.shapes, variant.uses_matrices)
    shapes = {**rules.shapes, **partials}
    how = shapes, partials, variant.uses_matrices, variant.outputs if variant.streams else None
    try:
        ordered = find_phases(factored, *how)
    except Unordered:  # a partial product can lack the axis that orders its rule
        ordered = find_phases(statements, *how)
    arrays, phases = arrange(ordered, shapes, partials, supports, variant.outputs)
    return Nest(arrays, {table: shapes[table] for table in sorted(rules.tables)}, phases, variant.uses_matrices)


def _factored(
    statements: Sequence[Statement], taken: Collection[str], for_matrices: bool
) -> tuple[list[Statement], dict[str, tuple[str, ...]]]:
    """The statements after `factor`, and the shape of each partial product."""
    names = (name for number in count(1) if (name := f"{PARTIAL_MARK}{number}>") not in taken)
    groups = [factor(statement, names, for_matrices) for statement in statements]
    shapes = {x.out.array: tuple(x.sizes[v] for v in x.out.variables) for group in groups for x in group[:-1]}
    return [statement for group in groups for statement in group], shapes
