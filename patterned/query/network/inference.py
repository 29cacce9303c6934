"""Inference in a plain factor graph, for one case of evidence.

The tables are first cut down by their values, which no plan may look at. What is left is one rule for `evaluate`,
and the marginals are one backward pass through it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise, repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...contract import Equation, lined_up, plan_einsum, run_within_budget
from ...engine import leaf
from ...errors import LimitError
from ...limits import MAX_SLICED_OPERATIONS, check_memory, format_bytes, memory_limit
from ...pattern import Indices, Pattern, place
from ...semiring import LogSemiring, Semiring, ViterbiSemiring
from ...tensor import PatternedTensor
from ...util import DisjointSets
from ...util.transforms import needs_gradient
from ..as_rules import product_by_rule
from .buckets import Scope, upper_bound

# Of the tables of a slice, about this many copies are alive at once.
_COPIES = 4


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
    #: With one, totals are the upper bounds of mini-buckets, and marginals are their gradients.
    width: int | None = None

    @staticmethod
    def of(model: TableModel, evidence: Mapping[int, int], width: int | None = None) -> Inference:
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
        return Inference(model.sizes, values, _merged(narrowed), width)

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

    def best(self, over: Sequence[int]) -> list[int] | None:
        """The best assignment of some variables, once the others are summed out, or None if all weigh zero.

        Each connected part of the others leaves one table, on the variables that border it.
        """
        asked, parts, members = set(over), DisjointSets(), defaultdict(list)
        parts.add(len(self.sizes))
        for scope in self.tables:
            for pair in pairwise(x for x in scope if x not in asked):
                parts.join(*pair)
        for scope in self.tables:
            members[next((parts.find(x) for x in scope if x not in asked), None)].append(scope)
        tables = [(scope, self.tables[scope]) for scope in members.pop(None, [])]
        for scopes in members.values():
            border = tuple(sorted(asked.intersection(chain(*scopes))))
            tables.append((border, _contracted({x: self.tables[x] for x in scopes}, border, LogSemiring())))
        values = [own if variable in asked else own[:1] for variable, own in enumerate(self.values)]
        total, marks = Inference(self.sizes, values, _merged(tables)).marginals(ViterbiSemiring())
        return None if total == -math.inf else [int(marks[variable].argmax()) for variable in over]

    def _evaluate(self, tables: Mapping[Scope, Tensor], semiring: Semiring) -> Tensor:
        return _contracted(tables, (), semiring) if self.width is None else upper_bound(tables, self.width)


def _contracted(tables: Mapping[Scope, Tensor], kept: Scope, semiring: Semiring) -> Tensor:
    """The product of some tables, with all other variables summed out. It goes in slices if it must."""
    equation, patterns = Equation(tuple(tables), kept), tuple(Pattern.dense(x.shape) for x in tables.values())
    factors = list(map(PatternedTensor.of, tables.values(), patterns, repeat(semiring.zero)))
    try:
        with suppress(LimitError):
            return product_by_rule(equation, factors, semiring).to_dense()
        plan = plan_einsum(equation, patterns)
        if plan.operations > MAX_SLICED_OPERATIONS:
            largest = max(term.pattern.count for term in plan.terms)
            raise LimitError(
                f"it takes {plan.operations:.1e} operations on tables of up to {format_bytes(8 * largest)}, "
                f"and the limit for slices that fit in memory is {MAX_SLICED_OPERATIONS:.1e}"
            )
        is_kept = any(map(needs_gradient, tables.values()))  # autograd then keeps all the steps of a slice
        share = plan.peak / sum(term.pattern.count for term in plan.terms) if is_kept else 1
        budget = memory_limit() / _COPIES * share
        return place(*run_within_budget(equation, patterns, list(tables.values()), semiring, budget), semiring.zero)
    except LimitError as error:
        raise LimitError(
            f"the model is too wide for an exact answer: {error}. Try approximation='bp', or for an upper bound, "
            "approximation='mini-bucket' with a width"
        ) from None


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
            merged[home] = merged[home] + lined_up(table, scope, home)
        else:
            merged[home] = table
            for variable in scope:
                holders[variable].append(scope)
    return merged
