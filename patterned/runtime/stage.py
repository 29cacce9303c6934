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

from ..analysis import pieces_in
from ..emit import Extended, Given, Reals, traced_numbers
from ..engine import Cost, Duals, Run, Tensors, TensorStage, refuse_bad_weights
from ..errors import LimitError, PatternedError, brief
from ..ir import FLOAT32, FLOAT64
from ..pattern import Pattern
from ..rules import RuleSet, count_terms, terms_formula
from ..semiring import Operations
from ..util.devices import HOST
from . import passes
from .choice import Choice, Setting
from .formats import as_inputs, described, fitted, has_nan, is_enough, numbers_for, wider
from .gpu import passes as gpu_passes
from .kernels import Form
from .passes import Pass
from .report import memory_lines
from .trails import best_cells, trails


@dataclass(frozen=True)
class Loops(TensorStage):
    """Compiled code with the sizes and tables of one call."""

    rules: RuleSet
    setting: Setting
    patterns: Mapping[str, Pattern]
    #: Whether a backward pass may follow.
    for_gradients: bool
    #: Makes a stage that computes the same in torch operations.
    traceable: Callable[[], TensorStage]

    #: Those of a user's semiring.
    operations: Operations | None = None
    way = "loops"

    @property
    def choice(self) -> Choice:
        return self.setting.choice

    @property
    def device(self) -> torch.device:
        return HOST if self.choice.gpu is None else self.choice.gpu.device

    def __str__(self) -> str:
        choice = self.choice
        pieces = pieces_in(choice.compiled.program.steps)
        terms = terms_formula(choice.compiled.spaces, self.setting.sizes)
        names = dict.fromkeys(x.array for x in pieces if x.array in choice.variant.charts)
        heading = f"{', '.join(names)}: {self.way}, at most {terms}"
        on_gpu = [f"on {choice.gpu.name}, with {choice.teams[0]:,} threads for each example"] if choice.gpu else []
        return "\n  ".join([heading, f"schedule: {choice.schedule}", *on_gpu, *str(choice.nest).splitlines()])

    def memory(self, run: Run) -> tuple[list[str], int]:
        """Lines on what is demanded, kept and computed again, and the bytes that both passes take."""
        given = tuple((name, Given(FLOAT64)) for name in self.choice.compiled.inputs)
        return memory_lines(self._form(given, run, False), self.setting)

    def check(self) -> None:
        self.choice.nest.check()

    @cached_property
    def cost(self) -> Cost:
        compiled, sizes = self.choice.compiled, self.setting.sizes
        cells = count_terms([x.sizes for x in compiled.program.arrays.values() if x.kind == "chart"], sizes)
        terms = count_terms(compiled.spaces, sizes)
        return Cost(operations=terms, elements=cells, cells=cells, products=terms)

    def best_cells(
        self, values: Tensors, run: Run, memo: Pass, names: Sequence[str]
    ) -> dict[str, tuple[Tensor, Pattern]]:
        """Some charts, with just the cells of one best derivation of each result. The memo must be for gradients."""
        shapes = {name: tuple(self.setting.sizes[size] for size in self.rules.shapes[name]) for name in names}
        inputs = self._inputs([values], run)
        return best_cells((gpu_passes.trails if self.choice.gpu else trails)(memo, inputs), inputs, shapes)

    def forward(self, values: Tensors, run: Run) -> Pass | None:
        """The memo is None if listing had to stand in."""
        if (solved := self._solve([values], run)).is_doubtful and self.rules.is_mixed:
            self._find_nan(values, run)
            return None
        return solved

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: Pass | None) -> None:
        if memo is None or self._is_unbounded(memo):
            self.backward_by_trace(values, gradients, run, None)
        else:
            self._differentiate([values], [gradients], run, memo)

    def forward_duals(self, x: Duals, run: Run, memo: Pass | None) -> Any:
        if memo is not None and not self._is_unbounded(memo):
            solved = self._solve([Tensors(x.values), tangents := Tensors(x.tangents)], run)
            if not self._is_spoilt(solved):
                x.tangents.update(tangents)
                return solved
        return super().forward_duals(x, run, None)

    def backward_duals(self, x: Duals, gradients: Duals, run: Run, memo: Pass | None) -> None:
        found = [own.twin() for own in gradients]
        if memo is None or self._is_spoilt(self._differentiate(x, found, run, memo)):
            super().backward_duals(x, gradients, run, None)
            return
        for total, own in zip(gradients, found, strict=True):
            total.update(own)

    def trace(self, values: Tensors, run: Run, memo: Any) -> None:
        self.trace_through(self.traceable(), values, run, None)

    def _is_unbounded(self, solved: Pass) -> bool:
        """Whether a sum of logarithms is +∞. The compiled code would give its terms no shares."""
        is_careful = solved.form.numbers == Extended(FLOAT64, is_careful=True)
        return is_careful and any(x.isposinf().any() for x in solved.results)

    def _is_spoilt(self, dual: Pass) -> bool:
        """Whether a tangent of 0 may have met an infinite slope in braces. Listing makes 0 of that."""
        return self.rules.is_mixed and any(x.isnan().any() for x in dual.results)

    def _find_nan(self, values: Tensors, run: Run) -> None:
        """The loops have met NaN. Listing tells whether a result reads it, and if none does, gives the results."""
        try:
            with torch.no_grad():
                self.trace(values, run, None)
        except LimitError:
            given = (f"factor {brief(x)} holds" for x in self.choice.compiled.inputs if values[x].isnan().any())
            raise PatternedError(
                f"{next(given, 'some braces or sums come out as')} NaN; if no result should depend on those cells, "
                "keep the rules from them by a condition"
            ) from None

    # From here on, `parts` are values or gradients, and then their tangents if the numbers are dual.

    def _solve(self, parts: Sequence[Tensors], run: Run) -> Pass:
        inputs, names = self._inputs(parts, run), self.choice.compiled.inputs
        form = self._form(described(names, inputs), run, len(parts) > 1)
        solved = self._forward(wider(form) if form.is_dual and form.schedule.scalar == FLOAT32 else form, inputs)
        if solved.is_doubtful and not self.rules.is_mixed:
            refuse_bad_weights(parts[0], names, math.nan, run)
        while not is_enough(solved):
            solved = self._forward(wider(solved.form), inputs)
        run.trip_if(solved.has_left_range)
        for (part, name), result in zip(product(parts, self.patterns), solved.results, strict=True):
            result = result == 0 if run.dtype == torch.bool else result
            part[name] = result.view(self.patterns[name].physical_shape).to(run.device)
        return solved

    def _differentiate(self, parts: Sequence[Tensors], gradients: Sequence[Tensors], run: Run, solved: Pass) -> Pass:
        values, inputs, names = parts[0], self._inputs(parts, run), self.choice.compiled.inputs
        are_wanted = tuple(x not in gradients[0].unwanted and values[x].is_floating_point() for x in names)
        seeds = [self._like(own.get(name), values[name]) for own in gradients for name in self.patterns]
        form, backward = solved.form._replace(keeps=True), (gpu_passes if self.choice.gpu else passes).backward
        found = backward(solved if solved.form.keeps else self._forward(form, inputs), inputs, seeds, are_wanted)
        if form.numbers == Reals(FLOAT64) and has_nan(found):
            found = backward(self._forward(wider(form), inputs), inputs, seeds, are_wanted)
        run.trip_if(found.has_left_range)
        for (total, name), x in zip(product(gradients, compress(names, are_wanted)), found.results, strict=True):
            total.accumulate([(name, x.to(values[name]).view(values[name].shape))])
        return found

    def _form(self, inputs: tuple[tuple[str, Given], ...], run: Run, is_dual: bool) -> Form:
        schedule, variant = self.choice.schedule, self.choice.variant
        outputs = tuple((variant.output(name), Given(FLOAT64)) for name in self.patterns)
        numbers = traced_numbers(self.operations) if self.operations else numbers_for(run.native, schedule.scalar)
        numbers = numbers if run.saturation is None else Reals(FLOAT64, True, run.saturation)
        return fitted(Form(schedule, numbers, inputs, outputs, self.for_gradients, is_dual), schedule)

    def _forward(self, form: Form, inputs: Sequence[Tensor]) -> Pass:
        return (gpu_passes if self.choice.gpu else passes).forward(
            self.choice.compiled.kernel(form), self.setting, inputs
        )

    def _inputs(self, parts: Sequence[Tensors], run: Run) -> list[Tensor]:
        """With their axes of length 1, which storage lacks."""
        semiring, names = run.semiring, self.choice.compiled.inputs
        shapes = (map(self.setting.sizes.__getitem__, self.choice.nest.arrays[name].sizes) for name in names)
        weights = [
            parts[0][x].detach().to(self.device).reshape(tuple(shape)) for x, shape in zip(names, shapes, strict=True)
        ]
        weights = [x.bool().float().log() for x in weights] if run.dtype == torch.bool else weights
        tangents = [self._like(own.get(name), parts[0][name]) for own in parts[1:] for name in names]
        is_dual = len(parts) > 1
        in_place = () if is_dual else self.choice.seldom_read
        return as_inputs(weights, names, semiring.is_real or is_dual or bool(self.operations), in_place) + tangents

    def _like(self, x: Tensor | None, like: Tensor) -> Tensor:
        """Contiguous and in float64, with zeros for None."""
        if x is None:
            return torch.zeros(like.shape, dtype=torch.float64, device=self.device)
        return as_inputs([x.detach().to(self.device)], [""], True, ())[0]
