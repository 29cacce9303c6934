"""Felsenstein's pruning, over all sites and all the ancestors of one height at a time."""

from typing import NamedTuple

import torch


class Level(NamedTuple):
    """The ancestors whose children are ready. `order` moves the orphans into elders, youngers and those who wait."""

    ancestors: list
    order: list


def levels_of(species, elder, younger):
    """The orphans start as the species. After a level they are its ancestors, and then those who waited."""
    orphans, pending = list(range(species)), dict(enumerate(zip(elder, younger, strict=True), species))
    while pending:
        place = {node: index for index, node in enumerate(orphans)}
        ready = [node for node, children in pending.items() if all(child in place for child in children)]
        elders, youngers = zip(*map(pending.pop, ready), strict=True)
        joined = [place.pop(child) for child in elders + youngers]
        yield Level(ready, [*joined, *place.values()])
        orphans = [*ready, *place]


def phylogeny(observed, elder, younger, frequency, mutation):
    """`sent[orphan, a, site]` is the chance of what is observed under it, given that its parent has the base a."""
    species, device = len(observed), observed.device
    levels = list(levels_of(species, *torch.stack([elder, younger]).tolist()))
    orders = torch.tensor([index for level in levels for index in level.order], device=device)
    nodes = torch.tensor([*range(species), *(node for level in levels for node in level.ancestors)], device=device)
    branches = mutation.index_select(0, nodes).split([species, *(len(level.ancestors) for level in levels)])

    below = (observed[:, None] == torch.arange(len(frequency), device=device)[:, None]).to(mutation.dtype)
    waiting = below[:0]
    steps = zip(levels, orders.split([len(level.order) for level in levels]), branches[:-1], strict=True)
    for level, order, branch in steps:
        sent, count = torch.cat([branch @ below, waiting]), len(level.ancestors)
        elders, youngers, waiting = sent.index_select(0, order).split([count, count, len(order) - 2 * count])
        below = elders * youngers
    return frequency @ below[0]
