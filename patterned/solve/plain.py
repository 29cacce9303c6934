"""Iteration from zero under autograd, which needs nothing of a semiring but its two operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import tolerances
from .options import Options
from .outcome import Report


class Iterated(NamedTuple):
    """The end of a plain iteration."""

    made: Report

    @property
    def calls_for_warning(self) -> bool:
        return not self.made.converged

    def report(self) -> Report:
        return self.made


def iterate_plainly(
    apply: Callable[[Tensor], Tensor], zeros: Tensor, name: Callable[[int], str], options: Options
) -> tuple[Tensor, Iterated]:
    """Repeat x ↦ apply(x) until no entry changes by more than the tolerance."""
    x, limit = zeros, options.most_steps(len(zeros))
    for steps in range(limit + 1):
        after = apply(x)
        old, new = x.detach().double(), after.detach().double()
        changes = torch.where(x == after, 0, ((new - old) / new).abs().nan_to_num(1, 1).clamp(min=tolerances.FAINT))
        change = float(changes.max())
        converged = change <= (options.tol or 0)
        if converged or steps == limit:
            break
        x = torch.where(changes > 0, after, x)
    return x, Iterated(Report(name(int(changes.argmax())), len(x), "plain", steps, change, converged))
