"""Small grammars with derived answers; each case says why its answer is right."""

import json
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "data" / "hard"


@pytest.mark.parametrize("case", json.loads((FOLDER / "cases.json").read_text()), ids=lambda case: case["name"])
def test_case(case, command, either_layout):
    status, out, err = command("sum-product", *case["args"], FOLDER / case["file"])
    if "refuse" in case:
        assert (status, out) == (1, "")
        assert err.startswith("error: ") and err.count("\n") == 1
        assert any(word in err.replace(case["file"], "") for word in case["refuse"])
        return
    assert status == 0
    value, *rest = out.splitlines()
    np.testing.assert_allclose(json.loads(value), case["value"], rtol=case["rtol"])
    lines = dict(line.split(": ", 1) for line in rest)
    for prefix, expected in case.get("lines", {}).items():
        np.testing.assert_allclose(json.loads(lines[prefix]), expected, rtol=case["rtol"])
