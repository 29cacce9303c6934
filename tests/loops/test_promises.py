"""What the manual promises of any sum-product holds in compiled loops, against dense torch and closed forms."""

import functools
import itertools
import math

import pytest
import torch

import patterned as pt
from patterned import thresholds

LOG, VITERBI = pt.LogSemiring(), pt.ViterbiSemiring()
CHAIN = """
Z[b] += X[b,-1,y]
X[b,0,y] += score[b,0,y]
X[b,t,y] += X[b,t-1,x] * move[x,y] * score[b,t,y]
"""
ONE_HOT_HMM = """
Z[b] += X[b,t,s] * last[b,t]
X[b,0,s] += start[s] * emit[s,w] * word[b,0,w]
X[b,t,s] += X[b,t-1,r] * move[r,s] * emit[s,w] * word[b,t,w]
"""
CKY = """
Z += X[0,-1,0]
X[i,i,A] += leaf[i,A]
X[i,j,A] += rule[A,B,C] * X[i,k,B] * X[k+1,j,C]
"""
#: With the second number of states, a step of a large job is a matrix product.
states = pytest.mark.parametrize("states", [5, 18])


@pytest.fixture(autouse=True, params=["small", "as if large"])
def size(request, monkeypatch):
    if request.param != "small":
        for name, value in ("SCHEDULED_TERMS", 0), ("CACHED_CELLS", 2**9):
            monkeypatch.setattr(thresholds, name, value)
        pt.clear_caches()
    yield
    if request.param != "small":
        pt.clear_caches()


def draw(*shape, scale=1.0):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return (scale * torch.randn(shape, dtype=torch.float64, generator=generator)).requires_grad_()


def in_loops(text, semiring, sizes=None, **tensors):
    fgg = pt.parse_fgg(text, sizes, **tensors)
    assert pt.explain(fgg, semiring=semiring, way="loops").ways == ["loops"]
    return pt.sum_product(fgg, semiring=semiring, way="loops").to_dense()


def chain(score, move):
    x = score[:, 0]
    for t in range(1, score.shape[1]):
        x = (x[:, :, None] + move).logsumexp(1) + score[:, t]
    return x.logsumexp(1)


def assert_same(found, expected, leaves, atol=1e-10):
    torch.testing.assert_close(found, expected, rtol=1e-13, atol=1e-12)
    ours, theirs = (torch.autograd.grad(z.sum(), leaves) for z in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=atol)


@states
@pytest.mark.parametrize("scale", [1, 300, 3000])
def test_rows_that_span_thousands_of_nats(states, scale):
    score, move = draw(3, 7, states, scale=scale), draw(states, states, scale=scale)
    assert_same(in_loops(CHAIN, LOG, score=score, move=move), chain(score, move), [score, move])


@states
@pytest.mark.parametrize("mask", [-math.inf, -1e30, torch.finfo(torch.float32).min, torch.finfo(torch.float64).min])
def test_masks(states, mask):
    score, move = draw(3, 7, states), draw(states, states)
    hidden = draw(3, 7, states + 1)[..., 1:] > 0.3, torch.ones(states, states).triu(2).bool()
    hidden[0][..., 0] = False
    masked = [
        [x.masked_fill(where, fill) for x, where in zip((score, move), hidden, strict=True)] for fill in (mask, -1e4)
    ]
    assert_same(in_loops(CHAIN, LOG, score=masked[0][0], move=masked[0][1]), chain(*masked[1]), [score, move])


@states
@pytest.mark.parametrize("mask", [-1e30, torch.finfo(torch.float64).min])
def test_a_path_that_must_cross_a_mask(states, mask):
    score, move = draw(2, 4, states), draw(states, states)
    hidden = torch.tensor([[0, 0, 1, 0], [0] * 4]).bool()[:, :, None]
    z = in_loops(CHAIN, LOG, score=score.masked_fill(hidden, mask), move=move)
    assert z[0].item() == pytest.approx(mask, rel=1e-14)
    assert all(x.isfinite().all() for x in torch.autograd.grad(z.sum(), [score, move], retain_graph=True))
    assert_same(z[1:], chain(score[1:], move), [score, move])


@states
@pytest.mark.parametrize("semiring", [LOG, VITERBI], ids=str)
def test_an_impossible_example_leaves_the_others_alone(states, semiring):
    score, move = draw(3, 6, states), draw(states, states)
    blocked = score.clone()
    blocked[1, 3] = -math.inf
    z = in_loops(CHAIN, semiring, score=blocked, move=move)
    others = in_loops(CHAIN, semiring, score=score[::2], move=move)
    assert z[1] == -math.inf
    torch.testing.assert_close(z[::2], others)
    ours, theirs = (torch.autograd.grad(x.sum(), [score, move]) for x in (z, others))
    torch.testing.assert_close(ours, theirs)


