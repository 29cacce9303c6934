"""The one way in: rules and weights to tensors that are linked to autograd."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from .. import tolerances
from ..engine import BadWeights, Run
from ..errors import LimitError, PatternedError, brief
from ..lower import Job, check_way, share_sums
from ..pattern import Pattern, transfer
from ..rules import RuleSet, Tables
from ..semiring import Semiring, is_native, or_real, trace_of
from ..solve import Options, Report, Rounding, Solved
from ..tensor import Blank, PatternedTensor, in_semiring
from ..tensor.typed import precision_of, with_digits
from ..util import CACHE, shielded
from ..util.devices import HOST, home_of_float64, is_cuda, refuse_meta
from ..util.transforms import all_examples, in_any_transform, needs_gradient
from .autograd import Point, Request, solve
from .call import Call, ForwardPass
from .counting import Wrapping, as_counts
from .masks import find_masks, largest
from .planning import in_cells, program_for
from .results import is_counting, result_device, result_dtype
from .tickets import ticket_for
from .unread import Reading

_NO_TABLES: Tables = MappingProxyType({})
_DEFAULTS = Options()
_NO_FLOATS = "the semiring is not a built-in one, and its weights are not floats"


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
    is_narrow: bool = False,
    schedule: Any = None,
    is_frequent: bool = False,
    is_unsigned: bool = False,
) -> Evaluation:
    """Compile rules for the patterns of some weights, or find them compiled.

    `given_as` is the dtype in which the user gave the weights, if they have been widened since. It says how much of
    a system's distance from critical is rounding. `may_differentiate` keeps what a backward pass needs even if no
    weight requires a gradient as yet. With `is_narrow`, loops may sum in float32 even if the results are float64
    logarithms. Their error is then that of a float32 mantissa, whatever their size. A `schedule` is forced on loops.
    `is_frequent` says that calls like this one keep coming. With `is_unsigned`, no negative real weight may feed
    a recursion.
    """
    semiring, targets = or_real(semiring), tuple([rules.start] if targets is None else targets)
    check_way(way)
    if missing := rules.terminals.difference(weights):
        raise PatternedError(f"terminal {brief(min(missing))} is used in a rule, but has no weights")
    if options.method == "linear" and (name := rules.nonlinear_nonterminal(targets)) is not None:
        raise PatternedError(
            f"method 'linear' cannot solve {brief(name)}, which has a rule with two or more edges "
            "from its own recursion; use 'newton'"
        )
    is_mixed, rules = rules.is_mixed, _with_own_sum(rules, semiring)
    rules = CACHE.get("shared", share_sums, rules, owner=rules) or rules
    storage, patterns = _in_semiring(weights, rules, semiring)
    refuse_meta(storage.values())
    device = result_device([x.device for x in storage.values()], semiring)
    dtypes = {x.physical.dtype for x in weights.values()}
    dtype = result_dtype(dtypes, semiring, device, is_mixed)
    differentiated = in_any_transform() or (torch.is_grad_enabled() and any(x.requires_grad for x in storage.values()))
    sums_logs = is_native(semiring) and semiring.logarithmic and not semiring.selective
    job = Job(
        rules,
        sizes,
        tables,
        patterns,
        targets,
        "loops" if way == "emulated" else way,
        is_native=is_native(semiring),
        has_matrices=is_native(semiring) and not semiring.selective,
        for_gradients=differentiated or may_differentiate,
        by_levels=not is_native(semiring) or options.method == "fixed-point",
        is_real=semiring.is_real,
        is_narrow=sums_logs and not is_mixed and (is_narrow or dtype.itemsize < 8),
        schedule=schedule,
        gpu=HOST if way == "emulated" else device if is_cuda(device) else None,
        trace=None if is_native(semiring) else trace_of(semiring) if dtype.is_floating_point else _NO_FLOATS,
    )
    program = program_for(job, is_frequent)

    if program.cost.components and options.method != "fixed-point":
        given_as = given_as or precision_of(storage.values(), dtype)
    rounding = Rounding.of(given_as or dtype, program.cost.longest_sum, len(program.cost.components))
    place = HOST if device != HOST and job.is_native and not program.suits_accelerator else device
    working_dtype = program.working_dtype(dtype, semiring)
    place = home_of_float64(place) if working_dtype == torch.float64 else place
    unsigned = dict.fromkeys(patterns) | (rules.recursions_fed(targets) if is_unsigned else {})
    run = Run(semiring, options, rounding, working_dtype, place, unsigned)
    switches = [name for name in patterns if weights[name].dtype == torch.bool] if torch.bool in dtypes else ()
    again = partial(prepare, rules, sizes=sizes, tables=tables, targets=targets, way=way)
    reading, listed = Reading(again, patterns, switches, semiring.zero), partial(in_cells, job)
    call = Call(program, run, list(storage), targets, semiring.total_dtype(dtype), device, listed, reading, rules)
    if is_counting(dtypes, semiring) and not is_mixed:
        wrapped = partial(evaluate, rules, weights, sizes, tables, targets=targets, semiring=Wrapping(torch.int64))
        return _Counting(call, list(storage.values()), wrapped)
    return Evaluation(call, list(storage.values()))


class Evaluation:
    """A compiled program with its settings and its input `storage`. It is what `SumProduct.prepare` gives."""

    def __init__(self, call: Call, storage: list[Tensor]) -> None:
        self.call, self.program, self.storage = call, call.program, storage
        self._last_systems: list[Solved] = []
        self._watches_totals = self._has_coarse_totals = False

    @shielded
    def run(self) -> list[PatternedTensor]:
        """The targets' tensors, linked to autograd."""
        try:
            return self._run()
        except BadWeights:
            if not self.call.rules.is_mixed or len(self.program.stages) == 1:
                raise
            with suppress(LimitError):  # a single stage computes only what the targets read
                return self._in_one_stage().run()
            raise

    def _in_one_stage(self) -> Evaluation:
        settings = self.call.settings._replace(device=HOST, dtype=torch.float64)
        return Evaluation(replace(self.call, program=self.call.listed(), settings=settings), self.storage)

    def _run(self) -> list[PatternedTensor]:
        semiring, self._has_coarse_totals = self.call.settings.semiring, False
        sums_products = is_native(semiring) and semiring.logarithmic and not self.call.rules.is_mixed
        self._watches_totals = sums_products and any(map(needs_gradient, self.storage))
        if in_any_transform() or not self._suits_tracing():
            outputs = self.solve(self.storage)[1]
        else:
            self._report(solved := self.call.solve(self.exact(self.storage), traced=True))
            outputs = self.call.outputs(solved)
        return self.wrap(self._with_small_masks(outputs) if self._has_coarse_totals else outputs)

    def solve(self, storage: Sequence[Tensor]) -> tuple[Point, list[Tensor]]:
        """The targets' storage, and the point at which to take derivatives. It is one node of torch's graph."""
        return solve(self.request(), self.exact(storage))

    def point(self) -> Point:
        """Only the point. Whatever is asked of it is linked to the storage by a node of its own."""
        constants = self.exact([x.detach() for x in self.storage])
        if in_any_transform():
            return solve(self.request(), constants)[0]._replace(storage=self.storage)
        self._report(solved := self.call.solve(constants))
        return Point(self.call, ticket_for(solved), self.storage)

    def exact(self, storage: Sequence[Tensor]) -> Sequence[Tensor]:
        """With all the digits of typed numbers, if the work is done in float64."""
        return list(map(with_digits, storage)) if self.call.settings.dtype == torch.float64 else storage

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

    def _with_small_masks(self, outputs: list[Tensor]) -> list[Tensor]:
        """The same outputs, with the derivatives that small masks give, if masks are what made them large."""
        call, place = self.call, home_of_float64(self.call.settings.device)
        settings = call.settings._replace(dtype=torch.float64, device=place)
        wide = Evaluation(replace(call, settings=settings, dtype=torch.float64, device=place), [])
        weights = [x.to(place) for x in self.exact(self.storage)]

        def solve_all(storage: Sequence[Tensor]) -> Tensor:
            return torch.cat([x.reshape(-1) for x in wide.solve(storage)[1]])

        if max(map(largest, weights), default=0) <= tolerances.LEAST_MASK:
            return outputs
        if (masks := find_masks(weights, solve_all([x.detach() for x in weights]), solve_all)) is None:
            return outputs
        parts = (solve_all(masks.shrunk(weights)) + masks.forced * masks.saving).split([x.numel() for x in outputs])
        return [part.view(x.shape).to(x.dtype).to(x.device, copy=True) for part, x in zip(parts, outputs, strict=True)]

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
            return not call.has_own_passes
        # A cycle is traced for a known order of derivative. But only autograd can find a semiring's own parameters.
        one = torch.full((), semiring.one, dtype=call.settings.dtype, device=call.settings.device)
        return semiring.add(one, semiring.mul(one, one)).requires_grad

    def _report(self, solved: ForwardPass) -> None:
        """Warn of what is doubtful, and see whether a total is so large that its shares have lost digits."""
        self._last_systems, options = list(self.call.systems(solved)), self.call.settings.options
        for report in (system.report() for system in self._last_systems if system.calls_for_warning):
            report.warn(options)
        if self._watches_totals:
            coarse = coarse_total(self.call.settings.dtype)
            self._has_coarse_totals |= any(largest(solved.results[name]) > coarse for name in self.call.targets)


