"""The form in which every cell is one number, and the passes that give it a `Schedule`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import thresholds
from ..engine import Constant, Label, ScalarInputs, ScalarLayout, ScalarOutput, Schedule, TensorStage
from ..kernels.graphs import strong_components
from ..kernels.sums import Cycles, Sums, reorder
from ..kernels.tiers import Ints, ints
from ..limits import check_memory
from ..pattern import Pattern
from ..solve import ONE
from .circuit import Circuit


class Scalars(NamedTuple):
    """Sums in no particular order. Some may be unneeded, and one without terms is zero."""

    sums: Sums
    layout: ScalarLayout

    def __str__(self) -> str:
        terms, starts, factors = (array.tolist() for array in self.sums)
        return "\n".join(
            f"c{cell} += {' * '.join(f'c{factor}' for factor in factors[starts[term] : starts[term + 1]])}"
            for cell in range(len(terms) - 1)
            for term in range(terms[cell], terms[cell + 1])
        )

    def check(self) -> None:
        self.layout.check(self.sums)


def place_inputs(patterns: Mapping[Label, Pattern], computed: int) -> tuple[list[ScalarInputs], dict[Label, int], int]:
    """Give tensors the cells after those computed and the one. Also returns the first cell of each, and the total."""
    by_shape: dict[tuple[int, ...], list[Label]] = defaultdict(list)
    for label, pattern in patterns.items():
        if pattern.count:
            by_shape[pattern.physical_shape].append(label)
    inputs, firsts, end = [], dict[Label, int](), computed + 1
    for shape, labels in by_shape.items():
        count = patterns[labels[0]].count
        cells = range(end, end + count * len(labels), count)
        firsts.update(zip(labels, cells, strict=True))
        inputs.append(ScalarInputs(labels, slice(end, cells.stop), shape))
        end = cells.stop
    return inputs, firsts, end


def gather_sums(circuit: Circuit) -> Scalars:
    """The same cells under new numbers, from a fused circuit without blocks."""
    monomials, computed = circuit.monomials, circuit.monomials.outs
    inputs, firsts, size = place_inputs({label: x.pattern for label, x in circuit.inputs.items()}, len(computed))
    starts, moves = [ONE], [len(computed) - ONE]  # the cells of each input move together
    for label, (_, _, cells) in circuit.inputs.items():
        if cells:
            starts.append(cells[0])
            moves.append(firsts[label] - cells[0])
    numbers = (np.arange(circuit.size) + np.repeat(moves, np.diff([*starts, circuit.size]))).astype(np.int32)
    numbers[computed] = np.arange(len(computed))
    terms, factors = np.append(monomials.sum_starts, len(monomials)), numbers[monomials.factors]
    sums = Sums(terms.astype(np.int32), np.append(monomials.starts, len(factors)).astype(np.int32), factors)
    outputs = {
        name: ScalarOutput(numbers[np.asarray(x.cells, np.int64)], x.pattern) for name, x in circuit.outputs.items()
    }
    constants: dict[Label, Constant] = {label: x for label, x in circuit.network.constants.items() if label in firsts}
    owners = circuit.cells.owner[computed].astype(np.int32)
    return Scalars(sums, ScalarLayout(size, owners, circuit.names, inputs, constants, outputs))


def schedule(scalars: Scalars, is_selective: bool, by_levels: Callable[[], TensorStage]) -> Schedule:
    """Just the needed sums, each after all that it reads but its own cycle, and each cycle in one run."""
    sums, layout = scalars
    count = len(layout.owners)
    components = strong_components(sums.graph, _concatenated([output.cells for output in layout.outputs.values()]))
    needed, numbers = components.members, ints(count)
    # The search's order suits a work list, and lets a sweep follow one term of each cell to its end. With many terms,
    # iteration gains more from reading the weights in their own order.
    keeps_order = not is_selective and len(sums.starts) > thresholds.FOLLOWED_TERMS * count
    for large in np.flatnonzero(np.diff(components.starts) > thresholds.UNCACHED_CELLS) if keeps_order else ():
        needed[components.starts[large] : components.starts[large + 1]].sort()
    numbers[needed] = np.arange(len(needed), dtype=np.int32)
    ordered = Sums.with_room(len(needed), len(sums.starts) - 1, len(sums.factors))
    cycles = Cycles(*(ints(len(components.starts)) for _ in Cycles._fields))
    found = reorder(
        2 * len(sums.factors), sums, components, numbers, ordered, cycles, count > thresholds.UNCACHED_CELLS
    )
    starts = ordered.starts[: ordered.terms[-1] + 1]

    def renumbered(cells: Ints) -> Ints:
        """An output that only passes an input along has that input's cells."""
        return numbers[cells] if len(cells) and cells[0] < count else cells

    outputs = {name: x._replace(cells=renumbered(x.cells)) for name, x in layout.outputs.items()}
    stage = Schedule(
        Sums(ordered.terms, starts, ordered.factors[: starts[-1]]),
        Cycles(*(column[:found].copy() for column in cycles)),
        layout._replace(owners=layout.owners[needed], outputs=outputs),
        by_levels,
    )
    check_memory(8 * stage.cost.elements, "this grammar's plan")
    return stage


def _concatenated(parts: Sequence[Ints]) -> Ints:
    return parts[0] if len(parts) == 1 else np.concatenate([ints(0), *parts])
