"""The loops of an earlier call, for other sizes and tables. Each pass gives None where that stage would do more."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from torch import Tensor

from ..analysis import Unordered
from ..rules import Tables
from ..semiring import BuiltinSemiring
from .kernels import Compiled, Form, Kernel
from .passes import Pass, backward, forward
from .plan import choose_for, program_for, rough_sizes, setting_for
from .stage import SCALARS, Loops, as_input, has_nan, is_enough, numbers_for


class Repeat:
    def __init__(self, stage: Loops, semiring: BuiltinSemiring, inputs: Sequence[str]) -> None:
        self.inputs, self.keeps = inputs, stage.for_gradients
        self._rules, self._semiring, self._variant, self._traits = stage.rules, semiring, stage.variant, stage.traits
        self._kernels: dict[Hashable, tuple[Compiled, Kernel]] = {}

    def forward(self, sizes: Mapping[str, int], tables: Tables, weights: Sequence[Tensor]) -> Pass | None:
        if any(tables[name].min(initial=least) < least for name, least in self._variant.least_entries):
            return None
        inputs = self._named(weights)
        try:
            if (known := self._kernels.get(rough := (*rough_sizes(sizes), *[x.dtype for x in weights]))) is None:
                known = self._kernels[rough] = self._kernel(sizes, inputs)
            compiled, kernel = known
            solved = forward(kernel, setting_for(compiled, kernel.nest, sizes, tables), [inputs])
        except Unordered:
            return None
        is_lost = solved.has_left_range and self._semiring.is_real
        return None if is_lost or solved.is_doubtful or not is_enough(solved) else solved

    def backward(
        self, solved: Pass, weights: Sequence[Tensor], seed: Tensor, needs: Sequence[bool]
    ) -> list[Tensor | None] | None:
        wanted = frozenset([name for name, needed in zip(self.inputs, needs, strict=True) if needed])
        seeds = dict.fromkeys(solved.results[0], seed.double().contiguous())
        found = backward(solved, [self._named(weights)], [seeds], wanted)
        if self._semiring.is_real and (found.has_left_range or has_nan(found)):
            return None
        return list(map(found.results[0].get, self.inputs))  # autograd gives them their weights' types

    def _named(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        return {name: as_input(x, name, self._semiring.is_real) for name, x in zip(self.inputs, weights, strict=True)}

    def _kernel(self, sizes: Mapping[str, int], inputs: Mapping[str, Tensor]) -> tuple[Compiled, Kernel]:
        schedule = choose_for(self._rules, self._variant, sizes, self._traits)
        compiled = program_for(self._rules, self._variant, schedule)
        scalars = tuple([(name, SCALARS[inputs[name].dtype]) for name in compiled.inputs])
        return compiled, compiled.kernel(
            Form(schedule, numbers_for(self._semiring, schedule.scalar), scalars, self.keeps)
        )
