"""Shortest paths in a town with two bridges: the best routes across it, and the road that matters most."""

import itertools

import torch

import patterned as pt

# Trip[b,v] is the time from crossing v to goal[b]. Roads run both ways, so the rules have cycles.
RULES = """
shape goal[B], Trip[B,crossings]
Trip[b,goal[b]] += one
Trip[b,here[r]] += minutes[r] * Trip[b,there[r]]
Trip[b,there[r]] += minutes[r] * Trip[b,here[r]]
"""

# A synthetic town: a grid of 8 by 5 crossings, with a river between the columns D and E.
NAMES = [column + row for column in "ABCDEFGH" for row in "12345"]
PLACES = torch.cartesian_prod(torch.arange(8), torch.arange(5))
ROADS = [
    (u, v)
    for u, v in itertools.combinations(range(len(NAMES)), 2)
    if (PLACES[u] - PLACES[v]).abs().sum() == 1 and (NAMES[u][0] + NAMES[v][0] != "DE" or NAMES[u] in ("D2", "D5"))
]
torch.manual_seed(0)
minutes = torch.nn.Parameter(1 + 4 * torch.rand(len(ROADS)))
here, there = torch.tensor(ROADS).T
roads = {"here": here, "there": there, "minutes": minutes}
town = pt.GrammarModule(RULES, roads, sizes={"crossings": len(NAMES)}, semiring=pt.MinPlusSemiring(), dense=True)

# The gradient of the mean time of all trips is the share of them that each road carries.
mean = town(goal=torch.arange(len(NAMES))).mean()
mean.backward()
u, v = ROADS[minutes.grad.argmax()]
print(f"the mean trip takes {mean:.1f} minutes, and {minutes.grad.max():.0%} of all trips use {NAMES[u]}-{NAMES[v]}")

start, goal = NAMES.index("A1"), NAMES.index("H5")
routes = town.distribution(goal=[goal]).topk(3)
for log_weight, route in zip(routes.log_weight[:, 0, start], routes.trees(), strict=True):
    stops = [NAMES[step.externals[1]] for step in route[0][start].walk()]
    print(f"{-log_weight:.1f} minutes:", *stops)
