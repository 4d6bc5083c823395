"""Models that cannot be integrated raise an error, and a missed mode does not fail a sampler's check."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesrule as br
from bayesrule.numerics.lattice import grid
from reference_models import textbook
from reference_models.losses import compute_squared_loss
from reference_models.published import build_batting_model, build_bioassay_model, build_radon_model, build_schools_model

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 7)), RNG.normal(size=30)


def build_model(declare_variables):
    with pm.Model() as model:
        declare_variables()
    return model


def declare_distant_groups(tau):
    """The data almost exclude a small tau, so the log density's plateau there is 200 below its maximum."""
    pm.Normal("y", pm.Normal("theta", 0, tau, shape=4), 1, observed=[10, -10, 10, -10])


IMPROPER = {
    "flat in log tau": lambda: build_schools_model(scale=lambda: pm.math.exp(pm.Flat("log_tau"))),
    "a deep plateau": lambda: build_model(lambda: declare_distant_groups(pm.math.exp(pm.Flat("log_tau")))),
    "too few groups": lambda: build_model(
        lambda: pm.Normal("y", pm.Normal("theta", pm.Flat("mu"), pm.HalfFlat("tau"), shape=2), 1, observed=[1, 2])
    ),
    "separated outcomes": lambda: build_model(
        lambda: pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * np.arange(4), observed=[0, 0, 1, 1])
    ),
    "only a sum is identified": lambda: build_model(
        lambda: pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b")), observed=3)
    ),
    "duplicate columns": lambda: build_model(
        lambda: pm.Normal("y", X[:, [0, 0]] @ pm.Flat("b", shape=2), pm.HalfNormal("s"), observed=Y)
    ),
    "a perfect fit": lambda: build_model(
        lambda: pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=[1, 1, 1])
    ),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_from_pymc_rejects_improper_posterior(name):
    with pytest.raises(br.ImproperPosteriorError, match="improper"):
        br.from_pymc(IMPROPER[name]()).summary()


def test_from_pymc_accepts_very_wide_prior():
    model = br.from_pymc(build_model(lambda: pm.Logistic("x", 0, 1e9)))
    assert model.marginal("x").std() == pytest.approx(1e9 * np.pi / 3**0.5, rel=1e-6)


def declare_hard_constraint():
    slope = pm.Normal("slope")
    pm.Potential("positive", pm.math.switch(slope > 0, 0, -np.inf))
    pm.Normal("y", slope * X[:, 0], pm.HalfNormal("s"), observed=Y)


def declare_lasso():
    pm.Normal("y", X[:, :2] @ pm.Laplace("b", 0, 0.3, shape=2), pm.HalfNormal("s"), observed=Y)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: build_model(declare_hard_constraint), "2 unknowns left to integrate, 'slope', 's'.*hard edge"),
        (lambda: build_model(declare_lasso), "3 unknowns left to integrate.*kink"),
        (
            lambda: build_model(lambda: pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=7), observed=Y > 0)),
            "7 unknowns, in 'b'",
        ),
        (textbook.build_binomial_mixed_model, "50 unknowns, in 'a_bar', 'sigma', 'z'"),
        (textbook.build_normal_mixture, "8 unknowns, in 'p', 'means', 'sd'"),
        (textbook.build_latent_gp_classifier, "61 unknowns"),
        (textbook.build_discrete_switchpoint, "'switch' is a discrete unknown"),
        (textbook.build_horseshoe_regression, "17 unknowns, in 'sigma', 'tau', 'local'"),
    ],
)
def test_not_conjugate_error_suggests_sampling(build, reason):
    with pytest.raises(br.NotConjugateError, match=reason) as error:
        br.from_pymc(build()).summary()
    assert str(error.value).endswith("pass its trace in place of the model.")
    assert ". " not in str(error.value)


def test_from_pymc_raises_at_node_limit(monkeypatch):
    monkeypatch.setattr(grid, "MAX_NODES", 500)
    with pytest.raises(br.NotConjugateError, match="limit of 500 nodes"):
        br.from_pymc(build_bioassay_model())


