"""Dynamic time warping finds the shape that several heartbeats share, which their plain mean smears out."""

import torch

import patterned as pt

RULES = """
shape cost[B,n,m], D[B,n,m]
Z[b] += D[b,-1,-1]
D[b,0,0] += cost[b,0,0]
D[b,i,j] += (D[b,i-1,j-1] + (D[b,i-1,j] + D[b,i,j-1]) * stall) * cost[b,i,j]
"""
WAVES = [(0.2, 0.05, 0.2), (0.45, 0.03, 1.0), (0.53, 0.025, -0.4), (0.75, 0.06, 0.35)]  # time, width and height


def heartbeat(time):
    return sum(height * torch.exp(-(((time - at) / width) ** 2)) for at, width, height in WAVES)


def costs(shape):
    return (beats[:, :, None] - shape) ** 2


# Six synthetic beats, each with a clock that runs ahead or behind, and some noise.
torch.manual_seed(0)
time = torch.linspace(0, 1, 80)
clocks = time + torch.linspace(-0.12, 0.12, 6)[:, None] * torch.sin(torch.pi * time)
beats = heartbeat(clocks) + 0.02 * torch.randn(clocks.shape)

# In the min-plus semiring a call gives each beat's distance, and its gradient pulls the shape along the best warpings.
distance = pt.GrammarModule(RULES, {"stall": 0.002}, semiring=pt.MinPlusSemiring(), dense=True)
shape = beats[2].clone().requires_grad_()
optimizer = torch.optim.SGD([shape], lr=0.1)
for _ in range(30):
    optimizer.zero_grad()
    distance(cost=costs(shape)).mean().backward()
    optimizer.step()

for name, curve in {"true shape": heartbeat(time), "plain mean": beats.mean(0), "warped mean": shape}.items():
    print(f"{name}: from {curve.min():z.1f} to {curve.max():.1f}")

path = distance.distribution(cost=costs(shape)).argmax()["cost"].to_dense()[0].nonzero()
print("the first beat lags by up to", (path[:, 0] - path[:, 1]).max().item(), "samples")
