"""The sum-product of an `FGG`, as a differentiable function of its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..grammar import FGG, Bound, EdgeLabel, NodeLabel, bound_rules, rules_of
from ..semiring import Semiring
from ..solve import Options
from ..tensor import PatternedTensor
from ..util import uncompiled
from ..util.transforms import in_any_transform
from .autograd import Value
from .evaluation import Evaluation, prepare
from .slices import total_of


@uncompiled
def sum_product(
    fgg: FGG,
    *,
    method: str = "newton",
    semiring: Semiring | None = None,
    tol: float | None = None,
    kmax: int | None = None,
    j_precompute: bool = False,
    way: str | None = None,
) -> PatternedTensor:
    """The start symbol's tensor: the sum, over all derivations, of the product of their weights.

    The weights must already be in `semiring` (by default the real one, or that of the grammar's module). `method` is
    "newton", "fixed-point" or "linear". `tol` is relative to each entry, and by default as tight as the dtype allows.
    `kmax` limits the steps for each recursive component, and accepts a lower bound if they run out. `j_precompute` has
    no effect. `way` forces a way of running wherever it applies, which changes only the speed.
    """
    how = partial(prepare_with, semiring=semiring or fgg.semiring, method=method, tol=tol, kmax=kmax, way=way)
    return total_of(bound_rules(fgg), how)


@uncompiled
def sum_products(
    fgg: FGG,
    *,
    method: str = "newton",
    semiring: Semiring | None = None,
    tol: float | None = None,
    kmax: int | None = None,
    j_precompute: bool = False,
    way: str | None = None,
) -> dict[EdgeLabel, PatternedTensor]:
    """The tensor of every label that the rules use, terminals first. Options are those of `sum_product`."""
    bound, labels = bound_rules(fgg), labels_in_order(fgg)
    targets = [label.name for label in labels if label.is_nonterminal]
    evaluation = prepare_with(bound, targets, semiring or fgg.semiring, method, tol, kmax, way=way)
    found = dict(zip(targets, evaluation.run(), strict=True))
    return {label: fgg.factors[label.name].weights if label.is_terminal else found[label.name] for label in labels}


def labels_in_order(fgg: FGG) -> list[EdgeLabel]:
    """The terminals by first appearance, then the nonterminals, each after those it depends on."""
    rules = rules_of(fgg)
    names = [name for name in rules.shapes if name in rules.terminals]
    names += [name for component in rules.components(rules.nonterminals) for name in component]
    return [
        EdgeLabel(name, map(NodeLabel, rules.shapes[name]), is_terminal=terminal, is_nonterminal=not terminal)
        for name in names
        for terminal in [name in rules.terminals]
    ]


def prepare_with(
    bound: Bound,
    targets: Sequence[str] | None = None,
    semiring: Semiring | None = None,
    method: str = "newton",
    tol: float | None = None,
    kmax: int | None = None,
    progress: Callable[[str, float], None] | None = None,
    j_precompute: bool = False,
    way: str | None = None,
    **how: Any,
) -> Evaluation:
    """`prepare`, with the options as `sum_product` spells them."""
    return prepare(
        *bound, targets=targets, semiring=semiring, options=Options(method, tol, kmax, progress), way=way, **how
    )


class SumProduct(torch.autograd.Function):
    """The autograd function behind `sum_product`. It maps the factors' storage to the results' storage.

        call = SumProduct.prepare(fgg, method="newton")
        (z,) = call.wrap(SumProduct.apply(call, *call.storage))

    The gradient is that of the solution, not of the iterations, and lies on each input's own pattern.
    """

    @classmethod
    @uncompiled
    def apply(cls, call: Evaluation, *storage: Tensor) -> tuple[Tensor, ...]:
        """The storage of the results, from that of the factors."""
        # A transform needs the form of function that `solve` chooses, which would skip a subclass's own passes.
        if in_any_transform() and (cls.forward, cls.backward) == (SumProduct.forward, SumProduct.backward):
            return tuple(call.solve(storage)[1])
        return tuple(super().apply(call, *call.exact(storage)))

    @staticmethod
    def forward(ctx: Any, call: Evaluation, *storage: Tensor) -> tuple[Tensor, ...]:
        """Solve the grammar, and keep what `backward` needs."""
        _ticket, *outputs = Value.forward(ctx, call.request(), *storage)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        """None for the call, and then the gradient of each factor's storage."""
        return Value.backward(ctx, None, *grads)

    @staticmethod
    @uncompiled
    def prepare(fgg: FGG, **options: Any) -> Evaluation:
        """Compile a grammar, or find it compiled. The options are those of `sum_product`."""
        bound, semiring = bound_rules(fgg), options.pop("semiring", None)
        return prepare_with(bound, semiring=semiring or fgg.semiring, **options, may_differentiate=True)