def test_from_pymc_raises_if_minimum_cost_exceeds_step_limit():
    def declare_long_walk():
        walk = pm.GaussianRandomWalk("walk", 0, pm.HalfNormal("step"), init_dist=pm.Normal.dist(), shape=3000)
        pm.Normal("y", walk, pm.HalfNormal("s"), observed=np.zeros(3000))

    with pytest.raises(br.NotConjugateError, match="limit of 5,000,000,000 steps"):
        br.from_pymc(build_model(declare_long_walk))


def test_check_is_inconclusive_if_integration_misses_mode():
    narrow_mode = 40, 1e-4

    def declare_variables():
        x = pm.Flat("x")
        components = pm.logp(pm.Normal.dist(), x), pm.logp(pm.Normal.dist(*narrow_mode), x)
        pm.Potential("components", pm.math.logaddexp(*components))

    draws = np.where(RNG.random((4, 1000)) < 0.5, RNG.normal(size=(4, 1000)), RNG.normal(*narrow_mode, (4, 1000)))
    result = br.check({"x": draws}, build_model(declare_variables))
    assert result.verdict == "inconclusive"
    assert "The sampler may be right" in result.findings[0]


def test_check_fails_on_draws_far_outside_lattice():
    model = br.from_pymc(build_bioassay_model())
    draws = model.exact_draws(random_seed=1)
    draws["a"][0] += 100
    assert br.check(draws, model).verdict == "fail"


def test_marginal_has_two_equal_modes_under_label_switching():
    y = np.concatenate([Y - 3, Y + 3])
    pymc_model = build_model(lambda: pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 5, shape=2), 1, observed=y))
    np.testing.assert_allclose(br.from_pymc(pymc_model).marginal("mu").cdf(0), 0.5, atol=1e-7)


def test_bayes_estimate_uses_quadrature_for_integrated_parameter():
    model = br.from_pymc(build_model(lambda: pm.Gumbel("x", 1, 2)))
    estimate = br.bayes_estimate(model, lambda x, action: np.maximum(9 * (x - action), action - x))
    assert (estimate.method, estimate.mcse) == ("quadrature", 0)
    assert estimate.action == pytest.approx(stats.gumbel_r.ppf(0.9, 1, 2), abs=5e-6)


@pytest.mark.parametrize("name", ["kappa", "x"])
def test_expected_loss_is_infinite_for_infinite_variance(name):
    model = br.from_pymc(
        build_batting_model() if name == "kappa" else build_model(lambda: pm.Normal("x", 0, pm.Pareto("s", 1.5, 1)))
    )
    assert br.expected_loss(model, br.losses.Squared(), 10, var_name=name).value == np.inf
    with pytest.raises(ValueError, match="infinite"):
        br.bayes_estimate(model, compute_squared_loss, var_name=name)
    assert br.expected_loss(model, compute_squared_loss, 10, var_name=name).value == np.inf
    assert br.bayes_estimate(model, lambda x, action: abs(x - action), var_name=name).action == pytest.approx(
        model.marginal(name).median(), abs=1e-4
    )


def test_model_and_marginal_are_picklable():
    model = br.from_pymc(build_radon_model())
    assert pickle.loads(pickle.dumps(model)).summary().equals(model.summary())
    marginal = model.marginal("a")
    assert pickle.loads(pickle.dumps(marginal)).rvs(3, random_seed=1).equals(marginal.rvs(3, random_seed=1))


def test_expected_loss_raises_if_it_depends_on_truncated_tails():
    """The fourth moment is infinite, but the lattice stops once the second has converged."""
    model = br.from_pymc(build_model(lambda: pm.Normal("x", 0, pm.Pareto("s", 3.9, 1))))
    with pytest.raises(ValueError, match="may be infinite"):
        br.expected_loss(model, lambda x, action: (x - action) ** 4, 0, var_name="x")
