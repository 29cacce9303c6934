"""Modules in whole graphs, under `torch.compile` and `torch.export`."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from grammar_subjects import CHAIN, LOG, OwnReal
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from torch_tools import IN_FLOAT32, TOOLS

import patterned as pt
from patterned.query import description, operator
from patterned.query.call import ForwardPass

PREFIXES = """
shape Z[B,T+1], x[B,T]
Z[b,0] += start
Z[b,t+1] += Z[b,t] * x[b,t]
"""
SEMIRINGS = [pt.RealSemiring(), LOG, pt.ViterbiSemiring(), pt.MinPlusSemiring(), pt.BoolSemiring()]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def solves(monkeypatch):
    """A weak reference to the result of each call that the operators make."""
    made, total = [], description.Description.total

    def watched(*arguments):
        made.append(weakref.ref(z := total(*arguments)))
        return z

    monkeypatch.setattr(description.Description, "total", watched)
    return made


def rand(*shape, dtype=torch.float64):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64).to(dtype)


def whole(f, backend="aot_eager", **options):
    return torch.compile(f, backend=backend, fullgraph=True, **options)


class Tagger(torch.nn.Module):
    def __init__(self, semiring=LOG, **options):
        super().__init__()
        self.chain = pt.GrammarModule(CHAIN, {"move": rand(4, 4)}, semiring=semiring, **options)

    def forward(self, score, length):
        return self.chain(score=score * 2, length=length).to_dense() * 3


def batch(count=2, steps=5):
    return rand(count, steps, 4).requires_grad_(), steps - torch.arange(count) % 2


def results(f, *inputs):
    """The value, and the gradients by the inputs and parameters."""
    y = f(*inputs)
    leaves = [x for x in (*inputs, *getattr(f, "parameters", list)()) if getattr(x, "requires_grad", False)]
    return (y, *torch.autograd.grad(y, leaves, rand(*y.shape, dtype=y.dtype))) if y.requires_grad else (y,)


def assert_same(graph, model, *inputs):
    assert_close(results(graph, *inputs), results(model, *inputs), rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("semiring", "backend", "dense"), [(LOG, "eager", True), *((x, "aot_eager", False) for x in SEMIRINGS)], ids=str
)
def test_a_model_is_one_graph(semiring, backend, dense):
    model = Tagger(semiring, dense=dense)
    assert_same(whole(model, backend), model, *batch())


def test_inductor_takes_two_calls_and_lengths_that_vary():
    class Model(Tagger):
        def forward(self, score, length):
            total = super().forward(score, length)
            return (score * total[:, None, None]).sin().transpose(1, 2) + super().forward(score.cos(), length)[0]

    model = Model(way="loops")
    compiled = whole(model, "inductor", dynamic=True)
    for steps in 5, 7:
        assert_same(compiled, model, *batch(3, steps))


@pytest.mark.parametrize(("dynamic", "graphs"), [(True, 1), (None, 2)])
def test_lengths_may_vary_and_a_result_may_leave_the_graph(dynamic, graphs):
    module, counter = pt.GrammarModule(PREFIXES, {"start": rand()}), CompileCounterWithBackend("aot_eager")
    compiled = whole(module, counter, dynamic=dynamic)
    for shape in (2, 3), (4, 5), (7, 2), (3, 3):
        x = rand(*shape).requires_grad_()
        found, expected = compiled(x=x), pt.PatternedTensor(module(x=x).to_dense())
        assert type(found) is pt.PatternedTensor and (found.pattern, found.default) == (expected.pattern, 0)
        assert {type(n) for n in found.pattern.shape} == {int}
        assert_close(*(torch.autograd.grad(z.sum().to_dense(), x) for z in (found, expected)))
    assert counter.frame_count == graphs
    found = compiled(x=rand(1, 3))
    assert (
        found.physical.shape == (4,)
        and pickle.loads(pickle.dumps(found)).pattern == pt.PatternedTensor(rand(1, 4)).pattern
    )


def test_sizes_tables_frozen_weights_and_another_result():
    first = pt.GrammarModule(
        "shape Z[n-1]\nZ[i] += w[order[i]] * x[i+1]", {"w": rand(3), "order": [2, 0, 1]}, frozen=("w",)
    )
    second = pt.GrammarModule("shape Z[m,k]\nZ[i,j] += y[i+j] * p", {"p": rand()}, sizes={"k": 2}, tol=1e-9)

    def f(x):
        return second(y=first(x=x, n=4), m=x.shape[0] - 1, p=x[0]).to_dense()

    compiled = whole(f, dynamic=True)
    for n in 4, 6:
        assert_same(compiled, f, rand(n).requires_grad_())


def test_modules_and_their_settings_are_told_apart():
    def f(module, x):
        return module(x=x)

    compiled, x = whole(f, "eager"), rand(3)
    modules = [pt.GrammarModule(text, dense=True) for text in ("Z += x[i]", "Z += x[i] * x[i]")]
    for module in modules:
        assert compiled(module, x) == module(x=x)
    module.semiring = LOG
    assert compiled(module, x) == module(x=x)


@pytest.mark.parametrize(
    ("semiring", "dtype", "autocast"),
    [
        (pt.RealSemiring(), torch.int32, False),
        (pt.RealSemiring(), torch.bool, False),
        (pt.RealSemiring(torch.float64), torch.float32, False),
        (LOG, torch.int64, False),
        (LOG, torch.bool, False),
        (LOG, torch.bfloat16, False),
        (LOG, torch.bfloat16, True),
    ],
)
def test_the_result_has_the_dtype_of_an_uncompiled_one(semiring, dtype, autocast):
    module = pt.GrammarModule("Z[b] += 2 * x[b,t] * x[b,t+1]", semiring=semiring, dense=True)

    def f(x):
        with torch.autocast("cpu", enabled=autocast):
            return module(x=x)

    assert_same(whole(f), f, (5 * rand(2, 3)).to(dtype).requires_grad_(dtype.is_floating_point))


def test_an_fgg_and_weights_with_a_pattern_are_compiled_but_not_exported():
    text, band = "X[i] += x[i] + step[i,j] * X[j]", pt.PatternedTensor.triangular(rand(3, 3) / 4)
    fgg = pt.parse_fgg(text, step=band, x=rand(3))
    for module in pt.GrammarModule(text, {"step": band}), pt.GrammarModule(fgg, frozen=("x",)):
        model = Calling(copy.deepcopy(module))
        assert_same(whole(model), model, rand(3).requires_grad_())
        for strict, error in (False, pt.PatternedError), (True, torch._dynamo.exc.Unsupported):
            with pytest.raises(error, match="only a module that is made from text"):
                torch.export.export(model, (rand(3),), strict=strict)


class Calling(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x=x).to_dense()


@pytest.mark.parametrize(
    ("module", "x", "cause"),
    [
        (pt.GrammarModule("Z += x[i]", semiring=OwnReal()), rand(2), "OwnReal is not one of the built-in"),
        (pt.GrammarModule("Z += x[i]"), [1.0, 2.0], "x is neither a dense tensor nor a size"),
        (pt.GrammarModule("Z += x[i,j]"), pt.PatternedTensor.eye(2), "x is neither a dense tensor|_storage"),  # in 2.6
        (pt.GrammarModule("Z += x"), 3, "is given as an int, but is no size"),
        (pt.GrammarModule("Z += x", progress=print), rand(), "its progress is neither"),
        (pt.GrammarModule("Z += x + x * Z"), torch.tensor(2), "a recursion of integer weights"),
        (pt.GrammarModule("shape x[n], Z[n//2]\nZ[i//2] += x[i]"), rand(5), "n//2 is no sum"),
        (pt.GrammarModule("Z += v[i//x]", {"v": rand(3)}), 2, "x multiplies or divides an index"),
        (pt.GrammarModule("Z[i,i,i,i] += x[i]"), rand(1000), "would lose its pattern"),
    ],
)
def test_what_the_operator_cannot_do_ends_the_graph(module, x, cause):
    def f():
        return module(x=x)

    with pytest.raises(torch._dynamo.exc.Unsupported, match=cause):
        whole(f, "eager")()
    torch.compiler.reset()
    found, expected = torch.compile(f, backend="eager")(), f()
    assert found.pattern == expected.pattern and found.physical.equal(expected.physical)


@pytest.mark.parametrize(
    ("score", "length"),
    [(rand(2, 5, 3), torch.tensor([5, 4])), (rand(2, 5, 4), rand(2)), (rand(2, 5), torch.tensor([5, 4]))],
)
def test_bad_input_keeps_its_message(score, length):
    with pytest.raises(pt.PatternedError) as expected:
        (model := Tagger())(score, length)
    with pytest.raises(type(expected.value)) as found:
        torch.compile(model, backend="aot_eager", dynamic=True)(score, length)
    assert str(found.value).startswith(str(expected.value))
    torch.compiler.reset()
    with pytest.raises((pt.PatternedError, torch._dynamo.exc.Unsupported)) as found:
        whole(model)(score, length)
    assert str(expected.value).splitlines()[0] in str(found.value)


def test_an_infinite_count_is_what_it_is_uncompiled():
    module = pt.GrammarModule("Z[i] += x[i] + x[i] * Z[i] + Z[i-1]", dense=True)
    assert torch.compile(module, backend="eager")(x=torch.tensor([2, 2])).tolist() == [torch.inf] * 2


def test_the_backward_pass_solves_again_only_if_its_ticket_is_gone(solves):
    model, inputs = Tagger(way="cells"), batch()
    compiled, expected = whole(model), results(model, *inputs)[1]

    def check(y, count, **options):
        assert_close(torch.autograd.grad(y, inputs[0], rand(2), **options)[0], expected)
        assert len(solves) == count

    check(y := compiled(*inputs), 1, retain_graph=True)
    check(y, 2)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):  # as offloading does
        y = compiled(*inputs)
    assert solves[-1]() is None
    check(y, 4)
    y = checkpoint(compiled, *inputs, use_reentrant=False)
    assert solves[-1]() is None
    check(y, 6)


def test_charts_are_freed_with_the_graph(solves):
    def charts():
        return sum(type(x) is ForwardPass for x in gc.get_objects())

    compiled = whole(Tagger(way="cells"))
    compiled(*batch()).sum().backward()
    gc.collect()
    before = charts()
    kept = compiled(*batch())
    assert solves[-1]() is not None and charts() == before + 1
    kept.sum().backward()
    assert solves[-1]() is None
    kept = compiled(*batch())
    del kept
    assert solves[-1]() is None and charts() == before


def export(model, strict, *inputs):
    lengths = {0: (count := Dim("count")), 1: Dim("steps")}, {0: count}
    return torch.export.export(model, inputs, dynamic_shapes=lengths[: len(inputs)], strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_takes_other_lengths(strict):
    program = export(model := Tagger(), strict, *batch())
    assert_same(program.module(), model, *batch(3, 7))
    assert_same(program.run_decompositions().module(), model, *batch(3, 7))
    model = Calling(pt.GrammarModule(PREFIXES, {"start": rand()}))
    assert_same(export(model, strict, rand(2, 3)).module(), model, rand(4, 6))


@pytest.mark.parametrize(("strict", "rows"), [(False, 1), (True, 1), (True, 2)])
def test_an_exported_module_gives_a_patterned_tensor(strict, rows):
    if strict and rows == 1 and torch.__version__ < "2.7":
        pytest.skip("its strict export cannot return a view that a pytree's flattening makes")
    module, x = pt.GrammarModule(PREFIXES, {"start": rand()}, semiring=LOG), rand(rows, 3)
    z = torch.export.export(module, (), {"x": x}, strict=strict).module()(x=x)
    assert type(z) is pt.PatternedTensor and z.default == LOG.zero and z.to_dense().equal(module(x=x).to_dense())


def test_a_saved_program_runs_in_another_process_with_its_typed_digits(tmp_path):
    model = Calling(pt.GrammarModule("X += x + p * X  # ')\"; \\", {"p": 0.999999}))
    torch.export.save(torch.export.export(model, (torch.tensor(1.0),), strict=False), tmp_path / "saved.pt2")
    code = """
