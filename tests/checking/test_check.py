import arviz as az
import emcee
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesrule as br
from bayesrule.numerics.autocorrelation import estimate_mean_mcse
from reference_models.chains import simulate_autoregressive
from reference_models.public_data import find_public_file
from tests.support import BINOMIAL_MODEL, NORMAL_MODEL, RIDGE_COV, RIDGE_MEAN, RIDGE_MODEL, X, Y

UNKNOWN_SIGMA = br.LinearModel(np.tile(X, (2, 1)), [*Y, 1, 0, 2, 6], prior=br.NormalInverseGamma(0, 4, 2, 2))
COLLINEAR = br.LinearModel(np.c_[np.ones(4), 4 + X[:, 1]], Y, 1, br.Normal(0, 10))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def to_normal_draws(z):
    return {"mu": 2.4 + 0.8**0.5 * z}


def assert_fails(draws, model, *words):
    result = br.check(draws, model)
    assert result.verdict == "fail"
    assert not result
    for word in words:
        assert word in repr(result)
    with pytest.raises(AssertionError, match="fail"):
        result.assert_passed()


def test_check_names_cause_for_wrong_regression_draws(rng):
    draws = rng.multivariate_normal(RIDGE_MEAN, RIDGE_COV, 10_000)
    assert br.check({"beta": draws[None]}, RIDGE_MODEL)
    assert_fails({"beta": (RIDGE_MEAN + 0.95 * (draws - RIDGE_MEAN))[None]}, RIDGE_MODEL, "too narrow", "sd is 0.9")
    assert_fails({"beta": rng.permuted(draws, axis=0)[None]}, RIDGE_MODEL, "dependence")


def test_check_names_cause_for_wrong_scalar_draws(rng):
    assert_fails({"mu": rng.normal(2.4 + 0.113, 0.8**0.5, 4000)}, NORMAL_MODEL, "location", "too high")
    assert_fails({"theta": rng.random((4, 1000))}, BINOMIAL_MODEL)
    assert_fails({"theta": rng.beta(2, 8, (4, 1000))}, BINOMIAL_MODEL)
    assert_fails(to_normal_draws(rng.uniform(-(3**0.5), 3**0.5, (4, 1000))), NORMAL_MODEL, "tails")
    assert_fails(to_normal_draws(rng.gamma(9, size=(4, 1000)) / 3 - 3), NORMAL_MODEL, "skew")
    assert_fails(to_normal_draws(np.append(9, rng.normal(size=3999))), NORMAL_MODEL, "warm-up")


def test_check_fails_on_wrong_noise_draws(rng):
    draws = UNKNOWN_SIGMA.exact_draws(random_seed=rng)
    assert_fails({"beta": draws["beta"], "sigma": draws["sigma2"]}, UNKNOWN_SIGMA, "sigma")
    assert_fails(
        {"beta": draws["beta"], "sigma": rng.permuted(draws["sigma"].values, axis=1)}, UNKNOWN_SIGMA, "dependence"
    )
    assert br.check(draws[["beta", "sigma2"]], UNKNOWN_SIGMA)


def test_check_fails_on_dependent_groups(rng):
    model = br.NormalMeanModel(np.zeros(600), 1, groups=range(600))
    z = rng.normal(size=(4, 1000, 600))
    z[..., 7] = 0.3 * z[..., 400] + 0.91**0.5 * z[..., 7]
    assert_fails({"mu": z}, model, "mu[7] and mu[400]")


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.001, -1e-9])
def test_check_fails_on_invalid_draws(bad, rng):
    assert_fails({"theta": np.append(bad, rng.beta(3, 9, 3999))}, BINOMIAL_MODEL, "1 draws are")


def test_check_is_inconclusive_on_copied_chains(rng):
    chain = rng.normal(size=4000)
    for z in (np.tile(chain, (4, 1)), np.tile(chain[:1000], 4), chain + 1e-9 * np.arange(4)[:, None] * 1e3):
        result = br.check(to_normal_draws(z), NORMAL_MODEL)
        assert result.verdict == "inconclusive"
        assert "copies" in repr(result)


def test_check_does_not_pass_stuck_chains(rng):
    draws = RIDGE_MODEL.exact_draws(random_seed=rng)
    one_chain = draws.copy(deep=True)
    draws["beta"][..., 1] = one_chain["beta"][0, :, 1] = RIDGE_MEAN[1]
    for variant in (draws, one_chain):
        result = br.check(variant, RIDGE_MODEL)
        assert not result
        assert "beta[1]' is stuck" in repr(result)
        assert np.isfinite(result.table.to_numpy()).all()
        assert not np.isnan([result.p_value, result.resolution]).any()


@pytest.mark.parametrize("shape", [(1, 40), (4, 10), (1, 1), (2, 3)])
def test_check_passes_with_draws_needed_after_too_few_draws(shape, rng):
    result = br.check(to_normal_draws(rng.normal(size=shape)), NORMAL_MODEL)
    assert result.verdict == "inconclusive"
    assert br.check(to_normal_draws(rng.normal(size=result.draws_needed)), NORMAL_MODEL)


