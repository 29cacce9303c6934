"""Single derivations: the best one, and exact samples."""

from __future__ import annotations

import heapq
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np
import torch

from ..errors import LimitError, PatternedError, brief
from ..grammar import FGG, FactorGraph, FGGDerivation
from ..limits import check_memory
from ..semiring import Semiring, ViterbiSemiring
from ..solve import Options
from .distribution import Distribution
from .forest import Choice, Choices, Forest, Item, Weights

#: The Python objects of a derivation with one rule, which is the least that a sample takes.
_DERIVATION_BYTES = 400


@torch.no_grad()
def viterbi(
    fgg: FGG | FactorGraph,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
    tol: float = 1e-6,
    kmax: int = 1000,
    way: str | None = None,
) -> Any:
    """The `FGGDerivation` of greatest weight for the cell `start_asst` of the start symbol.

    The weights are logarithms, unless `semiring` says otherwise. Without a `start_asst`, the result is
    nested lists with one derivation for each cell, or with `batch=False` the best of them all. The search
    is exact, so `tol` and `kmax` have no effect.
    """
    distribution = Distribution(
        fgg, start_asst, batch, semiring or ViterbiSemiring(), way, best=True, options=Options(tol=tol, kmax=kmax)
    )
    forest = Forest(distribution)
    search = _BestSearch(forest)
    return _for_each_start(distribution, forest, lambda item, weights: search.derivation(item(weights.argmax())))


@torch.no_grad()
def sample(
    fgg: FGG | FactorGraph,
    n: int | None = None,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
    seed: int | None = None,
    max_size: int = 10**6,
    way: str | None = None,
) -> Any:
    """An `FGGDerivation` drawn with probability proportional to its weight, or a list of `n` independent ones.

    The weights are real, unless `semiring` says otherwise. Without a `start_asst`, the result is nested
    lists with such an entry for each cell of the start symbol; with `batch=False` the cell is drawn too.
    Without a `seed`, torch's generator gives one. A sample that passes `max_size` rules is a `LimitError`.
    """
    for name, value in ("n", n), ("seed", seed), ("max_size", max_size):
        if not (isinstance(value, Integral) and int(value) >= 0) and (value is not None or name == "max_size"):
            raise PatternedError(f"{name} must be an integer of at least 0, not {brief(value)}")
    distribution = Distribution(fgg, start_asst, batch, semiring, way)
    forest = Forest(distribution)
    sampler = _Sampler(forest, int(torch.randint(2**62, ()) if seed is None else seed), max_size)

    def draw(item: Callable[[int], Item], weights: Weights) -> Any:
        sums = _running_sums(weights)
        found = [sampler.derivation(item(sampler.pick(sums))) for _ in range(1 if n is None else n)]
        return found[0] if n is None else found

    return _for_each_start(distribution, forest, draw, 1 if n is None else int(n))


def _for_each_start(
    distribution: Distribution, forest: Forest, answer: Callable[[Callable[[Any], Item], Weights], Any], each: int = 1
) -> Any:
    """Answer each question that was asked, with `each` derivations.

    `answer` gets the start cells it may choose from, and their weights.
    """
    start, shape = forest.start, distribution.shape
    count = each * distribution.totals(start.tensor).numel()
    check_memory(count * _DERIVATION_BYTES, f"a list of {count:,} derivations")

    def from_cell(cell: tuple[int, ...]) -> Any:
        if len(cell) < len(shape):
            return [from_cell((*cell, index)) for index in range(shape[len(cell)])]
        return answer(lambda _: (start, cell), np.zeros(1))

    if distribution.start_asst is not None or distribution.batch:
        return from_cell(distribution.start_asst or ())
    columns, weights = start.cells(tuple(range(len(shape))), {})
    return answer(lambda row: (start, tuple([int(columns[dim][row]) for dim in range(len(shape))])), weights)


