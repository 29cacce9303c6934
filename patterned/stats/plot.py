"""A picture of a fit: how many frames have each element, and how the residuals are spread."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import PatternedError, import_extra
from .scan import Scan

_BINS = 128


class Histogram:
    """Counts in equal bins about zero, which double in width whenever a value falls outside them."""

    def __init__(self) -> None:
        self.counts, self.reach = np.zeros(_BINS, np.int64), 0.0

    def add(self, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        largest = float(np.abs(values).max(initial=0))
        self.reach = self.reach or largest
        while self.reach < largest:
            self.counts, self.reach = np.pad(self.counts.reshape(-1, 2).sum(1), _BINS // 4), 2 * self.reach
        self.counts += np.histogram(values, self.edges)[0]

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(-1, 1, _BINS + 1) * (self.reach or 1)


def new_figure(path: Path) -> Any:
    """An empty figure, if it could be saved at `path`; a long scan should not end in finding that it cannot."""
    figure = import_extra("matplotlib.figure", "draw").Figure(layout="constrained")
    kinds = figure.canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in kinds:
        raise PatternedError(f"the name of a plot must end in one of .{', .'.join(sorted(kinds))}, not {path.name}")
    if not path.parent.is_dir():
        raise PatternedError(f"cannot write the plot: there is no directory {path.parent}")
    return figure


def draw(figure: Any, scan: Scan, residuals: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    """Draw from the blocks of `ReduStatScanner.residuals`."""
    type_map, label = scan.accumulator.type_map or [], " - ".join(scan.meters)
    frames, histogram = np.zeros(len(type_map), np.int64), Histogram()
    for present, block in residuals:
        frames += present
        histogram.add(block)
    names = scan.accumulator.observed
    figure.set_size_inches(max(7, 0.2 * len(names)), 7)
    top, bottom = figure.subplots(2)
    top.bar(names, [frames[type_map.index(name)] for name in names], log=True)
    top.set(title=f"Frames that have each element, of {scan.frames:,}", ylabel="frames", ylim=(0.5, None))
    top.margins(x=0.01)
    top.tick_params("x", labelsize=10 if len(names) < 30 else 7)
    used = np.flatnonzero(histogram.counts)
    first, last = (used[0], used[-1] + 1) if len(used) else (0, _BINS)
    bottom.stairs(histogram.counts[first:last], histogram.edges[first : last + 1], fill=True)
    bottom.set(title="Residuals", xlabel=f"{label} less the fit".replace("$", r"\$"), ylabel="values")
    bottom.set(yscale="log", ylim=(0.5, None))
