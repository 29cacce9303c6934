"""Matrix products that BLAS cannot do, compiled and cached on disk."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .threads import in_threads

Array = NDArray[Any]

# A tile of results stays in vector registers while k runs: _ROWS rows of _VECTORS vectors.
_WIDE = bool(binding.get_host_cpu_features().get("avx512f", False))
_VECTOR_BYTES = 64 if _WIDE else 32
_ROWS, _VECTORS = (6 if _WIDE else 3), 2


def max_plus(a: Array, b: Array) -> Array:
    """max over k of a[:, m, k] + b[:, k, n]. Terms that are NaN are passed over."""
    return _run(a, b, False)[0]


def arg_max_plus(a: Array, b: Array) -> tuple[Array, Array]:
    """`max_plus`, and the first k at which each maximum is reached."""
    # The kernel counts k in floating point, to keep it in the same registers.
    counting = a.dtype if a.shape[2] <= 2**24 else np.float64
    best, where = _run(a.astype(counting, copy=False), b.astype(counting, copy=False), True)
    return best.astype(a.dtype, copy=False), where.astype(np.int64)


def _run(a: Array, b: Array, argument: bool) -> list[Array]:
    width = _VECTORS * _VECTOR_BYTES // a.itemsize
    if b.shape[2] < min(width, a.shape[1]):
        return [result.mT for result in _run(b.mT, a.mT, argument)]
    results = [np.empty((a.shape[0], a.shape[1], b.shape[2]), a.dtype) for _ in range(1 + argument)]
    work = partial(_panels, np.ascontiguousarray(a), np.ascontiguousarray(b), results[0], results[-1], argument, width)
    in_threads(work, count=len(a) * -(-b.shape[2] // width), terms=a.size * b.shape[2])
    return results


def sum_of_exponentials(weights: Array, a: Array, b: Array, shift: Array) -> Array:
    """Σ over k of weights[:, m, k] · exp(a[:, m, k] + b[:, k, n] + shift[:, m, n]), for exponents below 80."""
    result = np.zeros(shift.shape, shift.dtype)
    real, degree = (np.float32, 6) if a.dtype == np.float32 else (np.float64, 12)
    series = tuple(real(math.log(2) ** n / math.factorial(n)) for n in range(degree, -1, -1))
    constants: Any = series, real(1 / math.log(2)), real(np.finfo(real).minexp + 1), real(0)
    a, b, weights, shift = map(np.ascontiguousarray, (a, b, weights, shift))
    work = partial(_exponential_rows, a, b, weights, shift, result, *constants)
    in_threads(work, count=a.shape[0] * a.shape[1], terms=a.size * b.shape[2])
    return result


def _tile_kernel(argument: bool) -> Callable[..., None]:
    """tile[r, :] = max over k of rows[r, k] + panel[k, :], with the argmax below it, as LLVM vector code.

    Plain loops give no way to say that the tile must stay in registers.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows, panel, tile = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        scalar = context.get_data_type(signature.args[0].dtype)
        itemsize = context.get_abi_sizeof(scalar)
        lanes = _VECTOR_BYTES // itemsize
        vector = ir.VectorType(scalar, lanes)
        depth = cgutils.unpack_tuple(builder, rows.shape)[1]

        def vector_at(array: Any, number: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [number])

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)([0] * lanes))

        def registers(start: float) -> list[Any]:
            return [cgutils.alloca_once_value(builder, vector([start] * lanes)) for _ in range(_ROWS * _VECTORS)]

        best, where = registers(-np.inf), registers(0.0)
        with cgutils.for_range(builder, depth) as loop:
            k = loop.index
            first = builder.mul(k, k.type(_VECTORS))
            across = [
                builder.load(vector_at(panel, builder.add(first, k.type(v))), align=itemsize) for v in range(_VECTORS)
            ]
            here = spread(builder.sitofp(k, scalar))
            for r in range(_ROWS):
                entry = spread(builder.load(builder.gep(rows.data, [builder.add(builder.mul(depth, k.type(r)), k)])))
                for slot, other in enumerate(across, r * _VECTORS):
                    term, old = builder.fadd(entry, other), builder.load(best[slot])
                    better = builder.fcmp_ordered(">", term, old)
                    builder.store(builder.select(better, term, old), best[slot])
                    if argument:
                        builder.store(builder.select(better, here, builder.load(where[slot])), where[slot])
        for slot, register in enumerate(best + where if argument else best):
            builder.store(builder.load(register), vector_at(tile, depth.type(slot)), align=itemsize)
        return context.get_dummy_value()

    @intrinsic
    def kernel(typing_context: Any, rows: Any, panel: Any, tile: Any) -> Any:
        return numba.void(rows, panel, tile), generate

    return kernel


