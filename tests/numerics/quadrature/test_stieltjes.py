"""Riemann-Stieltjes integrals against closed forms."""

import numpy as np
import pytest
from scipy import special

from bayesrule.numerics.quadrature.stieltjes import integrate_stieltjes

EDGES = np.array([[-40.0, -3, 0, 3, 40]])


def test_integrate_stieltjes_matches_normal_difference():
    shifts, sds = np.array([0.0, 1.0, -2.5]), np.array([[1.0], [0.01]])

    def evaluate_cdfs(x, rows):
        return np.broadcast_arrays(special.ndtr((x - shifts[rows, None])[:, None] / sds), special.ndtr(x)[:, None])

    integrals = integrate_stieltjes(evaluate_cdfs, EDGES.repeat(3, axis=0), 2, 1e-12)
    errors = np.abs(integrals.value - special.ndtr(-shifts[:, None] / np.hypot(1, sds.T)))
    assert (errors <= integrals.error + 1e-15).all()
    assert (integrals.error < 1e-10).all()


def test_integrate_stieltjes_includes_point_mass():
    integrals = integrate_stieltjes(
        lambda x, rows: (special.expit(x)[:, None], 1.0 * (x > 0.7)[:, None]), EDGES, 1, 1e-12
    )
    assert integrals.value.item() == pytest.approx(special.expit(0.7), abs=1e-11)


def test_integrate_stieltjes_reports_error_at_common_jump():
    integrals = integrate_stieltjes(lambda x, rows: (1.0 * (x > 0.7)[:, None],) * 2, EDGES, 1, 1e-12)
    assert integrals.error.item() >= 0.1


def test_integrate_stieltjes_accepts_constant_integrator():
    integrals = integrate_stieltjes(lambda x, rows: (x[:, None], np.ones_like(x)[:, None]), EDGES, 1, 1e-12)
    assert integrals.value.item() == 0
