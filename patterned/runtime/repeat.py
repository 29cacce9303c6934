"""The loops of an earlier call, for other sizes and tables. Each pass gives None where that stage would do more."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis import Unordered
from ..emit import Given
from ..errors import LimitError
from ..limits import fits_in_memory
from ..rules import TableChecks, Tables
from ..semiring import BuiltinSemiring
from ..util.spares import own_copy
from .choice import Choice, choice_for, compiled_for, rough_sizes, with_bands
from .formats import as_inputs, described, has_nan, is_enough, numbers_for
from .kernels import Form, Kernel
from .passes import Pass, backward, forward
from .stage import Loops

_DTYPE = attrgetter("dtype")


class Repeat:
    def __init__(self, stage: Loops, semiring: BuiltinSemiring, inputs: Sequence[str], dtype: torch.dtype) -> None:
        """`dtype` is that of the one output."""
        self.inputs, self.keeps, self._semiring, self._is_real = inputs, stage.for_gradients, semiring, semiring.is_real
        self._rules, self._variant, self._traits = stage.rules, stage.choice.variant, stage.choice.traits
        self._program, self._gpu, self._checks = (
            compiled_for(self._rules, self._variant).program,
            stage.choice.gpu,
            TableChecks(),
        )
        (name,), scalar = self._variant.outputs, str(dtype).removeprefix("torch.")
        self._takes_any_seed = len(self._rules.shapes[name]) < 2  # that of a sum has a stride of 0
        self._outputs = ((self._variant.output(name), Given(scalar, self._takes_any_seed)),)
        self._choices, self._kernels = dict[Hashable, Choice](), dict[Hashable, Kernel]()

    def table(self, given: Any) -> Any:
        """A copy, since the backward pass reads it too. It is None unless it has integers, and fits."""
        try:
            table = given.numpy() if type(given) is Tensor else np.asarray(given)
        except (ValueError, TypeError, RuntimeError):
            return None
        return own_copy(table) if table.dtype.kind in "ib" and fits_in_memory(8 * table.size) else None

    def forward(self, sizes: Mapping[str, int], tables: Tables, weights: Sequence[Tensor]) -> Pass | None:
        for name, least in self._variant.least_entries:
            if tables[name].min(initial=least) < least:
                return None
        try:
            sizes, tables = with_bands(self._program, sizes, tables)
            if (choice := self._choices.get(like := tuple(rough_sizes(sizes)))) is None:
                choice = choice_for(self._rules, self._variant, sizes, self._traits, None, self._gpu)
                self._choices[like] = choice
            inputs = as_inputs(weights, self.inputs, self._is_real, choice.seldom_read)
            key = choice, *map(_DTYPE, inputs), *map(Tensor.is_contiguous, inputs)
            if (kernel := self._kernels.get(key)) is None:
                kernel = self._kernels[key] = self._kernel(choice, inputs)
            return self._forward(kernel, choice, sizes, tables, inputs)
        except (Unordered, LimitError):
            return None

    def backward(
        self, solved: Pass, weights: Sequence[Tensor], seed: Tensor, are_wanted: tuple[bool, ...]
    ) -> Sequence[Tensor] | None:
        """Autograd gives the gradients their weights' types."""
        inputs = as_inputs(weights, self.inputs, self._is_real, solved.setting.choice.seldom_read)
        stays = self._takes_any_seed and seed.data_ptr() and not seed.is_neg()
        return self._backward(solved, inputs, [seed] if stays else as_inputs([seed], [""], False, ()), are_wanted)

    def _forward(
        self, kernel: Kernel, choice: Choice, sizes: Mapping[str, int], tables: Tables, inputs: Sequence[Tensor]
    ) -> Pass | None:
        solved = forward(kernel, choice.setting(sizes, tables), inputs)
        return None if solved.has_left_range or solved.is_doubtful or not is_enough(solved) else solved

    def _backward(
        self, solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]
    ) -> Sequence[Tensor] | None:
        found = backward(solved, inputs, seeds, are_wanted)
        return None if self._is_real and (found.has_left_range or has_nan(found)) else found.results

    def _kernel(self, choice: Choice, inputs: Sequence[Tensor]) -> Kernel:
        numbers, given = numbers_for(self._semiring, choice.schedule.scalar), described(self.inputs, inputs)
        return choice.compiled.kernel(
            Form(choice.schedule, numbers, given, self._outputs, self.keeps, checks=self._checks)
        )
