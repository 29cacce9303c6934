"""Passes that leave later ones fewer cases to handle."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ..engine import Label
from ..pattern import Coordinate, Pattern
from .network import Constants, Network, Product, Variables


def normalize(network: Network) -> Network:
    """The same tensors, from products in which

    1. no variable has size 0 or 1, so axes of length 1 have no variable;
    2. no factor or left side repeats a variable;
    3. every variable of the left side is in a factor, and none that is in no factor is summed over.
    """
    constants, products = Constants(network.constants), {}
    for lhs, own in network.products.items():
        products[lhs] = [_normal(x, constants) if x.sizes else x for x in own if 0 not in x.sizes]
    return constants.added_to(network._replace(products=products))


def _normal(product: Product, constants: Constants) -> Product:
    sizes = list(product.sizes)
    diagonals: list[tuple[Label, Variables]] = []

    def distinct(variables: Variables) -> Variables:
        kept = [variable for variable in variables if sizes[variable] != 1]
        if len(set(kept)) < len(kept):
            for position, variable in enumerate(kept):
                if variable in kept[:position]:
                    kept[position], size = len(sizes), sizes[variable]
                    sizes.append(size)
                    diagonal = Pattern((size,), (Coordinate.along(0, size),) * 2)
                    diagonals.append((constants.label(diagonal), (variable, kept[position])))
        return tuple(kept)

    factors = [(label, distinct(variables)) for label, variables in product.factors]
    out = distinct(product.out)
    factors += diagonals
    attached = {variable for _, variables in factors for variable in variables}
    loose = [variable for variable, size in enumerate(sizes) if size != 1 and variable not in attached]
    factors += [(constants.label(Pattern.dense((sizes[x],))), (x,)) for x in loose if x in out]
    if (repeats := prod(sizes[x] for x in loose if x not in out)) > 1:
        factors.append((constants.label(Pattern.dense(()), repeats), ()))
    return Product(sizes, factors, out)


def bypass_aliases(network: Network) -> Network:
    """The same outputs, without the nonterminals that only pass another label's value along.

    One that would thus stand for itself stays, and is zero.
    """
    aliases: dict[Label, Label] = {}

    def resolve(label: Label) -> Label:
        passed = []
        while label in aliases:
            passed.append(label)
            label = aliases[label]
        for alias in passed:
            aliases[alias] = label
        return label

    for lhs, products in network.products.items():
        if (source := _passed_along(products)) is not None and resolve(source) != lhs:
            aliases[lhs] = source
    if not aliases:
        return network
    return network._replace(
        components=[[lhs for lhs in component if lhs not in aliases] for component in network.components],
        products={
            lhs: [
                Product(sizes, [(resolve(label), x) for label, x in factors], out) for sizes, factors, out in products
            ]
            for lhs, products in network.products.items()
            if lhs not in aliases
        },
        outputs={name: result._replace(label=resolve(result.label)) for name, result in network.outputs.items()},
    )


def _passed_along(products: Sequence[Product]) -> Label | None:
    if len(products) == 1 and len(products[0].factors) == 1:
        label, variables = products[0].factors[0]
        return label if variables == products[0].out else None
    return None
