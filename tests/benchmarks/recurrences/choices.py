"""Programs with `max=`, braces or a user's semiring, against Numba and SciPy."""

import math

import numpy as np
import scipy.sparse
import torch
from numba import njit
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

import patterned as pt

from .program import Program, vary


class Bottleneck(pt.Semiring):
    zero, one = math.inf, -math.inf

    def add(self, x, y):
        return torch.minimum(x, y)

    def mul(self, x, y):
        return x.maximum(y)


def draw_frechet(rng, points=2000):
    return {name: rng.normal(size=(n, 2)).cumsum(0) for name, n in zip("pq", vary(rng, points, points), strict=True)}


@njit
def frechet(p, q):
    """Each entry of a row has a squared distance, and the number of the pair that is so far apart."""
    row, pairs = np.full(len(q), math.inf), np.zeros(len(q), np.int64)
    for i in range(len(p)):
        corner, left, corner_pair, left_pair = (math.inf if i else -math.inf), math.inf, 0, 0
        for j in range(len(q)):
            if corner < left:
                left, left_pair = corner, corner_pair
            corner, corner_pair = row[j], pairs[j]
            if corner < left:
                left, left_pair = corner, corner_pair
            squared = (p[i, 0] - q[j, 0]) ** 2 + (p[i, 1] - q[j, 1]) ** 2
            if squared > left:
                left, left_pair = squared, i * len(q) + j
            row[j], pairs[j] = left, left_pair

    i, j = divmod(pairs[-1], len(q))
    distance, d_p, d_q = math.sqrt(row[-1]), np.zeros_like(p), np.zeros_like(q)
    d_p[i] = (p[i] - q[j]) / distance
    d_q[j] = -d_p[i]
    return distance, d_p, d_q


FRECHET = Program(
    name="frechet",
    job="the Fréchet distance, 2,000 × 2,000 points",
    rules="""
    shape p[n,2], q[m,2], Apart[n,m], Leash[n,m]
    Z += Leash[-1,-1]
    Apart[i,j] += {sqrt((p[i,0] - q[j,0])**2 + (p[i,1] - q[j,1])**2)}
    Leash[0,0] += Apart[0,0]
    Leash[i,j] += Apart[i,j] * (Leash[i-1,j] + Leash[i,j-1] + Leash[i-1,j-1])
    """,
    semiring=Bottleneck(),
    draw=draw_frechet,
    tiny={"points": 8},
    by_hand=frechet,
    peer="Numba",
)


def draw_put(rng, options=64, steps=200):
    options, steps = vary(rng, options, steps)
    return {
        "price": np.exp(np.arange(-steps, steps + 1) * 0.2 / steps**0.5),
        "strike": rng.uniform(0.9, 1.1, options),
        "rise": rng.uniform(0.49, 0.5, steps),
        "fall": rng.uniform(0.49, 0.5, steps),
    }


@njit
def put(price, strike, rise, fall):
    """After t steps of which k rose, the price is number `steps - t + 2k`."""
    steps, d_price, d_rise, d_fall = len(rise), np.zeros_like(price), np.zeros_like(rise), np.zeros_like(fall)
    value, d_strike, worth = np.empty_like(strike), np.zeros_like(strike), np.empty((steps + 1, steps + 1))
    for b in range(len(strike)):
        worth[steps] = np.maximum(strike[b] - price[::2], 0)
        for t in range(steps - 1, -1, -1):
            for k in range(t + 1):
                held = rise[t] * worth[t + 1, k + 1] + fall[t] * worth[t + 1, k]
                worth[t, k] = max(held, strike[b] - price[steps - t + 2 * k])
        value[b], visits = worth[0, 0], np.zeros(steps + 2)
        visits[0] = 1
        for t in range(steps + 1):
            risen = by_rise = by_fall = 0.0
            for k in range(t + 1):
                if worth[t, k] == strike[b] - price[steps - t + 2 * k]:
                    d_strike[b] += visits[k]
                    d_price[steps - t + 2 * k] -= visits[k]
                    visits[k] = 0
                if t < steps:
                    by_rise += visits[k] * worth[t + 1, k + 1]
                    by_fall += visits[k] * worth[t + 1, k]
                    visits[k], risen = visits[k] * fall[t] + risen, visits[k] * rise[t]
            if t < steps:
                visits[t + 1] = risen
                d_rise[t] += by_rise
                d_fall[t] += by_fall
    return value, d_price, d_strike, d_rise, d_fall


