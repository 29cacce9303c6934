"""Recursive solutions against high-precision arithmetic and closed forms."""

import math
import warnings

import mpmath
import numpy as np
import pytest
import torch
from grammars import build, gradient, solve_by
from hypothesis import given
from hypothesis import strategies as st
from strategies import SEMIRINGS, assert_close

import patterned as pt
from patterned.engine.block_system import BlockSystem
from patterned.grammar import bound_rules
from patterned.query import prepare
from patterned.solve import Options

inf = math.inf
LOG, VITERBI = pt.LogSemiring(), pt.ViterbiSemiring()
QUADRATIC = ["S <- c", "S <- l S", "S <- q S S"]
LOOP = ["S:i <- b:i", "S:i <- m:ij S:j"]


def times(*factors):
    return mpmath.fprod(factors) if all(factors) else mpmath.mpf(0)


def closure(matrix):
    """I + M + M² + …, by Kleene's construction."""
    size = len(matrix)
    for k in range(size):
        loop = mpmath.inf if matrix[k][k] >= 1 else 1 / (1 - matrix[k][k])
        matrix = [[matrix[i][j] + times(matrix[i][k], loop, matrix[k][j]) for j in range(size)] for i in range(size)]
    return [[matrix[i][j] + (i == j) for j in range(size)] for i in range(size)]


def precise_solution(size, rules, weights):
    """The least solution and the gradient of its first entry, by Newton's method in 80 digits."""
    x = [mpmath.mpf(0)] * size
    for _ in range(60):
        image, jacobian = [0] * size, [[0] * size for _ in range(size)]
        for (lhs, children), weight in zip(rules, weights, strict=True):
            image[lhs] += times(weight, *(x[child] for child in children))
            for at, child in enumerate(children):
                jacobian[lhs][child] += times(weight, *(x[c] for n, c in enumerate(children) if n != at))
        star = closure(jacobian)
        gains = [new - old if new > old * (1 + mpmath.mpf(10) ** -60) else 0 for new, old in zip(image, x, strict=True)]
        if not any(gains):
            return x, [times(star[0][lhs], *(x[child] for child in children)) for lhs, children in rules]
        x = [x[i] + sum(map(times, star[i], gains)) for i in range(size)]
    raise AssertionError("the reference solution did not settle")


