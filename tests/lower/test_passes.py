"""Each pass keeps the meaning of its form, and makes true what its docstring says."""

import dataclasses
import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from grammars import random_grammars
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import patterned as pt
from patterned import thresholds
from patterned.engine import BlockProducts, Cycle, ScalarSweep
from patterned.grammar import bound_rules
from patterned.lower import Job, absorb_observations, choose_ways, forms, share_sums
from patterned.notation import bind
from patterned.query import evaluate
from patterned.solve import ONE
from patterned.tensor import in_semiring

REAL = pt.RealSemiring()


def segments_of(bound, way, targets=None, by_levels=False):
    rules, weights, sizes, tables = bound
    patterns = {name: in_semiring(weights[name], REAL)[1] for name in rules.terminals}
    job = Job(rules, sizes, tables, patterns, targets or [rules.start], way, by_levels=by_levels)
    return choose_ways(job, rules.components(job.targets))


def compiled(text, way="cells", sizes=None, by_levels=True, **weights):
    (segment,) = segments_of(bind(text, weights, sizes or {}), way, by_levels=by_levels)
    return dict(forms(segment))


def ones(*shape):
    return torch.ones(shape, dtype=torch.float64)


def lines(form):
    return str(form).splitlines()


@pytest.mark.parametrize("way", ["cells", "blocks", "dense"])
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_every_form_of_a_random_grammar_prints_and_passes_its_check(way, data):
    bound = bound_rules(data.draw(random_grammars("real", recursive=way != "dense"))[0])
    bound.rules.check()
    (segment,) = segments_of(bound, way, by_levels=data.draw(st.booleans()))
    segment.check()
    found = dict(forms(segment))
    assume(list(found.values())[-1].way == way)
    for name, form in found.items():
        form.check()
        assert isinstance(str(form), str) and "object at" not in str(form), name
    for products in found["normalize"].products.values():
        for sizes, factors, out in products:
            scopes = [variables for _, variables in factors]
            assert all(len(set(scope)) == len(scope) and all(sizes[x] > 1 for x in scope) for scope in (*scopes, out))
            assert set(out) <= set().union(*scopes)


def test_the_checks_notice_a_broken_form():
    found = compiled("X[i] += b[i] + m[i,j] * X[j]", b=ones(2), m=ones(2, 2))
    network, circuit, levels, slots, listing = (
        found[name] for name in ("normalize", "ground", "order_by_dependence", "assign_slots", "build_stages")
    )
    for broken in (
        network._replace(shapes={"X": (3,)}),
        network._replace(dense={"m": [True, True]}),
        circuit._replace(monomials=circuit.monomials.select(np.zeros(0, np.int64))),
        levels._replace(is_unknown=np.zeros_like(levels.is_unknown)),
        slots._replace(written=slots.read),
        type(listing)(**{name: getattr(listing, name) for name in listing.__dataclass_fields__} | {"stages": []}),
    ):
        with pytest.raises(AssertionError):
            broken.check()


def test_choose_ways_cuts_where_the_way_changes():
    text = "Z += X[i] * Y[i]\nX[i] += Y[i] + m[i,j] * X[j]\nY[i] += m[i,j] * m[j,k]"
    bound = bind(text, {"m": ones(40, 40) / 50}, {})
    assert list(map(str, segments_of(bound, "dense"))) == ["dense: Y → Y", "listed: X → X", "dense: Z → Z"]
    assert list(map(str, segments_of(bound, None))) == ["listed: Y; X; Z → Z"]
    assert list(map(str, segments_of(bound, None, ["Y"]))) == ["dense: Y → Y"]
    assert evaluate(*bound, way="dense")[0].item() == pytest.approx(40 * 0.64**2 / 0.2)


def test_absorb_observations_sums_over_a_word_beforehand():
    given = {"emit": ones(2, 5), "word": ones(3, 5), "move": ones(2, 2)}
    rules = bind("X[t,s] += emit[s,w] * word[t,w] * X[t-1,r] * move[r,s]", given, {}).rules
    absorbed, derived = absorb_observations(rules, {"word": (1,)})
    absorbed.check()
    assert str(absorbed.rules[0]) == "X[t,s] += X[t-1,r] * move[r,s] * emit * word[t,s]"
    assert [(name, x.operands) for name, x in derived.items()] == [("emit * word", ("emit", "word"))]


