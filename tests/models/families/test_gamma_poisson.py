"""GammaPoissonModel, against SciPy's distributions and integrals, and mpmath."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesrule as br

MODEL = br.GammaPoissonModel([3, 0, 5], exposure=[1, 0.5, 2], prior=br.Gamma(2, 1))


def test_posterior_and_evidence_match_known_case():
    assert MODEL.posterior == br.Gamma(10, 4.5)
    # The total is negative binomial, and is split in proportion to the exposures.
    expected = stats.nbinom.logpmf(8, 2, 1 / 4.5) + stats.multinomial.logpmf([3, 0, 5], 8, np.array([1, 0.5, 2]) / 3.5)
    assert MODEL.log_evidence == pytest.approx(expected, abs=1e-10)


def test_flat_prior_is_flat_on_rate():
    assert br.GammaPoissonModel([3, 0, 5]).posterior == br.Gamma(9, 3)
    with pytest.raises(br.ImproperPosteriorError, match=r"rate\[b\].*no exposure"):
        br.GammaPoissonModel({"a": 1, "b": 0}, {"b": 0, "a": 2}).summary()


def test_log_evidence_is_accurate_at_large_counts():
    counts, exposure = [10**12 + 10**6, 2 * 10**12 - 10**5], [1, 2]
    with mpmath.workdps(50):
        rows = sum(k * mpmath.log(t) - mpmath.loggamma(k + 1) for k, t in zip(counts, exposure, strict=True))
        shape, rate = 2 + sum(counts), mpmath.mpf(1e-12)
        expected = rows + 2 * mpmath.log(rate) + mpmath.loggamma(shape) - shape * mpmath.log(rate + 3)
    single_fit = br.GammaPoissonModel(counts, exposure, br.Gamma(2, 1e-12))
    chunked = br.GammaPoissonModel(counts[0], 1, br.Gamma(2, 1e-12)).update(counts[1], 2)
    assert [single_fit.log_evidence, chunked.log_evidence] == pytest.approx([float(expected)] * 2, abs=1e-8)


@given(st.floats(0.05, 500), st.floats(0.01, 100), st.floats(0.01, 50))
def test_predictive_matches_scipy_negative_binomial(alpha, beta, exposure):
    predictive = br.GammaPoissonModel(0, 0, br.Gamma(alpha, beta)).predictive(exposure)
    reference, levels = stats.nbinom(alpha, beta / (beta + exposure)), [1e-6, 0.1, 0.5, 0.9, 1 - 1e-6]
    counts = reference.ppf(levels)
    # Where a level equals a value of the CDF, as 0.5 does at alpha=8 and p=0.5, SciPy's quantile can be one too high.
    assume(not np.isclose(reference.cdf(counts - 1), levels, rtol=1e-14, atol=0).any())
    np.testing.assert_array_equal(predictive.ppf(levels), counts)
    for method in ("pmf", "cdf", "sf"):  # SciPy finds 1 - p by subtraction, which costs it up to four digits
        np.testing.assert_allclose(getattr(predictive, method)(counts), getattr(reference, method)(counts), rtol=1e-8)
    assert (predictive.mean(), predictive.std()) == pytest.approx((reference.mean(), reference.std()), rel=1e-10)


@pytest.mark.parametrize("loss", [br.losses.Asymmetric(3, 1), br.losses.Linex(-0.3), br.losses.Linex(2)])
def test_expected_loss_formulas_match_scipy(loss):
    rate_loss = br.expected_loss(MODEL, loss, 2.5).value
    assert rate_loss == pytest.approx(stats.gamma(10, scale=1 / 4.5).expect(lambda x: loss(x, 2.5), ub=60), rel=1e-8)
    counts = np.arange(400)
    expected = stats.nbinom(10, 4.5 / 6.5).pmf(counts) @ loss(counts, 5.0)
    assert br.expected_loss(MODEL.predictive(2), loss, 5).value == pytest.approx(expected, rel=1e-10)


def test_bayes_estimate_sums_custom_loss_over_predictive():
    counts, orders = np.arange(400), np.arange(40)

    def compute_loss(demand, order):
        return 2 * order - 7 * np.minimum(demand, order) + 3 * (order > 6)

    expected = compute_loss(counts, orders[:, None]) @ stats.nbinom(10, 4.5 / 7.5).pmf(counts)
    actual = br.bayes_estimate(MODEL.predictive(3), compute_loss, integer=True)
    assert (actual.action, actual.expected_loss) == pytest.approx((expected.argmin(), expected.min()), rel=1e-10)


@pytest.mark.parametrize(
    ("model", "total"),
    [(MODEL, stats.nbinom(10, 4.5 / 10.5)), (br.BetaBinomialModel(2, 4), stats.betabinom(6, 3, 3))],
    ids=["events", "successes"],
)
def test_joint_predictive_counts_share_rate(model, total):
    predictive = model.predictive([1, 2, 3])
    actual = br.expected_loss(
        predictive, lambda theta, _: theta > total.median(), 0, transform=lambda x: x.sum(axis=-1), random_seed=0
    )
    assert actual.value == pytest.approx(total.sf(total.median()), abs=4 * actual.mcse)
    assert predictive.compute_covariance().sum() == pytest.approx(total.var())


def test_mean_response_is_rate_times_exposure():
    assert MODEL.predictive(3, mean_response=True) == br.Gamma(10, 1.5)


def test_rows_dicts_and_updates_give_same_posterior():
    prior = br.Gamma(2, 1)
    rows = br.GammaPoissonModel([3, 0, 5, 1], [1, 0.5, 2, 4], prior, groups=list("baab"))
    totals = br.GammaPoissonModel({"a": 5, "b": 4}, {"b": 5, "a": 2.5}, prior)
    updated = br.GammaPoissonModel([3], 1, prior, groups=["b"]).update([0, 5, 1], [0.5, 2, 4], groups=list("aab"))
    by_dict = br.GammaPoissonModel({"a": 5, "b": 0}, 2, prior).update({"b": 4, "a": 0}, {"a": 0.5, "b": 3})
    assert rows.posterior == totals.posterior == updated.posterior == by_dict.posterior
    assert updated.log_evidence == pytest.approx(rows.log_evidence, rel=1e-13)

    def compute_integrand(rate):
        return stats.poisson.pmf([0, 5], [0.5 * rate, 2 * rate]).prod() * stats.gamma.pdf(rate, 2)

    expected = np.log(integrate.quad(compute_integrand, 0, np.inf, epsabs=0)[0])
    assert rows.group_log_evidence.sel(group="a") == pytest.approx(expected, abs=1e-8)


def test_series_is_observations_of_one_rate():
    assert br.GammaPoissonModel(pd.Series({"mon": 3, "tue": 5})).posterior == br.Gamma(9, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": [1, -2]}, "not negative, but is -2 at row 1"),
        ({"counts": [1, 2.5]}, "an integer, but is 2.5 at row 1"),
        ({"counts": pd.Series({"mon": 1, "tue": np.nan})}, "missing.*at row 'tue'"),
        ({"counts": [1, 2], "exposure": [1, -1]}, "exposure must be zero or more, but is -1 at row 1"),
        ({"counts": [0, 2], "exposure": [0, 0]}, "positive where the count is, but is 0 at row 1"),
        ({"counts": [1, 2], "exposure": [1, np.inf]}, "finite, but is inf at row 1"),
        ({"counts": [1, 2], "exposure": [1, 2, 3]}, "lengths disagree"),
        ({"counts": [1, 2], "exposure": {"a": 1, "b": 2}}, "exposure is given by label"),
        ({"counts": [1, 2], "exposure": pd.Series({"a": 1, "b": 2}), "groups": ["b", "a"]}, "given by label"),
        ({"counts": [1, 2], "prior": br.Gamma([1, 2], 1)}, "no groups"),
    ],
)
def test_invalid_row_error_names_argument_and_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        br.GammaPoissonModel(**arguments)


def test_check_accepts_rates_that_underflow():
    model = br.GammaPoissonModel(0, 1, br.Gamma(0.001, 0.001))
    draws = model.exact_draws(random_seed=0)
    assert (draws["rate"] == 0).any()
    assert br.check(draws, model).verdict != "fail"


def test_evsi_matches_sum_over_counts():
    counts = np.arange(200)
    later_mean = (10 + counts) / (4.5 + 1.5)
    expected = 10 / 4.5 - stats.nbinom(10, 4.5 / 6).pmf(counts) @ np.minimum(later_mean, 2.3)
    actual = br.evsi(MODEL, lambda rate, replace: 2.3 if replace else rate, [False, True], 1.5, random_seed=0)
    assert actual.value == pytest.approx(expected, abs=4 * actual.mcse)
