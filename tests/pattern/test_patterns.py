import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import SIZES, assert_close, assert_gradient, axes, enumerate_dense, twins, weigh

import patterned as pt

shapes = st.lists(SIZES, max_size=3)
nan = math.nan


def diagonal(values):
    k = pt.PhysicalAxis(len(values))
    return pt.PatternedTensor(torch.tensor(values), [k], [k, k]).requires_grad_()


def test_sum_of_a_diagonal_has_nan_gradient_off_it():
    x = diagonal([2.0, 3.0])
    x.sum().backward()
    assert_close(x.grad, torch.tensor([[1, nan], [nan, 1]]))


def test_trace_of_a_dense_matrix_has_real_zeros_in_its_gradient():
    x = pt.PatternedTensor(torch.tensor([[1.0, 2], [3, 4]])).requires_grad_()
    (trace := x.trace()).backward()
    assert trace.item() == 5
    assert_close(x.grad, torch.eye(2))


def test_gradient_reaches_a_leaf_whose_unit_axes_were_squeezed():
    leaf = torch.ones(1, 3, requires_grad=True)
    x = pt.PatternedTensor(leaf)
    x.sum().backward()
    assert x.physical.shape == (3,)
    assert x.grad.tolist() == leaf.grad.tolist() == [[1, 1, 1]]


@given(shapes.flatmap(twins))
def test_to_dense_and_sum_agree_with_enumeration(x):
    assert_close(x.patterned, x.dense)
    assert_close(x.patterned.sum(), x.dense.sum())
    (weigh(x.patterned.to_dense(), "real") + x.patterned.sum().to_dense()).backward()
    (weigh(x.dense, "real") + x.dense.sum()).backward()
    assert_gradient(x)


@given(SIZES.flatmap(lambda n: twins([n, n])))
def test_trace(x):
    assert_close(x.patterned.trace(), x.dense.trace())


@given(shapes.flatmap(lambda shape: st.tuples(twins(shape), axes(tuple(shape)))))
def test_projection_reads_through_the_other_pattern(case):
    x, (paxes, vaxes) = case
    projected = x.patterned.project(paxes, vaxes)
    dense, stored = enumerate_dense(projected, paxes, vaxes, 0.0)
    assert_close(dense, x.dense.detach() * stored)
    projected.sum().backward()
    assert_gradient(x, stored.double())


@given(shapes.flatmap(lambda shape: st.tuples(twins(shape), twins(shape))))
def test_a_gradient_of_any_pattern_is_projected(case):
    x, gradient = case
    x.patterned.backward(gradient.patterned)
    assert_gradient(x, gradient.dense.detach())


@given(shapes.flatmap(twins))
def test_reincarnation_rebuilds_axes_that_mean_the_same(x):
    y = pickle.loads(pickle.dumps(x.patterned.nonphysical())).reincarnate(x.patterned.physical)
    dense, stored = enumerate_dense(y.physical, y.paxes, y.vaxes, y.default)
    assert dense.equal(x.dense) and stored.equal(x.stored)


K = pt.PhysicalAxis(2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pt.PatternedTensor(torch.ones(3), [K], [K]), "shape"),
        (lambda: pt.PatternedTensor(torch.ones(2), [K], []), "not in vaxes"),
        (lambda: pt.PatternedTensor(torch.ones(2), [K], [K, pt.PhysicalAxis(2)]), "not among"),
        (lambda: pt.PatternedTensor(torch.ones(2, 2), [K, K], [K]), "distinct"),
        (lambda: pt.PatternedTensor(torch.ones(2), [K]), "both"),
        (lambda: pt.PatternedTensor(torch.ones(2), [K], [pt.IndexAxis([1, 1], [K], 3)]), "cell of its own"),
        (lambda: pt.IndexAxis([0, 3], [K], 3), "outside"),
        (lambda: pt.IndexAxis([0.5, 1], [K], 3), "integers"),
        (lambda: pt.SumAxis(-1, K, 0), "before"),
        (lambda: diagonal([1.0, 2]).nonphysical().reincarnate(torch.ones(3)), "stores shape"),
        (lambda: diagonal([1.0, 2]).backward(), "needs a gradient"),
    ],
)
def test_bad_patterns_are_refused(make, words):
    with pytest.raises(pt.PatternedError, match=words):
        make()
