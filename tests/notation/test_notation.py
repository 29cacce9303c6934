import copy
import io
import itertools
import json

import pytest
import torch
from grammars import build, solve_by
from strategies import SEMIRINGS, assert_close

import patterned as pt

LOG = pt.LogSemiring()
HMM = """
Z[b] += X[b,t,s] * last[b,t]    # each sequence ends at its own length
X[b,0,s] += start[s] * emit[s,w] * word[b,0,w]
X[b,t,s] += X[b,t-1,r] * move[r,s] * emit[s,w] * word[b,t,w]
"""
PCFG = """
Z[b] += X[b,0,-1,0]
X[b,i,i,A] += emit[A,w] * word[b,i,w]
X[b,i,j,A] += rule[A,B,C] * X[b,i,k,B] * X[b,k+1,j,C]
"""


def tables(**shapes):
    generator = torch.Generator().manual_seed(0)
    return {name: torch.rand(shape, dtype=torch.float64, generator=generator) for name, shape in shapes.items()}


def batch(sentences, vocabulary=4):
    longest = max(map(len, sentences))
    padded = [sentence + [0] * (longest - len(sentence)) for sentence in sentences]
    return {
        "word": pt.PatternedTensor.one_hot(padded, vocabulary, dtype=torch.bool),
        "last": pt.PatternedTensor.one_hot([len(sentence) - 1 for sentence in sentences], longest, dtype=torch.bool),
    }


def path_weights(sentence, start, move, emit):
    return torch.stack([
        start[path[0]] * move[path[:-1], path[1:]].prod() * emit[path, sentence].prod()
        for path in map(list, itertools.product(range(len(start)), repeat=len(sentence)))
    ])  # fmt: skip


@pytest.mark.parametrize("semiring", ["real", "log", "viterbi"])
def test_a_batch_of_different_lengths_agrees_with_enumeration(semiring, way):
    plain = {name: x.requires_grad_() for name, x in tables(start=3, move=(3, 3), emit=(3, 4)).items()}
    sentences, convert = [[1, 3, 0, 2], [2], [3, 3]], SEMIRINGS[semiring].from_real
    fgg = pt.parse_fgg(HMM, **{name: convert(x) for name, x in plain.items()}, **batch(sentences))
    found = solve_by(way, fgg, semiring=SEMIRINGS[semiring]).to_dense()
    total = torch.max if semiring == "viterbi" else torch.sum
    expected = convert(torch.stack([total(path_weights(sentence, **plain)) for sentence in sentences]))
    torch.testing.assert_close(*[(x, *torch.autograd.grad(x.sum(), list(plain.values()))) for x in (found, expected)])


def test_a_chart_parser_agrees_with_recursion(way):
    weights, sentences = tables(rule=(3, 3, 3), emit=(3, 4)), [[1, 3, 0, 2, 2], [0, 0, 1, 2, 3]]

    def inside(words):
        if len(words) == 1:
            return weights["emit"][:, words[0]]
        return sum(weights["rule"] @ inside(words[k:]) @ inside(words[:k]) for k in range(1, len(words)))

    logs = {name: x.log() for name, x in weights.items()}
    fgg = pt.parse_fgg(PCFG, word=batch(sentences)["word"], **logs)
    expected = torch.stack([inside(sentence)[0].log() for sentence in sentences])
    assert_close(solve_by(way, fgg, semiring=LOG), expected)
    saved = pt.json_to_fgg(json.loads(json.dumps(pt.fgg_to_json(fgg))), dtype=torch.float64)
    assert_close(pt.sum_product(saved, semiring=LOG), expected)


def test_numbers_sums_and_given_sizes():
    assert pt.sum_product(pt.parse_fgg("X += 0.2 + .8 * X * X")).item() == pytest.approx(0.25)
    powers = pt.parse_fgg("X[0] += 1\nX[n+1] += 2 * X[n]", {"n": 4})
    assert pt.sum_product(powers).tolist() == [1, 2, 4, 8]


def test_a_new_batch_of_the_same_shape_is_not_planned_again():
    weights = tables(start=9, move=(9, 9), emit=(9, 4))
    batches = [[0, 1, 2], [3]], [[2, 2], [1, 0, 3]], [[1], [1]]
    programs = [pt.SumProduct.prepare(pt.parse_fgg(HMM, **weights, **batch(b))).program for b in batches]
    first, second, third = (program.stages[-1] for program in programs)
    assert first is second and first is not third


@pytest.mark.parametrize(
    ("text", "words", "rest"),
    [
        ("X[i] = v[i]", "expected '\\+='", "= v[i]"),
        ("X[i] += v[i] v[i]", "expected '\\*'", "v[i]"),
        ("X[i] += v[i", "the end of the line", ""),
        ("X[i] += v[i+0.5]", "whole number", "0.5]"),
        ("X[i] += v[i] * u[i]", "no tensor was given", "u[i]"),
        ("X[i] += v[i,i]", r"shape \(2,\)", "v[i,i]"),
        ("X[i] += v[i] * X", "0 indices here, but 1", "X"),
        ("X[i] += v[i] * m[j,i]", "length 3, but it must match axis 0 of v", "i]"),
        ("X[i,k] += v[i]", "no tensor tells", "k] += v[i]"),
        ("X += v[2]", "outside an axis of length 2", "2]"),
        ("v[i] += m[i,j]", "has rules", "v[i] += m[i,j]"),
    ],
)
def test_errors_point_at_their_place(text, words, rest):
    weights = {"v": torch.ones(2)} | ({"m": torch.ones(2, 3)} if "m[" in text else {})
    with pytest.raises(pt.FormatError, match=words) as caught:
        pt.parse_fgg("\n" + text, **weights)
    heading, line, caret = str(caught.value).splitlines()
    assert heading.startswith("line 2, column") and line[caret.index("^") :] == rest


def test_a_module_holds_saves_and_converts_its_weights():
    weights, data = tables(start=3, move=(3, 3), emit=(3, 4)), batch([[1, 3], [2]])
    model = pt.GrammarModule(HMM, weights, frozen=("start",))
    before = model(**data).to_dense()
    assert_close(before, pt.sum_product(pt.parse_fgg(HMM, **weights, **data)).to_dense())
    untrained, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), lr=0.1)
    before.sum().backward()
    optimizer.step()
    assert len(list(model.parameters())) == 2 and (model(**data).to_dense() < before).all()
    torch.save(model.state_dict(), file := io.BytesIO())
    untrained.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    after = untrained.to(torch.float32)(**data)
    assert after.dtype == torch.float32
    assert_close(after, model(**data).to_dense().float(), 1e-5)


def test_a_module_of_any_grammar_takes_weights_from_another_network():
    k = pt.PhysicalAxis(2)
    diagonal = pt.PatternedTensor(torch.tensor([0.5, 0.75]), [k], [k, k])
    fgg = build(["S <- X:i", "X:i <- 0.5:i", "X:i <- type:ij X:j"], {"0.5": torch.ones(2), "type": diagonal}, {"D": 2})
    model, bias = pt.GrammarModule(fgg), torch.zeros(2, requires_grad=True)
    (z := model(**{"0.5": bias.exp()})).backward()
    assert (z.item(), bias.grad.tolist()) == (6, [2, 4])
    assert model.weights()["type"].grad.physical.tolist() == [4, 16]
    with pytest.raises(pt.PatternedError, match="'typo' is not a terminal"):
        model(typo=bias)