@st.composite
def polynomial_systems(draw, orders):
    """Rules (lhs, children) and weights, with each unknown in units of its own, up to 10**±orders."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.integers(1, 9))
    units = [mpmath.mpf(10) ** int(rng.integers(-orders, orders + 1)) for _ in range(size)]
    rules, weights = [], []
    for lhs in range(size):
        for degree in [0] * (rng.random() < 0.7) + rng.choice([1, 1, 2, 2, 3], rng.integers(1, 4)).tolist():
            rules.append((lhs, rng.integers(size, size=degree).tolist()))
            weight = rng.choice([0, 10 ** rng.uniform(-12, 0), rng.uniform(0, 0.6)], p=[0.1, 0.2, 0.7])
            weights.append(weight * units[lhs] / mpmath.fprod(units[child] for child in rules[-1][1]))
    return size, rules, weights


def solve_system(rules, weights, semiring):
    written = [f"X{lhs} <- w{n} {' '.join(f'X{c}' for c in children)}" for n, (lhs, children) in enumerate(rules)]
    fgg = build(written, {f"w{n}": weight for n, weight in enumerate(weights)})
    values = {label.name: value for label, value in pt.sum_products(fgg, semiring=semiring).items()}
    values["X0"].to_dense().backward()
    unknowns = [values[f"X{n}"].item() for n in range(rules[-1][0] + 1)]
    return unknowns, [gradient(fgg, f"w{n}").item() for n in range(len(rules))]


@given(polynomial_systems(orders=30))
def test_real_solutions_match_high_precision(system):
    size, rules, weights = system
    weights = list(map(float, weights))
    with mpmath.workdps(80):
        expected, gradients = precise_solution(size, rules, weights)
    found, found_gradients = solve_system(rules, weights, pt.RealSemiring())
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-13)
    if expected[0] < inf:
        np.testing.assert_allclose(found_gradients, np.array(gradients, float), rtol=1e-11)


@given(polynomial_systems(orders=1000))
def test_log_solutions_match_high_precision_far_outside_float64(system):
    size, rules, weights = system
    logs = [float(mpmath.log(weight)) for weight in weights]
    with mpmath.workdps(80):
        weights = list(map(mpmath.exp, logs))
        expected, gradients = precise_solution(size, rules, weights)
    found, found_gradients = solve_system(rules, logs, LOG)
    np.testing.assert_allclose(found, [float(mpmath.log(x)) for x in expected], rtol=0, atol=1e-9)
    if 0 < expected[0] < inf:
        counts = [float(times(weight, slope) / expected[0]) for weight, slope in zip(weights, gradients, strict=True)]
        np.testing.assert_allclose(found_gradients, counts, rtol=1e-7)


@pytest.mark.parametrize("semiring", ["real", "log"])
@pytest.mark.parametrize("weights", [(0.35, 0.3, 0.35), (0.5, 0, 0.5), (0.1, 0.8, 0.1), (0.001, 0.998, 0.001)])
def test_a_critical_system_gives_its_double_root_and_infinite_gradients(weights, semiring):
    convert = SEMIRINGS[semiring].from_real
    leaves = [convert(torch.tensor(w, dtype=torch.float64)).requires_grad_() for w in weights]
    fgg = build(QUADRATIC, dict(zip("clq", leaves, strict=True)))
    with pytest.warns(pt.CriticalWarning, match="'S'"):
        z = pt.sum_product(fgg, semiring=SEMIRINGS[semiring])
    z.backward()
    assert z.item() == pytest.approx(SEMIRINGS[semiring].one, rel=0, abs=2e-16 if semiring == "real" else 1e-12)
    assert gradient(fgg, "c") == gradient(fgg, "q") == inf


def test_a_critical_system_of_many_unknowns(way):
    rule = torch.rand(5, 5, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rule *= 0.5 / rule.sum((1, 2), keepdim=True)
    fgg = build(["S:a <- c:a", "S:a <- r:abc S:b S:c"], {"c": [0.5] * 5, "r": rule}, {"D": 5})
    with pytest.warns(pt.CriticalWarning):
        assert_close(solve_by(way, fgg), torch.ones(5, dtype=torch.float64), 1e-14)


def test_critical_systems_that_feed_each_other():
    rules = ["S <- h X", "S <- h S S", "X <- h Y", "X <- h X X", "Y <- h", "Y <- t Y", "Y <- q Y Y Y"]
    with pytest.warns(pt.CriticalWarning):
        assert pt.sum_product(build(rules, {"h": 0.5, "t": 0.25, "q": 0.25})).item() == pytest.approx(1, rel=1e-15)


@pytest.mark.parametrize("exponent", [20, 30, 40, 46])
def test_either_side_of_critical(exponent):
    below = build(QUADRATIC, {"c": 0.5 - 2.0 ** -(exponent + 1), "l": 0, "q": 0.5})
    (z := pt.sum_product(below)).backward()
    assert z.item() == pytest.approx(1 - 2.0 ** (-exponent / 2), rel=3e-16, abs=0)
    assert gradient(below, "c").item() == pytest.approx(2.0 ** (exponent / 2), rel=1e-8)
    above = build(QUADRATIC, {"c": 0.5 + 2.0 ** -(exponent + 1), "l": 0, "q": 0.5})
    assert pt.sum_product(above).item() == pt.sum_product(above, tol=1e-2).item() == inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [2, 7, 60, 500])
def test_a_loop_whose_rows_sum_to_one_diverges(size, dtype):
    rows = torch.randn(size, size, dtype=torch.float64, generator=torch.Generator().manual_seed(size)).softmax(1)
    fgg = build(LOOP, {"b": torch.ones(size, dtype=dtype), "m": rows.to(dtype)}, {"D": size})
    with pytest.warns(pt.CriticalWarning):
        assert pt.sum_product(fgg).tolist() == [inf] * size


def test_only_some_entries_diverge_or_are_critical(way):
    weights = {"c": [0.5, 0.6, 0.25, 0, 1], "l": [0, 0, 0, 2, 0.5], "q": [0.5, 0.5, 0.75, 1, 0], "o": [0, 0, 1, 0, 1]}
    rules = ["Z <- o:i S:i", "S:i <- c:i", "S:i <- l:i S:i", "S:i <- q:i S:i S:i"]
    fgg = build(rules, weights, {"D": 5})
    with pytest.warns(pt.CriticalWarning):
        (z := solve_by(way, fgg)).backward()
    assert z.item() == pytest.approx(1 / 3 + 2, rel=1e-15)
    assert gradient(fgg, "o").tolist() == pytest.approx([1, inf, 1 / 3, 0, 2], rel=1e-15)
    assert gradient(fgg, "c").tolist() == pytest.approx([0, 0, 2, 0, 2], rel=1e-14)


def test_a_zero_in_front_of_a_divergent_loop_has_an_unbounded_derivative():
    fgg = build(["S <- c", "S <- l S"], {"c": 0, "l": 1.5})
    (z := pt.sum_product(fgg)).backward()
    assert (z.item(), gradient(fgg, "c").item(), gradient(fgg, "l").item()) == (0, inf, 0)


def test_float32_weights_are_solved_in_float64():
    c, loop = torch.tensor(3e-6), torch.tensor(0.99999)
    z = pt.sum_product(build(["S <- c", "S <- l S"], {"c": c, "l": loop})).to_dense()
    assert z.dtype == torch.float32 and z == (c.double() / (1 - loop.double())).float()


@pytest.mark.parametrize("method", ["newton", "fixed-point", "linear"])
@pytest.mark.parametrize(
    ("semiring", "expected"),
    [("real", [1e-5, 5e-6]), ("log", [1e-5, 5e-6]), ("viterbi", [1e-6, 5e-7]), ("bool", [1, 1])],
)
def test_every_method_in_every_semiring(method, semiring, expected, way):
    def convert(values):
        return SEMIRINGS[semiring].from_real(torch.tensor(values, dtype=torch.float64))

    fgg = build(LOOP, {"b": convert([1e-6, 0]), "m": convert([[0.9, 0], [0.5, 0]])}, {"D": 2})
    assert_close(solve_by(way, fgg, method=method, semiring=SEMIRINGS[semiring]), convert(expected), 1e-13)


def test_tolerance_bounds_the_error_not_the_last_change():
    z = pt.sum_product(
        build(["S <- c", "S <- l S"], {"c": 1e-9, "l": 0.999}), method="fixed-point", tol=1e-3, kmax=10**5
    )
    assert z.item() == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize(("method", "kmax"), [("fixed-point", 20), ("fixed-point", 0), ("newton", 2), ("newton", 0)])
def test_running_out_of_steps_is_never_silent(method, kmax):
    with pytest.warns(pt.ConvergenceWarning, match=r"'S' still changed by \d.*more steps"):
        z = pt.sum_product(build(QUADRATIC, {"c": 0.45, "l": 0, "q": 0.55}), method=method, kmax=kmax)
    assert z.item() < 0.45 / 0.55 * (1 - 1e-3) and (z.item() == 0) == (kmax == 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("there", "back", "best"), [(1, 1, 0.5), (0.1, 10, 0.5), (3e-7, 1 / 3e-7, 0.5), (1, 1.01, inf)]
)
def test_viterbi_cycles(there, back, best, dtype):
    logs = {
        name: torch.tensor(w, dtype=dtype).log().requires_grad_()
        for name, w in zip("abc", (there, back, 0.5), strict=True)
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pt.CriticalWarning)
        z = pt.sum_product(build(["S <- a X", "S <- c", "X <- b S"], logs), semiring=VITERBI)
    assert math.exp(z.item()) == pytest.approx(best)
    if best < inf:
        z.backward()
        assert [logs[name].grad for name in "abc"] == [0, 0, 1]


def test_log_weights_whose_sums_overflow_within_one_cycle():
    size, stay = 80, math.log1p(-(2.0**-20))
    moves = torch.full((size, size), -inf, dtype=torch.float64).fill_diagonal_(stay)
    moves[range(1, size), range(size - 1)], moves[0, -1] = 0, -5000
    start = torch.full((size,), -inf, dtype=torch.float64).index_fill(0, torch.tensor(0), 0)
    z = pt.sum_product(build(LOOP, {"b": start, "m": moves}, {"D": size}), semiring=LOG)
    assert_close(z, 20 * math.log(2) * torch.arange(1.0, size + 1, dtype=torch.float64), 1e-9)


@pytest.mark.parametrize("size", [600, 3000])
def test_a_long_sparse_walk(size):
    k, total = pt.PhysicalAxis(size - 1), size + 1
    half = torch.tensor(0.5, dtype=torch.float64).expand(size - 1)
    up, down = pt.SumAxis(0, k, 1), pt.SumAxis(1, k, 0)
    weights = {
        "b": [1.0] * size,
        "u": pt.PatternedTensor(half, [k], [up, down]),
        "d": pt.PatternedTensor(half, [k], [down, up]),
    }
    call = pt.SumProduct.prepare(build(["S:i <- b:i", "S:i <- u:ij S:j", "S:i <- d:ij S:j"], weights, {"D": size}))
    place = torch.arange(1.0, total, dtype=torch.float64)
    assert_close(call.run()[0], place * (total - place), 1e-14)  # the gambler's expected time to ruin
    assert call.reports()[0].method == "linear (chain)"


@pytest.mark.parametrize("semiring", ["real", "log"])
def test_matrix_free_solves_agree_with_elimination(semiring, way):
    def solve(options):
        generator = torch.Generator().manual_seed(1)
        plain = {"c": torch.rand(6, generator=generator) / 2, "r": torch.rand(6, 6, 6, generator=generator) / 40}
        leaves = {name: SEMIRINGS[semiring].from_real(x.double()).requires_grad_() for name, x in plain.items()}
        fgg = build(["S:a <- c:a", "S:a <- r:abc S:b S:c"], leaves, {"D": 6})
        call = prepare(*bound_rules(fgg), semiring=SEMIRINGS[semiring], options=options, way=way)
        assert call.program.summary().ways == [way]
        z = call.run()[0].to_dense()
        (z @ torch.arange(-2.0, 4, dtype=z.dtype)).backward()
        return call.reports()[0].method, torch.cat([z.detach(), leaves["r"].grad.flatten()])

    direct, free = solve(Options()), solve(Options(matrix_free_above=0))
    assert (direct[0], free[0]) == ("newton (dense)", "newton (matrix-free)")
    assert_close(free[1], direct[1], 1e-11)


@pytest.mark.parametrize(
    ("weights", "options", "words"),
    [
        ({"c": math.nan, "l": 0, "q": 0}, {}, "'c' holds NaN"),
        ({"c": -1, "l": 0, "q": 0}, {}, "'c' has the negative weight"),
        ({"c": 1, "l": 0, "q": 0}, {"method": "linear"}, "cannot solve 'S'"),
        ({"c": 1, "l": 0, "q": 0}, {"method": "newtn"}, "unknown method"),
        ({"c": 1, "l": 0, "q": 0}, {"tol": -1}, "tol must"),
        ({"c": 1, "l": 0, "q": 0}, {"kmax": 1.5}, "kmax must"),
    ],
)
def test_refusals(weights, options, words):
    with pytest.raises(pt.PatternedError, match=words):
        pt.sum_product(build(QUADRATIC, weights), **options)


@pytest.mark.parametrize("size", [5, 40])
@pytest.mark.parametrize("sparse", [False, True])
def test_many_right_hand_sides_share_one_factorisation(size, sparse):
    generator = torch.Generator().manual_seed(size)
    a, b = (torch.rand(size, n, dtype=torch.float64, generator=generator).requires_grad_() for n in (size, 300))
    weights = a / size
    if sparse:
        weights = pt.PatternedTensor.from_sparse((weights * (a > 0.7)).to_sparse())
    call = pt.SumProduct.prepare(pt.parse_fgg("X[i,c] += b[i,c] + a[i,j] * X[j,c]", a=weights, b=b))
    results = call.run()[0].to_dense(), torch.linalg.solve(torch.eye(size) - a / size * (a > 0.7 * sparse), b)
    torch.testing.assert_close(*[(x, *torch.autograd.grad(x.square().sum(), (a, b))) for x in results])
    assert call.reports()[0].method == "linear (dense)"


@pytest.mark.parametrize("semiring", ["real", "log"])
@pytest.mark.parametrize("thousandths", [0.1, 1, 7, 22, 59, 130])
def test_rounding_that_an_earlier_loop_magnifies_still_counts_as_rounding(thousandths, semiring, way):
    def solve(*rules):
        plain = {"a": [thousandths / 1000] * 2, "b": [(1000 - thousandths) / 1000] * 2, "h": 0.5}
        weights = {
            name: SEMIRINGS[semiring].from_real(torch.tensor(w, dtype=torch.float64)) for name, w in plain.items()
        }
        fgg = build([*rules, "One:i <- a:i", "One:i <- b:i One:i"], weights, {"D": 2})
        with warnings.catch_warnings(action="ignore", category=pt.CriticalWarning):
            z = solve_by(way, fgg, semiring=SEMIRINGS[semiring]).to_dense()
        return (z.exp() if semiring == "log" else z).tolist()

    assert solve("S:i <- h One:i", "S:i <- One:i S:i") == [inf, inf]
    assert solve("S:i <- h One:i", "S:i <- h S:i S:i") == pytest.approx([1, 1], rel=1e-12)


def test_a_small_gain_on_a_viterbi_cycle_is_not_hidden_by_a_large_value():
    logs = {"a": torch.tensor(-460.0), "m": torch.tensor(1e-4)}
    assert pt.sum_product(build(["S <- a", "S <- m S"], logs), semiring=VITERBI).item() == inf


def test_partial_products_of_float32_weights_do_not_underflow():
    weights = {"a": torch.full((50,), 1e-25), "m": torch.ones(50, 50), "c": torch.tensor(1e30)}
    z = pt.sum_product(build(["S <- Y c", "Y <- a:i m:ij a:j"], weights, {"D": 50}))
    assert z.item() == pytest.approx(2.5e-17, rel=1e-6, abs=0)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e15, -1e30, -1e300])
@pytest.mark.parametrize("stay", [-0.1, -1e-8])
def test_a_large_negative_log_weight_acts_as_zero(mask, stay, way):
    fgg = build(LOOP, {"b": [0, mask], "m": [[stay, mask], [mask, -0.1]]}, {"D": 2})
    z = solve_by(way, fgg, semiring=LOG).to_dense()
    z[0].backward()
    assert z.tolist() == [pytest.approx(-math.log(-math.expm1(stay)), rel=1e-8), pytest.approx(mask, rel=1e-2)]
    assert gradient(fgg, "b").tolist() == pytest.approx([1, 0])


def test_divergence_in_logs_is_seen_early():
    steps = []
    fgg = pt.parse_fgg("X[i,k] += m[i,k] + m[i,j] * X[j,k]", m=torch.zeros(30, 30, dtype=torch.float64))
    with pytest.MonkeyPatch.context() as patch:
        step = BlockSystem.apply
        patch.setattr(BlockSystem, "apply", lambda *arguments: steps.append(1) or step(*arguments))
        assert pt.sum_product(fgg, semiring=LOG).isposinf().all().item()
    assert 0 < len(steps) < 2000  # 900 unknowns in 30 parts; iterating each solve to its limit takes over 5,000


@pytest.mark.parametrize("terms", [625, 2000, 50_000])
def test_a_long_sum_of_equal_weights_does_not_hide_criticality(terms):
    with pytest.warns(pt.CriticalWarning):
        loop = pt.sum_product(build(["S <-", "S <- p:i S"], {"p": [1 / terms] * terms}, {"D": terms}))
        branching = pt.sum_product(
            build(["S <- h", "S <- p:i S S"], {"h": 0.5, "p": [0.5 / terms] * terms}, {"D": terms})
        )
    assert (loop.item(), branching.item()) == (inf, pytest.approx(1, rel=terms * 2.0**-54))
