"""Loops on a real GPU, beside the CPU. A fall-back to the CPU warns, which fails a test."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from benchmarks import recurrences
from benchmarks.recurrences.program import assert_agree
from gpu_cases import CRF, LOG, REAL, TEAMS, VITERBI, chain, force_matrix_products, force_team, solved, tiny
from torch.testing import assert_close

import patterned as pt

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device")]
DEVICE = "cuda"


def crf(semiring=LOG):
    return pt.GrammarModule(CRF, semiring=semiring, dense=True)


def on_device(given):
    return {name: x.to(DEVICE).requires_grad_(x.is_floating_point()) for name, x in given.items()}


def step(module, given):
    z = module(**given)
    return [z.detach(), *torch.autograd.grad(z.sum(), [x for x in given.values() if x.requires_grad])]


def on_cpu(module, given):
    return step(module, {name: x.detach().cpu().requires_grad_(x.requires_grad) for name, x in given.items()})


def assert_same(found, expected):
    assert all(x.device.type == DEVICE for x in found)
    assert_close(found, expected, check_device=False)


@contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("program", recurrences.PROGRAMS + recurrences.MIXED_LOOPS, ids=lambda x: x.name)
@pytest.mark.parametrize("team", [None, *TEAMS], ids=str)
def test_each_program_in_each_kind_of_team(program, team, monkeypatch, request):
    if team is not None:
        force_team(monkeypatch, request, *team)
    for seed in range(2):
        found = solved(program.module(way="loops"), given := tiny(program, seed), DEVICE)
        assert all(x.device.type == DEVICE for x in found)
        assert_agree([x.cpu() for x in found], solved(program.module(way="loops"), given))


@pytest.mark.parametrize("program", [recurrences.HMM, recurrences.PCFG], ids=lambda x: x.name)
def test_matrix_products(program, monkeypatch, request):
    force_team(monkeypatch, request, "block", 64)
    force_matrix_products(monkeypatch)
    found = solved(program.module(), given := tiny(program), DEVICE)
    assert_agree([x.cpu() for x in found], solved(program.module(), given))


@pytest.mark.parametrize("semiring", [LOG, VITERBI, pt.MinPlusSemiring()])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("where", ["cpu", DEVICE])
def test_a_warm_call_does_not_wait(semiring, dtype, where):
    batches = [on_device(chain(dtype, steps)) for steps in (20, 21)]
    first, second = (given | {"length": given["length"].to(where)} for given in batches)
    step(module := crf(semiring), first)
    with no_waiting():
        found = step(module, second)
    assert_same(found, on_cpu(module, second))


def test_each_stream_has_its_own_order():
    """Each stream's input is written late, so a kernel on any other stream would read zeros."""
    step(module := crf(), on_device(chain()))
    batches, found = [on_device(chain() | {"score": chain()["score"] * scale}) for scale in (1, 2, 3)], []
    copies = [given | {"score": torch.zeros_like(given["score"])} for given in batches]
    torch.cuda.synchronize()
    for given, own in zip(batches, copies, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**7)
            own["score"].copy_(given["score"].detach()).requires_grad_()
            found.append(step(module, own))
    torch.cuda.synchronize()
    for own, given in zip(found, batches, strict=True):
        assert_same(own, on_cpu(module, given))


@pytest.mark.parametrize("semiring", [LOG, VITERBI, REAL])
@pytest.mark.parametrize("team", [("block", 64), ("blocks", 512)], ids=str)
def test_a_captured_graph_follows_its_inputs(semiring, team, monkeypatch, request):
    force_team(monkeypatch, request, *team)
    given = {name: x.exp() if semiring is REAL and x.is_floating_point() else x for name, x in chain().items()}
    module, graph, given = crf(semiring), torch.cuda.CUDAGraph(), on_device(given)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(module, given)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        found = step(module, given)
    for scale, lengths in (2, [1, 6, 3]), (1e7 if semiring is not REAL else 3, [6, 6, 2]):
        with torch.no_grad():
            given["score"] *= scale
            given["length"].copy_(torch.tensor(lengths))
        graph.replay()
        assert_same(found, on_cpu(module, given))


def test_each_device_and_any_thread():
    module, expected = crf(), solved(crf(), chain())
    devices = [torch.device(DEVICE, number) for number in range(torch.cuda.device_count())] * 2
    with ThreadPoolExecutor(2) as threads:
        for device, found in zip(devices, threads.map(lambda x: solved(module, chain(), x), devices), strict=True):
            assert all(x.device == device for x in found)
            assert_same(found, expected)


def test_nan_in_padding_and_forced_masks():
    given = chain(torch.float32)
    given["score"][0, 3], given["score"][1, 2:], given["move"][1, 2] = -1e30, math.nan, -1e30
    assert_same(solved(crf(), given, DEVICE), solved(crf(), given))


def test_autocast():
    given = on_device(chain(torch.float16))
    with torch.autocast(DEVICE):
        z = crf()(**given)
    assert_same(
        [z], [crf()(**{name: x.float() if x.is_floating_point() else x for name, x in chain(torch.float16).items()})]
    )


def test_queries():
    ours, theirs = crf().distribution(**on_device(chain())), crf().distribution(**chain())
    for ask in lambda x: x.marginals("score").to_dense(), lambda x: x.entropy(), lambda x: x.argmax().labels("score"):
        assert_same([ask(ours)], [ask(theirs)])


def test_one_compiled_graph():
    given = on_device(chain())
    assert_same(step(torch.compile(crf(), fullgraph=True, backend="aot_eager"), given), on_cpu(crf(), given))


def test_deterministic_gradients_come_from_the_cpu(request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    first, *others = (step(crf(), on_device(chain(torch.float32, 200, 40))) for _ in range(3))
    for found in others:
        assert_close(found, first, rtol=0, atol=0)
