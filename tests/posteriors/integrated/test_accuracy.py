"""Means, sds and quantiles against brute force, for each kind of model that is covered."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, special, stats

import bayesrule as br
from reference_models.published import SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS, build_schools_model
from tests.oracles import GaussianOracle, build_grid, compute_scaled_errors, summarise_distribution

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=24), np.repeat(np.arange(6), 4)
Y = 1 + 0.5 * X + RNG.normal(0, 0.8, 6)[GROUP] + RNG.normal(0, 0.6, 24)
Z, ONES, EYE = np.eye(6)[GROUP], np.ones((24, 1)), np.eye(24)
# Panels for a scale whose posterior is about 0.6 ± 0.1, and for one that reaches from 0 to several.
NOISE = ([0.15, 0.4, 0.7, 1.2, 3], 14)
SCALE = ([0, 0.1, 0.3, 0.8, 2, 8], 12)


def compute_half_normal_logp(*scales):
    return stats.halfnorm.logpdf(scales).sum()


def assert_marginal_matches(model, name, expected):
    assert (
        compute_scaled_errors(summarise_distribution(model.marginal(name)), expected).max()
        <= model.integration_error
        <= 1e-6
    )


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 12), st.floats(-6, 6), st.booleans())
def test_marginal_matches_oracle_for_meta_analysis_in_any_unit(seed, count, log_unit, centred):
    rng, unit = np.random.default_rng(seed), 10.0**log_unit
    standard_errors = rng.uniform(0.2, 2, count)
    y = rng.normal(0, np.hypot(standard_errors, rng.uniform(0, 2)))
    with pm.Model() as pymc_model:
        mu, tau = pm.Normal("mu", 0, np.float64(3 * unit)), pm.HalfNormal("tau", np.float64(unit))
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=count)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=count))
        pm.Normal("y", theta, standard_errors * unit, observed=y * unit)
    unit_matrix = np.eye(count)
    oracle = GaussianOracle(
        lambda tau: (
            compute_half_normal_logp(tau),
            unit_matrix,
            np.zeros(count),
            9 + tau**2 * unit_matrix,
            np.diag(standard_errors**2),
        ),
        y,
        ([0, 0.1, 0.3, 0.8, 2, 4, 9], 20),
    )
    model = br.from_pymc(pymc_model)
    assert_marginal_matches(model, "theta", [unit * oracle.summarise_contrast(row) for row in unit_matrix])
    assert model.log_evidence == pytest.approx(oracle.log_evidence - count * np.log(unit), abs=1e-6)


def test_ppf_of_integrated_parameter_matches_quadrature():
    def compute_density(tau):
        covariance = 25 + np.diag(tau**2 + SCHOOL_STANDARD_ERRORS**2)
        return stats.halfcauchy.pdf(tau, scale=5) * stats.multivariate_normal.pdf(SCHOOL_EFFECTS, cov=covariance) * 1e13

    marginal, levels = br.from_pymc(build_schools_model()).marginal("tau"), np.array([0.001, 0.025, 0.5, 0.975, 0.999])
    total = integrate.quad(compute_density, 0, np.inf, epsrel=1e-11)[0]
    quantiles = marginal.ppf(levels).values
    actual_levels = (
        np.array([integrate.quad(compute_density, 0, quantile, epsrel=1e-11)[0] for quantile in quantiles]) / total
    )
    np.testing.assert_allclose(actual_levels, levels, rtol=0, atol=5e-8)
    np.testing.assert_allclose(
        marginal.pdf(quantiles), [compute_density(quantile) / total for quantile in quantiles], rtol=1e-4
    )


def test_marginal_matches_oracle_as_conditional_variance_vanishes():
    """Given a Student t mean and a tau near zero, theta is almost that mean, so its lattice CDF has aliasing error."""
    with pm.Model() as pymc_model:
        theta = pm.Normal("theta", pm.StudentT("mu", 3, mu=0, sigma=5), pm.HalfNormal("tau", 5), shape=8)
        pm.Normal("y", theta, SCHOOL_STANDARD_ERRORS, observed=SCHOOL_EFFECTS)
    # A Student t is a normal distribution whose precision is Gamma(3/2, 3/2).
    oracle = GaussianOracle(
        lambda log_precision, tau: (
            stats.gamma.logpdf(np.exp(log_precision), 1.5, scale=2 / 3)
            + log_precision
            + stats.halfnorm.logpdf(tau, 0, 5),
            np.eye(8),
            np.zeros(8),
            25 / np.exp(log_precision) + tau**2 * np.eye(8),
            np.diag(SCHOOL_STANDARD_ERRORS**2),
        ),
        SCHOOL_EFFECTS,
        ([-13, -7, -3, 0, 3.2], 14),
        ([0, 2, 6, 15, 40], 14),
    )
    assert_marginal_matches(br.from_pymc(pymc_model), "theta", [oracle.summarise_contrast(row) for row in np.eye(8)])


def build_effects_oracle(build_covariance, design=Z):
    def condition_on_scales(s, tau):
        return compute_half_normal_logp(s, tau), design, np.zeros(design.shape[1]), build_covariance(tau), s**2 * EYE

    return GaussianOracle(condition_on_scales, Y, NOISE, SCALE)


LAGS = np.subtract.outer(np.arange(6), np.arange(6))
# Each turns independent innovations into a series.
WALK, AUTOREGRESSION = 1.0 * (LAGS >= 0), np.tril(0.6 ** np.abs(LAGS))
STRUCTURES = {
    "zero sum": (lambda tau: pm.ZeroSumNormal("u", tau, shape=6), lambda tau: tau**2 * (np.eye(6) - 1 / 6)),
    "random walk": (
        lambda tau: pm.GaussianRandomWalk("u", 0, tau, init_dist=pm.Normal.dist(0, 2), shape=6),
        lambda tau: WALK @ np.diag([4, *[tau**2] * 5]) @ WALK.T,
    ),
    "autoregression": (
        lambda tau: pm.AR("u", [0.6], tau, init_dist=pm.Normal.dist(0, 2), shape=6),
        lambda tau: AUTOREGRESSION @ np.diag([4, *[tau**2] * 5]) @ AUTOREGRESSION.T,
    ),
    "multivariate": (
        lambda tau: pm.MvNormal("u", np.zeros(6), tau**2 * 0.5 ** np.abs(LAGS)),
        lambda tau: tau**2 * 0.5 ** np.abs(LAGS),
    ),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_marginal_matches_oracle_for_structured_effects(name):
    declare_effects, build_covariance = STRUCTURES[name]
    with pm.Model() as pymc_model:
        mean = pm.Normal("a", 0, 3) + declare_effects(pm.HalfNormal("tau"))[GROUP]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    oracle = build_effects_oracle(lambda tau: linalg.block_diag(9, build_covariance(tau)), np.hstack([ONES, Z]))
    model = br.from_pymc(pymc_model)
    assert_marginal_matches(model, "u", [oracle.summarise_contrast(row) for row in np.eye(7)[1:]])
    assert model.log_evidence == pytest.approx(oracle.log_evidence, abs=1e-6)
    assert br.check(model.exact_draws(random_seed=1), model).verdict == "pass"


@pytest.mark.parametrize("seed", range(3))
def test_log_evidence_ignores_spurious_mode_at_tiny_noise(seed):
    """With a level for each observation, rounding error dominates the density where the noise is 1e-15 of a step."""
    rng, times = np.random.default_rng(seed), np.arange(40)
    y = rng.normal(10 + rng.normal(0, 0.5, 40).cumsum(), 1)
    with pm.Model() as pymc_model:
        level = pm.GaussianRandomWalk("level", 0, pm.HalfNormal("step"), init_dist=pm.Normal.dist(10, 5), shape=40)
        pm.Normal("y", level, pm.HalfNormal("s"), observed=y)

    def condition_on_scales(s, step):
        covariance = 25 + step**2 * np.minimum.outer(times, times)
        return compute_half_normal_logp(s, step), np.eye(40), np.full(40, 10.0), covariance, s**2 * np.eye(40)

    panels = ([0, 0.3, 0.6, 0.9, 1.3, 2, 4], 12)
    oracle = GaussianOracle(condition_on_scales, y, panels, panels)
    assert br.from_pymc(pymc_model).log_evidence == pytest.approx(oracle.log_evidence, abs=1e-6)


@pytest.mark.parametrize("name", STRUCTURES)
def test_from_pymc_integrates_nothing_for_structured_effects_with_known_scales(name):
    declare_effects, build_covariance = STRUCTURES[name]
    with pm.Model() as pymc_model:
        pm.Normal("y", pm.Deterministic("mean", declare_effects(np.float64(0.7))[GROUP]), np.float64(0.6), observed=Y)
    oracle = GaussianOracle(lambda _: (0, Z, np.zeros(6), build_covariance(0.7), 0.36 * EYE), Y, ([0, 1], 1))
    model = br.from_pymc(pymc_model)
    assert (model.integrated, model.integration_error) == ((), 0)
    assert (
        compute_scaled_errors(
            summarise_distribution(model.marginal("mean")), [oracle.summarise_contrast(row) for row in Z]
        ).max()
        < 1e-10
    )
    assert model.log_evidence == pytest.approx(oracle.log_evidence, abs=1e-10)
    assert br.check(model.exact_draws(random_seed=1), model).verdict == "pass"


def test_marginal_matches_oracle_for_deterministic_of_crossed_effects():
    other = np.tile(np.arange(4), 6)
    with pm.Model() as pymc_model:
        tau = pm.HalfNormal("tau")
        rows, columns = pm.Normal("rows", 0, tau, shape=6), pm.Normal("z", shape=4) * tau / 2
        mean = pm.Deterministic("mean", rows[GROUP] + columns[other] + pm.Normal("b", 0, 2) * X)
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
    design = np.column_stack([Z, np.eye(4)[other], X])
    oracle = build_effects_oracle(lambda tau: np.diag([*[tau**2] * 6, *[tau**2 / 4] * 4, 4]), design)
    assert_marginal_matches(br.from_pymc(pymc_model), "mean", [oracle.summarise_contrast(row) for row in design])


def test_marginal_and_decide_match_oracle_for_nested_effects():
    region = np.array([0, 0, 0, 1, 1, 2])
    with pm.Model() as pymc_model:
        tau = pm.HalfNormal("tau")
        town = pm.Normal("town", pm.Normal("region", 0, 2 * tau, shape=3)[region], tau)
        pm.Normal("y", town[GROUP], pm.HalfNormal("s"), observed=Y)
    oracle = build_effects_oracle(lambda tau: tau**2 * (np.eye(6) + 4 * np.equal.outer(region, region)), Z)
    model = br.from_pymc(pymc_model)
    assert_marginal_matches(model, "town", [oracle.summarise_contrast(row) for row in np.eye(6)])

    table = br.decide(model, lambda town, action: -town[:, action], [0, 1], var_name="town", random_seed=0).table
    row = np.eye(6)[0] - np.eye(6)[1]
    first_is_better = oracle.weights @ stats.norm.cdf(oracle.means @ row / np.sqrt(row @ oracle.covariances @ row))
    assert table["prob_best"][0] == pytest.approx(first_is_better, abs=4 * 0.5 / 65_536**0.5)  # four plain errors
    assert np.all(np.abs(table["expected_loss"] + oracle.weights @ oracle.means[:, :2]) < 4 * table["mcse"] + 1e-4)


def test_marginal_matches_oracle_for_nonlinear_parameter():
    with pm.Model() as pymc_model:
        curve = pm.Normal("height", 0, 2) * pm.math.exp(pm.Normal("rate", 0, 0.5) * X)
        pm.Normal("y", curve, pm.HalfNormal("s"), observed=Y)
    oracle = GaussianOracle(
        lambda s, rate: (
            compute_half_normal_logp(s) + stats.norm.logpdf(rate, 0, 0.5),
            np.exp(rate * X)[:, None],
            np.zeros(1),
            4 * np.eye(1),
            s**2 * EYE,
        ),
        Y,
        ([0.3, 0.7, 1.1, 1.7, 4], 14),
        ([-3.5, -1.5, -0.5, 0, 0.5, 1, 2, 4], 14),
    )
    model = br.from_pymc(pymc_model)
    assert_marginal_matches(model, "height", oracle.summarise_contrast(np.ones(1)))
    rate = model.marginal("rate")
    np.testing.assert_allclose(
        [rate.mean(), rate.std()], oracle.compute_moments(oracle.points[:, 1]), atol=1e-6 * rate.std()
    )


def test_log_evidence_matches_grid_for_marginal_gaussian_process():
    with pm.Model() as pymc_model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, ls=pm.Gamma("length", 6, 4)))
        process.marginal_likelihood("y", X[:, None], Y, pm.HalfNormal("s"), jitter=0)
    points, volumes = build_grid(([0, 0.3, 0.7, 1.1, 1.7, 4], 14), ([0, 0.02, 0.06, 0.2, 0.6, 1.5, 3, 10], 14))
    kernels = [np.exp(-(np.subtract.outer(X, X) ** 2) / (2 * length**2)) + s**2 * EYE for s, length in points]
    logs = [stats.multivariate_normal.logpdf(Y, cov=kernel) for kernel in kernels]
    logs += stats.halfnorm.logpdf(points[:, 0]) + stats.gamma.logpdf(points[:, 1], 6, scale=1 / 4)
    model, weights = br.from_pymc(pymc_model), special.softmax(logs + np.log(volumes))
    assert model.log_evidence == pytest.approx(special.logsumexp(logs, b=volumes), abs=1e-6)
    assert model.marginal("length").mean() == pytest.approx(weights @ points[:, 1], abs=1e-6)


def test_marginal_matches_oracle_for_lkj_intercepts_and_slopes():
    with pm.Model() as pymc_model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.LogNormal.dist(-0.5, 0.3, shape=2))
        effects = pm.MvNormal("effects", np.zeros(2), chol=chol, shape=(6, 2))
        pm.Normal("y", effects[GROUP, 0] + effects[GROUP, 1] * X, 0.6, observed=Y)
    design = (Z[:, :, None] * np.column_stack([ONES, X])[:, None]).reshape(24, 12)

    def condition_on_parameters(log_first, log_second, rho):
        sds = np.exp([log_first, log_second])
        # Under LKJ(2), the correlation of a pair has the density 3 (1 - rho²) / 4.
        log_prior = stats.norm.logpdf([log_first, log_second], -0.5, 0.3).sum() + np.log(0.75 * (1 - rho**2))
        pair = np.outer(sds, sds) * [[1, rho], [rho, 1]]
        return log_prior, design, np.zeros(12), np.kron(np.eye(6), pair), 0.36 * EYE

    oracle = GaussianOracle(condition_on_parameters, Y, ([-1.8, 1.6], 28), ([-2.4, 1.2], 26), ([-1, 1], 16))
    model, (log_first, log_second, rho) = br.from_pymc(pymc_model), oracle.points.T
    assert (
        compute_scaled_errors(
            summarise_distribution(model.marginal("effects")).reshape(12, 4)[:3],
            [oracle.summarise_contrast(r) for r in np.eye(12)[:3]],
        ).max()
        < 1e-6
    )
    cholesky_entries = np.exp(log_first), np.exp(log_second) * rho, np.exp(log_second) * np.sqrt(1 - rho**2)
    # The oracle's rule is slow to converge on the square root.
    np.testing.assert_allclose(
        model.marginal("chol").mean(), [oracle.weights @ entry for entry in cholesky_entries], atol=2e-5
    )
    np.testing.assert_allclose(
        model.marginal("chol_corr").mean(), [[1, oracle.weights @ rho], [oracle.weights @ rho, 1]], atol=1e-6
    )
    below_zero = model.marginal("chol_corr").cdf(0).values[0, 1]
    assert model.marginal("chol").cdf(0).values[1] == pytest.approx(below_zero, abs=1e-7)
    assert br.check(model.exact_draws(random_seed=1), model).verdict == "pass"


def test_marginal_of_lkj_correlation_matches_quadrature():
    y = np.column_stack([X, Y - 1])
    with pm.Model() as pymc_model:
        pm.MvNormal("y", np.zeros(2), chol=pm.LKJCorr("factor", n=2, eta=2), observed=y)

    def compute_density(rho):
        return (1 - rho**2) * np.exp(stats.multivariate_normal.logpdf(y, cov=[[1, rho], [rho, 1]]).sum() + 60)

    def integrate_mass(low, high):
        return integrate.quad(compute_density, low, high, epsrel=1e-10, epsabs=0)[0]

    model = br.from_pymc(pymc_model)
    above = model.marginal("factor").sf(np.array([[0.5, 0.5], [0.3, 0.8]])).values
    expected = [
        [1, 0],
        [
            integrate_mass(0.3, 0.999) / integrate_mass(-0.999, 0.999),
            integrate_mass(-0.6, 0.6) / integrate_mass(-0.999, 0.999),
        ],
    ]
    np.testing.assert_allclose(above, expected, atol=1e-7)
    assert br.check(model.exact_draws(random_seed=1), model).verdict == "pass"


def test_from_pymc_integrates_independent_groups_separately():
    """There are twelve integrated parameters, which is too many for one lattice."""
    y, group = np.concatenate([Y, 3 * X]), np.repeat(np.arange(12), 4)
    with pm.Model() as pymc_model:
        pm.Normal("y", pm.Normal("mu", 0, 3, shape=12)[group], pm.HalfNormal("s", shape=12)[group], observed=y)
    oracles = [
        GaussianOracle(
            lambda s: (compute_half_normal_logp(s), np.ones((4, 1)), np.zeros(1), 9 * np.eye(1), s**2 * np.eye(4)),
            y[group == index],
            (np.geomspace(0.005, 10, 9), 16),
        )
        for index in range(12)
    ]
    model = br.from_pymc(pymc_model)
    assert_marginal_matches(model, "mu", [oracle.summarise_contrast(np.ones(1)) for oracle in oracles])
    assert model.log_evidence == pytest.approx(sum(oracle.log_evidence for oracle in oracles), abs=1e-5)


def test_marginal_of_ordered_variable_matches_order_statistics():
    with pm.Model() as pymc_model:
        pm.Normal("x", shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    model, x = br.from_pymc(pymc_model), np.array([-1.5, 0.3, 0.2])
    expected = stats.beta.cdf(stats.norm.cdf(x), [1, 2, 3], [3, 2, 1])
    np.testing.assert_allclose(model.marginal("x").cdf(x), expected, atol=1e-7)
    assert br.check({"x": np.sort(RNG.normal(size=(4, 1000, 3)))}, model).verdict == "pass"


def test_marginal_of_simplex_with_potential_matches_dirichlet():
    with pm.Model() as pymc_model:
        probabilities = pm.Dirichlet("probabilities", np.array([2.0, 3, 1]))
        pm.Potential("counts", pm.math.log(probabilities) @ np.array([4.0, 0, 2]))
    model, x = br.from_pymc(pymc_model), np.array([0.4, 0.1, 0.5])
    np.testing.assert_allclose(
        model.marginal("probabilities").cdf(x), stats.beta.cdf(x, [6, 3, 3], [6, 9, 9]), atol=1e-7
    )
    draws = stats.dirichlet.rvs([6, 3, 3], (4, 1000), random_state=1)
    assert br.check({"probabilities": draws}, model).verdict == "pass"
    assert br.check({"probabilities": draws * 0.999}, model).verdict == "fail"


def test_marginal_of_sum_of_gammas_matches_gamma():
    with pm.Model() as pymc_model:
        first, second = pm.Gamma("first", 3, 2), pm.Gamma("second", 4, 2)
        pm.Potential("tilt", -(first + second))
        pm.Deterministic("total", first + second)
    expected = stats.gamma(7, scale=1 / 3)
    assert_marginal_matches(
        br.from_pymc(pymc_model), "total", [expected.mean(), expected.std(), *expected.interval(0.95)]
    )


def test_marginal_is_exponential_for_uniform_with_gamma_bound():
    with pm.Model() as pymc_model:
        pm.Uniform("x", 0, pm.Gamma("upper", 2, 1))
    assert_marginal_matches(br.from_pymc(pymc_model), "x", [1, 1, *stats.expon.interval(0.95)])


def test_marginal_matches_grid_for_hierarchical_dirichlet():
    counts, base = np.array([[9, 3, 1], [2, 2, 8], [5, 5, 5], [7, 0, 2]]), np.array([0.5, 0.2, 0.3])
    with pm.Model() as pymc_model:
        probabilities = pm.Dirichlet("probabilities", pm.Gamma("size", 3, 0.5) * base, shape=(4, 3))
        pm.Multinomial("y", counts.sum(axis=1), probabilities, observed=counts)
    points, volumes = build_grid((np.geomspace(1e-3, 90, 9), 16))
    logs = [stats.dirichlet_multinomial.logpmf(counts, size * base, counts.sum(axis=1)).sum() for (size,) in points]
    logs += stats.gamma.logpdf(points[:, 0], 3, scale=2) + np.log(volumes)
    model, first = br.from_pymc(pymc_model), points[:, 0] * base[0]
    below = special.softmax(logs) @ stats.beta.cdf(0.5, first + 9, points[:, 0] - first + 4)
    assert model.marginal("probabilities").cdf(0.5).values[0, 0] == pytest.approx(below, abs=1e-7)
    assert model.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-6)


def test_summary_matches_formula_for_five_integrated_parameters():
    """Logs of gammas, mixed by a matrix, so that they are skewed and dependent."""
    shapes, mixing = np.array([4.0, 6, 9, 14, 30]), np.eye(5) + 0.4 * np.tri(5, k=-1)
    with pm.Model() as pymc_model:
        logs = mixing @ pm.Flat("x", shape=5)
        pm.Potential("density", (shapes * logs - pm.math.exp(logs)).sum())
    model, inverse = br.from_pymc(pymc_model), np.linalg.inv(mixing)
    expected = np.column_stack([inverse @ special.digamma(shapes), np.sqrt(inverse**2 @ special.polygamma(1, shapes))])
    assert compute_scaled_errors(model.summary()[["mean", "sd"]], expected).max() <= model.integration_error <= 1e-4
    assert model.marginal("x").median().values[0] == pytest.approx(np.log(stats.gamma.median(4)), abs=5e-5)


def test_marginal_converges_for_nonsmooth_prior():
    with pm.Model() as pymc_model:
        pm.Normal("y", pm.Laplace("x", 0, 1), 1, observed=0.5)
    points, volumes = build_grid(([-12, -4, 0, 4, 12], 30))
    x = points[:, 0]
    weights = special.softmax(-np.abs(x) - (x - 0.5) ** 2 / 2 + np.log(volumes))
    model = br.from_pymc(pymc_model)
    assert model.marginal("x").mean() == pytest.approx(weights @ x, abs=model.integration_error * 0.7)
    assert model.marginal("x").cdf(0) == pytest.approx(weights[x < 0].sum(), abs=5e-7)


@pytest.mark.parametrize(("nu", "mean", "sd"), [(1, np.nan, np.inf), (2, 0, np.inf), (3, 0, 3**0.5)])
def test_marginal_has_correct_moments_for_student_t(nu, mean, sd):
    with pm.Model() as pymc_model:
        pm.StudentT("x", nu)
    marginal = br.from_pymc(pymc_model).marginal("x")
    np.testing.assert_allclose([marginal.mean(), marginal.std()], [mean, sd], atol=2e-6)
    assert marginal.ppf(0.975) == pytest.approx(stats.t.ppf(0.975, nu), rel=1e-6)


def test_summary_propagates_infinite_variance_to_block():
    with pm.Model() as pymc_model:
        pm.Normal("x", 0, pm.Pareto("scale", 1.5, 1))
    summary = br.from_pymc(pymc_model).summary()
    np.testing.assert_allclose(summary[["mean", "sd"]], [[3, np.inf], [0, np.inf]], atol=1e-6)
