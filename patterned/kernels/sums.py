"""Cells that are sums of products of cells, one after another, in the real or the log semiring.

The cells that are computed come first in `values`, each after all that it reads but its own cycle. The inputs follow.
"""

import math
from typing import NamedTuple

from .. import thresholds
from .arithmetic import plus, times, zero
from .graphs import Groups
from .tiers import AHEAD, Floats, Ints, Kernel, ints, prefetch


class Sums(NamedTuple):
    """Cell c has the terms from `terms[c]` to `terms[c + 1]`, and term t the `factors` from `starts[t]` likewise."""

    terms: Ints
    starts: Ints
    factors: Ints

    @staticmethod
    def with_room(cells: int, terms: int, factors: int) -> "Sums":
        return Sums(ints(cells + 1), ints(terms + 1), ints(factors))

    @property
    def graph(self) -> Groups:
        """From each cell to those that it reads."""
        return Groups(self.starts[self.terms], self.factors)


class Cycles(NamedTuple):
    """Runs of cells that depend on each other."""

    starts: Ints
    stops: Ints
    #: The number of factors in a cycle's terms that are its own cells, and whether no term has two of them.
    entries: Ints
    linear: Ints


@Kernel
def count_terms(targets: Ints, degree: int, counts: Ints) -> None:
    """Add terms of one degree to their cells' counts of terms and of factors, which lie side by side."""
    for term in range(len(targets)):
        prefetch(counts, 2 * targets[min(term + 8 * AHEAD, len(targets) - 1)])
        counts[2 * targets[term]] += 1
        counts[2 * targets[term] + 1] += degree


@Kernel
def place_terms(targets: Ints, factors: Ints, degree: int, free: Ints, sums: Sums) -> None:
    """Put terms of one degree at their cells' `free` term and factor. Factor k of each is in part k of `factors`."""
    count = len(targets)
    for term in range(count):
        if term + 8 * AHEAD < count:
            prefetch(free, 2 * targets[term + 8 * AHEAD])
            prefetch(sums.starts, free[2 * targets[term + 4 * AHEAD]])
            prefetch(sums.factors, free[2 * targets[term + 4 * AHEAD] + 1])
        pair = 2 * targets[term]
        sums.starts[free[pair]] = start = free[pair + 1]
        for k in range(degree):
            sums.factors[start + k] = factors[k * count + term]
        free[pair] += 1
        free[pair + 1] += degree


@Kernel
def reorder(sums: Sums, components: Groups, numbers: Ints, ordered: Sums, cycles: Cycles, is_large: bool) -> int:
    """Copy the sums in the order of their strong components, under new `numbers`. Returns the number of cycles."""
    terms, starts, factors = sums
    new_terms, new_starts, new_factors = ordered
    bounds, members = components
    count, found, next_term, next_factor = len(numbers), 0, 0, 0
    for component in range(len(bounds) - 1):
        first, stop, entries, linear = bounds[component], bounds[component + 1], 0, True
        for cell in range(first, stop):
            new_terms[cell], old = next_term, members[cell]
            if is_large and cell + 4 * AHEAD < len(members):
                _prefetch_sums(sums, members[cell:], numbers)
            for term in range(terms[old], terms[old + 1]):
                new_starts[next_term], before = next_factor, entries
                for entry in range(starts[term], starts[term + 1]):
                    factor = factors[entry]
                    if factor < count:
                        factor = numbers[factor]
                        if factor >= first:
                            entries += 1
                    new_factors[next_factor] = factor
                    next_factor += 1
                next_term += 1
                if entries > before + 1:
                    linear = False
        if entries:
            cycles.starts[found], cycles.stops[found] = first, stop
            cycles.entries[found], cycles.linear[found] = entries, linear
            found += 1
    new_terms[len(members)], new_starts[next_term] = next_term, next_factor
    return found


def _prefetch_sums(sums: Sums, coming: Ints, numbers: Ints) -> None:
    """Each step reads what the one before it fetched a few cells ago. A sum may straddle two lines of cache."""
    terms, starts, factors = sums
    prefetch(terms, coming[4 * AHEAD])
    for end in range(2):
        prefetch(starts, terms[coming[3 * AHEAD] + end])
        prefetch(factors, starts[terms[coming[2 * AHEAD] + end]])
    for entry in range(starts[terms[coming[AHEAD]]], starts[terms[coming[AHEAD] + 1]]):
        prefetch(numbers, min(factors[entry], len(numbers)))


def product(sums: Sums, term: int, skipped: int, values: Floats, logs: bool) -> float:
    """That of a term's factors, but for the one whose place in `factors` is `skipped`."""
    _, starts, factors = sums
    result = 0.0 if logs else 1.0  # without a call, which is slow in the interpreter
    for entry in range(starts[term], starts[term + 1]):
        if entry != skipped:
            result = result + values[factors[entry]] if logs else result * values[factors[entry]]
    if result != result:
        for entry in range(starts[term], starts[term + 1]):
            if entry != skipped and values[factors[entry]] == zero(logs):
                return zero(logs)
    return result


def evaluate(sums: Sums, first: int, stop: int, values: Floats, logs: bool) -> None:
    terms = sums.terms
    for cell in range(first, stop):
        total, largest = 0.0, -math.inf  # in logarithms, the total is counted in units of the largest term so far
        for term in range(terms[cell], terms[cell + 1]):
            value = product(sums, term, -1, values, logs)
            if not logs:
                total += value
            elif value > largest:
                total, largest = 1 + total * math.exp(largest - value) if total else 1.0, value
            elif abs(value) < math.inf:
                total += math.exp(value - largest)
        values[cell] = total if not logs else largest + math.log(total) if total > 1 else largest


