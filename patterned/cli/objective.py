"""The objective of `sum-product`, which is the result weighted by -o, and its gradients and expected counts."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..errors import PatternedWarning
from ..grammar import FGG, bound_rules
from ..query import evaluate
from ..semiring import BuiltinSemiring, LogSemiring, RealSemiring
from ..solve import Options
from ..tensor import PatternedTensor
from .weights import convert


def differentiate_objective(z: PatternedTensor, objective: PatternedTensor, semiring: BuiltinSemiring) -> float:
    """Run the backward pass, and return the objective's value."""
    total = _weighted(z, convert(objective, semiring, "-o"), semiring)
    if total.requires_grad:
        total.backward(retain_graph=True)  # `log_objective` may pass through -n again
    return total.item()


def gradient_of(x: PatternedTensor) -> PatternedTensor:
    grad = x.grad
    return PatternedTensor.of(torch.zeros_like(x.physical), x.pattern, math.nan) if grad is None else grad


def expected_counts(
    weights: Sequence[PatternedTensor], total: float, semiring: BuiltinSemiring, in_logs: Callable[[], Tensor | None]
) -> list[PatternedTensor]:
    """`in_logs` gives the logarithm of a real objective, which serves if that has left the range of floats."""
    slopes, is_defined = [gradient_of(x).physical for x in weights], total != semiring.zero and math.isfinite(total)
    if semiring.is_real:
        is_in_range = sys.float_info.min <= abs(total) < math.inf
        if not is_in_range and (log := in_logs()) is not None and log.isfinite() and log.requires_grad:
            found = torch.autograd.grad(log, [x.leaf for x in weights], materialize_grads=True)
            slopes, total, is_defined = [x.view_as(like) for x, like in zip(found, slopes, strict=True)], 1, True
        slopes = [semiring.mul(x.physical.detach(), slope) / total for x, slope in zip(weights, slopes, strict=True)]
    counts = slopes if is_defined else [torch.full_like(x, math.nan) for x in slopes]
    defaults = [0.0 if x.default == semiring.zero else math.nan for x in weights]
    return list(map(PatternedTensor.of, counts, [x.pattern for x in weights], defaults))


def log_objective(fgg: FGG, objective: PatternedTensor, options: Options) -> Tensor | None:
    """The logarithm of a real objective. None if a weight is negative."""
    (rules, weights, sizes, tables), log = bound_rules(fgg), LogSemiring()
    if any(x.default < 0 or (x.physical < 0).any() for x in (objective, *weights.values())):
        return None
    with warnings.catch_warnings(action="ignore", category=PatternedWarning):  # the first pass has given them
        logs = {name: _logs(x) for name, x in weights.items()}
        return _weighted(evaluate(rules, logs, sizes, tables, semiring=log, options=options)[0], _logs(objective), log)


def _logs(x: PatternedTensor) -> PatternedTensor:
    default = math.log(x.default) if x.default else -math.inf
    return PatternedTensor.of(RealSemiring().to_logs(x.physical), x.pattern, default)


def _weighted(z: PatternedTensor, weights: PatternedTensor, semiring: BuiltinSemiring) -> Tensor:
    return semiring.sum(semiring.mul(weights.stored_on(z.pattern).to(z.device), z.physical).reshape(-1), 0)
