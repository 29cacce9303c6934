import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    SEMIRINGS,
    SIZES,
    as_plain,
    assert_close,
    assert_gradient,
    dense_einsum,
    from_plain,
    twins,
    weigh,
)

import patterned as pt
from patterned.contract.plan import Plan
from patterned.util import CACHE

inf = math.inf


@st.composite
def contractions(draw, semiring, **options):
    sizes = dict(zip("abcd", draw(st.lists(SIZES, min_size=1, max_size=4)), strict=False))
    inputs = draw(st.lists(st.text(list(sizes), max_size=3), min_size=1, max_size=5))
    sizes = {letter: size for letter, size in sizes.items() if letter in "".join(inputs)}
    output = draw(st.text(list(sizes), max_size=3)) if sizes else ""
    operands = [draw(twins([sizes[letter] for letter in term], semiring, **options)) for term in inputs]
    return inputs, output, sizes, operands


@pytest.mark.parametrize("semiring", SEMIRINGS)
@given(data=st.data())
def test_values_and_gradients_agree_with_dense(semiring, data):
    inputs, output, sizes, operands = data.draw(contractions(semiring))
    budget = data.draw(st.sampled_from([None, None, None, 1024]))
    equation = f"{','.join(inputs)}->{output}"
    found = pt.einsum(equation, *(x.patterned for x in operands), semiring=SEMIRINGS[semiring], memory_budget=budget)
    plain = dense_einsum([as_plain(x.dense, semiring) for x in operands], inputs, output, sizes, semiring)
    assert_close(found, from_plain(plain, semiring))
    if semiring == "bool":
        return
    weigh(found.to_dense(), semiring).backward()
    weigh(from_plain(plain, semiring), semiring).backward()
    # Ties, which a default makes, leave the best term open.
    if semiring != "viterbi" or all(x.patterned.default == -inf for x in operands):
        for x in operands:
            assert_gradient(x)


@pytest.mark.parametrize("semiring", ["real", "log"])
@given(data=st.data())
def test_gradcheck_to_second_order(semiring, data):
    inputs, output, _, operands = data.draw(contractions(semiring, zeros=False))

    def contract(*storage):
        tensors = [x.patterned.nonphysical().reincarnate(s) for x, s in zip(operands, storage, strict=True)]
        result = pt.einsum(f"{','.join(inputs)}->{output}", *tensors, semiring=SEMIRINGS[semiring]).physical
        return result.masked_fill(result == -inf, 0)

    storage = [x.patterned.physical.detach().clone().requires_grad_() for x in operands]
    if all(s.numel() for s in storage) and contract(*storage).numel():
        assert torch.autograd.gradcheck(contract, storage, fast_mode=True)
        assert torch.autograd.gradgradcheck(contract, storage, fast_mode=True)


def test_patterns_that_cut_an_axis_differently():
    i, j, k, m = map(pt.PhysicalAxis, (2, 3, 3, 2))
    f = pt.PatternedTensor(torch.tensor([[1.0, 2, 3], [4, 5, 6]]), [i, j], [pt.productAxis([i, j])])
    g = pt.PatternedTensor(torch.tensor([[0.5, 7], [2, 3], [1, 10]]), [k, m], [pt.productAxis([k, m])])
    assert pt.einsum("i,i->", f, g).item() == 97.5


def test_more_than_52_indices():
    m = torch.tensor([[0.5, 0.75], [0.25, 0.625]], dtype=torch.float64)
    expected = torch.linalg.matrix_power(m, 80)
    assert_close(pt.einsum(*(part for n in range(80) for part in (m, [n, n + 1])), [0, 80]), expected)
    letters = [chr(0x4E00 + n) for n in range(81)]
    equation = ",".join(map("".join, zip(letters, letters[1:], strict=False))) + f"->{letters[0]}{letters[-1]}"
    assert_close(pt.einsum(equation, *[m] * 80), expected)


def test_a_structural_zero_annihilates_infinity_and_nan():
    k = pt.PhysicalAxis(2)
    identity = pt.PatternedTensor(torch.ones(2), [k], [k, k])
    assert pt.einsum("ij,ij->", identity, torch.tensor([[1, inf], [math.nan, 2]])).item() == 3


def test_a_stored_zero_annihilates_infinity_in_values_and_gradients():
    a = torch.tensor([[0.0, 2], [3, 0]], requires_grad=True)
    result = pt.einsum("ij,j->i", a, torch.tensor([inf, 5]))
    result.backward(torch.tensor([1.0, 0]))
    assert result.tolist() == [10, inf]
    assert a.grad.tolist() == [[inf, 5], [0, 0]]


