"""`*=`, `max=`, `min=` and braces: what they mean, what is said of mistakes, and what such a text can be used for."""

import copy
import math
import pickle

import numpy as np
import plain
import pytest
import torch

import patterned as pt

LOG = pt.LogSemiring()
WAYS = pytest.mark.parametrize("way", ["loops", "listed"])
WARP = """
shape x[n], y[m], W[n,m]
Z += W[-1,-1]
W[0,0] += {-(x[0] - y[0])**2 / gamma}
W[i,j] += {-(x[i] - y[j])**2 / gamma} * (W[i-1,j-1] + W[i-1,j] + W[i,j-1]) if abs(i-j) <= 2
"""
BEST = "Z[i] max= x[i] * y[j] + gamma"


def tensor(x):
    return torch.tensor(x, dtype=torch.float64, requires_grad=True)


def run(text, way=None, semiring=None, sizes=None, **given):
    return pt.GrammarModule(text, sizes=sizes, semiring=semiring, dense=True, way=way)(**given)


def curves():
    return {"x": tensor([0.1, 0.9, 0.4, -0.3]), "y": tensor([0.2, 0.5, -0.6]), "gamma": tensor(0.8)}


def assert_plain(text, z, given, semiring=plain.REAL, sizes=()):
    inputs = {name: torch.as_tensor(x).detach().numpy() for name, x in given.items()}
    expected = plain.Evaluation(plain.Equations(text, sizes, inputs), semiring)
    np.testing.assert_allclose(z.detach(), expected.value, 1e-12)
    leaves = {name: x for name, x in given.items() if getattr(x, "requires_grad", False)}
    gradients, _ = expected.gradients(np.ones(z.shape))
    for name, found in zip(leaves, torch.autograd.grad(z.sum(), list(leaves.values())), strict=True):
        np.testing.assert_allclose(found, gradients[name], 1e-10, 1e-14)


@WAYS
@pytest.mark.parametrize(
    "text",
    [
        "shape x[n], M[n,n]\nZ += M[0,-1]\nM[i,j] min= M[i,k] + M[k+1,j] + {x[i] * x[k] * x[j]} if i <= k < j",
        "shape x[n], Z[n]\nZ[i] max= x[i-1] + x[i+1] * x[j]",
        "shape x[n], Z[n]\nZ[i] *= x[i+2] + x[i+3]",
        "shape x[n], Z[n]\nZ[i] min= x[2*j] + x[2*j+1] if j >= i",
        "shape x[n], Z[n]\nZ[i] max= (x[i] + one) * (x[j] + 2) if j < i or j == 3",
        "shape x[n], Z[n]\nZ[i] += {x[i] * i / n - 2**-x[i]**2 + min(x[i], x[i-1], 0.5)}",
        "shape x[n], Z[n], Y[n]\nZ[i] max= Y[i] * x[i]\nY[0] += x[1]",
    ],
)
def test_a_text_means_what_the_plain_evaluation_says(text, way):
    assert_plain(text, run(text, way, **(given := {"x": tensor([0.3, -1.1, 0.7, 1.9, -0.2])})), given)


@WAYS
def test_cells_without_terms(way):
    text = "shape x[n], Z[3]\nZ[group[i]] {}= x[i]"
    given = {"x": torch.tensor([-2.0, -3]), "group": [0, 0]}
    assert [run(text.format(x), way, **given).tolist() for x in ("*", "max", "min")] == [
        [6, 1, 1],
        [-2, 0, 0],
        [-3, 0, 0],
    ]
    assert run(text.format("min"), way, LOG, **given).tolist() == [-3, -math.inf, -math.inf]
    assert run(text.format("*"), way, LOG, **given).tolist() == [-5, 0, 0]
    truths = {"x": torch.tensor([True, False]), "group": [0, 0]}
    found = [run(text.format(x), way, pt.BoolSemiring(), **truths).tolist() for x in ("*", "max", "min")]
    assert found == [[False, True, True], [True, False, False], [False, False, False]]


@WAYS
@pytest.mark.parametrize("x", [[2, 3, 5], [0, 3, 5], [0, 0, 5], [0, 0, 0]])
def test_a_product_has_its_derivatives_at_zeros(x, way):
    a, b, c = x
    hessian = torch.autograd.functional.hessian(lambda x: run("Z *= x[i]", way, x=x), tensor(x))
    assert torch.autograd.grad(run("Z *= x[i]", way, x=(x := tensor(x))), x)[0].tolist() == [b * c, a * c, a * b]
    assert hessian.tolist() == [[0, c, b], [c, 0, a], [b, a, 0]]


