"""The distribution of a factor graph's variables, given some evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import LimitError, PatternedError, brief
from ...grammar import FactorGraph, Node, NodeLabel, RangeDomain
from ...pattern import Indices
from ...semiring import BuiltinSemiring, Semiring
from ...tensor import PatternedTensor
from ...util import FreshNames, shielded
from ..distribution import Distribution, checked_count
from ..model import Model, query_semiring
from .beliefs import Beliefs
from .evidence import UNOBSERVED, Evidence
from .propagation import Propagation
from .solvers import CaseByCase, Solver
from .tables import Network, Structure

#: The options of each approximation, with their defaults.
_OPTIONS: dict[str | None, dict[str, Any]] = {
    None: {},
    "bp": {"damping": 0.5, "max_rounds": 1000},
    "mini-bucket": {"width": None},
}


class NetworkDistribution(Distribution):
    """That of a `FactorGraph`. Totals and marginals come from its tables, and the other queries from its one rule."""

    @shielded
    def __init__(
        self,
        fgg: FactorGraph,
        semiring: Semiring | None = None,
        *,
        batch: bool = True,
        way: str | None = None,
        evidence: Mapping[Any, Any] | None = None,
        approximation: str | None = None,
        **options: Any,
    ) -> None:
        if hasattr(semiring, "items"):
            raise PatternedError("pass the evidence by name, as in Distribution(graph, evidence=...)")
        self._found = dict[tuple[str, bool], Tensor]()
        self._semiring, self._way, self._approximation = query_semiring(semiring), way, approximation
        self._options, self._is_plain = _checked(approximation, options), evidence is None and approximation is None
        self._hold(Model(fgg, semiring, batch, way) if self._is_plain else None)
        if not self._is_plain and (fgg.ext or not batch):
            raise PatternedError("evidence and approximations need a graph without external nodes, and batch=True")
        self._structure = structure = Structure.of(fgg)
        structure.calls += 1
        self._evidence = Evidence.of({} if evidence is None else evidence, structure)
        self._network = "it has external nodes" if fgg.ext else Network.of(fgg, structure, self._semiring)
        if isinstance(self._network, str):
            if approximation is not None:
                self._tables(f"approximation={approximation!r}")
            if not fgg.ext:
                tables = {name: x.weights for name, x in fgg.factors.items()}
                self._observed = self._with_evidence(tables, self._semiring)

    def __repr__(self) -> str:
        cases = f", for {self._evidence.cases:,} cases" * self._evidence.is_batch
        return f"<Distribution of {len(self._structure.nodes):,} variables{cases}>"

    @shielded
    def log_partition(self) -> Tensor:
        """The log of the total weight that agrees with each case's evidence."""
        if (solver := self._solver) is None:
            return super().log_partition()
        return self._tables().result(self._evidence.shaped(self._answer("totals", solver.totals)))

    @shielded
    def marginals(self, name: Any) -> PatternedTensor:
        """The probability of each state of a variable, in each case. A factor gets its uses in all of them."""
        structure, solver = self._structure, self._solver
        is_factor = isinstance(name, str) and name in structure.shapes
        if (number := None if is_factor and self._is_plain else structure.find(name)) is None:
            if not (isinstance(name, str) and name in (self._model.rules if self._is_plain else structure).shapes):
                structure.number(name)  # which refuses it
            if self._is_plain or solver is None:
                return super().marginals(name)
            network, counts = self._tables(), self._answer("counts", self._counts)
            return PatternedTensor.of_plain(network.result(network.table(counts, name)), 0.0)
        if solver is None:
            return self._marginals_by_rule(number)
        found = self._answer("marginals", self._all_marginals)
        own = found.narrow_copy(-1, structure.first_states[number], structure.sizes[number])
        return PatternedTensor.of_plain(own, 0.0)

    @shielded
    def argmax(self, over: Iterable[Any] | None = None) -> Any:
        """The best assignment in each case. With `over`, it is that of those variables, with the others summed out."""
        if over is None:
            try:
                return super().argmax()
            except LimitError:  # each case may fit, with its evidence and in slices
                if isinstance(self._network, str):
                    raise
                over = self._structure.nodes
        self._refuse_approximation()
        variables = list(dict.fromkeys(map(self._structure.number, [over] if isinstance(over, str | Node) else over)))
        states = CaseByCase(self._tables("argmax(over=...)"), self._evidence).best(variables)
        return Assignments(self, variables, states)

    @cached_property
    def _model(self) -> Model:  # type: ignore[override]
        self._refuse_approximation()
        return self._observed

    @cached_property
    def _observed(self) -> Model:
        """The one rule, with a factor for the evidence on each variable."""
        network = self._tables()
        with torch.inference_mode(False), torch.enable_grad():  # a later query may be differentiated
            tables = {name: network.table(network.weights, name).to(network.home) for name in self._structure.shapes}
            return self._with_evidence(tables, type(self._semiring)(network.dtype))

    @cached_property
    def _solver(self) -> Solver | None:
        """None if the rule must serve."""
        if isinstance(self._network, str) or (self._way is not None and self._approximation is None):
            return None
        return self._solver_of(self._network, self._evidence)

    def _solver_of(self, network: Network, evidence: Evidence) -> Solver:
        """A circuit takes long to list, so a graph's first single case has none."""
        if self._approximation == "bp":
            return Beliefs(network, evidence, self._options["damping"], self._options["max_rounds"])
        is_repaid = self._approximation is None and (evidence.cases > 1 or self._structure.is_frequent)
        return (is_repaid and Propagation.of(network, evidence)) or CaseByCase(network, evidence, **self._options)

    def _tables(self, need: str = "") -> Network:
        if isinstance(self._network, str):
            raise PatternedError(f"{need} cannot take this graph, since {self._network}")
        return self._network

    def _answer(self, name: str, solve: Callable[[], Tensor]) -> Tensor:
        if (key := (name, self._tables().is_linked)) not in self._found:
            self._found[key] = solve()
        return self._found[key]

    def _all_marginals(self) -> Tensor:
        assert self._solver is not None
        network = self._tables()
        return self._evidence.shaped(self._solver.marginals()).to(network.home, network.dtype)

    def _counts(self) -> Tensor:
        is_linked = self._tables().is_linked
        with torch.inference_mode(False), torch.enable_grad():
            network = self._tables() if is_linked else self._tables().with_leaf()
            totals = self._solver_of(network, self._evidence).totals()
            return torch.autograd.grad(totals, network.logs, (totals > -math.inf).double(), create_graph=is_linked)[0]

    def _marginals_by_rule(self, number: int) -> PatternedTensor:
        if self._structure.skeleton.externals:
            raise PatternedError("the marginals of a node in a graph with external nodes come from patterned.marginals")
        twin = object.__new__(Distribution)
        twin._hold(self._observed)
        return twin.marginals(self._observed.aliases[self._structure.nodes[number]])

    def _refuse_approximation(self) -> None:
        if self._approximation is not None:
            raise PatternedError(f"approximation={self._approximation!r} gives only log_partition and marginals")

    def _with_evidence(self, tables: Mapping[str, Any], semiring: BuiltinSemiring) -> Model:
        structure, evidence, graph = self._structure, self._evidence, FactorGraph()
        for node, domain in zip(structure.nodes, structure.domains, strict=True):
            graph.add_domain(node.label, domain)
            graph.add_node(node)
        for edge in structure.edges:
            graph.add_edge(edge)
        for name in filter(tables.__contains__, structure.shapes):
            graph.new_finite_factor(name, tables[name])
        fresh, aliases = FreshNames([*structure.shapes, *graph.domains]), dict[Any, str]()
        if evidence.is_batch:
            graph.add_domain(label := NodeLabel(fresh.take("case")), RangeDomain(evidence.cases))
            graph.ext = [Node(label)]
        device = next((x.weights.device for x in graph.factors.values()), None)
        allowed = evidence.shaped(evidence.allowed(structure)).to(device)
        flags = allowed.split(structure.sizes, -1) if structure.sizes else ()
        for node, own in zip(structure.nodes, flags, strict=True):
            aliases[node] = aliases[node.id] = name = fresh.take(f"evidence on {node.id}")
            graph.new_edge(name, [*graph.ext, node], is_terminal=True)
            graph.new_finite_factor(name, own)
        model = Model(graph, semiring, True, self._way)
        model.aliases = aliases
        return model


