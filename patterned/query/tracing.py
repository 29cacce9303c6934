"""A module's call while `torch.compile` or `torch.export` traces it.

Dynamo reads this code, and guards on what it reads. It does not look into `_described`, so all that the description
depends on must be among that function's arguments, or in the global state that Dynamo always guards.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from math import ldexp, prod
from operator import index
from typing import Any

import torch
from torch import Tensor

from .. import thresholds
from ..errors import PatternedError
from ..semiring import Semiring
from ..tensor import PatternedTensor
from ..tensor.traced import traced_parts, traced_whole
from ..tensor.typed import digits_of
from ..util.modes import constant_when_compiled, end_graph, is_exporting, untraced
from ..util.transforms import in_any_transform
from .description import Arguments, Untraceable, describe, shape_of
from .operator import SUM_PRODUCT


def traced_total(
    key: str,
    held: Mapping[str, Tensor],
    typed: Mapping[str, Tensor],
    weights: Mapping[str, Any],
    semiring: Semiring,
    sizes: Mapping[str, int],
    options: Mapping[str, Any],
    dense: bool,
) -> Tensor | PatternedTensor | None:
    """The call as one node of the graph. None if it must be made uncompiled, and then the graph has been ended."""
    given: dict[str, Tensor] = {}
    numbers: dict[str, Any] = {}
    for name, x in weights.items():
        if isinstance(x, PatternedTensor) and (whole := traced_whole(x)) is not None:
            x = whole
        if isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested:
            given[name] = x
        elif isinstance(x, (int, torch.SymInt)) and not isinstance(x, bool):
            numbers[name] = x
        else:
            return _refuse(f"{name} is neither a dense tensor nor a size; pass a torch.Tensor")
    for name, x in (*sizes.items(), *options.items()):
        if x is not None and not isinstance(x, (str, int, float)):
            return _refuse(f"its {name} is neither a Python number nor a string")
    if in_any_transform():
        return _refuse("it is under a transform of torch.func, or in forward mode")

    held = {name: x for name, x in held.items() if name not in weights}
    digits = {name: digits_of(x) for name, x in typed.items() if name in held}
    settings = key, (type(semiring), semiring.fixed_dtype, semiring.device), _fixed(sizes), _fixed(options)
    own = tuple([(name, x.dtype, x.device) for name, x in held.items()])
    ranks = tuple([(name, x.dtype, x.device, (1,) * x.ndim) for name, x in given.items()])
    description, shape, cause = _described(*settings, own, ranks, tuple(digits), tuple(numbers))
    if cause is None and description is None:  # the message of bad input may quote lengths, which are fixed only here
        shapes = tuple([(name, x.dtype, x.device, tuple([index(n) for n in x.shape])) for name, x in given.items()])
        cause = _mistake(*settings, own, shapes, tuple(digits), tuple(numbers))
    if cause is not None:
        return _refuse(cause)

    lengths = list(numbers.values())
    may_be_sparse = not dense and not _is_exporting()
    if may_be_sparse and prod(shape_of(shape, list(given.values()), lengths)) > thresholds.TRACED_CELLS:
        return _refuse("its result is large, and would lose its pattern; if it is to be dense, say dense=True")
    tensors = [*held.values(), *given.values(), *[x for pair in digits.values() for x in pair]]
    total = SUM_PRODUCT(description, tensors, lengths)
    return total if dense else PatternedTensor.of(*traced_parts(total), semiring.zero)


def _fixed(settings: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Dynamo may have made symbols of numbers. These two functions have it guard on their values instead."""
    fixed = []
    for name, x in settings.items():
        fixed.append((name, ldexp(x, 0) if isinstance(x, float) else index(x) if type(x) is int else x))
    return tuple(fixed)


def _refuse(cause: str) -> Any:
    end_graph(f"this call of a GrammarModule cannot be part of a graph: {cause}")


@constant_when_compiled
def _described(*arguments: Any) -> tuple[Any, Any, str | None]:
    """The description and the result's shape, or why there is none. All are None for bad input."""
    try:
        with untraced():
            found = describe(Arguments(*arguments))
    except Untraceable as error:
        return None, None, str(error)
    except PatternedError:
        return None, None, None
    return json.dumps(found._asdict()), tuple(map(tuple, found.shape)), None


@constant_when_compiled
def _mistake(*arguments: Any) -> str:
    try:
        with untraced():
            describe(Arguments(*arguments))
    except PatternedError as error:
        return str(error)
    raise AssertionError("only names and ranks can be wrong")


@constant_when_compiled
def _is_exporting() -> bool:
    return is_exporting()
