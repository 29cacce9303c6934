"""Choosing how each component runs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import torch

from .. import thresholds
from ..errors import PatternedError, brief
from ..pattern import Pattern, Table
from ..rules import RuleSet, Tables, count_terms
from ..semiring import Trace
from .layout import worth_blocks

#: "emulated" is loops with a GPU's kernels, on the CPU. The last two are the listed way with its layout forced: no axis
#: dense, or every axis that can be.
WAYS = ("dense", "loops", "emulated", "listed", "cells", "blocks")


class Job(NamedTuple):
    """What to compile: rules, and all that is structure about their inputs."""

    rules: RuleSet
    sizes: Mapping[str, int]
    tables: Tables
    #: The pattern of each terminal, outside which it is zero.
    patterns: Mapping[str, Pattern]
    targets: Sequence[str]
    #: One of `WAYS`, but for the emulated one, to take wherever it applies, or None for the fastest.
    way: str | None = None
    #: Whether the semiring is a built-in one, and whether its sums are those of numbers rather than choices.
    is_native: bool = True
    has_matrices: bool = True
    for_gradients: bool = True
    #: Whether cells are computed a level at a time, as autograd and plain iteration need.
    by_levels: bool = False
    #: For loops: whether the numbers are plain ones, whether float32 may serve, and a `Schedule` that they must take.
    is_real: bool = False
    is_narrow: bool = False
    schedule: Any = None
    #: Whether its rules are solved so often that even a small job repays compiling.
    is_frequent: bool = False
    #: The CUDA device for loops that are the whole job, or the host for any loops in the emulator.
    gpu: torch.device | None = None
    #: What a user's semiring computes, or why that is not known.
    trace: Trace | str | None = None

    @property
    def key(self) -> Hashable:
        """What a plan other than loops depends on, besides the rules."""
        tables = tuple([(name, Table(table)) for name, table in self.tables.items()])
        sizes, patterns = tuple(self.sizes.items()), self.patterns
        semiring = self.is_native, self.has_matrices, self.is_real and self.rules.is_mixed
        how = self.way, *semiring, self.by_levels, why_not_loops(self)
        return tuple(self.targets), how, sizes, tuple(patterns), tuple(patterns.values()), tables


class Segment(NamedTuple):
    """Consecutive components that run in one way."""

    job: Job
    way: str
    components: Sequence[Sequence[str]]
    #: Its nonterminals that are targets, or that later segments read.
    outputs: Sequence[str]
    #: The pattern of each tensor that is known before it runs.
    patterns: Mapping[str, Pattern]

    def __str__(self) -> str:
        return f"{self.way}: {'; '.join(map(', '.join, self.components))} → {', '.join(self.outputs)}"

    @property
    def is_mixed(self) -> bool:
        return _is_mixed(self.job.rules, (name for component in self.components for name in component))

    def check(self) -> None:
        """Assert that the outputs are the segment's own, and that it reads nothing that comes later."""
        own = {name for component in self.components for name in component}
        assert own.issuperset(self.outputs)
        assert all(name in own or name in self.patterns for lhs in own for name in self.job.rules.reads(lhs))


def check_way(way: str | None) -> None:
    if way is not None and way not in WAYS:
        raise PatternedError(f"unknown way {brief(way)}; choose from {', '.join(WAYS)}")


def wants_loops(job: Job) -> bool:
    return why_not_loops(job) is None


def why_not_loops(job: Job) -> str | None:
    """Loops are tried for index arithmetic, look-ups, braces or other aggregators, in few rules with many terms."""
    rules = job.rules
    if isinstance(job.trace, str):
        return job.trace
    if job.way is not None:
        return None if job.way == "loops" else "another way was asked for"
    if len(rules.rules) > thresholds.LOOP_RULES:
        return f"there are more than {thresholds.LOOP_RULES} rules"
    if not rules.has_expressions:
        return "no rule has index arithmetic, a look-up or a condition"
    is_network = (
        all(rule.only_slices for rule in rules.rules)
        or max(len(x.variables) for x in rules.rules) > thresholds.LOOP_VARIABLES
    )
    if is_network and not rules.is_mixed and not any(map(rules.is_recursive, rules.components(job.targets))):
        return "it has no recursion, and contracting its tensors in a good order is quicker"
    is_repaid = job.is_frequent or job.gpu is not None  # listing would take the inputs to the host
    if not is_repaid and count_terms([rule.variables for rule in rules.rules], job.sizes) < thresholds.LOOP_TERMS:
        return "the job is too small to repay compiling"
    return None


def choose_ways(job: Job, components: Sequence[Sequence[str]], looped: Collection[str] = ()) -> list[Segment]:
    """Segments that hold each of some components once, in their order. No recursive component is dense.

    The nonterminals in `looped` run as loops. The patterns of a segment are as yet those of the terminals alone.
    """
    rules, way = job.rules, job.way
    if way is None or way == "loops":
        way = "dense" if not looped and _is_plain_einsum(job, components) else "listed"

    def way_of(component: Sequence[str]) -> tuple[str, bool]:
        if component[0] in looped:
            return "loops", False
        if _is_mixed(rules, component) or (rules.is_mixed and way == "cells"):
            return "listed", True
        return "listed" if way == "dense" and rules.is_recursive(component) else way, False

    runs = [(own, list(run)) for (own, _), run in groupby(components, way_of)]
    segments, needed = [], set(job.targets)
    for chosen, run in reversed(runs):
        own = [name for component in run for name in component]
        segments.append(Segment(job, chosen, run, [name for name in own if name in needed], job.patterns))
        if len(segments) < len(runs):
            needed.update(*map(rules.reads, own))
    return segments[::-1]


def _is_mixed(rules: RuleSet, nonterminals: Iterable[str]) -> bool:
    return rules.is_mixed and not all(rule.is_sum for lhs in nonterminals for rule in rules.of(lhs))


def _is_plain_einsum(job: Job, components: Sequence[Sequence[str]]) -> bool:
    """Whether listing has nothing to find: a few large rules, without recursion, index arithmetic or structure."""
    if len(components) > thresholds.DENSE_RULES or any(map(job.rules.is_recursive, components)):
        return False
    rules = [rule for (lhs,) in components for rule in job.rules.of(lhs)]
    if len(rules) > thresholds.DENSE_RULES or not all(rule.only_slices for rule in rules):
        return False
    if not all(job.patterns[name].is_full for rule in rules for name, _ in rule.factors if name in job.patterns):
        return False
    spaces = [prod(job.sizes[size] for size in rule.variables) for rule in rules if rule.variables]
    return worth_blocks(spaces, spaces)
