"""Patterned factors as their storage, read through index arithmetic and look-ups.

A one-hot table thus becomes a look-up, and a factor with listed cells a list of edges. The loops then see only plain
arrays, and one compilation serves every table.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from .. import thresholds
from ..pattern import Indices, Pattern
from ..rules import Affine, Condition, Lookup, Reference, Rule, RuleSet, as_affine


class Outline(NamedTuple):
    """What the code knows of a pattern: its `Coordinate`s without their lengths and tables."""

    physical_axes: int
    #: For each axis of the tensor: its offset (None if it is large), its strides, and the axes of its table.
    axes: tuple[tuple[int | None, tuple[tuple[int, int], ...], tuple[int, ...]], ...]


def outline(pattern: Pattern) -> Outline:
    axes = [
        (x.offset if abs(x.offset) <= thresholds.COMPILED_OFFSET else None, x.strides, x.over) for x in pattern.axes
    ]
    return Outline(len(pattern.physical_shape), tuple(axes))


def exposed_values(name: str, pattern: Pattern) -> tuple[dict[str, int], dict[str, Indices]]:
    """The sizes and tables that `expose` names for one tensor."""
    sizes = {_length(name, axis): length for axis, length in enumerate(pattern.physical_shape)}
    for dim, coordinate in enumerate(pattern.axes):  # sizes cannot be negative
        sizes |= {_offset(name, dim, sign): max(0, sign * coordinate.offset) for sign in (1, -1)}
    return sizes, {_table(name, dim): x.table.values for dim, x in enumerate(pattern.axes) if x.table is not None}


def expose(rules: RuleSet, outlines: Mapping[str, Outline]) -> RuleSet:
    """The same equations, in which each of some tensors stands for its storage."""
    shapes, tables = dict(rules.shapes), set(rules.tables)
    for name, (count, axes) in outlines.items():
        shapes[name] = tuple(_length(name, axis) for axis in range(count))
        for dim, (_, _, over) in enumerate(axes):
            if over:
                tables.add(_table(name, dim))
                shapes[_table(name, dim)] = tuple(_length(name, axis) for axis in over)
    changed = tuple(_exposed(rule, outlines, shapes) for rule in rules.rules)
    return replace(rules, rules=changed, shapes=shapes, tables=frozenset(tables))


def _exposed(rule: Rule, outlines: Mapping[str, Outline], shapes: Mapping[str, tuple[str, ...]]) -> Rule:
    """Each such factor gets a variable for each physical axis, and a condition that ties them to each index."""
    factors, variables, names = [], list(rule.variables), list(rule.shown_names)
    whole, computed = list[Condition](), list[Condition]()
    for name, indices in rule.factors:
        if name not in outlines:
            factors.append(Reference(name, indices))
            continue
        physical = range(len(variables), len(variables) + outlines[name].physical_axes)
        variables += shapes[name]
        names += [f"{name}.{axis}" for axis in range(len(physical))]
        factors.append(Reference(name, tuple(physical)))
        for dim, (index, (offset, strides, over)) in enumerate(zip(indices, outlines[name].axes, strict=True)):
            position = Affine(offset or 0, tuple((physical[axis], stride) for axis, stride in strides))
            if offset is None:
                position = position.plus(Affine(0, tuple((_offset(name, dim, sign), sign) for sign in (1, -1))))
            if over:
                position = position.plus(Affine.of(Lookup(_table(name, dim), tuple(physical[axis] for axis in over))))
            # An equality is solved for its first variable: the new one if it is the whole position, or else the rule's.
            if len(strides) == 1 and not over:
                whole.append(Condition(position.plus(as_affine(index), -1), "=="))
            else:
                computed.append(Condition(as_affine(index).plus(position, -1), "=="))
    conditions = *whole, *computed, *rule.conditions
    return rule._replace(factors=tuple(factors), variables=tuple(variables), conditions=conditions, names=tuple(names))


def _length(name: str, axis: int) -> str:
    return f"|{name}.{axis}|"


def _offset(name: str, dim: int, sign: int) -> str:
    return f"{name}.{'start' if sign > 0 else 'before'}{dim}"


def _table(name: str, dim: int) -> str:
    return f"{name}.axis{dim}"
