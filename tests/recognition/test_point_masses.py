"""Priors with point masses, against closed forms for each component."""

import itertools
import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import integrate, special, stats

import bayesrule as br

pytestmark = pytest.mark.filterwarnings("ignore:No safe default transform")

# Conjugate submodels have formulas, so only rounding separates them from the references.
ROUNDING = 1e-10
# Under 0.8 at zero and 0.2 Normal(0, 2), one observation of 1.5 leaves the slab Normal(1.2, sqrt(0.8)).
JOINT = np.array([0.8, 0.2]) * stats.norm.pdf(1.5, 0, [1, np.sqrt(5)])
NULL_PROBABILITY, SLAB = JOINT[0] / JOINT.sum(), stats.norm(1.2, np.sqrt(0.8))


def declare_point_null(name, location, slab, null_weight=0.5, **keywords):
    return pm.Mixture(name, [null_weight, 1 - null_weight], [pm.DiracDelta.dist(location), slab], **keywords)


@pytest.fixture(scope="module")
def spike_and_slab():
    with pm.Model() as model:
        b = declare_point_null("b", 0.0, pm.Normal.dist(0, 2), null_weight=0.8)
        pm.Normal("y", b, 1, observed=1.5)
        pm.Deterministic("ratio", pt.exp(b))
        pm.Normal("next", b, 1)
    return br.from_pymc(model)


def test_from_pymc_solves_point_null_on_poisson_rate():
    with pm.Model() as model:
        pm.Poisson("y", 10 * declare_point_null("p", 1.0, pm.Gamma.dist(2, 2)), observed=14)
    joint = 0.5 * np.array([stats.poisson.pmf(14, 10), stats.nbinom.pmf(14, 2, 2 / 12)])
    exact = br.from_pymc(model)
    assert exact.posterior.mean() == pytest.approx(joint @ [1, 16 / 12] / joint.sum(), rel=ROUNDING)
    assert exact.log_evidence == pytest.approx(np.log(joint.sum()), rel=ROUNDING)


def test_from_pymc_solves_point_null_on_success_rate():
    with pm.Model() as model:
        pm.Binomial("y", 20, declare_point_null("p", 0.5, pm.Beta.dist(1, 1)), observed=12)
    weights = special.softmax([stats.binom.logpmf(12, 20, 0.5), -np.log(21)])
    posterior = br.from_pymc(model).posterior
    assert posterior.mean() == pytest.approx(weights @ [0.5, 13 / 22], rel=ROUNDING)
    assert posterior.sf(0.6) == pytest.approx(weights[1] * stats.beta.sf(0.6, 13, 9), rel=ROUNDING)
    assert posterior.pmf(0.5) == pytest.approx(weights[0], rel=ROUNDING)
    assert posterior.median() == 0.5


def test_spike_and_slab_marginals_match_closed_form(spike_and_slab):
    b, slab_probability = spike_and_slab.marginal("b"), 1 - NULL_PROBABILITY
    assert b.mean() == pytest.approx(slab_probability * 1.2, rel=ROUNDING)
    assert b.pdf(0) == pytest.approx(slab_probability * SLAB.pdf(0), rel=ROUNDING)
    assert b.ppf(0.99) == pytest.approx(SLAB.isf(0.01 / slab_probability), rel=1e-9)
    expected_ratio = NULL_PROBABILITY + slab_probability * np.exp(1.2 + 0.4)
    assert spike_and_slab.marginal("ratio").mean() == pytest.approx(expected_ratio, rel=1e-9)
    assert spike_and_slab.marginal("next").var() == pytest.approx(b.var() + 1, rel=ROUNDING)
    assert pickle.loads(pickle.dumps(spike_and_slab)).summary().equals(spike_and_slab.summary())
    with pytest.raises(ValueError, match="point mass"):
        b.hdi()


