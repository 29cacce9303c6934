"""The interpreter, machine code and NumPy agree on what the IR means, and the checker finds what is not IR."""

import math
from array import array

import numpy as np
import pytest
from hosts import without_avx512

from patterned import ir
from patterned.ir import FLOAT32, FLOAT64, INT, Code, Module, Op
from patterned.ir.exponentials import exponential, logarithm, quick_exp
from patterned.targets.machine import Library


@pytest.fixture(params=["interpreted", "compiled", "without AVX-512"])
def run(request, monkeypatch):
    """Calls the function `f` of a module with some arrays, by their keys."""
    if request.param == "without AVX-512":
        without_avx512(monkeypatch)

    def call(module, arrays):
        ir.check(module)
        addresses = {key: x.ctypes.data for key, x in arrays.items()}
        if request.param != "interpreted":
            return Library(module).call("f", addresses)
        table = array("q", map(addresses.__getitem__, module.keys))
        return ir.interpret(module, "f", table.buffer_info()[0], [(x.ctypes.data, x.nbytes) for x in arrays.values()])

    return call


def mapping(function, scalar, lanes):
    """A module that sets y to a function of x, on 32 elements."""
    code = Code(Module(), "f")
    with code.count(0, 31, lanes) as start:
        code.buffer("y", scalar).store(start, function(code.buffer("x", scalar).load(start, lanes)).to(scalar))
    return code.module


def exp(x, unit=1):
    mantissa, exponent = exponential(x, unit)
    return mantissa.apply("scale", exponent * unit)


def log(x):
    return logarithm(x.apply("mantissa"), x.apply("exponent"))


@pytest.mark.parametrize(("scalar", "lanes"), [(FLOAT32, 1), (FLOAT32, 8), (FLOAT32, 16), (FLOAT64, 4), (FLOAT64, 8)])
def test_exp_and_log_are_right_to_the_last_places(run, scalar, lanes):
    x, y, place = np.linspace(-70, 70, 32, dtype=scalar), np.empty(32, scalar), np.finfo(scalar).eps
    for function, places in (exp, 2), (lambda x: exp(x, 2), 4), (quick_exp, 100):
        run(mapping(function, scalar, lanes), {"x": x, "y": y})
        np.testing.assert_allclose(y, np.exp(x.astype(np.longdouble)), rtol=places * place)
    run(mapping(log, scalar, lanes), {"x": (x := y.copy()), "y": y})
    np.testing.assert_allclose(y, np.log(x.astype(np.longdouble)), rtol=2 * place)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.reversed(), lambda x: x[:, ::-1]),
        (lambda x: x.folded(ir.Value.at_least).widened(8), lambda x: x.max(1, keepdims=True).repeat(8, 1)),
        (lambda x: x.picked(x.to(INT)), lambda x: np.take_along_axis(x, x.astype(int) % 8, 1)),
        (lambda x: x.where((x > 30).any(), 0), lambda x: x * (x > 30).any(1, keepdims=True)),
        (lambda x: x.apply("times", math.inf), lambda x: np.where(x == 0, 0, math.inf)),
        (lambda x: x.apply("exponent"), lambda x: np.where(x == 0, -math.inf, np.frexp(x)[1] - 1)),
    ],
)
@pytest.mark.parametrize("scalar", [FLOAT32, FLOAT64])
def test_operations_across_lanes_and_on_zero(run, scalar, function, expected):
    x, y = np.random.default_rng(0).permutation(32).astype(scalar), np.empty(32, scalar)
    run(mapping(function, scalar, 8), {"x": x, "y": y})
    np.testing.assert_array_equal(y.reshape(4, 8), expected(x.reshape(4, 8)))


def test_masked_lanes_touch_nothing_and_colliding_ones_all_add(run):
    code = Code(Module(), "f")
    places = code.buffer("places", INT).load(0, 8, mask := code.ramp(8) < code.buffer("places", INT).load(0))
    code.buffer("y", FLOAT64).add(places, code.buffer("x", FLOAT64).load(places, 8, mask), mask)
    run(code.module, {"places": np.array([5, 1, 1, 0, 1]), "x": np.arange(1.0, 7), "y": (y := np.zeros(6))})
    assert y.tolist() == [1, 6, 0, 0, 0, 6]


def test_tangents_pass_through_memory_locals_and_branches(run):
    def function(x):
        total = x.code.local(x * x)
        with x.code.when(x > 0):
            total.set(log(total.get()) / exp(x))
        return total.get()

    x, tangent = np.linspace(-2, 2, 32), np.empty(32)
    arrays = {"x": x, "y": np.empty(32), ir.tangent_key("x"): np.full(32, 3.0), ir.tangent_key("y"): tangent}
    run(ir.with_tangents(mapping(function, FLOAT64, 1)), arrays)
    np.testing.assert_allclose(tangent, 3 * np.where(x > 0, (2 / x - np.log(x * x)) * np.exp(-x), 2 * x), rtol=1e-13)


def test_the_interpreter_finds_a_stray_address():
    x = np.zeros(31)
    table = array("q", [x.ctypes.data] * 2)
    with pytest.raises(IndexError, match="outside the memory"):
        ir.interpret(mapping(lambda x: x, FLOAT64, 8), "f", table.buffer_info()[0], [(x.ctypes.data, x.nbytes)])


def used_outside_its_branch(code, x):
    with code.when(x > 0):
        inside = x + 1
    code.answer("y", inside)


def leaves_a_block_that_has_ended(code, x):
    with code.block() as block:
        pass
    code.leave(block)


def mixes_types(code, x):
    code.function.body.append(Op("add", x, (x, x.to(FLOAT64))))


@pytest.mark.parametrize("fault", [used_outside_its_branch, leaves_a_block_that_has_ended, mixes_types])
def test_the_checker_finds_planted_faults(fault):
    x = (code := Code(Module(), "f")).argument("x")
    ir.check(code.module)
    fault(code, x)
    with pytest.raises(AssertionError):
        ir.check(code.module)


def test_known_integers_are_folded_and_nothing_is_computed_twice():
    code = Code(Module(), "f")
    x = code.argument("x") * (code.constant(3) - 2) + 0
    with code.when(x * 2 > x * 2):
        code.answer("x", -x)
    assert ir.show(code.module).splitlines() == [
        "f(%0: address):",
        "  %1: int64 = argument[x]",
        "  %2: int64 = mul %1 2",
        "  %3: bool = gt %2 %2",
        "  if %3:",
        "    %4: int64 = neg %1",
        "    store %0 0 True %4",
    ]
