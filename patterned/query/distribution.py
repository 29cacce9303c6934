"""A grammar as a probability distribution over its derivations. Every query starts here."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..errors import PatternedError, brief
from ..grammar.domains import RangeDomain
from ..grammar.factors import FiniteFactor
from ..grammar.fgg import FGG, FactorGraph
from ..pattern import Pattern, narrow, place
from ..semiring import BoolSemiring, LogSemiring, MinPlusSemiring, RealSemiring, Semiring, ViterbiSemiring
from ..tensor import PatternedTensor, in_semiring
from ..transform.rewrite import singleton_fgg
from .compiled import Compiled
from .sum_product import SumProductCall

# A start tensor this small is made dense just to say which of its cells is zero.
_SMALL_BATCH = 2**20
_ALWAYS_LOGS = LogSemiring, ViterbiSemiring


class Distribution:
    """The weights as float64 logarithms, whatever `given` semiring they came in, and the start cells asked for.

    Those are one cell (`start_asst`), each cell by itself (`batch`), or all cells together.
    """

    def __init__(
        self,
        model: FGG | FactorGraph,
        start_asst: Sequence[int] | None,
        batch: bool,
        given: Semiring | None,
        best: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(model, FGG | FactorGraph):
            raise PatternedError(f"a query needs an FGG or a FactorGraph, not a {type(model).__name__}")
        given = given or RealSemiring()
        if not isinstance(given, (*_ALWAYS_LOGS, RealSemiring, MinPlusSemiring, BoolSemiring)):
            raise PatternedError(f"a query takes weights in one of the built-in semirings, not {brief(given)}")
        self.fgg = fgg = model if isinstance(model, FGG) else singleton_fgg(model)
        self.start, self.shape = fgg.start.name, fgg.shape(fgg.start)
        self.start_asst = None if start_asst is None else self._checked(start_asst)
        self.batch = batch and start_asst is None
        self.semiring = (ViterbiSemiring if best else LogSemiring)(torch.float64, given.device)
        self._options = options

        structure = Compiled.of(fgg).structure
        #: The nonterminals that the start symbol needs.
        self.nonterminals = [name for component in structure.components([self.start]) for name in component]
        used = {name for lhs in self.nonterminals for name in structure.edge_names(lhs)}
        weights = {name: factor.weights for name, factor in fgg.factors.items() if name in used}
        #: The log-weights of the factors that the start symbol needs, each in storage of its own.
        self.logs = {name: _as_logs(name, x, given) for name, x in weights.items()}
        dtype = given.working_dtype(list({x.dtype for x in weights.values()}))
        self.dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()

    def inside(
        self, targets: Sequence[str], fgg: FGG | None = None, probes: Mapping[str, PatternedTensor] | None = None
    ) -> list[PatternedTensor]:
        """Some nonterminals' tensors, in the model or in a variant of it that has further factors, `probes`."""
        fgg = fgg or self.fgg
        Compiled.of(fgg)
        twin = FGG()
        vars(twin).update(vars(fgg), factors={})  # the same rules, and so the same plans
        unused = {name: nothing(factor.shape) for name, factor in self.fgg.factors.items()}
        for name, logs in {**unused, **self.logs, **(probes or {})}.items():
            twin.factors[name] = FiniteFactor(map(RangeDomain, logs.pattern.shape), logs)
        call = SumProductCall(twin, targets, self.semiring, **self._options)
        # Whether a system counts as critical depends on how finely its weights were given.
        call.options = replace(call.options, epsilon=torch.finfo(self.dtype).eps)
        return call.run()

    def totals(self, z: PatternedTensor) -> Tensor:
        """The finite log of the total weight: one number, or for a batch, one for each cell of the start tensor."""
        if self.start_asst is not None:
            picks = {dim: range(index, index + 1) for dim, index in enumerate(self.start_asst)}
            totals = place(*narrow(z.physical, z.pattern, picks), -math.inf).reshape(())
        elif not self.batch:
            totals = self.semiring.sum(z.physical.reshape(-1), 0)
        elif z.pattern.is_full or math.prod(self.shape) <= _SMALL_BATCH:
            totals = z.to_dense()
        else:
            raise self._unusable(-math.inf, " at some of its cells")
        if len(bad := (~totals.isfinite()).nonzero()):
            cell = tuple(bad[0].tolist())
            shown = self.start_asst or cell
            raise self._unusable(totals[cell].item(), f" at {shown}" if shown else "")
        return totals

    def _unusable(self, total: float, where: str) -> PatternedError:
        what = f"{brief(self.start)}{where}"
        if total > 0 and self.semiring.selective:
            return PatternedError(f"{what} has no best derivation: a weight is infinite, or a cycle gains weight")
        if total > 0:
            return PatternedError(f"the total weight of {what} is infinite, so its derivations have no probabilities")
        hint = "; give a start_asst, or batch=False if its axes are not a batch" if self.batch and self.shape else ""
        return PatternedError(f"the total weight of {what} is zero: no derivation has a nonzero weight{hint}")

    def _checked(self, start_asst: Any) -> tuple[int, ...]:
        try:
            indices = tuple(map(operator.index, start_asst))
            if all(0 <= index < size for index, size in zip(indices, self.shape, strict=True)):
                return indices
        except (TypeError, ValueError):
            pass
        raise PatternedError(
            f"start_asst must be a tuple with an index for each axis of {brief(self.start)}, "
            f"which has shape {self.shape}; {brief(start_asst)} is not"
        )


def nothing(shape: Sequence[int], default: float = -math.inf, dtype: torch.dtype = torch.float64) -> PatternedTensor:
    """A tensor that stores no cell."""
    return PatternedTensor.of(torch.zeros(0, dtype=dtype), Pattern.empty(shape), default)


def _as_logs(name: str, x: PatternedTensor, given: Semiring) -> PatternedTensor:
    if x.dtype.is_complex:
        raise PatternedError("a grammar's weights cannot be complex")
    physical, pattern = in_semiring(x, given)
    values = physical.to(torch.float64, copy=True)
    if isinstance(given, MinPlusSemiring):
        values = -values
    elif not isinstance(given, _ALWAYS_LOGS):
        if (values < 0).any():
            raise PatternedError(
                f"factor {brief(name)} has the negative weight {values.min().item():g}, so derivations have no "
                "probabilities; if the weights are logarithms, pass semiring=LogSemiring()"
            )
        zero = values == 0  # the logarithm's derivative there would put NaN into a gradient
        values = values.masked_fill(zero, 1).log().masked_fill(zero, -math.inf)
    return PatternedTensor.of(values, pattern, -math.inf)
