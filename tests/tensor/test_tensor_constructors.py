import math

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import SEMIRINGS, SIZES, assert_close, assert_gradient, twins, weigh

import patterned as pt

PT = pt.PatternedTensor
CELLS = [[2, 0, 2, 1], [1, 1, 1, 0]]


def coo(values, shape):
    return torch.sparse_coo_tensor(CELLS, values, shape, check_invariants=True)


# The shape of the values, then the structure made by us and by torch.
STRUCTURES = {
    "diagonal": ([2, 3], PT.from_diagonal, torch.diag_embed),
    "diagonal of one": ([1], PT.from_diagonal, torch.diag),
    "lower diagonal": ([3], lambda v, **k: PT.from_diagonal(v, -2, **k), lambda v: torch.diag(v, -2)),
    "equal blocks": ([3, 2, 4], PT.block_diagonal, lambda v: torch.block_diag(*v)),
    "uneven blocks": (
        [3, 3],
        lambda v, **k: PT.block_diagonal([v, v[:1], PT.from_diagonal(v[0], **k)], **k),
        lambda v: torch.block_diag(v, v[:1], v[0].diag()),
    ),
    "banded": (
        [4],
        lambda v, **k: PT.banded([v[:2], v, v[3]], [-2, 0, 1], **k),
        lambda v: v[:2].diag(-2) + v.diag() + v[3].expand(3).diag(1),
    ),
    "wide band": (
        [2],
        lambda v, **k: PT.banded([v, v[0]], [1, 9], (2, 4), **k),
        lambda v: torch.cat([v, v[:1]]).diag(1)[:2],
    ),
    "lower triangle": ([2, 3, 4], PT.triangular, torch.tril),
    "upper triangle": ([4, 3], lambda v, **k: PT.triangular(v, upper=True, **k), torch.triu),
    "one row of a triangle": ([2, 1, 3], lambda v, **k: PT.triangular(v, upper=True, **k), torch.triu),
    "packed triangle": ([6], PT.triangular, lambda v: v.new_zeros(3, 3).index_put(tuple(torch.tril_indices(3, 3)), v)),
    "repeated coordinates": (
        [4],
        lambda v, **k: PT.from_coordinates(CELLS, v, **k),
        lambda v: coo(v, (3, 2)).to_dense(),
    ),
    "coordinates of rows": (
        [4, 3],
        lambda v, **k: PT.from_coordinates(CELLS, v, (4, 2, 3), **k),
        lambda v: coo(v, (4, 2, 3)).to_dense(),
    ),
}


@pytest.mark.parametrize(("shape", "ours", "theirs"), STRUCTURES.values(), ids=STRUCTURES)
def test_structures_agree_with_torch(shape, ours, theirs):
    values = torch.linspace(0.5, 2, math.prod(shape), dtype=torch.float64).view(shape).requires_grad_()
    x, dense = ours(values), theirs(values)
    assert_close(x, dense)
    assert x.physical.numel() == dense.count_nonzero()
    assert_close(*(torch.autograd.grad(weigh(y, "real"), values)[0] for y in (x.to_dense(), dense)))
    assert_close(ours(values, default=7), dense.masked_fill(dense == 0, 7))
    assert_close(ours(values.log(), semiring=pt.LogSemiring()).exp(), dense)


@pytest.mark.parametrize("semiring", SEMIRINGS.values(), ids=SEMIRINGS)
def test_structures_of_ones_in_each_semiring(semiring):
    eye, order = semiring.eye(4), torch.tensor([2, 0, 3, 1])
    assert_close(PT.eye(4, semiring), eye)
    assert_close(PT.permutation(order, semiring=semiring), eye[order])
    for indices in order.view(2, 2), order[:1], order[0], order[:0]:
        assert_close(PT.one_hot(indices, 4, semiring=semiring), eye[indices])
    assert_close(PT.from_int(3, semiring), semiring.sum(eye.diagonal()[:3], 0), 1e-6)


