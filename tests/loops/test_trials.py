"""No kernel is used on a GPU before it has agreed with the CPU, which takes over from one that is faulty."""

import ctypes

import pytest
import torch
from chains import Chain, chain_module, warm_module
from cuda_driver import Error
from devices import HOST, live_memory
from mock_cuda import FIRST

import patterned as pt
from patterned import thresholds
from patterned.targets.gpu import driver

LOAD_LIBRARY = driver._library.__wrapped__


def restart():
    """Forget all that a new process would not know."""
    pt.clear_caches()
    driver.cuda.cache_clear()


def batch_sizes(cuda):
    """Those of the launches of a first call of 7 examples. A trial has fewer."""
    cuda.driver.launches.clear()
    (chain := Chain(FIRST, pt.RealSemiring, (3,) * 7)).check(chain.step(chain_module(pt.RealSemiring)))
    return {x.arguments["size", "B"] for x in cuda.driver.launches}


def spoil(cuda, key, change, when=lambda arguments: True):
    """After each launch, change the tensor whose address is a certain argument."""

    def after_launch(launch):
        if launch.arguments.get(key) and when(launch.arguments):
            change(next(x for x in live_memory(launch.device) if x.data_ptr() == launch.arguments[key]).detach())

    cuda.driver.after_launch = after_launch


def check_fallback(reason, module=None, semiring=pt.LogSemiring):
    module = module or chain_module(semiring)
    for lengths in (6, 3, 2), (6, 3, 2), (2, 7, 5, 1):
        chain = Chain(FIRST, semiring, lengths)
        with pytest.warns(pt.DeviceWarning, match=reason):
            found = chain.step(module)
        chain.check(found)


def test_a_large_input_is_tried_on_a_small_part(cuda, monkeypatch):
    monkeypatch.setattr(thresholds, "TRIAL_TERMS", 2**11)
    module, chain = chain_module(), Chain(FIRST, lengths=range(81, 101))
    cuda.traffic.reset()
    found = chain.step(module)
    assert 0 < cuda.traffic.largest_download <= chain.weights["score"].numel() / 16
    chain.check(found)
    tried = set()
    for launch in cuda.driver.launches:
        examples, steps = (launch.arguments["size", name] for name in "BT")
        if examples * steps * 4 * 4 <= thresholds.TRIAL_TERMS:
            tried.add(launch.module)
        else:
            assert (examples, steps) == (20, 100) and launch.module in tried


def test_an_outcome_is_kept_for_one_kind_of_card_and_one_driver(cuda, monkeypatch, tmp_path):
    with_trials, card = {thresholds.TRIAL_EXAMPLES, 7}, cuda.driver.cards[0]
    monkeypatch.setenv("PATTERNED_CACHE_DIR", str(tmp_path))
    assert batch_sizes(cuda) == with_trials
    restart()
    assert batch_sizes(cuda) == {7}
    for change in (
        lambda: setattr(card, "name", card.name + " Ti"),
        lambda: setattr(cuda.driver, "version", 13000),
        lambda: [entry.unlink() for entry in tmp_path.iterdir() if entry.read_bytes().endswith(b"passed")],
    ):
        change()
        driver.cuda.cache_clear()
        assert batch_sizes(cuda) == with_trials


def test_a_failure_is_kept_too(cuda):
    spoil(cuda, ("values", "Z (result)"), lambda x: x.mul_(1.001))
    check_fallback("other numbers than the CPU's", semiring=pt.RealSemiring)
    driver.cuda.cache_clear()
    cuda.driver.launches.clear()
    check_fallback("other numbers than the CPU's", semiring=pt.RealSemiring)
    assert not cuda.driver.launches


@pytest.mark.parametrize("change", [lambda x: x[-1:].add_(1e-6), lambda x: x.fill_(torch.nan)], ids=["slightly", "NaN"])
def test_wrong_values_are_noticed(cuda, change):
    spoil(cuda, ("values", "Z (result)"), change, lambda arguments: ("block", True) not in arguments)
    check_fallback(f"{cuda.driver.cards[0].name} gave other numbers than the CPU's")


