"""Bad weights that no derivation reads, such as NaN in padding. They count as zero, and any other is refused.

Stages check all that they touch, which can be more than derivations read. So only when one has met a bad weight do we
ask exactly: in the Viterbi semiring, with 1 for each bad weight and 0 for the others, some total is then positive.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import PatternedError, brief
from ..pattern import Pattern
from ..semiring import ViterbiSemiring
from ..tensor import PatternedTensor
from ..util.devices import HOST
from ..util.transforms import all_examples, outside_transforms

if TYPE_CHECKING:
    from .evaluation import Evaluation


class Reading(NamedTuple):
    """What the derivations of a job read."""

    #: Prepares the job for other weights, in another semiring.
    prepare: Callable[..., Evaluation]
    patterns: Mapping[str, Pattern]
    #: The factors that were given as booleans. No derivation goes through their zeros.
    switches: Collection[str]
    zero: float

    def cleaned(self, storage: Mapping[str, Tensor], unsigned: Mapping[str, str]) -> dict[str, Tensor]:
        """Those of the tensors that change. `unsigned` says for some why they cannot have a negative weight."""
        own = {name: storage[name] for name in self.patterns}
        own = self._without({name: x.isnan() for name, x in own.items()}, own, lambda _: "holds NaN{}")

        def negative(name: str) -> str:
            return f"has the negative weight {all_examples(own[name]).min().item()}{{}}{unsigned[name]}"

        own = self._without({name: own[name] < 0 for name in own if name in unsigned}, own, negative)
        return {name: x for name, x in own.items() if x is not storage[name]}

    def _without(
        self, bad: Mapping[str, Tensor], storage: dict[str, Tensor], complaint: Callable[[str], str]
    ) -> dict[str, Tensor]:
        bad = {name: all_examples(x).reshape(-1, *x.shape).any(0) for name, x in bad.items() if all_examples(x).any()}
        if bad and (len(bad) == 1 or self._where(bad, storage) is not None):
            for name in bad:
                if (where := self._where({name: bad[name]}, storage)) is not None:
                    raise PatternedError(f"factor {brief(name)} {complaint(name).replace('{}', where, 1)}")
        return storage | {name: storage[name].masked_fill(x, self.zero) for name, x in bad.items()}

    def _where(self, bad: Mapping[str, Tensor], storage: Mapping[str, Tensor]) -> str | None:
        """None if no derivation reads a bad weight. Otherwise the place of one in the first factor, if known."""
        closed = {x: all_examples(storage[x] == self.zero).reshape(-1, *storage[x].shape).all(0) for x in self.switches}
        with outside_transforms(), torch.no_grad():
            marks = {name: torch.zeros((), device=HOST).expand(storage[name].shape) for name in self.patterns}
            marks |= {name: marks[name].masked_fill(x.cpu(), -math.inf) for name, x in closed.items()}
            marks |= {name: x.cpu().float() for name, x in bad.items()}
            weights: Any = {name: PatternedTensor.of(x, self.patterns[name], -math.inf) for name, x in marks.items()}
            evaluation = self.prepare(weights, semiring=ViterbiSemiring())
            call, (name, *_) = evaluation.call, bad
            totals = call.outputs(solved := call.solve(evaluation.storage))
            if not any((x > 0).any() for x in totals):
                return None
            if any(x.isposinf().any() for x in totals) or not (pattern := self.patterns[name]).is_dense:
                return ""
            seeds = {number: (x > 0).to(x.dtype) for number, x in enumerate(totals)}
            (uses,) = call.derivative(solved, evaluation.storage, seeds, [], [call.names.index(name)])
            place = np.unravel_index(int((uses * marks[name]).argmax()), pattern.shape)
        return f" at {list(map(int, place))}" if place else ""
