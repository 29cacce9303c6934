"""The loops of an earlier call, for other sizes and tables. Each pass gives None where that stage would do more."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor

from ..analysis import Unordered
from ..rules import Tables
from ..semiring import BuiltinSemiring
from .formats import as_inputs, has_nan, is_enough, numbers_for, typed
from .kernels import Compiled, Form, Kernel
from .passes import Pass, Work, backward, forward
from .plan import choose_for, program_for, rough_sizes, setting_for, work_of
from .stage import Loops


class Repeat:
    def __init__(self, stage: Loops, semiring: BuiltinSemiring, inputs: Sequence[str], dtype: torch.dtype) -> None:
        """`dtype` is that of the one output."""
        self.inputs, self.keeps, self._dtype, self._is_real = inputs, stage.for_gradients, dtype, semiring.is_real
        self._rules, self._semiring, self._variant, self._traits = stage.rules, semiring, stage.variant, stage.traits
        self._known: dict[Hashable, tuple[Compiled, Kernel, Work]] = {}

    def forward(self, sizes: Mapping[str, int], tables: Tables, weights: Sequence[Tensor]) -> Pass | None:
        for name, least in self._variant.least_entries:
            if tables[name].min(initial=least) < least:
                return None
        inputs = as_inputs(weights, self._is_real)
        try:
            if (known := self._known.get(like := (*rough_sizes(sizes), *map(Tensor.element_size, inputs)))) is None:
                known = self._known[like] = self._choose(sizes, inputs)
            compiled, kernel, work = known
            solved = forward(kernel, setting_for(compiled, kernel.nest, sizes, tables, work), inputs)
        except Unordered:
            return None
        return None if solved.has_left_range or solved.is_doubtful or not is_enough(solved) else solved

    def backward(
        self, solved: Pass, weights: Sequence[Tensor], seed: Tensor, are_wanted: tuple[bool, ...]
    ) -> Sequence[Tensor] | None:
        """Autograd gives the gradients their weights' types."""
        found = backward(solved, as_inputs(weights, self._is_real), as_inputs([seed], False), are_wanted)
        return None if self._is_real and (found.has_left_range or has_nan(found)) else found.results

    def _choose(self, sizes: Mapping[str, int], inputs: Sequence[Tensor]) -> tuple[Compiled, Kernel, Work]:
        schedule = choose_for(self._rules, self._variant, sizes, self._traits)
        compiled, numbers = (
            program_for(self._rules, self._variant, schedule),
            numbers_for(self._semiring, schedule.scalar),
        )
        output = typed(map(self._variant.output, self._variant.outputs), [self._dtype])
        kernel = compiled.kernel(
            Form(schedule, numbers, typed(self.inputs, [x.dtype for x in inputs]), output, self.keeps)
        )
        return compiled, kernel, work_of(compiled, kernel.nest, sizes)
