import base64
import copy
import io
import math
import pickle
import subprocess
import sys
import zlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import SIZES, assert_close, twins

import patterned as pt

PT = pt.PatternedTensor


def through_torch(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def through_pickle(x):
    return pickle.loads(pickle.dumps(x))


COPIES = pytest.mark.parametrize("duplicate", [through_torch, through_pickle, copy.deepcopy])


@COPIES
@settings(max_examples=30)
@given(st.lists(SIZES, max_size=3).flatmap(twins))
def test_a_copy_is_equal_and_independent(duplicate, x):
    for original in x.patterned, x.patterned.flatten()[1:], x.patterned.T * 2:
        y = duplicate(original)
        assert (y.pattern, y.default) == (original.pattern, original.default)
        assert_close(y, original.to_dense())
        y.sum().backward()
        assert y.grad is not None and x.patterned.grad is None
    assert duplicate(x.patterned.nonphysical()) == x.patterned.nonphysical()


@COPIES
def test_a_parameter_saved_alongside_stays_tied(duplicate):
    parameter = torch.nn.Parameter(torch.ones(1, 3))
    with torch.no_grad():
        parameter, x = duplicate((parameter, PT.from_diagonal(parameter)))
    x.sum().backward()
    assert parameter.grad.tolist() == [[1, 1, 1]]


@COPIES
def test_broadcast_storage_stays_small(duplicate):
    assert duplicate(PT.full((10**6, 10**6), 2.0)).physical.untyped_storage().nbytes() == 4


def test_a_shallow_copy_shares_storage():
    x = PT.eye(2)
    assert copy.copy(x).physical is x.physical


@pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy])
def test_a_grammar_with_patterned_weights(duplicate):
    fgg, rhs = pt.FGG("S"), pt.Graph()
    rhs.new_edge("w", [rhs.new_node("A"), rhs.new_node("A")], is_terminal=True)
    fgg.new_rule("S", rhs)
    fgg.new_finite_domain("A", "xyz")
    fgg.new_finite_factor("w", PT.permutation([2, 0, 1]).requires_grad_())
    assert pt.sum_product(fgg).item() == 3
    twin = duplicate(fgg)
    pt.sum_product(twin).backward()
    assert twin.factors == fgg.factors and twin.factors["w"].weights.physical.grad.tolist() == [1, 1, 1]
    assert fgg.factors["w"].weights.grad is None


def version_1():
    return {
        "version": 1,
        "default": -math.inf,
        "physical_shape": [3, 2],
        "axes": [
            {"size": 4, "offset": 0, "strides": [], "table": torch.tensor([3, 0, 1]), "over": [0], "runtime": False},
            {"size": 4, "offset": 1, "strides": [[1, 2]]},
        ],
        "physical": torch.tensor([[1.0, 2], [3, 4], [5, 6]]),
    }


def load(state):
    x = PT.__new__(PT)
    x.__setstate__(state)
    return x


