"""Averages over all derivations. Each is a derivative of the log of the total weight."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..errors import PatternedError, brief
from ..grammar.fgg import FGG, FactorGraph
from ..grammar.graph import EdgeLabel, Graph, Node
from ..grammar.hrg import HRGRule
from ..limits import check_memory
from ..pattern import Pattern
from ..semiring import Semiring
from ..tensor import PatternedTensor
from ..util import FreshNames
from .compiled import Compiled
from .distribution import Distribution, nothing

# Up to this many examples, a backward pass for each is quicker than one second derivative for all.
_FEW_EXAMPLES = 32

#: For the plans of a grammar, those of the variant that `marginals` last made from it.
_probed_plans: WeakKeyDictionary[Compiled, Compiled] = WeakKeyDictionary()


def expected_counts(
    fgg: FGG | FactorGraph,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
) -> dict[str, PatternedTensor]:
    """For each factor, by name, how often a random derivation uses each of its cells, on average.

    The weights are real, unless `semiring` says otherwise. Derivations are those of the cell `start_asst`
    of the start symbol. Without one, each cell is an example in a batch and their counts are added up; with
    `batch=False` the cell is as random as the rest.
    """
    with _derivatives(fgg, start_asst, batch, semiring) as run:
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
) -> dict[Any, PatternedTensor]:
    """For each nonterminal, by name, how often a random derivation passes through each cell, on average.

    That is the cell's probability if no derivation can pass through it twice, as with a span of a sentence.
    For a `FactorGraph`, or one `rule` of a grammar, the keys are instead its internal nodes, and each tensor
    has the axes of the externals and then that of the node. The rest is as in `expected_counts`.
    """
    with _derivatives(fgg, start_asst, batch, semiring) as run:
        distribution = run.distribution
        if rule is None and not isinstance(fgg, FGG):
            (rule,) = distribution.fgg.all_rules()
        if rule is not None and not any(rule is known for known in distribution.fgg.all_rules()):
            raise PatternedError(f"rule must be one of the grammar's all_rules(), not {brief(rule)}")
        probed = _Probed(distribution)
        probes = probed.at_nonterminals() if rule is None else probed.at_nodes(rule)
        original = Compiled.of(distribution.fgg)
        probed.fgg.compiled = _probed_plans.get(original)
        _probed_plans[original] = Compiled.of(probed.fgg)
        counts = run.counts(probed.probes, probed.fgg)
    return {key: counts[name] for key, name in probes.items()}


def entropy(
    fgg: FGG | FactorGraph,
    start_asst: Sequence[int] | None = None,
    *,
    semiring: Semiring | None = None,
    batch: bool = True,
) -> Tensor:
    """The entropy, in nats, of a random derivation: of its rules and the values of all their nodes.

    For a batch, it has the start symbol's shape. The arguments are those of `expected_counts`.
    """
    with _derivatives(fgg, start_asst, batch, semiring) as run:
        logs = run.distribution.logs
        finite = [x.physical.nan_to_num(0, 0, 0) for x in logs.values()]
        totals = run.totals(logs)

        def mean_log_weight(total: Tensor, linked: bool) -> Tensor:
            pairs = zip(run.gradients(total, logs, linked), finite, strict=True)
            return sum(((counts * x).sum() for counts, x in pairs), total.new_zeros(()))

        if not totals.numel() or (totals.numel() > _FEW_EXAMPLES and not run.linked):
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

    def totals(self, inputs: Mapping[str, PatternedTensor], variant: FGG | None = None) -> Tensor:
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

    def counts(self, inputs: Mapping[str, PatternedTensor], variant: FGG | None = None) -> dict[str, PatternedTensor]:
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


class _Probed:
    """A variant of a grammar with further factors, the probes. They are all one, and their counts are marginals."""

    def __init__(self, distribution: Distribution) -> None:
        self._original = original = distribution.fgg
        self.fgg, self.probes = FGG(original.start)._sharing(original), dict[str, PatternedTensor]()
        for source in original, *(rule.rhs for rule in original.all_rules()):
            self.fgg._adopt_labels(source)
        self._names = FreshNames(label.name for label in self.fgg.edge_labels())
        with torch.no_grad():
            inside = distribution.inside(distribution.nonterminals)
        self._supports = {name: x.pattern for name, x in zip(distribution.nonterminals, inside, strict=True)}

    def at_nonterminals(self) -> dict[Any, str]:
        """Give X the one rule X → probe X', and X' the rules of X. Returns the name of each probe."""
        found = {}
        for label in self.fgg.nonterminals():
            rhs = Graph()
            rhs.ext = map(Node, label.type)
            found[label.name] = self._probe(rhs, rhs.ext, self._support(label))
            inner = rhs.new_edge(self._names.numbered(label.name), rhs.ext, is_nonterminal=True).label
            self.fgg.add_rule(HRGRule(label, rhs))
            for rule in self._original.rules(label):
                self.fgg.add_rule(HRGRule(inner, rule.rhs))
        return found

    def at_nodes(self, rule: HRGRule) -> dict[Any, str]:
        """Put a probe on the externals and each other node of one rule. Returns the name of each probe."""
        rhs, support = rule.rhs.copy(), self._support(rule.lhs)
        found = {
            node: self._probe(rhs, (*rhs.ext, node), support.beside(Pattern.dense(self.fgg.shape([node]))))
            for node in rhs.nodes()
            if node not in rhs.ext
        }
        for other in self._original.all_rules():
            self.fgg.add_rule(HRGRule(rule.lhs, rhs) if other is rule else other)
        return found

    def _support(self, label: EdgeLabel) -> Pattern:
        return self._supports.get(label.name) or Pattern.empty(self.fgg.shape(label))

    def _probe(self, rhs: Graph, nodes: Sequence[Node], pattern: Pattern) -> str:
        name = rhs.new_edge(self._names.numbered("probe"), nodes, is_terminal=True).label.name
        check_memory(8 * pattern.count, f"a marginal of {pattern.count:,} cells")
        self.probes[name] = PatternedTensor.of(torch.zeros(pattern.physical_shape).double(), pattern, -math.inf)
        return name
