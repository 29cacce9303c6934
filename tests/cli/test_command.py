"""`patterned sum-product` as its users meet it."""

import copy
import gzip
import io
import json
import math
import random
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from grammars import build
from hypothesis import given
from hypothesis import strategies as st
from strategies import SIZES, twins

import patterned as pt
from patterned import thresholds
from patterned.formats import TensorText, parse_json

ROOT = Path(__file__).parents[2]
SCRIPT = [sys.executable, ROOT / "bin" / "sum_product.py"]
EXAMPLE = ROOT / "docs" / "examples" / "extinction.json"


@pytest.fixture
def run(command, tmp_path):
    """Save a grammar, a parsed document or bytes, and run the command on it."""

    def run(source, *flags):
        source = pt.fgg_to_json(source) if isinstance(source, pt.FGG) else source
        (tmp_path / "g.json").write_bytes(source if isinstance(source, bytes) else json.dumps(source).encode())
        return command("sum-product", tmp_path / "g.json", *flags)

    return run


def coin(values=("no", "yes"), weights=(0.25, 0.75)):
    j = pt.fgg_to_json(build(["S:i <- coin:i"], {"coin": [0.0, 0.0]}, {"D": 2}))
    j["interpretation"]["domains"]["D"] = {"class": "finite", "values": list(values)}
    j["interpretation"]["factors"]["coin"]["weights"] = weights
    return j


def without_factors(j):
    j["interpretation"]["factors"] = {}
    return j


