"""Align the starts of the alpha and beta chains of human haemoglobin, and say how sure each column is."""

import torch

import patterned as pt

# The first i letters of x and j of y end in a pair, a deletion or an insertion. Opening a gap costs extra.
RULES = """
shape x[n], y[m], Pair[n+1,m+1], Delete[n+1,m+1], Insert[n+1,m+1]
Z += Pair[n,m] + Delete[n,m] + Insert[n,m]
Pair[0,0] += one
Pair[i+1,j+1] += (Pair[i,j] + Delete[i,j] + Insert[i,j]) * match[x[i],y[j]]
Delete[i+1,j] += Pair[i,j] * open + Delete[i,j] * extend
Insert[i,j+1] += Pair[i,j] * open + Insert[i,j] * extend
"""
ALPHA = "VLSPADKTNVKAAWGKVGAHAGEYGAEALERMFLSFPTTKTYFPHFDLSHGSAQVKGHGKKV"
BETA = "VHLTPEEKSAVTALWGKVNVDEVGGEALGRLLVVYPWTQRFFESFGDLSTPDAVMGNPKVKAHGKKV"

# Toy log-odds: the same amino acid scores 2, one of the same family 0.5, and any other -0.5.
FAMILIES = ["AGPST", "C", "DENQ", "FWY", "HKR", "ILMV"]
ACIDS = "".join(FAMILIES)
same_family = torch.block_diag(*(torch.ones(len(family), len(family)) for family in FAMILIES))
weights = {"match": 1.5 * torch.eye(len(ACIDS)) + same_family - 0.5, "open": -3.5, "extend": -0.5}

aligner = pt.GrammarModule(RULES, weights, semiring=pt.LogSemiring())
alignments = aligner.distribution(x=[ACIDS.index(acid) for acid in ALPHA], y=[ACIDS.index(acid) for acid in BETA])
best = alignments.argmax()

# Each cell that the best alignment uses is one of its columns. The marginal is that column's chance.
columns = []
for state in ["Pair", "Delete", "Insert"]:
    chances = alignments.marginals(state).to_dense()
    for i, j in best[state].to_dense().nonzero().tolist():
        top, bottom = "-" if state == "Insert" else ALPHA[i - 1], "-" if state == "Delete" else BETA[j - 1]
        columns.append((i + j, top, "|" if chances[i, j] > 0.9 else ".", bottom))

_, *rows = zip(*sorted(columns)[1:], strict=True)  # Pair[0,0] is no column
print(*map("".join, rows), sep="\n")
print(f"entropy: {alignments.entropy():.1f} nats")
