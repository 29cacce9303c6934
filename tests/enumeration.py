"""Listing derivations one by one, the heaviest first. It uses nothing of the library but a grammar's graphs.

A cell is a name with some indices. `terms` gives the cells of each term of each derived cell, and `weights` the plain
weights of the other tensors.
"""

import heapq
import itertools
import math
from collections import Counter

from scipy.stats import chisquare


def terms_of_graphs(fgg):
    terms = {}
    for rule in fgg.all_rules():
        nodes = rule.rhs.nodes()
        for indices in itertools.product(*map(range, fgg.shape(nodes))):
            at = dict(zip(nodes, indices, strict=True))
            cells = [(edge.label.name, tuple(at[node] for node in edge.nodes)) for edge in rule.rhs.edges()]
            terms.setdefault((rule.lhs.name, tuple(at[node] for node in rule.rhs.ext)), []).append(cells)
    return terms


def totals_of(terms, weights):
    """Each cell's total weight, by plain iteration, or None if that does not settle."""
    totals = Counter(
        {(name, at): x[at] for name, x in weights.items() for at in itertools.product(*map(range, x.shape))}
    )
    for _ in range(200):
        after = {cell: sum(math.prod(float(totals[x]) for x in cells) for cells in own) for cell, own in terms.items()}
        if all(totals[cell] == total for cell, total in after.items()):
            return totals if all(map(math.isfinite, after.values())) else None
        for cell, total in after.items():
            totals[cell] = total
    return None


def derivations_of(roots, terms, totals, missing=0.0, most=3000):
    """The weight and the used cells of each derivation of some cells, until at most a share is `missing`.

    It is None if that takes too many. A partial derivation is ranked by the total weight of its completions.
    """
    arrivals, found, whole = itertools.count(), [], sum(totals[root] for root in roots)
    agenda = [(-totals[root], next(arrivals), (root,), (root,)) for root in roots if totals[root]]
    heapq.heapify(agenda)
    left = whole
    while agenda and not (missing and left < missing * whole and len(found) > 12):
        weight, _, pending, used = heapq.heappop(agenda)
        if len(found) > most or len(agenda) > 100 * most:
            return None
        if not pending:
            found.append((-weight, Counter(used)))
            left += weight
            continue
        for cells in terms[pending[0]]:
            if share := math.prod(totals[x] for x in cells) / totals[pending[0]]:
                rest = (*(x for x in cells if x in terms), *pending[1:])
                heapq.heappush(agenda, (weight * share, next(arrivals), rest, (*used, *cells)))
    return found


def uses_in(tree):
    """The cells that an `FGGDerivation` uses. Each child must derive the cell of its edge."""
    uses = Counter([(tree.rule.lhs.name, tree.externals)])
    for step in tree.walk():
        assert list(step.asst) == list(step.rule.rhs.nodes())
        for edge in step.rule.rhs.edges():
            uses[edge.label.name, (cell := tuple(step.asst[node] for node in edge.nodes))] += 1
            if edge.label.is_nonterminal:
                assert (step.children[edge].rule.lhs, step.children[edge].externals) == (edge.label, cell)
    return uses


def assert_drawn_from(samples, probabilities):
    seen = Counter(samples)
    assert set(seen) <= set(probabilities)
    # The likeliest outcomes are judged one by one, and the others in runs large enough for the test.
    bins = [[0, 0.0]]
    for outcome in sorted(probabilities, key=probabilities.get):
        if bins[-1][1] >= 10:
            bins.append([0, 0.0])
        bins[-1][0] += seen[outcome]
        bins[-1][1] += probabilities[outcome] * len(samples)
    assert len(bins) == 1 or chisquare(*zip(*bins, strict=True)).pvalue > 1e-5