def loop():
    """S = tick + 0.9·S·tick, where tick is an extern."""
    return build(["S <- tick", "S <- p tick S"], {"p": 0.9})


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        (coin(), ["-G", "-p"], '{"no": 0.25, "yes": 0.75}\ngrad[coin]: {"no": 1.0, "yes": 1.0}'),
        (coin([True, None]), ["-p"], '{"true": 0.25, "null": 0.75}'),
        (coin(["é", 1]), ["-p"], '{"\\u00e9": 0.25, "1": 0.75}'),
        (coin(["a", "a"]), ["-p"], "[0.25, 0.75]"),
        (coin(weights=[0.3, 1e-7]), [], "[0.30000001192092896, 1.0000000116860974e-07]"),
        (coin(weights=[1e-60, 1e60]), ["-o", "[1e-40, 0]", "-G"], "[1e-60, 1e+60]\ngrad[coin]: [1e-40, 0.0]"),
        (coin(weights=[True, math.inf]), ["-d"], "[1.0, Infinity]"),
        (coin(), ["-n", "coin", "-1", "-o", "[-1e0, 2]", "-G"], "[0.25, 0.75]\ngrad[coin]: [-1.0, 2.0]"),
        (coin(weights=[1e308, 1e308]), ["-n", "coin", "0"], "[0.5, 0.5]"),
        (coin(weights=[1, 0]), ["-o", "[1, Infinity]", "-G"], "[1.0, 0.0]\ngrad[coin]: [1.0, Infinity]"),
        (build(["S <-", "S <- a S"], {"a": 2}), ["--semiring", "log", "-G"], "Infinity\ngrad[a]: Infinity"),
        (build(["S <-", "S <- a S S"], {"a": 2}), ["--semiring", "viterbi", "-G"], "Infinity\ngrad[a]: Infinity"),
        (coin(weights=[0, 0]), ["-n", "coin", "0"], "[0.0, 0.0]"),
        (coin(weights=[2.0**-60, 0]), ["-n", "coin", "0"], "[1.0, 0.0]"),
        (coin(weights=[0, 1]), ["--semiring", "log", "-G"], "[-Infinity, 0.0]\ngrad[coin]: [0.0, 1.0]"),
        (coin(weights=[0.5, 1]), ["--semiring", "viterbi", "-G"], "[-0.6931471824645996, 0.0]\ngrad[coin]: [0.0, 1.0]"),
        (coin(weights=[0, 3]), ["--semiring", "bool"], "[false, true]"),
        (loop(), ["-w", "tick", "1", "-e"], "10.0\nE[#tick]: 10.0"),
        (loop(), ["-w", "tick", "0", "-e", "-g"], "0.0\ngrad[tick]: 1.0\nE[#tick]: NaN"),
        (
            loop(),
            ["-w", "tick", "1", "-G", "-e"],
            "10.0\ngrad[p]: 100.0\nE[#p]: 9.0\ngrad[tick_weights]: 100.0\nE[#tick_weights]: 10.0",
        ),
        (loop(), ["-w", "tick", "1", "--semiring", "log", "-e"], "2.3025851249694824\nE[#tick]: 10.0"),
        (build(["S <- a X", "U <- b S", "X <- b"], {"b": 2, "a": 3}), ["-t"], "3.0\n2.0\n2.0\n6.0\n12.0"),
        (
            without_factors(coin()),
            ["-w", "coin", "[1, 3]", "-n", "coin", "0", "-o", "[0, 16]", "-g"],
            "[0.25, 0.75]\ngrad[coin]: [-3.0, 1.0]",
        ),
        (
            without_factors(coin()),
            ["-w", "coin", "[1, 3]", "-n", "coin", "0", "-o", "[0, 16]", "-gG"],
            "[0.25, 0.75]\ngrad[coin]: [0.0, 16.0]",
        ),
        (
            without_factors(coin()),
            ["-w", "coin", '{"physical": 2, "vaxes": [{"before": 1, "term": [], "after": 0}]}', "-g", "-e"],
            "[0.0, 2.0]\ngrad[coin]: [NaN, 1.0]\nE[#coin]: [0.0, 1.0]",
        ),
    ],
)
def test_output(run, source, flags, expected):
    assert run(source, *flags) == (0, expected + "\n", "")


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        (coin(), ["-g"], "-g needs"),
        (coin(), ["-G", "-e"], "-e needs"),
        (coin(), ["-w", "die", "1"], "no such label"),
        (coin(), ["-w", "coin", "[1, 1]"], "weights already"),
        (coin(), ["-w", "S", "[1, 1]"], "rules already"),
        (loop(), ["-w", "tick", "1", "-w", "tick", "1"], "rules already"),
        (loop(), ["-w", "tick", "[1"], "not valid JSON"),
        (loop(), ["-w", "tick", "@nowhere.json"], "cannot read nowhere.json"),
        (loop(), ["-w", "tick", "-1e-3"], "negative weight"),
        (coin(), ["-o", "1"], "-o: the weights have shape ()"),
        (coin(), ["-n", "die", "0"], "no such factor"),
        (coin(), ["-n", "coin", "1"], "DIM is '1'"),
        (coin(), ["-n", "coin", "x"], "DIM is 'x'"),
        (coin(), ["--device", "abacus"], "'abacus' cannot be used"),
        (coin(), ["--semiring", "bool", "-G"], "no gradients"),
        (coin(weights=[-1, 1]), ["--semiring", "log"], "'coin' has a negative"),
        (without_factors(coin()), [], "'coin' is used in a rule, but has no weights"),
        (coin(weights=[1, math.nan]), [], "factor 'coin': the weight at [1] is NaN"),
        (coin(weights=[1, "2"]), [], "[1] must be a number"),
        (coin(weights=[[1], 2]), [], "ragged"),
        (coin(weights={"physical": [[1, 2], [3, 4]], "vaxes": [0]}), [], "axis 1 (length 2) is not in vaxes"),
        (coin(weights={"physical": [1, 2], "vaxes": [-1]}), [], "axis -1"),
        (coin()["grammar"], [], "grammar-only"),
        (b"", [], "is empty"),
        (b"\x1f\x8b\x08", [], "damaged gzip"),
        (b'{"a": "\xe9"}', [], 'at the end of b\'{"a": "\\xe9\''),
        (b'{"a": 1, "a": 2}', [], "occurs twice"),
        (b"[" * 10**5, [], "more than 200 deep"),
        (build(["S:ijk <-"], {}, {"D": 10**4}), [], "1,000,000,000,000 entries"),
    ],
)
def test_refusals(run, source, flags, words):
    status, out, err = run(source, *flags)
    assert (status, out) == (1, "")
    assert err.startswith("error: ") and err.count("\n") == 1 and words in err