@states
@pytest.mark.parametrize(
    ("semiring", "write"),
    [
        (pt.RealSemiring(), torch.clone),
        (LOG, torch.log),
        (VITERBI, torch.log),
        (pt.MinPlusSemiring(), lambda x: -x.log()),
    ],
    ids=["real", "log", "viterbi", "min-plus"],
)
def test_zero_times_infinity_is_zero(states, semiring, write):
    score, move = torch.zeros(3, 3, states, dtype=torch.float64), torch.eye(states, dtype=torch.float64)
    score[:, :, 0] = 2
    score[0, 0, 1] = score[1, 1, 0] = score[2, 2, 2] = math.inf
    leaves = {"score": write(score).requires_grad_(), "move": write(move).requires_grad_()}
    z = in_loops(CHAIN, semiring, **leaves)
    torch.testing.assert_close(z, write(torch.tensor([8, math.inf, 8], dtype=torch.float64)))
    listed = pt.sum_product(pt.parse_fgg(CHAIN, **leaves), semiring=semiring, way="listed").to_dense()
    ours, theirs = (torch.autograd.grad(x[::2].sum(), list(leaves.values())) for x in (z, listed))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("semiring", [VITERBI, pt.MinPlusSemiring()], ids=str)
def test_a_tie_marks_one_path(semiring):
    cost = torch.zeros(9, 11, dtype=torch.float64, requires_grad=True)
    text = "Z += D[-1,-1]\nD[0,0] += cost[0,0]\nD[i,j] += (D[i-1,j] + D[i,j-1]) * cost[i,j]"
    in_loops(text, semiring, cost=cost).backward()
    path = cost.grad.nonzero()
    assert set(cost.grad.unique().tolist()) == {0, 1}
    assert len(path) == 19 and (path.diff(dim=0).abs().sum(1) == 1).all()


def test_one_hot_words_and_lengths_are_looked_up():
    start, move, emit = draw(4), draw(4, 4), draw(4, 6)
    for word, last in ([[0, 5, 2], [3, 3, 1]], [2, 1]), ([[4, 1, 0, 2]], [3]):
        word, length = torch.tensor(word), len(word[0])
        observed = {"word": (word, 6), "last": (last, length)}
        tables = {name: pt.PatternedTensor.one_hot(*how, semiring=LOG) for name, how in observed.items()}
        z = in_loops(ONE_HOT_HMM, LOG, start=start, move=move, emit=emit, **tables)
        score = emit.T[word] + torch.eye(length)[0, :, None] * start
        expected = torch.cat([chain(score[b, None, : t + 1], move) for b, t in enumerate(last)])
        assert_same(z, expected, [start, move, emit])


def test_gradients_lie_on_the_pattern_of_a_listed_factor():
    cells = torch.tensor([[0, 0, 1, 2, 2], [0, 1, 2, 0, 2], [1, 2, 0, 1, 2]])
    leaf, weights = draw(5, 3), draw(5)
    rule = pt.PatternedTensor.from_coordinates(cells, weights, (3, 3, 3), default=-math.inf)
    dense = torch.full((3, 3, 3), -1e4, dtype=torch.float64).index_put(tuple(cells), weights)
    spans = {(i, i): leaf[i] for i in range(5)}
    for i, j in sorted(itertools.combinations(range(5), 2), key=lambda span: span[1] - span[0]):
        terms = [dense + spans[i, k][:, None] + spans[k + 1, j] for k in range(i, j)]
        spans[i, j] = torch.stack(terms, 1).flatten(1).logsumexp(1)
    assert_same(in_loops(CKY, LOG, leaf=leaf, rule=rule), spans[0, 4][0], [leaf, weights])


@pytest.mark.parametrize("semiring", [LOG, VITERBI, pt.RealSemiring()], ids=str)
def test_other_patterns(semiring):
    zero, values = semiring.zero, draw(4)
    score = draw(2, 5, 4).detach().exp().requires_grad_()
    diagonal = pt.PatternedTensor.from_coordinates(torch.arange(4).expand(2, 4), values.exp(), (4, 4), default=zero)
    for move in diagonal, pt.PatternedTensor.eye(4, semiring), pt.PatternedTensor(values.exp().expand(4, 4)):
        dense = pt.sum_product(pt.parse_fgg(CHAIN, score=score, move=move.to_dense()), semiring=semiring, way="listed")
        assert_same(in_loops(CHAIN, semiring, score=score, move=move), dense.to_dense(), [score])


def test_second_derivatives():
    score, move = draw(2, 3, 3), draw(3, 3)
    assert torch.autograd.gradgradcheck(lambda x, y: in_loops(CHAIN, LOG, score=x, move=y), (score, move))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_types(dtype):
    score, move = (x.detach().to(dtype).requires_grad_() for x in (draw(2, 6, 5), draw(5, 5)))
    z, expected = in_loops(CHAIN, LOG, score=score, move=move), chain(score.double(), move.double())
    torch.testing.assert_close(z, expected.to(dtype))
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), [score, move]) for x in (z, expected)))


