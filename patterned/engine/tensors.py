"""What the stages over whole tensors share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..contract import multiple
from ..errors import PatternedError, brief
from ..pattern import Pattern, transfer
from ..util import remembered
from .stage import Run, Stage

#: The name of a tensor, or the number of a constant that the compiler made.
Label = str | int


class Tensors(dict[Label, Tensor]):
    """The storage of tensors by name, or their gradients. A gradient that is missing is zero."""

    #: Among gradients, the tensors whose gradient nobody asks for.
    unwanted: frozenset[Label] = frozenset()

    def accumulate(self, gradients: Iterable[tuple[Label, Tensor]]) -> None:
        for name, gradient in gradients:
            self[name] = self[name] + gradient if name in self else gradient

    def with_constants(self, constants: Mapping[Label, Constant], run: Run) -> Mapping[Label, Tensor]:
        return self | {label: x.storage(run) for label, x in constants.items()} if constants else self

    def take_in(self, found: dict[Label, Tensor], constants: Iterable[Label], values: Tensors, run: Run) -> None:
        """Add a stage's gradients, each on its tensor's device. The numbers of its constants are the stage's own."""
        for label in constants:
            found.pop(label, None)
        if run.device.type != "cpu":
            found = {label: x.to(values[label].device) for label, x in found.items()}
        self.accumulate([(label, found.pop(label)) for label in self.keys() & found.keys()])
        self.update(found)


class TensorStage(Stage[Tensors]):
    """A stage that computes some nonterminals, in one of the ways of running."""

    #: The pattern of each result.
    patterns: Mapping[str, Pattern]
    way: str

    @property
    def nbytes(self) -> int:
        return self.cost.nbytes

    def traces_from(self, names: Sequence[str]) -> bool:
        """Whether `trace` is as fast as `forward` and meets all of some inputs, so that autograd can do the rest."""
        return False

    def trace_through(self, stand_in: TensorStage, values: Tensors, run: Run, memo: Any) -> None:
        """Trace a stage that computes the same, and move its results onto this one's patterns."""
        stand_in.trace(values, run, memo)
        for name, pattern in self.patterns.items():
            values[name] = transfer(values[name], stand_in.patterns[name], pattern, run.semiring.zero)


class Constant(NamedTuple):
    """A tensor whose stored cells all hold the sum of `times` ones."""

    pattern: Pattern
    times: int = 1

    def storage(self, run: Run) -> Tensor:
        total = multiple(_number(run.semiring.one, run.dtype, run.device), self.times, run.semiring)
        return total.expand(shape) if (shape := self.pattern.physical_shape) else total


@remembered
def _number(value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((), value, dtype=dtype, device=device)


def refuse_bad_weights(tensors: Tensors, labels: Iterable[Label], least: float, run: Run) -> None:
    """Refuse NaN, and negative real weights that feed a recursion.

    `least` is the least number in the tensors, or NaN if there is one. A stage can find it in one pass over its
    own copy of them, which is far quicker than a look at each of many small tensors.
    """
    if least >= 0 or (least == least and not run.semiring.is_real):
        return
    for name in labels:
        if isinstance(name, str) and name in run.weights:
            values, recursion = tensors[name].detach(), run.weights[name]
            if values.isnan().any():
                raise PatternedError(f"factor {brief(name)} holds NaN")
            if run.semiring.is_real and recursion is not None and (values < 0).any():
                raise PatternedError(
                    f"factor {brief(name)} has the negative weight {values.min().item()} and feeds the recursive "
                    f"nonterminal {brief(recursion)}; a least solution needs weights from 0 to Infinity"
                )


def vector_jacobian(
    outputs: Sequence[Tensor | None],
    vectors: Sequence[Tensor | None],
    inputs: Sequence[Tensor | None],
    create_graph: bool = False,
) -> list[Tensor | None]:
    """As `torch.autograd.grad`, but any tensor may be missing or outside the graph."""
    pairs = zip(outputs, vectors, strict=True)
    total = sum((x * v).sum() for x, v in pairs if x is not None and v is not None and x.requires_grad)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    if not isinstance(total, Tensor) or not wanted:
        return [None] * len(inputs)
    found = iter(torch.autograd.grad(total, wanted, create_graph=create_graph, allow_unused=True))
    return [next(found) if x is not None and x.requires_grad else None for x in inputs]