def test_usage_errors_have_status_2(run):
    assert run(coin(), "-m", "guess")[0] == run(coin(), "--bogus")[0] == run(coin(), "-w", "coin")[0] == 2


def test_plans_past_the_memory_limit_are_refused(run, monkeypatch):
    monkeypatch.setenv("PATTERNED_MEMORY_GB", "1")
    k = pt.PhysicalAxis(10**4)
    identity = pt.PatternedTensor(torch.ones(()).expand(10**4), [k], [k, k])
    listed = build(["S <- X:ij X:ji e:ii", "X:ij <- e:ii e:jj"], {"e": identity}, {"D": 10**4})
    dense = build(["S <- X:ijk X:kij", "X:ijk <- v:i v:j v:k"], {"v": [1.0] * 2000}, {"D": 2000})
    for fgg in listed, dense:
        status, _, err = run(fgg)
        assert status == 1 and "GiB of memory, and the limit is 1 GiB" in err


def test_warnings_go_to_standard_error(run):
    assert run(loop())[:2] == (0, "0.0\n") and "no rules for 'tick'" in run(loop())[2]
    assert run(build(["S <- fail"], {})) == (0, "0.0\n", "")
    status, out, err = run(loop(), "-w", "tick", "1", "-m", "fixed-point", "-k", "2")
    assert (status, float(out)) == (0, pytest.approx(1.9)) and err.startswith("warning: 'S' still changed by 3.0e-01")
    assert "'S': 1 unknowns, linear (dense), 1 step, residual" in run(loop(), "-w", "tick", "1", "-v")[2]


def test_json_output_is_strict(run):
    def refuse(word):
        raise AssertionError(word)

    j = coin(weights={"physical": math.inf, "vaxes": [{"before": 1, "term": [], "after": 0}]})
    document = json.loads(run(j, "-G", "--json")[1], parse_constant=refuse)
    assert document == {"value": [0, math.inf], "gradients": {"coin": [None, 1]}, "components": []}


def test_tikz_needs_no_weights(run, tmp_path):
    assert run(without_factors(pt.fgg_to_json(loop())), "--tikz", tmp_path / "g.tex") == (0, "2 processed.\n", "")
    assert (tmp_path / "g.tex").read_text().count(r"\begin{tikzpicture}") == 2


def test_explain_does_not_solve(run):
    status, out, err = run(build(["S <- h", "S <- h S S"], {"h": 0.5}), "--explain")
    assert (status, err) == (0, "")  # solving would warn that this is critical
    assert "'S': 1 unknowns, nonlinear" in out and "memory: about" in out


def test_weights_from_a_file_and_a_grammar_from_standard_input(command, tmp_path, monkeypatch):
    (tmp_path / "w.json").write_text("[2, 5]", "utf-16")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(json.dumps(without_factors(coin())).encode())))
    )
    assert command("sum-product", "-", "-w", "coin", f"@{tmp_path / 'w.json'}") == (0, "[2.0, 5.0]\n", "")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: gzip.compress(text.encode("utf-16")),
    ],
)
def test_files_as_people_save_them(run, save):
    text = EXAMPLE.read_text()
    assert run(save(text), "-G") == run(text.encode(), "-G")


def test_perpl_escapes():
    assert parse_json(r'["B\233\&1", "\\233", "\955x", "\SOH\SO\&H\n", "\120143"]', "text") == [
        "Bé1", "\\233", "λx", "\x01\x0eH\n", "𝕏",
    ]  # fmt: skip


def test_weights_over_an_empty_domain(run):
    j = pt.fgg_to_json(build(["S:k <- e:ijk"], {"e": torch.zeros(0, 0, 2)}, {"ij": 0, "k": 2}))
    for weights in [], {"physical": [], "expand": [], "vaxes": [0]}:
        j["interpretation"]["factors"]["e"]["weights"] = weights
        assert run(j, "-G") == (0, "[0.0, 0.0]\ngrad[e]: []\n", "")


