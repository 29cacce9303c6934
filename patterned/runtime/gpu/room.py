"""Where the planes of a pass lie on a GPU, and how many teams it has."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from torch import Tensor

from ... import thresholds
from ...emit.gpu import CHIP_RANK, OF_A_TEAM, Launch
from ...emit.planes import CALL, GROUP, SCRATCH
from ...emit.scope import FAR
from ...errors import LimitError
from ...ir import TANGENTS_ON_CHIP, WARP
from ...limits import format_bytes
from ...targets.gpu import Gpu
from ..arguments import enter_all_but_tables
from ..choice import Setting
from ..kernels import Form, Kernel
from ..shares import Share
from ..thrift import Plan
from .kernels import GpuKernel, Loaded

# Memory is fetched in sectors of this many bytes. Pools start at multiples of the second number, as matrices should.
_SECTOR, _POOL_ALIGNMENT = 32, 256
# Small teams share blocks of this many threads, once there are enough of those for every processor.
_SHARED_BLOCK = 128
# What a thread can have on chip while its processor runs as many as it can.
_CHIP_BYTES_OF_A_THREAD = 32


class Allowance(NamedTuple):
    #: About the bytes that teams may have to themselves in all. Beyond that, each takes several examples in turn.
    passing: float | None = None
    #: That of the planes on chip, in place of the highest that fits.
    rank: int | None = None


AMPLE = Allowance()


class Room(NamedTuple):
    kernel: GpuKernel
    setting: Setting
    #: The table of arguments, which lacks the addresses of tables, results and blocks.
    table: array[int]
    #: The bytes of its block, and those at the start which must be zeros.
    nbytes: int
    cleared: int
    teams: int
    #: How many of those a block of threads has, with its bytes on chip, and the highest rank there.
    teams_in_block: int
    chip: int
    rank: int

    @property
    def gpu(self) -> Gpu:
        return gpu_of(self.setting)

    @property
    def loaded(self) -> Loaded:
        return self.kernel.on(self.gpu, self.rank)

    @property
    def share(self) -> Share:
        return Share(*self[:4])


def gpu_of(setting: Setting) -> Gpu:
    assert setting.choice.gpu is not None
    return setting.choice.gpu


def rank_in(share: Share) -> int:
    assert isinstance(share.kernel, GpuKernel)
    return share.table[share.kernel.place(CHIP_RANK)]


def lean(form: Form, has_checkpoints: bool = True) -> Form:
    """Its backward pass computes each example again."""
    plain = form.schedule._replace(matrices=frozenset(), holds_rows=False)
    return form._replace(schedule=plain._replace(has_checkpoints=has_checkpoints, recomputes_groups=True))


def forward_room(kernel: Kernel, setting: Setting, inputs: Sequence[Tensor], allowance: Allowance = AMPLE) -> Room:
    """That of another kernel, if this one's rows are too wide for its registers or it would keep much."""
    room = _room(kernel, kernel.blank[:], setting, inputs, allowance)
    form, compiled, nbytes = kernel.form, setting.choice.compiled, (1 + kernel.form.is_dual) * room.nbytes
    if room.table[room.kernel.place("widest row")] > setting.choice.teams[0]:
        plain = form._replace(schedule=form.schedule._replace(holds_rows=False))
        return forward_room(compiled.kernel(plain), setting, inputs, allowance)
    if nbytes > room.gpu.nbytes * thresholds.GPU_KEPT_SHARE and lean(form) != form:
        return forward_room(compiled.kernel(lean(form)), setting, inputs, allowance)
    _check(nbytes + sum(8 * prod(map(setting.sizes.__getitem__, sizes)) for sizes in kernel.output_sizes), room.gpu)
    return room


def backward_room(
    forward: Share, tensors: Sequence[Tensor], are_wanted: tuple[bool, ...] | None, allowance: Allowance = AMPLE
) -> Room:
    """`tensors` are the inputs and the seeds."""
    kernel = forward.kernel.adjoint(are_wanted)
    room = _room(kernel, forward.table + kernel.blank, forward.setting, tensors, allowance)
    _check((1 + kernel.form.is_dual) * room.nbytes, room.gpu)
    return room


