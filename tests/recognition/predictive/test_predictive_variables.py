"""Variables on which no data depend are set aside, drawn afterwards, and tested given their parents."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import bayesrule as br
from bayesrule.recognition.predictive.conditionals import SCIPY_FAMILIES

HITS = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
FLOWS = [1120, 1160, 963, 1210, 1160, 1160, 813, 1230]
# A mean of 4,000 independent draws is within this many sds of its expectation, but for one run in 15,000.
SAMPLING_ERROR = 4 / np.sqrt(4000)


def build_counts():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 0.1)
        pm.Poisson("y", rate, observed=[3, 5, 4])
        pm.Poisson("tomorrow", rate * np.array([1.0, 2.5]))
    return model


def build_noisy_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 2), observed=[1.2, 0.3, 2.8, 1.9, 1.1])
    return model


def test_poisson_forecast_is_negative_binomial():
    exact = br.from_pymc(build_counts())
    assert exact.var_names == ("rate", "tomorrow")
    assert exact.marginal("rate") == br.Gamma(14, 3.1)
    expected = stats.nbinom(14, 3.1 / (3.1 + np.array([1.0, 2.5])))
    np.testing.assert_allclose(exact.marginal("tomorrow").pmf(4), expected.pmf(4), rtol=1e-12)
    draws = exact.exact_draws(random_seed=0)["tomorrow"]
    assert draws.dtype.kind == "i"
    assert (abs(draws.mean(["chain", "draw"]) - expected.mean()) < SAMPLING_ERROR * expected.std()).all()


@pytest.mark.filterwarnings("ignore")  # PyMC announces the imputation, and casts the masked value
def test_missing_count_is_imputed():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.ma.masked_invalid([3, 1, np.nan, 4, 2]))
    exact = br.from_pymc(model)
    assert exact.marginal("rate") == br.Gamma(12, 5)
    draws = exact.exact_draws(random_seed=0)
    np.testing.assert_array_equal(draws["y"][..., 2], draws["y_unobserved"][..., 0])
    assert (draws["y"][..., 0] == 3).all()


@pytest.mark.filterwarnings("ignore")
def test_missing_part_of_a_multivariate_response_depends_on_the_observed_part():
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(2), np.array([[1, 0.5], [0.5, 1]]), observed=np.array([np.nan, 4.0]))
    assert br.from_pymc(model).marginal("y_unobserved").mean().item() == pytest.approx(2, abs=1e-6)


def test_summary_has_forecast_of_local_level():
    with pm.Model() as model:
        noise, drift = pm.HalfNormal("noise", 200), pm.HalfNormal("drift", 100)
        level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=pm.Normal.dist(1000, 500), shape=9)
        pm.Normal("y", level[:8], noise, observed=FLOWS)
        pm.Normal("next", level[8], noise)
    summary = br.from_pymc(model).summary()
    np.testing.assert_allclose(summary.loc[["noise", "next"], "mean"], [159.3304, 1104.651], rtol=5e-7)  # as rounded
    noise_variance = summary.loc["noise", "mean"] ** 2 + summary.loc["noise", "sd"] ** 2
    assert summary.loc["next", "sd"] ** 2 == pytest.approx(
        summary.loc["level[8]", "sd"] ** 2 + noise_variance, rel=4e-6
    )


def build_pooled_rates(sizes, trials):
    """The rates are split among variables of these ``sizes``. Each with no ``trials`` has no data."""
    with pm.Model() as model:
        mean, concentration = pm.Uniform("mean"), pm.Pareto("concentration", 1.5, 1)
        start = 0
        for index, size in enumerate(sizes):
            rate = pm.Beta(f"rate{index}", mean * concentration, (1 - mean) * concentration, shape=size)
            group_trials = np.array(trials[start : start + size])
            if group_trials.any():
                successes = np.minimum([*HITS, 0][start : start + size], group_trials)
                pm.Binomial(f"y{index}", group_trials, rate, observed=successes)
            start += size
    return br.from_pymc(model)


@pytest.mark.parametrize(("sizes", "trials"), [([18, 1], [45] * 18 + [0]), ([1, 1], [45, 45])])
def test_pooled_rates_in_several_variables_match_one_array(sizes, trials):
    split, joined = build_pooled_rates(sizes, trials), build_pooled_rates([sum(sizes)], trials)
    assert split.integrated == ("mean", "concentration")
    # Each is within 1e-6 sd, and no sd of a rate is over 0.2.
    np.testing.assert_allclose(split.summary().drop("concentration"), joined.summary().drop("concentration"), atol=4e-7)
    assert split.log_evidence == pytest.approx(joined.log_evidence, abs=2e-6)


def test_forecasts_leave_the_posterior_of_the_rest_unchanged():
    expected = br.from_pymc(build_noisy_mean())
    with build_noisy_mean() as model:
        mu, sigma = model["mu"], model["sigma"]
        pm.StudentT("robust", 4, mu=mu, sigma=sigma, shape=50)
        pm.Normal("many", mu, sigma, shape=6000)
        pm.Categorical("label", [0.2, 0.8])
    actual = br.from_pymc(model)
    assert actual.integrated == ("sigma",)
    assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=1e-9)
    summary = actual.summary()
    np.testing.assert_allclose(summary.loc[["mu", "sigma"]], expected.summary(), rtol=1e-9)
    assert "many[5999]" in summary.index
    assert "no exact marginal: 'robust', 'label'" in repr(actual)


FORECASTS = {
    "normal": lambda shift: pm.Normal("x", shift, 2),
    "lognormal": lambda shift: pm.LogNormal("x", shift, 0.5),
    "halfnormal": lambda shift: pm.HalfNormal("x", shift),
    "t": lambda shift: pm.StudentT("x", 4, mu=shift, sigma=2),
    "gamma": lambda shift: pm.Gamma("x", shift, 3),
    "invgamma": lambda shift: pm.InverseGamma("x", 4, shift),
    "exponential": lambda shift: pm.Exponential("x", shift),
    "beta": lambda shift: pm.Beta("x", shift, 3),
    "uniform": lambda shift: pm.Uniform("x", -1, shift),
    "laplace": lambda shift: pm.Laplace("x", shift, 2),
    "logistic": lambda shift: pm.Logistic("x", shift, 2),
    "cauchy": lambda shift: pm.Cauchy("x", shift, 3),
    "halfcauchy": lambda shift: pm.HalfCauchy("x", shift),
    "weibull": lambda shift: pm.Weibull("x", 3, shift),
    "gumbel": lambda shift: pm.Gumbel("x", shift, 3),
    "pareto": lambda shift: pm.Pareto("x", 3, shift),
    "poisson": lambda shift: pm.Poisson("x", shift),
    "binomial": lambda shift: pm.Binomial("x", 9, shift / (1 + shift)),
    "bernoulli": lambda shift: pm.Bernoulli("x", shift / (1 + shift)),
    "negative_binomial": lambda shift: pm.NegativeBinomial("x", mu=shift, alpha=3),
    "beta_binomial": lambda shift: pm.BetaBinomial("x", n=9, alpha=shift, beta=3),
    "geometric": lambda shift: pm.Geometric("x", 1 / (1 + shift)),
}


@pytest.mark.parametrize("family", SCIPY_FAMILIES)
def test_predictive_draws_follow_pymc_cdf_given_parent(family):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 6, 3)
        pm.Poisson("y", rate, observed=2)
        forecast = FORECASTS[family](rate)
    draws = br.from_pymc(model).exact_draws(500, random_seed=0)
    parents, values = (draws[name].values.ravel() for name in ("rate", "x"))
    with pm.Model():
        given_parents = FORECASTS[family](parents)
    if forecast.dtype.startswith("int"):
        counts = np.arange(values.max() + 1)[:, None]
        masses = np.exp(pm.logp(given_parents, counts).eval(mode="FAST_COMPILE"))
        lower, upper = (masses * (counts < values)).sum(axis=0), (masses * (counts <= values)).sum(axis=0)
    else:
        lower = upper = np.exp(pm.logcdf(given_parents, values).eval(mode="FAST_COMPILE"))
    uniforms = np.random.default_rng(1).uniform(lower, upper)
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-4  # 22 families give one false alarm in 450 runs


def test_family_without_a_quantile_function_is_drawn_by_pymc():
    with build_noisy_mean() as model:
        walk = pm.GaussianRandomWalk("walk", 0, model["sigma"], init_dist=pm.Normal.dist(model["mu"], 1), steps=2)
        pm.Deterministic("last", walk[-1])
        pm.Multinomial("split", 5, [0.2, 0.8])
    exact = br.from_pymc(model)
    draws = exact.exact_draws(500, random_seed=0)
    assert draws.equals(exact.exact_draws(500, random_seed=0))
    np.testing.assert_array_equal(draws["last"], draws["walk"][..., -1])
    steps = np.diff(draws["walk"]) / draws["sigma"].values[..., None]
    assert stats.kstest(steps.ravel(), "norm").pvalue > 1e-3
    result = br.check(draws, exact)
    assert result.verdict == "pass"
    assert "walk[2]" in result.table.index
    assert "leaves out 'split'" in result.findings[-1]


def test_dims_forecast_keeps_its_labels():
    with pm.Model(coords={"shop": ["a", "b"], "day": [1, 2, 3]}) as model:
        rate = pmd.Gamma("rate", 2, 1, dims="shop")
        pmd.Poisson("y", rate, observed=pmd.as_xtensor([0, 40], dims=("shop",)))
        pmd.Poisson("sales", rate, dims=("shop", "day"))
    sales = br.from_pymc(model).marginal("sales").mean()
    np.testing.assert_allclose(sales.sel(day=2), [1, 21], rtol=1e-12)


def test_binomial_forecast_of_integrated_rate_matches_grid():
    with pm.Model() as model:
        logit = pm.Normal("logit", 0, 1.5)
        pm.Binomial("y", 10, logit_p=logit, observed=7)
        pm.Binomial("next", 3, logit_p=logit)
        pm.Bernoulli("each", logit_p=logit + np.arange(12))
    grid = np.linspace(-8, 8, 801)
    rates = 1 / (1 + np.exp(-grid))
    weights = stats.norm.pdf(grid, 0, 1.5) * stats.binom.pmf(7, 10, rates)
    expected = stats.binom.pmf(np.arange(4)[:, None], 3, rates) @ weights / weights.sum()
    exact = br.from_pymc(model)
    np.testing.assert_allclose(exact.marginal("next").pmf(np.arange(4)), expected, atol=1e-6)
    expected_rates = 1 / (1 + np.exp(-grid - np.arange(12)[:, None])) @ weights / weights.sum()
    np.testing.assert_allclose(exact.marginal("each").pmf(1), expected_rates, atol=1e-6)


def test_decide_on_an_integrated_marginal_when_one_action_always_wins():
    decision = br.decide(build_noisy_mean(), lambda sigma, action: sigma * action, [1, 2], var_name="sigma")
    assert (decision.action, decision.evpi) == (1, 0)


@pytest.mark.parametrize("constraint", ["potential", "ordered", "log"])
def test_constrained_variable_is_not_set_aside(constraint):
    keywords = {"ordered": {"transform": transforms.ordered}, "log": {"transform": transforms.log}}
    with build_noisy_mean() as model:
        pair = pm.Normal("pair", 0, 1, shape=2, **keywords.get(constraint, {}))
        if constraint == "potential":
            pm.Potential("tilt", pair[1])
    expected = {"potential": 1, "ordered": 1 / np.sqrt(np.pi), "log": np.sqrt(2 / np.pi)}[constraint]
    assert br.from_pymc(model).marginal("pair[1]").mean() == pytest.approx(expected, abs=1e-6)


def test_check_tests_a_forecast_given_its_parents_and_skips_an_absent_one():
    exact, rng = br.from_pymc(build_counts()), np.random.default_rng(0)
    rate = rng.gamma(14, 1 / 3.1, (4, 1000))
    counts = rng.poisson(rate[..., None] * [1.0, 2.5])
    assert br.check({"rate": rate, "tomorrow": counts}, exact).verdict == "pass"
    assert br.check({"rate": rate, "tomorrow": rng.permutation(counts, axis=1)}, exact).verdict == "fail"
    assert br.check({"rate": rate}, exact).verdict == "pass"


@pytest.mark.filterwarnings("ignore:Sampling had")  # the run is too short to converge
def test_sample_and_target_have_density_of_full_model():
    with build_noisy_mean() as model:
        pm.Gamma("next", 5, model["sigma"])
    exact, logp = br.from_pymc(model), model.compile_logp(mode="FAST_COMPILE")
    trace = exact.sample(draws=20, chains=1, sampler="pymc", tune=50, random_seed=0, progressbar=False)
    mu, sigma, forecast = (trace["posterior"][name].values[0, -1] for name in ("mu", "sigma", "next"))
    expected = logp({"mu": mu, "sigma_log__": np.log(sigma), "next_log__": np.log(forecast)})
    assert trace["sample_stats"]["lp"].values[0, -1] == pytest.approx(expected, rel=1e-9)
    assert br.Target("forecast", exact).logp([mu, np.log(sigma), np.log(forecast)]) == pytest.approx(expected, rel=1e-9)


def test_exact_draws_names_a_forecast_with_invalid_parameters():
    with build_noisy_mean() as model:
        pm.Poisson("count", pt.as_tensor(model["mu"]) - 1)
    with pytest.raises(ValueError, match="'count' cannot be drawn: its parameters are invalid"):
        br.from_pymc(model).exact_draws(random_seed=0)
