"""Sums of logarithms for the rivals. Each also gives its terms' shares, so that a backward pass needs no `exp`."""

import math

from numba import njit

LOG_ZERO = -math.inf


@njit
def log_sum2(first, second):
    """The logarithm of the sum, and the share of the first term."""
    if first > second:
        total = 1 + math.exp(second - first)
        return first + math.log(total), 1 / total
    if second == LOG_ZERO:
        return LOG_ZERO, 0.0
    rest = math.exp(first - second)
    return second + math.log(1 + rest), rest / (1 + rest)


@njit
def log_sum3(first, second, third):
    """The logarithm of the sum, and the shares of the first two terms."""
    peak = max(first, second, third)
    if peak == LOG_ZERO:
        return LOG_ZERO, 0.0, 0.0
    first, second, third = math.exp(first - peak), math.exp(second - peak), math.exp(third - peak)
    total = first + second + third
    return peak + math.log(total), first / total, second / total


@njit(fastmath=True)
def log_sum(terms):
    """The logarithm of the sum of finite terms, which are overwritten with their shares."""
    peak, total = terms[0], 0.0
    for term in terms:
        peak = max(peak, term)
    for k in range(len(terms)):
        terms[k] = math.exp(terms[k] - peak)
        total += terms[k]
    for k in range(len(terms)):
        terms[k] /= total
    return peak + math.log(total)