class _BestSearch:
    """Finds a best term for each cell such that no cell needs itself.

    Taking every cell's best term fails where a cycle ties with the way out of it, or beats it by a
    rounding error. So terms are admitted in order of how far they fall short of their cell's best, and a
    cell is settled by the first term whose own cells are all settled. Without cycles, only the best are tried.
    """

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._settled: dict[Item, Choice] = {}
        self._built: dict[Item, FGGDerivation] = {}

    def derivation(self, root: Item) -> FGGDerivation:
        """The best derivation of a cell. Equal parts of it are one object."""
        self._settle(root)
        derivation, holes = self._forest.apply_rule(root, self._settled.__getitem__, lambda size: 0)
        pending = [(derivation, holes)]
        while pending:
            parent, holes = pending.pop()
            for edge, item in holes:
                if item not in self._built:
                    pending.append(self._forest.apply_rule(item, self._settled.__getitem__, lambda size: 0))
                    self._built[item] = pending[-1][0]
                parent.children[edge] = self._built[item]
        return derivation

    def _settle(self, root: Item) -> None:
        settled, arrivals = self._settled, count()
        ranked: dict[Item, tuple[Choices, Any]] = {}
        waiting: dict[Item, list[tuple[Item, Choice]]] = defaultdict(list)
        agenda: list[tuple[float, int, int, Item]] = [(0.0, 0, next(arrivals), root)]
        while root not in settled:
            _, rank, _, item = heapq.heappop(agenda)
            if item in settled or (rank == 0 and item in ranked):
                continue
            if rank == 0:
                choices = self._forest.choices(item)
                ranked[item] = choices, (-choices.weights).argsort(kind="stable")
            choices, order = ranked[item]
            if rank + 1 < len(order):
                shortfall = float(choices.weights[order[0]] - choices.weights[order[rank + 1]])
                heapq.heappush(agenda, (shortfall, rank + 1, next(arrivals), item))
            choice = choices[int(order[rank])]
            for need in choice.needs():
                if need not in settled:
                    waiting[need].append((item, choice))
                    heapq.heappush(agenda, (0.0, 0, next(arrivals), need))
            ready = [(item, choice)]
            while ready:
                item, choice = ready.pop()
                if item not in settled and all(need in settled for need in choice.needs()):
                    settled[item] = choice
                    ready += waiting.pop(item, ())


class _Sampler:
    """Draws each term with its share of its cell's inside weight."""

    def __init__(self, forest: Forest, seed: int, max_size: int) -> None:
        self._forest, self._random, self._max_size = forest, random.Random(seed), max_size

        @cache
        def table(item: Item) -> tuple[Choices, Weights]:
            choices = forest.choices(item)
            return choices, _running_sums(choices.weights)

        self._table = table

    def pick(self, sums: Weights) -> int:
        return int(sums.searchsorted(self._random.random(), "right")) if len(sums) > 1 else 0

    def derivation(self, root: Item) -> FGGDerivation:
        pending = [self._forest.apply_rule(root, self._choose, self._random.randrange)]
        derivation, size = pending[0][0], 1
        while pending:
            parent, holes = pending.pop()
            if (size := size + len(holes)) > self._max_size:
                raise LimitError(
                    f"a sample of {brief(root[0].name)} passed {self._max_size:,} rules; raise max_size, but note "
                    "that the expected size of a critical grammar's derivations is infinite"
                )
            for edge, item in holes:
                pending.append(self._forest.apply_rule(item, self._choose, self._random.randrange))
                parent.children[edge] = pending[-1][0]
        return derivation

    def _choose(self, item: Item) -> Choice:
        choices, sums = self._table(item)
        return choices[self.pick(sums)]


def _running_sums(log_weights: Weights) -> Weights:
    """The cumulative probabilities. The last is exactly 1."""
    sums = np.exp(log_weights - log_weights.max()).cumsum()
    return sums / sums[-1]