@Kernel
def add_up(sums: Sums, first: int, values: Floats, totals: Floats) -> None:
    """The real sums of some cells from `first` on, which are not stored."""
    for row in range(len(totals)):
        total = 0.0
        for term in range(sums.terms[first + row], sums.terms[first + row + 1]):
            total += product(sums, term, -1, values, False)
        totals[row] = total


@Kernel
def leave_out(sums: Sums, terms: Ints, entries: Ints, values: Floats, products: Floats) -> None:
    """The real products of some terms, each without one entry of `factors`."""
    for k in range(len(terms)):
        products[k] = product(sums, terms[k], entries[k], values, False)


def pass_down(
    sums: Sums, cell: int, gradient: float, own: int, values: Floats, gradients: Floats, room: Floats, logs: bool
) -> None:
    """Add a cell's share to the gradient of each of its factors. `room` is as long as the longest term.

    Its own cycle begins at `own`. Those cells may be passed over, since their adjoints are known already.
    """
    terms, starts, factors = sums
    if not gradient:
        return
    count = len(terms) - 1
    for term in range(terms[cell], terms[cell + 1]):
        first, stop = starts[term], starts[term + 1]
        if logs:
            flow = _share(product(sums, term, -1, values, logs), values[cell], gradient)
            for entry in range(first, stop):
                if not own <= factors[entry] < count:
                    gradients[factors[entry]] += flow
        elif stop == first + 2 and not (values[factors[first]] * values[factors[first + 1]] * gradient) * 0:
            left, right = factors[first], factors[first + 1]  # all three numbers are finite
            if not own <= left < count:
                gradients[left] += gradient * values[right]
            if not own <= right < count:
                gradients[right] += gradient * values[left]
        else:
            after = 1.0
            for entry in range(stop - 1, first - 1, -1):
                room[entry - first], longer = after, after * values[factors[entry]]
                after = longer if longer == longer else times(after, values[factors[entry]], False)
            before = gradient
            for entry in range(first, stop):
                factor = factors[entry]
                flow, longer = before * room[entry - first], before * values[factor]
                gradients[factor] += flow if flow == flow else times(before, room[entry - first], False)
                before = longer if longer == longer else times(before, values[factor], False)


def _share(term: float, total: float, gradient: float) -> float:
    """The gradient of one term of a sum of logarithms. In a divergent cycle, each term is used without end."""
    if term == -math.inf:
        return 0.0
    if total == math.inf:
        return gradient if term == math.inf or abs(gradient) == math.inf else 0.0
    return times(gradient, math.exp(min(term - total, 0.0)), False)


def way_out(sums: Sums, term: int, owner: int, owners: Ints, values: Floats, logs: bool) -> float:
    """The weight with which a term outside a cycle reads an earlier cell of the nonterminal `owner`."""
    for entry in range(sums.starts[term], sums.starts[term + 1]):
        factor = sums.factors[entry]
        if factor < len(owners) and owners[factor] == owner:
            return product(sums, term, entry, values, logs)
    return zero(logs)


class Linear(NamedTuple):
    """A linear cycle as x = constant + matrix · x, with the matrix by rows."""

    starts: Ints
    columns: Ints
    weights: Floats
    constant: Floats
    ways_out: Floats


@Kernel
def as_linear(sums: Sums, first: int, owners: Ints, values: Floats, linear: Linear, logs: bool) -> int:
    """Fill in the cycle that begins at the cell `first`. Returns whether any weight is made of computed cells."""
    terms, starts, factors = sums
    size, found, is_computed = len(linear.constant), 0, False
    is_large = size > thresholds.UNCACHED_CELLS
    for row in range(size):
        linear.starts[row], constant, out = found, zero(logs), zero(logs)
        for term in range(terms[first + row], terms[first + row + 1]):
            own, earlier = -1, False
            for entry in range(starts[term], starts[term + 1]):
                if is_large:
                    ahead = factors[min(entry + 16 * AHEAD, len(factors) - 1)]
                    prefetch(values, max(ahead, first + size))
                if factors[entry] < first:
                    earlier = True
                elif factors[entry] < first + size:
                    own = entry
            weight = product(sums, term, own, values, logs)
            if own >= 0:
                linear.columns[found], linear.weights[found] = factors[own] - first, weight
                found, is_computed = found + 1, is_computed or earlier
            else:
                constant = plus(constant, weight, logs)
                if earlier:
                    out = plus(out, way_out(sums, term, owners[first + row], owners, values, logs), logs)
        linear.constant[row], linear.ways_out[row] = constant, out
    linear.starts[size] = found
    return is_computed


@Kernel
def add_backwards(pairs: Ints, weights: Floats) -> None:
    """For each pair of cells from the last, add the weight of the second to that of the first."""
    for number in range(len(pairs) // 2):
        place = len(pairs) - 2 * number - 2
        weights[pairs[place]] += weights[pairs[place + 1]]


@Kernel
def substitute(starts: Ints, factors: Ints, outer: Ints, cuts: Ints, inner: Ints, found: Ints) -> None:
    """List the factors of each outer term, with those of the inner one, if any, for the entry where it is cut."""
    count = 0
    for place in range(len(outer)):
        for entry in range(starts[outer[place]], starts[outer[place] + 1]):
            first, stop = entry, entry + 1
            if entry == cuts[outer[place]]:
                first, stop = starts[inner[place]], starts[inner[place] + 1]
            for own in range(first, stop):
                found[count] = factors[own]
                count += 1
