"""Starting a pass on a GPU. All its memory is torch's, and nothing here waits.

The blocks of a `Pass` are those of its planes, and then its status.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...emit.gpu import Launch, Multiply, Operand, Step, Turns, status
from ...ir import WARP
from ...schedule import BLOCK_THREADS
from ...targets.gpu import Grid
from ..arguments import point
from ..choice import Setting
from ..kernels import FIRST, ROOM, TRAIL
from ..passes import Pass
from ..shares import Share
from .kernels import GpuKernel
from .room import Room, backward_room, gpu_of


class Cue(NamedTuple):
    """What a pass is told of earlier ones, by their status."""

    #: If there is one, the pass runs only if that was doubtful, or else only if it was not.
    first: Tensor | None = None
    if_doubtful: bool = False
    #: That whose largest result says how far masks are scaled down.
    totals: Tensor | None = None
    #: The largest result that leaves no doubt, and the bytes that teams may have to themselves.
    trusted: float = math.inf
    passing: float | None = None


ALWAYS = Cue()


def resident(setting: Setting) -> Setting:
    """With all its tables on the GPU. Those of the host go there in one copy."""
    if not (arrays := {name: x for name, x in setting.tables.items() if isinstance(x, np.ndarray)}):
        return setting
    whole = gpu_of(setting).uploaded(torch.from_numpy(np.concatenate([x.ravel() for x in arrays.values()])))
    parts = (
        part.view(x.shape)
        for part, x in zip(whole.split([x.size for x in arrays.values()]), arrays.values(), strict=True)
    )
    return setting._replace(tables={**setting.tables, **dict(zip(arrays, parts, strict=True))})


def forward(
    room: Room,
    setting: Setting,
    inputs: Sequence[Tensor],
    cue: Cue = ALWAYS,
    results: Sequence[Tensor] | None = None,
    checks_tables: bool = False,
) -> Pass:
    """The setting must be `resident`. It may write to the `results` of an earlier pass."""
    kernel, table, device = room.kernel, room.table, gpu_of(setting).device
    if results is None:
        shapes = (list(map(setting.sizes.__getitem__, sizes)) for sizes in kernel.output_sizes)
        results = [torch.empty(x, dtype=y, device=device) for x, y in zip(shapes, kernel.output_types, strict=True)]
    blocks = _allocated(room, setting)
    point(table, kernel.blocks[False], blocks)
    point(table, kernel.outputs, results)
    launcher = _Launcher(room, setting, cue, (blocks[0], blocks[0]), blocks[-1], [*blocks, *inputs, *results])
    if checks_tables and kernel.check is not None:
        launcher.run([kernel.check])
    launcher.run(kernel.steps)
    return Pass(kernel.form, setting, [Share(kernel, setting, table, room.nbytes)], 1, blocks, results, False)


def backward(
    solved: Pass,
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    are_wanted: tuple[bool, ...] | None,
    cue: Cue = ALWAYS,
    results: Sequence[Tensor] | None = None,
) -> Pass:
    """It may add to the `results` of an earlier pass. If no gradients are wanted, its one result is a trail."""
    ((first, setting, table, _),) = solved.shares
    assert isinstance(first, GpuKernel)
    room = backward_room(kernel := first.adjoint(are_wanted), table, setting, [*inputs, *seeds], cue.passing)
    if results is None:
        wanted = zip(
            compress(inputs, (are_wanted or ()) * (1 + first.form.is_dual)), kernel.gradient_types, strict=True
        )
        results = [torch.zeros(x.shape, dtype=dtype, device=x.device) for x, dtype in wanted]
    blocks, table = _allocated(room, setting), room.table
    point(table, kernel.blocks[False], solved.blocks)
    point(table, kernel.blocks[True], blocks)
    point(table, kernel.outputs, seeds)
    point(table, [TRAIL] if are_wanted is None else kernel.gradients, results)
    table[ROOM] = len(results[0]) if are_wanted is None else 0
    tensors = [*solved.blocks, *blocks, *inputs, *seeds, *results]
    _Launcher(room, setting, cue, (solved.blocks[0], blocks[0]), blocks[-1], tensors).run(kernel.steps)
    return Pass(solved.form, setting, [Share(kernel, setting, table, room.nbytes)], 1, blocks[-1:], results, False)


def _allocated(room: Room, setting: Setting) -> list[Tensor]:
    gpu, make = gpu_of(setting), torch.zeros if room.cleared == room.nbytes > 0 else torch.empty
    blocks = [make(room.nbytes, dtype=torch.uint8, device=gpu.device) for _ in range(1 + room.kernel.form.is_dual)]
    for block in blocks if 0 < room.cleared < room.nbytes else ():
        block[: room.cleared].zero_()
    return [*blocks, torch.zeros(status.BARRIERS + gpu.processors, dtype=torch.int64, device=gpu.device)]


class _Launcher:
    def __init__(
        self,
        room: Room,
        setting: Setting,
        cue: Cue,
        blocks: tuple[Tensor, Tensor],
        own: Tensor,
        tensors: Sequence[Tensor],
    ) -> None:
        """`blocks` are those of the forward and the backward pass, and `own` is its status."""
        self._room, self._setting, self._blocks, self._gpu = room, setting, blocks, gpu_of(setting)
        kernel, table, place = room.kernel, room.table, room.kernel.place
        self._kernels = kernel.on(self._gpu)
        tables = [setting.tables[name] for name in kernel.tables]
        # Code may read the first entry even of a table that has none.
        zero = own.data_ptr() + 8 * status.ZERO
        for number, x in zip(kernel.table_places, tables, strict=True):
            table[number] = x.data_ptr() if x.numel() else zero
        for key, earlier, word in (
            ("gate", cue.first, status.IS_DOUBTFUL),
            ("has NaN", cue.first, status.HAS_NAN),
            ("largest total", cue.totals, status.LARGEST),
        ):
            table[place(key)] = zero if earlier is None else earlier.data_ptr() + 8 * word
        table[place("status")], table[place("opens")] = own.data_ptr(), cue.if_doubtful
        (table[place("trusted")],) = struct.unpack("q", struct.pack("d", cue.trusted))
        self._tensors = [*tensors, *setting.tables.values(), *(x for x in (cue.first, cue.totals) if x is not None)]

    def run(self, steps: Sequence[Step]) -> None:
        for action in map(self._action, steps):
            action()

    def _action(self, step: Step) -> Callable[[], object]:
        """All that can be is worked out once, since a loop may take the step many times."""
        if isinstance(step, Launch):
            return partial(self._launch, step.kernel, *self._grid(step))
        if isinstance(step, Multiply):
            target, a, b = map(self._matrix, step[:3])
            return partial(target.addmm_, a, b, beta=int(step.adds))
        return partial(self._turns, step, list(map(self._action, step.body)))

    def _launch(self, name: str, grid: Grid, size: int, planned: int, teams: int) -> None:
        table, place = self._room.table, self._room.kernel.place
        table[place("size")], table[place("planned")], table[place("teams")] = size, planned, teams
        self._kernels.launch(name, grid, table, self._tensors)

    def _turns(self, loop: Turns, body: Sequence[Callable[[], object]]) -> None:
        kernel, table = self._room[:2]
        kernel.function(loop.ends)(table.buffer_info()[0])
        times = range(table[FIRST], table[kernel.place("last")] + 1)
        for time in times if kernel.nest.flowing is None else reversed(times):
            table[kernel.place(("time", loop.variable))] = time
            for action in body:
                action()

    def _grid(self, launch: Launch) -> tuple[Grid, int, int, int]:
        """With the threads of a team, those that were planned, and the number of teams."""
        room, planned = self._room, self._setting.choice.teams[launch.is_common]
        kind, teams = ("blocks", 1) if launch.is_common else (room.kernel.nest.schedule.team, room.teams)
        if kind == "warp":
            return (
                Grid(-(-teams // room.teams_in_block), room.teams_in_block * planned, room.chip),
                planned,
                planned,
                teams,
            )
        most = 1 << self._kernels.most_threads(launch.kernel).bit_length() - 1
        threads = min(most, max(WARP, 1 << (planned - 1).bit_length()))
        if kind == "block":
            return Grid(teams, threads, room.chip), threads, planned, teams
        free = max(1, self._gpu.processors // teams)
        threads = min(threads, BLOCK_THREADS[planned > free * BLOCK_THREADS[0]])
        blocks = min(free, -(-planned // threads))
        return Grid(teams * blocks, threads, 0, launch.has_barriers and blocks > 1), blocks * threads, planned, teams

    def _matrix(self, operand: Operand) -> Tensor:
        rows, columns = (math.prod(map(self._setting.sizes.__getitem__, x)) for x in (operand.rows, operand.columns))
        start = self._room.table[self._room.kernel.place(("start", operand.key))]
        matrix = self._blocks[operand.is_backward][start : start + 8 * rows * columns].view(torch.float64)
        return matrix.view(rows, columns).T if operand.is_turned else matrix.view(rows, columns)
