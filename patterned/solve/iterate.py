"""Iteration from zero, in the real or the log semiring."""

from __future__ import annotations

from collections import deque

import numpy as np

from .. import tolerances
from .options import Options, Rounding
from .outcome import Change, Outcome
from .system import System


def fixed_point(system: System, options: Options, rounding: Rounding) -> Outcome:
    """Iterate until the error that remains, as a geometric series of the last change, is within the tolerance."""
    tol = options.tol
    if tol is None:
        tol = rounding.weights * tolerances.SHARE_OF_LAST_PLACE if rounding.weights > tolerances.COARSE_ROUNDING else 0
    x, steps = system.zeros(), 0
    recent: deque[float] = deque(maxlen=tolerances.RATE_WINDOW + 1)
    while True:
        after = np.maximum(x, system.apply(x))
        changes = np.where(after == x, 0, -np.expm1(x - after) if system.semiring.logarithmic else 1 - x / after)
        worst = int(changes.argmax())
        change = float(changes[worst])
        recent.append(change)
        measured = change and len(recent) > tolerances.RATE_WINDOW
        rate = (change / recent[0]) ** (1 / tolerances.RATE_WINDOW) if measured else 1.0
        if not change or (rate < 1 and change / (1 - rate) <= tol / tolerances.ERROR_MARGIN):
            return Outcome(x, steps)
        if steps >= options.most_steps():
            return Outcome(x, steps, unconverged=Change(change, worst))
        x, steps = after, steps + 1
        if options.progress:
            options.progress(system.name(worst), change)
