"""The cache of Student t quantiles must never return the value for other degrees of freedom or another level."""

import numpy as np
from scipy import stats

import bayesrule as br


def test_t_interval_cache_distinguishes_nu_and_prob():
    for nu in (1, 2.5, 95, 2.5, 1):
        for prob in (0.5, 0.95, 1 - 1e-6, 0.95):
            for mu, sigma in ((0, 1), ([1, -4], [2, 0.1])):
                expected = stats.t(nu, mu, sigma).interval(prob)
                # SciPy rounds (1 + prob) / 2, which gives the smallest tail a relative error of 2e-10.
                np.testing.assert_allclose(br.StudentT(nu, mu, sigma).interval(prob), expected, rtol=1e-9)


def test_t_ppf_at_zero_half_and_one():
    distribution = br.StudentT(3, 5, 2)
    assert [distribution.ppf(q) for q in (0, 0.5, 1)] == [-np.inf, 5, np.inf]
