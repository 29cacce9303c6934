"""Evolve DNA down a tree, then recover the tree and its branch lengths from the leaves, by Felsenstein's pruning."""

import torch

import patterned as pt

# Below[c,v,a] is the chance of the leaves under node v in column c, if v has base a. The last node is the root.
RULES = """
shape leaf[columns,leaves,4], change[nodes,4,4], Below[columns,nodes,4]
Z[c] += 0.25 * Below[c,-1,a]
Below[c,v,a] += leaf[c,v,a]
Below[c,v,a] += Branch[c,left[v],a] * Branch[c,right[v],a]
Branch[c,v,a] += change[v,a,b] * Below[c,v,b]
"""
pruning = pt.GrammarModule(RULES, dense=True)


def tree(order, lengths):
    """Nodes 0 to 3 are the leaves A to D. Node 4 joins the first two in `order`, 5 the others, and 6 joins those."""
    w, x, y, z = map("ABCD".index, order)
    above = torch.cat([lengths, torch.zeros(2)])  # only the sum of the root's two branches matters
    kept = torch.exp(-4 / 3 * above)[:, None, None]  # the model of Jukes and Cantor
    change = kept * torch.eye(4) + (1 - kept) / 4
    return {"left": [-1] * 4 + [w, y, 4], "right": [-1] * 4 + [x, z, 5], "change": change}


def fit(order):
    logs = torch.full((5,), -2.0, requires_grad=True)
    optimizer = torch.optim.Rprop([logs], lr=0.2)
    for _ in range(30):
        optimizer.zero_grad()
        likelihood = counts @ pruning(leaf=torch.eye(4)[columns], **tree(order, logs.exp())).log()
        (-likelihood).backward()
        optimizer.step()
    return likelihood.item(), logs.detach().exp()


# If a leaf may have any base, a sample is a column of a synthetic alignment.
truth = torch.tensor([0.1, 0.3, 0.2, 0.4, 0.1])
evolution = pruning.distribution(leaf=torch.ones(1, 4, 4), **tree("ABCD", truth))
columns, counts = evolution.sample(5000, seed=0).labels("leaf")[:, 0].unique(dim=0, return_counts=True)
counts = counts.float()

fits = {order: fit(order) for order in ["ABCD", "ACBD", "ADBC"]}
order = max(fits, key=lambda order: fits[order][0])
_, lengths = fits[order]
print("likeliest tree: (({},{}),({},{}))".format(*order))
for name, fitted, true in zip([*"ABCD", "middle"], lengths, truth, strict=True):
    print(f"{name}: {fitted:.2f}, truly {true:.2f}")
