"""The stage that runs compiled loops. It picks the narrowest format of numbers that proves to be enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import tolerances
from ..analysis import Variant, pieces_in
from ..emit import Extended, Numbers, Reals, Scores
from ..engine import Cost, Duals, Run, Tensors, TensorStage, refuse_bad_weights
from ..errors import brief
from ..ir import FLOAT32, FLOAT64
from ..pattern import Pattern, check_copy
from ..rules import RuleSet, count_terms, terms_formula
from ..schedule import Schedule, Traits
from ..semiring import BuiltinSemiring
from .kernels import Compiled, Form
from .passes import DTYPES, Parts, Pass, Setting, backward, forward

_SCALARS = {dtype: scalar for scalar, dtype in DTYPES.items()}


def scalars_of(inputs: Mapping[str, Tensor], outputs: Sequence[str], dtype: torch.dtype) -> tuple[tuple[str, str], ...]:
    return (*((name, _SCALARS[x.dtype]) for name, x in inputs.items()), *((x, _SCALARS[dtype]) for x in outputs))


def numbers_for(semiring: BuiltinSemiring, scalar: str) -> Numbers:
    """Booleans run as the scores 0 and −∞."""
    if semiring.selective:
        return Scores(scalar, semiring.sign)
    return Extended(scalar) if semiring.logarithmic else Reals(scalar)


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
        return is_careful and any(x.isposinf().any() for x in solved.results[0].values())

    # From here on, `parts` are values or gradients, and then their tangents if the numbers are dual.

    def _solve(self, parts: Sequence[Tensors], run: Run) -> Pass:
        inputs, semiring = self._inputs(parts, run), run.native
        scalars = scalars_of(inputs[0], [self.variant.output(name) for name in self.patterns], torch.float64)
        form = Form(
            self.schedule, numbers_for(semiring, self.schedule.scalar), scalars, self.for_gradients, len(parts) > 1
        )
        if form.schedule.scalar == FLOAT32 and form.is_dual:
            form = _wider(form)
        solved = forward(self.compiled.kernel(form), self.setting, inputs)
        if solved.is_doubtful:
            refuse_bad_weights(parts[0], self.compiled.inputs, math.nan, run)
        while not is_enough(solved):
            solved = forward(self.compiled.kernel(_wider(solved.kernel.form)), self.setting, inputs)
        run.trip_if(solved.has_left_range and semiring.is_real)
        for part, results in zip(parts, solved.results, strict=True):
            for name in self.patterns:
                result = results[self.variant.output(name)]
                part[name] = (result if semiring.logarithmic or semiring.is_real else result == 0).to(run.device)
        return solved

    def _differentiate(self, parts: Sequence[Tensors], gradients: Sequence[Tensors], run: Run, solved: Pass) -> None:
        values, inputs = parts[0], self._inputs(parts, run)
        wanted = frozenset(
            x for x in self.compiled.inputs if x not in gradients[0].unwanted and values[x].is_floating_point()
        )
        seeds = [
            {
                self.variant.output(x): _like(own.get(x), solved.results[0][self.variant.output(x)])
                for x in self.patterns
            }
            for own in gradients
        ]
        found, form = backward(solved, inputs, seeds, wanted), solved.kernel.form
        if form.numbers == Reals(FLOAT64) and has_nan(found):
            found = backward(forward(self.compiled.kernel(_wider(form)), self.setting, inputs), inputs, seeds, wanted)
        run.trip_if(found.has_left_range and run.semiring.is_real)
        for total, own in zip(gradients, found.results, strict=True):
            total.accumulate((name, x.view(values[name].shape).to(values[name])) for name, x in own.items())

    def _inputs(self, parts: Sequence[Tensors], run: Run) -> Parts:
        semiring, values = run.native, {}
        for name in self.compiled.inputs:
            x = parts[0][name].detach().cpu()
            x = x if semiring.logarithmic or semiring.is_real else x.bool().float().log()
            values[name] = as_input(x, name, semiring.is_real or len(parts) > 1)
        return [values, *({name: _like(own.get(name), x) for name, x in values.items()} for own in parts[1:])]


def as_input(x: Tensor, name: str, is_wide: bool) -> Tensor:
    """Contiguous, in a type that the code reads. Its gradient gets that type, and real ones need a wide range."""
    dtype = torch.float32 if not is_wide and x.itemsize < 8 and x.is_floating_point() else torch.float64
    if x.dtype is dtype and x.is_contiguous():
        return x
    check_copy(x, f"a copy of {brief(name)}")
    return x.detach().to(dtype).contiguous()


def _like(x: Tensor | None, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if x is None else x.detach().to(like).contiguous()


def is_enough(solved: Pass) -> bool:
    numbers = solved.kernel.form.numbers
    if isinstance(numbers, Extended) and not numbers.is_careful:
        return not solved.is_doubtful and solved.largest <= tolerances.TRUSTED_LOG[numbers.scalar]
    is_hasty = numbers == Reals(FLOAT64) and (solved.is_doubtful or solved.kernel.form.is_dual)
    return not (is_hasty and has_nan(solved))


def has_nan(found: Pass) -> bool:
    """Infinities of both signs count too."""
    return any(math.isnan(x.sum()) for own in found.results for x in own.values())


def _wider(form: Form) -> Form:
    """The next format: float64 after float32, and then the careful one, which has no matrix products."""
    schedule, numbers = form.schedule, form.numbers
    if numbers.scalar == FLOAT32:
        return form._replace(
            schedule=schedule._replace(scalar=FLOAT64, width=schedule.width // 2),
            numbers=replace(numbers, scalar=FLOAT64),
        )
    assert isinstance(numbers, Extended | Reals)
    return form._replace(schedule=schedule._replace(matrices=frozenset()), numbers=replace(numbers, is_careful=True))
