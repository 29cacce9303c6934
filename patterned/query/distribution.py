"""A grammar as a probability distribution over its derivations. Every query starts here."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import thresholds
from ..errors import PatternedError, brief
from ..grammar import FGG, FactorGraph, rules_of, sizes_of
from ..pattern import Pattern, check_cells, narrow, place
from ..rules import RuleSet
from ..semiring import BuiltinSemiring, LogSemiring, RealSemiring, Semiring, ViterbiSemiring, is_native
from ..solve import Options
from ..tensor import PatternedTensor, in_semiring
from ..transform import singleton_fgg
from .evaluation import evaluate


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
        way: str | None = None,
        best: bool = False,
        options: Options | None = None,
    ) -> None:
        if not isinstance(model, FGG | FactorGraph):
            raise PatternedError(f"a query needs an FGG or a FactorGraph, not a {type(model).__name__}")
        given = given or RealSemiring()
        if not is_native(given):
            raise PatternedError(f"a query takes weights in one of the built-in semirings, not {brief(given)}")
        self.fgg = fgg = model if isinstance(model, FGG) else singleton_fgg(model)
        self.start, self.shape = fgg.start.name, fgg.shape(fgg.start)
        self.start_asst = None if start_asst is None else self._checked(start_asst)
        self.batch = batch and start_asst is None
        self.semiring = (ViterbiSemiring if best else LogSemiring)(torch.float64, given.device)
        self._options, self._way = options or Options(), way

        self.rules = rules = rules_of(fgg)
        self.sizes = sizes_of(fgg, rules)
        #: The nonterminals that the start symbol needs.
        self.nonterminals = [name for component in rules.components([self.start]) for name in component]
        used = {name for lhs in self.nonterminals for name in rules.reads(lhs)}
        weights = {name: factor.weights for name, factor in fgg.factors.items() if name in used}
        #: The log-weights of the factors that the start symbol needs, each in storage of its own.
        self.logs = {name: _as_logs(name, x, given) for name, x in weights.items()}
        dtype = given.working_dtype(list({x.dtype for x in weights.values()}))
        self.dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()

    def inside(
        self, targets: Sequence[str], rules: RuleSet | None = None, probes: Mapping[str, PatternedTensor] | None = None
    ) -> list[PatternedTensor]:
        """Some nonterminals' tensors, under the model's rules or a variant that has further factors, `probes`."""
        unused = {name: nothing(factor.shape) for name, factor in self.fgg.factors.items() if name not in self.logs}
        weights = {**unused, **self.logs, **(probes or {})}
        how: dict[str, Any] = {
            "semiring": self.semiring,
            "options": self._options,
            "way": self._way,
            "given_as": self.dtype,
        }
        return evaluate(rules or self.rules, weights, self.sizes, targets=targets, **how)

    def totals(self, z: PatternedTensor) -> Tensor:
        """The finite log of the total weight: one number, or for a batch, one for each cell of the start tensor."""
        if self.start_asst is not None:
            picks = {dim: range(index, index + 1) for dim, index in enumerate(self.start_asst)}
            totals = place(*narrow(z.physical, z.pattern, picks), -math.inf).reshape(())
        elif not self.batch:
            totals = self.semiring.sum(z.physical.reshape(-1), 0)
        elif z.pattern.is_full or math.prod(self.shape) <= thresholds.SMALL_BATCH:
            totals = z.to_dense()
        else:
            raise self.unusable(-math.inf, " at some of its cells")
        if len(bad := (~totals.isfinite()).nonzero()):
            cell = tuple(bad[0].tolist())
            shown = self.start_asst or cell
            raise self.unusable(totals[cell].item(), f" at {shown}" if shown else "")
        return totals

    def unusable(self, total: float, where: str = "") -> PatternedError:
        """The error for a total weight that is zero or infinite."""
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


def _as_logs(name: str, x: PatternedTensor, given: BuiltinSemiring) -> PatternedTensor:
    if x.dtype.is_complex:
        raise PatternedError("a grammar's weights cannot be complex")
    physical, pattern = in_semiring(x, given)
    copies = 1 if given.logarithmic else 3  # the logarithm goes through two temporaries
    check_cells(pattern.count, 8 * copies, f"a query of factor {brief(name)}")
    values = physical.to(torch.float64, copy=True)
    if not given.logarithmic and (values < 0).any():
        raise PatternedError(
            f"factor {brief(name)} has the negative weight {values.min().item():g}, so derivations have no "
            "probabilities; if the weights are logarithms, pass semiring=LogSemiring()"
        )
    return PatternedTensor.of(given.to_logs(values), pattern, -math.inf)
