"""Rules with their weights as logarithms, and the passes that their queries share.

Logarithms that are given in float32 stay so. Charts and totals are float64 all the same, since a share is the
difference of two of them.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import thresholds
from ..errors import PatternedError, brief
from ..grammar import FGG, FactorGraph, bound_rules
from ..notation import BoundText
from ..pattern import Pattern, check_cells, narrow, place
from ..rules import RuleSet
from ..semiring import BuiltinSemiring, LogSemiring, RealSemiring, Semiring, ViterbiSemiring, checked, is_native
from ..tensor import PatternedTensor, in_semiring
from ..tensor.typed import precision_of, with_digits
from ..tolerances import LEAST_MASK, NORMALIZED, USELESS_QUERY
from ..transform import singleton_fgg
from ..util.devices import HOST, home_of_float64, moved, refuse_meta
from ..util.transforms import all_examples
from .autograd import Point
from .evaluation import Evaluation, prepare
from .masks import Masks, extremes, find_masks, largest, magnitude
from .results import result_device
from .unread import Reading

_REAL = RealSemiring()


class Inside(NamedTuple):
    """A forward pass. Its first target is the start symbol."""

    point: Point
    patterns: Mapping[str, Pattern]

    @staticmethod
    def of(evaluation: Evaluation) -> Inside:
        return Inside(evaluation.point(), evaluation.program.patterns)

    def start(self) -> PatternedTensor:
        """The start symbol's tensor, linked to the weights by a node of its own."""
        (found,) = self.point.derivative(None, [], [0]).values()
        return PatternedTensor.of(found, self.patterns[self.point.call.targets[0]], -math.inf)

    def charts(self) -> dict[str, PatternedTensor]:
        """All the targets, only to be read."""
        pairs = zip(self.point.call.targets, self.point.constants(), strict=True)
        return {name: PatternedTensor.of(x, self.patterns[name], -math.inf) for name, x in pairs}

    def numbered(self, tensors: Mapping[str, Tensor]) -> dict[int, Tensor]:
        return {number: tensors[name] for number, name in enumerate(self.point.call.names) if name in tensors}


