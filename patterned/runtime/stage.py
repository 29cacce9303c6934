"""The stage that runs compiled loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import Any

import torch
from torch import Tensor

from ..analysis import Variant, pieces_in
from ..emit import Extended, Reals
from ..engine import Cost, Duals, Run, Tensors, TensorStage, refuse_bad_weights
from ..ir import FLOAT32, FLOAT64
from ..pattern import Pattern
from ..rules import RuleSet, count_terms, terms_formula
from ..schedule import Schedule, Traits
from .formats import as_inputs, has_nan, is_enough, numbers_for, typed, wider
from .kernels import Compiled, Form
from .passes import Pass, Setting, backward, forward


@dataclass(frozen=True)
class Loops(TensorStage):
    """Compiled code with the sizes and tables of one call. It runs on the CPU."""

    rules: RuleSet
    compiled: Compiled
    variant: Variant
    traits: Traits
    schedule: Schedule
    setting: Setting
    patterns: Mapping[str, Pattern]
    #: Whether a backward pass may follow.
    for_gradients: bool
    #: Makes a stage that computes the same in torch operations.
    traceable: Callable[[], TensorStage]

    way = "loops"

    def __str__(self) -> str:
        program, sizes = self.compiled.program, self.setting.sizes
        names = dict.fromkeys(x.array for x in pieces_in(program.steps) if x.array in self.variant.charts)
        heading = f"{', '.join(names)}: {self.way}, at most {terms_formula(self.compiled.spaces, sizes)}"
        return "\n  ".join(
            [heading, f"schedule: {self.schedule}", *str(self.compiled.nest(self.schedule)).splitlines()]
        )

    def check(self) -> None:
        self.compiled.nest(self.schedule).check()

    @cached_property
    def cost(self) -> Cost:
        cells = count_terms(
            [x.sizes for x in self.compiled.program.arrays.values() if x.kind == "chart"], self.setting.sizes
        )
        terms = count_terms(self.compiled.spaces, self.setting.sizes)
        return Cost(operations=terms, elements=cells, cells=cells, products=terms)

    def forward(self, values: Tensors, run: Run) -> Pass:
        return self._solve([values], run)

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: Pass) -> None:
        if self._is_unbounded(memo):
            self.backward_by_trace(values, gradients, run, None)
        else:
            self._differentiate([values], [gradients], run, memo)

    def forward_duals(self, x: Duals, run: Run, memo: Pass) -> Any:
        if self._is_unbounded(memo):
            return super().forward_duals(x, run, None)
        return self._solve([Tensors(x.values), x.tangents], run)

    def backward_duals(self, x: Duals, gradients: Duals, run: Run, memo: Pass | None) -> None:
        if memo is None:
            super().backward_duals(x, gradients, run, None)
        else:
            self._differentiate(x, gradients, run, memo)

    def trace(self, values: Tensors, run: Run, memo: Any) -> None:
        self.trace_through(self.traceable(), values, run, None)

    def _is_unbounded(self, solved: Pass) -> bool:
        """Whether a sum of logarithms is +∞. The compiled code would give its terms no shares."""
        is_careful = solved.kernel.form.numbers == Extended(FLOAT64, is_careful=True)
        return is_careful and any(x.isposinf().any() for x in solved.results)

    # From here on, `parts` are values or gradients, and then their tangents if the numbers are dual.

    def _solve(self, parts: Sequence[Tensors], run: Run) -> Pass:
        inputs, semiring, names = self._inputs(parts, run), run.native, self.compiled.inputs
        given = typed(names, [x.dtype for x in inputs[: len(names)]])
        outputs = tuple((self.variant.output(name), FLOAT64) for name in self.patterns)
        form = Form(
            self.schedule,
            numbers_for(semiring, self.schedule.scalar),
            given,
            outputs,
            self.for_gradients,
            len(parts) > 1,
        )
        solved = self._forward(wider(form) if form.is_dual and form.schedule.scalar == FLOAT32 else form, inputs)
        if solved.is_doubtful:
            refuse_bad_weights(parts[0], names, math.nan, run)
        while not is_enough(solved):
            solved = self._forward(wider(solved.kernel.form), inputs)
        run.trip_if(solved.has_left_range)
        for (part, name), result in zip(product(parts, self.patterns), solved.results, strict=True):
            result = result if semiring.logarithmic or semiring.is_real else result == 0
            part[name] = result.view(self.patterns[name].physical_shape).to(run.device)
        return solved

    def _differentiate(self, parts: Sequence[Tensors], gradients: Sequence[Tensors], run: Run, solved: Pass) -> None:
        values, inputs, names = parts[0], self._inputs(parts, run), self.compiled.inputs
        are_wanted = tuple(x not in gradients[0].unwanted and values[x].is_floating_point() for x in names)
        seeds = [_like(own.get(name), values[name]) for own in gradients for name in self.patterns]
        form = solved.kernel.form._replace(keeps=True)
        found = backward(solved if solved.kernel.form.keeps else self._forward(form, inputs), inputs, seeds, are_wanted)
        if form.numbers == Reals(FLOAT64) and has_nan(found):
            found = backward(self._forward(wider(form), inputs), inputs, seeds, are_wanted)
        run.trip_if(found.has_left_range)
        for (total, name), x in zip(product(gradients, compress(names, are_wanted)), found.results, strict=True):
            total.accumulate([(name, x.to(values[name]))])

    def _forward(self, form: Form, inputs: Sequence[Tensor]) -> Pass:
        return forward(self.compiled.kernel(form), self.setting, inputs)

    def _inputs(self, parts: Sequence[Tensors], run: Run) -> list[Tensor]:
        semiring, names = run.native, self.compiled.inputs
        weights = [parts[0][name].detach().cpu() for name in names]
        weights = weights if semiring.logarithmic or semiring.is_real else [x.bool().float().log() for x in weights]
        tangents = [_like(own.get(name), parts[0][name]) for own in parts[1:] for name in names]
        return as_inputs(weights, semiring.is_real or len(parts) > 1) + tangents


def _like(x: Tensor | None, like: Tensor) -> Tensor:
    """Contiguous and in float64, with zeros for None."""
    if x is None:
        return torch.zeros(like.shape, dtype=torch.float64, device="cpu")
    return as_inputs([x.detach().cpu()], True)[0]