class Assignments:
    """What `argmax(over=…)` gives: the states of some variables, in each case."""

    def __init__(self, source: NetworkDistribution, variables: list[int], states: Indices) -> None:
        self._source, self._variables, self._states = source, variables, states

    def __repr__(self) -> str:
        return f"<Assignments of {len(self._variables):,} variables>"

    @property
    @shielded
    def log_weight(self) -> Tensor:
        """The log of the total weight that agrees with them and with the evidence. It is differentiable."""
        network = self._source._tables()
        return network.result(self._source._evidence.shaped(self._totals()))

    @property
    @shielded
    def log_prob(self) -> Tensor:
        """That of these states, given the evidence."""
        source, weight = self._source, self._totals()
        solver = source._solver_of(source._tables(), source._evidence)
        total = source._answer("totals", solver.totals).masked_fill(weight == -math.inf, 0)
        return source._tables().result(source._evidence.shaped(weight - total))

    def labels(self, variable: Any) -> Tensor:
        """The number of a variable's state, and −1 in an impossible case."""
        source = self._source
        if (number := source._structure.number(variable)) not in self._rows:
            raise PatternedError(f"{brief(variable)} was summed out; name it in argmax(over=...)")
        return source._evidence.shaped(
            torch.from_numpy(self._states[self._rows[number]]).to(source._tables().home, copy=True)
        )

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {variable: row for row, variable in enumerate(self._variables)}

    def _totals(self) -> Tensor:
        source = self._source
        evidence = source._evidence.with_states(np.array(self._variables, np.int64), self._states)
        is_impossible = torch.from_numpy((self._states == UNOBSERVED).any(0))
        return source._solver_of(source._tables(), evidence).totals().masked_fill(is_impossible, -math.inf)


def _checked(approximation: str | None, options: dict[str, Any]) -> dict[str, Any]:
    if approximation not in _OPTIONS:
        raise PatternedError(f"approximation must be 'bp' or 'mini-bucket', not {brief(approximation)}")
    for name in options.keys() - _OPTIONS[approximation].keys():
        owner = next((f"approximation={x!r}" for x, own in _OPTIONS.items() if name in own), "no distribution")
        raise PatternedError(f"{name} is an option of {owner}")
    options = _OPTIONS[approximation] | options
    if options.get("width", 0) is None:
        raise PatternedError("mini-buckets need a width, such as width=10, or --width 10 in the command")
    for name in options.keys() & {"width", "max_rounds"}:
        options[name] = checked_count(name, options[name])
    if not (isinstance(damping := options.get("damping", 0), Real) and 0 <= float(damping) < 1):
        raise PatternedError(f"damping must be at least 0 and below 1, not {brief(damping)}")
    return options
