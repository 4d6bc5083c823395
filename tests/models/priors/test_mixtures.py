"""Mixtures, against Bayes' rule on a fine grid and against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import bayesrule as br
from bayesrule.experiments import Binomial, NormalMean
from reference_models.losses import compute_squared_loss
from tests.support import ROBUST_LOG_EVIDENCE, ROBUST_MEAN, ROBUST_WEIGHTS, wrap_as_function

ROBUST = br.Mixture([br.Beta(11, 32), br.Beta(1, 1)], [0.8, 0.2])
SEPARATED = br.Mixture([br.Normal(0, 1), br.Normal(30, 0.1)], [0.9, 0.1])
# The noise is so large that the posterior keeps both modes.
BIMODAL_MODEL = br.NormalMeanModel([15], sigma=100, prior=SEPARATED)
Y = np.array([0.3, 1.9, 1.1])


def compute_robust_pdf(theta):
    return 0.8 * stats.beta.pdf(theta, 11, 32) + 0.2


def test_mixture_posterior_matches_reference_values():
    model = br.BetaBinomialModel(14, 30, ROBUST)
    np.testing.assert_allclose(model.posterior.weights, ROBUST_WEIGHTS, rtol=0, atol=1e-10)
    assert model.posterior.components == (br.Beta(25, 48), br.Beta(15, 17))
    assert (model.posterior.mean(), model.log_evidence) == pytest.approx((ROBUST_MEAN, ROBUST_LOG_EVIDENCE), abs=1e-10)
    assert br.bayes_estimate(SEPARATED, compute_squared_loss).action == pytest.approx(3, abs=1e-8)


CASES = {
    "successes": (
        br.BetaBinomialModel(14, 30, ROBUST),
        lambda x: compute_robust_pdf(x) * stats.binom.pmf(14, 30, x),
        (0, 1),
        lambda x: stats.binom.cdf(2, 8, x),
        lambda model: model.predictive(8).cdf(2),
    ),
    "events": (
        br.GammaPoissonModel([4, 9], [1, 2], br.Mixture([br.Gamma(30, 10), br.Gamma(1, 0.2)], [7, 3])),
        lambda x: (
            (0.7 * stats.gamma.pdf(x, 30, scale=0.1) + 0.06 * np.exp(-x / 5))
            * stats.poisson.pmf(4, x)
            * stats.poisson.pmf(9, 2 * x)
        ),
        (0, 30),
        lambda x: stats.poisson.cdf(2, x / 2),
        lambda model: model.predictive(0.5).cdf(2),
    ),
    "mean": (
        br.NormalMeanModel(Y, 1.5, br.Mixture([br.Normal(0, 0.2), br.Normal(2, 3)], [0.6, 0.4])),
        lambda x: (
            (0.6 * stats.norm.pdf(x, 0, 0.2) + 0.4 * stats.norm.pdf(x, 2, 3))
            * stats.norm.pdf(Y[:, None], x, 1.5).prod(0)
        ),
        (-9, 11),
        lambda x: stats.norm.cdf(2, x, 1.5),
        lambda model: model.predictive().cdf(2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_mixture_posterior_matches_grid_integration(name):
    model, joint, bounds, conditional_cdf, predictive_cdf = CASES[name]
    x = np.linspace(*bounds, 40_001)
    evidence = integrate.simpson(joint(x), x=x)
    density, distribution = joint(x) / evidence, model.posterior
    cdf = integrate.cumulative_simpson(density, x=x, initial=0)
    # Simpson's rule on this grid has about ten digits.
    assert model.log_evidence == pytest.approx(np.log(evidence), abs=1e-9)
    np.testing.assert_allclose(distribution.pdf(x[1000:-1:1000]), density[1000:-1:1000], rtol=1e-8)
    np.testing.assert_allclose(distribution.cdf(x[::1000]), cdf[::1000], atol=1e-9)
    assert distribution.var() + distribution.mean() ** 2 == pytest.approx(
        integrate.simpson(x * x * density, x=x), rel=1e-9
    )
    assert predictive_cdf(model) == pytest.approx(integrate.simpson(conditional_cdf(x) * density, x=x), abs=1e-9)
    for loss in (br.losses.Linex(0.7), br.losses.Asymmetric(3, 1)):
        kink = x[np.searchsorted(cdf, 0.6) // 2 * 2]  # between two of Simpson's panels
        expected = integrate.simpson(loss(x, kink) * density, x=x)
        for loss_form in (loss, wrap_as_function(loss)):
            assert br.expected_loss(model, loss_form, kink).value == pytest.approx(expected, rel=1e-8)


def test_mixture_posterior_with_unknown_sigma_matches_grid_integration():
    components = [(0, 0.5, 8, 4), (3, 4, 3, 6)]
    model = br.NormalMeanModel(
        Y, prior=br.Mixture([br.NormalInverseGamma(*parameters) for parameters in components], [1, 1])
    )
    u, log_sigma = np.linspace(-9, 9, 901)[:, None], np.linspace(-3, 6, 451)
    mu, sigma = 1 + np.sinh(u), np.exp(log_sigma)
    joint = sum(
        stats.norm.pdf(mu, m, sigma * v**0.5) * stats.invgamma.pdf(sigma**2, a, scale=b) for m, v, a, b in components
    ) * (sigma**2 * np.cosh(u) * np.prod([stats.norm.pdf(value, mu, sigma) for value in Y], axis=0))
    assert model.log_evidence == pytest.approx(np.log(joint.sum() * 0.02**2), abs=1e-9)
    expected = [np.sum(joint * value) / joint.sum() for value in (mu, sigma)]
    np.testing.assert_allclose(model.summary()["mean"], expected, rtol=1e-9)
    assert br.bayes_estimate(model.posterior, br.losses.Squared(), "sigma").action == pytest.approx(expected[1])


@given(st.floats(1e-3, 1e6), st.floats(1e-3, 1e3), st.floats(1e-12, 0.5), st.floats(1e-30, 1 - 1e-9))
def test_mixture_ppf_inverts_cdf_at_any_separation(distance, sd, weight, level):
    x = br.Mixture([br.Normal(0, 1), br.Normal(distance, sd)], [1 - weight, weight]).ppf(level)

    def cdf(x):
        return (1 - weight) * stats.norm.cdf(x) + weight * stats.norm.cdf(x, distance, sd)

    assert cdf(np.nextafter(x, -np.inf)) * (1 - 1e-9) <= level <= cdf(np.nextafter(x, np.inf)) * (1 + 1e-9)


def test_decisions_resolve_distant_low_weight_and_narrow_components():
    remote = br.Mixture([br.Normal(0, 1), br.Normal(1e9, 1)], [1, 1e-14])
    assert br.expected_loss(remote, compute_squared_loss, 0).value == pytest.approx(1 + 1e4, rel=1e-9)
    for loss in (br.losses.ZeroOne(0.1), wrap_as_function(br.losses.ZeroOne(0.05))):
        spike = br.Mixture([br.Normal(0, 1), br.Normal(3000, 0.02)], [0.9, 0.1])
        assert br.bayes_estimate(spike, loss).action == pytest.approx(3000, abs=1e-4)
    choice = br.decide(SEPARATED, lambda x, insure: 50 if insure else 1000.0 * (x > 29.9), [True, False])
    np.testing.assert_allclose(choice.table["expected_loss"], [50, 100 * stats.norm.sf(-1)], rtol=1e-10)


def test_predictive_mode_sums_masses_of_components():
    distribution = br.BetaBinomialModel(14, 30, ROBUST).predictive(40)
    masses = distribution.weights.values @ [
        stats.betabinom.pmf(np.arange(41), 40, *shapes) for shapes in ((25, 48), (15, 17))
    ]
    result = br.bayes_estimate(distribution, br.losses.ZeroOne(0))
    assert (result.action, result.expected_loss) == pytest.approx((masses.argmax(), 1 - masses.max()))
    assert stats.chisquare(*pool_tail_counts(distribution.rvs(20_000, random_seed=0).values, masses)).pvalue > 1e-4


def pool_tail_counts(draws, masses):
    observed = np.bincount(np.clip(draws.astype(int), 6, 28), minlength=29)[6:]
    return observed, len(draws) * np.bincount(np.clip(np.arange(41), 6, 28), masses)[6:]


def test_update_recovers_component_with_underflowed_weight():
    prior = br.Mixture([br.Normal(0, 0.01), br.Normal(100, 0.01)], [1, 1])
    first = br.NormalMeanModel([0], 1, prior).posterior
    assert first.weights[1] == 0
    np.testing.assert_allclose(br.NormalMeanModel([100], 1, first).posterior.weights, 0.5, rtol=1e-9)


def test_mixture_matches_labels_and_flattens_nested_mixtures():
    named = br.Mixture({"history": br.Beta(11, 32), "vague": br.Beta(1, 1)}, {"vague": 20, "history": 80})
    arms = br.BetaBinomialModel({"drug": 20, "control": 14}, 30, {"control": named, "drug": br.Beta(1, 1)}).posterior
    assert arms.weights.sel(group="control", component="history") == pytest.approx(ROBUST_WEIGHTS[0])
    assert arms.mean().values == pytest.approx([21 / 32, ROBUST_MEAN])
    nested = br.Mixture([ROBUST, br.Beta(5, 5)], [0.5, 0.5])
    np.testing.assert_allclose(nested.weights, [0.4, 0.1, 0.5])
    table = pd.DataFrame([[1, 0], [1, 3]], index=["b", "a"])
    assert br.Mixture([br.Normal({"a": 0, "b": 1}, 1), br.Normal(8, 1)], table).mean().values == pytest.approx([6, 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: br.Mixture([br.Beta(1, 1), br.Normal(0, 1)], [1, 1]), "one family"),
        (lambda: br.Mixture([br.Dirichlet([1, 1])], [1]), "independent numbers"),
        (lambda: br.Mixture([br.Beta(1, 1)] * 2, [1, 1, 1]), "lengths disagree"),
        (lambda: br.Mixture([br.Beta(1, 1)] * 2, [1, -1]), "zero or more"),
        (lambda: br.BetaBinomialModel(1, 2, SEPARATED), "not a Mixture of Normal"),
        (lambda: br.LinearModel([[1]], [1], 1, SEPARATED), "no Mixture"),
    ],
)
def test_invalid_mixture_raises(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_sample_mixes_between_distant_components():
    trace = BIMODAL_MODEL.sample(random_seed=1, progressbar=False)
    br.check(trace, BIMODAL_MODEL).assert_passed()
    assert (trace["posterior"]["mu"] > 15).mean() == pytest.approx(0.1, abs=5 * 0.3 / 1000**0.5)


@pytest.mark.parametrize("distant_chain_count", [0, 1])
def test_check_reports_chains_that_never_switch_modes(distant_chain_count):
    """With one chain of ten in the distant mode, even the pooled draws have the right distribution."""
    near, distant = BIMODAL_MODEL.posterior.components
    draws = np.vstack([near.rvs((10 - distant_chain_count, 500), 0), distant.rvs((distant_chain_count, 500), 1)])
    result = br.check({"mu": draws}, BIMODAL_MODEL)
    assert not result
    assert "separate modes" in result.findings[0]
    assert "never cross" in result.findings[0]


def test_evsi_matches_sum_over_counts():
    x, counts = np.linspace(0, 1, 20_001), np.arange(21)[:, None]
    gains = integrate.simpson((x - 0.33) * compute_robust_pdf(x) * stats.binom.pmf(counts, 20, x), x=x)
    result = br.evsi(
        br.BetaBinomialModel(0, 0, ROBUST), lambda theta, go: go * (0.33 - theta), [0, 1], 20, random_seed=0
    )
    assert result.value == pytest.approx(gains.clip(0).sum() - max(gains.sum(), 0), abs=4 * result.mcse)


def test_bayes_rule_and_risk_for_binomial_mixture_prior():
    x, counts = np.linspace(0, 1, 20_001), np.arange(11)
    joint = compute_robust_pdf(x) * stats.binom.pmf(counts[:, None], 10, x)
    means = integrate.simpson(x * joint, x=x) / integrate.simpson(joint, x=x)
    rule = br.bayes_rule(Binomial(10), ROBUST, br.losses.Squared())
    np.testing.assert_allclose(rule(counts), means, rtol=1e-9)
    expected = integrate.simpson((x - means[:, None]) ** 2 * joint, x=x).sum()
    assert br.bayes_risk(rule, Binomial(10), br.losses.Squared(), ROBUST).value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("distance", [3, 30, 3000])
def test_bayes_rule_and_risk_for_normal_mixture_prior(distance):
    prior, weights = br.Mixture([br.Normal(0, 1), br.Normal(distance, 0.1)], [0.9, 0.1]), np.array([0.9, 0.1])
    centres, variances = np.array([0, distance]), np.array([1, 0.01])

    def compute_posterior(x):
        log_weights = np.log(weights) + stats.norm.logpdf(x, centres, np.sqrt(variances + 1))
        probabilities = np.exp(log_weights - np.logaddexp(*log_weights))
        return probabilities, (variances * x + centres) / (variances + 1), variances / (variances + 1)

    def compute_posterior_variance(x):
        probabilities, means, component_variances = compute_posterior(x)
        return probabilities @ (component_variances + (means - probabilities @ means) ** 2)

    def compute_posterior_median(x):
        probabilities, means, component_variances = compute_posterior(x)
        return optimize.brentq(
            lambda t: probabilities @ stats.norm.cdf(t, means, component_variances**0.5) - 0.5, -50, 4000, xtol=1e-12
        )

    experiment = NormalMean(1)
    expected = sum(
        weight
        * stats.norm(centre, (variance + 1) ** 0.5).expect(compute_posterior_variance, lb=centre - 12, ub=centre + 12)
        for weight, centre, variance in zip(weights, centres, variances, strict=True)
    )
    rule = br.bayes_rule(experiment, prior, br.losses.Squared())
    assert br.bayes_risk(rule, experiment, br.losses.Squared(), prior).value == pytest.approx(expected, rel=1e-7)
    points = [-1, 0.55 * distance, 0.65 * distance, distance + 1]
    medians = br.bayes_rule(experiment, prior, br.losses.Absolute())(points)
    np.testing.assert_allclose(medians, list(map(compute_posterior_median, points)), atol=1e-7)


def test_group_prior_components_are_matched_by_name():
    vague, low, high = br.Beta(1, 1), br.Beta(1, 9), br.Beta(9, 1)
    prior = {
        "a": br.Mixture({"history": low, "vague": vague}, [1, 1]),
        "b": br.Mixture({"vague": vague, "expert": low, "history": high}, [1, 2, 3]),
    }
    weights = br.BetaBinomialModel({"a": 1, "b": 5}, 10, prior).posterior.weights
    for group, joint in {
        "a": [stats.betabinom.pmf(1, 10, 1, 9), 1 / 11, 0],
        "b": [3 * stats.betabinom.pmf(5, 10, 9, 1), 1 / 11, 2 * stats.betabinom.pmf(5, 10, 1, 9)],
    }.items():
        by_name = weights.sel(group=group, component=["history", "vague", "expert"])
        np.testing.assert_allclose(by_name, joint / np.sum(joint), rtol=1e-12)


def test_posterior_raises_when_rounding_dominates_weights():
    prior = br.Mixture([br.Normal(0, 1), br.Normal(1, 1)], [1, 1])
    evidence = stats.norm.pdf(0, [0, 1], np.sqrt(1 + 1 / 100))  # of the mean of 100 values
    scattered = br.NormalMeanModel(np.tile([1e4, -1e4], 50), sigma=1, prior=prior)
    np.testing.assert_allclose(scattered.posterior.weights, evidence / evidence.sum(), rtol=1e-4)
    with pytest.raises(ValueError, match="rounding hides the weights"):
        br.NormalMeanModel(np.tile([1e8, -1e8], 50), sigma=1, prior=prior).summary()
    assert list(br.NormalMeanModel([1e9], sigma=1, prior=prior).posterior.weights) == [0, 1]


def test_expected_loss_is_finite_with_distant_count_component():
    distribution = br.Mixture([br.NegativeBinomial(1, 1), br.NegativeBinomial(1e6, 1e6)], [1, 1])
    variance = (2 + 2e6) / 2 + (1e6 - 1) ** 2 / 4
    assert br.expected_loss(distribution, compute_squared_loss, (1e6 + 1) / 2).value == pytest.approx(
        variance, rel=1e-9
    )


def test_expected_loss_is_infinite_with_diverging_count_tail():
    distribution = br.Mixture([br.NegativeBinomial(5, 2), br.NegativeBinomial(50, 1e4)], [1, 1])
    assert br.expected_loss(distribution, lambda count, _: np.exp(0.34 * count), 0).value == np.inf  # 0.34 > log(7 / 5)


def test_expected_loss_uses_weights_of_each_group():
    successes = np.array([4, 14, 27])
    weights = [0.8, 0.2] * stats.betabinom.pmf(successes[:, None], 30, [11, 1], [32, 1])
    means = (successes[:, None] + [11, 1]) / (30 + np.array([43, 2]))
    result = br.expected_loss(br.BetaBinomialModel(successes, 30, ROBUST), lambda theta, action: theta - action, 0)
    np.testing.assert_allclose(result.value, np.average(means, axis=1, weights=weights), rtol=1e-9)  # of the quadrature
