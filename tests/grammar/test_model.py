import copy
import dataclasses
import pickle

import pytest
import torch
from grammars import build

import patterned as pt

A, B = pt.NodeLabel("A"), pt.NodeLabel("B")
PAIR = pt.EdgeLabel("pair", [A, B], is_terminal=True)


@pytest.fixture
def graph():
    graph = pt.Graph()
    graph.add_edge(pt.Edge(PAIR, [pt.Node(A, "a"), pt.Node(B, "b")], "e"))
    return graph


def test_labels_nodes_and_edges_are_immutable_values():
    def make():
        nodes = [pt.Node(pt.NodeLabel("A"), "a"), pt.Node(pt.NodeLabel("B"), id="b")]
        label = pt.EdgeLabel("pair", [node.label for node in nodes], is_terminal=True)
        return [nodes[0].label, label, nodes[0], pt.Edge(label, nodes, id="e")]

    for value, twin in zip(make(), make(), strict=True):
        assert len({value, twin, pickle.loads(pickle.dumps(value))}) == 1
        with pytest.raises(AttributeError):
            setattr(value, dataclasses.fields(value)[0].name, None)
    assert (PAIR.name, PAIR.node_labels, PAIR.type, PAIR.arity) == ("pair", (A, B), (A, B), 2)
    assert PAIR.is_terminal and not PAIR.is_nonterminal and pt.EdgeLabel("pair", [A, B], is_nonterminal=True) != PAIR


def test_ids_that_are_left_out_are_unique_and_not_saved(graph):
    assert pt.Node(A) != pt.Node(A) and not pt.Node(A).persist_id and graph.edges()[0].persist_id
    graph.new_edge("other", [graph.new_node("A")], is_terminal=True)
    saved = pt.hrg_to_json(pt.singleton_hrg(graph))["rules"][0]["rhs"]
    assert [part.get("id") for part in saved["nodes"] + saved["edges"]] == ["a", "b", None, "e", None]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda g: pt.EdgeLabel("x", []),
        lambda g: pt.EdgeLabel("x", [], is_terminal=True, is_nonterminal=True),
        lambda g: pt.EdgeLabel("x", ["A"], is_terminal=True),
        lambda g: pt.Node("A"),
        lambda g: pt.Node(A, 3),
        lambda g: pt.Edge(PAIR, g.nodes()[::-1]),
        lambda g: g.new_node("A", id="a"),
        lambda g: g.add_edge(g.edges()[0]),
        lambda g: g.new_edge("pair", [], is_terminal=True),
        lambda g: g.new_edge("new", [pt.Node(A), pt.Node(B, "a")], is_terminal=True),
        lambda g: setattr(g, "ext", [pt.Node(A, "c"), pt.Node(B, "c")]),
        lambda g: g.remove_node(g.nodes()[0]),
        lambda g: g.remove_node(pt.Node(A)),
        lambda g: g.remove_edge(pt.Edge(PAIR, g.nodes())),
        lambda g: pt.HRGRule(pt.EdgeLabel("X", [A], is_nonterminal=True), g),
        lambda g: pt.HRGRule(pt.EdgeLabel("t", [], is_terminal=True), g),
        lambda g: pt.HRGRule("X", g),
        lambda g: pt.HRG(PAIR),
        lambda g: pt.HRG(A),
        lambda g: pt.HRG(None).start,
        lambda g: pt.RangeDomain(-1),
        lambda g: pt.FiniteFactor([pt.RangeDomain(2)], [1, 2, 3]),
        lambda g: pt.ConstantFactor([pt.RangeDomain(2)], [1, 2]),
    ],
)
def test_a_mistake_is_a_value_error_that_changes_nothing(graph, mistake):
    before = graph.copy()
    with pytest.raises(ValueError):
        mistake(graph)
    assert graph == before and graph.edge_labels() == [PAIR]


def test_a_graph_keeps_its_parts_in_order(graph):
    (a, b), (edge,) = graph.nodes(), graph.edges()
    graph.ext = [b, extra := pt.Node(A), b]
    assert (graph.ext, graph.arity, graph.type, graph.nodes()) == ((b, extra, b), 3, (B, A, B), [a, b, extra])
    assert graph.has_node_id("a") and graph.has_edge_id("e") and not graph.has_node_id("e")
    graph.remove_edge(edge)
    graph.remove_node(a)
    assert graph.nodes() == [b, extra] and not graph.edges()
    with pytest.raises(ValueError, match="external"):
        graph.remove_node(extra)


def test_a_copy_has_the_label_tables_and_goes_its_own_way(graph):
    graph.add_node_label(pt.NodeLabel("C"))
    hole = graph.new_edge("X", [], is_nonterminal=True).label
    twin = graph.copy()
    assert twin == graph and [label.name for label in twin.node_labels()] == ["A", "B", "C"]
    assert (twin.edge_labels(), twin.terminals(), twin.nonterminals()) == ([PAIR, hole], [PAIR], [hole])
    assert twin.get_node_label("A") == A and twin.get_edge_label("pair") == PAIR and twin.has_edge_label_name("X")
    twin.new_node("D")
    assert twin != graph and twin.has_node_label_name("D") and not graph.has_node_label_name("D")
    for get in graph.get_node_label, graph.get_edge_label:
        with pytest.raises(KeyError):
            get("D")


