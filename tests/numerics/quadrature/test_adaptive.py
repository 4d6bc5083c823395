"""Adaptive expectations and their meshes, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule.distributions.families.continuous import Normals
from bayesrule.numerics.quadrature import chebyshev
from bayesrule.numerics.quadrature.adaptive import Quadrature
from bayesrule.numerics.quadrature.mesh import Mesh

NORMAL = br.Normal(0, 1)


def compute_expectation(distribution, function):
    marginals = distribution.marginals
    return marginals.build_quadrature().integrate(lambda x, row: function(x), np.arange(len(marginals)))


def test_clenshaw_curtis_weights_are_exact_for_polynomials():
    powers = np.arange(chebyshev.DEGREE + 1)
    expected = np.where(powers % 2, 0, 2 / (powers + 1))
    np.testing.assert_allclose(chebyshev.NODES ** powers[:, None] @ chebyshev.WEIGHTS, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("distribution", "function", "expected"),
    [
        (NORMAL, np.cos, np.exp(-0.5)),
        (NORMAL, lambda x: np.cos(20 * x) + 1, 1.0),
        (NORMAL, np.abs, np.sqrt(2 / np.pi)),
        (NORMAL, lambda x: 1.0 * (x > 7), stats.norm.sf(7)),
        (br.StudentT(2.5, 0, 1), np.square, 5.0),
        (br.Gamma(0.3, 2), np.log, special.digamma(0.3) - np.log(2)),
        (br.Beta(0.001, 0.002), np.square, stats.beta(0.001, 0.002).moment(2)),
        (br.Mixture([NORMAL, br.Normal(1e6, 1e-3)], [1 - 1e-9, 1e-9]), np.square, 1001 - 1e-9),
    ],
    ids=["smooth", "oscillating", "kink", "distant jump", "heavy tail", "logarithm", "mass at bounds", "mixture"],
)
def test_integrate_matches_closed_form(distribution, function, expected):
    integrals = compute_expectation(distribution, function)
    assert integrals.value == pytest.approx([expected], rel=1e-10)
    assert integrals.error < 1e-9 * abs(expected)


def test_integrate_resolves_integrable_singularity():
    expected = special.gamma(0.25) / np.sqrt(np.pi) / 2**0.25
    assert compute_expectation(NORMAL, lambda x: np.abs(x) ** -0.5).value == pytest.approx([expected], rel=1e-6)


@pytest.mark.parametrize(
    ("distribution", "function", "expected"),
    [
        (br.StudentT(2, 0, 1), np.square, np.inf),
        (NORMAL, lambda x: 1 / (x - 1) ** 2, np.inf),
        (NORMAL, lambda x: -1 / np.abs(x - 1), -np.inf),
        (NORMAL, np.sqrt, np.nan),
    ],
    ids=["tail", "pole", "negative pole", "undefined"],
)
def test_integrate_reports_divergence(distribution, function, expected):
    np.testing.assert_array_equal(compute_expectation(distribution, function).value, [expected])


def test_integrate_pairs_rows_with_elements_across_chunks():
    means, element = np.array([-3.0, 5.0]), np.arange(600) % 2
    integrals = Quadrature(br.Normal(means, 2).marginals).integrate(lambda x, row: (x - row[:, None]) ** 2, element)
    np.testing.assert_allclose(integrals.value, 4 + (means[element] - np.arange(600)) ** 2, rtol=1e-12)


def test_mesh_approximates_quantiles():
    scores = np.array([-3.0, 0, 2])
    quantiles = Mesh(br.Gamma([2, 50], 1).marginals).approximate_quantiles(scores)
    np.testing.assert_allclose(special.ndtri(stats.gamma.cdf(quantiles, [[2], [50]])), [scores, scores], atol=0.1)


def test_mesh_raises_on_unnormalised_density():
    @dataclass(frozen=True, eq=False)
    class HalvedNormals(Normals):
        def compute_log_constant(self):
            return super().compute_log_constant() - np.log(2)

    with pytest.raises(ValueError, match="integrates to 0.5"):
        Mesh(HalvedNormals(np.zeros(1), np.ones(1)))