class Model:
    """Its *examples* are one cell of the start symbol (`start_asst`), each cell (`batch`), or all cells together.

    The weights are in the semiring `given`. With `spelt_out`, each index expression is a factor, as in the graphs.
    """

    def __init__(
        self,
        model: FGG | FactorGraph | BoundText,
        given: Semiring | None,
        batch: bool,
        way: str | None,
        start_asst: Sequence[int] | None = None,
        *,
        spelt_out: bool = False,
        default: type[BuiltinSemiring] = RealSemiring,
    ) -> None:
        if not isinstance(model, FGG | FactorGraph | BoundText):
            raise PatternedError(f"a query needs an FGG or a FactorGraph, not a {type(model).__name__}")
        self._source = source = singleton_fgg(model) if isinstance(model, FactorGraph) else model
        self._is_graph = source is not model
        stated = checked(given) or (source.semiring if isinstance(source, FGG) else None)
        self._given = given = query_semiring(stated or default())
        #: Other names for some factors.
        self.aliases: Mapping[Any, str] = {}
        bound = bound_rules(source, spelt_out) if isinstance(source, FGG) else source.bound
        self.rules, weights, self.sizes, self.tables = bound.as_grammar()
        self.start, self.start_shape = self.rules.start, self.shape_of(self.rules.start)
        self.start_asst = None if start_asst is None else self._checked(start_asst)
        self.batch = batch and start_asst is None
        self.batch_shape = self.start_shape if self.batch else ()
        components = self.rules.components([self.start])
        #: The nonterminals that the start symbol needs, itself first.
        self.nonterminals = list(dict.fromkeys([self.start, *(name for own in components for name in own)]))
        used = {name for lhs in self.nonterminals for name in self.rules.reads(lhs)}
        refuse_meta(x.physical for x in weights.values())
        #: Where the results go, and where the work is done.
        self.home = result_device([x.device for x in weights.values()], given)
        self.device = home_of_float64(self.home)
        needed = {name: x for name, x in weights.items() if name in used}
        if stated is None and given.logarithmic:
            _refuse_plain_weights(needed, self._is_graph)
        dtype = given.working_dtype(list({x.dtype for x in needed.values()}))
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        self.dtype = given.total_dtype(dtype if self.device == self.home or dtype.itemsize < 8 else torch.float32)
        # The logarithm of a real weight needs more digits than that weight has.
        self._is_narrow = given.logarithmic and dtype.itemsize < 8
        own = {name: _own_copy(name, x, given, self.device, self._is_narrow) for name, x in needed.items()}
        ends = [end for x, _ in own.values() for end in extremes(x)]
        is_clean = all(end >= (-math.inf if given.logarithmic else 0) for end in ends)
        storage = {name: x for name, (x, _) in own.items()} if is_clean else self._cleaned(own, needed, way)
        #: The log-weights of the factors that the start symbol needs, each in storage of its own, with small masks.
        self.logs = {x: PatternedTensor.of(given.to_logs(storage[x]), own[x][1], -math.inf) for x in own}
        is_cyclic = any(map(self.rules.is_recursive, components))
        self._given_as = precision_of([x.physical for x in needed.values()], dtype) if is_cyclic else dtype
        self._unused = {
            name: _nothing(x.shape, -math.inf, torch.float64, HOST) for name, x in weights.items() if name not in used
        }
        self.way, self._passes = way, dict[tuple[bool, bool, bool], Inside]()
        if self.device != HOST and not self.prepare(self.rules, {}, [self.start]).program.suits_accelerator:
            self.device = HOST
            self._hold(moved([x.physical for x in self.logs.values()], HOST))
        #: The masks that some example cannot avoid.
        self.masks: Masks | None = None
        if given.logarithmic and not all(abs(end) <= LEAST_MASK for end in ends):
            self._shrink_masks(best=given.selective)

    @cached_property
    def fgg(self) -> FGG:
        """The grammar as graphs. A text gets them only for an answer that is made of their rules and nodes."""
        if isinstance(self._source, FGG):
            return self._source
        fgg = self._source.fgg()
        fgg.semiring = self._given
        return fgg

    @property
    def storage_dtype(self) -> torch.dtype:
        """The narrowest that a log-weight needs."""
        return torch.float32 if self._is_narrow else torch.float64

    def widened(self) -> Model:
        """The same with float64 log-weights, and so with derivatives in float64, which large sums of them need."""
        return self._wide_twin if self._is_narrow else self

    def inside(self, best: bool = False, everything: bool = False, is_precise: bool = False) -> Inside:
        """The pass for the total weight or for the `best`. Its targets are the start symbol, or all `nonterminals`.

        It computes in float64 if it `is_precise`, or finds the best. Otherwise loops may use the weights' own dtype.
        """
        is_narrow = self._is_narrow and not (best or is_precise)
        known = self._passes.get((best, is_narrow, True)) or self._passes.get((best, is_narrow, everything))
        if known is None:
            targets = self.nonterminals if everything else [self.start]
            with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():  # it is kept
                evaluation = self.prepare(self.rules, {}, targets, best, is_precise)
                known = self._passes[best, is_narrow, everything] = Inside.of(evaluation)
        return known

    def prepare(
        self,
        rules: RuleSet,
        more: Mapping[str, PatternedTensor],
        targets: Sequence[str],
        best: bool = False,
        is_precise: bool = False,
        **how: Any,
    ) -> Evaluation:
        """The model's rules or a variant of them, which may have `more` factors."""
        semiring = (ViterbiSemiring if best else LogSemiring)(torch.float64, self.device)
        how = {"way": self.way, "given_as": self._given_as, "may_differentiate": not best, **how}
        weights = {**self._unused, **self.logs, **more}
        plan = partial(prepare, rules, weights, self.sizes, self.tables, targets=targets, semiring=semiring, **how)
        found = plan(is_narrow=(is_narrow := self._is_narrow and not is_precise))
        has_loops = any(stage.way == "loops" for stage in found.program.stages)
        # A cycle magnifies the rounding of the loops that feed it.
        return plan() if is_narrow and has_loops and found.program.cost.components else found

    def totals(self, inside: Inside) -> Tensor:
        """The log of each example's total weight, or of its greatest."""
        z = inside.start()
        if self.batch or self.start_asst is not None:
            return self.by_example(z.physical, z.pattern, -math.inf)
        return inside.point.call.settings.semiring.sum(z.physical.reshape(-1), 0)

    def true_totals(self) -> Tensor:
        """The log of each example's total weight, with the masks at their own size."""
        totals = self.totals(self.inside())
        return totals if self.masks is None else totals + self.masks.forced * self.masks.saving

    def given_logs(self, name: str) -> Tensor:
        """The model's copy of a factor's log-weights, as a dense result with the masks at their own size."""
        x = self.logs[name]
        own = x.physical if self.masks is None else x.physical + self.multiples()[name] * self.masks.saving
        return self.result(place(own, x.pattern, -math.inf))

    def multiples(self) -> dict[str, Tensor]:
        """How many masks each log-weight holds, with the sign of the mask."""
        return {} if self.masks is None else dict(zip(self.logs, self.masks.multiples, strict=True))

    def refuse_coarse(self, errors: Tensor) -> None:
        """Refuse a query with these estimates of error, which come of totals that have few digits after the point."""
        if largest(errors) > USELESS_QUERY:
            raise PatternedError(
                f"the log-weights of {brief(self.start)} add up to so much that rounding would spoil this query; "
                "scale them down, or give all masks one size, such as -inf where no derivation needs the cell"
            )

    def by_example(self, storage: Tensor, pattern: Pattern, fill: float) -> Tensor:
        """The cells of the start symbol that are examples by themselves."""
        if self.start_asst is None:
            return PatternedTensor.of(storage, pattern, fill).to_dense()
        picks = {dim: range(index, index + 1) for dim, index in enumerate(self.start_asst)}
        return place(*narrow(storage, pattern, picks), fill).reshape(())

    def refuse(self, totals: Tensor, value: float, best: bool = False) -> None:
        """Refuse examples whose total is one of the two infinities."""
        if not math.isfinite(magnitude(totals)) and len(bad := (all_examples(totals) == value).nonzero()):
            cell = self.start_asst or tuple(bad[0].tolist()[bad.shape[1] - totals.dim() :])
            raise self.unusable(value, f" at {cell}" if cell else "", best)

    def refuse_impossible(self, inside: Inside) -> None:
        if not inside.patterns[self.start].is_full and math.prod(self.batch_shape) > thresholds.SMALL_BATCH:
            raise self.unusable(-math.inf, " at some of its cells")
        self.refuse(self.totals(inside), -math.inf)

    def unusable(self, total: float, where: str = "", best: bool = False) -> PatternedError:
        """The error for a total weight that is zero or infinite."""
        what = f"{brief(self.start)}{where}"
        if total > 0 and best:
            return PatternedError(f"{what} has no best derivation: a weight is infinite, or a cycle gains weight")
        if total > 0:
            return PatternedError(f"the total weight of {what} is infinite, so its derivations have no probabilities")
        hint = "; give a start_asst, or batch=False if its axes are not a batch" if self.batch_shape else ""
        return PatternedError(f"the total weight of {what} is zero: no derivation has a nonzero weight{hint}")

    def shape_of(self, name: str) -> tuple[int, ...]:
        if not isinstance(name, str) or name in self.rules.tables or name not in self.rules.shapes:
            known = sorted(self.rules.shapes.keys() - self.rules.tables)
            hint = "; for the labels of a variable, give the distribution evidence={}" * (
                self._is_graph and not self.aliases
            )
            raise PatternedError(
                f"{brief(name)} is no nonterminal or factor of the rules, which have {brief(known)}{hint}"
            )
        return tuple(self.sizes[size] for size in self.rules.shapes[name])

    def result(self, x: Tensor) -> Tensor:
        """With the dtype and the device of the weights."""
        return x.to(self.dtype).to(self.home)

    def nothing(self, shape: Sequence[int]) -> PatternedTensor:
        """Counts that are all zero."""
        return _nothing(shape, 0.0, self.dtype, self.home)

    def _cleaned(
        self, own: Mapping[str, tuple[Tensor, Pattern]], weights: Mapping[str, PatternedTensor], way: str | None
    ) -> dict[str, Tensor]:
        """The storage of its `own` weights, without those that are NaN or negative. None of those may be read."""
        storage, patterns = {name: x for name, (x, _) in own.items()}, {name: x for name, (_, x) in own.items()}
        why = ", so derivations have no probabilities; if the weights are logarithms, pass semiring=LogSemiring()"
        switches = [name for name, x in weights.items() if x.dtype == torch.bool]
        unused = {x: _nothing(self.shape_of(x), -math.inf, torch.float32, HOST) for x in self.rules.terminals}

        def again(marks: dict[str, PatternedTensor], **how: Any) -> Evaluation:
            return prepare(self.rules, unused | marks, self.sizes, self.tables, way=way, **how)

        reading = Reading(again, patterns, switches, self._given.zero)
        return storage | reading.cleaned(storage, dict.fromkeys(() if self._given.logarithmic else storage, why))

    def _hold(self, storage: Sequence[Tensor]) -> None:
        pairs = zip(self.logs.items(), storage, strict=True)
        self.logs, self._passes = {name: PatternedTensor.of(own, x.pattern, x.default) for (name, x), own in pairs}, {}

    @cached_property
    def _wide_twin(self) -> Model:
        twin = copy.copy(self)
        with torch.inference_mode(False), torch.enable_grad():  # a later query may be differentiated
            twin._widen()
        return twin

    def _widen(self) -> None:
        if self._is_narrow:
            for name, x in self.logs.items():
                check_cells(x.pattern.count, 8, f"a query of factor {brief(name)}")
            self._hold([x.physical.double() for x in self.logs.values()])
            self._is_narrow = False

    def _shrink_masks(self, best: bool) -> None:
        has_masks = any(largest(x.physical) > LEAST_MASK for x in self.logs.values())
        if not has_masks or largest(self.totals(self.inside(best))) <= LEAST_MASK:
            return
        self._widen()  # a score that is added to a small mask must keep its digits
        storage, totals = [x.physical for x in self.logs.values()], self.totals(self.inside(best))

        def solve(others: Sequence[Tensor]) -> Tensor:
            self._hold(others)
            return self.totals(self.inside(best))

        self.masks = find_masks(storage, totals, solve)
        self._hold(storage if self.masks is None else self.masks.shrunk(storage))

    def _checked(self, start_asst: Any) -> tuple[int, ...]:
        try:
            indices = tuple(map(operator.index, start_asst))
            if all(0 <= index < size for index, size in zip(indices, self.start_shape, strict=True)):
                return indices
        except (TypeError, ValueError):
            pass
        raise PatternedError(
            f"start_asst must be a tuple with an index for each axis of {brief(self.start)}, "
            f"which has shape {self.start_shape}; {brief(start_asst)} is not"
        )


