"""The vectorised root finders against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from bayesrule.numerics.roots import (
    bisect_brackets,
    find_first_integer,
    find_increasing_roots,
    from_float_rank,
    to_float_rank,
)


@pytest.mark.parametrize("assume_smooth", [False, True])
def test_secant_search_inverts_normal_score_of_cdf(assume_smooth):
    scores = np.linspace(-5, 3, 9)

    def compute_residual(x, rows):
        return special.ndtri(stats.logistic.cdf(x)) - scores[rows]

    roots = find_increasing_roots(compute_residual, scores, 1e-10, None, assume_smooth)
    np.testing.assert_allclose(roots, stats.logistic.ppf(special.ndtr(scores)), rtol=0, atol=1e-9)


def test_secant_search_crosses_plateau_to_distant_root():
    roots = find_increasing_roots(lambda x, rows: np.clip(x / 1e12 - 3, -1, 1), np.zeros(1), 1e-10)
    assert roots == pytest.approx([3e12], rel=1e-10)


def test_secant_search_stops_at_jump():
    roots = find_increasing_roots(lambda x, rows: np.where(x < 0.3, -1.0, 2.0), np.zeros(1), 1e-10)
    assert roots == pytest.approx([0.3], abs=1e-12)


def test_secant_search_stays_in_bracket():
    bracket = np.array([5.0]), np.array([8.0])
    roots = find_increasing_roots(lambda x, rows: np.sin(x), np.array([7.9]), 1e-12, bracket)
    assert roots == pytest.approx([2 * np.pi], abs=1e-11)


def test_bisection_halves_each_bracket():
    squares = np.array([2.0, 3.0])
    low, high = bisect_brackets(lambda x: x**2 > squares, np.zeros(2), np.full(2, 2.0), 30)
    assert ((low <= np.sqrt(squares)) & (np.sqrt(squares) < high)).all()
    np.testing.assert_array_equal(high - low, 2.0**-29)


@pytest.mark.parametrize("start", [-(2**62), 0, 17, 2**62])
def test_find_first_integer_is_independent_of_start(start):
    thresholds = np.array([-(2**63) + 1, -5, 17, 10**18, 2**63 - 1])
    low, high = np.full(5, -(2**62)), np.full(5, 2**62)
    first = find_first_integer(lambda rows, k: k >= thresholds[rows], np.full(5, start), low, high)
    np.testing.assert_array_equal(first, thresholds.clip(low, high))


def test_float_ranks_of_adjacent_floats_differ_by_one():
    x = np.array([-np.inf, -1e300, -1.0, -5e-324, 0.0, 1e-310, 7.0])
    np.testing.assert_array_equal(from_float_rank(to_float_rank(x) + 1), np.nextafter(x, np.inf))
