"""Thirty models in the styles of five textbooks, on seeded simulated data, with long NUTS runs as references.

They measure model recognition on the idioms that users write, so do not rewrite one to get it recognised. A docstring
names the book whose style is followed, and k, the number of integrated parameters beside the largest conjugate block.
The linear-Gaussian models are in textbook_regressions.py. benchmarks/accuracy/textbook.py writes NUTS_REFERENCE_PATH.
"""

from pathlib import Path

import numpy as np
import pymc as pm
from scipy.special import expit

from reference_models import textbook_regressions as regressions

NUTS_REFERENCE_PATH = Path(__file__).with_name("textbook_nuts.csv")
NUTS_STATISTICS = ["mean", "sd", "lower", "upper"]


def build_globe_tossing():
    """Rethinking: a proportion under a uniform prior. k = 0."""
    tosses = np.random.default_rng(201).binomial(1, 0.7, 20)
    with pm.Model() as model:
        p = pm.Uniform("p", 0, 1)
        pm.Binomial("water", n=len(tosses), p=p, observed=tosses.sum())
    return model


def build_two_coins():
    """Doing Bayesian Data Analysis: a bias for each coin, and their difference. k = 0."""
    rng = np.random.default_rng(202)
    coin = rng.integers(2, size=30)
    flips = rng.binomial(1, np.array([0.7, 0.35])[coin])
    with pm.Model() as model:
        theta = pm.Beta("theta", alpha=2, beta=2, shape=2)
        pm.Deterministic("difference", theta[0] - theta[1])
        pm.Bernoulli("y", p=theta[coin], observed=flips)
    return model


def build_opinion_poll():
    """BDA3: multinomial counts under a flat Dirichlet prior. k = 0."""
    counts = np.random.default_rng(203).multinomial(480, [0.48, 0.41, 0.11])
    with pm.Model(coords={"answer": ["incumbent", "challenger", "undecided"]}) as model:
        share = pm.Dirichlet("share", a=np.ones(3), dims="answer")
        pm.Deterministic("lead", share[0] - share[1])
        pm.Multinomial("counts", n=counts.sum(), p=share, observed=counts, dims="answer")
    return model


def build_pooled_rates():
    """Doing Bayesian Data Analysis: a beta population by its mode and concentration, a row for each trial. k = 2."""
    rng = np.random.default_rng(204)
    subject = np.repeat(np.arange(28), 10)
    correct = rng.binomial(1, rng.beta(5, 6, 28)[subject])
    with pm.Model() as model:
        omega = pm.Beta("omega", 1, 1)
        kappa_minus_two = pm.Gamma("kappa_minus_two", 1.105, 0.105)
        kappa = pm.Deterministic("kappa", kappa_minus_two + 2)
        theta = pm.Beta("theta", omega * (kappa - 2) + 1, (1 - omega) * (kappa - 2) + 1, shape=28)
        pm.Bernoulli("y", theta[subject], observed=correct)
    return model


def build_pooled_counts():
    """BDA3: death rates by county, from a gamma population given by its mean and sd. k = 2."""
    rng = np.random.default_rng(205)
    thousands = rng.lognormal(2, 0.8, 40)
    deaths = rng.poisson(rng.gamma(5, 0.16, 40) * thousands)
    with pm.Model(coords={"county": [f"c{i:02}" for i in range(40)]}) as model:
        exposure = pm.Data("exposure", thousands, dims="county")
        mean = pm.LogNormal("mean", 0, 1)
        spread = pm.Exponential("spread", 2)
        rate = pm.Gamma("rate", mu=mean, sigma=spread, dims="county")
        pm.Poisson("deaths", rate * exposure, observed=deaths, dims="county")
    return model


