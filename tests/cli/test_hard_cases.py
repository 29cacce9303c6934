"""Small grammars with derived answers; each case says why its answer is right."""

import json
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "data" / "hard"
CASES = json.loads((FOLDER / "cases.json").read_text())


@pytest.mark.parametrize("case", [case for case in CASES if "refuse" in case], ids=lambda case: case["name"])
def test_refusal(case, command):
    status, out, err = command("sum-product", *case["args"], FOLDER / case["file"])
    assert (status, out) == (1, "")
    assert err.startswith("error: ") and err.count("\n") == 1
    assert any(word in err.replace(case["file"], "") for word in case["refuse"])


@pytest.mark.parametrize(
    ("case", "way"), [pytest.param(x, way, id=f"{x['name']}-{way}") for x in CASES for way in x.get("ways", ())]
)
def test_answer(case, way, command):
    arguments = "sum-product", *case["args"], "--way", way, FOLDER / case["file"]
    assert way in json.loads(command(*arguments, "--explain", "--json")[1])["ways"]
    status, out, _ = command(*arguments)
    assert status == 0
    value, *rest = out.splitlines()
    np.testing.assert_allclose(json.loads(value), case["value"], rtol=case["rtol"])
    lines = dict(line.split(": ", 1) for line in rest)
    for prefix, expected in case.get("lines", {}).items():
        np.testing.assert_allclose(json.loads(lines[prefix]), expected, rtol=case["rtol"])
