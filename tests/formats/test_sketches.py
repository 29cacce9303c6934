"""A graph that is read from JSON makes its nodes and edges late, and nothing can tell."""

import copy
import pickle

import pytest
from grammars import build

import patterned as pt

DOCUMENT = pt.fgg_to_json(build(["S:i <- b:i m:ij"], {"b": [1.0, 2.0], "m": [[1.0, 2.0], [3.0, 4.0]]}, {"D": 2}))


def read_graph():
    return pt.json_to_fgg(DOCUMENT).all_rules()[0].rhs


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, pt.Graph.copy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_the_same_nodes_and_edges(duplicate):
    twin = duplicate(graph := read_graph())
    assert twin == graph and [edge.label.name for edge in twin.edges()] == ["b", "m"]


def test_a_change_is_seen_even_if_it_comes_first():
    (graph := read_graph()).ext = []
    assert graph.type == () == graph.skeleton().externals and len(graph.nodes()) == 2
    fgg = pt.json_to_fgg(DOCUMENT)
    assert pt.sum_product(fgg).tolist() == [3, 14]
    fgg.all_rules()[0].rhs.new_node("D")
    assert pt.sum_product(fgg).tolist() == [6, 28]


def test_the_document_can_change_afterwards():
    fgg = pt.json_to_fgg(document := copy.deepcopy(DOCUMENT))
    document["grammar"]["rules"][0]["rhs"]["edges"][1]["attachments"].reverse()
    assert pt.fgg_to_json(fgg) == DOCUMENT
