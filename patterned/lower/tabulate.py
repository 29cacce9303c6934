"""Giving sizes their numbers, and index expressions their cells."""

from __future__ import annotations

from typing import Any

from ..engine import Label
from ..rules import Affine, Reference, Rule, cells_where
from .network import Constants, Network, Product, Result, Variables
from .ways import Job, Segment


def tabulate(segment: Segment) -> Network:
    """The segment's rules as plain products, one for each.

    An index expression becomes a variable of its own, and a constant that is one where that variable has the
    expression's value. A condition becomes a constant that is one where it holds.
    """
    job, constants = segment.job, Constants({})
    rules, size_of = job.rules, job.sizes.__getitem__
    products: dict[Label, list[Product]] = {
        lhs: [_product(rule, job, constants) for rule in rules.of(lhs)]
        for component in segment.components
        for lhs in component
    }
    shapes = {lhs: tuple(map(size_of, rules.shapes[lhs])) for component in segment.components for lhs in component}
    outputs = {name: Result(name, shapes[name]) for name in segment.outputs}
    given: Any = segment.patterns
    return constants.added_to(Network(segment.components, products, given, {}, shapes, outputs, segment.way))


def _product(rule: Rule, job: Job, constants: Constants) -> Product:
    sizes = [job.sizes[size] for size in rule.variables]
    if rule.is_plain:
        plain: Any = rule
        return Product(sizes, plain.factors, plain.lhs.indices)
    extra: list[tuple[Label, Variables]] = []
    made: dict[tuple[Affine, int], int] = {}

    def variable_for(index: Affine, length: int) -> int:
        if (index, length) not in made:
            made[index, length] = len(sizes)
            cells = cells_where(sizes, job.sizes, job.tables, index)
            extra.append((constants.label(cells.pattern(length)), (*cells.variables, len(sizes))))
            sizes.append(length)
        return made[index, length]

    def variables_of(reference: Reference) -> Variables:
        axes = zip(reference.indices, job.rules.shapes[reference.name], strict=True)
        return tuple([x if isinstance(x, int) else variable_for(x, job.sizes[size]) for x, size in axes])

    out = variables_of(rule.lhs)
    factors = [(factor.name, variables_of(factor)) for factor in rule.factors]
    for condition in rule.conditions:
        cells = cells_where(sizes, job.sizes, job.tables, conditions=[condition])
        extra.append((constants.label(cells.pattern()), cells.variables))
    return Product(sizes, [*factors, *extra], out)
