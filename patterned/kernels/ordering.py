"""An order of elimination with little fill: approximate minimum degree, after Amestoy, Davis and Duff.

Eliminating a variable leaves an *element*, which stands for the clique of its neighbours. Variables with the same
neighbours merge, and their *weight* counts them. Each element becomes one front, so the search also gives the exact
cost of the elimination, and can give up as soon as that is too high.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds
from .graphs import Groups
from .tiers import Ints, Kernel, ints

_NONE = -1
_VARIABLE, _HUB, _ELEMENT, _GONE = range(4)


class Fronts(NamedTuple):
    """Fronts in an order in which a stack can hold what each leaves for its parent."""

    #: The place of each variable in the order of elimination. Front f eliminates those from `pivot_starts[f]`.
    places: Ints
    pivot_starts: Ints
    #: From `border_starts[f]`, the places of its other variables.
    border_starts: Ints
    borders: Ints
    parents: Ints


class _Quotient(NamedTuple):
    """The graph of variables and elements. All but the first two are by node."""

    #: A variable's list holds its elements, then its variables. An element's list holds variables, and is never
    #: changed; `pool_weights` are their weights when it was made.
    pool: Ints
    pool_weights: Ints
    starts: Ints
    lengths: Ints
    element_counts: Ints
    kinds: Ints
    weights: Ints
    #: For a variable, a bound on the weight of its neighbours. For an element, that weight.
    degrees: Ints
    #: The variables merged into one form a linked list behind it.
    next_member: Ints
    last_member: Ints
    #: The element that absorbed an element, and all elements in the order of their making.
    parents: Ints
    made: Ints


class _Room(NamedTuple):
    #: Doubly linked lists of the variables of each degree.
    heads: Ints
    following: Ints
    preceding: Ints
    #: The last pivot to meet each node, and for an element, its weight outside that pivot's.
    met_by: Ints
    outside: Ints
    #: Lists of the variables whose neighbours have one hash, and marks for comparing them.
    buckets: Ints
    hashes: Ints
    marks: Ints


def order_fronts(neighbours: Groups, most_operations: float, most_entries: int) -> Fronts | None:
    """None if the elimination would exceed either limit. The graph is symmetric, and may repeat an edge."""
    size, edges = len(neighbours.starts) - 1, len(neighbours.members)
    # The elements' lists are no longer than their fronts' borders, whose squares count as operations.
    listed = min(most_entries / 2, size**2 / 2, math.sqrt(size * most_operations))
    room = min(edges + 2 * size + int(listed), 2**31 - 1)
    graph = _Quotient(
        *(ints(room), ints(room), ints(size), ints(size), ints(size, 0), ints(size, _VARIABLE), ints(size, 1)),
        *(ints(size), ints(size, _NONE), np.arange(size, dtype=np.int32), ints(size, _NONE), ints(size)),
    )
    scratch = _Room(*(ints(size + 1, _NONE) for _ in _Room._fields))
    hub_degree = int(16 + 10 * math.sqrt(size))
    count = _search(20 * edges, neighbours, graph, scratch, hub_degree, float(most_operations), float(most_entries))
    if count == _NONE:
        return None
    made = graph.made[:count]
    fronts = Fronts(
        ints(size), ints(count + 1, 0), ints(count + 1, 0), ints(int(graph.degrees[made].sum())), ints(count)
    )
    _lay_out(len(fronts.borders) + size, graph, made, ints(size, 1), ints(size), ints(count), fronts)
    return fronts


@Kernel
def _search(
    neighbours: Groups, graph: _Quotient, room: _Room, hub_degree: int, operations: float, entries: float
) -> int:
    """Returns the number of elements. Hubs would be scanned at nearly every step, so they wait for a last front."""
    size, end = len(graph.starts), _load(neighbours, graph, room, hub_degree)
    most_effort = thresholds.ORDERING_EFFORT * end + operations / thresholds.OPERATIONS_PER_EFFORT
    count, left, least, effort = 0, size, 0, 0
    while True:
        while least < size and room.heads[least] == _NONE:
            least += 1
        if least == size:
            break
        if end + left > len(graph.pool) or effort > most_effort:
            return _NONE
        pivot = room.heads[least]
        _unlink(graph, room, pivot)
        end = _make_element(graph, room, pivot, end)
        members = graph.pool[graph.starts[pivot] : end]
        _weigh_elements(graph, room, pivot, members)
        for place in range(len(members)):
            if graph.kinds[members[place]] == _VARIABLE:
                effort += graph.lengths[members[place]]
                _update(graph, room, pivot, members[place])
        for place in range(len(members)):
            if graph.kinds[members[place]] == _VARIABLE:
                _merge_bucket(graph, room, room.hashes[members[place]])
        left -= graph.weights[pivot]
        least = min(least, _finish_element(graph, room, pivot, left))
        end = graph.starts[pivot] + graph.lengths[pivot]
        graph.made[count], count = pivot, count + 1
        eliminated, border = 1.0 * graph.weights[pivot], 1.0 * graph.degrees[pivot]
        operations -= eliminated * (border * (border + eliminated) + eliminated * eliminated / 3)
        entries -= eliminated * (2 * border + eliminated)
        if operations < border * border * border / 3 or entries < border * border:  # its border is a clique already
            return _NONE
    if operations < left / 3 * left * left or entries < 1.0 * left * left:
        return _NONE
    return _gather_hubs(graph, count)


def _load(neighbours: Groups, graph: _Quotient, room: _Room, hub_degree: int) -> int:
    end = 0
    for node in range(len(graph.starts)):
        graph.starts[node], room.outside[node] = end, node
        for edge in range(neighbours.starts[node], neighbours.starts[node + 1]):
            other = neighbours.members[edge]
            if room.outside[other] != node:
                graph.pool[end], room.outside[other] = other, node
                end += 1
        graph.lengths[node] = graph.degrees[node] = end - graph.starts[node]
        if graph.degrees[node] > hub_degree:
            graph.kinds[node] = _HUB
        else:
            _link(graph, room, node)
    return end


def _link(graph: _Quotient, room: _Room, node: int) -> None:
    after = room.heads[graph.degrees[node]]
    room.following[node], room.preceding[node], room.heads[graph.degrees[node]] = after, _NONE, node
    if after != _NONE:
        room.preceding[after] = node


def _unlink(graph: _Quotient, room: _Room, node: int) -> None:
    before, after = room.preceding[node], room.following[node]
    if before == _NONE:
        room.heads[graph.degrees[node]] = after
    else:
        room.following[before] = after
    if after != _NONE:
        room.preceding[after] = before


def _make_element(graph: _Quotient, room: _Room, pivot: int, end: int) -> int:
    """Unite the pivot's variables with those of its elements, which it absorbs. Returns the new end of the pool."""
    first, elements, start = graph.starts[pivot], graph.element_counts[pivot], end
    graph.kinds[pivot], graph.degrees[pivot] = _ELEMENT, 0
    for turn in range(elements + 1):
        begin, stop = first + elements, first + graph.lengths[pivot]
        if turn < elements:
            element = graph.pool[first + turn]
            if graph.kinds[element] != _ELEMENT:
                continue
            begin, stop = graph.starts[element], graph.starts[element] + graph.lengths[element]
            graph.kinds[element], graph.parents[element] = _GONE, pivot
        for place in range(begin, stop):
            node = graph.pool[place]
            if graph.kinds[node] <= _HUB and room.met_by[node] != pivot:
                graph.pool[end], room.met_by[node] = node, pivot
                graph.degrees[pivot] += graph.weights[node]
                end += 1
                if graph.kinds[node] == _VARIABLE:
                    _unlink(graph, room, node)
    graph.starts[pivot], graph.lengths[pivot] = start, end - start
    return end


