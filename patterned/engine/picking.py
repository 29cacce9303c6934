"""One run of a `Schedule` in a selective semiring. The kernels know only the Viterbi one, so the others become it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import tolerances
from ..kernels import best
from ..kernels.tiers import Ints, ints
from ..semiring import BuiltinSemiring, ViterbiSemiring
from ..solve import Array
from .ordered import Ordered, Swept
from .stage import Run

_VITERBI = ViterbiSemiring()


class Picking(NamedTuple):
    ordered: Ordered
    semiring: BuiltinSemiring
    values: Array
    picks: best.Picks

    @staticmethod
    def of(ordered: Ordered, values: Array, run: Run) -> Picking:
        semiring, count = run.native, len(ordered.layout.owners)
        if not semiring.logarithmic:
            values = np.where(values != 0, 0.0, -np.inf)
        elif semiring.sign < 0:
            np.negative(values, out=values)
        picks, room = best.Picks.with_room(count), best.Room.of(ordered.sums, ordered.cycles)
        whole = best.Pass(ordered.sums, ordered.cycles, ordered.readers, values, picks, room)
        best.forward(ordered.steps, whole, tolerances.CRITICAL_ULPS * run.rounding.weights)
        return Picking(ordered, semiring, values, picks)

    def read(self, cells: Ints) -> Array:
        values = self.values[cells]
        if not self.semiring.logarithmic:
            return values == 0
        return values if self.semiring.sign > 0 else 0 - values  # which never gives −0

    def backward(self, gradients: Array, run: Run) -> None:
        count = len(self.picks.terms)
        best.backward(8 * count, self.ordered.sums, self.picks, gradients, ints(count))

    def solved(self) -> Iterator[Any]:
        ordered, is_critical = self.ordered, self.picks.fates == best.CRITICAL
        has_critical = is_critical.any()
        for cycles in ordered.groups:
            critical = bool(has_critical and is_critical[ordered.cells(cycles)].any())
            yield Swept(critical, partial(ordered.report, cycles, self.values, _VITERBI, "best first", 1, critical))
