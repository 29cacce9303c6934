"""Averages over all derivations. Each is a derivative of the log of the total weight, by the log-weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import tolerances
from ..errors import PatternedError, brief
from ..limits import check_memory
from ..pattern import Pattern, transfer
from ..tensor import PatternedTensor
from ..util import CACHE
from ..util.transforms import all_examples
from .masks import largest, magnitude
from .model import Inside, Model
from .probes import Probed, probe_nonterminals, probe_variables


def factor_counts(model: Model) -> dict[str, PatternedTensor]:
    """The expected uses of the cells of each factor that the start symbol needs, added up over the examples."""
    return _counts(model, model.inside(), model.logs)


def nonterminal_counts(model: Model, names: Sequence[str]) -> dict[str, PatternedTensor]:
    probed = CACHE.get(("probed", *names), probe_nonterminals, model.rules, names, owner=model.rules)
    return _probe_counts(model, probed, _supports(model, names))


def variable_counts(model: Model, number: int) -> dict[int, PatternedTensor]:
    """For each variable that is summed in one rule, those of its values together with the left side's cell."""
    rules = model.rules
    probed, rule = CACHE.get(("probed", number), probe_variables, rules, number, owner=rules), rules.rules[number]
    (support,) = _supports(model, [rule.lhs.name]).values()
    patterns = {x: support.beside(Pattern.dense((model.sizes[rule.variables[x]],))) for x in probed.probes}
    return _probe_counts(model, probed, patterns)


def mean_surprise(model: Model, other: Model, is_relative: bool) -> Tensor:
    """For each example, the mean of −log q, or of log p − log q, where `model` is p and `other` is q.

    It is 0 for an example that p makes impossible. It can be a small difference of a total and a sum of counts times
    scores, so those counts need float64 whatever the weights are.
    """
    model, other = model.widened(), other.widened()
    theirs = _on_patterns_of(model, other)
    totals = _finite_totals(model, model.inside())
    their_totals = totals if other is model else _finite_totals(other, other.inside())
    scores, rest = _without_masks(other, theirs, their_totals, model)
    if is_relative:
        own, own_rest = _without_masks(model, {name: x.physical for name, x in model.logs.items()}, totals, model)
        scores, rest = {name: x - own[name] for name, x in scores.items()}, rest - own_rest
    found = _entropies(model, scores) if other is model and not is_relative else None
    found = rest - _means(model, scores) if found is None else found + (rest - _finite(totals)).detach()
    if other is not model and other.masks is not None:
        found = found + other.masks.size * _spared_masks(model, other)
    # A share is off by a last place of the total, and a mean by as much of the scores, unless one derivation has all.
    place, size = tolerances.EPSILON * _finite(totals).abs(), found.detach().abs()
    errors = place * _finite(rest).abs() / size.clamp(min=1)
    model.refuse_coarse(torch.where(size * tolerances.USELESS_QUERY <= place, place, errors))
    # Only infinite counts give NaN, and then derivations make infinitely many choices on average.
    endless = ~found.isfinite()
    if other is not model:
        banned = {name: (x == -math.inf) & (model.logs[name].physical > -math.inf) for name, x in theirs.items()}
        if banned := {name: x.double() for name, x in banned.items() if all_examples(x).any()}:
            endless = endless | (_means(model, banned).detach() > 0)
    found = found.masked_fill(endless, math.inf).masked_fill(totals == -math.inf, 0)
    return model.result(found - found.detach().clamp(max=0))  # rounding can take it below 0, but has no slope


def _without_masks(
    model: Model, logs: Mapping[str, Tensor], totals: Tensor, like: Model
) -> tuple[dict[str, Tensor], Tensor]:
    """A model's finite `logs`, which lie on the patterns of `like`, and its totals, both less their forced masks."""
    scores = {name: _finite(x) for name, x in logs.items()}
    if model.masks is None:
        return scores, _finite(totals)
    gap, multiples = model.masks.gap, _multiples_on(model, like)
    return {name: x - gap * multiples[name] for name, x in scores.items()}, _finite(totals) - gap * model.masks.forced


def _spared_masks(model: Model, other: Model) -> Tensor:
    """By how much the other's forced masks exceed those of its masks that the model's derivations meet, on average."""
    assert other.masks is not None
    own, forced = model.multiples(), 0 if model.masks is None else model.masks.forced
    changes = {name: x - own.get(name, 0) for name, x in _multiples_on(other, model).items()}
    spared = other.masks.forced - forced - _means(model, {name: x for name, x in changes.items() if largest(x)})
    return spared.masked_fill(spared.abs() < tolerances.WHOLE_MASKS * other.masks.forced.abs(), 0)


def _multiples_on(model: Model, like: Model) -> dict[str, Tensor]:
    logs = model.logs
    return {name: transfer(x, logs[name].pattern, like.logs[name].pattern, 0) for name, x in model.multiples().items()}


