"""Programs with `*=` and braces, against what one would write in torch."""

from functools import wraps

import numpy as np
import torch

import patterned as pt

from .program import Program, by_rules, log_chances, logits, vary

ROUNDS = 10


def with_autograd(function):
    return wraps(function)(lambda **inputs: by_rules(function, **inputs))


def draw_sinkhorn(rng, points=300):
    n, m = vary(rng, points, points)
    return {"cost": logits(rng, n, m), "supply": log_chances(rng, n), "demand": log_chances(rng, m)}


@with_autograd
def sinkhorn(cost, supply, demand):
    gain, columns = -cost, torch.zeros_like(demand)
    for _ in range(ROUNDS):
        rows = supply - (gain + columns).logsumexp(1)
        columns = demand - (gain + rows[:, None]).logsumexp(0)
    return columns


SINKHORN = Program(
    name="sinkhorn",
    job=f"Sinkhorn's scaling, 300 × 300, {ROUNDS} rounds",
    rules="""
    shape cost[n,m], Sent[rounds,n], Row[rounds,n], Got[rounds,m], Column[rounds+1,m]
    Z[j] += Column[rounds,j]
    Column[0,j] += one
    Sent[r,i] += {-cost[i,j]} * Column[r,j]
    Row[r,i] += {supply[i] - Sent[r,i]}
    Got[r,j] += {-cost[i,j]} * Row[r,i]
    Column[r+1,j] += {demand[j] - Got[r,j]}
    """,
    semiring=pt.LogSemiring(),
    draw=draw_sinkhorn,
    tiny={"points": 5},
    by_hand=sinkhorn,
    sizes={"rounds": ROUNDS},
    peer="torch",
)


def draw_network(rng, batch=16, length=200, width=64):
    batch, length = vary(rng, batch, length)
    return {"x": logits(rng, batch, length, width), "w": logits(rng, width, width) / width**0.5}


@with_autograd
def network(x, w):
    state = torch.zeros_like(x[:, 0])
    for step in x.unbind(1):
        state = torch.addmm(step, state, w.T).sigmoid()
    return state


NETWORK = Program(
    name="network",
    job="a recurrent layer, 16 × 200 steps, 64 units",
    rules="""
    shape x[B,T,D], In[B,T,D], State[B,T,D]
    Z[b,i] += State[b,-1,i]
    In[b,t,i] += x[b,t,i] + w[i,j] * State[b,t-1,j]
    State[b,t,i] += {1 / (1 + exp(-In[b,t,i]))}
    """,
    semiring=pt.RealSemiring(),
    draw=draw_network,
    tiny={"batch": 2, "length": 5, "width": 3},
    by_hand=network,
    peer="torch",
)


def draw_mean_field(rng, variables=2000, values=8):
    (variables,) = vary(rng, variables)
    source, target = rng.integers(variables, size=(2, 4 * variables))
    couple = logits(rng, values, values) / 4
    return {"field": logits(rng, variables, values), "couple": couple, "source": source, "target": target}


@with_autograd
def mean_field(field, couple, source, target):
    belief = field.log_softmax(1)
    for _ in range(ROUNDS):
        belief = field.index_add(0, target, (belief.exp() @ couple.T)[source]).log_softmax(1)
    return belief


MEAN_FIELD = Program(
    name="mean_field",
    job=f"mean field, 2,000 variables of 8 values, {ROUNDS} rounds",
    rules="""
    shape field[V,K], Raw[rounds+1,V,K], Total[rounds+1,V], Belief[rounds+1,V,K], Pull[rounds,V,K]
    Z[v,x] += Belief[rounds,v,x]
    Raw[r,v,x] *= field[v,x]
    Raw[r+1,target[e],x] *= Pull[r,source[e],x]
    Pull[r,v,x] *= {couple[x,y] * exp(Belief[r,v,y])}
    Total[r,v] += Raw[r,v,x]
    Belief[r,v,x] += {Raw[r,v,x] - Total[r,v]}
    """,
    semiring=pt.LogSemiring(),
    draw=draw_mean_field,
    tiny={"variables": 5, "values": 3},
    by_hand=mean_field,
    sizes={"rounds": ROUNDS},
    peer="torch",
)


def draw_noisy_or(rng, batch=64, causes=100, findings=200):
    batch, causes, findings = vary(rng, batch, causes, findings)
    return {
        "present": rng.random((batch, causes), np.float32),
        "strength": rng.random((causes, findings), np.float32) / causes,
    }


@with_autograd
def noisy_or(present, strength):
    return (1 - present[..., None] * strength).prod(1)


NOISY_OR = Program(
    name="noisy_or",
    job="a noisy or, 64 × 100 causes, 200 findings",
    rules="Absent[b,f] *= {1 - present[b,c] * strength[c,f]}",
    semiring=pt.RealSemiring(),
    draw=draw_noisy_or,
    tiny={"batch": 2, "causes": 3, "findings": 4},
    by_hand=noisy_or,
    peer="torch",
)
