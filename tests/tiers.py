"""Choosing how kernels run, which the library otherwise does by the work that they have had."""

import math

from patterned import thresholds


def set_tier(monkeypatch, tier):
    for name in "STEPS_TO_LOAD", "STEPS_TO_COMPILE":
        monkeypatch.setattr(thresholds, name, math.inf if tier == "interpreted" else -1)
