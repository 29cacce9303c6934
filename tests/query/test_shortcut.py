"""A warm call gives what the first one would have: the same numbers, and the same errors."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import patterned as pt
from patterned import thresholds
from patterned.query import shortcut

CHAIN = """
shape word[B,T], X[B,T+1,Y]
Z[b] += X[b,length[b],y] * 0.3
X[b,0,y] += one
X[b,t+1,y] += X[b,t,x] * move[x,y] * emit[y,word[b,t]]
"""


def draw(batch=3, steps=5, states=4, dtype=torch.float64):
    generator = torch.Generator().manual_seed(batch * steps * states)
    move, emit = (torch.randn(states, n, generator=generator, dtype=dtype).requires_grad_() for n in (states, 6))
    word, length = (
        torch.randint(n, shape, generator=generator) for n, shape in [(6, (batch, steps)), (steps, [batch])]
    )
    return {"move": move, "emit": emit, "word": word, "length": length + 1}


def by_torch(move, emit, word, length):
    rows = [move.new_zeros(len(word), len(move))]
    for column in word.T:
        rows.append((rows[-1][:, :, None] + move).logsumexp(1) + emit.T[column])
    return torch.stack(rows)[length, torch.arange(len(word))].logsumexp(1) + 0.3


def gradients(z, x, **options):
    return torch.autograd.grad(z.sum(), [x["move"], x["emit"]], **options)


@pytest.fixture
def general_calls(monkeypatch):
    calls, solve = [], shortcut.Calls.solve
    monkeypatch.setattr(shortcut.Calls, "solve", lambda *arguments: calls.append(1) or solve(*arguments))
    return calls


@pytest.fixture
def warm():
    module = pt.GrammarModule(CHAIN, semiring=pt.LogSemiring(), dense=True, way="loops")
    for dtype in torch.float32, torch.float64:
        module(**draw(dtype=dtype))
    return module


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_new_shapes_take_it(warm, general_calls, dtype):
    for shape in (1, 1, 1), (2, 9, 3), (40, 60, 20):
        x = draw(*shape, dtype=dtype)
        z, expected = warm(**x), by_torch(**x)
        torch.testing.assert_close(z, expected)
        torch.testing.assert_close(gradients(z, x), gradients(expected, x), rtol=1e-4, atol=1e-4)
    assert not general_calls


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"move": torch.zeros(4, 5, dtype=torch.float64, requires_grad=True)}, "must match"),
        ({"move": torch.full((4, 4), math.nan, dtype=torch.float64, requires_grad=True)}, "'move' holds NaN"),
        ({"length": torch.tensor([1, 6, 2])}, r"length\[1\] is 6"),
        ({"word": torch.full((3, 5), 6)}, r"word\[0,0\] is 6"),
    ],
)
def test_mistakes_are_named(warm, change, message):
    with pytest.raises(pt.PatternedError, match=message):
        warm(**draw() | change)


def test_tables_and_results_can_be_changed_before_the_backward_pass(warm):
    expected, z = gradients(by_torch(**(x := draw())), x), warm(**x)
    x["word"].zero_(), x["length"].zero_(), z.detach().fill_(-math.inf)
    torch.testing.assert_close(gradients(z, x), expected)


def test_lists_and_strided_tensors(warm):
    x = draw()
    for _ in range(2):
        odd = {
            "move": x["move"].T.contiguous().T,
            "word": x["word"].T.contiguous().T.int(),
            "length": x["length"].tolist(),
        }
        torch.testing.assert_close(gradients(warm(**x | odd), x), gradients(by_torch(**x), x))


def test_second_derivatives_and_checkpoints(warm):
    x = draw()
    found = [gradients(gradients(f(**x), x, create_graph=True)[0] ** 2, x) for f in (warm, by_torch)]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(gradients(checkpoint(warm, **x, use_reentrant=False), x), gradients(by_torch(**x), x))
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        torch.testing.assert_close(gradients(warm(**x), x), gradients(by_torch(**x), x))


@pytest.mark.parametrize("size", [1e4, 1e7, -1e9, 1e30])
def test_weights_that_float32_cannot_sum(warm, size):
    x = draw(40, 60, 20, torch.float32)
    x["emit"] = (x["emit"].detach() + size * (torch.arange(6) == 2)).requires_grad_()
    expected = by_torch(**{name: own.double() if own.is_floating_point() else own for name, own in x.items()})
    torch.testing.assert_close(z := warm(**x), expected.float())
    torch.testing.assert_close(gradients(z, x)[1].sum(), x["length"].sum().float())


@pytest.mark.parametrize("threshold", ["LOOP_CALLS", "LOOP_LISTINGS"])
def test_a_small_job_that_repeats_is_compiled(general_calls, monkeypatch, threshold):
    pt.clear_caches()
    monkeypatch.setattr(thresholds, threshold, 3)
    module = pt.GrammarModule(CHAIN, semiring=pt.LogSemiring(), dense=True)
    for steps in range(1, 9):
        torch.testing.assert_close(module(**(x := draw(steps=steps))), by_torch(**x))
    assert len(general_calls) == 4


@pytest.mark.parametrize("shape", [(1, 4, 1), (0, 4, 2), (3, 1, 2)])
def test_held_weights_and_patterned_results_with_short_axes(general_calls, shape):
    x = draw(*shape)
    held = {name: x.pop(name) for name in ("move", "word")}
    module = pt.GrammarModule(CHAIN, held, semiring=pt.LogSemiring(), way="loops")
    first, second = module(**x), module(**x)
    assert len(general_calls) == 1 and second.physical.shape == first.physical.shape and second.default == first.default
    torch.testing.assert_close(second.to_dense(), by_torch(**held, **x))
    torch.testing.assert_close(*(torch.autograd.grad(z.to_dense().sum(), module.w_move) for z in (first, second)))


@pytest.mark.parametrize("seed", [1e-32, 1e30])
def test_seeds_near_the_ends_of_float32(warm, seed):
    x = draw(40, 60, 9, torch.float32)
    x["move"] = (x["move"].detach() + 3 * torch.arange(9)[:, None]).requires_grad_()
    torch.testing.assert_close(
        gradients(warm(**x) * seed, x)[1] / seed, gradients(warm(**x), x)[1], rtol=1e-4, atol=1e-3
    )


def test_a_seed_of_zeros_without_memory(warm):
    for x in draw(), draw(dtype=torch.float32):
        assert not any(own.any() for own in gradients(warm(**x).sgn(), x))
        fgg = warm.fgg(**x)
        assert not any(own.any() for own in gradients(pt.sum_product(fgg, way="loops").to_dense().sgn(), x))