import sys, torch, patterned
z = torch.export.load(sys.argv[1]).module()(x := torch.tensor(2.0, requires_grad=True))
z.backward()
print(z.item(), x.grad.item())
"""
    command = [sys.executable, "-c", code, tmp_path / "saved.pt2"]
    done = subprocess.run(command, cwd=Path(pt.__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split() == ["2000000.0", "1000000.0"], done.stderr
    assert whole(model)(torch.tensor(2.0)) == 2e6


@pytest.fixture(scope="module")
def exported():
    model = Calling(pt.GrammarModule("X[i] += x[i] + w[i,j] * X[j] * x[j]", {"w": rand(3, 3) / 4}, frozen=("w",)))
    return model, torch.export.export(model, (rand(3),), strict=False)


@pytest.mark.parametrize("tool", [name for name in TOOLS if name not in IN_FLOAT32])
def test_an_exported_module_has_every_derivative(exported, tool):
    model, program = exported
    assert_close(TOOLS[tool](program.module(), rand(3)), TOOLS[tool](model, rand(3)), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("tool", ["forward_ad", "func.grad", "vmap"])
def test_a_transform_inside_or_around_a_compiled_function_is_right(exported, tool):
    model, x = exported[0], rand(3)
    expected, compiled = TOOLS[tool](model, x), torch.compile(model, backend="eager")
    compiled(x)
    assert_close(TOOLS[tool](compiled, x), expected)
    assert_close(torch.compile(lambda x: TOOLS[tool](model, x), backend="aot_eager")(x), expected)


def test_a_second_derivative_is_right_or_an_error(exported):
    model, x = exported[0], rand(3)
    assert_close(TOOLS["hvp"](whole(model, "eager"), x), TOOLS["hvp"](model, x))
    for f in model, lambda x: model(x * 2):
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match="double backward|donated buffers"):
            TOOLS["hvp"](whole(f), x)


def test_a_compiled_backward_pass_takes_vectorized_seeds(exported):
    model, x, jacobian = exported[0], rand(3), TOOLS["vectorized jacobian"]
    assert_close(jacobian(whole(model), x), jacobian(model, x))


def test_gradients_are_right_under_a_dispatch_mode(exported):
    model, program = exported
    with FlopCounterMode(display=False):
        program.module()((x := rand(3).requires_grad_()) * 1).sum().backward()
    assert_close(x.grad, torch.autograd.grad(model(x).sum(), x)[0])


def test_a_graph_refuses_a_result_of_another_dtype():
    program = torch.export.export(Calling(pt.GrammarModule("Z += x[i]")), (rand(3).float(),), strict=False)
    with pytest.raises(pt.PatternedError, match="its graph was made for torch.float32"):
        program.module()(rand(3))


def test_a_saved_description_is_still_read():
    saved = """{"structure": {"text": "shape Z[n]\\nZ[i] += w[i-1] * x", "held": {"w": [2]}},
        "semiring": ["LogSemiring", null, "cpu"], "sizes": {}, "options": {}, "is_autocast": false,
        "held": ["w"], "given": ["x"], "typed": [], "numbers": ["n"],
        "shape": [[0, [[-1, 1]]]], "dtype": "torch.float32", "weights": [0, 1]}"""
    z = torch.ops.patterned.sum_product(saved, [torch.tensor([1.0, 2]), torch.tensor(3.0)], [3])
    assert z.tolist() == [-torch.inf, 4, 5]


def test_a_graph_may_reuse_the_memory_of_an_input_that_it_computes_again():
    model, operators = Calling(pt.GrammarModule("Z += x[i] * x[i]", way="dense")), torch.ops.patterned
    program = torch.export.export(model, (rand(3),), strict=False)
    (saved,) = [node.args[0] for node in program.graph.nodes if node.target is operator.SUM_PRODUCT]
    _, ticket = operators.sum_product_forward(saved, [reused := rand(3)], [], [True])
    reused.zero_()
    assert_close(operators.sum_product_backward(saved, [rand(3)], [], [True], ticket, rand()), [2 * rand(3) * rand()])


def test_the_operator_passes_torchs_checks(exported):
    model, program = exported
    (node,) = [node for node in program.graph.nodes if node.target is operator.SUM_PRODUCT]
    tensors = [model.module.w_w.T.clone().requires_grad_(), rand(6)[::2].requires_grad_()]
    assert set(torch.library.opcheck(operator.SUM_PRODUCT, (node.args[0], tensors, [])).values()) == {"SUCCESS"}


def test_the_description_in_a_saved_program_is_still_read():
    saved = """{"structure": {"text": "shape X[n+1], x[n]\\nZ += X[n]\\nX[0] += one\\nX[i+1] += X[i] * x[i] * w",
    "held": {"w": []}}, "semiring": ["RealSemiring", null, "cpu"], "sizes": {}, "options": {}, "is_autocast": false,
    "held": ["w"], "given": ["x"], "typed": [], "numbers": [], "shape": [], "dtype": "torch.float32",
    "weights": [0, 1]}"""
    assert torch.ops.patterned.sum_product(saved, [torch.tensor(2.0), torch.tensor([1.0, 3, 5])], []) == 120