# `torch.save` of the tensor above and of its `nonphysical()`. Never regenerate this: users have such files.
VERSION_1_FILE = """
eNqlVV1v21QYPrEbN/EgbTegH0DHx2Au69LEzecGdIpQdnEQZGFD0aQocpzTHgs3zmsfFzZRqQi1Uv8Al4jfwA23/AIkuOZuQhpX45I7OLYT13aVtduO
cnLiIz/v+7zP+5EWFmcQymTQqTWPLiLN1qmxRzYGGtPyo6/MZiOH7sfWgaCPNMaIPSSDPCNDx7LHh9ya3N8NngGtfQepfRCUziy3v0dsx7CGIOKU/zwg
25prMpi5/d8/AYNOjn+N6APH0DWz51BtRCDdBUnBIhZIh/NG2jfEgdkuZJR9yCr+lWM8JCDjmY7EH6ztbYcwuICR78NhtjHgiJe68HInzS+Y1jcJ5HRm
8UjzPZcZpiP3bNJ3DXPQCwLp7akyzCnK2IJlazsE5gOI/Kk13PkiuJNhoZPirxTgYkfkpz5y4RIWGbxyByMsHsKrOHUIrx3rumWaRGc8eEf+3B4Qmww+
MXQmw+JaG5YYLLdhxQ/F4hrB6114AyPN9267Q2bsEnjz2N2HVYXyMOkFnKI8nstdeEvBKS6M5pJOJqIcvE05ezph3DQtjYWU3/EpF+FdeglLDK74VLFw
BO9hAaeO4P1j6rG6ykBpw5rbn5rtz6zhxKEMH/BMX9uHdYXy7NKTjFKevutB+ijPWp5nbWMSBfKiKNBcQJYGWqpQpL6G6ljDTU/DUkCqzKDShirlCtW4
QtRXpR5T5UYXboaquP0j+DDfwrOZ6v1vH/8sIOTt1tQOWETZsAPy25a9q7HeuGqbjXTQCEXP3C9P/vzeY+vt6eZWUPXE3LiOeppp7Ax3yZA1G5uJ1jrX
qpQ8Altfw988FCQ8lcAC2goJ9B8wYnm112zcfB6/k2UajJnE43D40aNlr+Wkp3LIoY9jU2Wj0GzceAECYsJ+anx6jH7Q3eoS/710BqP1OKNis6GcmxFC
B1vcyC3+4fuA75/4/vWW5//KX/Xl5/CvPov/F49/Dl0L/YfVffW8BDZlz9PvP+7cO7v+VpF60gB+qA6xDd4BDzVvGPaMQbORf8ZaKNRK9VKtVitV65Vy
oVSrbpYLxWK9UlHr5XpRrZUrlXqhXFA9lr/JtT2F81B8limPbMgzOhHmTzFP/g8m0dEBsBhDCiKaNkOSRqJNvBIzcidq5NTkSNqJNuJCzM4fETvhAEjC
o1WTi8G/nEGJ3k1ioxUfxz5OYovn90vTCayaxEbrby7uN4Kdonu0LFZj4LaEzijYFpak9Ul5i9dDZDZx3haC819p0p7SrJ/z7EnbtnBaCjBZ//3g3f8B
JewioQ==
"""


def test_version_1_loads_after_a_plain_import(tmp_path):
    (path := tmp_path / "saved.pt").write_bytes(zlib.decompress(base64.b64decode(VERSION_1_FILE)))
    script = (
        "import sys, torch, patterned\n"
        "x, structure = torch.load(sys.argv[1], weights_only=True)\n"
        "print(x.tolist(), structure == x.nonphysical())"
    )
    printed = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    o = -math.inf
    assert printed == f"{[[o, 3.0, o, 4.0], [o, 5.0, o, 6.0], [o, o, o, o], [o, 1.0, o, 2.0]]} True\n"


def test_what_is_written_is_version_1():
    state, expected = load(version_1()).__getstate__(), version_1()
    assert state.pop("physical").equal(expected.pop("physical"))
    assert state["axes"][0].pop("table").equal(expected["axes"][0].pop("table"))
    assert state == expected


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda s: s.update(version=2), "version 2.*upgrade"),
        (lambda s: s.pop("default"), "no 'default'"),
        (lambda s: s.update(default="0"), "one number"),
        (lambda s: s.update(physical=torch.ones(2, 3)), "stores shape"),
        (lambda s: s.update(physical=None), "damaged"),
        (lambda s: s["axes"][1].update(offset=2), "outside its axis"),
        (lambda s: s["axes"][1].update(strides=[[2, 1]]), "does not exist"),
        (lambda s: s["axes"][1].update(strides=[]), "one cell"),
        (lambda s: s["axes"][0].update(table=torch.tensor([0, 1, 0])), "one cell"),
        (lambda s: s["axes"][0].update(table=torch.tensor([0, 1, -1])), "outside its axis"),
        (lambda s: s["axes"][0].update(table=torch.tensor([0, 1])), "shape of its physical axes"),
        (lambda s: s["axes"][0].update(table=torch.tensor([0.0, 1.5, 2])), "damaged"),
    ],
)
def test_newer_and_damaged_files_are_refused(damage, words):
    damage(state := version_1())
    with pytest.raises(pt.FormatError, match=words):
        load(state)
