"""Searches as the instructions that `kernels.terms` runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..kernels import terms
from ..pattern import Indices
from ..rules import Affine, Condition, Lookup, Quotient, as_affine, coefficient
from .search import Level, Listed, Search, Shapes, Stored, plan_search, stored_shape
from .split import Piece

_TESTS = {">=": terms.AT_LEAST_ZERO, "==": terms.IS_ZERO, "!=": terms.IS_NOT_ZERO}
# About what the Python objects of a search take for each instruction.
_INSTRUCTION_BYTES = 600

#: A number that only a call knows: a size by name, or ("origin" | "stride" | "index" | "rows", …). None stands for 1.
Scale: TypeAlias = "str | tuple[Any, ...] | None"
#: For each register, the terms of its coefficient. Each is an integer times two scales.
_Form = dict[int, list[tuple[int, Scale, Scale]]]


class Assembly(NamedTuple):
    script: terms.Script
    #: The piece and the search of each number.
    pieces: Sequence[Piece]
    searches: Sequence[Search]
    registers: int
    scales: Sequence[Scale]
    #: The terms of all coefficients, as three rows, and where those of each coefficient start.
    products: Indices
    product_starts: Indices

    @property
    def nbytes(self) -> int:
        return _INSTRUCTION_BYTES * len(self.script.kinds)

    def coefficients(self, scales: Sequence[int]) -> Indices:
        (times, first, second), values = self.products, np.array(scales, np.int64)
        return np.add.reduceat(times * values[first] * values[second], self.product_starts)


def assemble(pieces: Mapping[str, Sequence[Piece]], tensors: Sequence[str], shapes: Shapes, listed: Listed) -> Assembly:
    """The searches of some tensors' pieces. Those tensors are the first of `tensors`."""
    every = [piece for own in pieces.values() for piece in own]
    searches, writer = [plan_search(piece.rule, shapes, listed) for piece in every], _Writer()
    starts = [0, *map(writer.write, searches)]
    numbers = {name: number for number, name in enumerate(tensors)}
    scales = list(dict.fromkeys(x for own in writer.coefficients for _, *pair in own for x in pair))
    places = {scale: place for place, scale in enumerate(scales)}
    products = [(times, places[a], places[b]) for own in writer.coefficients for times, a, b in own]
    columns = [
        _starts(list(map(len, pieces.values()))),
        _starts([len(stored_shape(name, shapes, listed)) for name in pieces]),
        starts,
        [1 + len(search.cell) for search in searches],
        [len(search.levels) - 1 for search in searches],
        _starts([len(search.factors) for search in searches]),
        [numbers[factor.name] for search in searches for factor in search.factors],
        writer.kinds,
        writer.targets,
        _starts(writer.form_counts),
        writer.outer,
        _starts(writer.summand_counts),
        writer.slopes,
        writer.registers,
    ]
    script = terms.Script(*(np.array(x, np.int64) for x in columns))
    product_starts = _starts(list(map(len, writer.coefficients)))
    return Assembly(script, every, searches, writer.most_registers, scales, np.array(products).T, product_starts[:-1])


def _starts(counts: Sequence[int]) -> Indices:
    return np.cumsum([0, *counts])


class _Writer:
    """The columns of a script. A search's registers are 1, its cell, its loops, its factors' cells and its look-ups."""

    def __init__(self) -> None:
        self.kinds, self.targets, self.form_counts, self.outer = (list[int]() for _ in range(4))
        self.summand_counts, self.slopes, self.registers = (list[int]() for _ in range(3))
        self.coefficients: list[list[tuple[int, Scale, Scale]]] = []
        self.most_registers, self._loop = 0, -1
        self._register: dict[object, int] = {}

    def write(self, search: Search) -> int:
        """Returns where the next search will start."""
        loops = [level.variable for level in search.levels if level.variable is not None]
        cells = [(number,) for number in range(len(search.factors))]
        self._register, self._loop = {x: n for n, x in enumerate([*search.cell, *loops, *cells], 1)}, -1
        last = search.levels[-1]
        along = None if last.keys or last.checks else last.variable
        for level in search.levels:
            if level.variable is not None:
                self._open(level.variable, level, is_run=level.variable == along)
            for check in level.checks:
                self._check(check)
            for number in level.factors:
                self._emit(terms.ASSIGN, [self._address(search.factors[number])], self._register[number,])
                if level is not last:
                    self._emit(terms.HAS_WEIGHT, [{self._register[number,]: [(1, None, None)]}])
        steps: list[_Form] = [{0: [(int(variable == along), None, None)]} for variable in loops]
        moved = -1 if along is None else self._register[along]
        steps += [{0: self._address(factor).get(moved, [(0, None, None)])} for factor in search.factors]
        self._emit(terms.TERMS, steps)
        self.most_registers = max(self.most_registers, 1 + len(self._register))
        return len(self.kinds)

    def _open(self, variable: int, level: Level, is_run: bool) -> None:
        register = self._register[variable]
        if level.keys:
            where: list[_Form] = [{0: [(1, (kind, *level.keys), None)]} for kind in ("index", "rows")]
            self._emit(terms.ROWS, [*where, *map(self._form, level.keys.values())], register)
        else:
            forms = [{key: x for key, x in self._form(bound).items() if key != register} for bound in level.bounds]
            self._emit(terms.RUN if is_run else terms.RANGE, forms, register)
            self.slopes[-len(forms) :] = [coefficient(bound, variable) for bound in level.bounds]
        self._loop = self._loop if is_run else len(self.kinds) - 1

    def _check(self, check: Lookup | Condition) -> None:
        if isinstance(check, Condition):
            self._emit(_TESTS[check.relation], [self._form(check.difference)])
            return
        self._register[check] = register = 1 + len(self._register)
        if isinstance(check, Quotient):
            self._emit(terms.DIVIDE, [self._form(check.dividend)], register)
            self.slopes[-1] = check.divisor
        else:
            self._emit(
                terms.LOOK_UP, [self._address(Stored(check.table, tuple(map(as_affine, check.indices))))], register
            )

    def _address(self, cell: Stored) -> _Form:
        form: _Form = {0: [(1, ("origin", cell.name), None)]}
        for axis, index in enumerate(cell.indices):
            for register, own in self._form(index, ("stride", cell.name, axis)).items():
                form.setdefault(register, []).extend(own)
        return form

    def _form(self, expression: Affine, scale: Scale = None) -> _Form:
        form: _Form = {0: [(expression.offset, scale, None)]}
        for atom, times in expression.terms:
            register, size = (0, atom) if isinstance(atom, str) else (self._register[atom], None)
            form.setdefault(register, []).append((times, scale, size))
        return form

    def _emit(self, kind: int, forms: Sequence[_Form], target: int = 0) -> None:
        self.kinds.append(kind)
        self.targets.append(target)
        self.form_counts.append(len(forms))
        self.outer.append(self._loop)
        for form in forms:
            self.summand_counts.append(len(form))
            self.slopes.append(0)
            self.registers += form
            self.coefficients += form.values()
