"""Fold the phenylalanine transfer RNA of yeast into its cloverleaf, with a toy model of stacked base pairs."""

import torch

import patterned as pt

# Any[i,j] folds the bases from i up to j. In Stem[i,j], bases i and j pair, and in Loose[i,j] the two ends do not pair
# with each other. So each structure has just one derivation.
RULES = """
shape base[n], Any[n+1,n+1], Loose[n+1,n+1], Stem[n,n]
Z += Any[0,n]
Any[i,j] += Loose[i,j] + Stem[i,j-1]
Loose[i,i] += one
Loose[i,j+1] += Any[i,j]
Loose[i,j+1] += Any[i,k] * Stem[k,j] if i < k
Stem[i,j] += pair[base[i],base[j]] * (Stem[i+1,j-1] * stack + Loose[i+1,j] * loop) if i + 3 < j
"""
RNA = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA"
BONDS = {"GC": 2.0, "AU": 1.0, "GU": 0.3}  # log-weights, as are those of a stack and a loop

base = ["ACGU".index(letter) for letter in RNA]
pair = torch.tensor([[BONDS.get(a + b, BONDS.get(b + a, -torch.inf)) for b in "ACGU"] for a in "ACGU"])


def dots_and_brackets(partners):
    """partners[i] is the later base that pairs with i, or -1."""
    return "".join("(" if j >= 0 else ")" if i in partners else "." for i, j in enumerate(partners))


# With weights of 1 in the real semiring, the sum counts the structures.
count = pt.sum_product(pt.parse_fgg(RULES, base=base, pair=pair.isfinite(), stack=1.0, loop=1.0))
print(f"{count.item():.1e} structures")

folder = pt.GrammarModule(RULES, {"pair": pair, "stack": 1.5, "loop": -6.0}, semiring=pt.LogSemiring())
structures = folder.distribution(base=base)
best = structures.topk(3)
print(RNA)
for partners, chance in zip(best.labels("Stem").tolist(), best.log_prob.exp(), strict=True):
    print(dots_and_brackets(partners), f"{chance:.0%}")

chances = structures.marginals("Stem").to_dense()
print(f"{chances.sum():.0f} pairs on average")
