"""The CPU's code for a pass that was meant for a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ...emit import Extended, Scores, Traced
from ...ir import FLOAT64
from ...rules import TableChecks
from .. import passes
from ..choice import Setting, choice_for
from ..formats import fitted
from ..kernels import Form
from ..passes import Pass


def forward(form: Form, setting: Setting, inputs: Sequence[Tensor]) -> Pass:
    """In float64. The tables must be on the host."""
    theirs, numbers = setting.choice, replace(form.numbers, scalar=FLOAT64)
    if isinstance(numbers, Extended | Scores) and not isinstance(numbers, Traced):  # the GPU has subclasses of its own
        numbers = (
            Scores(FLOAT64, numbers.sign) if isinstance(numbers, Scores) else Extended(FLOAT64, numbers.is_careful)
        )
    choice = choice_for(theirs.rules, theirs.variant, setting.sizes, theirs.traits._replace(processors=0))
    own = fitted(form._replace(numbers=numbers, checks=TableChecks()), choice.schedule)
    return passes.forward(choice.compiled.kernel(own), choice.setting(*setting[1:]), copies(inputs))


def backward(solved: Pass, inputs: Sequence[Tensor], seeds: Sequence[Tensor], are_wanted: tuple[bool, ...]) -> Pass:
    return passes.backward(solved, copies(inputs), copies(seeds), are_wanted)


def copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x.cpu() for x in tensors]
