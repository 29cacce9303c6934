"""The form in which every size is a number and every rule a plain product."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ..engine import Constant, Label
from ..pattern import Pattern

#: Variables of one product, by number.
Variables = tuple[int, ...]


class Product(NamedTuple):
    """The product of `factors`, summed over the variables that are not in `out`."""

    sizes: Sequence[int]
    factors: Sequence[tuple[Label, Variables]]
    out: Variables


class Result(NamedTuple):
    """A tensor to compute, and the label that has its value."""

    label: Label
    shape: tuple[int, ...]


class Network(NamedTuple):
    #: The nonterminals in strong components, dependencies first, and the products that add to each.
    components: Sequence[Sequence[str]]
    products: Mapping[Label, Sequence[Product]]
    #: The tensors that are given, among them the constants that the compiler made.
    patterns: Mapping[Label, Pattern]
    constants: Mapping[Label, Constant]
    #: The shape of each nonterminal.
    shapes: Mapping[str, tuple[int, ...]]
    outputs: Mapping[str, Result]
    way: str
    #: For each label that has dense axes, which they are. Axes of length 1 do not count.
    dense: Mapping[Label, Sequence[bool]] = MappingProxyType({})

    def __str__(self) -> str:
        lines = []
        for lhs, products in self.products.items():
            for _, factors, out in products:
                lines.append(f"{self._show(lhs, out)} += {' * '.join(self._show(*x) for x in factors) or 'one'}")
        for label, (pattern, times) in self.constants.items():
            lines.append(f"#{label} = {times} on {pattern.count} cells of {pattern.shape}")
        return "\n".join(lines)

    def check(self) -> None:
        """Assert that

        1. a product reads only given tensors, earlier components and its own;
        2. its variables have the sizes of their axes, once axes of length 1 are left out;
        3. a variable is dense wherever it stands, or nowhere.
        """
        shapes: dict[Label, tuple[int, ...]] = {label: pattern.shape for label, pattern in self.patterns.items()}
        for component in self.components:
            shapes |= {name: self.shapes[name] for name in component}
            for lhs in component:
                for sizes, factors, out in self.products[lhs]:
                    is_dense: dict[int, bool] = {}
                    for label, variables in (lhs, out), *factors:
                        long = [variable for variable in variables if sizes[variable] != 1]
                        assert [sizes[variable] for variable in long] == [n for n in shapes[label] if n != 1]
                        for variable, dense in zip(long, self.dense.get(label, [False] * len(long)), strict=True):
                            assert is_dense.setdefault(variable, dense) == dense
        assert all(label in shapes for label, _ in self.outputs.values())

    def _show(self, label: Label, variables: Variables) -> str:
        """Dense variables are in capitals."""
        dense = self.dense.get(label, [False] * len(variables))
        letters = ",".join(f"{'V' if kind else 'v'}{x}" for x, kind in zip(variables, dense, strict=True))
        return (label if isinstance(label, str) else f"#{label}") + (f"[{letters}]" if variables else "")


class Constants:
    """Collects a network's constants. Equal ones get one label."""

    def __init__(self, known: Mapping[Label, Constant]) -> None:
        self._labels = {constant: label for label, constant in known.items()}

    def label(self, pattern: Pattern, times: int = 1) -> Label:
        return self._labels.setdefault(Constant(pattern, times), len(self._labels))

    def added_to(self, network: Network) -> Network:
        constants = {label: constant for constant, label in self._labels.items()}
        patterns = {**network.patterns, **{label: constant.pattern for label, constant in constants.items()}}
        return network._replace(constants=constants, patterns=patterns)