@given(st.lists(SIZES, max_size=4).flatmap(twins), st.sampled_from([1, 5, 2**16]))
def test_tensors_print_as_json_would(x, piece):
    def named(values, dim):
        if not isinstance(values, list):
            return values
        inner = [named(value, dim + 1) for value in values]
        return inner if keys[dim] is None else dict(zip(keys[dim], inner, strict=True))

    keys = [None if dim % 2 else [f"v{n}" for n in range(size)] for dim, size in enumerate(x.dense.shape)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thresholds, "PRINTED_AT_ONCE", piece)
        assert "".join(TensorText(x.patterned, keys)) == json.dumps(named(x.dense.tolist(), 0))


def test_a_closed_pipe_and_an_interrupt_end_quietly(tmp_path):
    (tmp_path / "g.json").write_text(json.dumps(pt.fgg_to_json(build(["S:ij <-"], {}, {"D": 1000}))))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen([*SCRIPT, tmp_path / "g.json"], **pipes) as closed,
        subprocess.Popen([*SCRIPT, tmp_path / "g.json"], **pipes, preexec_fn=allow_interrupts) as interrupted,
    ):
        assert closed.stdout.read(5) == interrupted.stdout.read(5) == b"[[1.0"
        closed.stdout.close()
        interrupted.send_signal(signal.SIGINT)
        assert (closed.stderr.read(), closed.wait()) == (b"", 141)
        assert (interrupted.communicate()[1], interrupted.returncode) == (b"", 130)


def allow_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit "ignore"


ODD_VALUES = [None, True, -1, 0, 1, 2, 7, 0.5, 10**12, 10**400, math.inf, math.nan, "", "S", "x", [], [[]], [0, 0],
              [1, 0], {}, {"physical": 1, "expand": [2]}, {"table": [1, 0], "axes": [0], "size": 3}]  # fmt: skip


def mutate(document, rng):
    slots, pending = [], [document]
    for container in pending:
        for key in container if isinstance(container, dict) else range(len(container)):
            slots.append((container, key))
            pending += [container[key]] * isinstance(container[key], dict | list)
    (container, key), (other, other_key) = rng.choices(slots, k=2)
    if (choice := rng.random()) < 0.2:
        del container[key]
    else:
        container[key] = copy.deepcopy(other[other_key] if choice < 0.45 else rng.choice(ODD_VALUES))


@pytest.mark.parametrize("name", ["algebraic-axes", "default", "expand", "constant", "slow-loop", "empty-domain"])
def test_mutated_files_give_a_result_or_our_own_error(name):
    text, rng, solved = (ROOT / "tests" / "data" / "hard" / f"{name}.json").read_text(), random.Random(name), 0
    for _ in range(600):
        document = json.loads(text)
        for _ in range(rng.randint(1, 2)):
            mutate(document, rng)
        mutated = json.dumps(document)
        if rng.random() < 0.15:
            at = rng.randrange(len(mutated))
            mutated = mutated[:at] + rng.choice('\\"{}[],:-e9\0') + mutated[at + rng.randint(0, 3) :]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pt.CriticalWarning)
                fgg = pt.json_to_fgg(parse_json(mutated, "text"))
                for label in set(fgg.terminals()) if name == "constant" else ():
                    if label.name not in fgg.factors and math.prod(fgg.shape(label)) < 100:
                        fgg.new_finite_factor(label.name, np.ones(fgg.shape(label)))
                pt.sum_product(fgg)
            solved += 1
        except pt.PatternedError as error:
            assert "\n" not in str(error)
    assert 0 < solved < 600


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_expected_counts_of_a_total_beyond_float64(run, scale):
    j = pt.fgg_to_json(pt.parse_fgg("Z += w[i] * w[j] * tail", w=[1.0, 1.0], tail=scale))
    del j["interpretation"]["factors"]["w"]
    status, out, _ = run(j, "-w", "w", f"[{scale}, {3 * scale}]", "-e")
    assert status == 0 and out.splitlines()[1] == "E[#w]: [0.5, 1.5]"


def test_a_file_of_logarithms_is_not_taken_for_plain_weights(run):
    status, _, error = run(pt.GrammarModule("Z += v[i]", semiring=pt.LogSemiring()).fgg(v=[0.0, 1.0]))
    assert status == 1 and "weights are in LogSemiring" in error
