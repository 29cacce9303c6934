"""A weight that no derivation reads may be anything, in every way of running. One that is read is named."""

import math

import pytest
import torch

import patterned as pt

#: Of `emit`, only the columns of the words within each length are read.
HMM = """
Z[b] += X[b,length[b]-1,s]
X[b,0,s] += emit[s,word[b,0]] * score[b,0,s]
X[b,t,s] += X[b,t-1,r] * move[r,s] * emit[s,word[b,t]] * score[b,t,s]
"""
TABLES = {"word": torch.tensor([[0, 2, 2, 0], [2, 0, 1, 1]]), "length": torch.tensor([4, 2])}


def given(junk=None):
    generator, shapes = torch.Generator().manual_seed(0), {"emit": (2, 3), "score": (2, 4, 2), "move": (2, 2)}
    found = {name: torch.rand(shape, generator=generator, dtype=torch.float64) for name, shape in shapes.items()}
    if junk is not None:
        found["emit"][:, 1] = found["score"][1, 2:] = junk
    return {name: x.requires_grad_() for name, x in found.items()}


@pytest.mark.parametrize("way", ["loops", "cells", "blocks"])
@pytest.mark.parametrize("junk", [math.nan, -1.0, math.inf])
@pytest.mark.parametrize("semiring", [pt.RealSemiring(), pt.LogSemiring()])
def test_values_and_derivatives(way, junk, semiring):
    def derivatives(weights):
        found = [pt.GrammarModule(HMM, semiring=semiring, dense=True, way=way)(**weights, **TABLES)]
        for _ in range(3):
            total = sum(x.square().sum() for x in found[-3:])
            found += torch.autograd.grad(total, list(weights.values()), create_graph=True)
        return found

    torch.testing.assert_close(derivatives(given(junk)), derivatives(given()))


@pytest.mark.parametrize("junk", [math.nan, -1.0])
def test_queries(junk):
    def answers(weights):
        p = pt.GrammarModule(HMM).distribution(**weights, **TABLES)
        found = [p.log_partition(), p.marginals("emit").to_dense(), p.argmax().labels("X"), p.entropy()]
        return found, torch.autograd.grad(found[-1].sum(), list(weights.values()))

    torch.testing.assert_close(answers(given(junk)), answers(given()))


@pytest.mark.parametrize("way", ["loops", "cells"])
@pytest.mark.parametrize(("bad", "words"), [(math.nan, "holds NaN"), (-2.0, "has the negative weight -2.0")])
def test_a_bad_weight_that_is_read_is_found_among_the_others(way, bad, words):
    weights = {name: x.detach() for name, x in given(math.nan).items()}
    weights["score"][1, 1, 0] = bad
    module = pt.GrammarModule(HMM, way=way)
    for call in [module] * math.isnan(bad) + [module.distribution]:  # only probabilities cannot be negative
        with pytest.raises(pt.PatternedError, match=rf"'score' {words} at \[1, 1, 0\]"):
            call(**weights, **TABLES)


def test_a_boolean_factor_shuts_weights_out_but_a_zero_does_not():
    v, is_valid = torch.tensor([2.0, math.nan, 3.0]), torch.tensor([True, False, True])
    assert pt.sum_product(pt.parse_fgg("Z += v[i] * valid[i]", v=v, valid=is_valid)).item() == 5
    with pytest.raises(pt.PatternedError, match="'v' holds NaN"):
        pt.sum_product(pt.parse_fgg("Z += v[i] * valid[i]", v=v, valid=is_valid.float()))


def test_a_slice_of_a_large_tensor_in_the_dense_way():
    m = torch.ones(300, 300, 2, dtype=torch.float64).index_fill(2, torch.tensor(1), math.nan).requires_grad_()
    z = pt.sum_product(pt.parse_fgg("Z += m[i,j,0] * m[j,k,0]", m=m), way="dense")
    z.backward()
    assert z.item() == 300**3 and m.grad.unique().tolist() == [0, 600] and not m.grad[..., 1].any()
