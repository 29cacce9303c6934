"""The loops of an earlier call, for other sizes and tables. Each pass gives None where that stage would do more."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor

from ..analysis import Unordered
from ..rules import Tables
from ..semiring import BuiltinSemiring
from .kernels import Form, Kernel
from .passes import Pass, Work, backward, forward
from .plan import choose_for, program_for, rough_sizes, setting_for, work_of
from .spares import own_copy
from .stage import Loops, as_input, has_nan, is_enough, numbers_for, scalars_of


class Repeat:
    def __init__(self, stage: Loops, semiring: BuiltinSemiring, inputs: Sequence[str], dtype: torch.dtype) -> None:
        """`dtype` is that of the one output."""
        self.inputs, self.keeps, self._dtype, self._is_real = inputs, stage.for_gradients, dtype, semiring.is_real
        self._rules, self._semiring, self._variant, self._traits = stage.rules, semiring, stage.variant, stage.traits
        self._output = stage.variant.output(*stage.variant.outputs)
        self._known: dict[Hashable, tuple[Kernel, Work]] = {}

    def forward(self, sizes: Mapping[str, int], tables: Tables, weights: Sequence[Tensor]) -> Pass | None:
        for name, least in self._variant.least_entries:
            if tables[name].min(initial=least) < least:
                return None
        inputs, tables = self._named(weights), {name: own_copy(x) for name, x in tables.items()}  # for the backward pass
        try:
            if (known := self._known.get(like := (*rough_sizes(sizes), *[x.dtype for x in weights]))) is None:
                known = self._known[like] = self._choose(sizes, inputs)
            solved = forward(known[0], setting_for(known[0].nest, sizes, tables, known[1]), [inputs])
        except Unordered:
            return None
        return None if solved.has_left_range or solved.is_doubtful or not is_enough(solved) else solved

    def backward(self, solved: Pass, weights: Sequence[Tensor], seed: Tensor, needs: Sequence[bool]) -> list[Tensor | None] | None:
        """Autograd gives the gradients their weights' types."""
        wanted = frozenset([name for name, needed in zip(self.inputs, needs, strict=True) if needed])
        found = backward(solved, [self._named(weights)], [{self._output: seed.contiguous()}], wanted)
        if self._is_real and (found.has_left_range or has_nan(found)):
            return None
        return list(map(found.results[0].get, self.inputs))

    def _named(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        return {name: as_input(x, name, self._is_real) for name, x in zip(self.inputs, weights, strict=True)}

    def _choose(self, sizes: Mapping[str, int], inputs: Mapping[str, Tensor]) -> tuple[Kernel, Work]:
        schedule = choose_for(self._rules, self._variant, sizes, self._traits)
        compiled = program_for(self._rules, self._variant, schedule)
        scalars = scalars_of({name: inputs[name] for name in compiled.inputs}, [self._output], self._dtype)
        kernel = compiled.kernel(Form(schedule, numbers_for(self._semiring, schedule.scalar), scalars, self.keeps))
        return kernel, work_of(compiled, kernel.nest, sizes)
