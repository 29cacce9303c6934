"""Loops pay only for what is read. A memory limit far below the whole chart shows that they do."""

import math
import re

import pytest
import torch

import patterned as pt
from patterned import thresholds
from patterned.runtime import formats, passes

LOG, VITERBI = pt.LogSemiring(), pt.ViterbiSemiring()
PATHS = """
shape D[B,n,n]
Z[b] += D[b,rows[b],columns[b]]
D[b,0,0] += one
D[b,i,j] += (D[b,i-1,j] + D[b,i,j-1]) * step
"""
PARSER = """
Z[b] += S[b,0,length[b]-1]
S[b,i,i] += span[b,i,i]
S[b,i,j] += S[b,i,k] * S[b,k+1,j] * span[b,i,j]
"""
CRF = """
Z[b] += X[b,length[b]-1,y]
X[b,0,y] += score[b,0,y]
X[b,t,y] += X[b,t-1,x] * move[x,y] * score[b,t,y]
"""
WARP = """
shape x[n,D], y[n,D], W[n,n]
Z += W[-1,-1]
Gain[i,j] += x[i,d] * y[j,d]
W[0,0] += Gain[0,0]
W[i,j] += Gain[i,j] * (W[i-1,j-1] + W[i-1,j] + W[i,j-1])"""
CTC = """
shape p[T,V], said[U], Blank[T+1,U+1], Label[T+1,U+1]
Z += Blank[T,U] + Label[T,U]
Blank[0,0] += one
Blank[t+1,u] += (Blank[t,u] + Label[t,u]) * p[t,0]
Label[t+1,u+1] += (Label[t,u+1] + Blank[t,u]) * p[t,said[u]]
Label[t+1,u+1] += Label[t,u] * p[t,said[u]] if said[u] != said[u-1]
"""


def weights(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)), dtype=dtype).requires_grad_()


def solved(text, semiring=LOG, sizes=None, way=None, **given):
    """The value, and the gradient of each floating tensor."""
    z = pt.GrammarModule(text, semiring=semiring, sizes=sizes, dense=True, way=way)(**given)
    leaves = [x for x in given.values() if isinstance(x, torch.Tensor) and x.requires_grad]
    return z.detach(), *torch.autograd.grad(z.sum(), leaves)


@pytest.fixture
def blocks(monkeypatch):
    """The size of each block that a pass takes."""
    sizes, borrow = [], passes.borrow
    monkeypatch.setattr(passes, "borrow", lambda nbytes: sizes.append(nbytes) or borrow(nbytes))
    return sizes


def test_a_ragged_batch_takes_the_memory_of_its_own_cells(blocks):
    rows, columns = torch.randint(5, 30, (2, 200), generator=torch.Generator().manual_seed(0))
    rows[[3, 150]], columns[[3, 77]] = 999, 999
    step = torch.zeros((), dtype=torch.float64, requires_grad=True)
    z, gradient = solved(PATHS, sizes={"n": 1000}, rows=rows, columns=columns, step=step)
    counts = [math.log(math.comb(a + b, a)) for a, b in zip(rows.tolist(), columns.tolist(), strict=True)]
    assert z.tolist() == pytest.approx(counts, rel=1e-12)
    assert gradient.item() == pytest.approx((rows + columns).sum().item(), rel=1e-10)
    assert sum(blocks) < 2 * 16 * ((rows + 1) * (columns + 1)).sum()  # each cell keeps two shares