_max_tile, _arg_max_tile = _tile_kernel(False), _tile_kernel(True)


def _cached_if_possible(function: Any) -> Any:
    with suppress(RuntimeError):  # Numba has found no folder that it can write
        function.enable_caching()
    return function


@_cached_if_possible
@numba.njit(nogil=True)
def _panels(a: Array, b: Array, out: Array, where: Array, argument: bool, width: int, first: int, last: int) -> None:
    """Fill a range of panels, a panel being `width` columns of one matrix of the batch."""
    _, height, depth = a.shape
    per_matrix = -(-b.shape[2] // width)
    panel = np.zeros((depth, width), a.dtype)
    last_rows = np.zeros((_ROWS, depth), a.dtype)
    tile = np.empty((2 * _ROWS, width), a.dtype)
    for number in range(first, last):
        batch, start = number // per_matrix, number % per_matrix * width
        columns = min(width, b.shape[2] - start)
        for k in range(depth):
            _copy(b[batch, k, start:], panel[k], columns)
        for top in range(0, height, _ROWS):
            count = min(_ROWS, height - top)
            rows = a[batch, top : top + _ROWS]
            if count < _ROWS:
                for r in range(count):
                    _copy(rows[r], last_rows[r], depth)
                rows = last_rows
            if argument:
                _arg_max_tile(rows, panel, tile)
            else:
                _max_tile(rows, panel, tile)
            for r in range(count):
                _copy(tile[r], out[batch, top + r, start:], columns)
                if argument:
                    _copy(tile[_ROWS + r], where[batch, top + r, start:], columns)


@numba.njit(inline="always")
def _copy(source: Array, target: Array, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


def _power_of_two_code(typing_context: Any, exponent: Any) -> Any:
    """2 to a whole power, made from its bits: a call to the C library would stop the loop vectorising."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, info = ir.IntType(exponent.bitwidth), np.finfo(str(exponent))
        biased = builder.add(builder.fptosi(values[0], bits), bits(info.maxexp - 1))
        return builder.bitcast(builder.shl(biased, bits(info.nmant)), values[0].type)

    return exponent(exponent), generate


_power_of_two: Any = intrinsic(_power_of_two_code)


@_cached_if_possible
@numba.njit(nogil=True, fastmath={"contract"})
def _exponential_rows(
    a: Array,
    b: Array,
    weights: Array,
    shift: Array,
    out: Array,
    series: tuple[float, ...],
    log2e: float,
    least: float,
    zero: float,
    first: int,
    last: int,
) -> None:
    for number in range(first, last):
        batch, m = divmod(number, a.shape[1])
        shifts, sums = shift[batch, m], out[batch, m]
        for k in range(a.shape[2]):
            weight, entry, across = weights[batch, m, k], a[batch, m, k], b[batch, k]
            for n in range(len(sums)):
                exponent = (entry + across[n] + shifts[n]) * log2e
                clamped = exponent if exponent > least else least
                whole = np.rint(clamped)
                fraction, value = clamped - whole, zero
                for coefficient in series:
                    value = value * fraction + coefficient
                sums[n] += weight * (value * _power_of_two(whole) if clamped > least else zero)
