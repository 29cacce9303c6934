"""Passes that make a circuit smaller and shallower. Cells keep their numbers."""

from __future__ import annotations

import numpy as np

from .. import thresholds
from ..kernels.graphs import graph_of, group_by, reachable
from ..kernels.tiers import foresee
from ..solve import ONE, Monomials
from .circuit import Circuit


def drop_unneeded(circuit: Circuit) -> Circuit:
    """The circuit with exactly the products on which an output depends."""
    readers, read = circuit.edges()
    foresee(thresholds.STEPS_PER_FACTOR * len(read))
    inner = ~circuit.cells.is_input[read]
    needed = reachable(graph_of(circuit.size, readers[inner], read[inner]), circuit.output_cells)
    if (needed | circuit.cells.is_input).all():
        return circuit._replace(blocks={signature: rows for signature, rows in circuit.blocks.items() if len(rows)})
    blocks = {signature: rows[needed[rows[:, 0]]] for signature, rows in circuit.blocks.items()}
    return circuit._replace(
        monomials=circuit.monomials.select(np.flatnonzero(needed[circuit.monomials.targets])),
        blocks={signature: rows for signature, rows in blocks.items() if len(rows)},
    )


def fuse_chains(circuit: Circuit) -> Circuit:
    """Multiply out each scalar that is one product and is read once, so that a chain takes one level, not many.

    Afterwards such a cell remains only as an output or beside a block, `ONE` is a factor only where it stands
    alone, and monomials come in the order of their targets. There must be no unneeded products.
    """
    targets, factors = circuit.monomials.targets, circuit.monomials.factors
    owners = np.arange(len(targets)).repeat(circuit.monomials.degrees)  # the monomial of each entry of `factors`
    passing = (np.bincount(targets, minlength=circuit.size) == 1) & (np.bincount(factors, minlength=circuit.size) == 1)
    for pinned in circuit.output_cells, *circuit.blocks.values():
        passing[pinned] = False

    reader = np.empty(circuit.size, np.int64)
    reader[factors] = owners
    # Pointer jumping finds the monomial at the top of each chain.
    top = np.where(passing[targets], reader[targets], np.arange(len(targets)))
    while not np.array_equal(further := top[top], top):
        top = further

    kept = np.flatnonzero(~passing[targets])
    kept = kept[group_by(targets[kept], circuit.size).members]
    renumbered = np.empty(len(targets), np.int64)
    renumbered[kept] = np.arange(len(kept))
    entries = np.flatnonzero(~passing[factors] & (factors != ONE))
    new_owners = renumbered[top[owners[entries]]]
    degrees = np.bincount(new_owners, minlength=len(kept))
    bare = np.flatnonzero(degrees == 0)
    order = group_by(np.concatenate([new_owners, bare]), len(kept)).members
    new_factors = np.concatenate([factors[entries], np.full(len(bare), ONE)])[order]
    return circuit._replace(monomials=Monomials(targets[kept], degrees.clip(1), new_factors))