def build_logistic_regression():
    """Regression and Other Stories: switching wells, on two predictors that are not centred. k = 3."""
    rng = np.random.default_rng(206)
    metres, arsenic = rng.gamma(1.6, 30, 300), 0.5 + rng.exponential(1.1, 300)
    switched = rng.binomial(1, expit(-0.9 * metres / 100 + 0.46 * arsenic))
    with pm.Model(coords={"term": ["dist100", "arsenic"]}) as model:
        x = pm.Data("X", np.column_stack([metres / 100, arsenic]))
        intercept = pm.StudentT("Intercept", nu=7, mu=0, sigma=2.5)
        beta = pm.Normal("beta", 0, 2.5, dims="term")
        p = pm.Deterministic("p", pm.math.invlogit(intercept + pm.math.dot(x, beta)))
        pm.Bernoulli("switched", p, observed=switched)
    return model


def build_overdispersed_counts():
    """Regression and Other Stories: a negative binomial regression with an offset. k = 4."""
    rng = np.random.default_rng(207)
    before, treated, days = rng.exponential(0.5, 120), rng.integers(2, size=120), rng.uniform(0.5, 2, 120)
    caught = rng.poisson(days * np.exp(2.5 + before - 0.7 * treated) * rng.gamma(1.2, 1 / 1.2, 120))
    with pm.Model() as model:
        a = pm.Normal("a", 0, 5)
        b_before = pm.Normal("b_before", 0, 2.5)
        b_treated = pm.Normal("b_treated", 0, 2.5)
        phi = pm.Exponential("phi", 1)
        mu = pm.math.exp(np.log(days) + a + b_before * before + b_treated * treated)
        pm.NegativeBinomial("caught", mu=mu, alpha=phi, observed=caught)
    return model


def build_robust_two_groups():
    """Doing Bayesian Data Analysis: two Student t samples that share their degrees of freedom. k = 5."""
    rng = np.random.default_rng(208)
    drug, placebo = 107 + 14 * rng.standard_t(3, 60), 100 + 10 * rng.standard_t(3, 55)
    pooled = np.concatenate([drug, placebo])
    with pm.Model(coords={"group": ["drug", "placebo"]}) as model:
        mu = pm.Normal("mu", pooled.mean(), 100 * pooled.std(), dims="group")
        sigma = pm.Uniform("sigma", pooled.std() / 1000, pooled.std() * 1000, dims="group")
        nu = pm.Deterministic("nu", pm.Exponential("nu_minus_one", 1 / 29) + 1)
        pm.StudentT("drug", nu=nu, mu=mu[0], sigma=sigma[0], observed=drug)
        pm.StudentT("placebo", nu=nu, mu=mu[1], sigma=sigma[1], observed=placebo)
        pm.Deterministic("effect_size", (mu[0] - mu[1]) / pm.math.sqrt((sigma**2).mean()))
    return model


def build_censored_lifetimes():
    """BDA3: Weibull lifetimes, with the survival of the censored ones as a Potential. k = 2."""
    lifetimes = 12 * np.random.default_rng(209).weibull(1.6, 70)
    failed = lifetimes < 15
    with pm.Model() as model:
        shape = pm.Gamma("shape", 2, 1)
        scale = pm.HalfCauchy("scale", 10)
        pm.Weibull("failures", alpha=shape, beta=scale, observed=lifetimes[failed])
        pm.Potential("survivors", -(~failed).sum() * (15 / scale) ** shape)
    return model


def build_ordered_ratings():
    """Rethinking: an ordered logit with three cutpoints and one predictor. k = 4."""
    rng = np.random.default_rng(210)
    action = rng.integers(2, size=150)
    rating = np.digitize(rng.logistic(-0.7 * action), [-1.4, -0.2, 1.0])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cutpoints = pm.Normal("cutpoints", 0, 1.5, shape=3, transform=ordered, initval=np.arange(3) - 1.0)
        b = pm.Normal("b", 0, 0.5)
        pm.OrderedLogistic("rating", eta=b * action, cutpoints=cutpoints, observed=rating, compute_p=False)
    return model


