"""Running the walks, with as much memory as they turn out to need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..errors import LimitError, PatternedError, brief
from ..kernels import walks
from ..kernels.terms import Charts, Pool
from ..limits import check_memory
from ..pattern import Indices
from ..rules import Affine, Tables, value_of
from .assemble import Assembly
from .charts import Chart, strides_of
from .search import column, loose_size, row_count

# What the arrays of a pool take for each term, and those of a trail for each step besides its row.
_TERM_BYTES, _STEP_BYTES = 128, 144
# In the interpreter, a step of a walk is about this many turns of a kernel's inner loop.
_TURNS_PER_STEP = 50


class Walks(NamedTuple):
    """For each example in turn, some derivations. One that does not exist has no steps."""

    forest: Forest
    #: A row for each step in preorder: its search, its cell and its loops' variables.
    steps: Indices
    step_counts: Indices
    #: The cell of each factor of each step.
    uses: Indices
    use_counts: Indices
    #: Draws the values of loose variables, or is None if the steps have them.
    seed: int | None

    def children(self, shares: bool) -> list[list[int]]:
        """For each step, the steps that derive its factors. `shares` is as in `Forest.best`."""
        factors, cells = self.forest.assembly.script.factors, self.steps[:, 1].tolist()
        owners = np.arange(len(cells)).repeat(np.diff(factors)[self.steps[:, 0]])
        derived, found = self.uses < self.forest.derived_cells, [list[int]() for _ in cells]
        if shares:
            step_of = {cell: step for step, cell in enumerate(cells)}
            for owner, cell in zip(owners[derived].tolist(), self.uses[derived].tolist(), strict=True):
                found[owner].append(step_of[cell])
            return found
        parents: list[int] = []  # each once for each child that it still lacks
        for step, count in enumerate(np.bincount(owners[derived], minlength=len(cells)).tolist()):
            if parents:
                found[parents.pop()].append(step)
            parents += [step] * count
        return found

    def values(self, expressions: Callable[[int], Sequence[Affine]]) -> list[list[int]]:
        """For each step, the values of some expressions over its piece's variables, which depend on its search."""
        forest, found = self.forest, list[Any]([None] * len(self.steps))
        order = self.steps[:, 0].argsort(kind="stable")
        numbers, starts = np.unique(self.steps[order, 0], return_index=True)
        random = None if self.seed is None else np.random.default_rng([self.seed, 1])
        for number, places in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
            rule = forest.assembly.pieces[number].rule
            search = forest.assembly.searches[number]
            rows = self.steps[places]
            cell = forest.charts[rule.lhs.name].stored_indices(rows[:, 1])
            known: dict[Any, Any] = dict(zip(search.cell, cell, strict=True))
            known |= {level.variable: rows[:, place] for place, level in enumerate(search.levels[1:], 2)}
            if random is not None:
                known |= {x: random.integers(forest.sizes[rule.variables[x]], size=len(rows)) for x in search.loose}
            known |= forest.sizes
            known |= {variable: value_of(x, known, forest.tables)[0] for variable, x in enumerate(search.values)}
            table = np.empty((len(own := expressions(number)), len(rows)), np.int64)
            for place, expression in enumerate(own):
                table[place] = value_of(expression, known, forest.tables)[0]
            for place, row in zip(places.tolist(), table.T.tolist(), strict=True):
                found[place] = row
        return found