def query_semiring(given: Any) -> BuiltinSemiring:
    if not is_native(semiring := checked(given) or _REAL):
        raise PatternedError(f"a query takes weights in one of the built-in semirings, not {brief(given)}")
    return semiring


def _nothing(shape: Sequence[int], default: float, dtype: torch.dtype, device: torch.device) -> PatternedTensor:
    return PatternedTensor.of(torch.zeros(0, dtype=dtype, device=device), Pattern.empty(shape), default)


def _refuse_plain_weights(weights: Mapping[str, PatternedTensor], is_graph: bool) -> None:
    """Weights that are taken for logarithms, though nobody has said so, must not look like probabilities."""
    numbers = [x.detach() for x in weights.values() if x.dtype != torch.bool and x.numel()]
    if any((x < 0).any() for x in numbers) or not any((x > 0).any() for x in numbers):
        return
    totals = (x.sum(dim) for x in numbers if x.ndim for dim in (None, *range(x.ndim)))
    if is_graph or any((x == 0).any() for x in numbers) or any(((x - 1).abs() < NORMALIZED).all() for x in totals):
        raise PatternedError(
            "these weights look like probabilities and not their logarithms; "
            "pass semiring=RealSemiring() if so, and otherwise semiring=ViterbiSemiring()"
        )


def _own_copy(
    name: str, x: PatternedTensor, given: BuiltinSemiring, device: torch.device, is_narrow: bool
) -> tuple[Tensor, Pattern]:
    """Its logarithms will be the model's own. It is float32 if the model `is_narrow`, and no digit is lost by that."""
    if x.dtype.is_complex:
        raise PatternedError("a grammar's weights cannot be complex")
    physical, pattern = in_semiring(x, given, name)
    values = with_digits(physical)
    fits = is_narrow and values.is_floating_point() and values.itemsize < 8
    dtype = torch.float32 if fits else torch.float64
    copies = 1 if given.logarithmic else 3  # the logarithm goes through two temporaries
    check_cells(pattern.count, dtype.itemsize * copies, f"a query of factor {brief(name)}")
    are_logs = given.logarithmic and given.sign > 0  # any others get their own storage as they are converted
    values = values.to(physical.device if device != HOST else HOST)
    return values.to(dtype, copy=are_logs, memory_format=torch.contiguous_format), pattern
