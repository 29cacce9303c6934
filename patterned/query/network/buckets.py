"""Weighted mini-bucket elimination (Liu and Ihler, 2011): an upper bound on a total, from tables of a bounded width."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import torch
from torch import Tensor

from ...contract import lined_up
from ...contract.elimination import induced_width, min_fill_order, sweep_order
from ...limits import check_memory
from ...semiring import LogSemiring

Scope = tuple[int, ...]
_LOG = LogSemiring()


def upper_bound(tables: Mapping[Scope, Tensor], width: int) -> Tensor:
    """That on the log of the total. A variable is summed out of groups of tables with at most `width` other variables.

    By Hölder's inequality, the sum of a product of k groups is at most the product of their k-norms.
    """
    sizes = {x: n for scope, table in tables.items() for x, n in zip(scope, table.shape, strict=True)}
    orders = min_fill_order(tables, (), sizes), sweep_order(tables, ())
    order = min(orders, key=lambda order: induced_width(tables, order))
    # From here on variables are numbered by their turns, so each table waits for the first of its own.
    turns, buckets = (
        {x: turn for turn, x in enumerate(order)},
        defaultdict[int | None, list[tuple[Scope, Tensor]]](list),
    )

    def add(scope: Sequence[int], table: Tensor) -> None:
        axes = sorted(range(len(scope)), key=scope.__getitem__)
        buckets[min(scope, default=None)].append((tuple(sorted(scope)), table.permute(axes)))

    for scope, table in tables.items():
        add([turns[x] for x in scope], table)
    for turn in range(len(order)):
        groups = [_product(group) for group in _groups(buckets.pop(turn), width)]
        for (scope, _), table in zip(groups, _matched([table for _, table in groups]), strict=True):
            add(scope[1:], _LOG.sum(table * len(groups), 0) / len(groups))
    return sum((table for _, table in buckets[None]), torch.zeros((), dtype=torch.float64))


def _groups(bucket: list[tuple[Scope, Tensor]], width: int) -> list[list[tuple[Scope, Tensor]]]:
    """The widest tables go first, each into the first group that has room, or that it would not widen."""
    groups: list[tuple[set[int], list[tuple[Scope, Tensor]]]] = []
    for scope, table in sorted(bucket, key=lambda pair: -len(pair[0])):
        fits = (group for group in groups if len(group[0].union(scope)) <= max(width + 1, len(group[0])))
        if (group := next(fits, None)) is None:
            groups.append(group := (set(), []))
        group[0].update(scope)
        group[1].append((scope, table))
    return [members for _, members in groups]


def _product(group: list[tuple[Scope, Tensor]]) -> tuple[Scope, Tensor]:
    sizes = {x: n for scope, table in group for x, n in zip(scope, table.shape, strict=True)}
    check_memory(32 * math.prod(sizes.values()), f"a mini-bucket of width {len(sizes) - 1}")
    whole = tuple(sorted(sizes))
    parts = (lined_up(table, scope, whole) for scope, table in reversed(group))
    return whole, reduce(torch.add, parts)


def _matched(tables: list[Tensor]) -> list[Tensor]:
    """The same product, with weight moved between the tables until they agree on the first variable's marginal."""
    if (count := len(tables)) == 1:
        return tables
    marginals = torch.stack([_LOG.sum(x.reshape(len(x), -1) * count, 1) for x in tables])
    is_zero = (marginals == -math.inf).any(0)
    marginals = marginals.masked_fill(is_zero, 0)
    shifts = ((marginals.mean(0) - marginals) / count).masked_fill(is_zero, -math.inf)
    return [x + shift.view(-1, *[1] * (x.dim() - 1)) for x, shift in zip(tables, shifts, strict=True)]
