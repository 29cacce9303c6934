"""What the stages over whole tensors share."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..contract import multiple
from ..errors import PatternedError, brief
from ..pattern import Pattern, transfer
from ..util import remembered
from ..util.devices import HOST
from .jacobians import jacobian_vector, leaf, vector_jacobian
from .stage import Run, Stage

#: The name of a tensor, or the number of a constant that the compiler made.
Label = str | int


class Tensors(dict[Label, Tensor]):
    """The storage of tensors by name, or their gradients. A gradient that is missing is zero."""

    #: Among gradients, the tensors whose gradient nobody asks for.
    unwanted: frozenset[Label] = frozenset()

    def twin(self, tensors: Mapping[Label, Tensor] | None = None) -> Tensors:
        """A copy, or else some other gradients of which the same are unwanted."""
        twin = Tensors(self if tensors is None else tensors)
        twin.unwanted = self.unwanted
        return twin

    def accumulate(self, gradients: Iterable[tuple[Label, Tensor | None]]) -> None:
        for name, gradient in gradients:
            if gradient is not None:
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


class Duals(NamedTuple):
    """Tensors or gradients, with their derivatives in one direction of the weights. A missing tangent is zero."""

    values: Tensors
    tangents: Tensors


class TensorStage(Stage[Tensors]):
    """A stage that computes some nonterminals, in one of the ways of running."""

    #: The pattern of each result.
    patterns: Mapping[str, Pattern]
    way: str

    @property
    def device(self) -> torch.device:
        """That of the compiled code which it runs, if any."""
        return HOST

    @property
    def nbytes(self) -> int:
        return self.cost.nbytes

    def memory(self, run: Run) -> tuple[list[str], int]:
        """What `explain` says of its memory, and about how many bytes that is."""
        return [], 8 * self.cost.elements

    def check(self) -> None:
        """Assert its invariants, if it has any."""

    def traces_from(self, names: Sequence[str]) -> bool:
        """Whether `trace` is as fast as `forward` and meets all of some inputs, so that autograd can do the rest."""
        return False

    def stays_in_range(self, dtypes: Collection[torch.dtype]) -> bool:
        """Whether float64 holds every real number on the way, whatever numbers of some dtypes the inputs are."""
        return False

    def backward_by_trace(self, values: Tensors, gradients: Tensors, run: Run, memo: Any) -> None:
        with torch.inference_mode(False), torch.enable_grad():
            operands, results = self._traced(values, run._replace(order=1), memo, gradients.unwanted)
            found = vector_jacobian(results, list(map(gradients.get, self.patterns)), list(operands.values()))
        gradients.accumulate(zip(operands, found, strict=True))

    def forward_duals(self, x: Duals, run: Run, memo: Any) -> Any:
        """Add the tangents of the results, given the memo of `forward`. Returns a memo for `backward_duals`."""
        with torch.inference_mode(False), torch.enable_grad():
            operands, results = self._traced(x.values, run._replace(order=1), memo)
            tangents = jacobian_vector(results, list(operands.values()), list(map(x.tangents.get, operands)))
        x.tangents.accumulate(zip(self.patterns, tangents, strict=True))
        return memo

    def backward_duals(self, x: Duals, gradients: Duals, run: Run, memo: Any) -> None:
        """`backward` on dual numbers. The tangents of the gradients are a Hessian-vector product."""
        with torch.inference_mode(False), torch.enable_grad():
            operands, results = self._traced(x.values, run._replace(order=2), memo)
            seeds, seed_tangents = (list(map(own.get, self.patterns)) for own in gradients)
            leaves = list(operands.values())
            first = vector_jacobian(results, seeds, leaves, create_graph=True)
            second = vector_jacobian([*first, *results], [*map(x.tangents.get, operands), *seed_tangents], leaves)
        for total, found in zip(gradients, (first, second), strict=True):
            total.accumulate((name, own.detach()) for name, own in zip(operands, found, strict=True) if own is not None)

    def _traced(
        self, values: Tensors, run: Run, memo: Any, constant: Collection[Label] = ()
    ) -> tuple[Tensors, list[Tensor]]:
        """All other tensors as leaves of autograd, and the results as functions of them."""
        operands = Tensors(
            {name: leaf(x, name not in constant) for name, x in values.items() if name not in self.patterns}
        )
        self.trace(traced := Tensors(operands), run, memo)
        return operands, [traced[name] for name in self.patterns]

    def trace_through(self, stand_in: TensorStage, values: Tensors, run: Run, memo: Any) -> None:
        """Trace a stage that computes the same, and move its results onto this one's patterns."""
        stand_in.trace(values, run, memo)
        for name, pattern in self.patterns.items():
            values[name] = transfer(values[name], stand_in.patterns[name], pattern, run.semiring.zero)


class TracedStage(TensorStage):
    """A stage that is torch operations already, so that `trace` is all it needs."""

    def forward(self, values: Tensors, run: Run) -> None:
        self.trace(values, run, None)

    def backward(self, values: Tensors, gradients: Tensors, run: Run, memo: None) -> None:
        """Run again under autograd, which spares every forward pass the keeping of its partial products."""
        self.backward_by_trace(values, gradients, run, memo)


class Constant(NamedTuple):
    """A tensor whose stored cells all hold the sum of `times` ones."""

    pattern: Pattern
    times: int = 1

    def storage(self, run: Run) -> Tensor:
        run.trip_if(run.semiring.is_real and self.times > sys.float_info.max)
        total = multiple(_number(run.semiring.one, run.dtype, run.device), self.times, run.semiring)
        return total.expand(shape) if (shape := self.pattern.physical_shape) else total


@remembered
def _number(value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((), value, dtype=dtype, device=device)


class BadWeights(PatternedError):
    """A stage has met a weight that it cannot take. Whether a derivation reads one is for its caller to find."""


def refuse_bad_weights(tensors: Tensors, labels: Iterable[Label], least: float, run: Run) -> None:
    """Refuse NaN, and negative real weights if the run does.

    `least` is the least number in the tensors, or NaN if there is one. A stage can find it in one pass over its
    own copy of them, which is far quicker than a look at each of many small tensors.
    """
    if least >= 0 or (least == least and not run.semiring.is_real):
        return
    for name in labels:
        if isinstance(name, str) and name in run.weights:
            values, is_unsigned = tensors[name].detach(), run.semiring.is_real and run.weights[name] is not None
            if values.isnan().any() or (is_unsigned and (values < 0).any()):
                raise BadWeights(f"factor {brief(name)} holds NaN{', or a negative weight' * is_unsigned}")
