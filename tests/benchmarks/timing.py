"""What the benchmarks share: timing rivals in one run, and printing figures against their targets."""

import time
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = "×"
    floor: float | None = None
    aim: float | None = None
    lower_is_better: bool = False

    def meets(self, target):
        return self.value <= target if self.lower_is_better else self.value >= target

    def __str__(self):
        targets = [("floor", self.floor), ("aim", self.aim)]
        notes = [f"{kind} {x:g} {'met' if self.meets(x) else 'MISSED'}" for kind, x in targets if x is not None]
        return f"{self.name:<72} {self.value:>9.3g} {self.unit:<4} {', '.join(notes)}".rstrip()


def best_times(*functions, seconds=1.0, least=3):
    """Each function's best time. They take turns, so that a change in the machine's load meets them all."""
    best, rounds, start = [float("inf")] * len(functions), 0, time.perf_counter()
    while rounds < least or time.perf_counter() - start < seconds:
        for number, function in enumerate(functions):
            before = time.perf_counter()
            function()
            best[number] = min(best[number], time.perf_counter() - before)
        rounds += 1
    return best


def show(figures):
    """Print figures as they come, and return them."""
    shown = []
    for figure in figures:
        print(figure, flush=True)
        shown.append(figure)
    return shown
