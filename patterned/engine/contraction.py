"""The dense way: each rule is one einsum."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import tolerances
from ..contract import Equation, Plan, run_within_budget
from ..limits import MAX_SLICES, check_memory, fits_in_memory, memory_limit
from ..pattern import Pattern, intersect, transfer
from ..semiring import Semiring
from .stage import Cost, Run
from .tensors import Constant, Label, Tensors, TracedStage, refuse_bad_weights

# Of each step's operands and result, about this many copies are alive during the backward pass.
_COPIES = 3
_FLOAT32_MAX = torch.finfo(torch.float32).max


class PlannedRule(NamedTuple):
    operands: Sequence[Label]
    equation: Equation
    #: Those of the operands, as the plan has them.
    patterns: tuple[Pattern, ...]
    plan: Plan
    #: The plan's pattern, with the axes of length 1 that the left side has.
    pattern: Pattern


@dataclass(frozen=True)
class Contraction(TracedStage):
    """Nonterminals without recursion, each after those it reads."""

    rules: Mapping[str, Sequence[PlannedRule]]
    constants: Mapping[Label, Constant]
    patterns: Mapping[str, Pattern]

    way = "dense"

    def __str__(self) -> str:
        lines = [f"{self.way}:"]
        for name, rules in self.rules.items():
            lines += [f"  {name} += einsum of {len(rule.operands)} in {len(rule.plan.steps)} steps" for rule in rules]
        return "\n".join(lines)

    def check(self) -> None:
        """Assert that a rule reads no later nonterminal, and that its cells are among those of its own."""
        for number, (name, rules) in enumerate(self.rules.items()):
            for rule in rules:
                assert set(rule.operands).isdisjoint(list(self.rules)[number:])
                assert intersect(rule.pattern, self.patterns[name])[0].count == rule.pattern.count

    @cached_property
    def inputs(self) -> list[Label]:
        read = dict.fromkeys(label for rules in self.rules.values() for rule in rules for label in rule.operands)
        return [label for label in read if label not in self.rules and label not in self.constants]

    @cached_property
    def cost(self) -> Cost:
        plans = [rule.plan for rules in self.rules.values() for rule in rules]
        steps = [step for plan in plans for step, _ in plan.steps]
        return Cost(
            operations=sum(step.operations for step in steps),
            elements=sum(term.pattern.count for plan in plans for term in plan.terms),
            nbytes=sum(plan.nbytes for plan in plans),
            cells=len(self.rules),
            products=len(steps),
            block_calls=len(steps),
            longest_sum=max((step.operations // max(1, step.result.pattern.count) for step in steps), default=0),
        )

    def traces_from(self, names: Sequence[str]) -> bool:
        return set(self.inputs).issuperset(names)

    def stays_in_range(self, dtypes: Collection[torch.dtype]) -> bool:
        return self._degree <= (tolerances.FLOAT32_FACTORS if all(dtype.itemsize <= 4 for dtype in dtypes) else 2)

    @cached_property
    def _degree(self) -> int:
        """The most factors in any term, once all nonterminals are written out."""
        degrees = {label: math.floor(math.log(x.times, _FLOAT32_MAX)) for label, x in self.constants.items()}
        for name, rules in self.rules.items():
            degrees[name] = max((sum(degrees.get(label, 1) for label in rule.operands) for rule in rules), default=0)
        return max(degrees.values())

    def trace(self, values: Tensors, run: Run, memo: Any) -> None:
        differentiated = torch.is_grad_enabled() and any(values[label].requires_grad for label in self.inputs)
        runners = {name: [_runner(x, differentiated) for x in rules] for name, rules in self.rules.items()}
        known = {label: values[label].to(run.device, run.dtype) for label in self.inputs}
        least = torch.stack([x.detach().amin() for x in known.values() if x.numel()] or [torch.zeros(())]).amin()
        refuse_bad_weights(values, self.inputs, least.item(), run)
        known |= {label: constant.storage(run) for label, constant in self.constants.items()}
        semiring = run.multiplying
        for name, rules in self.rules.items():
            pattern, terms = self.patterns[name], list[Tensor]()
            for rule, runner in zip(rules, runners[name], strict=True):
                product = runner([known[label] for label in rule.operands], semiring)
                terms.append(transfer(product, rule.pattern, pattern, semiring.zero))
            total = reduce(semiring.add, terms) if terms else torch.zeros(0, dtype=run.dtype, device=run.device)
            known[name] = values[name] = total


def _runner(rule: PlannedRule, differentiated: bool) -> Callable[[Sequence[Tensor], Semiring], Tensor]:
    """A plan that does not fit in memory runs in segments, or else on slices. Either costs a second forward pass."""
    plan, limit = rule.plan, memory_limit()
    largest, total = max(plan.terms, key=lambda term: term.pattern.count), sum(x.pattern.count for x in plan.terms)
    elements, segments = total if differentiated else max(plan.peak, largest.pattern.count), 1
    if differentiated and 8 * _COPIES * total > limit and plan.steps:
        segments = max(1, math.isqrt(_COPIES * total // max(1, plan.peak)))
        elements = max(plan.peak, largest.pattern.count, total // segments + segments * plan.peak // _COPIES)
    if fits_in_memory(nbytes := 8 * _COPIES * elements):
        return partial(plan.run, segments=segments)
    slices = min(MAX_SLICES, max(1, plan.pattern.count))  # each cell of the result may be an example
    check_memory(nbytes // slices, f"a plan with a table over {len(largest.letters)} variables")
    budget = limit / _COPIES * (plan.peak / total if differentiated else 1)
    return lambda storage, semiring: run_within_budget(rule.equation, rule.patterns, storage, semiring, budget)[0]
