"""Averages over all derivations. Each is a derivative of the log of the total weight."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .. import thresholds
from ..errors import PatternedError, brief
from ..grammar import FGG, FactorGraph, HRGRule
from ..limits import check_memory
from ..pattern import Pattern
from ..rules import RuleSet
from ..semiring import Semiring
from ..tensor import PatternedTensor
from ..util import CACHE
from .distribution import Distribution, nothing
from .inference import Inference, TableModel
from .probes import Probed, probe_nonterminals, probe_variables


def expected_counts(
    fgg: FGG | FactorGraph,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
    way: str | None = None,
) -> dict[str, PatternedTensor]:
    """For each factor, by name, how often a random derivation uses each of its cells, on average.

    The weights are real, unless `semiring` says otherwise. Derivations are those of the cell `start_asst`
    of the start symbol. Without one, each cell is an example in a batch and their counts are added up; with
    `batch=False` the cell is as random as the rest. `way` is as in `sum_product`.
    """
    with _derivatives(fgg, start_asst, batch, semiring, way) as run:
        counts = run.counts(run.distribution.logs)
    factors, dtype = run.distribution.fgg.factors, run.distribution.dtype
    return {name: counts[name] if name in counts else nothing(x.shape, 0.0, dtype) for name, x in factors.items()}


def marginals(
    fgg: FGG | FactorGraph,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
    rule: HRGRule | None = None,
    way: str | None = None,
) -> dict[Any, PatternedTensor]:
    """For each nonterminal, by name, how often a random derivation passes through each cell, on average.

    That is the cell's probability if no derivation can pass through it twice, as with a span of a sentence.
    For a `FactorGraph`, or one `rule` of a grammar, the keys are instead its internal nodes, and each tensor
    has the axes of the externals and then that of the node. The rest is as in `expected_counts`.
    """
    with _derivatives(fgg, start_asst, batch, semiring, way) as run:
        if rule is None and isinstance(fgg, FGG):
            return _marginals_of_nonterminals(run)
        known = run.distribution.fgg.all_rules()
        number = 0 if rule is None else next((n for n, other in enumerate(known) if other is rule), None)
        if number is None:
            raise PatternedError(f"rule must be one of the grammar's all_rules(), not {brief(rule)}")
        model = _as_tables(run.distribution) if way is None else None
        found = _marginals_of_variables(run, number) if model is None else _marginals_of_tables(run.distribution, model)
    nodes = known[number].rhs.nodes()
    return {nodes[variable]: marginal for variable, marginal in found.items()}


def entropy(
    fgg: FGG | FactorGraph,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
    way: str | None = None,
) -> Tensor:
    """The entropy, in nats, of a random derivation: of its rules and the values of all their nodes.

    For a batch, it has the start symbol's shape. The arguments are those of `expected_counts`.
    """
    with _derivatives(fgg, start_asst, batch, semiring, way) as run:
        logs = run.distribution.logs
        finite = [x.physical.nan_to_num(0, 0, 0) for x in logs.values()]
        totals = run.totals(logs)

        def mean_log_weight(total: Tensor, linked: bool) -> Tensor:
            pairs = zip(run.gradients(total, logs, linked), finite, strict=True)
            return sum(((counts * x).sum() for counts, x in pairs), total.new_zeros(()))

        if not totals.numel() or (totals.numel() > thresholds.FEW_EXAMPLES and not run.linked):
            # Differentiating by each example's share gives all the means at once, but uses up the second derivative.
            shares = torch.ones_like(totals, requires_grad=True)
            mean = mean_log_weight((shares * totals).sum(), linked=True)
            means = torch.autograd.grad(mean + 0 * shares.sum(), shares)[0]
        else:
            means = torch.stack([mean_log_weight(total, run.linked) for total in totals.reshape(-1)])
        # Only infinite counts give NaN, and then derivations make infinitely many choices on average.
        result = (totals - means.reshape(totals.shape)).nan_to_num(math.inf, math.inf, math.inf).clamp(min=0)
    return (result if run.linked else result.detach()).to(run.distribution.dtype)


class _Derivatives:
    """Takes derivatives of a distribution. They are `linked` to the weights if those may want a gradient."""

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        self.linked = any(x.physical.requires_grad for x in distribution.logs.values())

    def totals(self, inputs: Mapping[str, PatternedTensor], variant: RuleSet | None = None) -> Tensor:
        """The logs of the total weights, as a function of some factors' log-weights."""
        for x in inputs.values():
            x.physical.requires_grad_()
        (z,) = self.distribution.inside([self.distribution.start], variant, inputs)
        return self.distribution.totals(z)

    def gradients(self, total: Tensor, inputs: Mapping[str, PatternedTensor], linked: bool) -> Sequence[Tensor]:
        storage = [x.physical for x in inputs.values()]
        if not storage or not total.requires_grad:
            return list(map(torch.zeros_like, storage))
        return torch.autograd.grad(total, storage, retain_graph=True, create_graph=linked, materialize_grads=True)

    def counts(
        self, inputs: Mapping[str, PatternedTensor], variant: RuleSet | None = None
    ) -> dict[str, PatternedTensor]:
        found = self.gradients(self.totals(inputs, variant).sum(), inputs, self.linked)
        pairs = zip(inputs.items(), found, strict=True)
        return {name: PatternedTensor.of(grad.to(self.distribution.dtype), x.pattern, 0.0) for (name, x), grad in pairs}


