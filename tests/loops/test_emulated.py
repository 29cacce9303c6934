"""A GPU's kernels in the emulator: their schedules, and what a warm call settles without the host."""

import math

import pytest
import torch
from benchmarks import recurrences
from gpu_cases import CRF, LOG, REAL, TEAMS, VITERBI, chain, force_matrix_products, force_team, solved, tiny, weights
from torch.testing import assert_close

import patterned as pt
from patterned import thresholds
from patterned.emit.gpu import nests, team
from patterned.runtime.gpu import launches
from patterned.schedule import held_rows
from patterned.targets.gpu import KernelFault


@pytest.fixture(autouse=True)
def quick_to_compile(monkeypatch):
    monkeypatch.setattr(thresholds, "OPTIMIZATION", 0)


@pytest.fixture
def grids(monkeypatch):
    found, launch = [], launches._Launcher._launch
    monkeypatch.setattr(launches._Launcher, "_launch", lambda *own: (found.append(own[2]), launch(*own)))
    return found


def both(text, semiring, given, **options):
    """What the emulator gives, and what listing does."""
    modules = (pt.GrammarModule(text, semiring=semiring, way=way, **options) for way in ("emulated", "listed"))
    return [solved(module, given) for module in modules]


@pytest.mark.parametrize(("kind", "threads"), TEAMS)
def test_each_kind_of_team(kind, threads, monkeypatch, request, grids):
    force_team(monkeypatch, request, kind, threads)
    given = {"span": weights(2, 12, 12), "length": torch.tensor([12, 9])}
    text = "Z[b] += S[b,0,length[b]-1]\nS[b,i,i] += span[b,i,i]\nS[b,i,j] += S[b,i,k] * S[b,k+1,j] * span[b,i,j]"
    assert_close(*both(text, LOG, given))
    assert any(x.is_together for x in grids) == (kind == "blocks") == (not any(x.nbytes for x in grids))


@pytest.mark.parametrize("program", [recurrences.CTC, recurrences.WARP], ids=lambda x: x.name)
@pytest.mark.parametrize("threads", [2, 32])
def test_a_warp_holds_the_rows_that_it_has_threads_for(program, threads, monkeypatch, request):
    force_team(monkeypatch, request, "warp", threads)
    held, start = [], launches._Launcher.__init__
    monkeypatch.setattr(
        launches._Launcher, "__init__", lambda *own: (held.append(held_rows(own[1].kernel.nest)), start(*own))[1]
    )
    given = {name: x.double() if x.is_floating_point() else x for name, x in tiny(program).items()}
    assert_close(*both(program.rules, program.semiring, given))
    assert any(held) == (threads == 32)


@pytest.mark.parametrize("kind", ["warp", "block", "blocks"])
@pytest.mark.parametrize("fault", ["no barriers", "pieces side by side"])
def test_a_fault_of_the_compiler_is_caught(kind, fault, monkeypatch, request):
    force_team(monkeypatch, request, kind, {"warp": 8, "block": 64, "blocks": 512}[kind])
    if fault == "no barriers":
        monkeypatch.setattr(team.Team, "wait", lambda self: None)
    else:
        monkeypatch.setattr(
            nests, "side_by_side", lambda body, _: [list(body)] if len(body) == 2 else [[x] for x in body]
        )
    with pytest.raises(KernelFault, match="race"):
        pt.GrammarModule(CRF, semiring=LOG, way="emulated")(**chain())


@pytest.mark.parametrize(
    ("program", "semiring", "kind", "threads"),
    [
        (recurrences.HMM, LOG, "warp", 8),
        (recurrences.PCFG, LOG, "blocks", 512),
        (recurrences.GENOME, REAL, "block", 64),
    ],
)
def test_torch_multiplies_by_a_fixed_matrix(program, semiring, kind, threads, monkeypatch, request):
    force_team(monkeypatch, request, kind, threads)
    force_matrix_products(monkeypatch)
    given = {name: x.double() if x.is_floating_point() else x for name, x in tiny(program).items()}
    given = {name: x.exp() if x.is_floating_point() and semiring is REAL else x for name, x in given.items()}
    fgg = program.module().fgg(**given)
    assert "as a matrix product" in str(pt.explain(fgg, semiring=semiring, way="emulated"))
    assert_close(*both(program.rules, semiring, given))


def test_a_matrix_product_keeps_terms_that_are_far_below_the_rest(monkeypatch, request):
    force_team(monkeypatch, request, "warp", 8)
    force_matrix_products(monkeypatch)
    given = chain()
    given["move"] = given["move"].masked_fill(~torch.eye(5, dtype=torch.bool), -math.inf)
    given["score"][:, 0, :4] -= 3000
    given["score"][:, 1, 4] = -math.inf
    assert_close(*both(CRF, LOG, given))