class Forest:
    """All derivations of the cells of the first tensor, which are the examples.

    The tensors come in this order: that one, the partial products, the nonterminals, and the terminals.
    """

    def __init__(
        self,
        assembly: Assembly,
        charts: Mapping[str, Chart],
        weights: Any,
        sizes: Mapping[str, int],
        tables: Tables,
        is_trail: bool,
    ) -> None:
        """If it `is_trail`, the charts have only cells that the walk will visit."""
        self.assembly, self.charts, self._weights, self._is_trail = assembly, charts, weights, is_trail
        self.sizes, self.tables = dict(sizes), dict(tables)
        for name, chart in charts.items():
            if chart.listed is not None:
                self.sizes[row_count(name)] = chart.stored_shape[0]
                self.tables |= {column(name, dim): x for dim, x in zip(chart.listed, chart.columns, strict=True)}
        self._derived = list(charts.values())[: len(assembly.script.searches) - 1]
        self.derived_cells = self._derived[-1].stop

    def best(self, each: int, shares: bool = False) -> Walks:
        """The best derivations in order. With `shares`, a cell that some earlier step has derived gets no other."""
        charts = self._bound(loose_values=each, offsets=np.zeros(len(self.assembly.searches)))

        def walk(work: int, pool: Pool, trail: walks.Trail, steps: int) -> int:
            ranking = walks.Ranking.of(steps, pool)
            return walks.best(work, self.assembly.script, charts, pool, trail, each, ranking, int(shares))

        return self._walk(walk, each, None)

    def sample(self, each: int, seed: int, first_nonterminal: str, most: int = 2**62) -> Walks:
        """Each may use `most` rules."""
        pairs = zip(self.assembly.pieces, self.assembly.searches, strict=True)
        repeats = [math.prod(self.sizes[piece.rule.variables[x]] for x in search.loose) for piece, search in pairs]
        charts = self._bound(loose_values=1, offsets=np.array([math.log(max(1, count)) for count in repeats]))
        limit = self.charts[first_nonterminal].origin, min(most, 2**62)

        def walk(work: int, pool: Pool, trail: walks.Trail, steps: int) -> int:
            draws = np.random.default_rng(seed).random(steps)
            status = walks.sample(work, self.assembly.script, charts, pool, trail, each, draws, *limit)
            if status == walks.TOO_LARGE:
                raise LimitError(
                    f"a sample of {brief(first_nonterminal)} passed {most:,} rules; raise max_size, but note that the "
                    "expected size of a critical grammar's derivations is infinite"
                )
            return status

        return self._walk(walk, each, seed)

    def _walk(self, walk: Callable[[int, Pool, walks.Trail, int], int], each: int, seed: int | None) -> Walks:
        script, cells = self.assembly.script, self.derived_cells
        derivations, width = each * self._derived[0].stop, 2 + int(script.loops.max())
        steps = max(1, derivations) * min(cells + 2, thresholds.WALK_STEPS)
        terms = min(16 * steps, thresholds.WALK_TERMS)
        if self._is_trail:
            steps, terms = max(steps, cells), max(terms, 2 * cells // max(1, derivations))
        while True:
            what = f"a walk of {steps:,} steps, for {derivations:,} derivations,"
            check_memory(_TERM_BYTES * terms + (_STEP_BYTES + 8 * width) * steps, what)
            pool = Pool.of(terms, script, cells, self.assembly.registers)
            trail = walks.Trail.of(derivations, steps, width)
            status = walk(_TURNS_PER_STEP * steps + terms, pool, trail, steps) if derivations else walks.DONE
            if status == walks.DONE:
                break
            if status == walks.NO_WAY_OUT:
                raise PatternedError("a cell has a weight but no derivation, so the grammar was not solved exactly")
            terms *= thresholds.WALK_GROWTH if status == walks.NEEDS_POOL else 1
            steps *= thresholds.WALK_GROWTH if status == walks.NEEDS_STEPS else 1
        rows = trail.steps[: width * trail.counts[walks.STEPS]].reshape(-1, width)
        uses = trail.uses[: trail.counts[walks.USES]]
        return Walks(self, rows, _counts(trail.step_ends), uses, _counts(trail.use_ends), seed)

    def _bound(self, loose_values: int, offsets: Any) -> Charts:
        """The numbers that the script needs. A loose variable takes only its first `loose_values`."""
        sizes = self.sizes | {loose_size(name): min(size, loose_values) for name, size in self.sizes.items()}
        entries, scales, count = [np.zeros(0, np.int64)], [], 0
        for scale in self.assembly.scales:
            match scale:
                case ("origin", name) if name in self.charts:
                    scales.append(self.charts[name].origin)
                case ("origin" | "index" as kind, *names):
                    tables = [self.tables[name].ravel() for name in names]
                    entries.append(tables[0] if kind == "origin" else _sorted_index(tables))
                    scales.append(count)
                    count += len(entries[-1])
                case ("stride", name, axis):
                    shape = self.charts[name].stored_shape if name in self.charts else self.tables[name].shape
                    scales.append(strides_of(shape)[axis])
                case ("rows", *names):
                    scales.append(min(len(self.tables[name]) for name in names))
                case _:
                    scales.append(1 if scale is None else sizes[str(scale)])
        origins = np.array([chart.origin for chart in self._derived], np.int64)
        strides = np.array([stride for chart in self._derived for stride in chart.strides], np.int64)
        return Charts(
            self._weights, origins, strides, self.assembly.coefficients(scales), np.concatenate(entries), offsets
        )


def _sorted_index(tables: Sequence[Indices]) -> Indices:
    """The rows in the order of their entries, and then each table's entries in that order."""
    rows = min(map(len, tables))
    order = np.lexsort([table[:rows] for table in reversed(tables)])
    return np.concatenate([order, *(table[order] for table in tables)])


def _counts(ends: Indices) -> Indices:
    return ends - np.append(0, ends[:-1])  # `np.diff` broadcasts what it prepends, which a small walk would notice
