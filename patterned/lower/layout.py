"""Which axes have their cells listed, and which stay dense.

Axes that meet at a node must be treated alike, so the choice is made for whole classes of axes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import prod

from ..pattern import Pattern
from ..util import DisjointSets
from .normalize import Label, NormalGrammar

# Listing this many products of cells costs about as much as planning one product of blocks.
_PRODUCTS_PER_RULE = 64
# Blocks whose products have no more terms than this gain nothing from BLAS.
_TINY_BLOCKS = 16
# Tables that tie a class to itself densely leave no sparsity to find, once one rule has this many entries.
_HEAVY_COUPLING = 256


def dense_axes(grammar: NormalGrammar, terminals: Mapping[Label, Pattern]) -> dict[Label, list[bool]]:
    """For each label that has any, which of its axes are dense. Axes of size 1 do not count."""
    classes, axes = DisjointSets(), dict[Label, range]()
    rules = []
    for lhs, products in grammar.products.items():
        for product in products:
            met: dict[int, int] = {}
            for label, nodes in (lhs, product.externals), *product.edges:
                if nodes:
                    own = axes.get(label) or axes.setdefault(label, classes.add(len(nodes)))
                    for node, axis in zip(nodes, own, strict=True):
                        if met.setdefault(node, axis) != axis:
                            classes.join(met[node], axis)
            if met:
                rules.append((met, product.sizes))

    by_label = {label: list(map(classes.find, own)) for label, own in axes.items()}
    listed = _structured({label: terminals[label] for label in by_label if label in terminals}, by_label, grammar)
    dense = {number for numbers in by_label.values() for number in numbers} - listed
    whole, dense_part = [], []
    for met, sizes in rules if dense else ():
        if dense_sizes := [sizes[node] for node, axis in met.items() if classes.find(axis) in dense]:
            whole.append(prod(sizes[node] for node in met))
            dense_part.append(prod(dense_sizes))
    if sum(whole) <= _PRODUCTS_PER_RULE * (len(whole) + 8) or max(dense_part) <= _TINY_BLOCKS:
        return {}
    return {
        label: [n in dense for n in numbers] for label, numbers in by_label.items() if not dense.isdisjoint(numbers)
    }


def _structured(
    terminals: Mapping[Label, Pattern], classes: Mapping[Label, list[int]], grammar: NormalGrammar
) -> set[int]:
    """The classes whose structure is worth following cell by cell."""
    listed: set[int] = set()
    # By class: the largest table that is dense on it, that has structure on it alone, and that ties it
    # to itself with structure. Sizes are as if the table were dense on it.
    plain, partial, related = (defaultdict[int, int](int) for _ in range(3))
    couplings: dict[Label, dict[int, int]] = defaultdict(dict)
    for label, pattern in terminals.items():
        dims = [dim for dim, size in enumerate(pattern.shape) if size != 1]
        numbers = dict(zip(dims, classes[label], strict=True))
        if listed.issuperset(numbers.values()):
            continue
        whole = dims if pattern.is_full else [dim for dim in dims if dim in pattern.plain_dims]
        for dim, number in numbers.items():
            if dim in whole:
                plain[number] = max(plain[number], pattern.count)
                if sum(numbers[other] == number for other in whole) > 1:
                    couplings[label][number] = pattern.count
                continue
            group, axes = pattern.linked(pattern.axes[dim].uses)
            if any(numbers.get(other, number) != number for other in group):
                listed.add(number)
            else:
                table = related if len(group) > 1 else partial
                rest = pattern.count // max(1, prod(pattern.physical_shape[axis] for axis in axes))
                table[number] = max(table[number], rest * prod(pattern.shape[d] for d in group or [dim]))
    heaviest: Counter[int] = Counter()
    for products in grammar.products.values() if couplings and related else ():
        for product in products:
            heaviest |= sum((Counter(couplings[label]) for label, _ in product.edges if label in couplings), Counter())
    listed.update(number for number, size in related.items() if heaviest[number] < max(_HEAVY_COUPLING, size // 4))
    listed.update(number for number, size in partial.items() if plain[number] < max(1, size // 4))
    return listed
