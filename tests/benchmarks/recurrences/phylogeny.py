"""The likelihood of each site of an alignment on a tree, by Felsenstein's pruning."""

import numpy as np
from numba import njit

import patterned as pt

from .program import Program, vary

BASES = 4
BLOCK = 128  # sites at a time, so that the rival's messages stay in the cache


def draw_phylogeny(rng, species=100, sites=2000):
    """The species come first among the nodes. Each ancestor comes after its two children, so the root is last."""
    species, sites = vary(rng, species, sites)
    orphans, children = np.arange(species), np.empty((2, species - 1), int)
    for ancestor in range(species - 1):
        rng.shuffle(orphans)
        children[:, ancestor] = orphans[:2]
        orphans = np.append(orphans[2:], species + ancestor)
    return {
        "observed": rng.integers(BASES, size=(species, sites)),
        "elder": children[0],
        "younger": children[1],
        "frequency": rng.dirichlet(np.full(BASES, 10)),
        "mutation": rng.dirichlet(np.full(BASES, 10), (2 * species - 1, BASES)),
    }


@njit(fastmath=True)
def prune(observed, elder, younger, frequency, mutation, d_frequency, d_mutation):
    """The likelihoods of a block of sites. Adds to the gradients.

    `below[v, a]` is the chance of what is observed under v, given that v has the base a, and `sent[v, a]` is that
    given that its parent has.
    """
    (species, sites), root = observed.shape, len(mutation) - 1
    below, sent = np.empty((root + 1, BASES, sites)), np.zeros((root + 1, BASES, sites))
    for v in range(root + 1):
        for c in range(BASES):
            if v < species:
                for s in range(sites):
                    below[v, c, s] = observed[v, s] == c
            else:
                one, other = sent[elder[v - species], c], sent[younger[v - species], c]
                for s in range(sites):
                    below[v, c, s] = one[s] * other[s]
            for a in range(BASES):
                chance = mutation[v, a, c]
                for s in range(sites):
                    sent[v, a, s] += chance * below[v, c, s]

    likelihood, above = np.zeros(sites), np.zeros_like(below)
    for a in range(BASES):
        for s in range(sites):
            likelihood[s] += frequency[a] * below[root, a, s]
            d_frequency[a] += below[root, a, s]
            above[root, a, s] = frequency[a]
    for v in range(root, species - 1, -1):
        for child, sibling in (elder[v - species], younger[v - species]), (younger[v - species], elder[v - species]):
            for a in range(BASES):
                for c in range(BASES):
                    chance, total = mutation[child, a, c], 0.0
                    for s in range(sites):
                        total += above[v, a, s] * sent[sibling, a, s] * below[child, c, s]
                    d_mutation[child, a, c] += total
                    if child >= species:
                        into, outer, beside = above[child, c], above[v, a], sent[sibling, a]
                        for s in range(sites):
                            into[s] += chance * outer[s] * beside[s]
    return likelihood


def phylogeny(observed, elder, younger, frequency, mutation):
    gradients = np.zeros_like(frequency), np.zeros_like(mutation)
    blocks = (observed[:, start : start + BLOCK].copy() for start in range(0, observed.shape[1], BLOCK))
    likelihoods = [prune(block, elder, younger, frequency, mutation, *gradients) for block in blocks]
    return np.concatenate(likelihoods), *gradients


PHYLOGENY = Program(
    name="phylogeny",
    job="a phylogeny, 100 species, 2,000 sites",
    rules="""
    shape observed[species,sites], elder[ancestors], younger[ancestors], frequency[bases]
    shape Below[species+ancestors,sites,bases]
    Z[s] += frequency[a] * Below[-1,s,a]
    Below[v,s,observed[v,s]] += one
    Below[species+v,s,a] += Below[elder[v],s,x] * mutation[elder[v],a,x] *
                            Below[younger[v],s,y] * mutation[younger[v],a,y]
    """,
    semiring=pt.RealSemiring(),
    draw=draw_phylogeny,
    tiny={"species": 5, "sites": 6},
    by_hand=phylogeny,
)
