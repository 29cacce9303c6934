"""The dense way's last pass."""

from __future__ import annotations

from ..contract import Equation, plan_einsum
from ..engine import Contraction, Label, PlannedRule
from ..pattern import Coordinate, Pattern, unite
from .network import Constants, Network


def plan_contractions(network: Network) -> Contraction:
    """An einsum plan for each product of a normal network without recursion.

    Each nonterminal's pattern holds exactly the cells that some product of its own does.
    """
    constants, known = Constants(network.constants), dict(network.patterns)
    rules: dict[str, list[PlannedRule]] = {}
    for lhs in _needed(network):
        shape, rules[lhs] = network.shapes[lhs], []
        for _, factors, out in network.products[lhs]:
            if not factors:
                one: Label = constants.label(Pattern.dense(()))
                factors, known[one] = [(one, ())], Pattern.dense(())
            labels, inputs = zip(*factors, strict=True)
            equation, patterns = Equation(inputs, out), tuple([_without_unit_axes(known[label]) for label in labels])
            plan = plan_einsum(equation, patterns)
            rules[lhs].append(PlannedRule(labels, equation, patterns, plan, _with_unit_axes(plan.pattern, shape)))
        known[lhs] = unite(*(rule.pattern for rule in rules[lhs])) if rules[lhs] else Pattern.empty(shape)
    return Contraction(rules, constants.added_to(network).constants, {lhs: known[lhs] for lhs in rules})


def _needed(network: Network) -> list[str]:
    """The nonterminals on which the outputs depend, in order. A product over an empty domain has left some unread."""
    needed: set[Label] = set(network.outputs)
    for (lhs,) in reversed(network.components):
        if lhs in needed:
            needed.update(label for product in network.products[lhs] for label, _ in product.factors)
    return [lhs for (lhs,) in network.components if lhs in needed]


def _without_unit_axes(pattern: Pattern) -> Pattern:
    return pattern.select(dim for dim, n in enumerate(pattern.shape) if n != 1) if 1 in pattern.shape else pattern


def _with_unit_axes(pattern: Pattern, shape: tuple[int, ...]) -> Pattern:
    axes = iter(pattern.axes)
    return Pattern(pattern.physical_shape, tuple([Coordinate(1) if n == 1 else next(axes) for n in shape]))
