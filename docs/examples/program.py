"""A recursive probabilistic program, and how often it does each thing on average.

Von Neumann's trick: flip a bent coin twice; if the flips differ, return the first, else start again.
"""

import torch

import patterned as pt

fgg = pt.parse_fgg(
    """
    Fair[r] += coin[r] * coin[s] * differ[r,s]
    Fair[r] += coin[s] * coin[s] * Fair[r]
    """,
    coin=torch.tensor([0.2, 0.8], dtype=torch.float64),
    differ=~torch.eye(2, dtype=torch.bool),
)
print("result", [round(p, 9) for p in pt.sum_product(fgg).tolist()])
flips = pt.expected_counts(fgg, batch=False)["coin"]
print("flips", [round(n, 9) for n in flips.tolist()])
