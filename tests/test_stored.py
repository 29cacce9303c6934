"""What each release stored still opens, and means what it did. `stored.py` wrote the files."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from stored import FIRST, MOVE, SEEN, WALK, cached_bias, weights

import patterned as pt
from patterned.stats import ReduStatAccumulator
from patterned.store import Store, verify

RELEASES = sorted((Path(__file__).parent / "data" / "stored").iterdir())
TOTAL = ((torch.tensor(FIRST) @ torch.tensor(MOVE) * torch.tensor(SEEN[1])) @ torch.tensor(MOVE)) @ torch.tensor(
    SEEN[2]
)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def folder(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "copy"))


def unpickled(folder, name):
    return torch.load(folder / f"{name}.pt", weights_only=False)


def test_tensors(folder):
    tensors = torch.load(folder / "tensors.pt")
    assert tensors["move"].tolist() == MOVE and tensors["move"].physical.numel() == 3
    assert tensors["word"].tolist() == [[-math.inf, -math.inf, 0], [0, -math.inf, -math.inf]]


def test_grammars(folder):
    for fgg in unpickled(folder, "fgg"), pt.json_to_fgg(json.loads((folder / "fgg.json").read_text())):
        assert pt.sum_product(fgg).item() == pt.sum_product(fgg.copy()).item() == TOTAL
        fgg.new_rule("Z", pt.Graph())
        assert pt.sum_product(fgg).item() == TOTAL + 1


def test_modules(folder):
    for module in unpickled(folder, "modules").values():
        (z := module()).backward()
        assert z.item() == TOTAL == module.w_first.grad @ torch.tensor(FIRST)


def test_states_of_modules(folder):
    zeros = {name: 0 * x for name, x in weights().items()}
    modules = {"text": pt.GrammarModule(WALK, zeros), "graphs": pt.GrammarModule(pt.parse_fgg(WALK, **zeros))}
    for kind, state in torch.load(folder / "states.pt").items():
        modules[kind].load_state_dict(state)
        assert modules[kind]().item() == TOTAL


def test_a_derivation(folder):
    best = unpickled(folder, "derivation")
    assert [step.values()["s"] for step in best.walk()] == [0, 0, 0, 1]
    assert best == pt.viterbi(best.fgg, semiring=pt.RealSemiring())


def test_semirings(folder):
    products = [
        semiring.mv(semiring.eye(2), semiring.eye(2)[0]).tolist() for semiring in unpickled(folder, "semirings")
    ]
    assert products == [[1, 0], [0, -math.inf], [0, -math.inf], [0, math.inf], [True, False]]


def test_accumulators(folder):
    state = json.loads((folder / "accumulator.json").read_text())
    for accumulator in unpickled(folder, "accumulator"), ReduStatAccumulator.from_state_dict(state):
        accumulator.add([[4, 0]], [-2.0])
        assert accumulator.solve().bias.flatten().tolist() == [-0.5, -76]


def test_a_cache(folder):
    assert cached_bias(folder, energy=-99.0) == [-0.5]


def test_a_store(folder):
    (frame,) = Store(folder / "frames.zarr")
    assert (frame.species, frame.values["energy"].item(), frame.source, frame.position) == (["O", "H"], -75.5, "run", 4)
    assert frame.matrices["fock"].tolist() == [[1, 2], [2, 3]]
    assert verify(folder / "frames.zarr", sample=0).ok