@pytest.mark.parametrize("way", ["loops", "listed"])
def test_share_sums_multiplies_once_for_a_sum_in_parentheses(way):
    text = "X[0,s] += u[s]\nX[t,s] += (X[t-1,r] + X[t-2,r] + e[t,r]) * (a[r,s] + b[s,r]) + (u[s] + v[s]) * 2"
    shapes = {"u": (3,), "v": (3,), "e": (5, 3), "a": (3, 3), "b": (3, 3)}
    given = {name: torch.rand(shape, dtype=torch.float64) for name, shape in shapes.items()}
    bound = bind(text, given, {})
    (shared := share_sums(bound.rules)).check()
    assert str(shared.rules[1]) == "X[t,s] += (X + X + e)[t,r] * (a + b)[r,s]" and len(shared.of("X")) == 3
    u, v, e, a, b = given.values()
    rows = [0 * u, 0 * u]
    for t in range(5):
        rows.append(u * (t == 0) + (rows[-1] + rows[-2] + e[t]) @ (a + b.T) + (u + v) * 2)
    torch.testing.assert_close(evaluate(*bound, way=way)[0].to_dense(), torch.stack(rows[2:]))


def test_share_sums_leaves_a_sum_that_saves_nothing():
    assert share_sums(bind("X[i] += (a[i] + b[i]) * c[i]", dict.fromkeys("abc", ones(2)), {}).rules) is None


def test_tabulate_lists_the_cells_of_indices_and_conditions():
    network = compiled("Z += v[i+step[k]] * v[i] if i < k", v=ones(3), step=[1, 2, -1])["tabulate"]
    assert lines(network)[0] == "Z += v[v2] * v[v0] * #0[v0,v1,v2] * #1[v1,v0]"
    cells = [list(zip(*network.patterns[label].locate(), strict=True)) for label in (0, 1)]
    assert cells[0] == [(0, 0, 1), (0, 1, 2), (1, 0, 2), (1, 2, 0), (2, 2, 1)]
    assert cells[1] == [(1, 0), (2, 0), (2, 1)]


def test_normalize_removes_repeats_and_loose_variables():
    network = compiled("X[i,k] += m[i,i] * u[j] if 0 < 1", sizes={"k": 4}, m=ones(2, 2), u=ones(1))["normalize"]
    assert lines(network) == [
        "X[v0,v1] += m[v0,v3] * u * #0 * #1[v0,v3] * #2[v1]",
        "#0 = 1 on 1 cells of ()",
        "#1 = 1 on 2 cells of (2, 2)",
        "#2 = 1 on 4 cells of (4,)",
    ]


def test_bypass_aliases_keeps_only_what_computes():
    network = compiled("A[i] += B[i]\nB[i] += C[i]\nC[i] += v[i] * D\nD += E\nE += D", v=ones(2))["bypass_aliases"]
    assert lines(network) in (["D += D", "C[v0] += v[v0] * D"], ["E += E", "C[v0] += v[v0] * E"])
    assert network.outputs["A"].label == "C"


def test_choose_layout_lists_time_and_keeps_states_dense():
    text, weights = "X[0,s] += v[s]\nX[t+1,s] += X[t,r] * m[r,s]", {"v": ones(30), "m": ones(30, 30)}
    assert compiled(text, "listed", {"t": 9}, **weights)["choose_layout"].dense["X"] == [False, True]
    assert not compiled(text, "listed", {"t": 9}, v=ones(2), m=ones(2, 2))["choose_layout"].dense


def test_ground_finds_just_the_cells_that_can_be_reached():
    circuit = compiled("X[0] += one\nX[t+3] += X[t] * p", sizes={"t": 8}, p=0.5)["ground"]
    assert circuit.outputs["X"].pattern.locate()[0].tolist() == [0, 3, 6]


def test_drop_unneeded_keeps_exactly_what_an_output_reads():
    found = compiled("Z += X[1]\nX[i] += a[i] * b[i]", a=ones(5), b=ones(5))
    assert len(found["ground"].monomials) == 6
    kept = [set(line.split(" += ")[1].split(" * ")) for line in lines(found["drop_unneeded"])]
    assert len(kept) == 2 and {"a.1", "b.1"} in kept