@pytest.mark.parametrize("loss", [br.losses.ZeroOne(0), lambda theta, action: 1.0 * (theta != action)])
def test_bayes_estimate_finds_a_minimum_at_the_point_mass(spike_and_slab, loss):
    estimate = br.bayes_estimate(spike_and_slab, loss, "b")
    assert estimate.action == 0
    assert estimate.expected_loss == pytest.approx(1 - NULL_PROBABILITY, rel=1e-9)


def test_decide_counts_the_point_mass_in_a_hypothesis_test(spike_and_slab):
    def loss(theta, action):
        return np.where(theta == 0, action == "reject", 2.0 * (action == "accept"))

    table = br.decide(spike_and_slab, loss, ["accept", "reject"], var_name="b").table
    np.testing.assert_allclose(table["expected_loss"], [2 * (1 - NULL_PROBABILITY), NULL_PROBABILITY], rtol=1e-9)
    np.testing.assert_allclose(table["prob_best"], [NULL_PROBABILITY, 1 - NULL_PROBABILITY], rtol=1e-9)


def test_check_passes_independent_draws_and_fails_the_slab_alone(spike_and_slab):
    rng = np.random.default_rng(0)
    slab_draws = SLAB.rvs((4, 1000), random_state=rng)
    draws = np.where(rng.random(slab_draws.shape) < NULL_PROBABILITY, 0.0, slab_draws)
    assert br.check({"b": draws}, spike_and_slab).verdict == "pass"
    assert br.check({"b": slab_draws}, spike_and_slab).verdict == "fail"
    assert br.check(spike_and_slab.exact_draws(random_seed=rng), spike_and_slab).verdict == "pass"


def test_sample_directs_a_model_without_a_density_to_exact_draws(spike_and_slab):
    with pytest.raises(ValueError, match='sampler="exact"'):
        spike_and_slab.sample()
    assert (spike_and_slab.sample(sampler="exact", random_seed=0)["posterior"]["b"] == 0).any()


def test_plot_model_states_the_point_mass(spike_and_slab):
    assert f"P(b = 0) = {NULL_PROBABILITY:.3g}" in br.plot_model(spike_and_slab, var_name="b").get_title()


def test_from_pymc_solves_variable_selection_with_unknown_noise():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(12, 2))
    response = design @ [0.8, 0.2] + rng.normal(size=12)
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)
        b = pm.Mixture("b", pt.stack([1 - rate, rate]), [pm.DiracDelta.dist(0.0), pm.Normal.dist(0, 2)], shape=2)
        pm.Normal("y", design @ b, pm.HalfNormal("sigma", 2), observed=response)

    def integrate_noise(is_included):
        signal = 4 * design[:, is_included] @ design[:, is_included].T

        def compute_density(sigma):
            likelihood = stats.multivariate_normal.pdf(response, cov=signal + sigma**2 * np.eye(12))
            return likelihood * stats.halfnorm.pdf(sigma, scale=2)

        return integrate.quad(compute_density, 0.05, 15, epsabs=0, epsrel=1e-10)[0]

    masks = np.array(list(itertools.product([False, True], repeat=2)))
    included_counts = masks.sum(axis=1)
    joint = special.beta(1 + included_counts, 3 - included_counts) * list(map(integrate_noise, masks))
    exact = br.from_pymc(model)
    # The stated accuracy of a lattice.
    assert exact.log_evidence == pytest.approx(np.log(joint.sum()), abs=1e-6)
    np.testing.assert_allclose(exact.marginal("b").pmf(0), joint @ ~masks / joint.sum(), atol=1e-6)
    assert exact.marginal("rate").mean() == pytest.approx(joint @ (1 + included_counts) / 4 / joint.sum(), abs=1e-6)
    assert exact.integrated == ("rate", "sigma")


