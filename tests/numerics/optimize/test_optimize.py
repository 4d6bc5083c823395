"""The batched minimiser, local maxima and least-distance programming, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize

from bayesrule.numerics.optimize.brackets import BEST, Brackets, refine_minimum_brackets
from bayesrule.numerics.optimize.least_distance import solve_least_distance
from bayesrule.numerics.optimize.local_maxima import find_highest_maxima


def minimise_in_bracket(function, points, integer=False):
    x = np.array([points], dtype=float)
    start = Brackets(x, function(x), np.array([1e-15]))
    result = refine_minimum_brackets(
        lambda rows, x: (function(x), np.full(x.shape, 1e-15)), start, np.ones(1), 1e-9, integer
    )
    return result.x[0, BEST]


@pytest.mark.parametrize(
    ("function", "points", "expected"),
    [
        (lambda x: np.exp(x) - 2 * x, [-1, 0.5, 3], np.log(2)),
        (lambda x: np.maximum(9 * (0.3 - x), x - 0.3), [-1, 0.5, 3], 0.3),
        (lambda x: x, [1, 1, 3], 1),
        (lambda x: np.where(x < 0.2, np.inf, x), [-1, 0.5, 3], 0.2),
    ],
    ids=["smooth", "kink", "endpoint", "infinite"],
)
def test_refine_brackets_finds_minimum(function, points, expected):
    assert minimise_in_bracket(function, points) == pytest.approx(expected, abs=2e-6)  # MAX_KINK_ERROR


def test_refine_brackets_finds_integer_minimum():
    assert minimise_in_bracket(lambda x: (x - 137.6) ** 2, [0, 100, 1000], integer=True) == 138


def test_find_highest_maxima_returns_highest_first():
    def curve(x):
        return np.exp(-x / 10) * np.sin(x)

    grid = np.linspace(0, 20, 41)
    locations, maxima = find_highest_maxima(curve, grid, curve(grid), 2)
    expected = np.arctan(10) + np.array([0, 2 * np.pi])
    np.testing.assert_allclose(locations, expected, atol=1e-4)  # the stated fraction of a bracket of width 1
    np.testing.assert_allclose(maxima, curve(expected), atol=1e-8)  # its square


def test_find_highest_maxima_reports_non_finite_value():
    locations, maxima = find_highest_maxima(np.sin, np.arange(3.0), np.array([0, np.nan, 1]), 2)
    assert (locations.tolist(), maxima.tolist()) == ([1], [np.inf])


@pytest.mark.parametrize("seed", range(3))
def test_solve_least_distance_matches_slsqp(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(6, 3))
    lower = matrix @ rng.normal(0, 3, 3) - rng.random(6)
    constraint = optimize.LinearConstraint(matrix, lower)
    expected = optimize.minimize(lambda x: x @ x, np.zeros(3), constraints=constraint, tol=1e-12).x
    np.testing.assert_allclose(solve_least_distance(matrix, lower), expected, atol=1e-6)  # the square root of tol


def test_solve_least_distance_compromises_on_conflict():
    assert solve_least_distance(np.array([[1.0], [-1.0]]), np.array([2.0, -1.0])) == pytest.approx(1.5, abs=1e-3)
