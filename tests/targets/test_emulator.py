"""The emulator gives what a GPU would, and reports each fault that is planted in a kernel."""

from array import array

import pytest
import torch

from patterned import ir
from patterned.ir import ADDRESS, FLOAT32, FLOAT64, INT, INT32, Buffer, Code, Module, Type
from patterned.targets.gpu import EMULATOR, Grid, KernelFault


def run(write, grid, **tensors):
    """`write` is given the code, the thread, the block, and a buffer for each tensor."""
    code = Code(Module(), "kernel")
    places = (code.compute("place", Type(INT), detail=name) for name in ("thread", "block"))
    write(code, *places, *(code.buffer(name, str(x.dtype).removeprefix("torch.")) for name, x in tensors.items()))
    ir.check(code.module)
    table = array("q", [tensors[name].data_ptr() for name in code.module.keys])
    EMULATOR.load(code.module).launch("kernel", grid, table, list(tensors.values()))
    return list(tensors.values())


def on_chip(code):
    return Buffer(code.compute("on_chip", Type(ADDRESS), code.constant(0)), FLOAT32)


def reversal(wait):
    """Each block turns its part round, through its own memory."""

    def write(code, thread, block, x):
        on_chip(code).store(thread, x.load(block * 64 + thread))
        wait(code, thread)
        x.store(block * 64 + thread, on_chip(code).load(code.constant(63) - thread))

    return write


def barrier(code, thread):
    code.effect("barrier", None)


def barrier_in_a_branch(code, thread):
    with code.when(thread < 40):
        barrier(code, thread)


def two_barriers(code, thread):
    node = code.branch(thread < 32)
    for body in node.then, node.otherwise:
        with code.inside(body):
            barrier(code, thread)


def warp_barrier(mask):
    return lambda code, _: code.effect("warp_barrier", None, code.constant(mask, INT32))


def test_threads_meet_at_a_barrier():
    (x,) = run(reversal(barrier), Grid(20, 64, 256), x=torch.arange(1280.0))
    assert x.equal(torch.arange(1280.0).view(20, 64).flip(1).flatten())


@pytest.mark.parametrize(
    ("wait", "grid", "fault"),
    [
        (lambda *_: None, Grid(2, 64, 256), "race"),
        (warp_barrier(-1), Grid(2, 64, 256), "race"),
        (lambda code, _: code.effect("fence", None), Grid(2, 64, 256), "race"),
        (barrier_in_a_branch, Grid(2, 64, 256), "race|divergent"),
        (two_barriers, Grid(2, 64, 256), "divergent"),
        (warp_barrier(0xFFFF), Grid(2, 64, 256), "divergent"),
        (barrier, Grid(2, 64, 252), "out of bounds"),
        (barrier, Grid(3, 64, 256), "out of bounds"),
        (barrier, Grid(2, 64, 2**20), "no GPU can launch"),
    ],
)
def test_a_planted_fault_is_reported_though_no_value_changes(wait, grid, fault):
    with pytest.raises(KernelFault, match=fault):
        run(reversal(wait), grid, x=torch.zeros(128))


def test_a_barrier_that_some_threads_have_left_is_divergent():
    with pytest.raises(KernelFault, match="divergent"):
        run(lambda code, thread, *_: barrier_in_a_branch(code, thread), Grid(1, 64), x=torch.zeros(1))


def test_an_address_must_be_aligned():
    with pytest.raises(KernelFault, match="not aligned"):
        run(
            lambda code, *own: own[2]._replace(scalar="int8").moved(2)._replace(scalar=FLOAT32).load(0),
            Grid(1, 32),
            x=torch.zeros(4),
        )


def test_halves_of_a_warp_exchange_values_by_themselves():
    def write(code, thread, block, x):
        mask = (code.constant(0xFFFF) << (thread & 16)).to(INT32)
        with code.when(thread < 48):
            x.store(thread, code.effect("exchange", Type(FLOAT64), x.load(thread), ((thread ^ 5) & 31).to(INT32), mask))

    given = torch.rand(64, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 0.5
    (x,) = run(write, Grid(1, 64), x=given.clone())
    assert x.equal(given[[thread ^ 5 if thread < 48 else thread for thread in range(64)]])


@pytest.mark.parametrize("other", [None, "load", "store"])
def test_atomics_race_only_with_other_accesses(other):
    def write(code, thread, block, x):
        x.atomically("add", 0, code.constant(1, FLOAT32))
        with code.when(thread.eq(7) & block.eq(2)):
            {None: list, "load": lambda: x.load(0), "store": lambda: x.store(0, code.constant(0, FLOAT32))}[other]()

    if other is None:
        assert run(write, Grid(40, 32), x=torch.zeros(1))[0] == 1280
    else:
        with pytest.raises(KernelFault, match="race"):
            run(write, Grid(40, 32), x=torch.zeros(1))


def test_threads_take_turns_in_no_fixed_order():
    def write(code, thread, block, count, x):
        x.store(count.atomically("add", 0, code.constant(1)), thread)

    first, second = (run(write, Grid(1, 64), count=torch.zeros(1).long(), x=torch.zeros(64).long())[1] for _ in "ab")
    assert first.sort().values.equal(torch.arange(64)) and not first.equal(second)


def handover(fences):
    """Each of two blocks writes its word, waits for the other, and reads that one's."""

    def write(code, thread, block, count, x):
        with code.when(thread.eq(3)):
            x.store(block, code.constant(1, FLOAT32))
        barrier(code, thread)
        with code.when(thread.eq(0)):
            for _ in range(fences > 0):
                code.effect("fence", None)
            count.atomically("add", 0, code.constant(1))
            with code.block(repeats=True) as waiting:
                code.leave(waiting, code.effect("poll", Type(INT), count.address) >= 2)
            for _ in range(fences > 1):
                code.effect("fence", None)
        barrier(code, thread)
        x.store(block * 32 + thread + 2, x.load(block ^ 1))

    return write


def test_blocks_that_run_together_can_wait_for_each_other():
    _, x = run(handover(2), Grid(2, 32, 0, True), count=torch.zeros(1).long(), x=torch.zeros(66))
    assert x.all()


@pytest.mark.parametrize(("fences", "blocks", "fault"), [(0, 2, "race"), (1, 2, "race"), (2, 1, "for ever")])
def test_a_handover_needs_both_fences_and_both_blocks(fences, blocks, fault):
    with pytest.raises(KernelFault, match=fault):
        run(handover(fences), Grid(blocks, 32, 0, True), count=torch.zeros(1).long(), x=torch.zeros(66))
