"""Which axes have their cells listed, and which stay dense.

Axes that meet at a variable must be treated alike, so the choice is made for whole classes of axes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from .. import thresholds
from ..engine import Label
from ..util import DisjointSets
from .network import Network

#: For each label, the class of each axis. Axes of length 1 do not count.
Classes = Mapping[Label, list[int]]


class _Evidence(NamedTuple):
    """What the given tensors say of each class. Sizes are as if the tensor were dense on that class."""

    #: The classes whose structure is tied to that of another.
    entangled: set[int]
    #: The largest tensor that is dense on it, that has structure on it alone, and that ties it to itself by structure.
    plain: dict[int, int]
    partial: dict[int, int]
    related: dict[int, int]
    #: For each tensor that is dense on two axes of a class, its size under that class.
    couplings: dict[Label, Counter[int]]


def choose_layout(network: Network) -> Network:
    """A normal network with `dense` filled in. A variable is then dense wherever it stands, or nowhere.

    Axes with structure are listed, so that their zeros cost nothing. On the others a cell is a block, for BLAS.
    """
    if network.way == "cells":
        return network
    classes = _classes(network)
    dense = {number for numbers in classes.values() for number in numbers} - _structured(network, classes)
    if not dense or (network.way != "blocks" and not worth_blocks(*_spaces(network, classes, dense))):
        return network
    marks = {label: [number in dense for number in numbers] for label, numbers in classes.items()}
    return network._replace(dense={label: own for label, own in marks.items() if True in own})


def worth_blocks(spaces: Sequence[int], dense_spaces: Sequence[int]) -> bool:
    """Whether some rules are faster in blocks, given the terms of each in all, and on its dense variables."""
    budget = thresholds.PRODUCTS_PER_RULE * (len(spaces) + thresholds.RULES_TO_START_BLOCKS)
    return sum(spaces) > budget and max(dense_spaces) > thresholds.TINY_BLOCK


def _classes(network: Network) -> Classes:
    sets, axes = DisjointSets(), dict[Label, range]()
    for lhs, products in network.products.items():
        for _, factors, out in products:
            first_axis: dict[int, int] = {}
            for label, variables in (lhs, out), *factors:
                if variables:
                    own = axes.get(label) or axes.setdefault(label, sets.add(len(variables)))
                    for variable, axis in zip(variables, own, strict=True):
                        if first_axis.setdefault(variable, axis) != axis:
                            sets.join(first_axis[variable], axis)
    return {label: list(map(sets.find, own)) for label, own in axes.items()}


def _spaces(network: Network, classes: Classes, dense: set[int]) -> tuple[list[int], list[int]]:
    """The arguments of `worth_blocks`, for the products that have a dense variable."""
    spaces, dense_spaces = [], []
    for products in network.products.values():
        for sizes, factors, _ in products:
            class_of = {x: n for label, own in factors if own for x, n in zip(own, classes[label], strict=True)}
            if dense_sizes := [sizes[variable] for variable, number in class_of.items() if number in dense]:
                spaces.append(prod(sizes[variable] for variable in class_of))
                dense_spaces.append(prod(dense_sizes))
    return spaces, dense_spaces


def _structured(network: Network, classes: Classes) -> set[int]:
    """The classes whose structure is worth following cell by cell."""
    entangled, plain, partial, related, couplings = _evidence(network, classes)
    heaviest: Counter[int] = Counter()  # the most entries with which one product ties a class to itself densely
    for products in network.products.values() if couplings and related else ():
        for product in products:
            heaviest |= sum((couplings[label] for label, _ in product.factors if label in couplings), Counter())
    gain, heavy = thresholds.STRUCTURE_GAIN, 0 if network.way == "blocks" else thresholds.HEAVY_COUPLING
    return (
        entangled
        | {number for number, size in related.items() if heaviest[number] < max(heavy, size // gain)}
        | {number for number, size in partial.items() if plain[number] < max(1, size // gain)}
    )


def _evidence(network: Network, classes: Classes) -> _Evidence:
    found = _Evidence(set(), defaultdict(int), defaultdict(int), defaultdict(int), defaultdict(Counter))
    for label, numbers in classes.items():
        if label not in network.patterns or found.entangled.issuperset(numbers):
            continue
        pattern = network.patterns[label]
        class_of = dict(zip((dim for dim, size in enumerate(pattern.shape) if size != 1), numbers, strict=True))
        whole = [dim for dim in class_of if pattern.is_full or dim in pattern.plain_dims]
        for dim, number in class_of.items():
            if dim in whole:
                found.plain[number] = max(found.plain[number], pattern.count)
                if sum(class_of[other] == number for other in whole) > 1:
                    found.couplings[label][number] = pattern.count
                continue
            tied, axes = pattern.linked(pattern.axes[dim].uses)
            if any(class_of.get(other, number) != number for other in tied):
                found.entangled.add(number)
            else:
                sizes = found.related if len(tied) > 1 else found.partial
                rest = pattern.count // max(1, prod(pattern.physical_shape[axis] for axis in axes))
                sizes[number] = max(sizes[number], rest * prod(pattern.shape[other] for other in tied or [dim]))
    return found
