"""The program and the schedule for calls of like sizes, with what is estimated of them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..analysis import Program, Unordered, Variant, plan_program
from ..pattern import Indices
from ..rules import RuleSet, Tables
from ..schedule import ORDER, Schedule, Traits, choose, estimate, examples_at_once, seldom_read, tasks_name, team_sizes
from ..targets.gpu import Gpu
from ..util import CACHE
from .compiled import Compiled
from .tasks import order_tasks


class Choice:
    def __init__(
        self,
        rules: RuleSet,
        variant: Variant,
        sizes: Mapping[str, int],
        traits: Traits,
        forced: Schedule | None,
        gpu: Gpu | None = None,
    ) -> None:
        """It is cached for as long as the rules live, and serves only while they do."""

        def plan(for_matrices: bool, by_wavefronts: bool, ignores_bands: bool) -> Variant:
            ignores_bands |= variant.ignores_bands
            return variant._replace(for_matrices=for_matrices, by_wavefronts=by_wavefronts, ignores_bands=ignores_bands)

        def program(*options: bool) -> Program | None:
            return None if isinstance(found := attempt(rules, plan(*options)), str) else found.program

        self._rules, self._sizes, self._forced = weakref.ref(rules), sizes, forced
        self.variant, self.traits, self.gpu = variant, traits, gpu
        self.schedule = schedule = forced or choose(program, sizes, traits)
        options = schedule.has_products, schedule.lanes == "wavefront", schedule.ignores_bands
        self.compiled = compiled_for(rules, plan(*options))
        self.nest = self.compiled.nest(schedule)
        #: About how long a pass takes, and how many examples should go through a matrix product together.
        self.cycles = estimate(self.compiled.program, schedule, sizes)
        self.at_once = examples_at_once(self.nest, sizes) if traits.has_company else 1
        self.seldom_read = seldom_read(schedule, self.compiled.program, sizes)
        #: On a GPU, the threads for each example, and those for what is common to all.
        self.teams = team_sizes(self.compiled.program, schedule, sizes, traits.processors) if gpu else (1, 1)

    @property
    def rules(self) -> RuleSet:
        assert (rules := self._rules()) is not None
        return rules

    @property
    def reads_tables(self) -> bool:
        """Whether the host must see them."""
        return bool(self.variant.least_entries or self.compiled.program.bands or self.nest.inverses or self.nest.tasks)

    @cached_property
    def alone(self) -> Choice | None:
        """The best in which examples go through the loops one by one, unless they do so here."""
        rules, forced = self._rules(), self._forced
        if rules is None or self.nest.tasks or (self.schedule.lanes != "examples" and self.at_once == 1):
            return None
        traits, forced = self.traits._replace(has_company=False), forced and forced._replace(lanes="axis")
        return Choice(rules, self.variant, self._sizes, traits, forced)

    @cached_property
    def streaming(self) -> Choice | None:
        """The best in which loops compute what they read as they go, unless there is nothing of the kind."""
        if (rules := self._rules()) is None or self.nest.tasks:
            return None
        found = Choice(rules, self.variant._replace(streams_writers=True), self._sizes, self.traits, self._forced)
        return found if len(found.compiled.program.steps) < len(self.compiled.program.steps) else None

    def setting(self, sizes: Mapping[str, int], tables: Tables) -> Setting:
        """With what must be worked out from the tables. Raises `Unordered` if they give no order."""
        nest = self.nest
        for inverse in nest.inverses:
            more_sizes, more_tables = inverse.values(sizes, tables)
            sizes, tables = {**sizes, **more_sizes}, {**tables, **more_tables}
        for number, loop in enumerate(nest.tasks):
            rows = order_tasks(loop, self.compiled.needs(nest, number), nest.arrays, sizes, tables)
            sizes, tables = {**sizes, tasks_name(number): len(rows)}, {**tables, tasks_name(number): rows}
        if nest.extents and ORDER not in tables:
            tables = {**tables, ORDER: _in_turn(sizes[nest.examples or ""].bit_length())}
        return Setting(self, sizes, tables)


class Setting(NamedTuple):
    """What a call gives its loops besides weights."""

    choice: Choice
    sizes: Mapping[str, int]
    #: Arrays, or tensors if they are on a GPU.
    tables: Mapping[str, Any]


def choice_for(
    rules: RuleSet,
    variant: Variant,
    sizes: Mapping[str, int],
    traits: Traits,
    forced: Schedule | None = None,
    gpu: Gpu | None = None,
) -> Choice:
    rough = dict(zip(sizes, rough_sizes(sizes), strict=True))
    key = variant, *rough.items(), traits, forced, gpu
    return CACHE.get(key, Choice, rules, variant, rough, traits, forced, gpu, owner=rules)


def rough_sizes(sizes: Mapping[str, int]) -> list[int]:
    """All from one power of 2 to the next count as the one midway, so that like calls share a schedule."""
    return [n if n <= thresholds.SHORT_AXIS else 3 << (n - 1).bit_length() - 2 for n in sizes.values()]


def with_bands(program: Program, sizes: Mapping[str, int], tables: Tables) -> tuple[Mapping[str, int], Tables]:
    for band in program.bands:
        more_sizes, more_tables = band.values(sizes, tables)
        sizes, tables = {**sizes, **more_sizes}, {**tables, **more_tables}
    return sizes, tables


def compiled_for(rules: RuleSet, variant: Variant) -> Compiled:
    if isinstance(compiled := attempt(rules, variant), str):
        raise Unordered(compiled)
    return compiled


def attempt(rules: RuleSet, variant: Variant) -> Compiled | str:
    """The program of a variant, or why there is none."""

    def planned() -> Compiled | str:
        try:
            return Compiled(plan_program(rules, variant))
        except Unordered as error:
            return str(error)

    return CACHE.get(variant, planned, owner=rules)


@lru_cache(maxsize=4)
def _in_turn(bits: int) -> Indices:
    return np.arange(2**bits)
