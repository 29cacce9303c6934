"""`//`, `%`, `abs`, `or` and `not`, against Python's own, and the errors that they can give."""

import pickle
import re

import pytest
import torch

import patterned as pt
from patterned.notation import bind

V = torch.tensor([1.0, 10.0, 100.0, 1e3, 1e4], dtype=torch.float64)
WAYS = ["listed", "loops", "emulated"]


def solve(text, way=None, **tensors):
    return pt.sum_product(pt.parse_fgg(text, **tensors), way=way).tolist()


def shown(text, **tensors):
    return list(map(str, bind(text, tensors, {}).rules.rules))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "index", ["(i-4)%3", "-i//3+2", "7-i//2*2", "(2*i+1)//3%2", "abs(abs(i-4)-2)", "w*(i%w)+i//(w+1)", "-7%4+i%1"]
)
def test_an_index_is_as_in_python_on_either_side(index, way):
    x, places = torch.arange(1.0, 10).double(), [eval(index, {"i": i, "w": 2}) for i in range(9)]
    more = {"w": 2} if "w" in index else {}
    read = solve(f"shape Y[9]\nY[i] += x[{index}]", way, x=x, **more)
    written = solve(f"shape Y[9]\nY[{index}] += x[i]", way, x=x, **more)
    assert read == [x[place].item() * (place >= 0) for place in places]
    assert written == [sum(x[i].item() for i in range(9) if places[i] == cell) for cell in range(9)]


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize(
    "condition",
    [
        "i < 2 or j < 2 or i == j",
        "not 1 <= i < j",
        "not not (i > 2) or (i+1) * 2 == j",
        "not (i == 1 or j != 2) or i % 2 and j % 3",
        "abs(i-j) <= 1",
        "not abs(i-j) + abs(i-2) < 3",
        "2 - abs(i-j) == abs(j-3)",
        "i//2 == j//2",
        "i < 0 or j < 0",
    ],
)
def test_a_condition_is_as_in_python(condition, way):
    found = solve(f"shape v[n], Y[n,n]\nY[i,j] += v[i] if {condition}", way, v=V)
    assert found == [[V[i].item() * bool(eval(condition, {"i": i, "j": j})) for j in range(5)] for i in range(5)]


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("i == 0 or tag[i] != tag[i-1]", 10101),
        ("tag[i] != tag[i-1] or i == 0", 10101),
        ("not tag[i] == tag[i-1]", 10100),
        ("not tag[i+1]", 110),
        ("tag[i+1] or not tag[i+1]", 1111),
        ("tag[tag[i]-1] or i > 2", 11011),
    ],
)
def test_a_comparison_whose_look_up_falls_off_holds_neither_way(condition, expected, way):
    assert solve(f"Z += v[i] if {condition}", way, v=V, tag=[1, 1, 0, 0, 2]) == expected


def test_an_alternative_can_keep_a_look_up_from_padding():
    text, tables = "Z += v[i] if word[i] > 1 or tag[word[i]]", {"word": [0, 1, 99, 1, 0], "tag": [0, 1]}
    assert solve(text, v=V, **tables) == 1110
    with pytest.raises(pt.PatternedError, match=r"word\[2\] is 99"):
        solve(text.replace("> 1", "> 99"), v=V, **tables)


