"""Piecewise Chebyshev interpolation against the interpolated function."""

import numpy as np
import pytest

from bayesrule.numerics.quadrature.interpolation import Interpolant

X = np.random.default_rng(0).uniform(-10, 10, 2000)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.sin(5 * x), np.abs, lambda x: np.tanh(x) + np.floor(3 * x)],
    ids=["smooth", "kink", "jumps"],
)
def test_interpolant_meets_tolerance_on_mean_error(function):
    assert np.abs(Interpolant(function, 4, 1e-8)(X) - function(X)).mean() < 1e-8 * np.ptp(function(X))


def test_interpolant_is_exact_for_constant():
    np.testing.assert_array_equal(Interpolant(lambda x: np.full(x.shape, 0.1), 4, 1e-8)(X), 0.1)


def test_interpolant_fits_each_cell_once():
    calls = []
    interpolant = Interpolant(lambda x: calls.append(x) or np.exp(x), 4, 1e-8)
    interpolant(X)
    calls.clear()
    interpolant(X / 2)
    assert not calls


def test_interpolant_terminates_on_noise():
    rng = np.random.default_rng(0)
    interpolant = Interpolant(lambda x: x + 1e-6 * rng.standard_normal(x.shape), 4, 1e-12)
    assert interpolant(np.array([2.0])) == pytest.approx([2.0], abs=1e-5)
