import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
from enumeration import assert_drawn_from
from grammars import build, dense_solution, random_grammars, takes
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import SEMIRINGS, as_plain, assert_close

import patterned as pt
from patterned import entropy, expected_counts, marginals, sample, viterbi

LOG, REAL = pt.LogSemiring(), pt.RealSemiring()
fewer = settings(max_examples=settings().max_examples // 4)


class Tree(NamedTuple):
    """A derivation as a value."""

    rule: int
    indices: tuple
    children: tuple


def as_tree(derivation):
    rule = derivation.rule
    number = next(number for number, known in enumerate(derivation.fgg.all_rules()) if known is rule)
    children = [derivation.children[edge] for edge in rule.rhs.edges() if edge.label.is_nonterminal]
    return Tree(number, tuple(derivation.asst[node] for node in rule.rhs.nodes()), tuple(map(as_tree, children)))


def enumerate_trees(fgg, weights, most=2000):
    """For each cell of the start symbol, its derivations of nonzero weight. The grammar has no recursion."""

    @cache
    def trees(name):
        found = {}
        for number, rule in enumerate(fgg.all_rules()):
            nodes = rule.rhs.nodes()
            for indices in itertools.product(*map(range, fgg.shape(nodes))) if rule.lhs.name == name else ():
                weight, options = 1.0, []
                for edge in rule.rhs.edges():
                    cell = tuple(indices[nodes.index(node)] for node in edge.nodes)
                    if edge.label.is_terminal:
                        weight *= weights[edge.label.name][cell]
                    else:
                        options.append(trees(edge.label.name).get(cell, {}).items())
                for below in itertools.product(*options) if weight else ():
                    own = found.setdefault(tuple(indices[nodes.index(node)] for node in rule.rhs.ext), {})
                    own[Tree(number, indices, tuple(t for t, _ in below))] = weight * math.prod(w for _, w in below)
                    assume(len(own) < most)
        return found

    return trees(fgg.start.name)


def normalized(trees):
    total = sum(trees.values())
    return {tree: weight / total for tree, weight in trees.items()}


def mean_uses(fgg, probabilities):
    """The expected uses of each label's cells, and of each node's values along with its rule's externals."""
    rules = fgg.all_rules()
    uses = {label.name: np.zeros(fgg.shape(label)) for label in fgg.edge_labels()}
    uses |= {node: np.zeros(fgg.shape([*r.rhs.ext, node])) for r in rules for node in r.rhs.nodes()}
    pending = list(probabilities.items())
    while pending:
        tree, probability = pending.pop()
        rule = rules[tree.rule]
        asst = dict(zip(rule.rhs.nodes(), tree.indices, strict=True))
        used = [(edge.label.name, edge.nodes) for edge in rule.rhs.edges() if edge.label.is_terminal]
        for key, nodes in (rule.lhs.name, rule.rhs.ext), *used, *((node, (*rule.rhs.ext, node)) for node in asst):
            uses[key][tuple(asst[node] for node in nodes)] += probability
        pending += [(child, probability) for child in tree.children]
    return {key: torch.from_numpy(counts) for key, counts in uses.items()}


def log_weight(derivation):
    """The weight of the derived graph under its assignment, in a grammar of log-weights."""
    graph, asst = derivation.derive()
    assert set(asst) == set(graph.nodes()) and all(edge.label.is_terminal for edge in graph.edges())
    dense = {name: factor.weights.to_dense().detach().numpy() for name, factor in graph.factors.items()}
    return sum(dense[edge.label.name][tuple(asst[node] for node in edge.nodes)] for edge in graph.edges())


@st.composite
def enumerated(draw, semiring):
    """A grammar, the arguments that pick a distribution, and the weight of each of its derivations."""
    fgg, factors = draw(random_grammars(semiring, recursive=False))
    weights = {name: as_plain(x.dense.detach(), semiring).numpy() for name, x in factors.items()}
    assume(by_cell := enumerate_trees(fgg, weights))
    if draw(st.booleans()):
        cell = draw(st.sampled_from(sorted(by_cell)))
        return fgg, {"start_asst": cell, "semiring": SEMIRINGS[semiring]}, by_cell[cell]
    together = {tree: weight for trees in by_cell.values() for tree, weight in trees.items()}
    return fgg, {"batch": False, "semiring": SEMIRINGS[semiring]}, together


@pytest.mark.parametrize("way", ["cells", "blocks", "dense"])
@pytest.mark.parametrize("semiring", ["real", "log"])
@fewer
@given(data=st.data())
def test_every_query_agrees_with_enumeration(semiring, way, data):
    fgg, asked, weights = data.draw(enumerated(semiring))
    assume(takes(fgg, way, semiring=asked["semiring"]))
    asked["way"] = way
    probabilities = normalized(weights)
    uses, rule = mean_uses(fgg, probabilities), data.draw(st.sampled_from(fgg.all_rules()))
    found = expected_counts(fgg, **asked) | marginals(fgg, **asked) | marginals(fgg, rule=rule, **asked)
    assert set(found) == {x.name for x in fgg.edge_labels()} | set(rule.rhs.nodes()) - set(rule.rhs.ext)
    for key, counts in found.items():
        assert_close(counts, uses[key], 1e-9)
    assert entropy(fgg, **asked).item() == pytest.approx(-sum(p * math.log(p) for p in probabilities.values()))
    assert weights[as_tree(viterbi(fgg, **asked))] == pytest.approx(max(weights.values()), rel=1e-12, abs=0)
    assert_drawn_from([as_tree(x) for x in sample(fgg, 400, seed=1, **asked)], probabilities)


@fewer
@given(data=st.data())
def test_recursive_grammars_agree_with_dense_iteration(way, data):
    fgg, factors = data.draw(random_grammars("log"))
    assume(takes(fgg, way, semiring=LOG))
    best = dense_solution(fgg, factors, "viterbi")["X0"].detach()
    assume(best.numel() and best.max() > 0)
    assert log_weight(viterbi(fgg, batch=False, way=way)) == pytest.approx(best.max().log().item())
    dense_solution(fgg, factors, "log")["X0"].sum().log().backward()
    for name, counts in expected_counts(fgg, semiring=LOG, batch=False, way=way).items():
        expected = factors[name].dense.grad
        assert_close(counts, torch.zeros_like(factors[name].dense) if expected is None else expected, 1e-8)


def test_a_geometric_loop_has_its_closed_forms():
    fgg = build(["X <- again X", "X <- stop"], {"again": 0.75, "stop": 0.5})
    assert expected_counts(fgg)["again"].item() == pytest.approx(3)
    assert marginals(fgg)["X"].item() == pytest.approx(4)
    assert entropy(fgg).item() == pytest.approx(-(0.75 * math.log(0.75) + 0.25 * math.log(0.25)) / 0.25)
    lengths = [min(len(list(x.walk())), 20) for x in sample(fgg, 3000, seed=0)]
    assert_drawn_from(lengths, {n: 0.25 * 0.75 ** (n - 1) for n in range(1, 20)} | {20: 0.75**19})


def test_samples_of_a_supercritical_process_are_conditioned_on_ending():
    fgg = build(["X <- split X X", "X <- stop"], {"split": 0.8, "stop": 0.2})
    exact = {2 * n + 1: math.comb(2 * n, n) / (n + 1) * 0.8**n * 0.2 ** (n + 1) / 0.25 for n in range(5)}
    sizes = [min(len(list(x.walk())), 11) for x in sample(fgg, 3000, seed=0)]
    assert_drawn_from(sizes, exact | {11: 1 - sum(exact.values())})


def test_a_critical_grammar_has_infinite_means_and_bounded_samples():
    fgg = build(["X <- split X X", "X <- stop"], {"split": 0.5, "stop": 0.5})
    with pytest.warns(pt.CriticalWarning):
        assert expected_counts(fgg)["split"].item() == entropy(fgg).item() == math.inf
        with pytest.raises(pt.LimitError, match="passed 100 rules"):
            sample(fgg, 1000, seed=0, max_size=100)


def hmm(batch=3, length=4, states=2, words=3, **overrides):
    """An HMM over a batch of sentences, which are a run-time table, and its weights as plain tensors."""
    rng = np.random.default_rng(0)
    shapes = {"first": [states], "move": [states, states], "emit": [states, words]}
    plain = {name: torch.tensor(rng.uniform(0.1, 1, shape)) for name, shape in shapes.items()} | overrides
    text = rng.integers(words, size=(batch, length))
    b, t, one = pt.PhysicalAxis(batch), pt.PhysicalAxis(length), torch.ones((), dtype=torch.float64)
    now, word = pt.SumAxis(0, t, 1), pt.IndexAxis(text, [b, t], words, runtime=True)
    fixed = {
        "seen": pt.PatternedTensor(one.expand(batch, length), [b, t], [b, now, word]),
        "next": pt.PatternedTensor(one.expand(length), [t], [now, pt.SumAxis(1, t, 0)]),
        "begin": pt.PatternedTensor(one, [], [pt.SumAxis(0, pt.unitAxis, length)]),
        "end": pt.PatternedTensor(one, [], [pt.SumAxis(length, pt.unitAxis, 0)]),
    }
    rules = ["S:b <- begin:t first:i X:bti", "X:bti <- seen:btw emit:iw next:tu move:ij X:buj", "X:bti <- end:t"]
    sizes = {"b": batch, "tu": length + 1, "ij": states, "w": words}
    return build(rules, plain | fixed, sizes), plain, text


def paths_of(plain, sentence):
    """The weight of each sequence of states."""
    first, move, emit = plain["first"], plain["move"], plain["emit"]
    return {
        path: first[path[0]] * move[path[:-1], path[1:]].prod() * emit[path[:-1], sentence].prod()
        for path in itertools.product(range(len(first)), repeat=len(sentence) + 1)
    }


def states_of(derivation):
    return tuple(step.externals[2] for step in derivation.walk() if step.rule.lhs.name == "X")


@pytest.mark.parametrize("trainable", [False, True])
def test_a_batch_of_observed_sentences_gives_an_answer_for_each(way, trainable):
    fgg, plain, text = hmm(batch=5)
    assert takes(fgg, way)
    exact = [normalized({path: w.item() for path, w in paths_of(plain, sentence).items()}) for sentence in text]
    plain["move"].requires_grad_(trainable)
    states, moves = torch.zeros(len(text), 5, 2).double(), torch.zeros(2, 2).double()
    for example, probabilities in enumerate(exact):
        for path, probability in probabilities.items():
            states[example, range(5), path] += probability
            for pair in itertools.pairwise(path):
                moves[pair] += probability
    assert_close(marginals(fgg, way=way)["X"], states)
    assert_close(expected_counts(fgg, way=way)["move"], moves)
    assert entropy(fgg, way=way).tolist() == pytest.approx([-sum(p * math.log(p) for p in x.values()) for x in exact])
    assert list(map(states_of, viterbi(fgg, semiring=REAL, way=way))) == [max(x, key=x.get) for x in exact]
    for samples, probabilities in zip(sample(fgg, 500, seed=0, way=way), exact, strict=True):
        assert_drawn_from(list(map(states_of, samples)), probabilities)


def test_a_parse_and_its_span_marginals_agree_with_enumeration(way):
    rng = np.random.default_rng(0)
    rules = "Z += X[0,-1,0]\nX[i,i,A] += emit[A,w] * word[i,w]\nX[i,j,A] += rule[A,B,C] * X[i,k,B] * X[k+1,j,C]"
    word = pt.PatternedTensor.one_hot([0, 2, 1, 2], 3)
    fgg = pt.parse_fgg(rules, rule=rng.random((2, 2, 2)), emit=rng.random((2, 3)), word=word)
    rule, emit = (fgg.factors[name].weights.to_dense().numpy() for name in ("rule", "emit"))

    def parses(i, j, a):
        """The spans and the weight of each tree."""
        if i == j:
            yield ((i, j, a),), emit[a, (0, 2, 1, 2)[i]]
        for k, b, c in itertools.product(range(i, j), range(2), range(2)):
            for (left, x), (right, y) in itertools.product(parses(i, k, b), parses(k + 1, j, c)):
                yield ((i, j, a), *left, *right), rule[a, b, c] * x * y

    def spans_of(derivation):
        return tuple(step.externals for step in derivation.walk())[1:]

    exact, spans = normalized(dict(parses(0, 3, 0))), torch.zeros(4, 4, 2).double()
    for tree, probability in exact.items():
        spans[tuple(zip(*tree, strict=True))] += probability
    assert takes(fgg, way)
    assert_close(marginals(fgg, way=way)["X"], spans)
    assert exact[spans_of(viterbi(fgg, semiring=REAL, way=way))] == pytest.approx(max(exact.values()))
    assert_drawn_from(list(map(spans_of, sample(fgg, 1000, seed=0, way=way))), exact)


def test_entropy_and_marginals_can_be_differentiated():
    fgg, plain, text = hmm(move=torch.tensor([[0.3, 0.9], [0.6, 0.2]], dtype=torch.float64, requires_grad=True))
    weights = [torch.stack(list(paths_of(plain, sentence).values())) for sentence in text]
    exact = torch.stack([x / x.sum() for x in weights])
    pairs = [
        (entropy(fgg)[1], -(exact * exact.log())[1].sum()),
        (marginals(fgg)["X"].to_dense()[2, 0, 0], exact[2, :16].sum()),
    ]
    for found, expected in pairs:
        assert_close(*(torch.autograd.grad(x, plain["move"], retain_graph=True)[0] for x in (found, expected)), 1e-8)
    assert plain["move"].grad is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_queries_work_with_autograd_switched_off(mode):
    fgg, _, _ = hmm(first=torch.tensor([0.5, 0.25], dtype=torch.float64, requires_grad=True))
    with mode():
        found = [entropy(fgg), marginals(fgg)["X"].to_dense(), expected_counts(fgg)["emit"].to_dense()]
    assert not any(x.requires_grad for x in found)
    for x, expected in zip(found, [entropy(fgg), marginals(fgg)["X"], expected_counts(fgg)["emit"]], strict=True):
        assert_close(expected, x)


def test_tied_factors_are_counted_apart():
    shared = torch.tensor([0.25, 0.75], requires_grad=True)
    counts = expected_counts(build(["S <- a:i b:j b:j"], {"a": shared, "b": shared}, {"D": 2}))
    assert counts["a"].tolist() == pytest.approx([0.25, 0.75]) and counts["b"].tolist() == pytest.approx([0.2, 1.8])
    assert counts["a"].dtype == torch.float32


def test_derivations_thousands_deep_need_no_recursion_and_do_not_underflow():
    fgg, plain, text = hmm(batch=1, length=2500)
    scores = plain["first"].log()
    for word in text[0]:
        scores = (scores[:, None] + plain["emit"][:, word, None].log() + plain["move"].log()).amax(0)
    best = viterbi(fgg, (0,), semiring=REAL)
    path = states_of(best)
    factors = torch.cat(
        [plain["first"][path[:1],], plain["move"][path[:-1], path[1:]], plain["emit"][path[:-1], text[0]]]
    )
    assert factors.log().sum().item() == pytest.approx(scores.max().item(), rel=1e-12)
    drawn = sample(fgg, start_asst=(0,), seed=0)
    assert len(drawn.derive()[0].edges()) == 4 * 2500 + 3 and drawn != best and drawn == drawn


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.filterwarnings("ignore::patterned.CriticalWarning")
def test_viterbi_leaves_cycles_of_log_weight_zero(way, dtype):
    rng = np.random.default_rng(0)
    for _ in range(10):
        # Every cycle has weight 0 but for rounding, and a path's weight depends only on its ends.
        height, leave = torch.tensor(rng.normal(size=(2, 6)), dtype=dtype) / 4
        weights = {"move": height[:, None] - height, "leave": leave, "one": torch.zeros((), dtype=dtype)}
        fgg = build(["X:i <- one X:i E", "X:i <- move:ij X:j", "X:i <- leave:i", "E <- E E", "E <-"], weights, {"D": 6})
        assert takes(fgg, way, semiring=LOG)
        found = [log_weight(x) for x in viterbi(fgg, way=way)]
        assert found == pytest.approx((height + (leave - height).max()).tolist(), abs=16 * torch.finfo(dtype).eps)


def test_a_grid_in_one_rule_is_not_enumerated():
    rng, graph, side = np.random.default_rng(0), pt.FactorGraph(), 6
    graph.new_finite_domain("B", [False, True])
    nodes = np.array([graph.new_node("B") for _ in range(side**2)]).reshape(side, side)
    across, down, field = rng.normal(size=(2, 2)), rng.normal(size=(2, 2)), rng.normal(size=(side, side, 2))
    edges = [("across", pair, across) for row in nodes for pair in itertools.pairwise(row)]
    edges += [("down", pair, down) for column in nodes.T for pair in itertools.pairwise(column)]
    edges += [(f"field{cell}", [node], field[cell]) for cell, node in np.ndenumerate(nodes)]
    for name, attached, weights in edges:
        graph.new_edge(name, attached, is_terminal=True)
        graph.new_finite_factor(name, weights)

    rows = np.array(list(itertools.product(range(2), repeat=side)))
    within = across[rows[:, :-1], rows[:, 1:]].sum(1) + field[:, range(side), rows].sum(2)
    best = total = within[0]
    for scores in within[1:]:
        step = down[rows[:, None], rows].sum(2) + scores
        best, total = (best[:, None] + step).max(0), np.logaddexp.reduce(total[:, None] + step)
    last_row = np.exp(total - np.logaddexp.reduce(total))
    assert log_weight(viterbi(graph)) == pytest.approx(best.max())
    assert marginals(graph, semiring=LOG)[nodes[-1, 2]].tolist()[1] == pytest.approx(last_row @ rows[:, 2])
    samples = [tuple(x.asst[node] for node in nodes[-1]) for x in sample(graph, 300, semiring=LOG, seed=0)]
    assert_drawn_from(samples, dict(zip(map(tuple, rows.tolist()), last_row, strict=True)))


def test_huge_patterned_tensors_stay_patterned():
    huge, k = 10**12, pt.PhysicalAxis(2)
    far = pt.SumAxis(huge - 2, k, 0)
    weights = {"p": pt.PatternedTensor([1.0, 3.0], [k], [far]), "same": pt.PatternedTensor([1.0, 1.0], [k], [far, far])}
    fgg = build(["S:j <- X:i same:ij :k", "X:i <- p:i same:ij same:jl"], weights, {"D": huge})
    assert viterbi(fgg, batch=False, semiring=REAL).externals == (huge - 1,)
    assert set(sample(fgg, start_asst=(huge - 2,), seed=0).asst.values()) > {huge - 2}
    assert marginals(fgg, batch=False)["X"].physical.tolist() == pytest.approx([0.25, 0.75])
    assert entropy(fgg, (huge - 1,)).item() == pytest.approx(math.log(huge))
    with pytest.raises(pt.PatternedError, match="zero.*batch=False"):
        expected_counts(fgg)


def test_samples_follow_the_seed_or_torch():
    fgg, _, _ = hmm()
    assert sample(fgg, 5, seed=7) == sample(fgg, 5, seed=7) != sample(fgg, 5, seed=8)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = sample(fgg, 5), sample(fgg, 5)
        torch.manual_seed(0)
        assert first == sample(fgg, 5) != second


def test_costs_and_booleans_are_weights_too():
    fgg = build(["S <- w:i"], {"w": [3.0, 1.0, 2.0]}, {"D": 3})
    assert list(viterbi(fgg, semiring=pt.MinPlusSemiring()).asst.values()) == [1]
    fgg.new_finite_factor("w", torch.tensor([True, False, True]))
    assert expected_counts(fgg, semiring=pt.BoolSemiring())["w"].tolist() == pytest.approx([0.5, 0, 0.5])


def test_a_grammar_without_factors_can_be_queried():
    fgg = build(["S:i <- :j", "S:i <-"], {}, {"D": 3})
    assert expected_counts(fgg) == {} and marginals(fgg)["S"].tolist() == pytest.approx([1, 1, 1])
    assert entropy(fgg).tolist() == pytest.approx([math.log(4)] * 3)


@pytest.mark.parametrize("query", [expected_counts, marginals, entropy, sample, viterbi])
def test_a_query_without_an_answer_says_why(query):
    def fails(message, fgg, **options):
        with pytest.raises(pt.PatternedError, match=message):
            query(fgg, **{"semiring": REAL} | options)

    vector = build(["S:i <- w:i"], {"w": [1.0, 0.0]}, {"D": 2})
    fails(r"'S' at \(1,\) is zero.*batch=False", vector)
    fails(r"'S' at \(1,\) is zero", vector, start_asst=(1,))
    for wrong in (), (2,), (-1,), (0.0,), (0, 0), 0:
        fails(r"start_asst.*shape \(2,\)", vector, start_asst=wrong)
    fails("'X' is zero", build(["X <- X"], {}))
    fails("infinite", build(["X <- w X", "X <-"], {"w": 2.0}))
    fails("'w' has the negative weight -1.*LogSemiring", build(["X <- w"], {"w": -1.0}))
    fails("'w' holds NaN", build(["X <- w"], {"w": math.nan}))
    fails("needs an FGG or a FactorGraph", pt.HRG("S"))
    fails(r"must be .*LogSemiring\(\)", vector, semiring="log")
    del vector.factors["w"]
    fails("'w' is used in a rule, but has no weights", vector)


def test_bad_options_are_refused():
    fgg = build(["S <-"], {})
    for options in {"n": -1}, {"n": (0,)}, {"seed": 1.5}, {"max_size": None}:
        with pytest.raises(pt.PatternedError, match=f"{next(iter(options))} must be an integer"):
            sample(fgg, **options)
    with pytest.raises(pt.PatternedError, match="one of the grammar's"):
        marginals(fgg, rule=fgg.all_rules()[0].copy())
