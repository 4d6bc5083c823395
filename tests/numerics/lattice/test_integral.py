"""Lattice integrals, averages and density tables of densities with closed forms."""

import logging

import numpy as np
import pytest
from scipy import special, stats

from bayesrule.distributions.derived.averaged import AveragedMarginals
from bayesrule.distributions.families.continuous import Normals
from bayesrule.numerics.lattice.errors import IntegrationError, NotIntegrableError, PlateauError
from bayesrule.numerics.lattice.gauss_rule import compute_gauss_average
from bayesrule.numerics.lattice.integral import Integral

# The documented accuracy for up to three coordinates, in standard deviations.
TOLERANCE = 1e-6
MEAN = np.array([3.0, -200.0])
COVARIANCE = np.array([[1.0, 9.5], [9.5, 100.0]])


def integrate_density(log_density, dimension=1, bound=np.inf, screening_knot_count=0) -> Integral:
    candidates = np.random.default_rng(0).normal(0, 3, (200, dimension))
    bounds = np.full(dimension, bound)
    return Integral(log_density, lambda points: points, candidates, bounds, screening_knot_count=screening_knot_count)


@pytest.fixture(scope="module")
def normal_integral():
    return integrate_density(
        lambda points: np.atleast_1d(stats.multivariate_normal.logpdf(points, MEAN, COVARIANCE)), 2
    )


def test_integral_matches_correlated_normal(normal_integral: Integral):
    average, sds = normal_integral.value_average, np.sqrt(np.diag(COVARIANCE))
    assert normal_integral.lattice.log_integral == pytest.approx(0, abs=TOLERANCE)
    np.testing.assert_allclose((average.mean - MEAN) / sds, 0, atol=average.error)
    np.testing.assert_allclose(np.sqrt(average.variance), sds, rtol=average.error)
    assert normal_integral.lattice.contains_points(np.array([MEAN, MEAN + 1e3])).tolist() == [True, False]


@pytest.mark.parametrize(("nu", "mean", "variance"), [(5, 0, 5 / 3), (2, 0, np.inf), (1, np.nan, np.inf)])
def test_integral_detects_infinite_moments(nu, mean, variance):
    average = integrate_density(lambda points: stats.t.logpdf(points[:, 0], nu)).value_average
    np.testing.assert_allclose([average.mean[0], average.variance[0]], [mean, variance], atol=2 * TOLERANCE)


def test_integral_finds_narrow_mode_by_screening(caplog):
    def compute_log_density(points):
        return special.logsumexp(stats.norm.logpdf(points, [0, 5.5], [1, 0.003]), b=0.5, axis=1)

    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        integral = integrate_density(compute_log_density, screening_knot_count=4096)
    assert "scanning the prior's range" in caplog.text
    assert len(integral.modes) == 2
    assert integral.value_average.mean == pytest.approx([2.75], abs=3 * TOLERANCE)


@pytest.mark.parametrize(
    ("log_density", "error", "message"),
    [
        (lambda points: np.logaddexp(-(points[:, 0] ** 2), -300), PlateauError, "falls too slowly"),
        (lambda points: points[:, 0], NotIntegrableError, "falls too slowly"),
        (lambda points: stats.expon.logpdf(points[:, 0]), IntegrationError, "hard edge"),
        (lambda points: np.full(len(points), -np.inf), IntegrationError, "density is zero"),
    ],
    ids=["plateau", "increasing", "discontinuous", "zero"],
)
def test_integral_raises_on_unsupported_density(log_density, error, message):
    with pytest.raises(error, match=message):
        integrate_density(log_density)


@pytest.mark.parametrize("direction", [(1.0, 0.0), (0.0, -1.0), (10.0, -1.0)])
def test_density_table_matches_normal_projection(normal_integral: Integral, direction):
    direction = np.array(direction)
    expected = stats.norm(direction @ MEAN, np.sqrt(direction @ COVARIANCE @ direction))
    table, x = normal_integral.tabulate_projection(direction), expected.ppf([0.001, 0.3, 0.5, 0.975])
    np.testing.assert_allclose(table.compute_tail(x, np.array(False)), expected.cdf(x), rtol=0, atol=TOLERANCE / 10)
    np.testing.assert_allclose(table.compute_tail(x, np.array(True)), expected.sf(x), rtol=0, atol=TOLERANCE / 10)
    np.testing.assert_allclose(table.logpdf(x), expected.logpdf(x), rtol=0, atol=1e-5)


def test_average_of_normal_scale_mixture_matches_student_t():
    """The coordinate is the log of a Gamma(4, 4) precision, so each element is a t with 8 degrees of freedom."""
    integral = integrate_density(lambda points: 4 * (points[:, 0] - np.exp(points[:, 0])), bound=100.0)
    centres = np.array([0.0, 7.0])

    def get_conditionals(points):
        return Normals(*np.broadcast_arrays(centres[:, None], np.exp(-points.T / 2)))

    marginals, levels = (
        AveragedMarginals.from_average(integral.average_conditionals(get_conditionals), False),
        np.array([[0.025], [0.6]]),
    )
    np.testing.assert_allclose(marginals.ppf(levels), stats.t.ppf(levels, 8, centres), rtol=0, atol=TOLERANCE)
    # Expectations use a spline of the mixture's density.
    element = np.array([1, 0, 1])
    variances = marginals.take(element).expect(lambda x, row: (x - centres[element[row], None]) ** 2)
    np.testing.assert_allclose(variances, 8 / 6, rtol=TOLERANCE)


def test_gauss_average_matches_normal_convolution(normal_integral):
    def get_conditionals(points):
        return Normals(points.T[:1], np.full((1, len(points)), 5.0))

    average = compute_gauss_average(normal_integral, [None, None], get_conditionals)
    np.testing.assert_allclose([average.mean[0], average.variance[0]], [3, 26], rtol=TOLERANCE)
