"""Tails, quantiles, densities and moments against mpmath. The full sweep is benchmarks/accuracy/distributions.py."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br
from bayesrule.distributions.families.continuous import StudentTs
from bayesrule.distributions.families.discrete import MAX_TABULATED_TRIALS
from bayesrule.distributions.families.tails import SADDLE_POINT_BETA_SHAPE, SADDLE_POINT_GAMMA_SHAPE
from bayesrule.distributions.scipy.frozen import from_scipy
from reference_models import mpmath_distributions as references
from reference_models.distribution_errors import compute_max_errors

# The saddle-point formula is the least exact method: its first neglected term is 7e-10 at a tail of 1e-300.
ACCURACY = 2e-9
LEVELS = np.array([1e-300, 1e-170, 1e-17, 2e-6, 0.5 - 1e-9, 0.975, 1 - 1e-16])
DIFFICULT_CASES = [
    ("Normal", (3, 1e-3)),
    *(("StudentT", (nu,)) for nu in (0.1, 1, 3, 1000)),
    *(("Beta", shapes) for shapes in [(1000, 9104), (1000, 2), (2000, 20), (30, 1e9), (1e-3, 1e-8), (0.5, 1e12)]),
    *(("Beta", (shape, 1e9)) for shape in (SADDLE_POINT_BETA_SHAPE, SADDLE_POINT_BETA_SHAPE + 1)),
    *(
        ("LogGamma", (alpha, 2, -0.5))
        for alpha in (1e-8, 1e-3, SADDLE_POINT_GAMMA_SHAPE, SADDLE_POINT_GAMMA_SHAPE + 1, 1e6)
    ),
    ("GeneralizedGamma", (1000, 3, -0.5)),
    *(("BetaBinomial", case) for case in [(200, 21, 981), (1000, 1e-6, 2), (1e6, 1, 200), (1e12, 3, 9)]),
]
SHAPE = st.floats(-3, 8).map(lambda exponent: 10**exponent) | st.integers(1, 50)


@pytest.mark.parametrize(("family", "parameters"), DIFFICULT_CASES, ids=str)
def test_difficult_parameters_match_mpmath(family, parameters):
    errors = compute_max_errors(family, parameters, LEVELS)
    assert max(errors.values()) < ACCURACY, errors


@settings(max_examples=15)
@given(SHAPE, SHAPE, st.floats(-300, -0.01))
def test_random_parameters_match_mpmath(first, second, exponent):
    for family, parameters in [("Beta", (first, second)), ("StudentT", (first,)), ("LogGamma", (second, 0, 1))]:
        errors = compute_max_errors(family, parameters, np.array([10**exponent]))
        assert max(errors.values()) < ACCURACY, (family, errors)


def test_references_agree_with_mpmath_special_functions():
    with mp.workdps(references.DIGITS):
        pairs = [
            (references.Beta(3.5, 20).compute_tails(mp.mpf(0.9))[1], mp.betainc(3.5, 20, 0.9, 1, regularized=True)),
            (references.LogGamma(30, 0, 1).compute_tails(mp.log(200))[1], mp.gammainc(30, 200, regularized=True)),
            (references.LogGamma(6000, 0, 1).compute_tails(mp.log(6100))[1], mp.gammainc(6000, 6100, regularized=True)),
        ]
        assert max(abs(actual / expected - 1) for actual, expected in pairs) < 1e-18


def test_predictive_sf_is_accurate_in_extreme_tail():
    above = stats.betabinom.pmf(np.arange(41, 201), 200, 21, 981).sum()  # about 1e-19
    assert br.BetaBinomialModel(20, 1000).predictive(200).sf(40) == pytest.approx(above, rel=1e-9, abs=0)


@pytest.mark.parametrize("shapes", [(0.5, 0.5), (1e-6, 2), (21, 981), (3e4, 0.6), (1e7, 1e9)], ids=str)
def test_large_beta_binomial_tails_match_summed_pmf(shapes):
    distribution = br.BetaBinomial(MAX_TABULATED_TRIALS + 1, *shapes).marginals
    counts = np.arange(MAX_TABULATED_TRIALS + 2.0)
    masses = np.exp(distribution.logpdf(counts))
    k = distribution.ppf(np.array([1e-250, 1e-12, 0.3])), distribution.isf(np.array([1e-250, 1e-12, 0.3]))
    k = np.concatenate([*k, [0, 1, MAX_TABULATED_TRIALS]])
    tolerances = {"rtol": ACCURACY, "atol": 1e-305}
    np.testing.assert_allclose(distribution.cdf(k), (counts <= k[:, None]) @ masses, **tolerances)
    np.testing.assert_allclose(distribution.sf(k), (counts > k[:, None]) @ masses, **tolerances)


def test_large_beta_binomial_sf_is_vectorised():
    n, k = 10**6, np.arange(0, 10**6, 400)
    np.testing.assert_allclose(br.BetaBinomial(n, 1, 1).sf(k), (n - k) / (n + 1), rtol=ACCURACY)


def test_float32_argument_keeps_double_precision():
    x = np.float32([0.01])
    np.testing.assert_allclose(br.Beta(1, 5000).marginals.sf(x), (1 - x.astype(float)) ** 5000, rtol=ACCURACY)


def test_discrete_resolves_rare_atoms_in_both_tails():
    distribution = br.Discrete([0, 1, 2], [1e-40, 1, 1e-30])
    np.testing.assert_allclose([distribution.cdf(0), distribution.sf(1)], [1e-40, 1e-30], rtol=1e-15)
    assert distribution.marginals.isf(np.array([1e-29, 1e-31])).tolist() == [1, 2]
    assert distribution.marginals.from_normal(np.array([-14.0, -9, 9, 12])).tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("frozen", "x", "expected"),
    [
        (stats.lognorm(1), np.exp(20), stats.norm.sf(20)),
        (stats.fisk(3, scale=2), 2e10, 1e-30),
        (stats.fisk(3), 1e4, 1 / (1 + 1e12)),
        (stats.mielke(2, 4), 1e10, 0.5e-40),
        (stats.rice(0), 20.0, np.exp(-200)),
    ],
    ids=lambda case: case.dist.name if hasattr(case, "dist") else "",
)
def test_scipy_continuous_upper_tail_is_accurate(frozen, x, expected):
    distribution = from_scipy(frozen).marginals
    # Their quantiles are held to 1e-9.
    np.testing.assert_allclose(
        [distribution.sf(np.array(x))[0], distribution.isf(np.array(expected))[0]], [expected, x], rtol=ACCURACY
    )


def test_scipy_lower_tail_avoids_cancellation():
    # The density is 1/2 at zero.
    np.testing.assert_allclose(from_scipy(stats.genhalflogistic(0.5)).cdf(1e-30), 0.5e-30, rtol=ACCURACY)


@pytest.mark.parametrize(
    ("frozen", "k", "expected"),
    [
        (stats.poisson(3, loc=5), 65, mp.gammainc(61, 0, 3, regularized=True)),
        (stats.betabinom(200, 21, 981), 40, references.BetaBinomial(200, 21, 981).compute_tails(40)[1]),
        (stats.zipf(4), 10**5, mp.zeta(4, 10**5 + 1) / mp.zeta(4)),
        (stats.zipf(6), 10**7, mp.zeta(6, 10**7 + 1) / mp.zeta(6)),
    ],
    ids=["poisson", "betabinom", "zipf", "distant zipf"],
)
def test_scipy_discrete_upper_tail_is_accurate(frozen, k, expected):
    distribution = from_scipy(frozen).marginals
    np.testing.assert_allclose(distribution.sf(np.array(k)), float(expected), rtol=ACCURACY)
    assert distribution.isf(np.array(float(expected) * (1 + 10 * ACCURACY))) == k


@pytest.mark.parametrize("nu", [30, 31.5, 990, 1e9])
def test_student_t_normal_scores_are_accurate_in_large_batches(nu):
    t = np.linspace(-12, 12, 5001)[:, None]
    actual = StudentTs(np.full(2, nu), np.array([0.0, 1.0]), np.ones(2)).to_normal(t + np.array([0.0, 1.0]))
    expected = np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), nu))
    # The fit is good to 1e-13, and SciPy's own tails to about ten times that.
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=0, atol=1e-12)
