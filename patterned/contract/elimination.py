"""Orders in which to sum out letters, given the sets of letters that occur together."""

from __future__ import annotations

import heapq
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from .. import thresholds


def min_fill_order(
    scopes: Iterable[Collection[int]],
    kept: Collection[int],
    sizes: Mapping[int, int] | Sequence[int],
    noise: random.Random | None = None,
) -> list[int]:
    """An order of elimination that adds few edges between letters. `noise` varies the choices."""
    neighbours = neighbour_sets([*scopes, kept])
    weighted = noise is not None and noise.random() < 0.5
    spread = 0.0 if noise is None else noise.choice([0.01, 0.2, 0.6])

    def score(letter: int) -> tuple[float, float]:
        near = neighbours[letter]
        if len(near) > thresholds.TOO_WIDE:  # such a letter goes last in any case, and counting would take long
            return float(len(near) ** 4), 0.0
        if weighted:
            fill = sum(sizes[a] * (sum([sizes[b] for b in near - neighbours[a]]) - sizes[a]) for a in near)
        else:
            fill = sum([len(near - neighbours[a]) - 1 for a in near])
        if noise is not None:
            return fill * (1 + spread * noise.random()), noise.random()
        return fill, sum([sizes[a] for a in near])

    scores = {letter: score(letter) for letter in neighbours if letter not in kept}
    heap = [(value, letter) for letter, value in scores.items()]
    heapq.heapify(heap)
    order = []
    while heap:
        value, letter = heapq.heappop(heap)
        if scores.get(letter) != value:
            continue
        del scores[letter]
        order.append(letter)
        near = neighbours.pop(letter)
        if len(near) > thresholds.TOO_WIDE:  # no order of the rest can help
            return order + sorted(scores, key=scores.__getitem__)
        changed = set(near)
        for a in near:
            neighbours[a].discard(letter)
            for b in near - neighbours[a] - {a}:
                changed |= neighbours[a] & neighbours[b]
                neighbours[a].add(b)
        # Once tables are this wide, the exact fill of letters that were not touched is not worth its cost.
        is_cheap = len(near) <= thresholds.TOO_WIDE // 2 or len(changed) < thresholds.MOST_RESCORED
        for other in changed if is_cheap else near:
            if other in scores:
                scores[other] = score(other)
                heapq.heappush(heap, (scores[other], other))
    return order


def sweep_order(scopes: Iterable[Collection[int]], kept: Collection[int]) -> list[int]:
    """A front that crosses the graph from one far end. On grids it is much narrower than min-fill's."""
    neighbours = neighbour_sets([*scopes, kept])

    def breadth_first(start: int) -> list[int]:
        found, seen = [start], {start}
        for letter in found:
            found += sorted(neighbours[letter] - seen, key=lambda other: len(neighbours[other]))
            seen |= neighbours[letter]
        return found

    order: dict[int, None] = {}
    for letter in neighbours:
        if letter not in order:
            order |= dict.fromkeys(breadth_first(breadth_first(letter)[-1]))
    return [letter for letter in order if letter not in kept]


def induced_width(scopes: Iterable[Collection[int]], order: Sequence[int]) -> int:
    """The most neighbours that a letter has when its turn comes. Letters that the order lacks are kept."""
    turns, later, widest = {x: turn for turn, x in enumerate(order)}, defaultdict[int, set[int]](set), 0
    for own in ([turns.get(x, len(order) + x) for x in scope] for scope in scopes if scope):
        later[min(own)].update(own)
    for turn in range(len(order)):
        if rest := later.pop(turn, set()) - {turn}:
            later[min(rest)] |= rest
            widest = max(widest, len(rest))
    return widest


def neighbour_sets(scopes: Iterable[Collection[int]]) -> dict[int, set[int]]:
    """The graph in which each scope is a clique. A letter that is in no scope has no neighbours."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for scope in scopes:
        for letter in scope:
            neighbours[letter].update(scope)
    for letter, near in neighbours.items():
        near.discard(letter)
    return neighbours
