"""The density tables of convolutions, against stable distributions and the Voigt profile."""

import numpy as np
from scipy import special, stats

import bayesrule as br
from bayesrule.distributions.derived.convolution import convolve_marginals


def test_convolution_of_cauchy_terms_is_cauchy():
    total = convolve_marginals(
        [br.StudentT(1, centre, scale).marginals for centre, scale in [(0, 1), (5, 0.1), (-1, 3)]]
    )
    x = np.array([[-1e4], [-3], [4], [50]])
    np.testing.assert_allclose(total.cdf(x), stats.cauchy.cdf(x, 4, 4.1), rtol=0, atol=1e-9)


def test_convolution_of_normal_and_cauchy_is_voigt_profile():
    total = convolve_marginals([br.Normal(0, 2).marginals, br.StudentT(1, 0, 0.5).marginals])
    x = np.array([[-300], [0.0], [1.5], [9]])
    np.testing.assert_allclose(np.exp(total.logpdf(x)), special.voigt_profile(x, 2, 0.5), rtol=1e-7)
