"""Random programs: the loops, the listed way and a brute-force sum agree, in value and derivatives."""

import random
import re

import numpy as np
import pytest
import torch
from programs import SIZES, Program, seeds

import patterned as pt
from patterned import thresholds

# In 76 a partial product cannot be ordered, in 143 one reads another that look-ups bound, and in 315 a look-up picks
# the row to take from a window.
SEEDS = seeds(0, 1, 2, 3, 5, 6, 9, 18, 76, 143, 315)
#: Each semiring, with how it writes a real weight and whether it picks the best derivation.
SEMIRINGS = [
    (pt.LogSemiring(), torch.log, False),
    (pt.RealSemiring(), torch.clone, False),
    (pt.ViterbiSemiring(), torch.log, True),
    (pt.LogSemiring(), torch.log, False),
    (pt.MinPlusSemiring(), lambda x: -x.log(), True),
    (pt.RealSemiring(), torch.clone, False),
    (pt.BoolSemiring(), torch.Tensor.bool, True),
]


@pytest.fixture(autouse=True)
def new_memory_holds_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def as_if_large(monkeypatch):
    """Makes small jobs use matrix products, threads, windows and edge lists. No threshold may change an answer."""

    def switch():
        for name in "LOOP_MATRIX_ENTRIES", "LOOP_TERMS_PER_THREAD", "STREAMED_BYTES", "LISTED_AT_ONCE":
            monkeypatch.setattr(thresholds, name, 1)
        for name, value in ("EDGE_LIST_TERMS", 0), ("EDGE_LIST_GROWTH", 10**9), ("MATRIX_AXIS", 10**9):
            monkeypatch.setattr(thresholds, name, value)
        torch.set_num_threads(2)

    yield switch
    torch.set_num_threads(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_agree_with_listing_and_brute_force(seed, as_if_large):
    program, rng = Program(random.Random(seed)), np.random.default_rng(seed)
    semiring, written, best = SEMIRINGS[seed % len(SEMIRINGS)]
    print(program.text)
    if seed % 2:
        as_if_large()
    for low, high, long in (0, 1, None), (0, 3, None), (1, 3, None), (2, 4, "N"), (1, 4, "M"), (1, 4, "S"), (2, 3, "B"):
        sizes = {name: int(rng.integers(5, 10) if name == long else rng.integers(low, high)) for name in SIZES}
        inputs = program.inputs(sizes, rng)
        sums = program.brute_force(sizes, inputs, best)
        shape = [sizes[name] for name in program.shapes["Z"]]
        expected = torch.tensor([value for value, _ in sums.values()], dtype=torch.float64).reshape(shape)
        weights = torch.tensor(rng.uniform(0.5, 2, shape), requires_grad=True)
        uses = {name: torch.zeros(x.shape, dtype=torch.float64) for name, x in inputs.items() if x.dtype.kind == "f"}
        for at, (value, counts) in sums.items():
            for (name, cell), count in counts.items():
                uses[name][cell] += weights[at].item() * count * (value if semiring.is_real else 1)

        named = {name: size for name, size in sizes.items() if re.search(rf"\b{name}\b", program.text)}
        second = []
        for way in "loops", "listed":
            module = pt.GrammarModule(program.text, sizes=named, semiring=semiring, way=way)
            tensors = {name: torch.tensor(x) for name, x in inputs.items()}
            tensors |= {name: written(tensors[name]) for name in uses}
            with torch.no_grad():
                torch.testing.assert_close(module(**tensors).to_dense(), written(expected), rtol=1e-11, atol=1e-12)
            plan = pt.explain(module.fgg(**tensors), semiring=semiring, way=way)
            if "the tables lead round in a cycle" in str(plan):
                pytest.skip("these tables give the loops no order")
            assert (plan.ways == ["loops"]) == (way == "loops"), plan
            if not uses or isinstance(semiring, pt.BoolSemiring):
                continue
            leaves = [tensors[name].requires_grad_() for name in uses]
            z = module(**tensors).to_dense()
            torch.testing.assert_close(z, written(expected), rtol=1e-11, atol=1e-12)
            gradients = torch.autograd.grad(z, leaves, weights, create_graph=long == "S")
            for (name, own), leaf, found in zip(uses.items(), leaves, gradients, strict=True):
                found = found * leaf if semiring.is_real else found
                torch.testing.assert_close({(way, name): found}, {(way, name): own}, rtol=1e-9, atol=1e-11)
            if long == "S":  # a Hessian-vector product and a tangent, which loops compute on dual numbers
                directions = [torch.tensor(np.random.default_rng(0).normal(size=x.shape)) for x in leaves]
                second.append(torch.autograd.grad(gradients, [*leaves, weights], directions, materialize_grads=True))
        if second:
            torch.testing.assert_close(*second, rtol=1e-9, atol=1e-11)
