"""The ways in which each cell of a nonterminal can be derived, read off the inside tensors from the top down.

A rule is taken apart into steps that multiply at most two tensors, and its partial products are kept.
The choices for one cell of a step are then a short list, however wide the rule is.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..contract import Estimate, Problem, pair_up, private_sums
from ..grammar import Edge, FGGDerivation, HRGRule
from ..pattern import Indices, SortedRows, match_rows
from ..rules import Reference, Rule, RuleSet
from ..tensor import PatternedTensor
from .distribution import Distribution
from .evaluation import evaluate

Nodes = tuple[int, ...]
Weights = NDArray[np.float64]


class Chart:
    """The log-weights of a terminal, of the nonterminal `name`, or of the partial product that `step` makes."""

    def __init__(self, tensor: PatternedTensor, name: str | None = None, step: Step | None = None) -> None:
        self.tensor, self.name, self.step = tensor, name, step
        self._plain = tensor.pattern.plain_dims
        self._listed = [dim for dim in range(len(tensor.pattern.axes)) if dim not in self._plain]
        self._sorted: dict[Nodes, SortedRows] = {}

    @cached_property
    def _rows(self) -> tuple[list[Indices], Weights]:
        """The positions on the dimensions that have structure, and a dense block for each."""
        pattern = self.tensor.pattern
        axes = pattern.uses(self._listed)
        blocks = self.tensor.physical.permute([*axes, *map(pattern.whole_axis, self._plain)])
        shape = [pattern.shape[dim] for dim in self._plain]
        return pattern.locate(self._listed, axes), blocks.reshape(-1, *shape).numpy(force=True)

    def cells(self, nodes: Nodes, known: Mapping[int, int]) -> tuple[dict[int, Indices], Weights]:
        """The nonzero cells that agree with the known nodes: a column for each other node, and the weights."""
        columns, blocks = self._rows
        bound = tuple([number for number, dim in enumerate(self._listed) if nodes[dim] in known])
        if bound not in self._sorted:
            self._sorted[bound] = SortedRows([columns[number] for number in bound], len(blocks))
        rows = self._sorted[bound].find([known[nodes[self._listed[number]]] for number in bound])

        weights = blocks[(slice(None), *[known.get(nodes[dim], slice(None)) for dim in self._plain])][rows]
        which, *within = found = (weights > -math.inf).nonzero()
        pairs = [
            (nodes[d], column[rows[which]])
            for d, column in zip(self._listed, columns, strict=True)
            if nodes[d] not in known
        ]
        pairs += zip([nodes[dim] for dim in self._plain if nodes[dim] not in known], within, strict=True)
        free = dict(pairs)
        if len(free) == len(pairs):
            return free, weights[found]
        diagonal = np.logical_and.reduce([column == free[node] for node, column in pairs])
        return {node: column[diagonal] for node, column in free.items()}, weights[found][diagonal]


class Step(NamedTuple):
    """A product of up to two charts, summed over the nodes not in `out`. Every operand has all of those."""

    operands: Sequence[tuple[Chart, Nodes]]
    out: Nodes
    #: For the last step of a rule: the rule, and the log of the number of values of its nodes on no edge.
    rule: HRGRule | None = None
    repeats: float = 0.0

    def terms(self, known: Mapping[int, int]) -> tuple[dict[int, Indices], Weights]:
        """The nonzero terms of one cell's sum: a column for each node that is summed over, and the weights."""
        if not self.operands:
            return {}, np.array([self.repeats])
        (first, nodes), *rest = self.operands
        columns, weights = first.cells(nodes, known)
        if rest and len(weights):
            second, nodes = rest[0]
            if len(weights) == 1:
                only = {node: int(column[0]) for node, column in columns.items()}
                weights = weights + second.cells(nodes, {**known, **only})[1]
            else:
                theirs, others = second.cells(nodes, known)
                left, right = match_rows(list(columns.values()), [theirs[node] for node in columns])
                columns, weights = {n: column[left] for n, column in columns.items()}, weights[left] + others[right]
        return columns, weights + self.repeats


#: One cell of a chart.
Item = tuple[Chart, tuple[int, ...]]


class Choice(NamedTuple):
    """One term of a cell's sum: a step, and the index of each of its nodes."""

    step: Step
    indices: dict[int, int]

    def needs(self) -> list[Item]:
        """The cells in the term that must be derived in their turn."""
        derived = [(chart, nodes) for chart, nodes in self.step.operands if chart.name is not None or chart.step]
        return [(chart, tuple([self.indices[node] for node in nodes])) for chart, nodes in derived]


class Choices:
    """All the nonzero terms of one cell, numbered as their log-`weights` are."""

    def __init__(self, steps: Sequence[Step], cell: tuple[int, ...]) -> None:
        self._groups: list[tuple[Step, dict[int, int], dict[int, Indices]]] = []
        weights = []
        for step in steps:
            known = dict(zip(step.out, cell, strict=True))
            if tuple([known[node] for node in step.out]) == cell:  # a repeated external has one value
                columns, found = step.terms(known)
                if len(found):
                    self._groups.append((step, known, columns))
                    weights.append(found)
        self._starts = [0, *accumulate(map(len, weights))]
        self.weights: Weights = np.concatenate(weights)

    def __getitem__(self, number: int) -> Choice:
        group = bisect_right(self._starts, number) - 1
        step, known, columns = self._groups[group]
        row = number - self._starts[group]
        return Choice(step, known | {node: int(column[row]) for node, column in columns.items()})


