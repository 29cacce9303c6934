"""The loops that list the terms of one rule for a given cell. They know no length and no table's entries."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..rules import (
    Affine,
    Condition,
    Lookup,
    Reference,
    Rule,
    as_affine,
    coefficient,
    entries_in,
    implied_bounds,
    looked_up_with,
    lookups_in,
    solve_for,
    variables_in,
    within_axes,
)
from .split import OWN

Shapes = Mapping[str, tuple[str, ...]]
#: For each tensor that does not store all its cells, the dimensions on which it lists them.
Listed = Mapping[str, tuple[int, ...]]


class Stored(NamedTuple):
    """A cell by its place in storage: its row if the tensor is listed, and then its other indices."""

    name: str
    indices: tuple[Affine, ...]


class Level(NamedTuple):
    """A loop, with what can be done once its variable has a value. The first level has no loop."""

    variable: int | None
    #: Either expressions that its values keep at least 0, or the entry that each of some tables must have there.
    bounds: Sequence[Affine]
    keys: Mapping[str, Affine]
    #: Look-ups to read and conditions to test, in order.
    checks: Sequence[Lookup | Condition]
    #: The factors, by number, whose cells are now known.
    factors: Sequence[int]


class Search(NamedTuple):
    #: The variables that hold the stored indices of the cell.
    cell: Sequence[int]
    levels: Sequence[Level]
    factors: Sequence[Stored]
    #: The value of each of the rule's variables.
    values: Sequence[Affine]
    #: The variables that nothing depends on. Their values all give the same term, so their loops stop at `loose_size`.
    loose: Sequence[int]


def row_count(name: str) -> str:
    return f"{OWN}rows {name}"


def column(name: str, dim: int) -> str:
    """The table that gives each row's position on a listed dimension."""
    return f"{OWN}column {dim} {name}"


def loose_size(size: str) -> str:
    return f"{OWN}loose {size}"


def stored_shape(name: str, shapes: Shapes, listed: Listed) -> tuple[str, ...]:
    if name not in listed:
        return shapes[name]
    return row_count(name), *(size for dim, size in enumerate(shapes[name]) if dim not in listed[name])


def plan_search(rule: Rule, shapes: Shapes, listed: Listed) -> Search:
    """Solve the equations for as many variables as can be, and then order loops over the others."""
    used, conditions = variables_in(rule.indices), list(rule.conditions)
    loose = [variable for variable in range(len(rule.variables)) if variable not in used]
    sizes = [loose_size(size) if variable in loose else size for variable, size in enumerate(rule.variables)]

    def stored(reference: Reference) -> Stored:
        name, indices = reference.name, tuple(map(as_affine, reference.indices))
        if name not in listed:
            return Stored(name, indices)
        row = Affine.of(len(sizes))
        sizes.append(row_count(name))
        for dim in listed[name]:
            conditions.append(Condition(indices[dim].plus(Affine.of(Lookup(column(name, dim), (row,))), -1), "=="))
        return Stored(name, (row, *(index for dim, index in enumerate(indices) if dim not in listed[name])))

    lhs, *factors = map(stored, (rule.lhs, *rule.factors))
    cell, cell_shape = range(len(sizes), len(sizes) + len(lhs.indices)), stored_shape(lhs.name, shapes, listed)
    conditions[:0] = [Condition(x.plus(Affine.of(own), -1), "==") for own, x in zip(cell, lhs.indices, strict=True)]
    conditions += within_axes(range(len(sizes)), sizes)
    for name, indices in *rule.factors, *entries_in(rule.indices):
        conditions += within_axes(indices, shapes[name])

    solved = _solve(conditions, range(len(sizes)))
    factors = [Stored(name, tuple(_with(index, solved) for index in indices)) for name, indices in factors]
    conditions = list(dict.fromkeys(Condition(_with(x, solved), relation) for x, relation in conditions))
    conditions += [Condition(x, ">=") for x in implied_bounds(bound for own in conditions for bound in own.bounds)]
    certain = {Condition(Affine(), "=="), *within_axes(cell, cell_shape)}
    conditions = [condition for condition in conditions if condition not in certain]
    levels = _levels(conditions, factors, cell, [x for x in range(len(sizes)) if x not in solved])
    return Search(cell, levels, factors, [_with(Affine.of(x), solved) for x in range(len(rule.variables))], loose)


