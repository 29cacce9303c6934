"""A text that could mean something else is refused, with a mend that works."""

import re

import pytest
import torch

import patterned as pt

V = [2.0, 3.0, 5.0]


def solve(text, sizes=None, **given):
    return pt.sum_product(pt.parse_fgg(text, sizes, **given)).tolist()


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("Z += X[-1]\nX[0] += one\nX[t+1] += X[t] * v[t]", {}, 30),
        ("Z += X[-1]\nX[0] += one\nX[t] += X[t-1] * v[t-1]", {}, 30),
        ("Z += X[0]\nX[-1] += one\nX[t] += v[t] * X[t+1]", {}, 30),
        ("shape v[n]\nZ += X[-1]\nX[0] += one\nX[t+1] += X[t] * v[t]", {}, 30),
        ("Z += X[-1]\nX[0] += v[0]\nX[t+1] += X[t] * v[t]", {}, 60),
        ("Z += X[-1]\nX[0] += one\nX[t+1] += X[t] * W[t]\nW[t] += v[t] * v[t]", {}, 900),
        ("Z += X[-1]\nX[0] += one\nX[t+1] += X[t] * v[word[t]] if word[t] != 0", {"word": [1, 1, 2]}, 45),
        ("Z += X[-1,y]\nX[0,y] += one\nX[t+1,y] += X[t,x] * v[t,x,y]", {"v": torch.ones(3, 2, 2)}, 16),
        ("Z += D[-1,-1]\nD[0,0] += one\nD[i+1,j+1] += D[i,j] * v[i] * u[j]", {"u": V}, 900),
        ("X[0] += one\nX[t+2] += X[t] * v[t]", {}, [1, 0, 2, 0, 10]),
        ("Z += X[0]\nX[-1] += one\nX[t] += X[t+1] * v[t+1]", {}, 15),
        ("Z += X[k[0]] * X[t]\nX[0] += one\nX[t+1] += X[t] * v[t]", {"k": [0]}, 39),
        ("Z += Y[k[0]]\nY[t-1] += X[t]\nX[0] += one\nX[t+1] += X[t] * v[t]\nY[t] += X[t]", {"k": [2]}, 36),
        ("Z += X[k[0]+k[0]+t] if t < 2\nX[0] += one\nX[t+1] += X[t] * v[t]", {"k": [1]}, 36),
    ],
)
def test_no_element_is_left_out_in_silence(text, given, expected):
    given = {"v": V} | given
    with pytest.raises(pt.PatternedError, match="no rule reads") as caught:
        solve(text, **given)
    mend = re.search(r"'(shape .*)'", str(caught.value))[1]
    assert solve(f"{mend}\n{text}", **given) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Z += X[-1] * v[-1]\nX[0] += one\nX[t+1] += X[t] * v[t]", 30),
        ("Z += X[-1]\nX[0] += v[0]\nX[t+1] += X[t] * v[t+1]", 30),
        ("Z += X[-1]\nX[0] += v[0]\nX[t] += X[t-1] * v[t]", 30),
        ("Z += v[t] * v[t+1]", 21),
        ("shape v[n], X[n]\nZ += X[-1]\nX[0] += one\nX[t+1] += X[t] * v[t]", 6),
        ("Z += X[-1]\nX[0] += one\nX[t+1] += X[t] * v[t] if t < 2", 6),
    ],
)
def test_texts_that_read_what_they_mean(text, expected):
    assert solve(text, v=V) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Z += X[k[0]-1]\nX[0] += one\nX[t+1] += X[t] * v[t]", 6),
        ("Z += Y[k[0]-1]\nY[t] += X[t] * X[t]\nX[0] += one\nX[t+1] += X[t] * v[t]", 36),
        ("Z += X[0]\nX[k[0]-1] += one\nX[t] += v[t] * X[t+1]", 6),
    ],
)
def test_a_look_up_says_how_far_to_read(text, expected):
    assert solve(text, v=V, k=[3]) == expected
    with pytest.raises(pt.PatternedError, match=r"k\[0\]"):
        solve(text, v=V, k=[4])


@pytest.mark.parametrize("text", ["Z += v[w]", "Z += v[w-1] * v[w-1] if w > 1", "Z += v[i] if i == w\nZ += v[w]"])
def test_a_named_number_that_could_be_a_variable(text):
    with pytest.raises(pt.PatternedError, match=r"w=2 could be .* write w\[\]"):
        solve(text, v=V, w=2)
    assert solve(text.replace("w", "w[]"), v=V, w=2) == solve(text.replace("w", "2"), v=V)


def test_a_named_number_that_could_not():
    assert solve("Z += v[i] if i == w\nZ += v[i+w]", v=V, w=2) == 10
    assert solve("shape X[w]\nZ += v[w] * X[i]\nX[i] += one", v=V, w=2) == 10


@pytest.mark.parametrize(("index", "last"), [("n[b]", 2), ("n[b]-1", 3), ("n[b]+1", 1)])
def test_a_length_past_the_end(index, last):
    assert solve(f"Z[b] += v[{index}]", v=V, n=[last, -100]) == [5, 0]
    with pytest.raises(pt.PatternedError, match=rf"n\[1\] is {last + 1}, .*axis 0 of v has length 3"):
        solve(f"Z[b] += v[{index}]", v=V, n=[last, last + 1])
