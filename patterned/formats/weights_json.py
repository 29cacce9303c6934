"""Dense and patterned weights in JSON."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import FormatError, LimitError
from ..limits import MAX_NESTING
from ..pattern import Axis, IndexAxis, Pattern, PhysicalAxis, ProductAxis, SumAxis, as_lists
from ..tensor import Blank, PatternedTensor
from ..tensor.core import as_number
from ..tensor.typed import typed, with_digits
from .fields import field, show

_MOST_AXES = 64


def json_to_weights(j: Any, *, dtype: torch.dtype | None = None) -> PatternedTensor:
    """Weights from parsed JSON: a number, nested lists, or an object that gives a pattern."""
    if not isinstance(j, dict):
        return PatternedTensor(_read_numbers(j, dtype))
    physical = _read_numbers(field(j, "physical", object), dtype)
    if boolean := field(j, "boolean", bool, False):
        physical = physical != 0
    expand = field(j, "expand", list, [])
    lengths = [*expand, *physical.shape]
    if any(isinstance(n, bool) for n in expand):
        raise FormatError("'expand' must list sizes")
    paxes = [PhysicalAxis(n) for n in lengths]
    if len(lengths) > _MOST_AXES or math.prod(n or 1 for n in lengths) >= 2**60:
        raise LimitError(
            f"'expand' gives {len(lengths)} axes and {math.prod(lengths):.3g} cells; the limits are 64 and 2**60"
        )
    default = _read_number(j.get("default", 0), "'default'")
    default = bool(default) if boolean else Blank(default) if field(j, "blank", bool, False) else default
    expressions = field(j, "vaxes", list, range(len(paxes)))
    vaxes = [_read_axis(expression, paxes, 0) for expression in expressions]
    return PatternedTensor(physical.expand(lengths) if expand else physical, paxes, vaxes, default)


def weights_of_shape(j: Any, shape: tuple[int, ...], dtype: torch.dtype | None) -> PatternedTensor:
    """Weights that must have a given shape, though JSON cannot show the axes after an empty one."""
    weights = json_to_weights(j, dtype=dtype)
    found = weights.pattern.shape
    if found == shape:
        return weights
    if 0 in shape and found[: shape.index(0) + 1] == shape[: shape.index(0) + 1]:
        return PatternedTensor.of(weights.physical.new_zeros(0), Pattern.empty(shape))
    raise FormatError(f"the weights have shape {found}, but should have shape {shape}")


def weights_to_json(weights: PatternedTensor) -> Any:
    """JSON for weights, with their pattern and any broadcasting kept."""
    with torch.no_grad():
        physical, pattern = with_digits(weights.physical).detach(), weights.pattern
    flags: dict[str, Any] = {"default": as_number(weights.default)} if weights.default else {}
    if physical.dtype == torch.bool:
        flags["boolean"] = True
    elif isinstance(weights.default, Blank) and not pattern.is_full:
        flags["blank"] = True
    if not pattern.count:
        empty = [{"before": n, "term": 0, "after": 0} for n in pattern.shape]
        return {"physical": 0, "expand": [0], "vaxes": empty} | flags
    repeated = [axis for axis, stride in enumerate(physical.stride()) if not stride]
    if pattern.is_dense and not repeated and physical.dtype != torch.bool:
        return as_lists(physical.reshape(pattern.shape))
    order = repeated + [axis for axis in range(physical.dim()) if axis not in repeated]
    numbers = {weights.paxes[axis]: number for number, axis in enumerate(order)}
    j = {
        "physical": as_lists(physical.permute(order)[(0,) * len(repeated)]),
        "expand": [physical.shape[axis] for axis in repeated],
        "vaxes": [_write_axis(axis, numbers) for axis in weights.vaxes],
    }
    return j | flags


def _read_number(j: Any, what: str) -> float:
    if not isinstance(j, int | float):
        raise FormatError(f"{what} must be a number, not {show(j)}")
    if j != j:
        raise FormatError(f"{what} is NaN")
    try:
        return float(j)
    except OverflowError:
        return math.inf if j > 0 else -math.inf


def _read_numbers(j: Any, dtype: torch.dtype | None) -> Tensor:
    floats = _read_floats(j)
    if dtype is not torch.int64:
        return typed(floats) if dtype is None else torch.from_numpy(floats).to(dtype)
    if not ((floats == floats.round()) & (abs(floats) < 2.0**63)).all():
        raise FormatError("weights in int64 must be whole numbers below 2**63")
    return torch.tensor(j, dtype=dtype)


def _read_floats(j: Any) -> np.ndarray:
    if not isinstance(j, list):
        return np.array(_read_number(j, "a weight"))
    shape, rows = [len(j)], [j]
    while shape[-1] and isinstance(rows[0][0], list):
        rows = list(chain.from_iterable(rows))
        shape.append(len(rows[0]))
        if len(shape) > _MOST_AXES:
            raise LimitError(f"the weights nest more than {_MOST_AXES} lists deep")
        for number, row in enumerate(rows):
            if not isinstance(row, list) or len(row) != shape[-1]:
                raise FormatError(
                    f"the weights are ragged: {_place(number, shape[:-1])} is not a list of length {shape[-1]}"
                )
    # Packing is several times as fast as any of NumPy's conversions, and takes nothing but numbers.
    values, packer = np.empty(len(rows) * shape[-1]), struct.Struct(f"{shape[-1]}d")
    try:
        target = values.data.cast("B") if values.size else bytearray()
        for number, row in enumerate(rows):
            target[number * packer.size : (number + 1) * packer.size] = packer.pack(*row)
    except (struct.error, OverflowError):
        values[0] = math.nan
    if values.size and math.isnan(values.min()):
        entries = enumerate(chain.from_iterable(rows))
        values = np.array([_read_number(x, f"the weight at {_place(number, shape)}") for number, x in entries])
    return values.reshape(shape)


def _place(number: int, shape: Sequence[int]) -> str:
    return "".join(f"[{index}]" for index in np.unravel_index(number, tuple(shape)))


def _read_axis(j: Any, paxes: Sequence[PhysicalAxis], depth: int) -> Axis:
    if type(j) is int:
        if not 0 <= j < len(paxes):
            raise FormatError(f"vaxes name physical axis {show(j)}, but there are {len(paxes)}, numbered from 0")
        return paxes[j]
    if depth >= MAX_NESTING:
        raise LimitError(f"vaxes nest more than {MAX_NESTING} deep")
    if isinstance(j, list):
        return ProductAxis(tuple([_read_axis(factor, paxes, depth + 1) for factor in j]))
    if not isinstance(j, dict):
        raise FormatError(f"vaxes hold {show(j)}, which is not an axis number, a list or an object")
    if "table" in j:
        over = [_read_axis(number, paxes, depth + 1) for number in field(j, "axes", list)]
        table = _read_numbers(j["table"], torch.float64)
        physical = [axis for axis in over if isinstance(axis, PhysicalAxis)]
        if len(physical) < len(over) or not table.equal(table.round().clamp(-(2**53), 2**53)):
            raise FormatError("an index axis needs a 'table' of integers, and 'axes' that number physical axes")
        return IndexAxis(table.long(), physical, field(j, "size", int))
    return SumAxis(
        field(j, "before", int),
        _read_axis(field(j, "term", object), paxes, depth + 1),
        field(j, "after", int),
    )


def _write_axis(axis: Axis, numbers: Mapping[PhysicalAxis, int]) -> Any:
    if isinstance(axis, PhysicalAxis):
        return numbers.get(axis, [])  # an axis of length 1 is not stored
    if isinstance(axis, ProductAxis):
        return [_write_axis(factor, numbers) for factor in axis.factors]
    if isinstance(axis, SumAxis):
        return {"before": axis.before, "term": _write_axis(axis.term, numbers), "after": axis.after}
    assert isinstance(axis, IndexAxis)
    over = [numbers[physical] for physical in axis.paxes if physical in numbers]
    return {"table": as_lists(axis.table.squeeze()), "axes": over, "size": axis.numel()}