@pytest.mark.parametrize("semiring", [LOG, VITERBI])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
class TestTheCarefulPass:
    def module(self, semiring):
        return pt.GrammarModule(CRF, semiring=semiring, way="emulated")

    def test_it_gives_the_gradients_of_small_masks(self, semiring, dtype):
        """The first example must pass a mask, which leaves the scores no digits."""
        given, small = chain(dtype), chain(dtype)
        given["score"][0, 3], small["score"][0, 3] = -1e30, 0
        given["move"][1, 2], small["move"][1, 2] = torch.finfo(dtype).min, -math.inf
        (z, *found), (rest, *expected) = solved(self.module(semiring), given), both(CRF, semiring, small)[1]
        assert_close(z, torch.cat([given["score"][0, 3, :1], rest[1:]]))
        assert_close(found, expected, rtol=0, atol=1e-5)

    def test_nan_reaches_only_the_example_that_reads_it(self, semiring, dtype):
        given = chain(dtype)
        expected = both(CRF, semiring, given)[1]
        given["score"][0, 2, 1] = given["score"][1, 4] = math.nan
        z, score, _ = solved(self.module(semiring), given)
        assert z[0].isnan() and score[0].isnan().any()
        assert_close([z[1:], score[1:]], [x[1:] for x in expected[:2]])

    def test_large_weights_are_right(self, semiring, dtype):
        given = chain(dtype)
        given["score"] *= 1e7
        assert_close(*both(CRF, semiring, given))

    def test_an_infinite_weight_gives_an_infinite_total(self, semiring, dtype):
        given = chain(dtype)
        given["score"][2, 1, 1] = math.inf
        found, expected = both(CRF, semiring, given)
        assert_close([found[0], found[1][:2]], [expected[0], expected[1][:2]])
        assert found[1][2].isnan().any() == (semiring is LOG)


@pytest.mark.parametrize("scales", [(1e-200, 1e-200, 1e300, 1e100), (1e200, 1e200, 1e-300, 1e-100)])
def test_real_numbers_that_leave_their_range_on_the_way(scales):
    x = torch.tensor(scales, dtype=torch.float64)
    module = pt.GrammarModule("shape X[n+1], x[n]\nZ += X[n]\nX[0] += one\nX[i+1] += X[i] * x[i]", way="emulated")
    z, gradient = solved(module, {"x": x})
    assert_close([z, gradient * x], [torch.ones_like(z), torch.ones_like(x)])


class TestTablesThatTheHostDoesNotSee:
    TEXT = "shape X[n+1], said[n]\nZ += X[count[]]\nX[0] += one\nX[i+1] += X[i] * p[said[i]] if i < 3"

    def total(self, said, count=3):
        module, p = pt.GrammarModule(self.TEXT, semiring=LOG, way="emulated", dense=True), torch.tensor([1.0, 10.0])
        module(p=p, said=torch.zeros(4).long(), count=torch.tensor(1))
        return module(p=p, said=torch.tensor(said), count=torch.tensor(count)).item()

    @pytest.mark.parametrize(("said", "count"), [([0, 2, 0, 0], 3), ([0, 2**63 - 1, 0, 0], 3), ([0, 0, 0, 0], 5)])
    def test_an_entry_beyond_its_axis_is_reported(self, said, count):
        with pytest.raises(RuntimeError, match="look-up table is beyond its axis"):
            self.total(said, count)

    def test_padding_is_no_fault(self):
        assert self.total([0, 1, 1, 2**62]) == pytest.approx(21)
        assert self.total([0, -(2**63), 1, 0]) == -math.inf


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    assert_close(*both(CRF, LOG, chain(dtype)))


def test_booleans():
    given = {name: x > -0.5 if x.is_floating_point() else x for name, x in chain(tags=2).items()}
    given["score"][0, 3] = False
    found, expected = (
        pt.GrammarModule(CRF, semiring=pt.BoolSemiring(), way=x, dense=True)(**given) for x in ("emulated", "listed")
    )
    assert found.equal(expected) and found.any() and not found.all()


def test_queries():
    ours, theirs = (pt.GrammarModule(CRF, semiring=LOG, way=x).distribution(**chain()) for x in ("emulated", "listed"))
    for ask in (
        lambda x: x.marginals("score").to_dense(),
        lambda x: x.entropy(),
        lambda x: (x.argmax().labels("score"), x.argmax().log_prob, x.argmax()["move"].to_dense()),
        lambda x: x.topk(3).log_weight,
    ):
        assert_close(ask(ours), ask(theirs))


def test_loops_keep_less_where_memory_is_short_and_refuse_only_then(monkeypatch):
    given, module = chain(steps=400, tags=8), pt.GrammarModule(CRF, semiring=LOG, way="emulated")
    expected = solved(pt.GrammarModule(CRF, semiring=LOG, way="loops"), given)
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.0002")
    fgg = module.fgg(**given | {"move": given["move"].clone().requires_grad_()})
    assert "from checkpoints" in str(pt.explain(fgg, way="emulated"))
    assert_close(solved(module, given), expected)
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.000002")
    with pytest.raises(pt.LimitError, match="the emulator has"):
        solved(module, given)
