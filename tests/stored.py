"""Writes one small file of each kind that users store. Run it at a release, and keep the folder for good:

python tests/stored.py tests/data/stored/COMMIT
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

import patterned as pt
from patterned.stats import ReduStatAccumulator, ReduStatScanner
from patterned.store import Frame, StoreWriter

WALK = "Z += X[-1,s]\nX[0,s] += first[s]\nX[t,s] += X[t-1,r] * move[r,s] * seen[t,s]"
FIRST, MOVE, SEEN = [0.25, 0.75], [[0.5, 0.0], [0.25, 0.125]], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]


def weights():
    move = pt.PatternedTensor.from_sparse(torch.tensor(MOVE).to_sparse())
    return {"first": torch.tensor(FIRST), "move": move, "seen": torch.tensor(SEEN)}


def cached_bias(folder, energy):
    """The fit of one H2 molecule. Once the cache exists, it answers whatever `energy` is."""
    frames = [{"species": ["H", "H"], "energy": energy}]
    return ReduStatScanner(frames, "energy", cache=folder / "fit.cache", fingerprint="h2").solve().bias.tolist()


def write(folder):
    folder.mkdir(parents=True)
    fgg = pt.parse_fgg(WALK, **weights())
    modules = {"text": pt.GrammarModule(WALK, weights(), frozen=("seen",)), "graphs": pt.GrammarModule(fgg)}
    pt.sum_product(fgg)  # what a solve leaves behind is saved too
    for module in modules.values():
        module()
    tensors = {"move": weights()["move"], "word": pt.PatternedTensor.one_hot([2, 0], 3, semiring=pt.LogSemiring())}
    semirings = [pt.RealSemiring(), pt.LogSemiring(), pt.ViterbiSemiring(), pt.MinPlusSemiring(), pt.BoolSemiring()]
    accumulator = ReduStatAccumulator(2, type_map=["H", "O"])
    accumulator.add([[2, 1], [2, 0], [0, 2]], [-77.0, -1.0, -152.0])
    pickled = {
        "tensors": tensors,
        "fgg": fgg,
        "modules": modules,
        "states": {kind: module.state_dict() for kind, module in modules.items()},
        "derivation": pt.viterbi(fgg, semiring=pt.RealSemiring()),
        "semirings": semirings,
        "accumulator": accumulator,
    }
    for name, value in pickled.items():
        torch.save(value, folder / f"{name}.pt")
    (folder / "fgg.json").write_text(json.dumps(pt.fgg_to_json(fgg)))
    (folder / "accumulator.json").write_text(json.dumps(accumulator.state_dict()))
    cached_bias(folder, -1.0)
    with StoreWriter(folder / "frames.zarr") as writer:
        matrices = {"fock": np.array([[1.0, 2], [2, 3]])}
        writer.add(Frame(species=["O", "H"], values={"energy": -75.5}, matrices=matrices, source="run", position=4))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
