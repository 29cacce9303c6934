"""The one way in: rules and weights to tensors that are linked to autograd."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from ..engine import Observing, Program, Run
from ..errors import PatternedError, brief
from ..lower import Job, absorb_observations, all_in_loops, check_way, lower, share_sums, wants_loops
from ..pattern import Pattern
from ..rules import RuleSet, Tables
from ..semiring import RealSemiring, Semiring, is_native
from ..solve import Options, Report, Rounding, Solved
from ..tensor import PatternedTensor, in_semiring
from ..util import CACHE, shielded
from ..util.devices import HOST
from ..util.transforms import in_any_transform
from .autograd import Point, Request, solve
from .call import Call, ForwardPass

_NO_TABLES: Tables = MappingProxyType({})
_DEFAULTS = Options()


def evaluate(
    rules: RuleSet,
    weights: Mapping[str, PatternedTensor],
    sizes: Mapping[str, int],
    tables: Tables = _NO_TABLES,
    **how: Any,
) -> list[PatternedTensor]:
    """The tensors of some nonterminals, by default just the start symbol's. The options are those of `prepare`."""
    return prepare(rules, weights, sizes, tables, **how).run()


@shielded
def prepare(
    rules: RuleSet,
    weights: Mapping[str, PatternedTensor],
    sizes: Mapping[str, int],
    tables: Tables = _NO_TABLES,
    *,
    targets: Sequence[str] | None = None,
    semiring: Semiring | None = None,
    options: Options = _DEFAULTS,
    way: str | None = None,
    given_as: torch.dtype | None = None,
    may_differentiate: bool = False,
) -> Evaluation:
    """Compile rules for the patterns of some weights, or find them compiled.

    `given_as` is the dtype in which the user gave the weights, if they have been widened since. It says how much of
    a system's distance from critical is rounding. `may_differentiate` keeps what a backward pass needs even if no
    weight requires a gradient as yet.
    """
    semiring, targets = semiring or RealSemiring(), tuple([rules.start] if targets is None else targets)
    check_way(way)
    if missing := rules.terminals.difference(weights):
        raise PatternedError(f"terminal {brief(min(missing))} is used in a rule, but has no weights")
    if options.method == "linear" and (name := rules.nonlinear_nonterminal(targets)) is not None:
        raise PatternedError(
            f"method 'linear' cannot solve {brief(name)}, which has a rule with two or more edges "
            "from its own recursion; use 'newton'"
        )
    rules = CACHE.get("shared", share_sums, rules, owner=rules) or rules
    dtype = _result_dtype(weights, semiring)
    storage, patterns = _in_semiring(weights, rules, semiring)
    differentiated = in_any_transform() or (torch.is_grad_enabled() and any(x.requires_grad for x in storage.values()))
    job = Job(
        rules,
        sizes,
        tables,
        patterns,
        targets,
        way,
        is_native=is_native(semiring),
        has_matrices=is_native(semiring) and not semiring.selective,
        for_gradients=differentiated or may_differentiate,
        by_levels=not is_native(semiring) or options.method == "fixed-point",
    )
    observed = {name: pattern for name, pattern in patterns.items() if pattern.has_runtime_table}
    program = _loops(job) if observed and wants_loops(job) else None
    if program is None:
        program = _absorbing(job, observed) if observed and way != "dense" else _planned(job)

    rounding = Rounding.of(given_as or dtype, program.cost.longest_sum, len(program.cost.components))
    device = next((x.device for x in storage.values() if not x.is_cpu), torch.device(semiring.device))
    place = HOST if device != HOST and job.is_native and not program.suits_accelerator else device
    run = Run(semiring, options, rounding, program.working_dtype(dtype, semiring), place, program.weights)
    call = Call(program, run, list(storage), targets, dtype, device, partial(_in_cells, job))
    return Evaluation(call, list(storage.values()))


