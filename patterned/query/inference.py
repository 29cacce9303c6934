"""Exact inference in a plain factor graph: one contraction, and one backward pass through it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..contract import Equation, Plan, plan_einsum
from ..errors import LimitError, PatternedError
from ..limits import check_memory, memory_limit
from ..pattern import Indices, Pattern
from ..semiring import LogSemiring, Semiring, ViterbiSemiring

Table = NDArray[np.float64]

# Of each step's operands and result, about this many copies are alive during the backward pass.
_COPIES = 3


class TableModel(NamedTuple):
    """Variables with the given domain sizes, and a table of plain weights over each scope."""

    sizes: list[int]
    scopes: list[tuple[int, ...]]
    tables: list[Table]


class Inference:
    """A model given some evidence. Values that the evidence or the tables' zeros rule out are dropped first."""

    def __init__(self, model: TableModel, evidence: Mapping[int, int]) -> None:
        check_memory(32 * sum(model.sizes), f"a model with {sum(model.sizes):,} values of variables")
        self._sizes = model.sizes
        self._impossible = PatternedError(
            "the evidence has probability zero" if evidence else "every assignment of the model has weight zero"
        )
        self._values = [np.array([evidence[v]]) if v in evidence else np.arange(n) for v, n in enumerate(model.sizes)]
        loose = sorted(set(range(len(model.sizes))).difference(*model.scopes))
        scopes = [*model.scopes, *((variable,) for variable in loose), ()]
        tables = self._narrow(scopes, [*model.tables, *(np.ones(model.sizes[v]) for v in loose), np.ones(())])

        free = [[variable for variable in scope if len(self._values[variable]) > 1] for scope in scopes]
        with np.errstate(divide="ignore"):
            self._logs = _merged(free, [np.log(table).squeeze() for table in tables])

    def log_total(self) -> float:
        """The natural logarithm of the total weight."""
        return self._contract(LogSemiring(), differentiate=False)[0]

    def marginals(self) -> list[Table]:
        """Each variable's distribution."""
        return self._by_variable(self._contract(LogSemiring(), differentiate=True)[1])

    def best_assignment(self) -> list[int]:
        """A value for each variable, which together have the greatest weight."""
        marks = self._by_variable(self._contract(ViterbiSemiring(), differentiate=True)[1])
        return [int(mark.argmax()) for mark in marks]

    def _narrow(self, scopes: list[tuple[int, ...]], full: list[Table]) -> list[Table]:
        """The tables on the values that are left once every value has a non-zero entry in every table."""
        users = defaultdict(list)
        for factor, scope in enumerate(scopes):
            for variable in scope:
                users[variable].append(factor)
        tables, waiting = full.copy(), set(range(len(full)))
        while waiting:
            table, scope = full[factor := waiting.pop()], scopes[factor]
            for dim, variable in enumerate(scope):
                if len(self._values[variable]) < self._sizes[variable]:
                    table = table.take(self._values[variable], dim)
            tables[factor] = table
            if table.all():
                continue
            if not table.any():
                raise self._impossible
            for dim, variable in enumerate(scope):
                if not (possible := table.any(tuple(d for d in range(len(scope)) if d != dim))).all():
                    self._values[variable] = self._values[variable][possible]
                    waiting.update(users[variable])
                    break
        return tables

    def _contract(self, semiring: Semiring, differentiate: bool) -> tuple[float, dict[int, Table]]:
        """The total, and its gradient summed down to each free variable."""
        scopes, storage = tuple(self._logs), [torch.as_tensor(logs) for logs in self._logs.values()]
        try:
            plan, segments = _planned(scopes, storage, differentiate)
        except LimitError as error:
            raise LimitError(f"the model is too wide: {error}") from None

        homes: dict[int, int] = {}
        for factor in sorted(range(len(scopes)), key=lambda factor: -len(scopes[factor])) if differentiate else ():
            if not all(variable in homes for variable in scopes[factor]):
                homes.update(dict.fromkeys(scopes[factor], factor))
                storage[factor].requires_grad_()
        with torch.enable_grad():
            total = plan.run(storage, semiring, segments)
            if total.item() == semiring.zero:
                raise self._impossible
            if homes:
                total.backward()
        sums = {}
        for variable, factor in homes.items():
            others = tuple(dim for dim, other in enumerate(scopes[factor]) if other != variable)
            sums[variable] = np.asarray(storage[factor].grad).sum(others)
        return total.item(), sums

    def _by_variable(self, sums: Mapping[int, Table]) -> list[Table]:
        return [_spread(sums.get(v, np.ones(1)), self._values[v], size) for v, size in enumerate(self._sizes)]


def _planned(scopes: tuple[tuple[int, ...], ...], storage: list[torch.Tensor], differentiate: bool) -> tuple[Plan, int]:
    """A plan that fits in memory, and the number of segments in which to run it."""
    plan = plan_einsum(Equation(scopes, ()), tuple(Pattern.dense(x.shape) for x in storage))
    elements, segments = plan.peak, 1
    if differentiate:
        elements = sum(term.pattern.count for term in plan.terms)
        if 8 * _COPIES * elements > memory_limit():  # trade a second forward pass for memory
            segments = max(1, isqrt(_COPIES * elements // max(1, plan.peak)))
            elements = max(plan.peak, elements // segments + segments * plan.peak // _COPIES)
    widest = max(len(term.letters) for term in plan.terms)
    check_memory(8 * _COPIES * elements, f"a plan with a table over {widest} variables")
    return plan, segments


def _merged(scopes: list[list[int]], logs: list[Table]) -> dict[tuple[int, ...], Table]:
    """Add each table into one that has all its variables, which costs far less than a planned step."""
    merged: dict[tuple[int, ...], Table] = {}
    holders: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    for scope, table in sorted(zip(scopes, logs, strict=True), key=lambda pair: -len(set(pair[0]))):
        own = tuple(sorted(set(scope)))
        subscripts: list[Any] = [table, list(map(own.index, scope)), list(range(len(own)))]
        table = np.einsum(*subscripts)
        candidates = min((holders[variable] for variable in own), key=len, default=[])
        home = next((other for other in candidates if set(own).issubset(other)), own)
        if home not in merged:
            for variable in own:
                holders[variable].append(own)
        spread = table[tuple(slice(None) if variable in own else None for variable in home)]
        merged[home] = merged.get(home, 0) + spread
    return merged


def _spread(weights: Table, values: Indices, size: int) -> Table:
    result = np.zeros(size)
    result[values] = weights / weights.sum()
    return result
