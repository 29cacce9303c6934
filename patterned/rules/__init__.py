"""The compiler's input. A `RuleSet` is immutable, hashable and printable, and keeps its index expressions."""

from .cells import Assignments, Tables, cells_where, holds_where, range_of, value_of
from .checks import Ceiling, TableChecks
from .cost import count_terms, terms_formula
from .indices import (
    Affine,
    Atom,
    Condition,
    Index,
    Lookup,
    as_affine,
    coefficient,
    looked_up_with,
    lookups_in,
    on_axis,
    show_index,
    solve_for,
    variables_in,
)
from .rule import Reference, Rule
from .ruleset import RuleSet

__all__ = [
    "Affine",
    "Assignments",
    "Atom",
    "Ceiling",
    "Condition",
    "Index",
    "Lookup",
    "Reference",
    "Rule",
    "RuleSet",
    "TableChecks",
    "Tables",
    "as_affine",
    "cells_where",
    "coefficient",
    "count_terms",
    "holds_where",
    "looked_up_with",
    "lookups_in",
    "on_axis",
    "range_of",
    "show_index",
    "solve_for",
    "terms_formula",
    "value_of",
    "variables_in",
]
