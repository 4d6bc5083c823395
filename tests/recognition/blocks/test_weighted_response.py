"""A Normal log density that is multiplied by a weight for each row."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesrule as br
from tests.oracles import GaussianOracle

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(8), 4)
DATA = pd.DataFrame({"x": RNG.normal(size=32), "g": GROUP.astype(str), "w": RNG.integers(1, 4, 32)})
DATA["y"] = DATA["x"] + RNG.normal(0, 2, 8)[GROUP] + RNG.normal(size=32)
# The documented integration error, in posterior sds.
TOLERANCE = 1e-6


def make_bambi_model(formula, data):
    """The default priors and the centring depend on the rows, so both are fixed."""
    priors = {
        "Intercept": bmb.Prior("Normal", mu=0, sigma=5),
        "x": bmb.Prior("Normal", mu=0, sigma=5),
        "1|g": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=2)),
        "sigma": bmb.Prior("HalfNormal", sigma=2),
    }
    return bmb.Model(formula, data, priors=priors, center_predictors=False)


@pytest.mark.parametrize("terms", ["x + (1|g)", "1"])
def test_from_pymc_reads_integer_weights_as_repeated_rows(terms):
    weighted = br.from_pymc(make_bambi_model(f"weighted(y, w) ~ {terms}", DATA))
    repeated = br.from_pymc(make_bambi_model(f"y ~ {terms}", DATA.loc[DATA.index.repeat(DATA["w"])]))
    assert weighted.integrated == repeated.integrated
    assert weighted.log_evidence == pytest.approx(repeated.log_evidence, abs=TOLERANCE)
    expected = repeated.summary()
    assert ((weighted.summary() - expected).abs().div(expected["sd"], axis=0) < 2 * TOLERANCE).all(axis=None)


@pytest.mark.parametrize("has_dist", [False, True])
def test_from_pymc_matches_a_grid_for_fractional_and_zero_weights(has_dist):
    weights, y = np.append(0, np.linspace(0.2, 2.7, 31)), DATA["y"].to_numpy()
    with pm.Model() as model:
        effects, sigma = pm.Normal("effects", 0, 2, shape=8), pm.HalfNormal("sigma", 2)
        pm.CustomDist(
            "y",
            effects[GROUP],
            sigma,
            logp=lambda value, mu, sigma: pm.logp(pm.Normal.dist(mu, sigma), value) * weights,
            dist=(lambda mu, sigma, size: pm.Normal.dist(mu, sigma, size=size)) if has_dist else None,
            observed=y,
        )

    def get_conditional_model(sd):
        """A Normal density to the power w is a constant times the Normal density with variance sd**2 / w."""
        log_constant = np.sum((1 - weights[1:]) * np.log(2 * np.pi * sd**2) - np.log(weights[1:])) / 2
        log_prior = stats.halfnorm(scale=2).logpdf(sd) + log_constant
        return log_prior, np.eye(8)[GROUP[1:]], np.zeros(8), 4 * np.eye(8), np.diag(sd**2 / weights[1:])

    oracle, exact = GaussianOracle(get_conditional_model, y[1:], (np.geomspace(0.3, 8, 9), 16)), br.from_pymc(model)
    assert exact.integrated == ("sigma",)
    assert exact.log_evidence == pytest.approx(oracle.log_evidence, abs=TOLERANCE)
    mean, sd = oracle.compute_moments(oracle.points[:, 0])
    assert exact.marginal("sigma").mean() == pytest.approx(mean, abs=TOLERANCE * sd)
    mean, sd = oracle.summarise_contrast(np.eye(8)[0])[:2]
    marginal = exact.marginal("effects[0]")
    assert (marginal.mean(), marginal.std()) == pytest.approx((mean, sd), abs=TOLERANCE * sd)


@pytest.mark.parametrize(
    "logp",
    [
        lambda value, mu, sigma: 2 * pm.logp(pm.Logistic.dist(mu, sigma), value),
        lambda value, mu, sigma: 2 * pm.logp(pm.Normal.dist(mu, 2 * sigma), value),
        lambda value, mu, sigma: (1 + mu**2) * pm.logp(pm.Normal.dist(mu, sigma), value),
    ],
    ids=["other family", "other scale", "unknown weight"],
)
def test_from_pymc_integrates_a_custom_density_that_is_not_a_weighted_normal(logp):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), 1.0, logp=logp, observed=[0.3, 1.2])
    assert br.from_pymc(model).integrated == ("mu",)
