"""The Rosenblatt transform of a lattice, against a distribution whose transform has a closed form."""

import numpy as np
from scipy import special, stats

from bayesrule.numerics.lattice.integral import Integral
from bayesrule.numerics.lattice.transport import Transport


def test_transport_matches_conditional_cdfs_in_both_directions():
    """The first coordinate is the log of a Gamma(4), and the second is twice that plus the log of a Gamma(9)."""
    shapes, mixing = np.array([4.0, 9]), np.array([[1.0, 0], [2, 1]])

    def compute_log_density(points):
        logs = np.linalg.solve(mixing, points.T).T
        return (shapes * logs - np.exp(logs)).sum(axis=1)

    z = np.random.default_rng(0).standard_normal((200, 2))
    points = stats.loggamma.ppf(special.ndtr(z), shapes) @ mixing.T
    transport = Transport(Integral(compute_log_density, lambda points: points, points, np.full(2, 100.0)).lattice)
    point_levels = special.ndtr(transport.to_normal(points))
    draw_levels = stats.loggamma.cdf(np.linalg.solve(mixing, transport.from_normal(z).T).T, shapes)
    # The manual gives an error in probability of about 1e-4.
    np.testing.assert_allclose([point_levels, draw_levels], [special.ndtr(z)] * 2, rtol=0, atol=2e-4)
    # Both directions use the same cells, so they differ only by rounding.
    np.testing.assert_allclose(transport.to_normal(transport.from_normal(z)), z, rtol=0, atol=1e-10)
