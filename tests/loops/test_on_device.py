"""Loops on a GPU that works: what they give, where they launch, and when the host waits."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from chains import CHAIN, Chain, chain_module, warm_module
from devices import DEVICE, HOST, accelerator
from mock_cuda import FIRST, SECOND

import patterned as pt
from patterned.query import evaluation
from patterned.schedule.teams import Team
from patterned.util.devices import is_cuda

LOG, VITERBI, REAL = pt.LogSemiring, pt.ViterbiSemiring, pt.RealSemiring
NEW_LENGTHS = 2, 7, 5, 1


@pytest.mark.parametrize("semiring", [LOG, VITERBI])
@pytest.mark.parametrize(("tables_on", "is_capturing"), [(FIRST, False), (FIRST, True), (HOST, False)], ids=str)
def test_a_warm_call_never_waits(cuda, semiring, tables_on, is_capturing):
    module = warm_module(FIRST, semiring, tables_on=tables_on)
    for lengths in (6, 3, 2), NEW_LENGTHS:
        chain = Chain(FIRST, semiring, lengths, tables_on=tables_on)
        cuda.traffic.reset()
        with cuda.capturing(is_capturing):
            found = chain.step(module)
        assert (cuda.traffic.waits, cuda.traffic.uploads) == (0, tables_on == HOST)
        chain.check(found)
    assert not cuda.traffic.failed_assertions


def test_a_module_s_own_weights_train_in_float32(cuda):
    chain = Chain(FIRST)
    held = {name: x.detach().float() for name, x in chain.on_host.items()} | {"length": [6, 3, 2]}
    module, seed = pt.GrammarModule(CHAIN, held, semiring=LOG(), dense=True, way="loops").to(FIRST), chain.seed.float()
    for _ in range(2):
        module.zero_grad()
        cuda.traffic.reset()
        (totals := module()).backward(seed)
    found = [totals, *(x.grad for x in module.parameters())]
    assert cuda.traffic.waits == 0 and {x.device for x in found} == {FIRST}
    torch.testing.assert_close([x.cpu() for x in found], [x.float() for x in chain.expected])


def test_the_real_semiring_waits_once_for_each_pass(cuda):
    module, chain = warm_module(FIRST, REAL), Chain(FIRST, REAL, NEW_LENGTHS)
    cuda.traffic.reset()
    totals = module(**chain.inputs)
    assert cuda.traffic.waits == 1
    gradients = chain.gradients(totals)
    assert cuda.traffic.waits == 2
    chain.check([totals, *gradients])


def test_the_real_semiring_under_capture_does_not_wait_and_gives_nan_out_of_range(cuda):
    module, chain = warm_module(FIRST, REAL), Chain(FIRST, REAL, NEW_LENGTHS)
    cuda.traffic.reset()
    with cuda.capturing():
        found = chain.step(module)
        underflowed = module(**chain.inputs | {"score": chain.inputs["score"] * 1e-200})
    assert cuda.traffic.waits == 0 and underflowed.isnan().all()
    chain.check(found)


def test_forced_masks_are_summed_again_without_waiting(cuda):
    module, chain = warm_module(FIRST), Chain(FIRST)
    masked = chain.on_host["score"].detach().index_fill(1, torch.tensor(1), -1e30)
    inputs = {name: x.detach().cpu() for name, x in chain.inputs.items()} | {"score": masked.requires_grad_()}
    on_cpu = chain_module()(**inputs)
    expected = on_cpu, *torch.autograd.grad(on_cpu.sum(), masked)
    there = masked.detach().to(FIRST).requires_grad_()
    with cuda.capturing():
        totals = module(**chain.inputs | {"score": there})
        (gradient,) = torch.autograd.grad(totals.sum(), there)
    torch.testing.assert_close((totals.cpu(), gradient.cpu()), expected)


def test_tables_of_the_host_cannot_be_captured(cuda):
    module, chain = warm_module(FIRST, tables_on=HOST), Chain(FIRST, tables_on=HOST)
    with cuda.capturing(), pytest.raises(pt.PatternedError, match="put them on the GPU"):
        module(**chain.inputs)


def test_a_first_call_under_capture_asks_for_a_warm_up(cuda):
    module, chain = chain_module(), Chain(FIRST)
    with cuda.capturing(), pytest.raises(pt.PatternedError, match="warm up first"):
        module(**chain.inputs)
    chain.check(chain.step(module))


def test_a_first_backward_pass_under_capture_asks_for_a_warm_up(cuda):
    module, chain = chain_module(), Chain(FIRST)
    module(**chain.inputs)
    with cuda.capturing(), pytest.raises(pt.PatternedError, match="warm up first"):
        chain.gradients(module(**chain.inputs))
    chain.check(chain.step(module))


def test_totals_and_marginals_leave_the_weights_on_the_device(cuda):
    def ask(chain):
        totals = pt.sum_product(pt.parse_fgg(CHAIN, **chain.inputs), semiring=LOG(), way="loops").to_dense()
        with torch.no_grad():
            marginals = chain_module().distribution(**chain.inputs).marginals("score").to_dense()
        return [totals, *chain.gradients(totals)], marginals

    ask(chain := Chain(FIRST, lengths=(8, 3, 2, 5), states=16))
    cuda.traffic.reset()
    found, marginals = ask(chain)
    assert cuda.traffic.largest_download < min(x.numel() for x in chain.weights.values())
    chain.check(found)
    assert marginals.device == FIRST
    torch.testing.assert_close(marginals.cpu(), chain.marginals)


def test_a_best_derivation_is_found_on_the_device(cuda):
    chain = Chain(FIRST, VITERBI)
    counts = chain_module().distribution(**chain.inputs).argmax()["score"].to_dense()
    assert any(x.arguments["trail"] for x in cuda.driver.launches)
    assert counts.device == FIRST and counts.cpu().double().equal(chain.marginals)


def test_a_best_derivation_leaves_the_weights_on_the_device(cuda):
    chain = Chain(FIRST, lengths=(32, *[1] * 15))
    for _ in range(2):
        cuda.traffic.reset()
        chain_module().distribution(**chain.inputs).argmax()
    assert cuda.traffic.largest_download < chain.weights["score"].numel()


def test_launches_go_to_the_current_stream_of_the_tensors_device(cuda):
    module, driver = chain_module(), cuda.driver
    driver.contexts.append(theirs := driver.cards[0].context)
    for card in driver.cards * 2:
        for each in driver.cards:
            each.stream = driver.new_stream(each)
        driver.launches.clear()
        (chain := Chain(card.device)).check(chain.step(module))
        assert {(x.device, x.stream) for x in driver.launches} == {(card.device, card.stream)}
        assert driver.contexts == [theirs]


def test_tables_may_be_on_another_card(cuda):
    module, chain = warm_module(SECOND, tables_on=FIRST), Chain(SECOND, lengths=NEW_LENGTHS, tables_on=FIRST)
    chain.check(chain.step(module))


def test_a_device_without_an_index_is_the_current_one(cuda):
    chain, semiring = Chain(HOST), LOG(device=DEVICE)
    for device in SECOND, FIRST:
        cuda.driver.launches.clear()
        with torch.cuda.device(device):
            totals = pt.sum_product(pt.parse_fgg(CHAIN, **chain.inputs), semiring=semiring, way="loops").to_dense()
        assert {totals.device} == {x.device for x in cuda.driver.launches} == {device}
        torch.testing.assert_close(totals.cpu(), chain.totals)


def test_backward_runs_in_a_thread_that_has_no_context(cuda):
    def backward():
        with accelerator(cuda.traffic):
            return chain.gradients(totals), list(cuda.driver.contexts)

    cuda.driver.contexts.append(cuda.driver.cards[1].context)
    totals = chain_module()(**(chain := Chain(SECOND)).inputs)
    cuda.driver.launches.clear()
    with ThreadPoolExecutor(1) as pool:
        gradients, contexts = pool.submit(backward).result()
    assert cuda.driver.launches and contexts == []
    chain.check([totals, *gradients])


@pytest.mark.parametrize(("most_threads", "threads"), [(1024, 1024), (640, 512), (384, 256), (256, 256)])
def test_a_block_has_no_more_threads_than_its_function_allows(cuda, monkeypatch, most_threads, threads):
    monkeypatch.setattr("patterned.runtime.choice.team_sizes", lambda *_: (1024, 1024))
    cuda.driver.most_threads = most_threads
    (chain := Chain(FIRST, lengths=(3, 2, 3), states=64)).check(chain.step(chain_module()))
    assert max(x.grid.threads for x in cuda.driver.launches) == threads


@pytest.mark.parametrize(("device", "most_threads"), [(FIRST, 1024), (SECOND, 384)], ids=str)
def test_one_large_example_takes_a_cooperative_launch(cuda, device, most_threads):
    cuda.driver.most_threads = most_threads
    (chain := Chain(device, VITERBI, lengths=(2,), states=300)).check(chain.step(chain_module(VITERBI)))
    assert any(x.grid.is_together and x.grid.blocks > 1 for x in cuda.driver.launches)


def test_a_block_takes_as_much_memory_on_chip_as_its_card_has(cuda):
    text = "shape X[n+1,m], x[n]\nZ += X[n,c]\nX[0,c] += one\nX[i+1,c] += (X[i,c] + X[i,c-1]) * x[i]"
    module = pt.GrammarModule(text, semiring=VITERBI(), sizes={"m": 5000}, dense=True)
    for device, fits in (FIRST, False), (SECOND, True):
        cuda.driver.launches.clear()
        with mock.patch("patterned.schedule.choice.teams_for", return_value=[Team(0, 256, "block")]):
            assert module(x=torch.ones(3, device=device)).item() == 3
        assert any(x.grid.nbytes >= 80_000 for x in cuda.driver.launches) == fits


@pytest.fixture
def deterministic():
    yield lambda: torch.use_deterministic_algorithms(True)
    torch.use_deterministic_algorithms(False)


def test_deterministic_gradients_launch_nothing(cuda, deterministic):
    module, chain = warm_module(FIRST), Chain(FIRST)
    deterministic()
    cuda.driver.launches.clear()
    for _ in range(2):
        chain.check(chain.step(module))
    assert not cuda.driver.launches


def test_determinism_may_be_asked_for_between_the_passes(cuda, deterministic):
    module, chain = warm_module(FIRST), Chain(FIRST)
    totals = module(**chain.inputs)
    deterministic()
    cuda.driver.launches.clear()
    with pytest.warns(pt.DeviceWarning, match="deterministic"):
        chain.check([totals, *chain.gradients(totals)])
    assert not any(("gradient", "move") in x.arguments for x in cuda.driver.launches)


@pytest.mark.parametrize("entry", [7, 2**40, 2**63 - 1])
def test_an_entry_beyond_its_axis_is_reported_later_and_strays_nowhere(cuda, entry):
    module, chain = warm_module(FIRST), Chain(FIRST)
    chain.inputs["length"] = torch.tensor([6, entry, 2], device=FIRST)
    assert not cuda.traffic.failed_assertions
    with cuda.capturing():
        totals, *_ = chain.step(module)
    (message,) = cuda.traffic.failed_assertions
    assert "beyond its axis" in message
    torch.testing.assert_close(totals.cpu()[::2], chain.totals[::2])


def test_an_entry_far_below_its_axis_selects_nothing(cuda):
    module, chain = warm_module(FIRST), Chain(FIRST)
    totals = module(**chain.inputs | {"length": torch.tensor([6, -(2**30), 2], device=FIRST)})
    assert not cuda.traffic.failed_assertions
    torch.testing.assert_close(totals.cpu(), chain.totals.index_fill(0, torch.tensor(1), -torch.inf))


def test_a_device_that_is_not_cuda_goes_through_the_cpu(cuda, monkeypatch):
    monkeypatch.setattr(evaluation, "is_cuda", is_cuda)
    (chain := Chain(FIRST, lengths=NEW_LENGTHS)).check(chain.step(warm_module(FIRST)))
    assert not cuda.driver.launches
