import itertools
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from grammars import build

import patterned as pt
from patterned import graph_to_dot, graph_to_tikz, hrg_to_tikz
from patterned.formats.diagram import graph_picture

AWKWARD = [
    'a"b',
    "ends\\",
    r"\N\l",
    "<b>x</b>",
    "&lt;",
    r"\input{x}",
    "}%$#_^~{",
    "^^5c",
    "[1]; a:b -- c",
    "é λ 中",
    "node",
]
FORMATS = {"move": ["<from", ">to"], "emit": ["^", "_word"], "X": ["<state"]}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def hmm():
    rules = ["S <- X:i", "X:i <- move:ij emit:jw X:j", "X:i <- move:ii :j", "E <-"]
    return build(rules, {"move": [[1.0]], "emit": [[1.0]]}, {"D": 1})


@pytest.fixture
def awkward():
    """A graph with each awkward name on a node, an edge and a caption, and the formats for it."""
    graph = pt.Graph()
    for name in AWKWARD:
        graph.new_edge(name, [graph.new_node(name)], is_terminal=True)
    return graph, {name: [f"<{name}"] for name in AWKWARD}


def texts_of(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_dot_has_a_shape_for_each_node_and_edge(hmm):
    rule = hmm.all_rules()[1]
    dot = graph_to_dot(rule.rhs)
    labels = {node.get_name(): node.get_label().strip('"') for node in dot.get_nodes()}
    assert list(labels.values()) == ["(1) D", "D", "D", "move", "emit", "X"]
    assert [labels[edge.get_source()] for edge in dot.get_edges()] == ["move", "move", "emit", "emit", "X"]
    formatted = graph_to_dot(rule.rhs, FORMATS, rule.lhs).to_string()
    assert all(f'"{caption}"' in formatted for caption in ("from", "to", "word", "state", "(state) D"))


def test_names_stay_inside_dot_strings(awkward):
    outside = re.sub(r'"(\\.|[^"\\])*"', "", graph_to_dot(*awkward).to_string())
    assert re.fullmatch(r"[\w\s{}\[\]=,;.-]*", outside) and outside.count("{") == 1
    assert outside.count("label=") == 3 * len(AWKWARD)


@needs("dot")
def test_graphviz_shows_names_as_they_are(awkward):
    assert sorted(texts_of(graph_to_dot(*awkward).create_svg())) == sorted(AWKWARD * 3)


def test_names_put_no_commands_into_latex(awkward):
    tikz = graph_to_tikz(*awkward)
    ours = "begin end draw node ttfamily scriptsize tiny lambda"
    escapes = "textbackslash textasciitilde textasciicircum textless textgreater"
    assert tikz.isascii() and set(re.findall(r"\\([a-zA-Z]+)", tikz)) == {*ours.split(), *escapes.split()}
    bare = re.sub(r"\$\\lambda\$|\\.", "", tikz)
    assert not set(bare) & set("%$#_^~&") and all(x.count("{") == x.count("}") for x in bare.splitlines())


def test_a_document_has_a_picture_for_each_rule_and_needs_no_programs(hmm, monkeypatch):
    monkeypatch.setenv("PATH", "")
    document = hrg_to_tikz(hmm, FORMATS)
    assert document.startswith(r"\documentclass") and document.count(r"\begin{tikzpicture}") == 4
    assert document == hrg_to_tikz(hmm, FORMATS) and "{word}" in document


@needs("pdflatex")
def test_latex_makes_one_page_for_each_rule(hmm, awkward, tmp_path):
    if not shutil.which("kpsewhich") or subprocess.run(["kpsewhich", "standalone.cls", "tikz.sty"]).returncode:
        pytest.skip("the standalone class or TikZ is not installed")
    graph, formats = awkward
    graph.new_edge("two\nlines\0 " + "long " * 2000, [], is_nonterminal=True)
    hmm.new_rule(r"\end{document}", graph)
    (tmp_path / "rules.tex").write_text(hrg_to_tikz(hmm, formats | FORMATS))
    arguments = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "rules.tex"]
    assert b"(5 pages" in subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True).stdout


def test_notebooks_show_graphs_rules_and_grammars(hmm, awkward):
    assert sorted(texts_of(awkward[0]._repr_svg_())) == sorted(AWKWARD * 2)
    assert texts_of(hmm.all_rules()[0]._repr_svg_()) == ["S", "D", "X"]
    assert texts_of(hmm._repr_svg_()) == [text for rule in hmm.all_rules() for text in texts_of(rule._repr_svg_())]
    assert texts_of(build(["S <-"] * 32, {})._repr_svg_())[-1] == "and 2 more rules"
    assert pt.HRG()._repr_svg_() is None and texts_of(pt.Graph()._repr_svg_()) == []


def test_a_large_graph_is_drawn_in_rows_and_not_in_a_notebook():
    graph = pt.Graph()
    for pair in itertools.pairwise(graph.new_node("D") for _ in range(300)):
        graph.new_edge("w", pair, is_terminal=True)
    assert graph._repr_svg_() is None and graph_to_tikz(graph).count(r"\node[draw") == 599


def test_hints_place_nodes_and_shapes_do_not_overlap(hmm, awkward):
    rule = hmm.all_rules()[1]
    old, new, word, move, emit = graph_picture(rule.rhs, FORMATS, rule.lhs).centres[:5]
    directions = np.array([old - move, new - move, new - emit, word - emit])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    np.testing.assert_allclose(directions, [(-1, 0), (1, 0), (0, 1), (0, -1)], atol=0.1)
    for picture in graph_picture(*awkward), *(graph_picture(rule.rhs) for rule in hmm.all_rules()):
        for (a, here), (b, there) in itertools.combinations(zip(picture.shapes, picture.centres, strict=True), 2):
            assert (2 * abs(here - there) > np.add(a.size, b.size)).any()


@pytest.mark.parametrize("draw", [graph_to_dot, graph_to_tikz])
def test_formats_must_fit(hmm, draw):
    rule = hmm.all_rules()[1]
    for wrong in ["from"], "ab", [1, 2]:
        with pytest.raises(pt.PatternedError, match="format of 'move'.*2 attachments"):
            draw(rule.rhs, {"move": wrong})
    with pytest.raises(pt.PatternedError, match="type of 'S'"):
        draw(rule.rhs, lhs=hmm.start)
    with pytest.raises(pt.PatternedError, match="needs a Graph"):
        draw(hmm)
