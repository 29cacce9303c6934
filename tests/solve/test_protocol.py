"""The solvers serve any `System`, and what they get from one does not depend on what they asked before."""

import numpy as np
import pytest

import patterned as pt
from patterned.solve import AffineSystem, Matrix, Options, Point, Rounding, Sparsity, System, solve

DIAGONAL = Sparsity(3, np.arange(3), np.arange(3))


class Squares(System):
    """x = c + x² / 2 in each of three unknowns."""

    semiring, size, linear = pt.RealSemiring(), 3, False

    def __init__(self, constant):
        self.constant = np.array(constant)

    def name(self, unknown):
        return f"x{unknown}"

    def at(self, x):
        return SquaresAt(self.constant, x)


class SquaresAt(Point):
    def __init__(self, constant, x):
        self.constant, self.x = constant, x

    @property
    def value(self):
        return self.constant + self.x**2 / 2

    def jacobian(self, wide=False):
        return Matrix(DIAGONAL, self.x)


def test_a_system_of_two_methods_is_solved_split_and_differentiated():
    with np.errstate(all="ignore"):
        solution = solve(Squares([0.375, 0.5, 0.6]), Options(), Rounding())
        slopes = solution.propagate(np.ones(3), transposed=True)
    assert solution.outcome.x.tolist() == pytest.approx([0.5, 1, np.inf], rel=1e-15)
    assert list(solution.outcome.critical) == [1] and slopes.tolist() == pytest.approx([2, np.inf, np.inf])


def test_a_restriction_holds_the_other_unknowns_fixed():
    matrix = Matrix(Sparsity(2, np.array([0, 0, 1]), np.array([0, 1, 0])), np.array([0.5, 0.25, 3.0]))
    system = AffineSystem(matrix, np.array([1.0, 2.0]), pt.RealSemiring())
    for restrict in AffineSystem.restrict, System.restrict:
        part = restrict(system, np.array([0]), np.array([99.0, 8.0]))
        with np.errstate(all="ignore"):
            assert solve(part, Options(), Rounding()).outcome.x.tolist() == [6]