def test_fuse_chains_multiplies_out_what_is_read_once():
    circuit = compiled("A += B * a + C * C\nB += b * D\nD += d * d\nC += c * d", a=1, b=2, c=3, d=4)["fuse_chains"]
    terms = [Counter(line.split(" += ")[1].split(" * ")) for line in lines(circuit)]
    assert len(terms) == 3 and Counter({"a.0": 1, "b.0": 1, "d.0": 2}) in terms and ONE not in circuit.monomials.factors


def test_order_by_dependence_gives_a_chart_the_levels_of_cky():
    levels = compiled("X[i,i] += w[i]\nX[i,j] += X[i,k] * X[k+1,j]", w=ones(5))["order_by_dependence"]
    pattern, _, cells = levels.circuit.outputs["X"]
    starts, ends = pattern.locate()
    turns = dict(zip((ends - starts).tolist(), levels.turn[list(cells)].tolist(), strict=True))
    assert not levels.is_unknown.any() and sorted(turns, key=turns.get) == [0, 1, 2, 3, 4]


def test_assign_slots_puts_inputs_first_and_twins_last():
    slots = compiled("X[i] += b[i] + m[i,j] * X[j]", b=ones(2), m=ones(2, 2))["assign_slots"]
    cells = list(slots.levels.circuit.outputs["X"].cells)
    assert (slots.read[cells].tolist(), slots.written[cells].tolist(), slots.shapes) == ([7, 8], [9, 10], [(11,)])


def test_build_stages_makes_few_calls_for_many_rules():
    rules = (
        "\n".join(f"Z[i] += m{n}[i,j] * X[j]" for n in range(20)) + "\nX[i] += v[i] * c + m0[i,j] * X[j]\nc += p * p"
    )
    matrices = {f"m{n}": ones(9, 9) for n in range(20)}
    listing = compiled(rules, "blocks", v=ones(9), p=1, **matrices)["build_stages"]
    assert list(map(type, listing.stages)) == [ScalarSweep, Cycle, BlockProducts]
    assert listing.cost.products == 23 and listing.cost.components[0][1:] == (9, True, 81)


def test_gather_sums_puts_computed_cells_first():
    scalars = compiled("X[i] += a[i] * b + X[i]", by_levels=False, a=ones(2), b=2)["gather_sums"]
    assert (
        sorted(lines(scalars)) == ["c0 += c0", "c0 += c3 * c5", "c1 += c1", "c1 += c4 * c5"] and scalars.layout.one == 2
    )


def test_list_edges_drops_the_terms_that_leave_an_axis_or_a_pattern(monkeypatch):
    monkeypatch.setattr(thresholds, "EDGE_LIST_TERMS", 0)
    text, diagonal = "X[v] += b[v]\nX[s[e]] += d[e,s[e]] * X[e+1] if e != 1", pt.PatternedTensor.eye(4)
    found = compiled(text, by_levels=False, b=ones(4), s=[0, 1, -1, 3], d=diagonal)
    found["list_edges"].check()
    assert lines(found["list_edges"]) == ["c0 += c5", "c0 += c9 * c1", "c1 += c6", "c2 += c7", "c3 += c8"]


def test_schedule_orders_the_needed_cells_and_finds_their_cycles(monkeypatch):
    monkeypatch.setattr(thresholds, "EDGE_LIST_TERMS", 0)
    text = "Z += X[0]\nX[v] += b[v]\nX[s[e]] += X[t[e]]"
    stage = compiled(text, by_levels=False, b=ones(5), s=[0, 1, 2, 3, 4], t=[1, 2, 1, 3, 0])["schedule"]
    stage.check()
    assert (stage.cost.cells, stage.cycles.starts.tolist(), stage.cycles.stops.tolist()) == (4, [0], [2])
    with pytest.raises(AssertionError):
        dataclasses.replace(stage, cycles=stage.cycles._replace(stops=np.array([1]))).check()


def test_plan_contractions_unites_the_patterns_of_a_sum():
    shifted = pt.PatternedTensor.from_diagonal(ones(3), 1)
    stage = compiled("X[i,j] += d[i,j] + d[j,i]", "dense", d=shifted)["plan_contractions"]
    cells = set(zip(*stage.patterns["X"].locate(), strict=True))
    assert cells == {(i, j) for i, j in itertools.product(range(4), repeat=2) if math.fabs(i - j) == 1}
