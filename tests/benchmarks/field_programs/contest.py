"""Rules and a peer on one job: first checked against each other, then timed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..rows import Comparison
from ..timing import median_times

WARM_UPS, BATCHES = 2, 7


@dataclass(frozen=True)
class Contest:
    """`draw(rng)` gives new inputs twice, as `ours` takes them and as `theirs` does, so neither is timed converting.

    `assert_same` takes the two results.
    """

    job: str
    peer: str
    draw: Callable
    ours: Callable
    theirs: Callable
    assert_same: Callable

    def check(self, rng):
        our_inputs, their_inputs = self.draw(rng)
        self.assert_same(self.ours(our_inputs), self.theirs(their_inputs))

    def comparison(self):
        rng = np.random.default_rng(0)
        for _ in range(WARM_UPS):
            self.check(rng)
        rivals = [lambda inputs: self.ours(inputs[0]), lambda inputs: self.theirs(inputs[1])]
        our_time, their_time = median_times(rivals, ({"inputs": self.draw(rng)} for _ in range(BATCHES)))
        return Comparison(self.job, our_time, self.peer, their_time)
