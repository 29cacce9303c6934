"""A warm call on a GPU, in which the host does not wait.

With logarithms, a careful pass follows each quick one, and ends at once unless that was doubtful. The real semiring has
no format to fall back on there, so it waits to learn whether its numbers stayed in range. Braces and other aggregators
wait too, since the careful pass holds only for sums of products.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import thresholds, tolerances
from ...emit.gpu import careful, coarse_bits, status
from ...ir import FLOAT32, FLOAT64
from ...rules import TableChecks, Tables
from ...semiring import BuiltinSemiring
from ...targets.gpu import Refused
from ...util.devices import is_capturing, refuse_capture
from ..choice import Choice, compiled_for
from ..kernels import Form, Kernel
from ..passes import Pass
from ..repeat import Repeat
from ..stage import Loops
from .launches import Cue
from .passes import start_backward, start_forward, with_status
from .room import Allowance, lean

# The careful pass has its memory set aside in every call, and has one version only.
_SPARING = Allowance(thresholds.GPU_CAREFUL_BYTES, rank=-1)
_INTEGERS = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
_BAD_TABLE = "patterned: an entry of a look-up table is beyond its axis; with the tables on the CPU, the error names it"


class GpuRepeat(Repeat):
    """The blocks of its passes end with the quick pass's status, and then the careful one's."""

    def __init__(
        self, stage: Loops, semiring: BuiltinSemiring, inputs: Sequence[str], dtype: torch.dtype, checks: TableChecks
    ) -> None:
        super().__init__(stage, semiring, inputs, dtype)
        self._device, self._reads_tables, self._checks = stage.device, stage.choice.reads_tables, checks
        self._waits = self._is_real or self._rules.is_mixed
        if not stage.choice.compiled.program.bands:  # finding one would take a look at the tables
            self._variant = self._variant._replace(ignores_bands=bool(self._program.bands))
            self._program = compiled_for(self._rules, self._variant).program

    def table(self, given: Any) -> Any:
        if not isinstance(given, Tensor) or given.dtype not in _INTEGERS:
            return super().table(given)
        if self._reads_tables or given.device != self._device:
            refuse_capture(given.device, "the host must see the tables of these rules")
            return super().table(given.cpu())
        return given.to(torch.int64, memory_format=torch.contiguous_format, copy=self.keeps).contiguous()

    def _forward(
        self, kernel: Kernel, choice: Choice, sizes: Mapping[str, int], tables: Tables, inputs: Sequence[Tensor]
    ) -> Pass | None:
        are_unseen = not all(isinstance(x, np.ndarray) for x in tables.values())
        if are_unseen and choice.reads_tables:
            return None
        cue = Cue(trusted=self._trusted(kernel.form), checks_tables=are_unseen)
        try:
            solved = start_forward(kernel, choice.setting(sizes, tables), inputs, cue)
            if are_unseen and self._checks.ceilings:
                torch._assert_async(solved.blocks[-1][status.HAS_BAD_TABLE] == 0, _BAD_TABLE)
            if self._waits:
                return self._if_sound(solved)
            second = _careful(solved, inputs, Cue(solved.blocks[-1], True), solved.results)
        except Refused:  # the general way says why
            return None
        return solved._replace(blocks=[*solved.blocks, second.blocks[-1]])

    def _backward(
        self, solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]
    ) -> Sequence[Tensor] | None:
        try:
            if self._waits:
                started = start_backward(solved, inputs, seeds, are_wanted)
                found = self._if_sound(started) if self._is_real else started
                return None if found is None else found.results
            first, totals = solved.blocks[-2:]
            results = start_backward(solved, inputs, seeds, are_wanted, Cue(first)).results
            again = _careful(solved, inputs, cue := Cue(first, True, totals), None)
            return start_backward(again, inputs, seeds, are_wanted, cue, results, _SPARING).results
        except Refused:
            return None

    def _if_sound(self, started: Pass) -> Pass | None:
        """A captured graph cannot ask. Its results are then NaN if they may be wrong."""
        words = started.blocks[-1]
        if is_capturing(words.device):
            is_unsound = words[status.HAS_LEFT_RANGE] + words[status.IS_DOUBTFUL] * self._rules.is_mixed != 0
            for x in started.results:
                x.masked_fill_(is_unsound, math.nan)
            return started
        if started.shares[0].kernel.nest.flowing is not None:
            for x in started.results:  # infinities of both signs count too
                words[status.IS_DOUBTFUL].add_(x.sum().isnan())
        found = with_status(started)
        return None if found.has_left_range or found.is_doubtful else found

    def _trusted(self, form: Form) -> float:
        if form.numbers.scalar == FLOAT32:
            return tolerances.TRUSTED_LOG[FLOAT32]
        if self._waits or (self._semiring.selective and not self.keeps):
            return math.inf
        return 2.0 ** coarse_bits(form.numbers)


def _careful(quick: Pass, inputs: Sequence[Tensor], cue: Cue, results: Sequence[Tensor] | None) -> Pass:
    """For gradients it computes each example again, from checkpoints if that is much of the batch."""
    form, setting, examples = quick.form, quick.setting, quick.setting.choice.nest.examples
    is_few = examples is None or setting.sizes[examples] < thresholds.GPU_CAREFUL_EXAMPLES
    checks, schedule = form.checks._replace(ceilings=()), form.schedule._replace(scalar=FLOAT64)
    own = lean(
        form._replace(numbers=careful(form.numbers), schedule=schedule, checks=checks),
        is_few or form.schedule.has_checkpoints,
    )
    return start_forward(setting.choice.compiled.kernel(own), setting, inputs, cue, results, _SPARING)
