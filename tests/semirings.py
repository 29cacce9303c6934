"""Semirings as users write them."""

import math

import numpy as np
import plain
import torch
from benchmarks.recurrences.choices import Bottleneck

import patterned as pt


class MaxTimes(pt.Semiring):
    zero, one = 0.0, 1.0

    def add(self, x, y):
        return torch.max(x, y)

    def mul(self, x, y):
        return x * y


class SoftMin(pt.Semiring):
    zero, one = math.inf, 0.0

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def add(self, x, y):
        return -self.temperature * torch.logaddexp(-x / self.temperature, -y / self.temperature)

    def mul(self, x, y):
        return x + y


class Plain(pt.Semiring):
    zero, one = 0.0, 1.0

    def add(self, x, y):
        return x + y

    def mul(self, x, y):
        return torch.mul(x, y)


def _soft_min(a, b):
    return plain.log_add(a / -0.7, b / -0.7) * -0.7


#: Each with its plain twin, and how it writes a number from 0 up.
USERS = [
    (Bottleneck(), plain.Semiring(math.inf, -math.inf, -1, 1), np.asarray),
    (MaxTimes(), plain.REAL._replace(add=1), np.asarray),
    *[(SoftMin(0.7), plain.MIN_PLUS._replace(add=_soft_min), lambda x: -np.log(x))] * 2,
    (Plain(), plain.REAL, np.asarray),
]
