"""Sizes and tables' entries that are so large that an index might overflow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from ..limits import MAX_TABLE_ENTRY
from ..pattern import Indices
from ..rules import Affine, Atom, Lookup, as_affine, implied_bounds, lookups_in, quotients_in, reach, sizes_in
from .resolve import Resolved


def check_reach(resolved: Resolved, sizes: Mapping[str, int]) -> None:
    """Refuse a huge size that an index multiplies. One that only stands for "no limit" does no harm."""
    if max(sizes.values(), default=0) <= MAX_TABLE_ENTRY:
        return
    for rule in (part for whole in resolved.rules.rules for part in whole.parts):
        inner = [index for lookup in lookups_in(rule.indices) for index in lookup.indices]
        for index in map(as_affine, (*rule.indices, *inner, *implied_bounds(resolved.rules.bounds(rule)))):
            if reach(index, partial(_magnitude, rule.variables, sizes)) >= 2**63:
                name = max(sizes_in([index]) or rule.variables, key=sizes.__getitem__)
                raise resolved.places.get(name, resolved.tensors[rule.lhs.name].place).error(
                    f"with {name} = {sizes[name]:,}, an index or a condition overflows; "
                    f"keep {name} within {MAX_TABLE_ENTRY:,}"
                )


def _magnitude(variables: Sequence[str], sizes: Mapping[str, int], atom: Atom) -> int:
    return MAX_TABLE_ENTRY if isinstance(atom, Lookup) else sizes[variables[atom] if isinstance(atom, int) else atom]


def within_range(resolved: Resolved, name: str, table: Indices, sizes: Mapping[str, int]) -> Indices:
    """A table whose arithmetic cannot overflow. Huge entries, such as hashes, can be compared or fall off an axis."""
    if not table.size or -MAX_TABLE_ENTRY <= table.min() <= table.max() <= MAX_TABLE_ENTRY:
        return table
    if (mend := for_huge_entries(resolved, name)) == "keep":
        return table
    if mend == "refuse" or max(sizes.values(), default=0) > MAX_TABLE_ENTRY // 2:
        raise resolved.tensors[name].place.error(f"{name} holds numbers beyond ±{MAX_TABLE_ENTRY:,}; renumber them")
    return table.clip(-MAX_TABLE_ENTRY, MAX_TABLE_ENTRY)


def for_huge_entries(resolved: Resolved, name: str) -> str:
    """What a table's uses allow: to "keep" such entries, to "clip" them, or only to "refuse" them."""
    rules = resolved.rules.rules
    uses = [x for rule in rules for index in rule.indices if _has(x := as_affine(index), name)]
    uses += [x for rule in rules for y in lookups_in(rule.indices) for z in y.indices if _has(x := as_affine(z), name)]
    if any(_has(x.dividend, name) for rule in rules for x in quotients_in(rule.indices)):
        return "refuse"
    equalities = {x.difference for rule in rules for x in rule.conditions if x.relation != ">="}
    lookups = [sum(isinstance(atom, Lookup) for atom, _ in x.terms) for x in uses]
    if all(x in equalities and count == len(x.terms) for x, count in zip(uses, lookups, strict=True)):
        return "keep"  # equality survives wrapping round
    conditions = {x.difference for rule in rules for x in rule.conditions}
    return "refuse" if max(lookups) > 1 or conditions.intersection(uses) else "clip"


def _has(expression: Affine, table: str) -> bool:
    return any(isinstance(atom, Lookup) and atom.table == table for atom, _ in expression.terms)
