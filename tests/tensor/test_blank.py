"""A default that was made for one semiring is never taken for a weight in another."""

import copy
import io
import math

import pytest
import scipy.sparse
import torch

import patterned as pt
from patterned import PatternedTensor

LOG, VITERBI, MIN_PLUS = pt.LogSemiring(), pt.ViterbiSemiring(), pt.MinPlusSemiring()
ROADS = torch.tensor([[0.0, 5, 0], [0, 0, 7], [0, 0, 0]])
SPARSE = {
    "coordinates": lambda **how: PatternedTensor.from_coordinates([[0, 1], [1, 2]], [5.0, 7.0], (3, 3), **how),
    "torch": lambda **how: PatternedTensor.from_sparse(ROADS.to_sparse_csr(), **how),
    "scipy": lambda **how: PatternedTensor.from_sparse(scipy.sparse.csr_array(ROADS.numpy()), **how),
    "diagonal": lambda **how: PatternedTensor.from_diagonal([5.0, 7.0], 1, **how),
    "band": lambda **how: PatternedTensor.banded([[5.0, 7.0]], [1], **how),
    "triangle": lambda **how: PatternedTensor.triangular([0.0, 5, 20, 0, 7, 0], upper=True, **how),
}
TABLES = [
    lambda semiring: PatternedTensor.one_hot(torch.tensor(1), 3, semiring=semiring),
    lambda semiring: PatternedTensor.one_hot([[1, 0], [2, 2]], 3, semiring=semiring).double()[1],
    lambda semiring: pt.stack([PatternedTensor.permutation([2, 0, 1], semiring=semiring)] * 2),
    lambda semiring: PatternedTensor.eye(3, semiring).T,
]
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def distances(road):
    return pt.sum_product(pt.parse_fgg("D[0] += one\nD[j] += D[i] * road[i,j]", road=road), semiring=MIN_PLUS).tolist()


def saved(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def through_json(x):
    return pt.json_to_fgg(pt.fgg_to_json(pt.parse_fgg("Z += x[i,j]", x=x))).factors["x"].weights


@pytest.mark.parametrize("make", SPARSE.values(), ids=SPARSE)
def test_cells_that_are_left_out_are_no_free_edges(make):
    with pytest.raises(pt.PatternedError, match=r"'road' leaves out.*semiring=MinPlusSemiring\(\)"):
        distances(make())
    assert distances(make(semiring=MIN_PLUS)) == distances(make().with_default(math.inf)) == [0, 5, 12]
    assert distances(make(default=0)) == distances(make().with_default(0)) == distances(make().to_dense())


@pytest.mark.parametrize(
    "change",
    [
        lambda x: 2 * x.T.double(),
        lambda x: (x + x.T).abs().clone(),
        lambda x: x @ x.T,
        lambda x: pt.stack([x, x]).sum(0),
        lambda x: x.long().mul_(2),
        lambda x: PatternedTensor(x.physical, x.paxes, x.vaxes),
        lambda x: pt.GrammarModule("Z += x[i,j]", {"x": x}).weights()["x"],
        copy.deepcopy,
        saved,
        through_json,
    ],
)
def test_the_mark_outlasts_what_leaves_the_default_alone(change):
    with pytest.raises(pt.PatternedError, match="leaves out"):
        distances(change(SPARSE["coordinates"]()))


@pytest.mark.parametrize(("made_for", "used_in"), [(None, LOG), (LOG, None), (VITERBI, MIN_PLUS)])
@pytest.mark.parametrize("make", TABLES)
def test_a_table_selects_in_every_semiring(make, made_for, used_in):
    v = torch.tensor([1.0, 2, 4])
    assert pt.einsum("...i,i->...", make(made_for), v, semiring=used_in).equal(make(None).to_dense().float() @ v)


def test_a_table_without_other_cells_or_with_other_numbers():
    assert pt.sum_product(pt.parse_fgg("Z += x[b,i]", x=PatternedTensor.one_hot([0], 1)), semiring=LOG).item() == 0
    (hot := PatternedTensor.one_hot([0, 1], 2)).physical.mul_(2)
    with pytest.raises(pt.PatternedError, match="leaves out"):
        distances(hot)


def test_right_uses_of_a_table():
    hot, scores = PatternedTensor.one_hot([1], 3), torch.tensor([1.0, 2, 4])
    tables = [
        (hot.log(), 2),
        (hot.bool(), 2),
        (PatternedTensor.one_hot([1], 3, semiring=LOG), 2),
        (PatternedTensor.one_hot([1], 3, dtype=torch.bool), 2),
        (PatternedTensor.one_hot([1], 3, semiring=LOG, dtype=torch.bool), 2),
        ((hot * 3).with_default(0), 5),
        (torch.zeros_like(hot), 4),
    ]
    for table, expected in tables:
        assert pt.einsum("ti,i->", table, scores, semiring=VITERBI).item() == expected


@pytest.mark.parametrize(("prior", "seen"), [([9.0, 1.0], [0.0, 1.0]), ([0.8, 0.2], [0.01, 0.1])])
def test_viterbi_asks_whether_weights_that_look_like_probabilities_are(prior, seen):
    fgg = pt.parse_fgg("Z += prior[x] * seen[x]", prior=prior, seen=seen)
    with pytest.raises(pt.PatternedError, match=r"semiring=RealSemiring\(\)"):
        pt.viterbi(fgg)
    assert [pt.viterbi(fgg, semiring=x).values()["x"] for x in (pt.RealSemiring(), VITERBI)] == [1, 0]


def test_a_saved_grammar_remembers_its_semiring():
    fgg = pt.GrammarModule("Z += v[i]", semiring=LOG).fgg(v=torch.zeros(4))
    assert pt.sum_product(pt.json_to_fgg(pt.fgg_to_json(fgg))).item() == pytest.approx(math.log(4))


@pytest.mark.parametrize("wrong", ["log", pt.LogSemiring, torch.float64])
def test_what_is_no_semiring_is_refused_with_the_spelling(wrong):
    v = torch.ones(2)
    calls = [
        lambda: pt.GrammarModule("Z += v[i]", semiring=wrong),
        lambda: pt.sum_product(pt.parse_fgg("Z += v[i]", v=v), semiring=wrong),
        lambda: pt.Distribution(pt.parse_fgg("Z += v[i]", v=v), wrong),
        lambda: pt.einsum("i->", v, semiring=wrong),
        lambda: pt.einsum_argmax("i->", v, semiring=wrong),
        lambda: pt.explain("i->", v, semiring=wrong),
        lambda: PatternedTensor.eye(2, wrong),
        lambda: PatternedTensor.from_diagonal(v, semiring=wrong),
    ]
    for call in calls:
        with pytest.raises(pt.PatternedError, match=r"LogSemiring\(\)"):
            call()
