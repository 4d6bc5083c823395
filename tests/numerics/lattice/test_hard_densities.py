"""Densities with distant modes, steep sides and very heavy tails, against sums over fine grids and closed forms."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import bayesrule as br
from tests.oracles import build_grid
from tests.posteriors.integrated.test_errors import build_model

YEARS = np.arange(1990.0, 2020)


def assert_moments(model, name, values, log_weights):
    """Assert that the mean and the sd are within the model's ``integration_error``."""
    weights = special.softmax(log_weights)
    mean = weights @ values
    sd = np.sqrt(weights @ (values - mean) ** 2)
    marginal = model.marginal(name)
    np.testing.assert_allclose([marginal.mean(), marginal.std()], [mean, sd], rtol=0, atol=model.integration_error * sd)


@pytest.mark.parametrize(("noise", "prior_mean"), [(0.1, 0.1), (0.01, 0.1), (0.2, 4.5), (0.02, 4.5), (0.02, 6)])
def test_from_pymc_includes_distant_minor_mode(noise, prior_mean):
    model = br.from_pymc(build_model(lambda: pm.Normal("y", pm.Normal("x", prior_mean) ** 2, noise, observed=4)))
    x = np.linspace(-3, 3, 20_001)
    assert_moments(model, "x", x, stats.norm.logpdf(x, prior_mean) + stats.norm.logpdf(x**2, 4, noise))


@pytest.mark.parametrize(("count", "max_frequency"), [(15, 5), (40, 5), (40, 10), (100, 60)])
def test_from_pymc_integrates_multimodal_frequency(count, max_frequency):
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 20, count)
    y = rng.normal(np.sin(2 * times), 0.7)
    model = br.from_pymc(
        build_model(lambda: pm.Normal("y", pm.math.sin(pm.Uniform("w", 0, max_frequency) * times), 0.7, observed=y))
    )
    w, volumes = build_grid((np.linspace(0, max_frequency, 100 * max_frequency), 8))
    assert_moments(model, "w", w[:, 0], stats.norm.logpdf(y, np.sin(w * times), 0.7).sum(axis=1) + np.log(volumes))


def test_from_pymc_includes_diffuse_component_under_spike():
    model = br.from_pymc(build_model(lambda: pm.Potential("p", 0 * pm.NormalMixture("x", [0.9, 0.1], 0, [1e-8, 1e6]))))
    assert model.marginal("x").std() == pytest.approx(1e6 * 0.1**0.5, rel=1e-6)


def declare_spike_and_slab(weight, slab):
    return pm.Mixture("x", [1 - weight, weight], [pm.Normal.dist(0, 1), slab])


@pytest.mark.parametrize(("weight", "width"), [(1e-6, 1e6), (1e-9, 1e3), (1e-14, 1e10)])
def test_from_pymc_includes_diffuse_component_with_tiny_weight(weight, width):
    model = br.from_pymc(build_model(lambda: declare_spike_and_slab(weight, pm.Laplace.dist(0, width))))
    expected = np.sqrt(1 - weight + 2 * weight * width**2)
    assert model.marginal("x").std() == pytest.approx(expected, rel=model.integration_error)


@pytest.mark.parametrize(("weight", "width"), [(1e-6, 1e6), (1e-10, 1)])
def test_from_pymc_detects_undefined_mean_of_diffuse_component(weight, width):
    model = br.from_pymc(build_model(lambda: declare_spike_and_slab(weight, pm.Cauchy.dist(0, width))))
    assert model.marginal("x").std() == np.inf
    assert np.isnan(model.marginal("x").mean())


def test_from_pymc_detects_infinite_variance_of_diffuse_component():
    model = br.from_pymc(build_model(lambda: declare_spike_and_slab(1e-10, pm.StudentT.dist(nu=1.5))))
    assert model.marginal("x").std() == np.inf
    assert model.marginal("x").mean() == pytest.approx(0, abs=1e-6)  # by symmetry, to the documented accuracy


def test_from_pymc_includes_diffuse_component_of_two_parameters():
    weight, width = 1e-14, 1e7
    with pm.Model() as pymc_model:
        x = pm.Flat("x", shape=2)
        spike, slab = (pm.logp(pm.Normal.dist(0, sd), x).sum() for sd in (1, width))
        pm.Potential("p", pm.math.logaddexp(np.log1p(-weight) + spike, np.log(weight) + slab))
    model = br.from_pymc(pymc_model)
    np.testing.assert_allclose(model.marginal("x").var(), 1 - weight + weight * width**2, rtol=2e-6)  # 1e-6 in the sd


