"""Numerical inversion of CDFs, and properties of the quantiles of every family."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesrule as br
from bayesrule.distributions.families import discrete as countable
from bayesrule.distributions.families.discrete import MAX_TABULATED_TRIALS, compute_binomial_quantile
from bayesrule.distributions.families.tails import SADDLE_POINT_BETA_SHAPE, SADDLE_POINT_GAMMA_SHAPE
from bayesrule.distributions.marginals import StandardizedContinuous
from bayesrule.distributions.quantiles import ContinuousInverse, CountInverse, Level
from bayesrule.distributions.scipy.frozen import from_scipy

LEVELS = np.array([0, 1e-290, 1e-20, 0.025, 0.5, 0.9, 1 - 1e-12, 1])
ANY_GUESS = st.floats(allow_nan=True, allow_infinity=True)


def test_ppf_corrects_inaccurate_scipy_quantile():
    upper = br.BetaBinomialModel(999, 10102).summary()["upper"].item()
    # The Beta(1000, 9104) CDF is the probability of at least 1,000 successes in 10,103 trials.
    expected = optimize.brentq(lambda x: stats.binom.pmf(np.arange(1000), 10103, x).sum() - 0.025, 0.09, 0.12)
    assert upper == pytest.approx(expected, abs=1e-10)  # brentq stops within 2e-12
    shifted = from_scipy(stats.beta(1000, 9104, loc=1))
    assert shifted.ppf(0.975) == pytest.approx(1 + expected, abs=1e-10)


@given(ANY_GUESS)
def test_continuous_inverse_corrects_any_guess(guess):
    logistic = ContinuousInverse(
        tail=lambda x, upper: special.expit(np.where(upper, -x, x)),
        guess=lambda tail, upper: np.full(tail.shape, guess),
        log_density=lambda x: special.log_expit(x) + special.log_expit(-x),
    )
    # The tolerance of 1e-11 on the tail is at most twice that on x.
    np.testing.assert_allclose(logistic(Level.from_lower_tail(LEVELS)), special.logit(LEVELS), rtol=0, atol=3e-11)
    np.testing.assert_allclose(logistic(Level.from_upper_tail(LEVELS)), -special.logit(LEVELS), rtol=0, atol=3e-11)


@given(ANY_GUESS)
def test_count_inverse_corrects_any_guess(guess):
    geometric = CountInverse(
        tail=lambda k, upper: np.where(upper, 0.5**k, 1 - 0.5**k), guess=lambda tail, upper: np.full(tail.shape, guess)
    )
    q = np.array([1, 0.6, 0.5, 0.25, 0.2, 2.0**-900, 0])
    assert geometric(Level.from_upper_tail(q), support=(1.0, np.inf)).tolist() == [1, 1, 1, 2, 3, 900, np.inf]


@pytest.mark.parametrize(
    "distribution", [br.Beta(3, 900), br.StudentT(5, 1, 2), br.InverseGamma(5, 3), br.LogGamma(2, 1, 3)], ids=repr
)
def test_to_normal_inverts_from_normal_in_both_tails(distribution):
    z = np.array([[-30.0], [-9], [-0.5], [0], [2], [9], [30]])
    np.testing.assert_allclose(
        distribution.marginals.to_normal(distribution.marginals.from_normal(z)), z, rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("n", [1, 40, 999, 10_103])
def test_binomial_quantile_matches_cumulative_sum(n):
    z, rate = np.linspace(-5, 5, 41) + 0.01, np.array([[0], [1e-9], [0.099], [0.5], [1]])
    below = stats.binom.pmf(np.arange(n + 1), n, rate).cumsum(axis=1)
    expected = [np.searchsorted(row, special.ndtr(z)) for row in below]
    np.testing.assert_array_equal(
        compute_binomial_quantile(Level.from_normal_score(z), np.array(float(n)), rate), expected
    )


def test_discrete_ppf_resolves_ties_despite_rounding():
    assert br.Discrete([1, 2, 3], [0.7, 0.1, 0.2]).ppf([0.7, 0.8, 0.8001]).values.tolist() == [1, 2, 3]
    assert br.Discrete([1, 2], [0.999999, 0.000001]).ppf(0.999999) == 1
    assert br.Discrete([1, 2, 3, 4], [0, 1, 1, 0]).ppf([0, 1]).values.tolist() == [2, 3]
    for n in (9, 999_999):
        assert br.BetaBinomial(n, 1, 1).ppf([0.1, 0.5, 0.9]).values.tolist() == [
            tenths * (n + 1) // 10 - 1 for tenths in (1, 5, 9)
        ]
    distribution, counts = br.BetaBinomial(200, 21, 981), np.arange(34)  # the last has an upper tail of 1e-14
    np.testing.assert_array_equal(distribution.ppf(distribution.cdf(counts)), counts)


BATCHES = {
    "Beta": br.Beta([1e-3, 3, 1000, 30, 2 * SADDLE_POINT_BETA_SHAPE], [2, 9, 9104, 1e9, 1e9]),
    "StudentT": br.StudentT([0.1, 1, 5, 5, 1e9]),
    "GeneralizedGamma": br.GeneralizedGamma([1e-3, 2, 1000, 2 * SADDLE_POINT_GAMMA_SHAPE, 5], 3, [1, -1, -0.5, 1, 2]),
    "BetaBinomial": br.BetaBinomial(
        [0, 10 * MAX_TABULATED_TRIALS, 10, 200, 3000], [1, 21, 0.5, 21, 3], [1, 981, 2, 981, 9]
    ),
    "Discrete": br.Discrete(np.arange(15.0).reshape(3, 5) % 4, [1e-30, 1, 2]),
    "genpareto": from_scipy(stats.genpareto([-0.2, 0.2, 0, 1, -0.5])),
    "poisson": from_scipy(stats.poisson([0.1, 3, 50, 1000, 7])),
}


@pytest.mark.parametrize("name", BATCHES)
def test_element_is_independent_of_its_batch(name):
    marginals = BATCHES[name].marginals
    q = np.array([[1e-30], [0.025], [0.5], [0.99]]).repeat(len(marginals), axis=1)
    x, z = marginals.ppf(q), special.ndtri(q)
    arguments = {"ppf": q, "isf": q, "from_normal": -z, "cdf": x, "sf": x, "logpdf": x}
    if isinstance(marginals, StandardizedContinuous):
        arguments[marginals.to_coordinate.__name__] = marginals.ppf(q[1:])
    for method, argument in arguments.items():
        with np.errstate(divide="ignore"):
            batched = getattr(marginals, method)(argument)
            for element in range(len(marginals)):
                single = getattr(marginals.take([element]), method)(argument[:, [element]])
                # NumPy's vector and scalar loops may differ by one ulp.
                np.testing.assert_allclose(single[:, 0], batched[:, element], rtol=1e-14, err_msg=method)


def test_beta_binomial_tables_are_correct_across_chunks(monkeypatch):
    monkeypatch.setattr(countable, "TABLE_ENTRIES_PER_CHUNK", 64)
    n = np.array([*range(1, 12), 10**6, *range(12, 20)])
    np.testing.assert_allclose(br.BetaBinomial(n, 1, 1).sf(0), n / (n + 1), rtol=1e-12)
