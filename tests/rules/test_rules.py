import doctest
import importlib

import numpy as np
import pytest
import torch
from grammars import build

import patterned as pt
from patterned.grammar import bound_rules, rules_of
from patterned.notation import bind
from patterned.query import evaluate
from patterned.rules import Affine, Condition, Lookup, Reference, Rule, RuleSet

KNAPSACK = "shape v[n], w[n], K[n+1,room]\nK[0,0] += one\nK[i+1,c+w[i]] += K[i,c] * v[i] if w[i] > 0"


@pytest.mark.parametrize("module", ["rules.indices", "rules.rule", "rules.cells", "contract.split"])
def test_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"patterned.{module}"))
    assert attempted and not failed


def test_a_text_keeps_its_index_expressions():
    rules = bind(KNAPSACK, {"v": [1.0], "w": [1]}, {"room": 3}).rules
    rules.check()
    assert str(rules) == "shape K[n+1,room], v[n], w[n]\nK[0,0] += one\nK[i+1,c+w[i]] += K[i,c] * v[i] if w[i] >= 1"
    assert bound_rules(pt.parse_fgg(KNAPSACK, {"room": 9}, v=[1.0, 2], w=[4, 2])).rules is rules


def test_graphs_and_a_text_lower_to_equal_values():
    graphs = rules_of(build(["X:i <- m:ij X:j"], {"m": torch.ones(2, 2)}, {"ij": 2}))
    rule = Rule(Reference("X", (0,)), (Reference("m", (0, 1)), Reference("X", (1,))), ("ij", "ij"))
    twin = RuleSet("X", (rule,), {"X": ("ij",), "m": ("ij", "ij")}, frozenset("m"))
    assert graphs == twin and hash(graphs) == hash(twin)
    text = bind("X[ij] += m[ij,j] * X[j]", {"m": torch.ones(2, 2)}, {}).rules
    assert text.rules[0]._replace(names=()) == rule and text.shapes == twin.shapes
    with pytest.raises(TypeError):
        twin.shapes["X"] = ()


def test_rules_can_be_built_and_run_without_a_grammar():
    step = Affine.of(0).plus(Affine.of(Lookup("step", (0,))))
    rule = Rule(Reference("Y", (step,)), (Reference("v", (0,)),), ("n",), (Condition(Affine.of(0).plus(-1), "!="),))
    rules = RuleSet("Y", (rule,), dict.fromkeys(["Y", "v", "step"], ("n",)), frozenset("v"), frozenset(["step"]))
    rules.check()
    weights = {"v": pt.PatternedTensor([1.0, 2, 4, 8])}
    assert evaluate(rules, weights, {"n": 4}, {"step": np.array([2, 0, 0, 1])})[0].tolist() == [0, 0, 5, 0]
    assert evaluate(rules, weights, {"n": 4}, {"step": np.array([-1, 0, 1, -3])})[0].tolist() == [8, 0, 0, 4]


def test_the_check_notices_a_variable_of_another_size():
    rule = Rule(Reference("X", (0,)), (), ("m",))
    with pytest.raises(AssertionError):
        RuleSet("X", (rule,), {"X": ("n",)}, frozenset()).check()