@pytest.mark.parametrize(
    ("semiring", "bad"), [(LOG, math.nan), (VITERBI, math.nan), (pt.RealSemiring(), math.nan)], ids=str
)
def test_bad_weights_are_refused_by_name(semiring, bad):
    move = torch.ones(3, 3)
    move[1, 2] = bad
    with pytest.raises(pt.PatternedError, match="move"):
        in_loops(CHAIN, semiring, score=torch.ones(2, 4, 3), move=move)


def test_results_and_gradients_outlive_later_calls():
    """Large charts share memory from call to call."""
    runs = [(draw(8, 300 + n, 6), draw(6, 6)) for n in range(3)]
    results = [in_loops(CHAIN, LOG, score=score, move=move) for score, move in runs]
    gradients = [torch.autograd.grad(z.sum(), run) for z, run in zip(results, runs, strict=True)]
    for z, found, run in zip(results, gradients, runs, strict=True):
        torch.testing.assert_close(z, expected := chain(*run))
        torch.testing.assert_close(found, torch.autograd.grad(expected.sum(), run))


def test_the_best_path_through_long_rows():
    text = """
    shape gain[n], size[n], Best[n+1,room]
    Z += Best[n,c]
    Best[0,0] += one
    Best[i+1,c] += Best[i,c] + Best[i,c-size[i]] * gain[i]
    """
    gain, size = draw(9).detach().abs().requires_grad_(), torch.tensor([31, 64, 7, 90, 33, 32, 1, 120, 45])
    choices = torch.tensor(list(itertools.product([0, 1], repeat=9)))
    fitting = choices[choices @ size < 200].double()
    assert_same(in_loops(text, VITERBI, {"room": 200}, gain=gain, size=size), (fitting @ gain).max(), [gain])


def test_a_cell_is_ordered_by_the_words_that_it_spans_in_two_sentences():
    text = """
    shape pair[n,m], drop[n], add[m], X[n+1,n+1,m+1,m+1]
    Z += X[0,n,0,m]
    X[i,i+1,u,u+1] += pair[i,u]
    X[i,i+1,u,u] += drop[i]
    X[i,i,u,u+1] += add[u]
    X[i,j,u,v] += X[i,k,w,v] * X[k,j,u,w]
    """
    pair, drop, add = leaves = draw(3, 2), draw(3), draw(2)

    @functools.cache
    def inside(i, j, u, v):
        word = {(1, 1): lambda: pair[i, u], (1, 0): lambda: drop[i], (0, 1): lambda: add[u]}.get((j - i, v - u))
        splits = [(k, w) for k in range(i, j + 1) for w in range(u, v + 1) if (k, w) not in ((i, v), (j, u))]
        return sum((inside(i, k, w, v) * inside(k, j, u, w) for k, w in splits), word().exp() if word else 0)

    assert_same(in_loops(text, LOG, pair=pair, drop=drop, add=add), inside(0, 3, 0, 2).log(), leaves)


def test_a_cell_is_ordered_by_the_sum_of_its_indices():
    """Binary trees with i red leaves and j blue ones: a Catalan number times a binomial coefficient."""
    text = "shape X[4,5]\nX[1,0] += one\nX[0,1] += one\nX[i+a,j+b] += X[i,j] * X[a,b]"
    trees = [
        [math.comb(2 * (i + j - 1), i + j - 1) // (i + j) * math.comb(i + j, i) if i + j else 0 for j in range(5)]
        for i in range(4)
    ]
    assert in_loops(text, pt.RealSemiring()).tolist() == trees


def test_the_best_tour_through_short_rows_with_a_test_on_each_cell():
    text = """
    shape has[N,n], H[N,n], bit[n]
    Z += H[N-1,j]
    H[bit[j],j] += one
    H[s,j] += H[s-bit[j],i] * step[i,j] if has[s,j]
    """
    step, bit = draw(6, 6), 1 << torch.arange(6)
    best = torch.stack([step[order[:-1], order[1:]].sum() for order in itertools.permutations(range(6))]).max()
    assert_same(in_loops(text, VITERBI, step=step, bit=bit, has=torch.arange(64)[:, None] & bit > 0), best, [step])


def test_a_factor_in_front_of_an_empty_sum_is_not_read():
    """Nothing orders X[t,1] after Y[t], since no edge leads there."""
    text = "shape X[n,2]\nZ += X[t,s]\nX[t,s] += own[t,s]\nY[t] += X[above[t],s]\nX[t,target[e]] += Y[t] * edge[e]"
    own, edge, tables = draw(3, 2), draw(1), {"above": [1, 2, -1], "target": [0]}
    rows = [own[2].exp()]
    for t in 1, 0:
        rows.append(own[t].exp() + torch.eye(2).double()[0] * rows[-1].sum() * edge.exp())
    torch.use_deterministic_algorithms(True)  # new memory then holds NaN
    try:
        assert_same(in_loops(text, LOG, own=own, edge=edge, **tables), sum(rows).sum().log(), [own, edge])
    finally:
        torch.use_deterministic_algorithms(False)