def test_a_grammar_groups_its_rules(graph):
    hrg = pt.HRG(None)
    first, other, second = hrg.new_rule("X", graph), hrg.new_rule("Y", pt.Graph()), hrg.new_rule("X", pt.Graph())
    hrg.start = "X"
    assert hrg.start == first.lhs and hrg.all_rules() == [first, second, other]
    assert hrg.rules("X") == hrg.rules(first.lhs) == [first, second] and hrg.terminals() == [PAIR]
    with pytest.raises(KeyError):
        hrg.rules("Z")
    twin = hrg.copy()
    assert twin == hrg
    twin.all_rules()[0].rhs.new_node("A")
    assert twin != hrg and len(graph.nodes()) == 2
    with pytest.raises(ValueError, match="'pair' is both"):
        hrg.new_rule("pair", graph)


def test_domains_number_their_values():
    words, numbers = pt.FiniteDomain(["no", "yes"]), pt.RangeDomain(2)
    for domain, value in (words, "yes"), (numbers, 1):
        assert (domain.size(), domain.numberize(value), domain.denumberize(1)) == (2, 1, value)
        assert domain.contains(value) and not domain.contains(2) and isinstance(domain, pt.Domain)
        with pytest.raises(KeyError):
            domain.numberize(2)
    assert words == pt.FiniteDomain(("no", "yes")) != numbers == pt.RangeDomain(2)
    assert words.to_json() == {"class": "finite", "values": ["no", "yes"]}
    assert numbers.to_json() == {"class": "range", "size": 2}
    words.values.append("maybe")
    assert words.numberize("maybe") == 2


def test_factors_take_values_and_any_kind_of_weights():
    domains, k = [pt.FiniteDomain("ab"), pt.RangeDomain(2)], pt.PhysicalAxis(2)
    factor, constant = pt.FiniteFactor(domains, [[5, 0], [0, 6]]), pt.ConstantFactor(domains, 0.5)
    assert (factor.domains, factor.arity, factor.apply(["b", 1]), constant.apply(["a", 1])) == (
        tuple(domains),
        2,
        6,
        0.5,
    )
    assert factor == pt.FiniteFactor(domains, pt.PatternedTensor([5.0, 6.0], [k], [k, k])) != constant
    assert factor.to_json() == {"function": "finite", "weights": [[5, 0], [0, 6]]}
    assert constant.to_json() == {"function": "constant", "weight": 0.5} and constant.weight == 0.5
    source = torch.ones(2, 2, requires_grad=True)
    factor.weights = 3 * source
    factor.apply(["a", 1]).backward()
    assert isinstance(factor.weights, pt.PatternedTensor) and source.grad.tolist() == [[0, 3], [0, 0]]


@pytest.mark.parametrize("kind", ["graph", "grammar"])
def test_domains_and_factors_must_fit_their_labels(graph, kind):
    model = pt.FactorGraph.from_graph(graph) if kind == "graph" else pt.FGG.from_hrg(pt.singleton_hrg(graph))
    with pytest.raises(ValueError, match="'A' has no domain"):
        model.new_finite_factor("pair", [[1]])
    letters = model.new_finite_domain("A", "ab")
    model.add_domain(B, pt.RangeDomain(1))
    assert [model.shape(x) for x in (PAIR, graph.edges()[0], graph.nodes(), [A, B])] == [(2, 1)] * 4
    model.new_finite_factor("pair", [[1], [2]])
    model.add_factor(PAIR, later := pt.ConstantFactor(model.domains.values(), 3))
    assert model.factors == {"pair": later} and model.domains["A"] is letters
    with pytest.raises(ValueError, match="another domain"):
        model.new_finite_domain("A", "abc")
    with pytest.raises(ValueError, match="not over the domains"):
        model.add_factor(PAIR, pt.ConstantFactor([letters, letters], 1))
    with pytest.raises(ValueError, match=r"'pair'.*shape \(1,\)"):
        model.new_finite_factor("pair", [1])
    with pytest.raises(KeyError):
        model.new_finite_factor("unknown", 1)


@pytest.mark.parametrize("size", [1, 2])
def test_a_copy_has_weights_of_its_own_that_stay_tied(size):
    tied, scale = torch.ones(size, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    fgg = build(["S <- a:i b:i c:i"], {"a": tied, "b": tied, "c": tied}, {"D": size})
    fgg.add_factor(fgg.get_edge_label("c"), pt.ConstantFactor(fgg.domains.values(), scale))
    assert set(map(id, fgg.parameters())) == {id(tied), id(scale)}
    twin = fgg.copy()
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.125)
    pt.sum_product(twin).backward()
    optimizer.step()
    assert pt.sum_product(twin).item() == size * 0.5**2 * (2 - size / 8)
    assert pt.sum_product(fgg).item() == 2 * size and tied.grad is None and scale.grad is None


def test_a_copy_of_computed_weights_stays_linked_to_autograd():
    source = torch.tensor([1.0, 2.0], requires_grad=True)
    pt.sum_product(build(["S <- w:i"], {"w": source**2}, {"D": 2}).copy()).backward()
    assert source.grad.tolist() == [2, 4]


def test_a_grammar_that_has_been_used_can_be_pickled():
    fgg = build(["S <- w:i S", "S <-"], {"w": [0.25, 0.25]}, {"D": 2})
    assert pt.sum_product(fgg).item() == 2
    for twin in pickle.loads(pickle.dumps(fgg)), copy.deepcopy(fgg):
        assert twin == fgg and twin.factors == fgg.factors and pt.sum_product(twin).item() == 2