class Forest:
    """All the derivations of a distribution. A rule is taken apart when a derivation first comes to it."""

    def __init__(self, distribution: Distribution) -> None:
        self._fgg, self._semiring = distribution.fgg, distribution.semiring
        names = distribution.nonterminals
        self._charts = {name: Chart(x) for name, x in distribution.logs.items()}
        self._charts |= {name: Chart(x, name) for name, x in zip(names, distribution.inside(names), strict=True)}
        self.start = self._charts[distribution.start]
        self._last_steps: dict[str, list[Step]] = {}

    def choices(self, item: Item) -> Choices:
        chart, cell = item
        if chart.step is not None:
            return Choices([chart.step], cell)
        assert chart.name is not None
        if chart.name not in self._last_steps:
            self._last_steps[chart.name] = list(filter(None, map(self._take_apart, self._fgg.rules(chart.name))))
        return Choices(self._last_steps[chart.name], cell)

    def apply_rule(
        self, item: Item, choose: Callable[[Item], Choice], any_index: Callable[[int], int]
    ) -> tuple[FGGDerivation, list[tuple[Edge, Item]]]:
        """One use of a rule for a nonterminal's cell, as yet without children, and the cells that they must derive.

        `choose` picks a term of a cell, and `any_index` an index below a size, for a node on no edge.
        """
        pending, indices = [choose(item)], dict[int, int]()
        rule = pending[0].step.rule
        assert rule is not None
        while pending:
            choice = pending.pop()
            indices |= choice.indices
            pending += [choose(need) for need in choice.needs() if need[0].step]
        asst = {
            node: indices[number] if number in indices else any_index(self._fgg.domains[node.label.name].size())
            for number, node in enumerate(rule.rhs.nodes())
        }
        holes = [
            (edge, (self._charts[edge.label.name], tuple([asst[node] for node in edge.nodes])))
            for edge in rule.rhs.edges()
            if edge.label.is_nonterminal
        ]
        return FGGDerivation(self._fgg, rule, asst, {}), holes

    def _take_apart(self, rule: HRGRule) -> Step | None:
        """The last step of a rule, or None if the rule is zero everywhere."""
        skeleton, sizes = rule.rhs.skeleton(), self._fgg.shape(rule.rhs.nodes())
        operands = [(self._charts[name], nodes) for name, nodes in skeleton.edges]
        if 0 in sizes or not all(chart.tensor.pattern.count for chart, _ in operands):
            return None
        attached = set(skeleton.externals).union(*(nodes for _, nodes in operands))
        loose = [size for node, size in enumerate(sizes) if node not in attached]

        if len(operands) > 1:
            sums = private_sums([nodes for _, nodes in operands], skeleton.externals)
            reduced = self._partial_products(operands, [((number,), kept) for number, kept in sums.items()], sizes)
            for number, partial in zip(sums, reduced, strict=True):
                operands[number] = partial
        if len(operands) > 2:
            estimates = [Estimate(frozenset(nodes), chart.tensor.pattern.density) for chart, nodes in operands]
            *inner, last = pair_up(Problem(estimates, frozenset(skeleton.externals), sizes))
            operands += self._partial_products(
                operands, [((x.left, x.right), tuple(sorted(x.kept))) for x in inner], sizes
            )
            operands = [operands[last.left], operands[last.right]]
        if not all(chart.tensor.pattern.count for chart, _ in operands):
            return None
        repeats = 0.0 if self._semiring.selective else sum(map(math.log, loose))
        return Step(_fewest_first(operands, skeleton.externals, sizes), skeleton.externals, rule, repeats)

    def _partial_products(
        self, operands: Sequence[tuple[Chart, Nodes]], products: Sequence[tuple[Nodes, Nodes]], sizes: Nodes
    ) -> list[tuple[Chart, Nodes]]:
        """A chart for each product, which is its operands by number and the nodes that it keeps.

        A product takes the next free number, so later ones can use it.
        """
        if not products:
            return []
        scopes, rules = [nodes for _, nodes in operands] + [kept for _, kept in products], []
        for out, (factors, _) in enumerate(products, len(operands)):
            own = list(dict.fromkeys(node for factor in factors for node in scopes[factor]))
            lhs, *rhs = (Reference(str(x), tuple(map(own.index, scopes[x]))) for x in (out, *factors))
            rules.append(Rule(lhs, tuple(rhs), tuple(str(sizes[node]) for node in own)))
        shapes = {str(number): tuple(str(sizes[node]) for node in scope) for number, scope in enumerate(scopes)}
        weights = {str(number): chart.tensor for number, (chart, _) in enumerate(operands)}
        targets = [rule.lhs.name for rule in rules]
        rule_set = RuleSet(targets[-1], tuple(rules), shapes, frozenset(weights))
        named_sizes = {str(size): size for size in sizes}
        tensors = evaluate(rule_set, weights, named_sizes, targets=targets, semiring=self._semiring, way="dense")
        found = list(operands)
        for (factors, kept), tensor in zip(products, tensors, strict=True):
            found.append(
                (Chart(tensor, step=Step(_fewest_first([found[x] for x in factors], kept, sizes), kept)), kept)
            )
        return found[len(operands) :]


def _fewest_first(operands: Sequence[tuple[Chart, Nodes]], known: Nodes, sizes: Nodes) -> list[tuple[Chart, Nodes]]:
    """The operands by how many of their cells are likely to agree with given values of the known nodes."""
    return sorted(operands, key=lambda x: x[0].tensor.pattern.count / math.prod(sizes[n] for n in x[1] if n in known))
