"""What describes a dynamic program, how its rules are run, and what its inputs are drawn from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import log_softmax

import patterned as pt


@dataclass(frozen=True)
class Program:
    """Rules and their rival, which both give the start symbol and the gradients of its sum.

    `draw(rng)` gives NumPy inputs by name, in new shapes each time, and `draw(rng, **tiny)` gives small ones.
    `by_hand(**inputs)` gives the value, and then the gradient of each floating-point input in order.
    """

    name: str
    job: str
    rules: str
    semiring: pt.Semiring
    draw: Callable
    tiny: dict
    by_hand: Callable
    sizes: dict = field(default_factory=dict)
    peer: str = "written by hand"

    def module(self, **options):
        return pt.GrammarModule(self.rules, sizes=self.sizes, **{"semiring": self.semiring} | options)


def as_tensors(inputs, gradients=True):
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    return {name: tensor.requires_grad_(gradients and tensor.is_floating_point()) for name, tensor in tensors.items()}


def by_rules(module, **inputs):
    """What `Program.by_hand` gives, from the library."""
    tensors = as_tensors(inputs)
    value = module(**tensors).to_dense()
    gradients = torch.autograd.grad(value.sum(), [tensor for tensor in tensors.values() if tensor.requires_grad])
    return value.detach(), *gradients


def assert_agree(ours, theirs, float32_tolerance=1e-3):
    """Compare tensors with arrays in turn, each relative to its largest entry."""
    for found, expected in zip(ours, theirs, strict=True):
        expected = np.asarray(expected)
        tolerance = float32_tolerance if found.dtype == torch.float32 else 1e-9
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max(), equal_nan=False)


class SteadyGenerator(np.random.Generator):
    """Draws inputs of exactly the sizes that are asked for."""


def vary(rng, *sizes):
    """Each size, changed by up to a fifth."""
    if isinstance(rng, SteadyGenerator):
        return sizes
    return [int(rng.integers(size - size // 5, size + size // 5, endpoint=True)) for size in sizes]


def ragged(rng, batch, padded):
    """The lengths of a padded batch. The first fills it, and none is shorter than two thirds of that."""
    lengths = padded - rng.integers(padded // 3, size=batch, endpoint=True)
    lengths[0] = padded
    return lengths


def logits(rng, *shape):
    """Scores in float32, as a network gives them."""
    return rng.normal(size=shape).astype(np.float32)


def log_chances(rng, *shape, axis=-1):
    return log_softmax(logits(rng, *shape), axis)