@contextmanager
def _derivatives(*arguments: Any) -> Iterator[_Derivatives]:
    """Autograd for the distribution with these arguments, even where the caller has switched it off."""
    wanted = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        with torch.set_grad_enabled(wanted):
            distribution = Distribution(*arguments)
        yield _Derivatives(distribution)


def _marginals_of_nonterminals(run: _Derivatives) -> dict[Any, PatternedTensor]:
    distribution, rules = run.distribution, run.distribution.rules
    probed, supports = CACHE.get("probed", probe_nonterminals, rules, owner=rules), _supports(distribution)
    found = _probe_counts(run, probed, supports)
    shapes = {label.name: distribution.fgg.shape(label) for label in distribution.fgg.nonterminals()}
    return {name: nothing(shape, 0.0, distribution.dtype) for name, shape in shapes.items()} | found


def _marginals_of_variables(run: _Derivatives, number: int) -> dict[Any, PatternedTensor]:
    distribution, rules = run.distribution, run.distribution.rules
    probed, rule = CACHE.get(("probed", number), probe_variables, rules, number, owner=rules), rules.rules[number]
    support = _supports(distribution)[rule.lhs.name]
    patterns = {x: support.beside(Pattern.dense((distribution.sizes[rule.variables[x]],))) for x in probed.probes}
    return _probe_counts(run, probed, patterns)


def _supports(distribution: Distribution) -> dict[str, Pattern]:
    """The cells of each nonterminal that a derivation can use."""
    rules = distribution.rules
    with torch.no_grad():
        inside = distribution.inside(distribution.nonterminals)
    empty = {
        name: Pattern.empty(distribution.sizes[size] for size in rules.shapes[name]) for name in rules.nonterminals
    }
    return empty | {name: x.pattern for name, x in zip(distribution.nonterminals, inside, strict=True)}


def _probe_counts(run: _Derivatives, probed: Probed, patterns: Mapping[Any, Pattern]) -> dict[Any, PatternedTensor]:
    probes = {}
    for key, name in probed.probes.items():
        check_memory(8 * patterns[key].count, f"a marginal of {patterns[key].count:,} cells")
        ones = torch.zeros(patterns[key].physical_shape, dtype=torch.float64)
        probes[name] = PatternedTensor.of(ones, patterns[key], -math.inf)
    counts = run.counts(probes, probed.rules)
    return {key: counts[name] for key, name in probed.probes.items()}


def _as_tables(distribution: Distribution) -> TableModel | None:
    """The model as plain tables, if it is one closed rule of finite factors that have no structure to follow."""
    (rule, *others), logs = distribution.rules.rules, distribution.logs
    if others or rule.lhs.name != distribution.start or distribution.shape:
        return None
    if not all(name in logs for name, _ in rule.factors):
        return None
    if not all(x.pattern.is_full and x.pattern.count and x.physical.max() < math.inf for x in logs.values()):
        return None
    scopes: list[Any] = [indices for _, indices in rule.factors]
    tables = [logs[name].to_dense() for name, _ in rule.factors]
    return TableModel([distribution.sizes[size] for size in rule.variables], scopes, tables)


def _marginals_of_tables(distribution: Distribution, model: TableModel) -> dict[Any, PatternedTensor]:
    total, found = Inference.of(model, {}).marginals(distribution.semiring)
    if total == -math.inf:
        raise distribution.unusable(total)
    return {variable: PatternedTensor(marginal.to(distribution.dtype)) for variable, marginal in enumerate(found)}
