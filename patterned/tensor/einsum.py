"""Contraction of patterned and plain tensors in any semiring."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..contract import Equation, contract, parse_equation
from ..errors import PatternedError
from ..limits import check_memory
from ..pattern import Pattern
from ..semiring import Semiring, Watch, or_real
from ..util import late, uncompiled, without_autocast
from ..util.devices import home_of_float64, refuse_meta
from ..util.modes import autocast_is_on
from ..util.transforms import all_examples, share_memory
from .blank import Blank, inherited
from .core import converted
from .tensor import PatternedTensor, as_patterned
from .typed import widened


@uncompiled
def einsum(*arguments: Any, semiring: Semiring | None = None, memory_budget: float | None = None) -> PatternedTensor:
    """Multiply tensors and sum over indices, as in `einsum("ij,jk->ik", a, b)`.

    Any character can be an index, and `einsum(a, [0, 1], b, [1, 2], [0, 2])` takes any hashable names.
    An index repeated in the output gives a diagonal. The result leaves out cells that the patterns make
    zero. Steps that would hold more than `memory_budget` bytes run in slices.
    """
    semiring = or_real(semiring)
    equation, patterns, storage = read_arguments(arguments, semiring)
    run = without_autocast(_within_range) if autocast_is_on() else _within_range
    physical, pattern = run(equation, patterns, storage, semiring, memory_budget)
    defaults = () if pattern.is_full else (x.default for x in arguments if isinstance(x, PatternedTensor))
    result = PatternedTensor.of(physical, pattern, inherited(semiring.zero, defaults))
    # As in torch, only a rearrangement is a view. A pattern can leave each sum with a single term.
    sums = len(storage) == 1 and not set(equation.output).issuperset(equation.inputs[0])
    return result.clone() if sums and share_memory(physical, storage[0]) else result


def _within_range(
    equation: Equation, patterns: Sequence[Pattern], storage: Sequence[Tensor], semiring: Semiring, budget: float | None
) -> tuple[Tensor, Pattern]:
    """We choose the order of the products, so a partial result that leaves the dtype's range is ours to make good."""
    if len(storage) < 3 or not semiring.is_real:
        return contract(equation, patterns, storage, semiring, budget)
    physical, pattern = contract(equation, patterns, storage, semiring.watched_by(watch := Watch()), budget)
    watch.is_over = True
    if not watch.tripped_earlier or any(all_examples(x).isnan().any() for x in storage):
        return physical, pattern
    if physical.dtype == torch.float64:
        operands = list(map(PatternedTensor.of, storage, patterns))
        return late.product_by_rule(equation, operands, semiring).stored_on(pattern), pattern
    wider = [converted(x.to(home_of_float64(x.device)), torch.float64) for x in storage]
    return _within_range(equation, patterns, wider, semiring, budget)[0].to(physical.dtype).to(physical.device), pattern


def read_arguments(arguments: Sequence[Any], semiring: Semiring) -> tuple[Equation, list[Pattern], list[Tensor]]:
    """The equation of a call, and its operands with the semiring's dtype and zero as their default."""
    written: Any
    if arguments and isinstance(arguments[0], str):
        written, operands = arguments[0], arguments[1:]
    elif len(arguments) > 1 and all(isinstance(names, list | tuple) for names in arguments[1::2]):
        paired = len(arguments) // 2 * 2
        output = tuple(arguments[-1]) if paired < len(arguments) else None
        written, operands = (tuple(map(tuple, arguments[1::2])), output), arguments[:paired:2]
    else:
        raise PatternedError("einsum takes an equation and operands, or operands each followed by a list of indices")
    storage, patterns = [], []
    for operand in operands:
        plain = type(operand) is Tensor and operand.layout is torch.strided and operand.dtype is not torch.bool
        if plain:
            shape = operand.shape
            physical, pattern = operand.squeeze() if 1 in shape else operand, Pattern.dense(shape)
        else:
            physical, pattern = in_semiring(as_patterned(operand), semiring)
        storage.append(physical)
        patterns.append(pattern)
    equation = parse_equation(written, tuple([pattern.shape for pattern in patterns]))
    dtypes = {physical.dtype for physical in storage}
    dtype = semiring.working_dtype(list(dtypes))
    dtype = dtype if semiring.is_real else semiring.total_dtype(dtype)  # a real product is torch's, and not a loss
    refuse_meta(storage)
    return equation, patterns, storage if dtypes == {dtype} else [converted(widened(x, dtype), dtype) for x in storage]


def in_semiring(x: PatternedTensor, semiring: Semiring, name: str | None = None) -> tuple[Tensor, Pattern]:
    """Storage and a pattern outside which `x` is the semiring's zero. Any other default gets stored.

    True and False stand for the semiring's one and zero.
    """
    physical, pattern, boolean = x.physical, x.pattern, x.physical.dtype is torch.bool
    if isinstance(x.default, Blank) and not boolean:
        return x.default.adapted(physical, pattern, semiring, name), pattern
    if x.default != (False if boolean else semiring.zero) and not pattern.is_full:
        pattern = Pattern.dense(pattern.shape)
        physical = x.stored_on(pattern)
    if boolean and (semiring.zero, semiring.one) != (False, True):
        check_memory(4 * pattern.count, f"converting {pattern.count:,} booleans")
        physical = torch.full_like(physical, semiring.zero, dtype=torch.float32).masked_fill(physical, semiring.one)
    return physical, pattern
