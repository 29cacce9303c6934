"""The calls to NVIDIA's driver, against a stand-in for it."""

import math
from array import array
from ctypes import byref, c_int, c_void_p

import pytest
import torch
from cuda_driver import Error
from mock_cuda import FIRST, SECOND

from patterned.ir import INT, Code, Module, Type
from patterned.targets.gpu import Grid, KernelFault, Refused, driver

ONE_WARP = Grid(1, 32)


@pytest.fixture(scope="module")
def module():
    """Each thread writes its number, plus an argument that needs all its 64 bits."""
    code = Code(module := Module(), "number")
    block, threads, thread = (code.compute("place", Type(INT), detail=x) for x in ("block", "threads", "thread"))
    code.buffer("out", INT).store(number := block * threads + thread, number + code.argument("first"))
    return module


def launch(module, out, grid=ONE_WARP, device=FIRST, address=None):
    given = {"out": address or out.data_ptr(), "first": 2**40}
    driver.cuda(device).load(module).launch("number", grid, array("q", map(given.get, module.keys)), [out])


def room(count=32, device=FIRST):
    return torch.zeros(count, dtype=torch.int64, device=device)


def test_each_card_is_described(cuda):
    for card in cuda.driver.cards:
        gpu = driver.cuda(card.device)
        assert (gpu.device, gpu.name, gpu.processors, gpu.nbytes) == (
            card.device,
            card.name,
            card.processors,
            card.nbytes,
        )


@pytest.mark.parametrize("grid", [Grid(3, 64, 48 * 1024), Grid(6, 32, 16, is_together=True)])
@pytest.mark.parametrize("is_default_stream", [False, True])
def test_a_launch_has_its_grid_its_arguments_and_its_card_s_stream(cuda, module, grid, is_default_stream):
    first, second = cuda.driver.cards
    first.stream, second.stream = (
        cuda.driver.new_stream(first),
        0 if is_default_stream else cuda.driver.new_stream(second),
    )
    cuda.driver.contexts.append(first.context)
    launch(module, out := room(192, SECOND), grid, SECOND)
    assert [x[:3] for x in cuda.driver.launches] == [(SECOND, second.stream, grid)]
    assert cuda.driver.contexts == [first.context] and cuda.traffic.waits == 0
    assert out.tolist() == list(range(2**40, 2**40 + 192))


def test_a_module_is_loaded_once_for_each_card_even_of_one_kind(cuda, module):
    cuda.driver.cards[1].name, cuda.driver.most_threads = cuda.driver.cards[0].name, 640
    first, again, second = (driver.cuda(device).load(module) for device in (FIRST, FIRST, SECOND))
    assert first is again and first is not second and first.identity == second.identity
    assert first.most_threads("number") == 640
    launch(module, out := room(device=SECOND), device=SECOND)
    assert out[-1].item() == 2**40 + 31


@pytest.mark.parametrize(
    ("grid", "error"),
    [
        (Grid(1, 512), Error.LAUNCH_OUT_OF_RESOURCES),
        (Grid(1, 32, 64 * 1024 + 1), Error.INVALID_VALUE),
        (Grid(5, 32, is_together=True), Error.COOPERATIVE_LAUNCH_TOO_LARGE),
    ],
)
def test_a_refused_launch_says_why_and_leaves_the_caller_s_context(cuda, module, grid, error):
    cuda.driver.most_threads = 384
    cuda.driver.contexts.append(theirs := cuda.driver.cards[1].context)
    with pytest.raises(Refused, match=f"cuLaunch.*{error.value}, {error.name.lower().replace('_', ' ')}"):
        launch(module, room(), grid)
    assert cuda.driver.contexts == [theirs]


def test_refused_ptx_comes_with_as_much_of_the_log_as_fits(cuda, module):
    cuda.driver.complaint = "line 7: unknown instruction\n" * 1000
    with pytest.raises(Refused, match="218, invalid ptx: line 7: unknown instruction"):
        driver.cuda(FIRST).load(module)
    assert cuda.driver.contexts == []


def test_an_entry_that_the_ptx_lacks_is_refused(cuda, module, monkeypatch):
    text = driver.ptx_of(module)
    monkeypatch.setattr(driver, "ptx_of", lambda _: text)
    with pytest.raises(Refused, match="cuModuleGetFunction.*not found"):
        driver.cuda(FIRST).load(Module({"absent": module.functions["number"]}, module.keys))
    assert cuda.driver.contexts == []


def test_any_call_may_fail_with_an_error_that_has_no_description(cuda, module):
    names = vars(cuda.driver.library).keys() - {"cuGetErrorString", "cuLaunchCooperativeKernel", "cuCtxPopCurrent_v2"}
    for name in sorted(names):
        driver.cuda.cache_clear()
        cuda.driver.refusals = {name: 12345}
        with pytest.raises(Refused, match=f"{name} with error 12345, unknown"):
            launch(module, room())
        assert cuda.driver.contexts == []


def test_an_upload_does_not_wait(cuda):
    there = driver.cuda(SECOND).uploaded(torch.arange(3))
    assert (cuda.traffic.uploads, cuda.traffic.waits) == (1, 0)
    assert there.device == SECOND and there.tolist() == [0, 1, 2]


def test_the_stand_in_notices_memory_that_is_not_live_on_the_card(cuda, module):
    on_host, on_other, freed = room(device="cpu"), room(device=SECOND), room().data_ptr()
    for address in on_host.data_ptr(), on_other.data_ptr(), freed:
        with pytest.raises(KernelFault):
            launch(module, room(), address=address)
    assert cuda.driver.contexts == []


def test_the_stand_in_notices_misuse(cuda):
    library, context, loaded = cuda.driver.library, cuda.driver.cards[0].context, c_void_p()
    assert library.cuDeviceGet(byref(c_int()), 0) == Error.NOT_INITIALIZED
    assert library.cuInit(0) == 0 and library.cuDeviceGet(byref(c_int()), 2) == Error.INVALID_DEVICE
    assert library.cuModuleLoadDataEx(byref(loaded), b"", 0, None, None) == Error.INVALID_CONTEXT
    assert library.cuCtxPushCurrent_v2(context) == Error.INVALID_CONTEXT  # a plain int is cut to 32 bits
    assert library.cuCtxPushCurrent_v2(c_void_p(context)) == 0
    assert library.cuModuleLoadDataEx(byref(loaded), b"", 0, None, None) == Error.INVALID_PTX
    with pytest.raises(AssertionError, match="2 arguments"):
        library.cuInit(0, 0)


def test_the_mock_counts_what_waits_in_cuda(cuda):
    x = room()
    for wait in (
        lambda: torch.ones(2).to(FIRST),
        lambda: torch.ones(2).to(FIRST, non_blocking=True),
        lambda: torch.ones(2).pin_memory().to(FIRST),
        lambda: torch.tensor([1, 2], device=FIRST),
        lambda: x[torch.tensor([0, 1])],
        lambda: math.isnan(x.sum()),
        x[0].item,
        x.tolist,
        x.nonzero,
    ):
        cuda.traffic.reset()
        wait()
        assert cuda.traffic.waits == 1
        with cuda.capturing(), pytest.raises(RuntimeError, match="while capturing"):
            wait()