@pytest.mark.parametrize("size", [1, 3000], ids=["on the lattice", "by a Gauss rule"])
def test_from_pymc_includes_diffuse_component_in_block_variance(size):
    weight, variance = 1e-12, 1e14
    with pm.Model() as pymc_model:
        # The mean of the reciprocal of a Gamma(a, b) is b / (a - 1).
        precision = pm.Mixture("t", [1 - weight, weight], [pm.Gamma.dist(30, 29), pm.Gamma.dist(5, 4 * variance)])
        pm.Normal("x", 0, tau=precision, shape=size)
    np.testing.assert_allclose(br.from_pymc(pymc_model).marginal("x").var(), 1 + weight * variance, rtol=2e-6)


@pytest.mark.parametrize("x", [YEARS, 1.7e9 + 2.6e6 * np.arange(30)], ids=["years", "timestamps"])
@pytest.mark.parametrize("prior_sd", [1, 10, 1000])
@pytest.mark.parametrize("is_count", [True, False])
def test_from_pymc_integrates_uncentred_predictor(x, prior_sd, is_count):
    rng, z = np.random.default_rng(0), (x - x.mean()) / x.std()
    y = rng.poisson(np.exp(1 + z / 2)) if is_count else rng.binomial(1, special.expit(z))
    with pm.Model() as pymc_model:
        linear = pm.Normal("a", 0, prior_sd) + pm.Normal("b", 0, prior_sd) * x
        pm.Poisson("y", linear.exp(), observed=y) if is_count else pm.Bernoulli("y", logit_p=linear, observed=y)
    max_slope = min(12, (12 * prior_sd + 5) * x.std() / x.mean())
    intercept, slope = (
        axis.ravel() for axis in np.meshgrid(np.linspace(-6, 6, 201), np.linspace(-1, 1, 401) * max_slope)
    )
    b, eta = slope / x.std(), intercept[:, None] + slope[:, None] * z
    log_likelihood = y * eta - (np.exp(eta) if is_count else np.logaddexp(0, eta))
    log_prior = -((intercept - b * x.mean()) ** 2 + b**2) / (2 * prior_sd**2)
    assert_moments(br.from_pymc(pymc_model), "b", b, log_likelihood.sum(axis=1) + log_prior)


def test_fitted_probability_is_invariant_to_predictor_units():
    y = np.random.default_rng(0).binomial(1, special.expit((YEARS - 2005) / 9))

    def compute_interval(x):
        with pm.Model() as model:
            linear = pm.Flat("a") + pm.Flat("b") * x
            pm.Deterministic("first", pm.math.invlogit(linear[0]))
            pm.Bernoulli("y", logit_p=linear, observed=y)
        return br.from_pymc(model).marginal("first").interval()

    # Each is within 1e-6 of an sd of about 0.1.
    np.testing.assert_allclose(
        compute_interval((YEARS - 1300) * 2.6e6), compute_interval(YEARS - 2005), rtol=0, atol=2e-7
    )


@pytest.mark.parametrize("alpha", [0.3, 0.15])
def test_ppf_is_accurate_with_very_heavy_tail(alpha):
    model = br.from_pymc(build_model(lambda: pm.Deterministic("twice", 2 * pm.Pareto("x", alpha, 1))))
    levels = np.array([0.025, 0.5])
    for name, scale in ("x", 1), ("twice", 2):
        cdf_values = stats.pareto.cdf(model.marginal(name).ppf(levels), alpha, scale=scale)
        np.testing.assert_allclose(cdf_values, levels, rtol=0, atol=1e-7)  # there is no sd, so this is in probability


def test_from_pymc_integrates_truncated_prior_and_likelihood():
    y = np.array([0.4, 1.9, 2.6])
    with pm.Model() as pymc_model:
        sd = pm.Truncated("sd", pm.Cauchy.dist(0, 1), lower=0.5, upper=5)
        pm.Truncated("y", pm.Logistic.dist(0, sd), lower=0, observed=y)
    sd, volumes = build_grid((np.linspace(0.5, 5, 10), 10))
    log_weights = stats.cauchy.logpdf(sd[:, 0]) + stats.logistic.logpdf(y, 0, sd).sum(axis=1) + np.log(volumes)
    model = br.from_pymc(pymc_model)
    assert_moments(model, "sd", sd[:, 0], log_weights)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_summary_is_invariant_to_extreme_units_of_sigma(unit):
    def compute_summary(unit):
        y = unit * np.array([0.3, -1.2, 0.8, 2.1])
        return br.NormalMeanModel(y, sigma=pm.HalfNormal.dist(np.float64(unit)), prior=br.Normal(0, unit)).summary()

    np.testing.assert_allclose(compute_summary(unit) / unit, compute_summary(1.0), rtol=0, atol=1e-6)