PUT = Program(
    name="put",
    job="64 American options, 200 steps",
    rules="""
    shape strike[B], rise[T], fall[T], price[2*T+1], Worth[B,T+1,T+1]
    Z[b] += Worth[b,0,0]
    Worth[b,t,k] max= {max(strike[b] - price[T-t+2*k], 0)} if k <= t
    Worth[b,t,k] max= rise[t] * Worth[b,t+1,k+1] + fall[t] * Worth[b,t+1,k] if k <= t
    """,
    semiring=pt.RealSemiring(),
    draw=draw_put,
    tiny={"options": 3, "steps": 7},
    by_hand=put,
    peer="Numba",
)


def draw_maze(rng, side=100):
    """Each of four moves can slip to either side. The discount is part of the chances."""
    (side,) = vary(rng, side)
    steps = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[(np.arange(4)[:, None] + [-1, 0, 1]) % 4]
    places = (np.indices((side, side)).reshape(2, -1).T[:, None, None] + steps).clip(0, side - 1)
    return {
        "reward": rng.normal(size=(side**2, 4)),
        "chance": 0.98 * rng.dirichlet([1, 8, 1], (side**2, 4)),
        "after": places @ [side, 1],
    }


def maze(reward, chance, after):
    states, value, actions = np.arange(len(reward)), np.zeros(len(reward)), None
    while not np.array_equal(actions, actions := (reward + (chance * value[after]).sum(2)).argmax(1)):
        moves = chance[states, actions].ravel(), after[states, actions].ravel(), 3 * np.arange(len(states) + 1)
        moves = scipy.sparse.csr_array(moves, (len(states), len(states)))
        factors = splu((scipy.sparse.eye_array(len(states)) - moves).tocsc())
        value = factors.solve(reward[states, actions])
    visits = np.zeros_like(reward)
    visits[states, actions] = factors.solve(np.ones(len(states)), "T")
    return value, visits, visits[..., None] * value[after]


MAZE = Program(
    name="maze",
    job="a decision process on a grid of 10,000 states",
    rules="""
    Value[s] max= Worth[s,a]
    Worth[s,a] += reward[s,a] + chance[s,a,k] * Value[after[s,a,k]]
    """,
    semiring=pt.RealSemiring(),
    draw=draw_maze,
    tiny={"side": 4},
    by_hand=maze,
    peer="policy iteration in SciPy",
)


def draw_dense_process(rng, states=300, actions=6):
    (states,) = vary(rng, states)
    return {"reward": rng.normal(size=(states, actions)), "move": 0.95 * rng.dirichlet([1] * states, (states, actions))}


def dense_process(reward, move):
    states, value, actions = np.arange(len(reward)), np.zeros(len(reward)), None
    while not np.array_equal(actions, actions := (reward + move @ value).argmax(1)):
        value = lu_solve(factors := lu_factor(np.eye(len(states)) - move[states, actions]), reward[states, actions])
    visits = np.zeros_like(reward)
    visits[states, actions] = lu_solve(factors, np.ones(len(states)), trans=1)
    return value, visits, visits[..., None] * value


DENSE_PROCESS = Program(
    name="dense_process",
    job="a dense decision process, 300 states, 6 actions",
    rules="""
    Value[s] max= Worth[s,a]
    Worth[s,a] += reward[s,a] + move[s,a,u] * Value[u]
    """,
    semiring=pt.RealSemiring(),
    draw=draw_dense_process,
    tiny={"states": 5, "actions": 3},
    by_hand=dense_process,
    peer="policy iteration in SciPy",
)
