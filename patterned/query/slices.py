"""A batch that is refused as a whole, solved a slice at a time. Loops and einsums slice their own work before that."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ..contract import without_keeping
from ..errors import LimitError
from ..grammar import Bound
from ..pattern import concatenate, narrow
from ..rules import Affine, RuleSet, as_affine, entries_in, quotients_in, sizes_in, variables_in
from ..tensor import PatternedTensor
from .evaluation import Evaluation


def total_of(bound: Bound, prepare: Callable[[Bound], Evaluation]) -> PatternedTensor:
    """The start symbol's tensor."""
    try:
        return prepare(bound).run()[0]
    except LimitError as refusal:
        return in_slices(bound, prepare, refusal)


def in_slices(bound: Bound, prepare: Callable[[Bound], Evaluation], refusal: LimitError) -> PatternedTensor:
    """Slices are halved until they fit. One example goes first, so that a hopeless batch is refused soon."""
    shape = bound.rules.shapes[bound.rules.start]
    size = next((x for x in shape if bound.sizes[x] > 1 and _counts_examples(x, bound.rules)), None)
    if size is None:
        raise refusal
    storage, count = [x.physical for x in bound.weights.values()], bound.sizes[size]
    parts, done, step = list[PatternedTensor](), 0, 1
    while done < count:
        own = _slice(bound, size, range(done, min(count, done + step)))
        try:
            parts.append(without_keeping(partial(_total, own, prepare), storage))
            done, step = done + step, step if done else count // 2
        except LimitError:
            if (step := own.sizes[size] // 2) == 0:
                raise refusal from None
    pieces = [(x.physical, x.pattern) for x in parts]
    return PatternedTensor.of(*concatenate(pieces, [shape.index(size)]), parts[0].default)


def _total(bound: Bound, prepare: Callable[[Bound], Evaluation]) -> PatternedTensor:
    return prepare(bound).run()[0]


def _counts_examples(size: str, rules: RuleSet) -> bool:
    """Whether each rule has at most one variable of that size, which it keeps, and which stands alone on its axes."""
    if size in rules.formulas or size in sizes_in(list(rules.formulas.values())):
        return False
    for rule in (part for whole in rules.rules for part in whole.parts):
        own = [Affine.of(number) for number, x in enumerate(rule.variables) if x == size]
        references = rule.lhs, *rule.reads, *entries_in(rule.indices)
        on_axes = [pair for name, indices in references for pair in zip(indices, rules.shapes[name], strict=True)]
        others = [*(as_affine(x) for x, axis in on_axes if axis != size), *(x.difference for x in rule.conditions)]
        others += [x.dividend for x in quotients_in(rule.indices)] + [x for own in rule.braces for x in own.numbers]
        if rules.shapes[rule.lhs.name].count(size) != len(own) or len(own) > 1:
            return False
        if any(as_affine(index) not in own for index, axis in on_axes if axis == size):
            return False
        if not {size, *variables_in(own)}.isdisjoint(atom for x in others for atom, _ in x.terms):
            return False
    return True


def _slice(bound: Bound, size: str, examples: range) -> Bound:
    def picks(name: str) -> dict[int, range]:
        return {dim: examples for dim, x in enumerate(bound.rules.shapes.get(name, ())) if x == size}

    weights, tables = dict(bound.weights), dict(bound.tables)
    for name, x in bound.weights.items():
        weights[name] = PatternedTensor.of(*narrow(x.physical, x.pattern, picks(name)), x.default) if picks(name) else x
    for name in tables:
        for dim in picks(name):
            tables[name] = np.ascontiguousarray(tables[name].take(examples, dim))
    return Bound(bound.rules, weights, {**bound.sizes, size: len(examples)}, tables)
