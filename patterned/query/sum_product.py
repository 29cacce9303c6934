"""The sum-product of a grammar, as a differentiable function of its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..contract import contract
from ..engine.memory import Memory
from ..engine.replay import replay
from ..errors import PatternedError, brief
from ..grammar.fgg import FGG
from ..grammar.graph import EdgeLabel, NodeLabel
from ..lower.observations import Derived
from ..lower.program import Program
from ..pattern import Pattern
from ..semiring import BuiltinSemiring, RealSemiring, Semiring
from ..solve.options import Options, Report
from ..tensor import PatternedTensor, in_semiring
from .compiled import Compiled


def sum_product(
    fgg: FGG,
    *,
    method: str = "newton",
    semiring: Semiring | None = None,
    tol: float | None = None,
    kmax: int = 1000,
    j_precompute: bool = False,
) -> PatternedTensor:
    """The start symbol's tensor: the sum, over all derivations, of the product of their weights.

    The weights must already be in `semiring` (by default the real one). `method` is "newton",
    "fixed-point" or "linear". `tol` is relative to each entry, and by default as tight as the dtype
    allows. `kmax` limits the steps for each recursive component. `j_precompute` has no effect.
    """
    return SumProductCall(fgg, [fgg.start.name], semiring, method, tol, kmax).run()[0]


def sum_products(
    fgg: FGG,
    *,
    method: str = "newton",
    semiring: Semiring | None = None,
    tol: float | None = None,
    kmax: int = 1000,
    j_precompute: bool = False,
) -> dict[EdgeLabel, PatternedTensor]:
    """The tensor of every label that the rules use, terminals first. Options are those of `sum_product`."""
    labels = labels_in_order(fgg)
    targets = [label.name for label in labels if label.is_nonterminal]
    found = dict(zip(targets, SumProductCall(fgg, targets, semiring, method, tol, kmax).run(), strict=True))
    return {label: fgg.factors[label.name].weights if label.is_terminal else found[label.name] for label in labels}


def labels_in_order(fgg: FGG) -> list[EdgeLabel]:
    """The terminals by first appearance, then the nonterminals, each after those it depends on."""
    structure = Compiled.of(fgg).structure
    names = [name for name in structure.types if name in structure.terminals]
    names += [name for component in structure.components(structure.nonterminals) for name in component]
    return [
        EdgeLabel(name, map(NodeLabel, structure.types[name]), is_terminal=terminal, is_nonterminal=not terminal)
        for name in names
        for terminal in [name in structure.terminals]
    ]


class SumProductCall:
    """One evaluation of some nonterminals: the compiled program, its options and its input `storage`."""

    def __init__(
        self,
        fgg: FGG,
        targets: Sequence[str],
        semiring: Semiring | None = None,
        method: str = "newton",
        tol: float | None = None,
        kmax: int = 1000,
        progress: Callable[[str, float], None] | None = None,
    ) -> None:
        if not isinstance(fgg, FGG):
            raise PatternedError(f"a sum-product needs an FGG, not a {type(fgg).__name__}")
        self.semiring = semiring = semiring or RealSemiring()
        self._targets, compiled = targets, Compiled.of(fgg)
        self._structure, sizes = compiled.structure, compiled.sizes(fgg)
        self._weights = weights = {name: factor.weights for name, factor in fgg.factors.items()}
        if missing := self._structure.terminals.difference(weights):
            raise PatternedError(f"terminal {brief(min(missing))} is used in a rule, but has no weights")
        self.dtype = semiring.working_dtype(list({x.physical.dtype for x in weights.values()}))
        if self.dtype.is_complex:
            raise PatternedError("a grammar's weights cannot be complex")
        if self.dtype == torch.int64:
            self.dtype = torch.get_default_dtype()
        epsilon = torch.finfo(self.dtype if self.dtype.is_floating_point else torch.float64).eps
        self.options = Options(method, tol, kmax, epsilon, progress)
        if method == "linear" and (name := self._structure.nonlinear_rule(targets)) is not None:
            raise PatternedError(
                f"method 'linear' cannot solve {brief(name)}, which has a rule with two or more edges "
                "from its own recursion; use 'newton'"
            )

        observed = {
            name: tuple(dim for dim, axis in enumerate(x.pattern.axes) if axis.is_runtime)
            for name, x in weights.items()
            if x.pattern.has_runtime_table
        }
        if observed:
            compiled, derived = compiled.absorbing(observed)
            weights = weights | {name: self._derive(recipe) for name, recipe in derived.items()}
        read, zero = compiled.structure.terminals, semiring.zero
        self.storage = [x.physical for x in weights.values()]
        patterns: list[Pattern | None] = [x.pattern if name in read else None for name, x in weights.items()]
        for number, x in enumerate(weights.values()):
            if (x.default != zero or x.physical.dtype is torch.bool) and patterns[number] is not None:
                self.storage[number], patterns[number] = in_semiring(x, semiring)
        self.program: Program = compiled.program(sizes, list(weights), patterns, targets)
        self._memos: Sequence[Any] = ()

    def run(self) -> list[PatternedTensor]:
        """The targets' tensors, linked to autograd."""
        if isinstance(self.semiring, BuiltinSemiring):
            return self.wrap(SumProduct.apply(self, *self.storage))
        with torch.enable_grad():
            memory = self.load(self.storage)
        replay(self.program.schedule, memory, self.semiring, self.options, None)
        return self.wrap(self.program.outputs(memory, self.dtype))

    def wrap(self, outputs: Sequence[Tensor]) -> list[PatternedTensor]:
        """What `SumProduct.apply` returned, as patterned tensors."""
        pairs = zip(outputs, self.program.patterns, strict=True)
        return [PatternedTensor.of(physical, pattern, self.semiring.zero) for physical, pattern in pairs]

    def reports(self) -> list[Report]:
        """How each recursive component was solved in the last run."""
        return [solution.report() for solution in self.program.schedule.solutions(self._memos)]

    def load(self, storage: Sequence[Tensor]) -> Memory:
        schedule, dtype = self.program.schedule, self.dtype
        if dtype.is_floating_point:
            # Only matrix products gain from a narrower type. Cycles need the digits, and real products the range.
            narrow = schedule.has_blocks and not schedule.has_cycles and not isinstance(self.semiring, RealSemiring)
            dtype = torch.promote_types(dtype, torch.float32) if narrow else torch.float64
        device = next((x.device for x in storage if not x.is_cpu), torch.device(self.semiring.device))
        return self.program.load(storage, self.semiring, dtype, device)

    def forward(self, storage: Sequence[Tensor]) -> tuple[Memory, Sequence[Any]]:
        assert isinstance(self.semiring, BuiltinSemiring)
        memory, schedule = self.load(storage), self.program.schedule
        least = self.program.least_input(memory)
        if least != least or (least < 0 and isinstance(self.semiring, RealSemiring)):
            self._check_weights()
        self._memos = memos = schedule.forward(memory, self.semiring, self.options)
        for solution in schedule.solutions(memos):
            if solution.noteworthy:
                solution.report().warn()
        return memory, memos

    def _check_weights(self) -> None:
        fed = self._structure.recursion_fed_by(self._targets) if isinstance(self.semiring, RealSemiring) else {}
        for name, x in self._weights.items():
            values = in_semiring(x, self.semiring)[0].detach() if name in self._structure.terminals else None
            if values is not None and values.isnan().any():
                raise PatternedError(f"factor {brief(name)} holds NaN")
            if values is not None and name in fed and (values < 0).any():
                raise PatternedError(
                    f"factor {brief(name)} has the negative weight {values.min().item()} and feeds the recursive "
                    f"nonterminal {brief(fed[name])}; a least solution needs weights from 0 to Infinity"
                )

    def _derive(self, recipe: Derived) -> PatternedTensor:
        storage, patterns = zip(
            *(in_semiring(self._weights[name], self.semiring) for name in recipe.operands), strict=True
        )
        physical, pattern = contract(recipe.equation, patterns, [x.to(self.dtype) for x in storage], self.semiring)
        result = PatternedTensor.of(physical, pattern, self.semiring.zero)
        return PatternedTensor(result.to_dense()) if pattern.has_runtime_table else result