class _Counting(Evaluation):
    """Integer weights in the real semiring. `wrapped` gives the results modulo 2**64."""

    def __init__(self, call: Call, storage: list[Tensor], wrapped: Callable[[], list[PatternedTensor]]) -> None:
        super().__init__(call, storage)
        self._wrapped = wrapped

    @shielded
    def run(self) -> list[PatternedTensor]:
        estimates = bounds = self.solve(self.storage)[1]
        if any((all_examples(x) < 0).any() for x in self.storage):
            bounds = self.solve([x.double().abs() for x in self.storage])[1]
        return as_counts(self.wrap(estimates), bounds, bool(self.program.cost.components), self._wrapped)


def coarse_total(dtype: torch.dtype) -> float:
    """The size of a logarithm beyond which its shares have lost digits."""
    return max(tolerances.LEAST_MASK, tolerances.COARSE_TOTAL / torch.finfo(dtype).eps)


def _with_own_sum(rules: RuleSet, semiring: Semiring) -> RuleSet:
    """`max=` or `min=` as `+=`, if that is the semiring's sum."""
    if not (rules.is_mixed and is_native(semiring) and semiring.selective):
        return rules
    if not semiring.logarithmic and any(part.braces for rule in rules.rules for part in rule.parts):
        raise PatternedError(f"braces compute numbers, which {semiring!r} does not have; use a condition instead")
    aggregator = "max" if semiring.sign > 0 else "min"
    return CACHE.get(aggregator, rules.summing_by, aggregator, owner=rules)