def build_binomial_mixed_model():
    """Rethinking: survival in 48 tanks, with varying intercepts on the logit scale."""
    rng = np.random.default_rng(301)
    tank, density = np.arange(48), np.repeat([10, 25, 35], 16)
    survived = rng.binomial(density, expit(rng.normal(1.3, 1.6, 48)))
    with pm.Model() as model:
        a_bar = pm.Normal("a_bar", 0, 1.5)
        sigma = pm.Exponential("sigma", 1)
        z = pm.Normal("z", 0, 1, shape=48)
        pm.Binomial("survived", density, pm.math.invlogit(a_bar + z[tank] * sigma), observed=survived)
    return model


def build_normal_mixture():
    """Bayesian Analysis with Python: three normal components, each with its own mean and sigma."""
    rng = np.random.default_rng(302)
    component = rng.choice(3, 250, p=[0.2, 0.5, 0.3])
    shifts = rng.normal(np.array([47, 54, 59])[component], np.array([2, 1.5, 2.5])[component])
    with pm.Model() as model:
        p = pm.Dirichlet("p", a=np.ones(3))
        means = pm.Normal("means", mu=[45, 53, 61], sigma=10, shape=3, transform=pm.distributions.transforms.ordered)
        sd = pm.HalfNormal("sd", sigma=5, shape=3)
        pm.NormalMixture("y", w=p, mu=means, sigma=sd, observed=shifts)
    return model


def build_latent_gp_classifier():
    """Bayesian Analysis with Python: a latent Gaussian process under a logistic link."""
    rng = np.random.default_rng(303)
    x = np.sort(rng.uniform(0, 8, 60))
    labels = rng.binomial(1, expit(2.5 * np.sin(x)))
    with pm.Model() as model:
        length = pm.InverseGamma("ℓ", mu=1.5, sigma=0.7)
        f = pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, length)).prior("f", X=x[:, None])
        pm.Bernoulli("y", p=pm.math.sigmoid(f), observed=labels)
    return model


def build_discrete_switchpoint():
    """Bayesian Analysis with Python: a Poisson rate that changes in an unknown year."""
    years = np.arange(1900, 1980)
    accidents = np.random.default_rng(304).poisson(np.where(years <= 1932, 3.1, 1.0))
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", years.min(), years.max())
        early = pm.Exponential("early", 1)
        late = pm.Exponential("late", 1)
        pm.Poisson("accidents", pm.math.switch(switch >= years, early, late), observed=accidents)
    return model


def build_horseshoe_regression():
    """Regression and Other Stories: a local scale for each of 15 coefficients. k = 17."""
    rng = np.random.default_rng(305)
    x = rng.normal(size=(100, 15))
    y = rng.normal(1 + x[:, :3] @ [1.5, -1, 0.6], 1)
    with pm.Model() as model:
        sigma = pm.Exponential("sigma", 1)
        tau = pm.HalfCauchy("tau", 0.025 * sigma)
        local = pm.HalfCauchy("local", 1, shape=15)
        beta = pm.Deterministic("beta", pm.Normal("z", shape=15) * local * tau)
        pm.Normal("y", pm.Normal("a", 0, 5) + x @ beta, sigma, observed=y)
    return model


SUPPORTED = (
    build_globe_tossing,
    build_two_coins,
    build_opinion_poll,
    regressions.build_positive_slope,
    regressions.build_indexed_interaction,
    regressions.build_spline,
    regressions.build_precision_regression,
    regressions.build_sigma_per_group,
    regressions.build_growing_noise,
    regressions.build_growth_curve,
    regressions.build_measurement_error,
    regressions.build_shrunken_anova,
    regressions.build_nested_classrooms,
    regressions.build_crossed_zero_sum,
    regressions.build_correlated_slopes,
    regressions.build_local_level,
    regressions.build_autoregression,
    regressions.build_marginal_gp,
    build_pooled_rates,
    build_pooled_counts,
    build_logistic_regression,
    build_overdispersed_counts,
    build_robust_two_groups,
    build_censored_lifetimes,
    build_ordered_ratings,
)
UNSUPPORTED = (
    build_binomial_mixed_model,
    build_normal_mixture,
    build_latent_gp_classifier,
    build_discrete_switchpoint,
    build_horseshoe_regression,
)
MODELS = {build.__name__.removeprefix("build_"): build for build in SUPPORTED + UNSUPPORTED}