@WAYS
def test_a_product_may_leave_the_range_of_floats_on_its_way(way):
    z = run("Z *= x[i]", way, x=(x := tensor([1e-200, 1e-200, 1e250, 1e250, 1e-99] * 20)))
    torch.testing.assert_close([z, torch.autograd.grad(z, x)[0] * x], [1e20 + 0 * z, 1e20 + 0 * x])


@WAYS
def test_tied_terms_give_the_gradient_to_one(way):
    (gradient,) = torch.autograd.grad(run("Z max= x[i]", way, x=(x := tensor([1, 3, 3, 3] * 5))), x)
    assert sorted(gradient.tolist()) == [0] * 19 + [1] and gradient @ x == 3


@WAYS
def test_a_term_that_is_not_chosen_has_no_gradient_whatever_its_slope(way):
    x, y = tensor([0.0, 4]), tensor([-math.inf, 1])
    gradients = torch.autograd.grad(run("Z max= {sqrt(x[i])} + y[i] * x[1]", way, x=x, y=y), [x, y])
    assert [own.tolist() for own in gradients] == [[0, 1.25], [0, 4]]


@WAYS
def test_the_zeros_of_a_pattern_are_terms(way):
    m = pt.PatternedTensor.from_coordinates([[0, 1], [0, 1]], tensor([-1, 2]), (2, 2))
    assert run("Z[i] max= m[i,j]", way, m=m).tolist() == [0, 2]
    assert run("Z[i] *= {1 + m[i,j]}", way, m=m).tolist() == [0, 3]
    cyclic = "Z[i] max= Y[i,j]\nY[i,j] += m[i,j] + 0.5 * Y[i,j]"
    assert run(cyclic, way, m=m).tolist() == [0, 4]


@WAYS
def test_braces_take_tables_booleans_and_sizes_as_numbers(way):
    text = "shape x[n], Z[n]\nZ[i] += {x[step[i]] * step[i] + is_on[i] * k}"
    z = run(text, way, LOG, {"k": 10}, x=tensor([1, 2, 4]), step=[2, 0, 1], is_on=torch.tensor([True, False, True]))
    assert z.tolist() == pytest.approx([18, 0, 12])
    assert run("Z += {x[i] / k}", way, x=torch.tensor([1, 2]), k=2).item() == 1.5


def test_braces_in_a_band_never_make_the_whole_table(monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "0.1")
    x = torch.linspace(0, 1, 50_000, dtype=torch.float64, requires_grad=True)
    z = run(WARP, None, pt.ViterbiSemiring(), x=x, y=x.detach() + 1e-7, gamma=tensor(1e-7))
    assert z.item() == pytest.approx(-50_000e-7) and torch.autograd.grad(z, x)[0].tolist() == pytest.approx(
        [2] * 50_000
    )


@WAYS
@pytest.mark.parametrize("semiring", [None, LOG, pt.MinPlusSemiring()], ids=str)
def test_nan_is_refused_only_if_it_is_read(way, semiring):
    text, x = "Z += Y[pick[k]]\nY[i] *= {log(x[i])}", tensor([math.e, -1, math.nan])
    z = run(text, way, semiring, x=x, pick=[0])
    assert z.item() == pytest.approx(1) and torch.autograd.grad(z, x)[0].tolist() == pytest.approx([1 / math.e, 0, 0])
    with pytest.raises(pt.PatternedError, match=r"\{log\(x\[i\]\)\} of Y\[1\] comes out as NaN"):
        run(text, way, semiring, x=x, pick=[0, 1])
    with pytest.raises(pt.PatternedError, match=r"'x' holds NaN at \[2\]"):
        run(text, way, semiring, x=x, pick=[2])


@pytest.mark.parametrize("way", ["loops", "listed", "emulated"])
@pytest.mark.parametrize(
    "function",
    ["exp(x)", "log(x)", "sqrt(x)", "abs(x)", "x**y", "x**-3", "x**2.5", "y**x", "1/x", "min(x, y)", "max(x, y)"],
)
def test_functions_are_those_of_torch_over_all_floats(function, way):
    sizes = [0, 5e-324, 1e-310, 1e-200, 1e-9, 0.5, 1 - 1e-9, 1, 2, 3, 709.5, 745, 1e200, math.inf]
    x, y = torch.cartesian_prod(*[torch.tensor([*sizes, *(-x for x in sizes[1:])], dtype=torch.float64)] * 2).T
    expected = eval(function, {**vars(torch), "min": torch.minimum, "max": torch.maximum, "x": x, "y": y})
    x, y, expected = (own[~expected.isnan()] for own in (x, y, expected))
    braces = function.replace("x", "x[i]").replace("y", "y[i]").replace("ex[i]p", "exp").replace("max[i]", "max")
    found = run(f"Z[i] += {{{braces}}}", way, x=x, **{"y": y} if "y" in function else {})
    torch.testing.assert_close(found, expected, rtol=3e-13, atol=1e-307)