def _in_semiring(
    weights: Mapping[str, PatternedTensor], rules: RuleSet, semiring: Semiring
) -> tuple[dict[str, Tensor], dict[str, Pattern]]:
    """The storage of all weights, and for those that the rules read, a pattern outside which they are zero."""
    storage, patterns, zero, terminals, boolean = {}, {}, semiring.zero, rules.terminals, torch.bool
    for name, x in weights.items():
        if name not in terminals:
            storage[name] = x.physical
        elif name in rules.read_whole:
            storage[name], patterns[name] = _whole(name, x, rules, semiring), Pattern.dense(x.pattern.shape)
        elif x.default == zero and type(x.default) is not Blank and (physical := x.physical).dtype is not boolean:
            storage[name], patterns[name] = physical, x.pattern
        else:
            storage[name], patterns[name] = in_semiring(x, semiring, name)
    return storage, patterns


def _whole(name: str, x: PatternedTensor, rules: RuleSet, semiring: Semiring) -> Tensor:
    """Dense storage. Braces see a tensor's plain numbers, where a factor of booleans or ones adapts to the semiring."""
    dense = Pattern.dense(x.pattern.shape)
    if name not in rules.in_braces:
        return transfer(*in_semiring(x, semiring, name), dense, semiring.zero)
    adapts = (x.dtype == torch.bool or isinstance(x.default, Blank)) and (semiring.zero, semiring.one) != (0, 1)
    if adapts and any(factor.name == name for rule in rules.rules for part in rule.parts for factor in part.factors):
        raise PatternedError(
            f"{brief(name)} would be zeros and ones in braces, but the semiring's zero and one as a factor; "
            "give it twice, under two names"
        )
    return x.stored_on(dense).float() if x.dtype == torch.bool else x.stored_on(dense)