@pytest.mark.parametrize(("text", "name", "shape"), [(PARSER, "span", (37, 60, 60)), (CRF, "score", (37, 300, 24))])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_sorted_batch_gives_what_each_example_does_alone(text, name, shape, threads):
    length = torch.randint(1, shape[1] // 3, [37], generator=torch.Generator().manual_seed(0))
    length[[5, 20]] = shape[1]
    x, more = weights(*shape), {"move": weights(24, 24).detach()} if text is CRF else {}
    padded = x.detach().masked_fill((torch.arange(shape[1]) >= length[:, None])[..., None], math.nan)
    try:
        torch.set_num_threads(threads)
        z, gradient = solved(text, **{name: padded.requires_grad_()}, length=length, **more)
    finally:
        torch.set_num_threads(1)
    for b, n in list(enumerate(length.tolist()))[3:9]:
        own = x[b : b + 1, :n, : n if text is PARSER else None].detach().requires_grad_()
        expected, counts = solved(text, way="listed", **{name: own}, length=[n], **more)
        torch.testing.assert_close(z[b], expected[0])
        torch.testing.assert_close(gradient[b, :n, : own.shape[2]], counts[0])
        assert gradient[b].sum().item() == pytest.approx(counts.sum().item())


@pytest.mark.parametrize("band", ["low[i] <= j <= high[i]", "low[j] <= i <= high[j]", "i-3 <= j <= i+4"])
def test_costs_are_computed_only_inside_a_band(band, blocks):
    def given(n):
        wobble = (4 * torch.arange(n).div(9).sin()).long()
        tables = {"low": torch.arange(n) + wobble - 6, "high": torch.arange(n) + wobble + 5 + torch.arange(n) % 3}
        return {"x": weights(n, 3), "y": weights(n, 3).detach().cos()} | (tables if "low" in band else {})

    text = f"{WARP} if {band}"
    torch.testing.assert_close(solved(text, way="loops", **given(40)), solved(text, way="listed", **given(40)))
    z, gradient = solved(text, **given(30_000))
    assert z.isfinite() and 30_000 <= gradient.sum() < 60_000 and sum(blocks) < 30_000 * 2000


def test_a_pruned_transducer(blocks):
    text = """
    shape wait[B,T,W], say[B,T,W], low[B,T], X[B,T+1,U]
    Z[b] += X[b,T,U-1]
    X[b,0,0] += one
    X[b,t+1,u] += X[b,t,u] * wait[b,t,u-low[b,t]]
    X[b,t,u+1] += X[b,t,u] * say[b,t,u-low[b,t]]
    """
    for frames, labels in (30, 12), (4000, 1500):
        low = torch.stack([torch.linspace(0, 1, frames) ** power * (labels - 4) for power in (1, 1.2)]).round().long()
        given = {"wait": weights(2, frames, 4), "say": weights(2, frames, 4), "low": low}
        z, waits, says = found = solved(text, sizes={"U": labels}, way="loops", **given)
        torch.testing.assert_close(waits.sum(2), torch.ones(2, frames).double())
        assert says.sum((1, 2)).tolist() == pytest.approx([labels - 1] * 2) and sum(blocks) < 2 * 4000 * 400
        if frames == 30:
            torch.testing.assert_close(found, solved(text, sizes={"U": labels}, way="listed", **given))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("semiring", [LOG, pt.RealSemiring()])
def test_a_large_input_is_read_as_it_lies(dtype, semiring, monkeypatch):
    text, copied = "Z[b] += X[b,-1]\nX[b,0] += p[b,0,word[b,0]]\nX[b,t] += X[b,t-1] * p[b,t,word[b,t]]", []
    p = torch.tensor([1.0, 0.75, 1.25, 2.0**-20, 0.0, 6e4]).repeat(3, 7, 1000).to(dtype).transpose(0, 1)
    word, converted = torch.arange(21).view(7, 3) * 7 % 64, formats._converted
    monkeypatch.setattr(formats, "_converted", lambda x, dtype: copied.append(x.numel()) or converted(x, dtype))
    p = p if semiring.is_real else -p
    z, gradient = solved(text, semiring, way="loops", p=p.requires_grad_(), word=word)
    assert max(copied, default=0) <= 7
    read = (wide := p.detach().double().requires_grad_()).gather(2, word[..., None])[..., 0]
    expected = read.prod(1) if semiring.is_real else read.sum(1)
    torch.testing.assert_close(z, expected.detach().to(z.dtype))
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), wide)[0].to(dtype))


@pytest.mark.parametrize("semiring", [LOG, VITERBI, pt.RealSemiring()])
def test_checkpoints_change_no_gradient(semiring, monkeypatch):
    given = {"x": weights(700, 2), "y": weights(700, 2).detach().cos()}
    given = {name: (x.detach().sigmoid() * 0.85).requires_grad_() for name, x in given.items()}
    expected = solved(WARP, semiring, **given)
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.003")  # the table of gains alone would take more
    torch.testing.assert_close(solved(WARP, semiring, **given), expected, rtol=1e-9, atol=0)


def test_a_batch_runs_in_slices_and_only_a_single_example_is_refused(monkeypatch):
    given = {"span": weights(24, 150, 150), "length": torch.full([24], 150)}
    expected = solved(PARSER, **given)
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.005")
    torch.testing.assert_close(solved(PARSER, **given), expected)
    with pytest.raises(pt.LimitError, match="a chart of 490,000 cells"):
        solved(PARSER, span=weights(1, 700, 700, dtype=torch.float32), length=[700])


def test_a_long_forced_alignment_keeps_no_chart(monkeypatch):
    said = torch.randint(1, 9, [800], generator=torch.Generator().manual_seed(0))
    module, given = pt.GrammarModule(CTC, semiring=VITERBI), {"p": weights(3000, 9).detach(), "said": said}
    expected = module.distribution(**given).argmax()
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.003")
    found = module.distribution(**given).argmax()
    assert found.labels("Label").equal(expected.labels("Label")) and found.labels("p").equal(expected.labels("p"))
    torch.testing.assert_close(found.log_weight, module(**given).to_dense())


def test_viterbi_keeps_no_chart_either(monkeypatch):
    fgg = pt.GrammarModule(PATHS, sizes={"n": 601}, semiring=VITERBI).fgg(step=-1.0, rows=[600], columns=[500])
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.004")
    (tree,) = pt.viterbi(fgg)
    assert len(tree.derive()[0].edges()) > 1100


def test_explain_shows_the_demand_and_what_is_kept(monkeypatch):
    fgg = pt.parse_fgg(CRF, score=weights(3, 900, 4), move=weights(4, 4), length=[900, 2, 5])
    plan = pt.explain(fgg, semiring=LOG)
    assert "demand: X[b,t,y] if length[b] >= t+1" in str(plan) and re.search("kept for the gradients: .*X", str(plan))
    monkeypatch.setattr(thresholds, "KEPT_BYTES", 0)
    lean = pt.explain(fgg, semiring=LOG)
    assert re.search("computed again from checkpoints: .*X", str(lean)) and lean.peak_bytes < plan.peak_bytes / 2
