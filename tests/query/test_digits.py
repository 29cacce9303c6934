"""Nothing is narrowed that the user did not narrow."""

import copy
import json
import math
import pickle

import numpy as np
import pytest
import torch

import patterned as pt
from patterned import PatternedTensor

LOG = pt.LogSemiring()
SERIES = "X += stop + stay * X"
STOP = torch.tensor(1e-6, dtype=torch.float64)


def through_json(fgg):
    return pt.json_to_fgg(json.loads(json.dumps(pt.fgg_to_json(fgg))))


def by_hand(stay):
    fgg = pt.parse_fgg(SERIES, stop=STOP, stay=0.0)
    fgg.add_factor(fgg.get_edge_label("stay"), stay)
    return fgg


@pytest.mark.parametrize(
    "change", [lambda x: x, pt.FGG.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_json]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda: pt.parse_fgg(SERIES, stop=STOP, stay=0.999999),
        lambda: pt.parse_fgg(SERIES, stop=1e-6, stay=0.999999),
        lambda: pt.parse_fgg("X += 1e-6 + 0.999999 * X"),
        lambda: pt.parse_fgg("X += stop + stay[i,j] * X", stop=STOP, stay=[[0.333333] * 3]),
        lambda: pt.parse_fgg("X += stop + stay[i] * X", stop=STOP, stay=PatternedTensor.full([3], 0.333333)),
        lambda: pt.parse_fgg("X += stop + m[i,j] * X", stop=STOP, m=PatternedTensor.from_diagonal([0.5, 0.499999], 1)),
        lambda: by_hand(pt.ConstantFactor([], 0.999999)),
        lambda: copy.deepcopy(pt.GrammarModule(SERIES, {"stay": 0.999999})).fgg(stop=STOP),
        lambda: pt.GrammarModule(SERIES, {"stay": 0.999999, "stop": 1e-6}, frozen=("stay",)).double().fgg(),
    ],
)
def test_typed_numbers_keep_their_digits(make, change):
    fgg = change(make())
    assert pt.sum_product(fgg).item() == pytest.approx(1, rel=1e-9)
    assert pt.Distribution(fgg).log_partition().item() == pytest.approx(0, abs=1e-9)


def test_a_typed_number_is_a_float32_weight_that_can_be_trained():
    module = pt.GrammarModule(SERIES, {"stop": 1e-6, "stay": 0.999999}, dense=True)
    (z := module()).backward()
    assert z.dtype == module.w_stay.dtype == torch.float32 and module.w_stay.grad.item() == pytest.approx(1e6)
    module.w_stay.data.fill_(0.5)
    assert module().item() == pytest.approx(2e-6)
    module.w_stay.data = torch.tensor([0.0, 0.75])[1]
    assert module().item() == pytest.approx(4e-6)


def test_rounded_weights_are_critical_within_their_own_rounding():
    third = torch.tensor(1 / 3)
    with pytest.warns(pt.CriticalWarning):
        z = pt.sum_product(pt.parse_fgg("X += 0.1 * five + p * X * X * 1.5", five=5, p=third))
    assert z.item() == pytest.approx(1)
    assert pt.sum_product(pt.parse_fgg("X += 1e-8 + 0.99999999 * X")).item() == pytest.approx(1)


def test_lists_beside_float64_tensors():
    x = PatternedTensor(torch.ones(1, dtype=torch.float64))
    found = [pt.einsum("i,i->i", x, [0.1]), x * [0.1], pt.cat([[0.1], x])[:1], x.clone().copy_([0.1])]
    assert [own.item() for own in found] == [0.1] * 4
    assert PatternedTensor.banded([0.1, x.to_dense()], [0, 1])[0, 0].item() == 0.1


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_typed_numbers_beyond_float32(scale):
    document = pt.fgg_to_json(fgg := pt.parse_fgg("Z += like[h]", like=[scale, 3 * scale]))
    del document["interpretation"]["factors"]["like"]["dtype"]
    for own in fgg, pt.json_to_fgg(document):
        assert pt.sum_product(own).item() == pytest.approx(4 * scale, rel=1e-15, abs=0)


