"""Catalogue losses whose Bayes action depends on the far tail of an integrated posterior."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats

import bayesrule as br
from bayesrule import losses
from reference_models.published import SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS, build_schools_model
from tests.oracles import GaussianOracle

# The documented integration error, 1e-6 sd, for effects whose sd is about 5.
TOLERANCE = 5e-6


@pytest.fixture(scope="module")
def schools():
    return br.from_pymc(build_schools_model(centred=False))


@pytest.fixture(scope="module")
def oracle():
    def get_conditional_model(log_tau):
        log_prior = stats.halfcauchy(scale=5).logpdf(np.exp(log_tau)) + log_tau
        return (
            log_prior,
            np.eye(8),
            np.zeros(8),
            25 + np.exp(2 * log_tau) * np.eye(8),
            np.diag(SCHOOL_STANDARD_ERRORS**2),
        )

    return GaussianOracle(get_conditional_model, SCHOOL_EFFECTS, (np.linspace(-20, 9, 30), 16))


def compute_linex_actions(oracle, c):
    variances = np.diagonal(oracle.covariances, axis1=1, axis2=2)
    return -special.logsumexp(c**2 * variances / 2 - c * oracle.means, b=oracle.weights[:, None], axis=0) / c


@pytest.mark.parametrize("c", [-1, -0.5, -0.2, -0.01, 1])
def test_bayes_estimate_matches_a_grid_for_steep_linex(schools, oracle, c):
    estimate = br.bayes_estimate(schools, losses.Linex(c), "theta[0]")
    expected = compute_linex_actions(oracle, c)[0]
    assert estimate.action == pytest.approx(expected, abs=TOLERANCE)
    expected_loss = c * (oracle.weights @ oracle.means[:, 0] - expected)
    assert estimate.expected_loss == pytest.approx(expected_loss, abs=2 * TOLERANCE)


def test_bayes_estimate_matches_a_grid_for_linex_slopes_by_element(schools, oracle):
    c = np.linspace(-1, 0.6, 8)
    marginal = pickle.loads(pickle.dumps(schools.marginal("theta")))
    actions = br.bayes_estimate(marginal, losses.Linex(c)).action.values
    assert actions == pytest.approx(compute_linex_actions(oracle, c), abs=TOLERANCE)


@pytest.mark.parametrize("c", [0.5, 0.9, 1.5])
def test_linex_is_finite_exactly_where_the_mgf_is(c):
    """E exp(c x) = E exp(c**2 s**2 / 2) = (1 - c**2)**-0.5, for c < 1."""
    with pm.Model() as model:
        pm.Normal("x", 0, pm.HalfNormal("s", 1))
    value = br.expected_loss(model, losses.Linex(c), 0, var_name="x").value
    assert value == pytest.approx((1 - c**2) ** -0.5 - 1 if c < 1 else np.inf, rel=1e-5)


@pytest.mark.parametrize("loss", [losses.Asymmetric(1e9, 1), losses.Asymmetric(1, 1e9), losses.IntervalScore(1 - 1e-9)])
def test_bayes_estimate_rejects_a_quantile_beyond_the_integration_error(schools, loss):
    with pytest.raises(ValueError, match="ratio is under 1e\\+07"):
        br.bayes_estimate(schools, loss, "theta[0]")


def test_bayes_estimate_accepts_the_cost_ratio_that_the_error_suggests(schools, oracle):
    action = br.bayes_estimate(schools, losses.Asymmetric(9e6, 1), "theta[0]").action
    conditionals = stats.norm(oracle.means[:, 0], np.sqrt(oracle.covariances[:, 0, 0]))
    # The documented absolute error of a tail probability is 1e-8.
    high, low = (
        optimize.brentq(lambda x, tail=1 / 9e6 + error: oracle.weights @ conditionals.sf(x) - tail, 0, 200)
        for error in (-1e-8, 1e-8)
    )
    assert low < action < high