class SumProduct(torch.autograd.Function):
    """The autograd function behind `sum_product`. It maps the factors' storage to the results' storage.

        call = SumProduct.prepare(fgg, method="newton")
        (z,) = call.wrap(SumProduct.apply(call, *call.storage))

    The gradient is that of the solution, not of the iterations, and lies on each input's own pattern.
    It can be differentiated once more.
    """

    @staticmethod
    def prepare(fgg: FGG, **options: Any) -> SumProductCall:
        """Compile a grammar, or find it compiled. The options are those of `sum_product`."""
        return SumProductCall(fgg, [fgg.start.name], **options)

    @staticmethod
    def forward(ctx: Any, call: SumProductCall, *storage: Tensor) -> tuple[Tensor, ...]:
        ctx.call, (ctx.memory, ctx.memos) = call, call.forward(storage)
        ctx.save_for_backward(*storage)
        ctx.set_materialize_grads(False)
        return tuple(call.program.outputs(ctx.memory, call.dtype))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, *_Gradient.apply(ctx, len(grads), *grads, *ctx.saved_tensors)
        return None, *_input_gradients(ctx, grads, ctx.saved_tensors)


def _input_gradients(run: Any, grads: Sequence[Tensor | None], storage: Sequence[Tensor]) -> list[Tensor | None]:
    program, needs = run.call.program, run.needs_input_grad[1:]
    gradients = program.seed(run.memory, grads, needs)
    program.schedule.backward(run.memory, gradients, run.call.semiring, run.memos)
    return program.input_gradients(gradients, storage, needs)


class _Gradient(torch.autograd.Function):
    """The backward pass of `SumProduct` as a function of the output gradients and the weights."""

    @staticmethod
    def forward(ctx: Any, run: Any, outputs: int, *tensors: Any) -> tuple[Tensor | None, ...]:
        ctx.run, ctx.outputs = run, outputs
        ctx.save_for_backward(*tensors)
        found = _input_gradients(run, tensors[:outputs], tensors[outputs:])
        return tuple(grad if grad is None else grad.clone() for grad in found)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        call: SumProductCall = ctx.run.call
        leaves: list[Any] = [
            x if x is None else x.detach().requires_grad_(x.is_floating_point()) for x in ctx.saved_tensors
        ]
        grads, storage = leaves[: ctx.outputs], leaves[ctx.outputs :]
        with torch.enable_grad():
            memory = call.load(storage)
            replay(call.program.schedule, memory, call.semiring, call.options, ctx.run.memos)
            first = _vector_jacobian(call.program.outputs(memory, call.dtype), grads, storage, create_graph=True)
            second = _vector_jacobian(first, directions, leaves, create_graph=False)
        return None, None, *second


def _vector_jacobian(
    outputs: Sequence[Tensor | None],
    vectors: Sequence[Tensor | None],
    inputs: Sequence[Tensor | None],
    create_graph: bool,
) -> list[Tensor | None]:
    pairs = zip(outputs, vectors, strict=True)
    total = sum((x * v).sum() for x, v in pairs if x is not None and v is not None and x.requires_grad)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    if not isinstance(total, Tensor):
        return [None] * len(inputs)
    found = iter(torch.autograd.grad(total, wanted, create_graph=create_graph, allow_unused=True))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]