def test_a_structure_is_planned_once():
    def product():
        k = pt.PhysicalAxis(7)
        return pt.einsum("ij,jk->ik", pt.PatternedTensor(torch.rand(7), [k], [k, k]), torch.rand(7, 5))

    product()
    before = CACHE.misses
    product()
    assert CACHE.misses == before


def test_run_time_tables_of_one_shape_share_a_plan():
    table = torch.rand(11, 3)

    def look_up(words):
        k = pt.PhysicalAxis(4)
        one_hot = pt.PatternedTensor(torch.ones(4), [k], [k, pt.IndexAxis(words, [k], 11, runtime=True)])
        assert_close(pt.einsum("bw,wd->bd", one_hot, table), table[words])

    look_up([3, 1, 4, 1])
    before = CACHE.misses
    look_up([5, 9, 2, 6])
    assert CACHE.misses == before


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,...", [(2, 3, 4), (4,)]),
        ("ba, ac", [(2, 3), (3, 4)]),
        ("...ii->i", [(2, 3, 3)]),
        ("ij,ij->j", [(1, 3), (4, 3)]),
    ],
)
def test_ellipses_and_implicit_outputs_follow_torch(equation, shapes):
    operands = [torch.rand(shape, dtype=torch.float64) for shape in shapes]
    assert_close(pt.einsum(equation, *operands), torch.einsum(equation, *operands))


@pytest.mark.parametrize(
    ("equation", "words"),
    [
        ("ij,ij->", "'i' has length 2, but 3"),
        ("ij->", "1 operands"),
        ("i,jk", "2 axes"),
        ("ij,jk->z", "'z'"),
        ("i.,jk", "'.'"),
    ],
)
def test_errors_quote_the_equation_and_shapes(equation, words):
    with pytest.raises(pt.PatternedError) as caught:
        pt.einsum(equation, torch.ones(2, 3), torch.ones(3, 4))
    assert all(part in str(caught.value) for part in (equation, "(2, 3), (3, 4)", words))


def test_explain_counts_operations_and_memory():
    plan = pt.explain("ij,jk,k->i", torch.ones(10, 20), torch.ones(20, 30), torch.ones(30))
    assert plan.steps == [("jk,k->j", "product", 600, 20), ("ij,j->i", "product", 200, 10)]
    assert plan.operations == 800 and plan.sliced is None and "800 operations" in str(plan)


@pytest.mark.parametrize("semiring", ["real", "log"])
def test_a_memory_budget_bounds_every_step(semiring, monkeypatch):
    operands = [torch.rand(12, 12, dtype=torch.float64, requires_grad=True) for _ in range(6)]
    arguments, largest = ("ab,ac,ad,bc,bd,cd->a", *operands), []
    whole = pt.einsum(*arguments, semiring=SEMIRINGS[semiring]).to_dense()
    assert pt.explain(*arguments, memory_budget=8000).sliced and pt.explain(*arguments).peak_bytes > 16000
    run = Plan.run
    monkeypatch.setattr(
        Plan, "run", lambda plan, *rest: largest.append(plan.peak - plan.pattern.count) or run(plan, *rest)
    )
    sliced = pt.einsum(*arguments, semiring=SEMIRINGS[semiring], memory_budget=8000).to_dense()
    torch.testing.assert_close(*[(x, *torch.autograd.grad(x.square().sum(), operands)) for x in (sliced, whole)])
    assert max(largest) <= 1000


def test_a_plan_made_in_inference_mode_serves_autograd_later():
    x = pt.PatternedTensor.from_coordinates([[0, 2, 2, 4], [3, 0, 1, 1]], torch.ones(4), (5, 4))
    dense = torch.ones(4, 13, requires_grad=True)
    for semiring in "real", "viterbi":
        with torch.inference_mode():
            pt.einsum("ij,jk->ik", x.with_default(SEMIRINGS[semiring].zero), dense, semiring=SEMIRINGS[semiring])
        result = pt.einsum("ij,jk->ik", x.with_default(SEMIRINGS[semiring].zero), dense, semiring=SEMIRINGS[semiring])
        (grad,) = torch.autograd.grad(result.physical.square().sum(), dense, create_graph=True)
        assert grad[3].tolist() == [2 if semiring == "real" else 4] * 13