class Evaluation:
    """A compiled program with its settings and its input `storage`. It is what `SumProduct.prepare` gives."""

    def __init__(self, call: Call, storage: list[Tensor]) -> None:
        self.call, self.program, self.storage = call, call.program, storage
        self._last_systems: list[Solved] = []

    @shielded
    def run(self) -> list[PatternedTensor]:
        """The targets' tensors, linked to autograd."""
        if in_any_transform() or not self._suits_tracing():
            return self.wrap(self.solve(self.storage)[1])
        self._report(solved := self.call.solve(self.storage, traced=True))
        return self.wrap(self.call.outputs(solved))

    def solve(self, storage: Sequence[Tensor]) -> tuple[Point, list[Tensor]]:
        """The targets' storage, and the point at which to take derivatives. It is one node of torch's graph."""
        return solve(self.request(), storage)

    def request(self) -> Request:
        """The call as an autograd function takes it, so that its runs reach `reports`."""
        return Request(self.call, self._report)

    def wrap(self, outputs: Sequence[Tensor]) -> list[PatternedTensor]:
        """What `SumProduct.apply` returned, as patterned tensors."""
        patterns, zero = self.program.patterns, self.call.settings.semiring.zero
        pairs = zip(self.call.targets, outputs, strict=True)
        return [PatternedTensor.of(x, patterns[name], zero) for name, x in pairs]

    def reports(self) -> list[Report]:
        """How each recursive component was solved in the last run."""
        return [system.report() for system in self._last_systems]

    def _suits_tracing(self) -> bool:
        """Whether to leave every step to autograd."""
        call, semiring = self.call, self.call.settings.semiring
        # Autograd gives no gradient at all to a weight that it never meets, where we give zeros.
        if is_native(semiring):
            if len(call.targets) > 1 or not self.program.traces_from(call.names):
                return False
            # Under autograd alone, nothing watches the range of the backward pass.
            return not semiring.is_real or self.program.stages[0].stays_in_range({x.dtype for x in self.storage})
        if not self.program.cost.components:
            return True
        # A cycle is traced for a known order of derivative. But only autograd can find a semiring's own parameters.
        one = torch.full((), semiring.one, dtype=call.settings.dtype, device=call.settings.device)
        return semiring.add(one, semiring.mul(one, one)).requires_grad

    def _report(self, solved: ForwardPass) -> None:
        """Warn of what is doubtful."""
        self._last_systems = list(self.call.systems(solved))
        for system in self._last_systems:
            if system.calls_for_warning:
                system.report().warn()


def _result_dtype(weights: Mapping[str, PatternedTensor], semiring: Semiring) -> torch.dtype:
    dtype = semiring.working_dtype(list({x.physical.dtype for x in weights.values()}))
    if dtype.is_complex:
        raise PatternedError("a grammar's weights cannot be complex")
    return torch.get_default_dtype() if dtype == torch.int64 else dtype


def _in_semiring(
    weights: Mapping[str, PatternedTensor], rules: RuleSet, semiring: Semiring
) -> tuple[dict[str, Tensor], dict[str, Pattern]]:
    """The storage of all weights, and for those that the rules read, a pattern outside which they are zero."""
    storage, patterns, zero, terminals, boolean = {}, {}, semiring.zero, rules.terminals, torch.bool
    for name, x in weights.items():
        if name not in terminals:
            storage[name] = x.physical
        elif x.default == zero and (physical := x.physical).dtype is not boolean:
            storage[name], patterns[name] = physical, x.pattern
        else:
            storage[name], patterns[name] = in_semiring(x, semiring)
    return storage, patterns


def _loops(job: Job) -> Program | None:
    """A program of loops alone, if there is one. They read run-time tables as they are, and are never cached."""
    _check_shapes(job)
    return all_in_loops(job)


def _absorbing(job: Job, observed: Mapping[str, Pattern]) -> Program:
    """A program that is planned without a look at the run-time tables, after a stage that takes them in."""
    _check_shapes(job)
    dims = {name: tuple(dim for dim, x in enumerate(own.axes) if x.is_runtime) for name, own in observed.items()}
    rules, derived = CACHE.get(("absorbed", *dims.items()), absorb_observations, job.rules, dims, owner=job.rules)
    stage = Observing(derived, job.patterns)
    patterns = {name: x for name, x in {**job.patterns, **stage.patterns}.items() if name in rules.terminals}
    return _planned(job._replace(rules=rules, patterns=patterns)).after(stage)


def _planned(job: Job) -> Program:
    return _compile(job) if wants_loops(job) else CACHE.get(job.key, _compile, job, owner=job.rules)


def _in_cells(job: Job) -> Program:
    return _planned(job._replace(way="cells", by_levels=False))


def _compile(job: Job) -> Program:
    _check_shapes(job)
    return lower(job)


def _check_shapes(job: Job) -> None:
    size_of = job.sizes.__getitem__
    for name, pattern in job.patterns.items():
        if pattern.shape != (shape := tuple(map(size_of, job.rules.shapes[name]))):
            raise PatternedError(f"factor {brief(name)} has shape {pattern.shape}, but its domains give {shape}")