def _weigh_elements(graph: _Quotient, room: _Room, pivot: int, members: Ints) -> None:
    for member in range(len(members)):
        node = members[member]
        for place in range(graph.starts[node], graph.starts[node] + graph.element_counts[node]):
            element = graph.pool[place]
            if room.met_by[element] != pivot:
                room.met_by[element], room.outside[element] = pivot, graph.degrees[element]
            room.outside[element] -= graph.weights[node]


def _update(graph: _Quotient, room: _Room, pivot: int, node: int) -> None:
    """Prune a list of what the pivot's element now covers, add that element, and hash the list."""
    pool, first = graph.pool, graph.starts[node]
    end, degree, total = first, 0, 0
    for place in range(first, first + graph.element_counts[node]):
        other = pool[place]
        if graph.kinds[other] == _ELEMENT:
            if room.outside[other]:
                pool[end], end, degree, total = other, end + 1, degree + room.outside[other], total + other
            else:
                graph.kinds[other], graph.parents[other] = _GONE, pivot
    middle = end
    for place in range(first + graph.element_counts[node], first + graph.lengths[node]):
        other = pool[place]
        if graph.kinds[other] <= _HUB and room.met_by[other] != pivot:
            pool[end], end, degree, total = other, end + 1, degree + graph.weights[other], total + other
    if end == first:  # it has no other neighbours, so it can go with the pivot
        graph.degrees[pivot] -= graph.weights[node]
        _merge(graph, pivot, node)
        return
    pool[end] = pool[middle]  # there is room, since the list has lost the pivot or one of its elements
    pool[middle] = pivot
    graph.element_counts[node], graph.lengths[node] = middle + 1 - first, end + 1 - first
    graph.degrees[node], bucket = min(graph.degrees[node], degree), total % len(graph.starts)
    room.hashes[node], room.following[node], room.buckets[bucket] = bucket, room.buckets[bucket], node