@WAYS
def test_derivatives_of_all_orders_and_modes(way):
    def ours(x):
        return run("Z[i] *= {x[i] * exp(x[j])} + x[j]", way, x=x)

    def theirs(x):
        return (x[:, None] * x.exp() + x).prod(1)

    x = tensor([0.3, -0.8]).detach()
    for transform in torch.func.jacfwd, torch.func.hessian, lambda f: torch.func.jacrev(torch.func.hessian(f)):
        torch.testing.assert_close(transform(ours)(x), transform(theirs)(x))
    torch.testing.assert_close(*(torch.vmap(f)(torch.stack([x, 2 * x])) for f in (ours, theirs)))


@WAYS
def test_a_choice_among_braces_has_second_derivatives(way):
    def ours(x):
        return run("Z += {-x[i]**2}", way, pt.ViterbiSemiring(), x=x)

    assert torch.autograd.functional.hessian(ours, tensor([0.0, 2])).tolist() == [[-2, 0], [0, 0]]


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("Z += x[i]\nZ max= x[i]", 1, "'max=' here, but '\\+=' on line 1; .* a tensor of its own"),
        ("Z max x[i]", 7, "'=' after 'max'"),
        ("Z = x[i]", 3, "a rule has '\\+=', '\\*=', 'max=' or 'min='"),
        ("Z -= x[i]", 3, r"as in X \+= \{-a\}"),
        ("Z += 1 - x[i]", 8, r"as in \{1 - p\}"),
        ("Z += x[i] / 2", 11, r"as in \{a / b\}"),
        ("Z += x[i]**2", 10, r"powers in braces"),
        ("Z += exp(x[i])", 9, r"functions in braces"),
        ("Z += x[i] {x[i]}", 11, r"joined to others by '\*'"),
        ("Z += {x[i]^2}", 11, r"with '\*\*'"),
        ("Z += {tanh(x[i])}", 7, "only the functions exp, log, abs, sqrt, min, max, not tanh"),
        ("Z += {sum(x[i])}", 7, "a rule of its own"),
        ("Z += {max(x[i])}", 7, "a rule with 'max='"),
        ("Z += {exp(x[i], 2)}", 7, "one argument, not 2"),
        ("Z += {x[i] if i > 0}", 12, "follows the braces"),
        ("Z += {x[i] * {2}}", 14, "with parentheses"),
        ("Z += {}", 7, "a number, a tensor"),
        ("Z += {x[i]", 11, "'}'"),
        ("Z += {x[i] * gama}", 14, "no tensor was given"),
        ("Z += {x[7]}", 9, "outside an axis"),
        ("Z += {x[i]" + "+1" * 101 + "}", 211, "more than 100 operations"),
        ("Z max= " + "*".join(["(x[i] + one)"] * 9), 112, "more than 256 products"),
    ],
)
def test_a_mistake_is_pointed_at(text, column, words):
    with pytest.raises(pt.FormatError, match=f"column {column}: .*{words}"):
        pt.parse_fgg(text, x=[1.0, 2])


def test_what_a_semiring_cannot_mean_is_refused():
    with pytest.raises(pt.PatternedError, match="braces compute numbers"):
        run("Z += {x[i]}", None, pt.BoolSemiring(), x=[1.0])
    with pytest.raises(pt.PatternedError, match="give it twice"):
        run("Z += m[i] * {m[i]}", None, LOG, m=torch.tensor([True]))


def test_lines_continue_after_an_aggregator_and_in_braces():
    assert run("shape max=\n  {1 +\n x[i]\n - 2} *\n 3", x=[4.0, 5]).item() == 12


@pytest.mark.parametrize("text", [BEST, "Z += {exp(Y[i]) * gamma}\nY[i] += x[i] * y[j]"])
def test_a_text_that_is_no_grammar_runs_and_says_why_it_is_none(text):
    fgg = pt.parse_fgg(text, **(given := curves()))
    assert_plain(
        f"shape Y[4], Z[4]\n{text}".replace(", Z[4]", ", Z[4]" * ("Z[" in text)), pt.sum_product(fgg).to_dense(), given
    )
    assert "Z" in str(pt.explain(fgg)) and fgg.start in pt.sum_products(fgg) and len(list(fgg.parameters())) == 3
    module = pt.GrammarModule(text, given, dense=True)
    for twin in (
        pickle.loads(pickle.dumps(fgg)),
        copy.deepcopy(fgg),
        fgg.copy(),
        pickle.loads(pickle.dumps(module)).fgg(),
    ):
        torch.testing.assert_close(pt.sum_product(twin).to_dense(), module())
    needs = (
        pt.fgg_to_json,
        pt.factorize_fgg,
        pt.Distribution,
        pt.viterbi,
        pt.marginals,
        pt.GrammarModule,
        pt.hrg_to_tikz,
    )
    for need in *needs, lambda x: x.all_rules(), lambda _: module.distribution():
        with pytest.raises(pt.PatternedError, match="not a sum over derivations"):
            need(fgg)


