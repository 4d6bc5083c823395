"""SinhTransform against its formula and finite differences."""

import numpy as np

from bayesrule.numerics.transforms import SinhTransform

TRANSFORM = SinhTransform(centre=np.array([[2.0], [-1.0]]), scale=0.5, stretch=3.0)
T = np.linspace(-30, 30, 13)


def test_apply_broadcasts_fields():
    np.testing.assert_allclose(TRANSFORM.apply(T), [[2.0], [-1.0]] + 1.5 * np.sinh(T / 3), rtol=1e-15)


def test_invert_recovers_argument():
    np.testing.assert_allclose(TRANSFORM.invert(TRANSFORM.apply(T)), [T, T], rtol=1e-14)


def test_compute_derivative_matches_central_difference():
    expected = (TRANSFORM.apply(T + 1e-5) - TRANSFORM.apply(T - 1e-5))[0] / 2e-5
    np.testing.assert_allclose(TRANSFORM.compute_derivative(T), expected, rtol=1e-8)
