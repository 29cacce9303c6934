"""The arithmetic between the sweeps of BiCGSTAB. Long vectors wait for memory, so each pass does all that it can."""

from typing import NamedTuple

from .tiers import Floats, Kernel


class Vectors(NamedTuple):
    """All but `argument` are counted in `units`, if the kernel is told that it `has_units`."""

    x: Floats
    residual: Floats
    direction: Floats
    shadow: Floats
    #: I − G times the direction, and times the residual.
    image: Floats
    second_image: Floats
    units: Floats
    #: What the next sweep takes.
    argument: Floats
    #: The two numbers that the last kernel has found.
    found: Floats


@Kernel
def subtract_sweep(vectors: Vectors, swept: Floats, is_second: bool, has_units: bool) -> None:
    """Finish an image. Finds its product with the shadow, or for the second with the residual, and with itself."""
    product, square = 0.0, 0.0
    for k in range(len(swept)):
        image = vectors.residual[k] if is_second else vectors.direction[k]
        image -= swept[k] / vectors.units[k] if has_units else swept[k]
        if is_second:
            vectors.second_image[k] = image
        else:
            vectors.image[k] = image
        product += image * (vectors.residual[k] if is_second else vectors.shadow[k])
        square += image * image
    vectors.found[0], vectors.found[1] = product, square


@Kernel
def first_half(vectors: Vectors, length: float, has_units: bool) -> None:
    """Move the residual, as a step along the direction will. It is the next argument."""
    for k in range(len(vectors.x)):
        vectors.residual[k] = residual = vectors.residual[k] - length * vectors.image[k]
        vectors.argument[k] = residual * vectors.units[k] if has_units else residual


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
    """Make the next direction from the residual and a `share` of the last. It is the next argument."""
    for k in range(len(vectors.x)):
        direction = vectors.residual[k] + share * (vectors.direction[k] - second_length * vectors.image[k])
        vectors.direction[k] = direction
        vectors.argument[k] = direction * vectors.units[k] if has_units else direction
