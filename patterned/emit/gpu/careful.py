"""The formats of a pass that follows a doubtful one on the GPU, and settles by itself what the host would have.

NaN is read as the infinity that zero annihilates, so it reaches just the results whose derivations read it. For
gradients, the masks that have made a total huge are scaled down, which leaves the other weights their digits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ... import tolerances
from ...ir import BYTE, FLOAT64, Value
from ..extended import Extended
from ..numbers import Notes, Number, Numbers, Scores
from .status import earlier

# A total is scaled to this many bits less than a coarse one, and no mask to less than the second number.
_SCALED_TOTAL, _SCALED_MASK = 2, 10
# The slot in which a result notes that it has no gradient.
_IS_UNBOUNDED = 1


def careful(numbers: Numbers) -> Numbers:
    """It is told whether the doubtful pass "has NaN", and the "largest total" of an earlier pass of its own."""
    return _CarefulScores(FLOAT64, numbers.sign) if isinstance(numbers, Scores) else _CarefulExtended(FLOAT64, True)


def coarse_bits(numbers: Numbers) -> int:
    return tolerances.COARSE_BITS["choices" if isinstance(numbers, Scores) else "sums"]


class _Careful(Numbers):
    @property
    def _top(self) -> float:
        return -self.units[0][-1]

    def read(self, weight: Value) -> Number:
        code, weight, bits = weight.code, weight.to(FLOAT64), coarse_bits(self)
        with code.at_entry():
            excess = earlier(code, "largest total").bits().apply("exponent") - bits
            scale = code.constant(1, FLOAT64).apply("scale", (-excess - _SCALED_TOTAL).where(excess >= 0, 0))
        size = (whole := weight.apply("abs")).at_most((whole * scale).at_least(2.0 ** (bits - _SCALED_MASK)))
        return super().read(size.where(weight > 0, -size).where(weight.eq(weight), self._top))

    def written(self, number: Number) -> Value:
        weight = super().written(number)
        return weight.where(weight.ne(self._top) | earlier(weight.code, "has NaN").eq(0), math.nan)

    def note_result(self, weight: Value, notes: Notes) -> None:
        """The terms of an infinite sum have no shares."""
        super().note_result(weight, notes)
        notes.store(_IS_UNBOUNDED, (weight.ne(weight) if isinstance(self, Scores) else ~(weight < math.inf)).to(BYTE))

    def seeded(self, seed: Value, notes: Notes) -> Value:
        return super().seeded(seed, notes).where(notes.load(_IS_UNBOUNDED, BYTE).eq(0) | seed.eq(0), math.nan)


@dataclass(frozen=True)
class _CarefulExtended(_Careful, Extended):
    pass


@dataclass(frozen=True)
class _CarefulScores(_Careful, Scores):
    pass