def test_full_is_broadcast():
    assert_close(PT.full((2, 1, 3), 1.5, torch.float64), torch.full((2, 1, 3), 1.5, dtype=torch.float64))
    assert PT.full((10**6, 10**6), 2.0)[5, 7].item() == 2


def test_values_are_shared_and_indices_are_not():
    indices, values = np.array([[3, 0, 2]]), torch.ones(3, 1, requires_grad=True)
    x = PT.from_coordinates(indices, values)
    indices[:] = 0
    x.sum().backward()
    assert x.leaf is values and x.tolist() == [[1], [0], [1], [1]]
    assert values.grad.tolist() == [[1]] * 3


@settings(max_examples=40)
@given(st.lists(SIZES, max_size=3).flatmap(lambda shape: twins(shape, default=0)))
def test_round_trip_through_torch_sparse(x):
    assert_close(x.patterned.to_sparse().to_dense(), x.dense)
    back = PT.from_sparse(x.patterned.to_sparse())
    assert_close(back, x.dense)
    weigh(back.to_dense(), "real").backward()
    weigh(x.dense, "real").backward()
    assert_gradient(x)


MATRIX = torch.tensor([[0.0, 1, 0, 0], [2, 0, 0, 3]])


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
def test_other_torch_layouts():
    for sparse in MATRIX.to_sparse_csr(), MATRIX.to_sparse_csc(), MATRIX.to_sparse_bsr((2, 2)), MATRIX.to_sparse(1):
        assert_close(PT.from_sparse(sparse), MATRIX)
    csr = PT.from_sparse(MATRIX.to_sparse()).to_sparse(layout=torch.sparse_csr)
    assert csr.layout == torch.sparse_csr and csr.to_dense().equal(MATRIX)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok"])
def test_round_trip_through_scipy(format):
    x = PT.from_sparse(scipy.sparse.coo_matrix(MATRIX.numpy()).asformat(format))
    assert_close(x, MATRIX)
    back = x.to_scipy(format)
    assert (back.format, back.nnz) == (format, 3) and np.array_equal(back.toarray(), MATRIX.numpy())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: PT.from_diagonal(1.0), "vector"),
        (lambda: PT.from_diagonal(PT.eye(2)), "to_dense"),
        (lambda: PT.block_diagonal(torch.ones(2, 2)), "blocks need"),
        (lambda: PT.block_diagonal([torch.ones(2)]), "matrices"),
        (lambda: PT.banded([[1.0, 2], [3.0, 4]], [0, 1]), "diagonal 1 .* has 1 cells"),
        (lambda: PT.banded([1.0, 2.0], [0, 0], (2, 2)), "distinct"),
        (lambda: PT.banded([1.0], [0]), "needs a shape"),
        (lambda: PT.triangular(torch.ones(4)), "packed"),
        (lambda: PT.permutation([0, 2, 2]), "once"),
        (lambda: PT.one_hot([0, 3], 3), "outside"),
        (lambda: PT.from_coordinates([[0, 3]], [1.0, 2], [3]), "index 3 is outside"),
        (lambda: PT.from_coordinates([[0, -1]], [1.0, 2]), "index -1 is outside"),
        (lambda: PT.from_coordinates([[0.5]], [1.0]), "integers"),
        (lambda: PT.from_coordinates([[0, 1]], [1.0]), r"\(axes, n\)"),
        (lambda: PT.from_coordinates([[0, 1]], [1.0, 2], (2, 2)), "cannot fill"),
        (lambda: PT.from_sparse(MATRIX), "not a dense Tensor"),
        (lambda: PT.eye(-1), "lengths"),
        (lambda: PT.eye(2, pt.LogSemiring()).to_sparse(), "default is -inf"),
        (lambda: PT.eye(2)[0].to_scipy(), "matrix"),
    ],
)
def test_bad_arguments_are_refused(make, words):
    with pytest.raises(pt.PatternedError, match=words):
        make()
