"""Exact inference in a plain factor graph, for `patterned infer` and for the marginals of a `FactorGraph`.

The tables are first cut down by their values, which no plan may look at. What is left is one rule for `evaluate`,
and the marginals are one backward pass through it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract import Equation
from ..engine import leaf
from ..errors import LimitError
from ..limits import check_memory
from ..pattern import Indices, Pattern
from ..semiring import LogSemiring, Semiring
from ..tensor import PatternedTensor
from .as_rules import product_by_rule

Scope = tuple[int, ...]


class TableModel(NamedTuple):
    """Variables with the given domain sizes, and a table of float64 log-weights, below +∞, over each scope."""

    sizes: list[int]
    scopes: list[Scope]
    tables: list[Tensor]


class Inference(NamedTuple):
    """A model given some evidence."""

    sizes: Sequence[int]
    #: For each variable, the values that neither the evidence nor the tables' zeros rule out.
    values: Sequence[Indices]
    #: Tables over those values, on the variables that have several. No scope lies within another.
    tables: Mapping[Scope, Tensor]

    @staticmethod
    def of(model: TableModel, evidence: Mapping[int, int]) -> Inference:
        check_memory(32 * sum(model.sizes), f"a model with {sum(model.sizes):,} values of variables")
        values = _possible_values(model, evidence)
        if not all(map(len, values)):
            return Inference(model.sizes, values, {(): torch.tensor(-math.inf, dtype=torch.float64)})
        loose = sorted(set(range(len(values))).difference(*model.scopes))
        scopes = [*model.scopes, *((variable,) for variable in loose), ()]
        ones = [
            torch.zeros([model.sizes[x] for x in scope], dtype=torch.float64) for scope in scopes[len(model.scopes) :]
        ]
        narrowed = [
            _narrowed(scope, table, values) for scope, table in zip(scopes, [*model.tables, *ones], strict=True)
        ]
        return Inference(model.sizes, values, _merged(narrowed))

    def total(self, semiring: Semiring | None = None) -> Tensor:
        """The logarithm of the total weight, or in the Viterbi semiring of the greatest."""
        return self._evaluate(self.tables, semiring or LogSemiring())

    def marginals(self, semiring: Semiring | None = None) -> tuple[float, list[Tensor]]:
        """The `total`, and unless that is −∞, each variable's distribution. They are linked to the tables.

        In the Viterbi semiring, the distributions mark one best assignment.
        """
        linked = torch.is_grad_enabled() and any(table.requires_grad for table in self.tables.values())
        homes: dict[int, Scope] = {}
        for scope in self.tables:  # the widest come first, so few need a gradient
            if not all(variable in homes for variable in scope):
                homes.update(dict.fromkeys(scope, scope))
        wanted = {scope: self.tables[scope] for scope in homes.values()}
        with torch.inference_mode(False), torch.enable_grad():
            wanted = {scope: x if x.requires_grad else leaf(x) for scope, x in wanted.items()}
            constant = {scope: x.clone() if x.is_inference() else x for scope, x in self.tables.items()}
            total = self._evaluate(constant | wanted, semiring or LogSemiring())
            if total.item() == -math.inf:
                return -math.inf, []
            joint = torch.autograd.grad(total, list(wanted.values()), create_graph=linked) if wanted else ()
        joints, marginals = dict(zip(wanted, joint, strict=True)), []
        for variable, (size, values) in enumerate(zip(self.sizes, self.values, strict=True)):
            if variable in homes:
                others = [dim for dim, other in enumerate(homes[variable]) if other != variable]
                shares = joints[homes[variable]].sum(others) if others else joints[homes[variable]]
                shares = shares / shares.sum()
            else:
                shares = total.new_ones(1)
            if len(values) < size:
                shares = shares.new_zeros(size).index_put((torch.from_numpy(values),), shares)
            marginals.append(shares)
        return total.item(), marginals

    def _evaluate(self, tables: Mapping[Scope, Tensor], semiring: Semiring) -> Tensor:
        factors = [PatternedTensor.of(x, Pattern.dense(x.shape), semiring.zero) for x in tables.values()]
        try:
            total = product_by_rule(Equation(tuple(tables), ()), factors, semiring)
        except LimitError as error:
            raise LimitError(f"the model is too wide: {error}") from None
        return total.physical


def _possible_values(model: TableModel, evidence: Mapping[int, int]) -> list[Indices]:
    """The values that are left once each has a non-zero entry in every table: generalized arc consistency."""
    values = [np.array([evidence[v]]) if v in evidence else np.arange(size) for v, size in enumerate(model.sizes)]
    supports = {factor: table.numpy(force=True) > -np.inf for factor, table in enumerate(model.tables)}
    waiting, users = {factor for factor, support in supports.items() if not support.all()}, defaultdict(list)
    for factor in waiting:
        for variable in model.scopes[factor]:
            users[variable].append(factor)
    while waiting:
        support, scope = supports[factor := waiting.pop()], model.scopes[factor]
        for dim, variable in enumerate(scope):
            if len(values[variable]) < model.sizes[variable]:
                support = support.take(values[variable], dim)
        for dim, variable in enumerate(() if support.all() else scope):
            if not (possible := support.any(tuple(other for other in range(len(scope)) if other != dim))).all():
                values[variable] = values[variable][possible]
                waiting.update(users[variable])
                break
    return values


def _narrowed(scope: Scope, table: Tensor, values: Sequence[Indices]) -> tuple[Scope, Tensor]:
    """A table on the possible values, with one axis, in rising order, for each variable that has several."""
    for dim in reversed(range(len(scope))):
        own = values[scope[dim]]
        if len(own) == 1:
            table = table.select(dim, int(own[0]))
        elif len(own) < table.shape[dim]:
            table = table.index_select(dim, torch.from_numpy(own).to(table.device))
    free = [variable for variable in scope if len(values[variable]) > 1]
    ordered = sorted(set(free))
    if free != ordered:
        table = torch.einsum(table, list(map(ordered.index, free)), list(range(len(ordered))))
    return tuple(ordered), table


def _merged(tables: Sequence[tuple[Scope, Tensor]]) -> dict[Scope, Tensor]:
    """Add each table into one that has all its variables, which costs far less than a planned step."""
    merged: dict[Scope, Tensor] = {}
    holders: dict[int, list[Scope]] = defaultdict(list)
    for scope, table in sorted(tables, key=lambda pair: -len(pair[0])):
        candidates = min((holders[variable] for variable in scope), key=len, default=[])
        home = next((other for other in candidates if set(scope).issubset(other)), scope)
        if home in merged:
            merged[home] = merged[home] + table[tuple(slice(None) if x in scope else None for x in home)]
        else:
            merged[home] = table
            for variable in scope:
                holders[variable].append(scope)
    return merged