def plan_on_gpu(form: Form, setting: Setting) -> Plan:
    """For `explain`."""
    room = forward_room(setting.choice.compiled.kernel(form), setting, ())
    more = backward_room(room.share, (), (True,) * len(form.inputs)).nbytes if form.keeps else 0
    return Plan(room.kernel.form, setting, 1, room.nbytes + more)


def _room(kernel: Kernel, table: array[int], setting: Setting, tensors: Sequence[Tensor], allowance: Allowance) -> Room:
    assert isinstance(kernel, GpuKernel)
    enter_all_but_tables(kernel, table, setting.sizes, tensors)
    kernel.function("measure")(table.buffer_info()[0])
    gpu, nest, threads, parts = gpu_of(setting), kernel.nest, setting.choice.teams[0], 1 + kernel.form.is_dual
    count = 1 if nest.examples is None else max(1, setting.sizes[nest.examples])
    shared_block = _SHARED_BLOCK if count * threads > _SHARED_BLOCK * gpu.processors else WARP
    in_block = shared_block // threads if nest.schedule.team == "warp" else 1
    if (rank := allowance.rank) is None:
        fair = max(_CHIP_BYTES_OF_A_THREAD * threads, gpu.chip_bytes * gpu.processors // count)
        rank = _highest_rank(kernel, table, min(fair, gpu.chip_bytes // in_block) // parts)
    pitches = _pack(kernel, table, rank)
    own, passing = parts * sum([pitches.get(x, 0) for x in OF_A_TEAM]), allowance.passing
    passing = gpu.nbytes * thresholds.GPU_PASSING_SHARE if passing is None else passing
    # Between the launches of a loop on the host, a team keeps the planes of one example.
    is_one_launch = all(isinstance(step, Launch) for step in kernel.steps)
    teams = max(1, int(passing // own)) if count * own > passing and is_one_launch else count
    starts, end = {"chip": 0}, 0
    for pool in kernel.pools:
        copies = teams if pool in OF_A_TEAM else count if pool == GROUP else 1
        starts[pool], end = min(end, FAR), end + _rounded_up(pitches[pool] * copies, _POOL_ALIGNMENT)
    for plane in kernel.planes:
        table[plane.start] += starts[plane.home(rank)]
    chip = pitches["chip"] * in_block
    table[kernel.place(CHIP_RANK)], table[kernel.place(TANGENTS_ON_CHIP)] = rank, chip
    cleared = starts[CALL if nest.flowing is None else SCRATCH]  # the pools before it
    return Room(kernel, setting, table, end, cleared, teams, in_block, chip * parts, rank)


def _highest_rank(kernel: GpuKernel, table: array[int], room: int) -> int:
    """That up to which all planes fit in some bytes, or −1."""
    for rank in kernel.ranks:
        if sum([table[x.nbytes] + 8 for x in kernel.planes if x.home(rank) == "chip"]) + 8 <= room:
            return rank
    return -1


def _pack(kernel: GpuKernel, table: array[int], rank: int) -> dict[str, int]:
    """Enter where each plane starts in one copy of its pool or of the chip, and the bytes of those copies."""
    pitches = dict.fromkeys(["chip", *kernel.pools], 0)
    for plane in kernel.planes:
        table[plane.start] = start = pitches[home := plane.home(rank)]
        pitches[home] = min(FAR // 2, start + _rounded_up(table[plane.nbytes], 8 if home == "chip" else _SECTOR))
    pitches["chip"] |= 8 * bool(pitches["chip"])  # an odd number of words spreads a warp's teams over the banks
    for home, pitch in pitches.items():
        table[kernel.place(("pitch", home))] = pitch
    return pitches


def _check(nbytes: int, gpu: Gpu) -> None:
    if nbytes > gpu.nbytes:
        raise LimitError(f"these loops need {format_bytes(nbytes)}, and {gpu.name} has {format_bytes(gpu.nbytes)}")


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
