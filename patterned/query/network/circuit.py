"""Variable elimination with its non-zero terms listed. One such plan serves any evidence."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ... import thresholds
from ...contract import Estimate, Problem, pair_up
from ...errors import LimitError
from ...kernels.cases import Terms
from ...limits import fits_in_memory
from ...pattern import Indices, match_rows, unique_rows
from .tables import Structure

# What a term takes while it is being listed.
_TERM_BYTES = 100


class Table(NamedTuple):
    """The cells that can be non-zero: each variable's state in them, and their slots."""

    states: dict[int, Indices]
    slots: Indices


class Circuit(NamedTuple):
    terms: Terms
    #: Where each step's terms end. A step reads only earlier ones, and its sums are consecutive.
    steps: list[int]
    slots: int
    #: The place of each weight in the network's vector.
    weights: Indices

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in (*self.terms, self.weights))


class _Lister:
    def __init__(self, slots: int, most_terms: int) -> None:
        self.slots, self.most_terms = slots, most_terms
        self.count, self.steps = 0, list[tuple[Indices, Indices, Indices]]()

    def multiply(self, a: Table, b: Table, kept: Collection[int]) -> Table:
        """A join on the shared variables, whose other ones are summed over unless they are `kept`."""
        shared = [x for x in a.states if x in b.states]
        ours, theirs = ([np.zeros_like(own.slots), *(own.states[x] for x in shared)] for own in (a, b))
        left, right = match_rows(ours, theirs, admit=self._admit)
        columns = [a.states[x][left] if x in a.states else b.states[x][right] for x in kept]
        (cells, *columns), sums = unique_rows([np.zeros(len(left), np.int64), *columns])
        self.steps.append((self.slots + sums, a.slots[left], b.slots[right]))
        self.slots += len(cells)
        return Table(dict(zip(kept, columns, strict=True)), np.arange(self.slots - len(cells), self.slots))

    def _admit(self, terms: int) -> None:
        self.count += terms
        if self.count > self.most_terms or not fits_in_memory(_TERM_BYTES * self.count):
            raise LimitError("the circuit has too many terms")


def list_circuit(structure: Structure, support: np.ndarray) -> Circuit | None:
    """For the weights that are not zero. It is None if there would be too many terms, or none."""
    weights = np.flatnonzero(support)
    first_states = 1 + len(weights) + np.array(structure.first_states)
    most_terms = min(thresholds.CIRCUIT_TERMS, thresholds.CIRCUIT_TERMS_PER_EDGE * (1 + len(structure.edges)))
    lister, slots, one = _Lister(int(first_states[-1]), most_terms), support.cumsum(), Table({}, np.zeros(1, np.int64))
    tables = [_table(structure, name, scope, support, slots) for name, scope in structure.skeleton.edges]
    homes = {x: n for n in sorted(range(len(tables)), key=lambda n: -len(tables[n].slots)) for x in tables[n].states}
    try:
        for variable, size in enumerate(structure.sizes):  # its flags multiply the smallest table that it is in
            flags = Table({variable: np.arange(size)}, first_states[variable] + np.arange(size))
            if (home := homes.get(variable)) is None:
                tables.append(flags)
            else:
                tables[home] = lister.multiply(tables[home], flags, list(tables[home].states))
        operands = [Estimate(frozenset(x.states)) for x in tables]  # their zeros are too far from independent to guess
        for left, right, kept in pair_up(Problem(operands, frozenset(), structure.sizes, runs=thresholds.CIRCUIT_RUNS)):
            tables.append(lister.multiply(tables[left], tables[right], sorted(kept)))
            tables[left] = tables[right] = one
        if not len(lister.multiply(tables[-1] if tables else one, one, ()).slots):
            return None
    except LimitError:
        return None
    return _pruned(lister, first_states, weights)


def _table(structure: Structure, name: str, scope: tuple[int, ...], support: np.ndarray, slots: Indices) -> Table:
    origin, shape = structure.origins[name], structure.shapes[name]
    own = support[origin : origin + math.prod(shape)]
    cells, places = np.argwhere(own.reshape(shape)), origin + np.flatnonzero(own)
    agrees = (cells == cells[:, [scope.index(x) for x in scope]]).all(1)  # a variable may be on several axes
    return Table({x: cells[agrees, axis] for axis, x in enumerate(scope)}, slots[places[agrees]])


def _pruned(lister: _Lister, first_states: Indices, weights: Indices) -> Circuit:
    """Without the sums that only later zeros would multiply."""
    is_read, steps = np.zeros(lister.slots, bool), []
    is_read[: first_states[-1]] = is_read[-1] = True
    for sums, lefts, rights in reversed(lister.steps):
        steps.append([x[is_read[sums]] for x in (sums, lefts, rights)])
        is_read[steps[-1][1]] = is_read[steps[-1][2]] = True
    numbers = (is_read.cumsum() - 1).astype(np.int32)
    sums, lefts, rights = (numbers[np.concatenate(column)] for column in zip(*reversed(steps), strict=True))
    ends = np.cumsum([len(step[0]) for step in reversed(steps)]).tolist()
    return Circuit(Terms(sums, lefts, rights, first_states), ends, int(numbers[-1]) + 1, weights)
