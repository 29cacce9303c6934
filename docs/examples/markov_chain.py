"""Snakes and ladders is a Markov chain. One pair of rules, in three semirings, says how the game goes."""

import torch

import patterned as pt

# Win[i] covers the ways to finish from square i. A throw of d+1 leads to lands[i,d].
RULES = """
shape lands[squares,6], Win[squares]
Z += Win[0]
Win[-1] += one
Win[i] += die[d] * Win[lands[i,d]] if i < squares - 1
"""
LAST = 49
JUMPS = {3: 17, 8: 29, 20: 33, 27: 40, 24: 5, 35: 12, 43: 22, 47: 31}  # four ladders and four snakes

# A throw that would pass the last square is lost.
lands = [[JUMPS.get(j, j) if j <= LAST else i for j in range(i + 1, i + 7)] for i in range(LAST + 1)]


def game(die):
    return pt.parse_fgg(RULES, lands=lands, die=die)


fewest = pt.sum_product(game(torch.ones(6)), semiring=pt.MinPlusSemiring())
print(f"the shortest game has {fewest.item():.0f} throws")

winners = [face + 1 for face in range(6) if pt.sum_product(game(torch.arange(6) == face), semiring=pt.BoolSemiring())]
print("a die that is stuck still wins if it shows one of", winners)

# The marginals count the throws of each face. They are differentiable too: which face should a cheat favour?
bias = torch.zeros(6, dtype=torch.float64, requires_grad=True)
games = pt.Distribution(game(bias.softmax(0)))
throws = games.marginals("die").sum()
throws.backward()
print(f"the mean game has {throws.item():.2f} throws, and loading the {bias.grad.argmin() + 1} shortens it most")

lengths = games.sample(2000, seed=0)["die"].to_dense().sum(1)
print(f"of 2000 sampled games, {(lengths > 50).float().mean():.0%} take more than 50 throws")