def test_from_pymc_solves_point_mass_at_another_unknown():
    with pm.Model() as model:
        control = pm.Beta("control", 1, 1)
        treatment = declare_point_null("treatment", control, pm.Beta.dist(1, 1))
        pm.Binomial("y", 100, pt.stack([control, treatment]), observed=[10, 20])
    weights = special.softmax([special.betaln(31, 171), special.betaln(11, 91) + special.betaln(21, 81)])
    exact = br.from_pymc(model)
    assert exact.marginal("treatment").mean() == pytest.approx(weights @ [31 / 202, 21 / 102], rel=ROUNDING)
    draws = exact.exact_draws(random_seed=0)
    # Four standard errors of a proportion of 4,000.
    assert (draws["control"] == draws["treatment"]).mean() == pytest.approx(weights[0], abs=4 * 0.5 / np.sqrt(4000))


def test_from_pymc_solves_two_point_prior():
    with pm.Model() as model:
        pm.Binomial("y", 20, declare_point_null("p", 0.5, pm.DiracDelta.dist(0.7)), observed=12)
    weights = special.softmax(stats.binom.logpmf(12, 20, [0.5, 0.7]))
    np.testing.assert_allclose(br.from_pymc(model).posterior.pmf([0.5, 0.7]), weights, rtol=ROUNDING)


@pytest.mark.parametrize("keywords", [{}, {"transform": transforms.log}])
def test_hurdle_prior_drops_the_components_that_the_data_exclude(keywords):
    with pm.Model() as model:
        pm.Poisson("y", pm.HurdleGamma("rate", 0.5, alpha=2, beta=1, shape=2, **keywords), observed=[3, 0])
    # A count of 0 has probability 1 at the point mass, and 1 / 4 under the slab.
    exact = br.from_pymc(model)
    np.testing.assert_allclose(exact.posterior.mean(), [5 / 2, 0.2 * 1], rtol=1e-6)
    np.testing.assert_allclose(exact.posterior.pmf(0), [0, 0.8], rtol=1e-6)


def test_pmf_is_zero_if_the_data_exclude_the_point_mass():
    with pm.Model() as model:
        pm.Poisson("y", pm.HurdleGamma("rate", 0.5, alpha=2, beta=1), observed=[0, 1, 0])
    assert br.from_pymc(model).posterior.pmf(0) == 0


def test_float32_point_mass_lies_at_the_decimal_that_was_written():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Binomial("y", 20, declare_point_null("p", 0.3, pm.Beta.dist(1, 1)), observed=8)
    exact, expected = br.from_pymc(model), special.softmax([stats.binom.logpmf(8, 20, 0.3), -np.log(21)])[0]
    assert exact.posterior.pmf(0.3) == pytest.approx(expected, rel=1e-5)  # single precision
    assert (exact.exact_draws(random_seed=0)["p"] == 0.3).any()


UNSUPPORTED_PRIORS = {
    "censored": lambda: pm.Censored("b", pm.Normal.dist(0, 2), lower=0, upper=None, transform=transforms.log),
    "constant": lambda: pm.DiracDelta("b", 1.0),
    "clipped": lambda: pm.CustomDist("b", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, 1)),
    "flat slab": lambda: declare_point_null("b", 0.0, pm.Flat.dist()),
    "transformed": lambda: declare_point_null("b", 0.0, pm.Normal.dist(), transform=transforms.log),
    "too many": lambda: declare_point_null("b", 0.0, pm.Normal.dist(), shape=7),
}


@pytest.mark.parametrize("name", UNSUPPORTED_PRIORS)
def test_from_pymc_names_a_point_mass_that_it_cannot_enumerate(name):
    with pm.Model() as model:
        pm.Normal("y", UNSUPPORTED_PRIORS[name]().sum(), 1, observed=0.3)
    with pytest.raises(br.NotConjugateError, match="'b' ha(s a|ve) point mass"):
        br.from_pymc(model)


def test_from_pymc_solves_censored_prior_rewritten_as_mixture():
    with pm.Model() as model:
        pm.Normal("y", declare_point_null("b", 0.0, pm.HalfNormal.dist(2)), 1, observed=0.3)
    assert br.from_pymc(model).posterior.mean() == pytest.approx(0.290685, abs=1e-6)