def _entropies(model: Model, logs: Mapping[str, Tensor]) -> Tensor | None:
    """Those of a batch, in the form whose gradient takes one pass. None where `_means` is quicker, or is needed."""
    if not logs or math.prod(model.batch_shape) == 1:
        return None
    inside = model.inside()
    found = -inside.point.legendre(inside.numbered(logs))
    return model.by_example(found, inside.patterns[model.start], 0.0) if all_examples(found).isfinite().all() else None


def _means(model: Model, scores: Mapping[str, Tensor]) -> Tensor:
    """For each example, the mean over its derivations of the scores of the cells that they use, added up."""
    inside = model.inside()
    point, direction, pattern = inside.point, inside.numbered(scores), inside.patterns[model.start]

    def from_counts(shares: Tensor) -> Tensor:
        counts = point.derivative({0: shares}, [], list(direction))
        return sum(((counts[number] * x).sum() for number, x in direction.items()), shares.new_zeros(()))

    if not direction or math.prod(model.batch_shape) == 1:
        return from_counts(_shares(model, inside)).expand(model.batch_shape)
    (tangents,) = point.derivative(None, [direction], [0]).values()
    # The infinite counts of a critical example can spoil the others' means.
    if not all_examples(tangents).isfinite().all():
        places = torch.arange(pattern.count, device=tangents.device).view(tangents.shape)
        tangents = torch.stack([from_counts((places == n).double()) for n in range(pattern.count)]).view(places.shape)
    return model.by_example(tangents, pattern, 0.0)


def _counts(model: Model, inside: Inside, factors: Mapping[str, PatternedTensor]) -> dict[str, PatternedTensor]:
    model.refuse_coarse(tolerances.EPSILON * _finite_totals(model, inside))
    names = inside.point.call.names
    found = inside.point.derivative({0: _shares(model, inside)}, [], [n for n, x in enumerate(names) if x in factors])
    return {names[n]: PatternedTensor.of(model.result(x), factors[names[n]].pattern, 0.0) for n, x in found.items()}


def _shares(model: Model, inside: Inside) -> Tensor:
    """The derivative of the sum of the examples' totals by the start symbol's storage."""
    pattern = inside.patterns[model.start]
    shares = torch.ones(pattern.physical_shape, dtype=torch.float64, device=model.device)
    if model.start_asst is not None:
        chosen = np.ones(pattern.count, bool)
        for column, index in zip(pattern.locate(), model.start_asst, strict=True):
            chosen &= column == index
        return shares * torch.from_numpy(chosen).to(model.device).view(shares.shape)
    return shares if model.batch else (inside.start().physical - _finite(model.totals(inside))).exp()


def _finite_totals(model: Model, inside: Inside) -> Tensor:
    model.refuse(totals := model.totals(inside), math.inf)
    return totals


def _finite(logs: Tensor) -> Tensor:
    """With 0 for each infinity, since no derivation that counts uses one."""
    if magnitude(logs) <= tolerances.GREATEST_SCORE:
        return logs
    return logs.nan_to_num(0, 0, 0).clamp(min=-tolerances.GREATEST_SCORE)


def _on_patterns_of(model: Model, other: Model) -> dict[str, Tensor]:
    """The other's log-weights at the cells that the model stores."""
    if other is not model:
        if model.rules != other.rules or model.batch != other.batch:
            raise PatternedError(
                "two distributions can be compared only if they have the same rules, and the same batch="
            )
        for name in model.logs:
            if (ours := model.shape_of(name)) != (theirs := other.shape_of(name)):
                raise PatternedError(f"{brief(name)} has shape {ours} in one distribution, and {theirs} in the other")
        unlike = [name for name, size in model.sizes.items() if other.sizes[name] != size]
        unlike += [name for name, table in model.tables.items() if not np.array_equal(table, other.tables[name])]
        if unlike:
            raise PatternedError(f"the two distributions differ in {brief(unlike[0])}, so their derivations differ too")
    return {
        name: transfer(x.physical, x.pattern, model.logs[name].pattern, -math.inf) for name, x in other.logs.items()
    }


def _supports(model: Model, names: Sequence[str]) -> dict[str, Pattern]:
    """The cells of some nonterminals that a derivation can use."""
    needed = set(model.nonterminals)
    planned = model.prepare(model.rules, {}, model.nonterminals).program.patterns
    return {name: planned[name] if name in needed else Pattern.empty(model.shape_of(name)) for name in names}


def _probe_counts(model: Model, probed: Probed, patterns: Mapping[Any, Pattern]) -> dict[Any, PatternedTensor]:
    probes = {}
    for key, name in probed.probes.items():
        check_memory(8 * patterns[key].count, f"a marginal of {patterns[key].count:,} cells")
        ones = torch.zeros(patterns[key].physical_shape, dtype=model.storage_dtype, device=model.device)
        probes[name] = PatternedTensor.of(ones, patterns[key], -math.inf)
    counts = _counts(model, Inside.of(model.prepare(probed.rules, probes, [model.start])), probes)
    return {key: counts[name] for key, name in probed.probes.items()}