@pytest.mark.parametrize("x", [torch.tensor([0.1, 1 / 3], dtype=torch.float64), torch.tensor([2**62 + 1, -3])])
def test_json_keeps_a_wide_dtype(x):
    for weights in x, x[0].expand(2):
        found = through_json(pt.parse_fgg("Z += x[i]", x=weights)).factors["x"].weights.to_dense()
        assert found.dtype == x.dtype and found.equal(weights)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_total_under_autocast_is_float32(dtype):
    chain = pt.GrammarModule("Z += X[-1,y]\nX[0,y] += s[0,y]\nX[t,y] += X[t-1,x] * s[t,y]", semiring=LOG, dense=True)
    s = torch.randn(300, 5, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
    rows = s.double().logsumexp(1)
    with torch.autocast("cpu", dtype=dtype):
        distribution = chain.distribution(s=s)
        found = chain(s=s), distribution.log_partition(), pt.einsum("ty->t", s, semiring=LOG).to_dense().sum()
    for total in found:
        torch.testing.assert_close(total, rows.sum().float())
    assert distribution.entropy().dtype == torch.float32 and chain(s=s).dtype == dtype
    torch.testing.assert_close(torch.autograd.grad(found[0], s)[0], s.double().softmax(1).to(dtype))


FIBONACCI = "shape F[n+1]\nZ += F[n]\nF[1] += a\nF[i+2] += F[i+1] + b * F[i]"


@pytest.mark.parametrize("make", [torch.tensor, np.array, lambda x: torch.tensor(x, dtype=torch.int32)])
@pytest.mark.parametrize(("n", "b"), [(40, 1), (92, 1), (60, 2)])
def test_integers_are_counted_exactly(make, n, b):
    before, last = 0, 1
    for _ in range(n - 1):
        before, last = last, last + b * before
    z = pt.sum_product(pt.parse_fgg(FIBONACCI, {"n": n}, a=make(1), b=make(b)))
    assert z.dtype == torch.int64 and z.item() == last


def test_integers_that_cancel():
    a = torch.tensor([2**40 + 1, -(2**40)])
    assert (
        pt.sum_product(pt.parse_fgg("Z += a[i] * b[i]", a=a, b=torch.tensor([2**30 + 1, 2**30 + 1]))).item()
        == 2**30 + 1
    )


def test_counts_in_a_cycle_with_a_literal_and_beyond_int64():
    paths = "N[0] += 3\nN[j] += N[i] * edge[i,j]"
    edge = torch.ones(60, 60, dtype=torch.int64).triu(1)
    assert pt.sum_product(pt.parse_fgg(paths, edge=edge)).tolist() == [3, *(3 * 2**k for k in range(59))]
    assert pt.sum_product(pt.parse_fgg(paths, edge=edge + edge.T)).tolist() == [math.inf] * 60
    with pytest.raises(pt.LimitError, match="does not fit in int64; use float64"):
        pt.sum_product(pt.parse_fgg(paths, edge=2 * edge))


def test_counts_without_weights_and_integer_costs_are_float64():
    catalan = pt.parse_fgg("shape C[n+1]\nZ += C[n]\nC[0] += one\nC[i+j+1] += C[i] * C[j]", {"n": 25})
    assert pt.sum_product(catalan).item() == math.comb(50, 25) // 26
    free = pt.parse_fgg("Z += " + " * ".join(f"free[x{i}]" for i in range(17)), free=[True] * 3)
    assert pt.sum_product(free).item() == 3**17
    costs = torch.tensor([2**40 + 1, 2**40 + 2])
    assert pt.sum_product(pt.parse_fgg("Z += c[i] * c[i]", c=costs), semiring=pt.MinPlusSemiring()).item() == 2**41 + 2
    assert pt.einsum("i->", costs, semiring=pt.MinPlusSemiring()).item() == 2**40 + 1


def test_tensors_without_values_are_refused():
    x = torch.empty(3, device="meta")
    fgg = pt.parse_fgg("Z += x[i]", x=x)
    for call in lambda: pt.einsum("i,i->", x, x), lambda: pt.sum_product(fgg), lambda: pt.Distribution(fgg):
        with pytest.raises(pt.PatternedError, match="meta device"):
            call()
    with pytest.raises(pt.PatternedError, match="meta device"):
        pt.parse_fgg("Z += w[x[i]]", w=[1.0], x=x.long())


def test_typed_numbers_under_a_transform():
    slope = torch.func.grad(lambda x: pt.sum_product(pt.parse_fgg("X += x + 0.999999 * X", x=x)).to_dense())
    assert slope(torch.tensor(1.0)).item() == pytest.approx(1e6)