@pytest.mark.parametrize("name", ["score", "move"])
@pytest.mark.parametrize("semiring", [pt.LogSemiring, pt.RealSemiring])
def test_wrong_gradients_are_noticed(cuda, name, semiring):
    spoil(cuda, ("gradient", name), lambda x: x.mul_(1 + 1e-6))
    module, chain = chain_module(semiring), Chain(FIRST, semiring)
    torch.testing.assert_close(module(**chain.inputs).cpu(), chain.totals)
    check_fallback("other numbers than the CPU's", module, semiring)


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.zero_, lambda x: x[0].copy_(x[1]), lambda x: x.fill_(2**40), lambda x: x[..., 1].add_(1000)],
    ids=["zeros", "a row twice", "no array", "no cell"],
)
def test_a_wrong_best_derivation_is_noticed(cuda, change):
    spoil(cuda, "trail", change)
    for lengths in (6, 3, 2), (2, 7, 5, 1):
        distribution = chain_module().distribution(**Chain(FIRST, lengths=lengths).inputs)
        with pytest.warns(pt.DeviceWarning, match="other numbers than the CPU's"):
            counts = distribution.argmax()["score"].to_dense()
        assert counts.cpu().double().equal(Chain(HOST, pt.ViterbiSemiring, lengths).marginals)


def test_after_a_fault_no_more_kernels_are_tried(cuda):
    def fault(launch):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    cuda.driver.after_launch = fault
    with pytest.raises(RuntimeError, match="illegal memory access"):
        chain_module()(**Chain(FIRST).inputs)
    restart()
    with pytest.warns(pt.DeviceWarning, match="ended in a fault"):
        totals = chain_module()(**(chain := Chain(FIRST)).inputs)
    torch.testing.assert_close(totals.cpu(), chain.totals)


def test_refused_ptx_leaves_the_work_to_the_cpu(cuda):
    cuda.driver.complaint = "line 5: unsupported .version"
    check_fallback("invalid ptx: line 5: unsupported .version")
    assert cuda.driver.contexts == []


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_refused_launch_leaves_the_work_to_the_cpu(cuda, is_warm):
    module = warm_module(FIRST) if is_warm else chain_module()
    cuda.driver.refusals["cuLaunchKernel"] = Error.LAUNCH_OUT_OF_RESOURCES
    check_fallback("cuLaunchKernel with error 701", module)
    assert cuda.driver.contexts == []


def test_a_launch_may_be_refused_between_the_passes(cuda):
    module, chain = warm_module(FIRST), Chain(FIRST)
    totals = module(**chain.inputs)
    cuda.driver.refusals["cuLaunchKernel"] = Error.LAUNCH_OUT_OF_RESOURCES
    with pytest.warns(pt.DeviceWarning, match="cuLaunchKernel with error 701"):
        chain.check([totals, *chain.gradients(totals)])


def test_a_driver_that_finds_no_card_leaves_the_work_to_the_cpu(cuda):
    cuda.driver.refusals["cuInit"] = Error.NO_DEVICE
    check_fallback("cuInit with error 100, no device")


def test_a_library_that_does_not_load_leaves_the_work_to_the_cpu(cuda, monkeypatch):
    def load(name, *arguments, real=ctypes.CDLL, **options):
        if "cuda" in str(name):
            raise OSError(f"{name}: no such file")
        return real(name, *arguments, **options)

    monkeypatch.setattr(driver, "_library", LOAD_LIBRARY)
    monkeypatch.setattr(ctypes, "CDLL", load)
    check_fallback("did not load: .*no such file")


def test_a_weight_that_no_rule_of_the_result_reads(cuda):
    module = pt.GrammarModule("Z += v[i] * v[i-1]\nUnused[i] += u[i]", dense=True)
    v, u = torch.arange(4.0).to(FIRST), torch.ones(3).to(FIRST)
    assert [module(v=v, u=u).item() for _ in range(2)] == [8, 8] and cuda.driver.launches