@pytest.mark.parametrize("way", WAYS)
def test_a_left_side_is_solved_whatever_else_its_quotient_stands_in(way):
    pairs = [(i, j) for i in range(5) for j in range(5) if (i + j) // 3 % 2]
    expected = [sum(V[i].item() * V[j].item() for i, j in pairs if (i + j) % 3 == cell) for cell in range(3)]
    assert solve("shape Y[3]\nY[(i+j)%3] += v[i] * v[j] if (i+j)//3%2", way, v=V) == expected
    assert solve("shape Y[3]\nY[tag[i]%3] += v[i]", way, v=V, tag=[-1, 7, 2, 30, 4]) == [1000, 10010, 101]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("condition", ["(s+jump[i])%3 == s", "(s+jump[i])%3 >= s-1", "i+s+jump[i]-jump[i] >= 0"])
def test_a_condition_that_any_entry_meets_bounds_no_other_rule(condition, way):
    """The last row has no entry."""
    shapes, given = "shape w[N+1,S], jump[N], X[N+1,S], Z[N+1,S]\n", {"w": -torch.ones(3, 2), "jump": [3, 0]}
    for rules, expected in [
        (f"X[i,s] += w[i,s]\nX[i,s] += X[i+1,s] if {condition}", [-3, -2, -1]),
        (f"Z[i,s] += X[i,s] if {condition}\nZ[i,s] += X[i,s] * 2\nX[i,s] += w[i,s]", [-3, -3, -2]),
        (f"Z[i,s] max= X[i,s]\nZ[i,s] max= -5\nX[i,s] += w[i,s] if {condition}", [-1, -1, 0]),
    ]:
        text = (shapes if "Z" in rules else shapes.replace(", Z[N+1,S]", "")) + rules
        assert solve(text, way, **given) == [[x, x] for x in expected]


def test_cases_are_few():
    assert shown("Z += v[i] * v[j] if abs(i-j) <= 2", v=V) == ["Z += v[i] * v[j] if j+2 >= i and i+2 >= j"]
    assert len(shown("Z += v[i] if i == 0 or i == 2 or i == 3 or tag[i] != tag[i-1]", v=V, tag=[0] * 5)) == 4


def test_a_variable_runs_as_far_as_any_case_allows():
    assert solve("Z += v[0] if k < 2 or 5 < k <= 8", v=V) == 5
    assert solve("Z += v[k//3]", v=V) == 3 * 11111


@pytest.mark.parametrize("way", WAYS)
def test_a_heap_needs_no_table(way):
    x = torch.rand(40, generator=torch.Generator().manual_seed(0), dtype=torch.float64, requires_grad=True)
    fgg, sums = pt.parse_fgg("T[(i-1)//2] += T[i] * x[i]\nT[i] += one", x=x), [torch.ones(())] * 40
    for i in range(39, 0, -1):
        sums[(i - 1) // 2] = sums[(i - 1) // 2] + sums[i] * x[i]
    found = pt.sum_product(fgg, way=way).to_dense()
    torch.testing.assert_close(found, torch.stack([own.double() for own in sums]))
    torch.testing.assert_close(*(torch.autograd.grad(z[0], x) for z in (found, sums)))
    assert "for @1" in str(pt.explain(fgg, way="loops"))


def test_a_divisor_can_change_from_call_to_call():
    pool = pt.GrammarModule("shape x[n], Y[(n+w-1)//w]\nY[i//w] += x[i]", semiring=pt.ViterbiSemiring(), way="loops")
    for length, width in (10, 3), (10, 4), (7, 3), (0, 3), (10, 3):
        x = torch.randn(length, generator=torch.Generator().manual_seed(length))
        assert pool(x=x, w=width).tolist() == [x[at : at + width].max().item() for at in range(0, length, width)]


def test_warm_calls_measure_a_divided_length():
    pool = pt.GrammarModule("shape x[n], Y[n//2]\nY[i//2] += x[i]", way="loops", dense=True)
    for length in 6, 6, 9, 1:
        assert pool(x=torch.ones(length)).tolist() == [2] * (length // 2)


def test_the_result_is_an_fgg_that_decodes():
    text = "shape v[n], X[3]\nZ += X[1] * X[2]\nX[(i-1)%3] += v[i] if i < 3 or i//2 == 1"
    fgg, best = pt.parse_fgg(text, v=V), pt.ViterbiSemiring()
    for twin in fgg, pickle.loads(pickle.dumps(fgg)), pt.json_to_fgg(pt.fgg_to_json(fgg)), pt.factorize_fgg(fgg):
        assert pt.sum_product(twin).item() == 100 * 1001
    assert [step.values().get("i") for step in pt.viterbi(fgg, (), semiring=best).walk()] == [None, 2, 3]


@pytest.mark.parametrize(
    ("text", "more", "words", "place"),
    [
        ("Z += v[i/2]", {}, "divide an index with '//'", "/2"),
        ("Z += v[i//0]", {}, "divisor must be from 1", "0]"),
        ("Z += v[i % -2]", {}, "not -2", "-2]"),
        ("Z += v[i//w]", {"w": 0}, "not 0", "w]"),
        ("Z += v[i//w]", {"w": 2**20}, "from 1 to 262,144", "w]"),
        ("Z += v[i*w]", {"w": 2**20}, "multipliers up to", "i*w"),
        ("Z += v[i//j]", {}, "given by name", "j]"),
        ("shape v[n]\nZ += v[(i+1)%n]", {}, r"next\[i\]", "n]"),
        ("Z += v[i] % 2", {}, "only an index has a remainder", "% 2"),
        ("Z += v[i] or v[0]", {}, "joined by '\\+'", "or"),
        ("Z += v[i] if |i-1| < 2", {}, r"abs\(i-j\)", "|i"),
        ("Z += v[i] if ~tag[i]", {"tag": [0] * 5}, "'not'", "~"),
        ("Z += v[i] if (i < 1 or i)", {}, "a comparison", ")"),
        ("Z += v[0] if k < 2 or k > 5", {}, "nothing bounds k", "k < 2"),
        ("shape v[n], X[abs(n-9)]\nX[i] += v[i]", {}, "name a size", "abs"),
        ("Z += v[tag[i]%5]", {"tag": [2**60]}, "renumber", "tag"),
        ("Z += v[i" + "%3" * 9 + "]", {}, "more than 8 operations", "%3]"),
        ("Z += v[i] if " + " and ".join(f"(t[i+{n}] or u[i+{n}])" for n in range(9)), {}, "256 cases", "Z"),
    ],
)
def test_errors_point_at_their_place_and_suggest_a_mend(text, more, words, place):
    with pytest.raises(pt.PatternedError, match=re.compile(words, re.DOTALL)) as caught:
        solve(text, v=V, **more)
    *_, line, caret = str(caught.value).splitlines()
    assert line[caret.index("^") :].startswith(place)
