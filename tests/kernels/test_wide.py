"""Wide numbers round as float64 does, at any size, in both tiers."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from patterned.kernels import wide_arrays
from patterned.kernels.tiers import Kernel
from patterned.kernels.wide_views import WIDE
from patterned.targets.exceptions import watched

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -2.5, 5e-324, 1e-300, -1e300, 2.0**256, 2.0**-256]


@Kernel
def arithmetic(a, b, results, signs):
    for k in range(len(a)):
        results[5 * k], results[5 * k + 1], results[5 * k + 2] = a[k] + b[k], a[k] - b[k], a[k] * b[k]
        results[5 * k + 3], results[5 * k + 4] = a[k] / b[k] if b[k] else 0, max(abs(a[k]), -b[k])
        signs[k] = (a[k] < b[k]) + 2 * (a[k] == b[k]) + 4 * (a[k] >= b[k]) + 8 * (a[k] != b[k])


def run(a, b, dtype):
    results, signs = np.empty(5 * len(a), dtype), np.empty(len(a), np.int32)
    arithmetic(1, a, b, results, signs)
    return results, signs


def exact(x):
    return [mpmath.ldexp(mantissa, 512 * int(exponent)) if mantissa else 0 for mantissa, exponent in x.tolist()]


def test_they_round_as_floats_with_an_exponent_of_any_size(tier):
    rng = np.random.default_rng(0)
    logs = rng.uniform(-12_000, 12_000, 300)
    a, b = (
        wide_arrays.product(wide_arrays.from_logs(own), rng.choice([-1.0, 1.0], 300))
        for own in (logs, logs + rng.choice([1, 40, 400, 4000], 300) * rng.normal(size=300))
    )
    results, signs = run(a, b, WIDE)
    with mpmath.workprec(53):
        pairs = list(zip(exact(a), exact(b), strict=True))
        assert exact(results) == [z for x, y in pairs for z in (x + y, x - y, x * y, x / y, max(abs(x), -y))]
    assert signs.tolist() == [9 if x < y else 12 for x, y in pairs]


def test_zero_infinity_and_nan_are_those_of_floats(tier):
    a, b = (x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL))
    (plain, plain_signs), (found, signs) = run(a, b, float), run(wide_arrays.widened(a), b, WIDE)
    np.testing.assert_array_equal(wide_arrays.narrowed(found), plain)
    np.testing.assert_array_equal(signs, plain_signs)


def test_logarithms_of_any_size_go_there_and_back(tier):
    logs = np.array([0, -1e-3, 177.4, -177.5, 709.9, -11_513.1, 25_000.7, -1e9, -1e30, 1e300, -math.inf, math.inf])
    x = wide_arrays.from_logs(logs)
    np.testing.assert_allclose(wide_arrays.to_logs(x), logs, rtol=4e-16, atol=2e-16)
    with mpmath.workdps(40):
        assert max(abs(y / mpmath.exp(log) - 1) for log, y in zip(logs[:7], exact(x[:7]), strict=True)) < 4e-16


@pytest.mark.parametrize("n", [1, 7, 2**512, 3**2000])
def test_integers_of_any_size(n):
    mantissa, exponent = wide_arrays.from_integer(n).item()
    assert abs(Fraction(mantissa) * 2 ** (512 * int(exponent)) / n - 1) < 2**-53


@pytest.mark.parametrize(
    ("a", "b", "leaves"),
    [(0.1, 0.3, False), (1e-200, 1e-200, True), (1e200, 1e200, True), (math.inf, 0.0, False), (0.0, 1e-300, False)],
)
def test_the_processor_tells_when_a_float_leaves_its_range(a, b, leaves, tier):
    arguments = np.array([a]), np.array([b]), np.empty(5), np.empty(1, np.int32)
    assert watched(arithmetic, 1, *arguments)[1] == leaves
