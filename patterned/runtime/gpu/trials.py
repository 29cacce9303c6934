"""Before a kernel first runs on a kind of GPU, it must give what the CPU's code gives. The outcome is kept on disk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import tolerances
from ...emit import Reals
from ...emit.gpu import status
from ...ir import FLOAT32, FLOAT64
from ...targets import disk
from ...util.devices import refuse_capture
from ...version import __version__
from ..choice import Setting
from ..kernels import Form
from ..passes import Pass
from ..shares import Share
from ..trails import best_cells
from . import launches, on_host
from .launches import Cue
from .room import Allowance, Room, backward_room, forward_room, rank_in
from .samples import noise, samples
from .trails import trails

_PASSED = b"passed"


class _Comparison(NamedTuple):
    found: Sequence[Tensor]
    expected: Sequence[Tensor]
    #: Whether the sample has any result that is not zero.
    is_telling: bool


def try_out(room: Room, inputs: Sequence[Tensor], forward: Share | None = None) -> None:
    """A kernel that fails is refused from then on. One that gives only zeros is tried again in the next call."""
    if (loaded := room.loaded).has_passed:
        return
    identity = loaded.kernels.identity
    if (outcome := _PASSED if identity is None else disk.stored(identity) or disk.stored(_faults(room))) is None:
        refuse_capture(room.gpu.device, "kernels are checked when they first run, so warm up first")
        outcome = _outcome(room, inputs, forward, str(identity))
    if outcome is not None:
        loaded.has_passed, loaded.refusal = outcome == _PASSED, "" if outcome == _PASSED else outcome.decode()


def _outcome(room: Room, inputs: Sequence[Tensor], forward: Share | None, identity: str) -> bytes | None:
    form, kernel = room.kernel.form, f"a kernel on {room.gpu.name}"
    for setting, weights in samples(form, room.setting, inputs):  # which waits, so any error after it is ours
        try:
            found, expected, is_telling = _compare(room, forward, setting, weights)
            agrees = all(_agree(x.cpu(), y, form) for x, y in zip(found, expected, strict=True))
        except RuntimeError as error:
            if str(error).startswith("CUDA error"):  # that ends the use of the GPU, but not for later processes
                disk.store(_faults(room), f"{kernel} ended in a fault, in a trial".encode())
            raise
        if is_telling or not agrees:
            outcome = _PASSED if agrees else f"{kernel} gave other numbers than the CPU's, in a trial".encode()
            disk.store(identity, outcome)
            return outcome
    return None


def _faults(room: Room) -> str:
    """The entry that rules out all further trials on a kind of GPU."""
    return disk.name_for(room.gpu.kind, __version__)


def _compare(room: Room, forward: Share | None, setting: Setting, weights: Sequence[Tensor]) -> _Comparison:
    """The sample takes the same code as the call, with teams of the same size."""
    first, device = forward or room.share, room.gpu.device
    form, inputs = first.kernel.form, [x.to(device) for x in weights]
    own = forward_room(first.kernel, launches.resident(setting), inputs, Allowance(rank=rank_in(first)))
    solved, theirs = launches.forward(own, inputs, Cue(checks_tables=True)), on_host.forward(form, setting, weights)
    if theirs.has_left_range or (theirs.is_doubtful and setting.choice.rules.is_mixed):
        return _Comparison((), (), False)  # the order of operations then matters
    is_telling = any((x != form.numbers.units[0][-1]).any() for x in theirs.results)
    if forward is None:  # with the verdict on the tables
        is_bad = not all(x.holds(setting.sizes, setting.tables) for x in form.checks.ceilings)
        found = [*solved.results, solved.blocks[-1][status.HAS_BAD_TABLE].double()]
        return _Comparison(found, [*theirs.results, torch.tensor(float(is_bad), device="cpu")], is_telling)
    nest = room.kernel.nest
    are_wanted = tuple(name in (nest.flowing or ()) for name, _ in form.inputs)

    def start(seeds: Sequence[Tensor], results: Sequence[Tensor] | None = None) -> Pass:
        question, allowance = None if nest.leaves_trail else are_wanted, Allowance(rank=room.rank)
        back = backward_room(own.share, [*inputs, *seeds], question, allowance)
        return launches.backward(back, solved, inputs, seeds, results=results)

    if nest.leaves_trail:  # the weights along each derivation must add up to the best
        shapes = {name: tuple(x.shape) for (name, _), x in zip(form.outputs, theirs.results, strict=True)}
        try:  # on the host, where a stray index does no harm
            cells = best_cells(trails(solved, start), weights, shapes)
        except IndexError:
            cells = best_cells((), weights, shapes)
        totals = [x.reshape(-1).sort().values for x, _ in cells.values()]
        best = [x[x != form.numbers.units[0][-1]].sort().values for x in theirs.results]
        return _Comparison(totals, best, is_telling)
    seeds = [1 + noise(x, number) for number, x in enumerate(theirs.results)]
    if (expected := on_host.backward(theirs, weights, seeds, are_wanted)).has_left_range:
        return _Comparison((), (), False)
    return _Comparison(start([x.to(device) for x in seeds]).results, expected.results, is_telling)


def _agree(found: Tensor, expected: Tensor, form: Form) -> bool:
    """A logarithm near 0 has the error of one near 1."""
    is_narrow = form.numbers.scalar == FLOAT32 or found.dtype != torch.float64
    largest = np.abs(expected.nan_to_num(0, 0, 0).numpy()).max(initial=type(form.numbers) is not Reals)
    margin = tolerances.TRIAL_ERROR[FLOAT32 if is_narrow else FLOAT64] * float(largest)
    return found.shape == expected.shape and torch.allclose(found.double(), expected.double(), 0, margin, True)
