import itertools
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from grammars import build, random_grammars
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import assert_close

import patterned as pt
from patterned import (
    FGGDerivation,
    conjoin_hrgs,
    factorize_fgg,
    factorize_hrg,
    factorize_rule,
    replace_edge,
    sample,
    singleton_fgg,
    singleton_hrg,
    start_graph,
)

METHODS = ["min_fill", "quickbb", "acb"]
fewer = settings(max_examples=settings().max_examples // 4)


def widest(rules):
    return max(len(rule.rhs.nodes()) for rule in rules)


def graph_grammar(count, pairs, externals=""):
    """One rule with a factor on each pair, and `count` nodes named a, b, c, ...."""
    letters = [chr(ord("a") + number) for number in range(count)]
    words = [f"w:{letters[i]}{letters[j]}" for i, j in pairs] + [f":{letter}" for letter in letters]
    return build([f"S:{externals} <- {' '.join(words)}"], {"w": [[0.5, 1.5], [1.25, 0.25]]}, {"D": 2})


def treewidth(count, pairs):
    """By dynamic programming over the sets of nodes that are eliminated first."""
    near = [{b for pair in pairs if a in pair for b in pair} for a in range(count)]

    def degree(node, gone):
        seen, pending = {node}, [node]
        while pending:
            new = near[pending.pop()] - seen
            seen |= new
            pending += new & gone
        return len(seen - gone) - 1

    widths = {frozenset(): 0}
    for size in range(1, count + 1):
        for gone in map(frozenset, itertools.combinations(range(count), size)):
            widths[gone] = min(max(widths[gone - {node}], degree(node, gone - {node})) for node in gone)
    return widths[gone]


def test_rewriting_step_by_step_gives_the_derived_graph():
    weights = {"m": [[0.1, 0.2], [0.3, 0.4]], "p": [0.5, 0.25]}
    rules = ["S:i <- m:ij X:ij X:jk :l", "X:ii <- p:i", "X:ij <- m:ik X:kj"]
    fgg = build(rules, weights, {"D": 2})

    def summary(graph):
        factored = pt.FactorGraph.from_graph(graph)
        factored.domains, factored.factors = fgg.domains, fgg.factors
        return len(graph.nodes()), len(graph.edges()), pytest.approx(pt.sum_product(singleton_fgg(factored)).item())

    for derivation in sample(fgg, 20, (1,), seed=0):
        graph = start_graph(fgg)
        (edge,) = graph.edges()
        assert edge.label == fgg.start and list(edge.nodes) == graph.nodes()
        pending = [(edge, derivation)]
        while pending:
            edge, step = pending.pop()
            node_map, edge_map = replace_edge(graph, edge, step.rule.rhs)
            assert set(node_map) == set(step.rule.rhs.nodes()) and set(node_map.values()) <= set(graph.nodes())
            assert list(edge_map) == step.rule.rhs.edges() and set(edge_map.values()) <= set(graph.edges())
            pending += [(edge_map[inner], child) for inner, child in step.children.items()]
        derived, asst = derivation.derive()
        assert summary(graph) == summary(derived) and list(asst) == derived.nodes()
        # Each X ends in a rule with a repeated external, which takes one node away.
        assert len(graph.nodes()) <= 4 + sum(step.rule is fgg.all_rules()[2] for step in derivation.walk()) - 1


def test_a_repeated_external_merges_nodes():
    graph, loop = (rule.rhs for rule in build(["S:j <- X:ij m:ij", "X:ii <-"], {"m": [[1.0]]}, {"D": 1}).all_rules())
    replace_edge(graph, graph.edges()[0], loop)
    (node,), (edge,) = graph.nodes(), graph.edges()
    assert edge.nodes == (node, node) and graph.ext == (node,)


def test_a_bad_replacement_changes_nothing():
    fgg = build(["S <- X:i", "X:i <- t:i"], {"t": [1.0]}, {"D": 1})
    graph, rhs = (rule.rhs for rule in fgg.all_rules())
    clashing = build(["X:i <- X:i"], {}, {"D": 1}).all_rules()[0].rhs
    clashing.new_edge("t", [], is_terminal=True)
    graph.new_edge("t", graph.nodes(), is_terminal=True)
    before, edge = graph.copy(), graph.edges()[0]
    for message, *arguments in (
        ("not in", rhs.edges()[0], rhs),
        ("has type", edge, pt.Graph()),
        ("both", edge, clashing),
    ):
        with pytest.raises(pt.PatternedError, match=message):
            replace_edge(graph, *arguments)
        assert graph == before


def test_a_derivation_can_be_written_by_hand():
    fgg, rhs = pt.FGG("S"), pt.Graph()
    node = rhs.new_node("Coin", id="toss")
    hole = rhs.new_edge("Later", [node], is_nonterminal=True)
    fgg.new_finite_domain("Coin", ["heads", "tails"])
    derivation = FGGDerivation(fgg, fgg.new_rule("S", rhs), {node: 1}, {})
    graph, asst = derivation.derive()
    assert derivation.values() == {"toss": "tails"} and "'S'" in repr(derivation)
    assert [edge.label for edge in graph.edges()] == [hole.label] and list(asst.values()) == [1]


def test_the_singleton_grammar_sums_over_a_factor_graph():
    graph = pt.FactorGraph()
    graph.ext = [graph.new_node("D")]
    graph.new_edge("w", [*graph.ext, graph.new_node("D")], is_terminal=True)
    graph.new_finite_domain("D", "ab")
    graph.new_finite_factor("w", [[1, 2], [3, 4]])
    fgg = singleton_fgg(graph)
    assert fgg.start.name == "<S>" and fgg == singleton_hrg(graph) and pt.sum_product(fgg).tolist() == [3, 7]
    graph.new_edge("<S>", [], is_terminal=True)
    assert singleton_hrg(graph).start.name == "<S>_1"
    with pytest.raises(pt.PatternedError, match="needs a FactorGraph"):
        singleton_fgg(pt.Graph())


def chain_rule(grammar, lhs, factor, child=None):
    """lhs(old) → factor(old, new) child(new), or without a child, lhs(old) → factor(old)."""
    rhs = pt.Graph()
    rhs.ext = [rhs.new_node("D", id="old")]
    if child:
        rhs.new_edge(child, [rhs.new_node("D", id="new")], is_nonterminal=True, id="rest")
    rhs.new_edge(factor, rhs.nodes(), is_terminal=True, id="factor")
    return grammar.new_rule(lhs, rhs).lhs


def test_conjunction_restricts_a_chain_to_one_length():
    model, observed = pt.HRG(), pt.HRG()
    model.start = chain_rule(model, "X", "move", "X")
    chain_rule(model, "X", "stop")
    observed.start = chain_rule(observed, "0", "first", "1")
    chain_rule(observed, "1", "move", "2")
    chain_rule(observed, "2", "last")
    conjoined = conjoin_hrgs(model, observed)
    assert type(conjoined) is pt.HRG and conjoined.start.name == "<X,0>"
    assert [rule.lhs.name for rule in conjoined.all_rules()] == ["<X,0>", "<X,1>", "<X,2>"]

    fgg, generator = pt.FGG.from_hrg(conjoined), torch.Generator().manual_seed(0)
    fgg.new_finite_domain("D", "abc")
    w = {x.name: torch.rand(fgg.shape(x), generator=generator, dtype=torch.float64) for x in fgg.terminals()}
    for name, weights in w.items():
        fgg.new_finite_factor(name, weights)
    assert_close(pt.sum_product(fgg), (w["move"] * w["first"]) @ w["move"] ** 2 @ (w["stop"] * w["last"]))
    assert len(conjoin_hrgs(conjoined, model).all_rules()) == 3  # the ids survive


def test_conjunction_goes_by_ids_and_keeps_names_apart():
    one, other = (build(["S <- X:i", "X:i <- t:i"], {"t": [1.0]}, {"D": 1}) for _ in range(2))
    assert not conjoin_hrgs(one, other).all_rules()
    assert [len(rule.rhs.edges()) for rule in conjoin_hrgs(one, one.copy()).all_rules()] == [1, 2]
    commas = conjoin_hrgs(build(["a,b <-", "a <-"], {}), build(["c <-", "b,c <-"], {}))
    assert len({rule.lhs.name for rule in commas.all_rules()}) == 4
    with pytest.raises(pt.PatternedError, match="'t' is both"):
        conjoin_hrgs(one, build(["S <- t"], {"t": 1.0}))
    with pytest.raises(pt.PatternedError, match="start symbols"):
        conjoin_hrgs(one, build(["S:i <-"], {}, {"D": 1}))


@fewer
@given(random_grammars("real"), st.sampled_from(METHODS))
def test_factorizing_keeps_the_sum_product(drawn, method):
    fgg, _ = drawn
    before = fgg.copy()
    smaller = factorize_fgg(fgg, method)
    assert fgg == before and smaller.factors is fgg.factors and smaller.domains is fgg.domains
    assert_close(pt.sum_product(smaller), pt.sum_product(fgg).to_dense())


def test_the_search_finds_the_treewidth_where_min_fill_does_not():
    improved = 0
    for seed in [*range(12), 1547, 1715, 1919]:
        rng = random.Random(seed)
        pairs = [(0, 1)] + [pair for pair in itertools.combinations(range(9), 2) if rng.random() < 0.1 + seed % 6 / 10]
        fgg = graph_grammar(9, pairs)
        greedy, searched, same = (factorize_fgg(fgg, method) for method in METHODS)
        assert widest(searched.all_rules()) == widest(same.all_rules()) == treewidth(9, pairs) + 1
        improved += widest(searched.all_rules()) < widest(greedy.all_rules())
        assert_close(pt.sum_product(searched), pt.sum_product(fgg).to_dense())
    assert improved


@pytest.mark.parametrize("method", METHODS)
def test_disconnected_parts_and_externals_survive(method):
    fgg = graph_grammar(9, [(0, 1), (1, 2), (2, 3), (4, 5), (6, 6)], externals="daai")
    smaller = factorize_fgg(fgg, method)
    assert widest(smaller.all_rules()) == 3
    assert_close(pt.sum_product(smaller), pt.sum_product(fgg).to_dense())


def test_new_nonterminals_avoid_the_names_in_use():
    (rule,) = graph_grammar(4, [(0, 1), (1, 2), (2, 3)]).all_rules()
    assert [x.lhs.name for x in factorize_rule(rule)] == ["S", "S_1", "S_2"]
    labels = {pt.EdgeLabel("S_1", [], is_terminal=True)}
    assert [x.lhs.name for x in factorize_rule(rule, labels=labels)] == ["S", "S_2", "S_3"]
    assert {label.name for label in labels} == {"S_1", "S_2", "S_3"}
    hrg = pt.HRG("S_2")
    hrg.add_rule(rule)
    hrg.add_rule(rule)
    assert [x.lhs.name for x in factorize_hrg(hrg).all_rules()] == ["S", "S", "S_1", "S_3", "S_4", "S_5"]
    (small,) = graph_grammar(2, [(0, 1)], "b").all_rules()
    assert factorize_rule(small) == [small]
    with pytest.raises(pt.PatternedError, match="unknown method 'best'"):
        factorize_hrg(pt.HRG("S"), "best")


def test_the_command_keeps_the_kind_of_file(command, tmp_path):
    fgg, path, out = graph_grammar(5, [(0, 1), (1, 2), (2, 3), (3, 4)]), tmp_path / "in.json", tmp_path / "out.json"
    document = pt.fgg_to_json(fgg)
    document["interpretation"]["factors"]["w"]["weights"] = [[0.1, 0.2], [0.3, 1 / 3]]
    path.write_text(json.dumps(document))
    _, before, _ = command("sum-product", "-d", path)
    assert command("factorize", path, "-o", path, "-m", "acb") == (0, "", "most nodes in a rule: 5 before, 2 after\n")
    assert json.loads(path.read_text())["interpretation"] == document["interpretation"]
    assert float(command("sum-product", "-d", path)[1]) == pytest.approx(float(before), rel=1e-14)

    script = Path(__file__).parents[2] / "bin" / "factorize.py"
    text = json.dumps(document["grammar"]).encode()
    subprocess.run([sys.executable, script, "-", "-o", out], input=text, check=True, capture_output=True)
    assert widest(pt.json_to_hrg(json.loads(out.read_text())).all_rules()) == 2
    assert json.loads(command("factorize", out, "-o", "-")[1]) == json.loads(out.read_text())


@pytest.mark.parametrize("text", ["", "[]", '{"grammar": {}}', '{"rules": []}'])
def test_the_command_leaves_its_output_alone_on_bad_input(command, tmp_path, text):
    (path := tmp_path / "in.json").write_text(text)
    (out := tmp_path / "out.json").write_text("precious")
    status, stdout, stderr = command("factorize", path, "-o", out)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and stderr.startswith("error: ")
    assert out.read_text() == "precious"