def _with(expression: Affine, solved: Mapping[Any, Affine]) -> Affine:
    return expression.substituted(lambda atom: solved.get(atom) or Affine.of(atom))


def _solve(conditions: Sequence[Condition], variables: Sequence[int]) -> dict[int, Affine]:
    """Some of the variables in terms of the others."""
    solved: dict[int, Affine] = {}
    for difference, relation in conditions:
        if relation == "==" and (found := solve_for(_with(difference, solved), variables)):
            solved = {variable: _with(value, dict([found])) for variable, value in solved.items()} | dict([found])
    return solved


def _levels(
    conditions: list[Condition], factors: Sequence[Stored], cell: Sequence[int], free: list[int]
) -> list[Level]:
    """Loops that an index narrows come first. Then come those with look-ups, so that the last can be a run."""
    known, done = set(cell), set[Lookup | Condition | int]()
    expressions = [*(x.difference for x in conditions), *(index for factor in factors for index in factor.indices)]
    lookups, looked_up = list(dict.fromkeys(lookups_in(expressions))), looked_up_with(expressions)
    contiguous = variables_in(index for factor in factors for index in factor.indices[-1:])

    def level(variable: int | None, bounds: Sequence[Affine] = (), keys: Mapping[str, Affine] | None = None) -> Level:
        checks: list[Lookup | Condition] = []
        # The conditions that keep a look-up within its table come before it.
        for lookup in None, *(x for x in lookups if x not in done and known.issuperset(variables_in([Affine.of(x)]))):
            done.update(own := [lookup] if lookup else [])
            tests = [x for x in conditions if x not in done and _is_known(x.difference, known, done)]
            done.update(tests)
            checks += [*own, *tests]
        ready = [n for n, x in enumerate(factors) if n not in done and known.issuperset(variables_in(x.indices))]
        done.update(ready)
        return Level(variable, bounds, keys or {}, checks, ready)

    levels = [level(None)]
    while free:
        pending = [x for x in conditions if x not in done]
        keys = {variable: _keys(pending, variable, known) for variable in free}
        variable = max(free, key=lambda x: (len(keys[x]), x in looked_up, x not in contiguous))
        free.remove(variable)
        known.add(variable)
        if keys[variable]:
            done.update(condition for condition, _ in keys[variable].values())
            levels.append(level(variable, keys={table: key for table, (_, key) in keys[variable].items()}))
            continue
        own = [x for x in pending if x.relation != "!=" and coefficient(x.difference, variable)]
        done.update(own := [x for x in own if _is_known(x.difference, known, done)])
        levels.append(level(variable, [bound for x in own for bound in x.bounds if bound != Affine.of(variable)]))
    return levels


def _is_known(expression: Affine, variables: set[int], read: Collection[object]) -> bool:
    return variables.issuperset(variables_in([expression])) and all(x in read for x in lookups_in([expression]))


def _keys(conditions: Sequence[Condition], variable: int, known: set[int]) -> dict[str, tuple[Condition, Affine]]:
    """The tables whose entry at a variable some condition fixes, each with that condition and that entry."""
    found = {}
    for condition in conditions:
        for atom, times in condition.difference.terms if condition.relation == "==" else ():
            if type(atom) is Lookup and atom.indices == (Affine.of(variable),) and abs(times) == 1:
                others = condition.difference.without(atom)
                if known.issuperset(variables_in([others])):
                    found[atom.table] = condition, Affine().plus(others, -times)
    return found