def test_braces_of_given_tensors_leave_a_grammar():
    given, module = curves(), pt.GrammarModule(WARP, semiring=LOG, dense=True)
    fgg, z = module.fgg(**given), module(**given)
    for twin in fgg, pt.factorize_fgg(fgg), pt.GrammarModule(fgg).fgg(**given):
        assert_plain(WARP, pt.sum_product(twin, semiring=LOG).to_dense(), given, plain.LOG)
    for source in module.distribution(**given), pt.Distribution(fgg):
        assert_plain(WARP, source.log_partition(), given, plain.LOG)
    torch.testing.assert_close(pt.sum_product(pt.json_to_fgg(pt.fgg_to_json(fgg)), semiring=LOG).to_dense(), z)
    best = pt.GrammarModule(WARP, semiring=pt.ViterbiSemiring(), dense=True)(**given)
    torch.testing.assert_close(module.distribution(**given).argmax().log_weight, best)
    assert pt.viterbi(fgg).rule.lhs.name == "Z"


@pytest.mark.parametrize("twin_of", [pt.FGG.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_computes_its_braces_from_its_own_weights(twin_of):
    twin = twin_of(fgg := pt.parse_fgg("Z += {x[i]**2}", x=tensor([1, 2])))
    twin.factors["x"].weights = x = tensor([3, 4])
    for own in twin, pt.factorize_fgg(twin):
        assert torch.autograd.grad(z := pt.sum_product(own).to_dense(), x)[0].tolist() == [6, 8] and z == 25
    assert pt.sum_product(pt.factorize_fgg(fgg)).item() == 5


def test_a_compiled_module():
    module = pt.GrammarModule(BEST, dense=True)
    z = torch.compile(module, backend="aot_eager", fullgraph=True)(**(given := curves()))
    assert_plain(f"shape Z[4]\n{BEST}", z, given)


@pytest.mark.parametrize("way", ["loops", "listed", "emulated"])
def test_numbers_that_leave_the_range_of_floats_are_refused_only_if_they_count(way):
    text = "shape x[n], X[n+1]\nZ += X[n]\nX[0] += one\nX[t+1] += X[t] * {x[t]} + y"
    z = run(text, way, x=(x := tensor([1e-200, 1e-200, 1e-200, 3])), y=tensor(2))
    assert z == 8 and torch.autograd.grad(z, x)[0].tolist() == pytest.approx([0, 6e-200, 6, 2], rel=1e-12, abs=0)
    assert run(text, way, x=tensor([1e-200, 1e-200, 3]), y=tensor(0)) == 0
    for x in [1e-200, 1e-200, 1e200, 1e200], [1e200, 1e200, 1e-200, 1e-200]:
        with pytest.raises(pt.PatternedError, match="to this result leave the range of float64, .* log semiring"):
            run(text, way, x=tensor(x), y=tensor(0))
    with pytest.raises(pt.PatternedError, match="to this result leave the range"):
        run("Z += {log(P)}\nP *= x[i]", way, x=tensor([0.1] * 400))
    z = run(text, way, x=(x := tensor([1, 1e300, 1e-200, 1e-200])), y=tensor(0))
    with pytest.raises(pt.PatternedError, match="to this gradient leave the range"):
        z.backward()


@pytest.mark.parametrize(
    ("reader", "is_stored"),
    [("Z[i] += Apart[j-1,i] * Z[j] if j < i", False), ("Z[i] += Apart[i,i] * Z[j] if j < i", True)],
)
def test_a_chart_that_names_braces_is_stored_only_if_that_saves_work(reader, is_stored):
    text = f"shape x[n], Z[n], Apart[n,n]\nZ[0] += one\n{reader}\nApart[i,j] += {{exp(x[i] - x[j+1])}}"
    given = {"x": tensor([0.3, -1.1, 0.7, 1.9, -0.2])}
    assert_plain(text, run(text, "loops", **given), given)
    assert ("Apart[" in str(pt.explain(pt.parse_fgg(text, **given), way="loops"))) == is_stored