def test_sigma_prior_raises_if_not_scalar():
    with pytest.raises(ValueError, match="one number"):
        br.NormalMeanModel([1.0, 2.0], sigma=pm.HalfNormal.dist(1, shape=1), prior=br.Flat())


def test_from_pymc_integrates_zero_sum_effects_with_named_dims():
    y = np.array([1.0, -2, 0.5, 3])
    with pm.Model(coords={"g": range(4)}) as named:
        effects = pmd.ZeroSumNormal("a", sigma=pmd.HalfNormal("tau", 1), core_dims="g")
        pmd.Normal("y", effects, 1, observed=pmd.as_xtensor(y, dims="g"))
    tau, volumes = build_grid((np.linspace(0, 10, 21), 10))
    variance = 1 + tau[:, 0] ** 2
    log_weights = -(variance + 3 * np.log(variance) + 4 * y.var() / variance) / 2 + np.log(volumes)
    assert_moments(br.from_pymc(named), "tau", tau[:, 0], log_weights)


def declare_vague_sd():
    pm.Normal("y", pm.Normal("theta", 0, pm.Gamma("tau", 0.01, 0.01), shape=4), 1, observed=[1, 2, 0, -1])


def declare_angle(**options):
    pm.VonMises("y", pm.VonMises("a", 0, 1, **options), 20, observed=[0.3, 0.4, 0.5])


def declare_change_point():
    times = np.arange(48)
    y = np.random.default_rng(0).normal(times > 20)
    pm.Normal("y", pm.math.switch(times < pm.Uniform("at", 0, 48), 0, pm.Normal("rise")), 1, observed=y)


@pytest.mark.parametrize(
    ("declare", "reason"),
    [(declare_vague_sd, "falls too slowly"), (declare_angle, "circular"), (declare_change_point, "jump|modes|kink")],
)
def test_unsupported_proper_posterior_raises_not_conjugate_error(declare, reason):
    with pytest.raises(br.NotConjugateError, match=reason):
        br.from_pymc(build_model(declare)).summary()


def test_from_pymc_integrates_angle_with_interval_transform():
    model = br.from_pymc(
        build_model(lambda: declare_angle(default_transform=pm.distributions.transforms.Interval(-np.pi, np.pi)))
    )
    a = np.linspace(-np.pi, np.pi, 2001)
    assert_moments(model, "a", a, np.cos(a) + 20 * np.cos(a[:, None] - [0.3, 0.4, 0.5]).sum(axis=1))


def test_sigma_prior_of_wrong_type_suggests_pymc_distribution():
    with pytest.raises(TypeError, match=r"PyMC distribution, such as pm\.HalfNormal"):
        br.NormalMeanModel([1, 2, 4], sigma=br.Gamma(2, 1))


@pytest.mark.parametrize(("centre", "sd"), [(1000, 10), (0, 1000)])
@pytest.mark.parametrize("is_declared", [True, False], ids=["as a mixture", "as a potential"])
def test_from_pymc_finds_minor_prior_component_with_high_likelihood(centre, sd, is_declared):
    with pm.Model() as pymc_model:
        if is_declared:
            x = pm.NormalMixture("x", [0.999, 0.001], [0, centre], [1, sd])
        else:
            x = pm.Normal("x")
            log_ratio = pm.logp(pm.Normal.dist(centre, sd), x) - pm.logp(pm.Normal.dist(), x)
            pm.Potential("p", pm.math.logaddexp(np.log(0.999), np.log(0.001) + log_ratio))
        pm.StudentT("y", nu=4, mu=x, sigma=1, observed=1000)
    x = np.arange(-5000, 8000, 0.1)
    log_prior = np.logaddexp(np.log(0.999) + stats.norm.logpdf(x), np.log(0.001) + stats.norm.logpdf(x, centre, sd))
    assert_moments(br.from_pymc(pymc_model), "x", x, log_prior + stats.t.logpdf(x, 4, 1000))