def test_check_allows_for_rounding(rng):
    edge = br.BetaBinomialModel(10, 10, br.Beta(0.01, 0.01))
    draws = rng.beta(10.01, 0.01, (4, 1000))
    assert (draws == 1).mean() > 0.6
    for variant in (draws, draws.astype("float32"), np.char.mod("%.6g", draws).astype(float)):
        assert br.check({"theta": variant}, edge).verdict != "fail"
    assert_fails({"theta": rng.beta(10.01, 0.03, (4, 1000))}, edge)
    for model in (BINOMIAL_MODEL, UNKNOWN_SIGMA, br.NormalMeanModel([1e6], 0.1)):
        assert br.check(model.exact_draws(random_seed=rng).astype("float32"), model)
    narrow = br.LinearModel(np.c_[np.ones(4), 1e7 + X[:, 1]], Y, 1)
    assert "too few digits" in repr(result := br.check(narrow.exact_draws(random_seed=rng).astype("float32"), narrow))
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize("correlation", [-0.5, 0.9, 0.98])
def test_check_false_alarm_rate_is_within_limit(correlation, rng):
    alarms = sum(
        br.check(
            to_normal_draws(simulate_autoregressive(rng, correlation, (4, 1000))), NORMAL_MODEL, false_alarm=0.05
        ).verdict
        == "fail"
        for _ in range(200)
    )
    assert alarms <= stats.binom(200, 0.05).ppf(0.999)


def test_p_value_is_two_sided_and_bonferroni_corrected(rng):
    z = rng.permuted(np.tile(stats.norm.ppf((np.arange(4000) + 0.5) / 4000), (20, 1)), axis=1).T
    z[:, 0] += 0.07
    result = br.check({"mu": z[None]}, br.NormalMeanModel(np.zeros(20), 1, groups=range(20)))
    # 19% of the false-alarm rate goes to location, over 20 elements and their sum. The t tails add a little.
    expected = 2 * stats.norm.sf(0.07 * result.table["ess"].iloc[0] ** 0.5) * 21 / 0.19
    assert expected <= result.p_value <= 1.5 * expected


def test_resolution_is_detected_with_stated_power(rng):
    resolution = np.median(
        [
            br.check(to_normal_draws(simulate_autoregressive(rng, 0.5, (4, 1000))), NORMAL_MODEL).resolution
            for _ in range(20)
        ]
    )
    detected_count = sum(
        not br.check(to_normal_draws(resolution + simulate_autoregressive(rng, 0.5, (4, 1000))), NORMAL_MODEL)
        for _ in range(200)
    )
    assert stats.binom(200, 0.9).ppf(0.0005) <= detected_count <= stats.binom(200, 0.9).ppf(0.9995)


def test_mcse_of_mean_matches_theory(rng):
    errors = estimate_mean_mcse(simulate_autoregressive(rng, 0.8, (400, 1000)).reshape(100, 4, 1000))
    assert errors.mean() == pytest.approx(np.sqrt(9 / 4000), rel=0.04)  # each is within about 7%, and there are 100


def test_check_reports_moments_and_divergences(rng):
    draws = rng.multivariate_normal(RIDGE_MEAN, RIDGE_COV, (4, 1000))
    result = br.check(
        az.from_dict({"posterior": {"beta": draws}, "sample_stats": {"diverging": np.eye(4, 1000)}}), RIDGE_MODEL
    )
    np.testing.assert_allclose(result.table[["exact_mean", "exact_sd"]].T, [RIDGE_MEAN, np.sqrt(np.diag(RIDGE_COV))])
    np.testing.assert_allclose(
        result.table[["mean", "sd"]].T, [draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1)]
    )
    assert "4 divergences" in repr(result)


def test_check_passes_dependent_emcee_walkers(rng):
    precision = np.linalg.inv(RIDGE_COV)
    sampler = emcee.EnsembleSampler(
        16, 2, lambda b: -0.5 * np.vecdot((b - RIDGE_MEAN) @ precision, b - RIDGE_MEAN), vectorize=True
    )
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(rng.multivariate_normal(RIDGE_MEAN, RIDGE_COV, 16), 3000)
    assert br.check(az.from_emcee(sampler, var_names=["beta"], slices=[slice(0, 2)]), RIDGE_MODEL)


def test_check_has_no_false_alarm_on_shared_drift(rng):
    def draw_chains():
        return 0.6 * simulate_autoregressive(rng, 0.9, (1, 2000)) + 0.8 * simulate_autoregressive(rng, 0.5, (16, 2000))

    alarms = sum(
        br.check(to_normal_draws(draw_chains()), NORMAL_MODEL, false_alarm=0.05).verdict == "fail" for _ in range(60)
    )
    assert alarms <= stats.binom(60, 0.05).ppf(0.999)


def test_check_fails_mean_field_advi_on_spread_and_dependence():
    with COLLINEAR.to_pymc():
        draws = pm.fit(20_000, random_seed=1, progressbar=False, obj_optimizer=pm.adam(learning_rate=0.003)).sample(
            4000, random_seed=1
        )
    assert_fails(draws, COLLINEAR, "too narrow", "dependence")


def test_check_on_stan_reference_draws():
    def read_table(name):
        return pd.read_csv(find_public_file(f"posteriordb/{name}.csv"))

    formula = "np.log(weight) ~ np.log(diam1 * diam2 * canopy_height)"
    assert br.check(
        read_table("mesquite-stan-draws"),
        br.LinearModel.from_formula(formula, read_table("mesquite"), prior=br.Flat(0)),
    )
    assert_fails(
        read_table("mesquite-stan-draws"), br.LinearModel.from_formula(formula, read_table("mesquite")), "sigma"
    )
    earnings = br.LinearModel.from_formula("np.log(earn) ~ height * male", read_table("earnings"), prior=br.Flat(0))
    assert br.check(read_table("earnings-stan-draws"), earnings)