def _merge_bucket(graph: _Quotient, room: _Room, bucket: int) -> None:
    node, room.buckets[bucket] = room.buckets[bucket], _NONE
    while node != _NONE and room.following[node] != _NONE:
        if graph.kinds[node] == _VARIABLE:
            own = graph.pool[graph.starts[node] : graph.starts[node] + graph.lengths[node]]
            _mark(room.marks, own, node)
            other = room.following[node]
            while other != _NONE:
                is_same = graph.kinds[other] == _VARIABLE and graph.lengths[other] == len(own)
                for place in range(len(own) if is_same else 0):
                    is_same = is_same and room.marks[graph.pool[graph.starts[other] + place]] == node
                if is_same:
                    _merge(graph, node, other)
                other = room.following[other]
            _mark(room.marks, own, _NONE)
        node = room.following[node]


def _mark(marks: Ints, nodes: Ints, mark: int) -> None:
    for place in range(len(nodes)):
        marks[nodes[place]] = mark


def _merge(graph: _Quotient, node: int, other: int) -> None:
    graph.next_member[graph.last_member[node]], graph.last_member[node] = other, graph.last_member[other]
    graph.weights[node] += graph.weights[other]
    graph.kinds[other] = _GONE


def _finish_element(graph: _Quotient, room: _Room, pivot: int, left: int) -> int:
    """Drop the merged variables from its list, and give the others their degrees. Returns the least of those."""
    first = graph.starts[pivot]
    end, least = first, len(graph.starts)
    for place in range(first, first + graph.lengths[pivot]):
        node = graph.pool[place]
        if graph.kinds[node] <= _HUB:
            graph.pool[end], graph.pool_weights[end], end = node, graph.weights[node], end + 1
        if graph.kinds[node] == _VARIABLE:
            graph.degrees[node] = min(graph.degrees[node] + graph.degrees[pivot], left) - graph.weights[node]
            least = min(least, graph.degrees[node])
            _link(graph, room, node)
    graph.lengths[pivot] = end - first
    return least


def _gather_hubs(graph: _Quotient, count: int) -> int:
    last = _NONE
    for node in range(len(graph.starts)):
        if graph.kinds[node] == _HUB:
            if last == _NONE:
                last, graph.lengths[node], graph.degrees[node] = node, 0, 0
            else:
                _merge(graph, last, node)
    if last == _NONE:
        return count
    for number in range(count):
        if graph.parents[graph.made[number]] == _NONE:
            graph.parents[graph.made[number]] = last
    graph.made[count] = last
    return count + 1


@Kernel
def _lay_out(graph: _Quotient, made: Ints, sizes: Ints, numbers: Ints, elements: Ints, fronts: Fronts) -> None:
    """Number the elements in postorder, from the sizes of their subtrees."""
    count = len(made)
    for turn in range(count):
        if graph.parents[made[turn]] != _NONE:
            sizes[graph.parents[made[turn]]] += sizes[made[turn]]
    free = count
    for turn in range(count - 1, -1, -1):  # once an element has its number, `sizes` holds the end of its children's
        element = made[turn]
        parent = graph.parents[element]
        number = (free if parent == _NONE else sizes[parent]) - 1
        if parent == _NONE:
            free -= sizes[element]
        else:
            sizes[parent] -= sizes[element]
        numbers[element], sizes[element], elements[number] = number, number, element
        fronts.parents[number] = _NONE if parent == _NONE else numbers[parent]
    place = 0
    for number in range(count):
        member = elements[number]
        while member != _NONE:
            fronts.places[member], place, member = place, place + 1, graph.next_member[member]
        fronts.pivot_starts[number + 1] = place
    end = 0
    for number in range(count):
        first = graph.starts[elements[number]]
        for entry in range(first, first + graph.lengths[elements[number]]):
            for member in range(graph.pool_weights[entry]):  # those that a variable stood for are neighbours in order
                fronts.borders[end], end = fronts.places[graph.pool[entry]] + member, end + 1
        fronts.border_starts[number + 1] = end
