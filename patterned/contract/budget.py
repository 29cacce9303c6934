"""Keeping a contraction within a memory budget, by running it on slices of one letter at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import TypeVar

from torch import Tensor

from .. import thresholds
from ..limits import MAX_SLICES, check_memory, memory_limit
from ..pattern import Pattern, concatenate, narrow, read, transfer, unite
from ..semiring import Semiring
from ..util import uncompiled
from ..util.transforms import needs_gradient
from .equation import Equation
from .plan import Plan, can_checkpoint, plan_einsum

Result = TypeVar("Result")


def run_within_budget(
    equation: Equation,
    patterns: tuple[Pattern, ...],
    storage: Sequence[Tensor],
    semiring: Semiring,
    budget: float | None,
) -> tuple[Tensor, Pattern]:
    """The storage and pattern of the result. The budget, in bytes, is for everything but the result."""
    plan = plan_einsum(equation, patterns)
    if budget is None and plan.peak <= thresholds.NEVER_SLICED:
        return plan.run(storage, semiring), plan.pattern
    itemsize = storage[0].element_size()
    check_memory(plan.pattern.count * itemsize, f"a result of {plan.pattern.count:,} stored elements")
    if plan.pattern.count and any(0 in x.stride() for x in storage) and not any(map(needs_gradient, storage)):
        parts, times = _without_repeats(equation, patterns, storage)
        if (cut := tuple(pattern for _, pattern in parts)) != patterns:
            term, pattern = run_within_budget(equation, cut, [values for values, _ in parts], semiring, budget)
            values = read(multiple(term, times, semiring), pattern, plan.pattern, semiring.zero)
            return values.expand(plan.pattern.physical_shape).contiguous(), plan.pattern
    if plan.peak * itemsize > MAX_SLICES * memory_limit():
        check_memory(plan.peak * itemsize, "this contraction")
    budget = memory_limit() / 2 if budget is None else budget
    letter = letter_to_slice(plan, budget / itemsize)
    if letter is None:
        return plan.run(storage, semiring), plan.pattern

    size = next(p.shape[letters.index(letter)] for p, letters in plan.terms if letter in letters)
    halves = [
        _run_slice(equation, patterns, storage, semiring, budget, letter, start, stop)
        for start, stop in ((0, size // 2), (size // 2, size))
    ]
    if letter in equation.output:
        dims = [dim for dim, x in enumerate(equation.output) if x == letter]
        values, pattern = concatenate(halves, dims)
    else:
        pattern = unite(halves[0][1], halves[1][1])
        values = semiring.add(*(transfer(part, own, pattern, semiring.zero) for part, own in halves))
    return transfer(values, pattern, plan.pattern, semiring.zero), plan.pattern


def _without_repeats(
    equation: Equation, patterns: Sequence[Pattern], storage: Sequence[Tensor]
) -> tuple[list[tuple[Tensor, Pattern]], int]:
    """The operands, cut to length 1 where broadcasting only repeats work, and how often each term then counts."""
    lengths, varying = {}, set()
    for letters, pattern, values in zip(equation.inputs, patterns, storage, strict=True):
        for dim, letter in enumerate(letters):
            if dim in pattern.plain_dims and not values.stride(pattern.whole_axis(dim)):
                lengths[letter] = pattern.shape[dim]
            else:
                varying.add(letter)
    repeated = lengths.keys() - varying
    times = prod(lengths[letter] for letter in repeated.difference(equation.output))
    mentions = Counter(chain(equation.output, *equation.inputs))
    parts = []
    for letters, pattern, values in zip(equation.inputs, patterns, storage, strict=True):
        values, pattern = narrow(values, pattern, {dim: range(1) for dim, x in enumerate(letters) if x in repeated})
        # A physical axis on which no shared letter depends is only summed over, whatever its pattern.
        shared = pattern.uses(dim for dim, x in enumerate(letters) if mentions[x] > 1)
        picks = {axis: range(1) for axis, step in enumerate(values.stride()) if not step and axis not in shared}
        if picks:
            times *= prod(values.shape[axis] for axis in picks)
            first = Pattern.dense(tuple(1 if axis in picks else n for axis, n in enumerate(values.shape)))
            values = values[tuple(0 if axis in picks else slice(None) for axis in range(values.dim()))]
            pattern = pattern.after(first)
        parts.append((values, pattern))
    return parts, times


def multiple(term: Tensor, times: int, semiring: Semiring) -> Tensor:
    """A sum of equal terms. It goes by doubling, since `times` can be far beyond any dtype."""
    total = term
    for bit in f"{times:b}"[1:]:
        total = semiring.add(total, total)
        if bit == "1":
            total = semiring.add(total, term)
    return total


def letter_to_slice(plan: Plan, elements: float) -> int | None:
    """The letter that most of the plan's memory has, or None if the plan fits or cannot be cut."""
    if plan.peak - plan.pattern.count <= elements:
        return None
    weights: Counter[int] = Counter()
    for step, operands in plan.steps:
        for number in operands:
            pattern, letters = plan.terms[number]
            for letter, coordinate in zip(letters, pattern.axes, strict=True):
                if coordinate.uses:
                    kept = step.result.pattern.count * (letter in step.result.letters)
                    weights[letter] += pattern.count + kept + step.workspace // 2
    return max(weights, key=weights.__getitem__, default=None)


def _run_slice(
    equation: Equation,
    patterns: Sequence[Pattern],
    storage: Sequence[Tensor],
    semiring: Semiring,
    budget: float,
    letter: int,
    start: int,
    stop: int,
) -> tuple[Tensor, Pattern]:
    parts = [
        narrow(values, pattern, {dim: range(start, stop) for dim, x in enumerate(letters) if x == letter})
        for values, pattern, letters in zip(storage, patterns, equation.inputs, strict=True)
    ]
    sliced = tuple(pattern for _, pattern in parts)
    run = partial(run_within_budget, equation, sliced, [values for values, _ in parts], semiring, budget)
    return without_keeping(run, storage)


def without_keeping(run: Callable[[], Result], storage: Sequence[Tensor]) -> Result:
    """A slice of the work on some tensors. Running it again for its gradient keeps the backward pass small too."""
    if any(map(needs_gradient, storage)) and can_checkpoint(storage):
        from torch.utils.checkpoint import checkpoint

        return checkpoint(uncompiled(run), use_reentrant=False)
    return run()
