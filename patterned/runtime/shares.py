"""Dealing a call's examples out in *shares*, each of which one thread runs, in a block of memory of its own.

A ragged batch is sorted, the heaviest example first, so that those in one vector are alike.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .. import thresholds
from ..pattern import Indices
from ..schedule import ORDER
from ..targets.threads import threads_for
from .arguments import address_of, enter
from .choice import Choice, Setting
from .formats import fitted
from .kernels import FIRST, GROUP, STOP, WEIGHTS, Kernel

_TILE_ROWS = 4


class Share(NamedTuple):
    kernel: Kernel
    setting: Setting
    #: Its table of arguments, and the size of its block.
    table: array[int]
    nbytes: int


def deal(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor], threads: int) -> list[Share]:
    """`threads` is the most that may be used."""
    choice, examples = setting.choice, kernel.nest.examples
    count = 1 if examples is None else setting.sizes[examples]
    if not kernel.nest.extents or choice.cycles < thresholds.SORTED_CYCLES or count < 2:
        return _shares(kernel, setting, inputs, threads, range(count), None)
    enter(kernel, table := kernel.blank[:], setting.sizes, setting.tables, inputs)
    table[WEIGHTS] = address_of(weights := np.empty(count, np.int64))
    kernel.function("measure_examples")(table.buffer_info()[0])
    weights = weights[order := (-weights).argsort(kind="stable")]
    setting = Setting(choice, setting.sizes, {**setting.tables, ORDER: order})
    if not (lonely := _outliers(weights, choice)):
        return _shares(kernel, setting, inputs, threads, range(count), weights)
    assert (alone := choice.alone) is not None
    own = alone.compiled.kernel(fitted(kernel.form, alone.schedule))
    return [
        *_shares(own, alone.setting(setting.sizes, setting.tables), inputs, threads, range(lonely), weights),
        *(_shares(kernel, setting, inputs, threads, range(lonely, count), weights) if lonely < count else ()),
    ]


def _outliers(weights: Indices, choice: Choice) -> int:
    """How many of the heaviest examples should run alone. A vector of them takes as long as its first."""
    width, gain = choice.schedule.width, thresholds.GAIN_OF_RUNNING_ALONE
    if choice.schedule.lanes != "examples" or width * weights[::width].sum() < 2 * gain * weights.sum():
        return 0
    if (alone := choice.alone) is None or not alone.nest.extents:
        return 0
    groups = -(-len(weights) // width)
    padded = np.zeros((groups + 1) * width)
    padded[: len(weights)] = weights
    in_vectors = padded.reshape(-1, width)[::-1].cumsum(0)[::-1].ravel()[: len(weights) + 1] * choice.cycles / groups
    cycles = in_vectors + np.append(0, weights.cumsum(dtype=float)) * alone.cycles / len(weights)
    return int(best) if cycles[best := cycles.argmin()] * gain < cycles[0] else 0


def _shares(
    kernel: Kernel, setting: Setting, inputs: Sequence[Tensor], threads: int, slots: range, weights: Indices | None
) -> list[Share]:
    schedule, choice = kernel.nest.schedule, setting.choice
    unit = schedule.width if schedule.lanes == "examples" else 1
    runs = [slots] if threads == 1 else _runs(slots, unit, weights, threads, choice)
    enter(kernel, table := kernel.blank[:], setting.sizes, setting.tables, inputs)
    shares = []
    for run in runs:
        table = table[:]
        table[FIRST], table[STOP] = run.start, run.stop
        table[GROUP] = _rows(len(run), choice.at_once) if unit == 1 and schedule.matrices else unit
        shares.append(Share(kernel, setting, table, kernel.measure(table)))
    return shares


def _runs(slots: range, unit: int, weights: Indices | None, threads: int, choice: Choice) -> list[range]:
    """One for each thread that is repaid, of whole units and of like weight."""
    firsts = slots[::unit]
    threads = threads_for(min(threads, len(firsts)), int(choice.cycles / thresholds.CYCLES_PER_THREAD))
    cuts = [len(firsts) * number // threads for number in range(1, threads)]
    if cuts and weights is not None:
        totals = (own := weights[slots.start : slots.stop : unit]).cumsum(dtype=float)
        cuts = (totals - own / 2).searchsorted(totals[-1] * np.arange(1, threads) / threads).tolist()
    ends = [slots.start, *sorted({firsts[cut] for cut in cuts if 0 < cut < len(firsts)}), slots.stop]
    return [range(first, stop) for first, stop in pairwise(ends)]


def _rows(count: int, wanted: int) -> int:
    """How many examples go through a matrix product together: groups of like size, and of whole tiles if large."""
    size = -(-count // -(-count // wanted)) if count else 1
    return -(-size // _TILE_ROWS) * _TILE_ROWS if size > _TILE_ROWS else size
