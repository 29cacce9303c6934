"""The arithmetic between the sweeps of BiCGSTAB. Long vectors wait for memory, so each pass does all that it can."""

import math
from typing import NamedTuple

import numpy as np

from .. import tolerances
from .tiers import Floats, Kernel


class Vectors(NamedTuple):
    """They are counted in `units`, if the kernel is told that it `has_units`."""

    x: Floats
    residual: Floats
    direction: Floats
    shadow: Floats
    #: I − G times the direction, and times the residual. Each starts as that vector without units, to be swept.
    image: Floats
    second_image: Floats
    units: Floats
    #: The two numbers that the last kernel has found.
    found: Floats

    @staticmethod
    def with_room(size: int) -> "Vectors":
        return Vectors._make([*(np.empty(size) for _ in Vectors._fields[:-1]), np.empty(2)])


@Kernel
def subtract_sweep(vectors: Vectors, image: Floats, source: Floats, other: Floats, has_units: bool) -> None:
    """Finish the image of `source`. Finds its products with an `other` vector and with itself."""
    product, square = 0.0, 0.0
    for k in range(len(image)):
        image[k] = entry = source[k] - (image[k] / vectors.units[k] if has_units else image[k])
        product, square = product + entry * other[k], square + entry * entry
    vectors.found[0], vectors.found[1] = product, square


@Kernel
def first_half(vectors: Vectors, length: float, has_units: bool) -> None:
    """Move the residual, as a step along the direction will, and start its image."""
    for k in range(len(vectors.x)):
        vectors.residual[k] = residual = vectors.residual[k] - length * vectors.image[k]
        vectors.second_image[k] = residual * vectors.units[k] if has_units else residual


@Kernel
def second_half(vectors: Vectors, length: float, second_length: float) -> None:
    """Take that step, and one along the residual. Finds the new one's product with the shadow, and its magnitude."""
    product, largest = 0.0, 0.0
    for k in range(len(vectors.x)):
        vectors.x[k] += length * vectors.direction[k] + second_length * vectors.residual[k]
        vectors.residual[k] = residual = vectors.residual[k] - second_length * vectors.second_image[k]
        product, largest = product + vectors.shadow[k] * residual, max(largest, abs(residual))
    vectors.found[0], vectors.found[1] = product, largest


@Kernel
def turn(vectors: Vectors, second_length: float, share: float, has_units: bool) -> None:
    """Make the next direction from the residual and a `share` of the last, and start its image."""
    for k in range(len(vectors.x)):
        direction = vectors.residual[k] + share * (vectors.direction[k] - second_length * vectors.image[k])
        vectors.direction[k] = direction
        vectors.image[k] = direction * vectors.units[k] if has_units else direction


@Kernel
def judge(vectors: Vectors, b: Floats, y: Floats, product: Floats, magnitudes: Floats, share: float) -> int:
    """Whether each residual of y = b + J y is within rounding of its terms, or a `share` of b. Given J y and J |y|.

    It leaves the residuals, with what each may be as its unit. Finds the greatest in those units, or else infinity.
    """
    residuals, units, accuracy = vectors.residual, vectors.units, tolerances.KRYLOV_ACCURACY
    is_solved, least, total, excess = True, 1.0, 0.0, 0.0
    for k in range(len(b)):
        residuals[k], size = b[k] + product[k] - y[k], abs(b[k]) + abs(y[k]) + magnitudes[k]
        units[k], total = accuracy * size + share * abs(b[k]), total + size
        is_solved = is_solved and abs(residuals[k]) <= units[k] + accuracy * tolerances.LEAST_NORMAL
        least = min(least, units[k]) if units[k] > 0 else least
    for k in range(0 if is_solved else len(b)):
        units[k] = max(units[k], least)
        excess = max(excess, abs(residuals[k]) / units[k])
    vectors.found[0] = excess if total < math.inf else math.inf
    return is_solved
