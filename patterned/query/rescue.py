"""Doing a pass again after floats have left their range in it.

Wide numbers settle the matter, but only listed cells run in them. So a large program of another kind is first run in
logarithms, which mostly shows that nothing was lost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import tolerances
from ..engine import Program, Run, Schedule, Tensors, WideRun
from ..errors import LimitError
from ..pattern import transfer
from ..semiring import LogSemiring

_LOG = LogSemiring()


@dataclass(frozen=True)
class Rescue:
    program: Program
    #: Plans the same job in listed cells.
    listed: Callable[[], Program]
    settings: Run
    targets: Sequence[str]
    #: That of the caller's results.
    dtype: torch.dtype

    def values(self, inputs: Tensors) -> WideRun | None:
        """A wide run, unless the plain one is shown to have the right results."""
        if self._checks_first:
            plain, logs = self._both_passes(inputs)
            if all(self.agree(plain.values[name], logs.values[name].exp()) for name in self.targets):
                return None
        return self._wide_run(inputs)

    def gradients(self, inputs: Tensors, seeds: Tensors) -> WideRun | None:
        """The same for the gradients. Logarithms cannot check those of weights that no derivation uses."""
        if not self._checks_first:
            return self._wide_run(inputs)
        plain, logs = self._both_passes(inputs)
        sizes = {name: seed.abs().double() for name, seed in seeds.items()}
        flows = {name: _LOG.mul(x.log(), logs.values[name]) for name, x in sizes.items()}
        unit = max((float(x.max()) for x in flows.values() if x.numel()), default=-math.inf)
        if math.isfinite(unit):
            found = plain.gradients(self.program, seeds.twin(sizes))
            counts = logs.gradients(self.program, seeds.twin({name: (x - unit).exp() for name, x in flows.items()}))
            for name in counts.keys() & found.keys() & inputs.keys():
                is_used = counts[name] > tolerances.FAINT**2
                expected = (counts[name].log() + unit - logs.values[name]).exp()
                if not self.agree(found[name][is_used], expected[is_used]):
                    return self._wide_run(inputs)
        return None

    def results(self, wide: WideRun) -> dict[str, Tensor]:
        """The targets' storage, as the program would have left it."""
        found, zero, device = wide.results(), self.settings.semiring.zero, self.settings.device
        patterns = {name: (wide.stage.patterns[name], self.program.patterns[name]) for name in self.targets}
        return {name: transfer(found[name], *pair, zero).to(device) for name, pair in patterns.items()}

    def backward(self, wide: WideRun, inputs: Tensors, seeds: Tensors) -> Tensors:
        ours, theirs = self.program.patterns, wide.stage.patterns
        gradients = seeds.twin({name: transfer(x, ours[str(name)], theirs[str(name)], 0) for name, x in seeds.items()})
        wide.backward(inputs, gradients, self.settings)
        return gradients

    def agree(self, found: Tensor, expected: Tensor) -> bool:
        """Whether the caller would see no more than rounding between them."""
        info = torch.finfo(self.dtype if self.dtype.is_floating_point else torch.float64)
        found, expected = (x.double().clamp(-info.max, info.max) for x in (found, expected))
        return torch.allclose(found, expected, tolerances.LOST_TO_RANGE, info.tiny)

    @property
    def _is_listed(self) -> bool:
        return len(self.program.stages) == 1 and isinstance(self.program.stages[0], Schedule)

    @property
    def _checks_first(self) -> bool:
        is_large = self.program.cost.operations > tolerances.LISTED_FOR_RANGE
        return is_large and self.settings.semiring.is_real and not self._is_listed

    def _both_passes(self, inputs: Tensors) -> tuple[_Pass, _Pass]:
        """Those over the sizes of the weights, since logarithms have no sign."""
        sizes = {name: x.detach().to(self.settings.device, torch.float64).abs() for name, x in inputs.items()}
        logs = {name: x.log() for name, x in sizes.items()}
        run = self.settings
        return _Pass.of(self.program, sizes, run), _Pass.of(self.program, logs, run._replace(semiring=_LOG))

    def _wide_run(self, inputs: Tensors) -> WideRun:
        try:
            (stage,) = (self.program if self._is_listed else self.listed()).stages
        except LimitError as error:
            remedy = "; solve it in the log semiring" * self.settings.semiring.is_real
            raise LimitError(f"numbers leave the range of float64, and for wider ones {error}{remedy}") from None
        assert isinstance(stage, Schedule)
        return WideRun.of(stage, inputs, self.settings)


class _Pass(NamedTuple):
    values: Tensors
    memos: Sequence[Any]
    run: Run

    @staticmethod
    def of(program: Program, inputs: Mapping[Any, Tensor], run: Run) -> _Pass:
        return _Pass(values := Tensors(inputs), program.forward(values, run), run)

    def gradients(self, program: Program, gradients: Tensors) -> Tensors:
        """Those of all tensors, given the seeds."""
        program.backward(self.values, gradients, self.run, self.memos)
        return gradients
