"""The error of a decision from draws that were resampled by importance weights."""

import numpy as np
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule.numerics.autocorrelation import estimate_mean_mcse
from reference_models.chains import simulate_autoregressive

SQUARED = br.losses.Squared()


def resample_draws(rng, target_sd):
    """Return draws from Normal(0, 10), resampled to Normal(0, target_sd)."""
    proposal = rng.normal(0, 10, 4000)
    log_weights = stats.norm.logpdf(proposal, 0, target_sd) - stats.norm.logpdf(proposal, 0, 10)
    return rng.choice(proposal, 4000, p=special.softmax(log_weights))


@pytest.mark.filterwarnings("ignore::bayesrule.ThinTailWarning")
@pytest.mark.parametrize("loss", [SQUARED, br.losses.Absolute()], ids=["mean", "median"])
def test_bayes_estimate_mcse_covers_truth_for_resampled_draws(loss):
    rng, run_count = np.random.default_rng(0), 100
    estimates = [br.bayes_estimate(resample_draws(rng, 0.2), loss) for _ in range(run_count)]
    actions, errors = np.array([(estimate.action, estimate.mcse) for estimate in estimates]).T
    assert np.count_nonzero(np.abs(actions) <= 2 * errors) >= stats.binom(run_count, 0.95).ppf(0.001)
    assert errors.mean() < 1.5 * np.sqrt(np.mean(actions**2))  # the right side has a relative error of 0.07


@pytest.mark.parametrize("has_moved_element", [False, True])
def test_every_decision_counts_copies_once(has_moved_element):
    rng = np.random.default_rng(0)
    particles = rng.normal(size=(500, 2))
    draws = particles[rng.permutation(np.arange(500).repeat(8))]
    draws[:, 1] += has_moved_element * rng.normal(size=4000)
    means = [br.bayes_estimate(draws[None], SQUARED).action[0], br.compare_groups(draws[None]).table["mean"][0]]
    np.testing.assert_allclose(means, particles[:, 0].mean(), atol=1e-5)  # the tolerance of the search
    errors = [
        br.bayes_estimate(draws[None], SQUARED).mcse[0],
        br.expected_loss(draws[None], lambda theta, action: theta - action, 0).mcse[0],
        br.decide(draws[None], lambda theta, arm: theta[:, arm], [0, 1]).table["mcse"][0],
        br.compare_groups(draws[None]).mcse["mean"][0],
    ]
    # An error from about 128 blocks has a relative standard error of about 0.1.
    np.testing.assert_allclose(errors, 500**-0.5, rtol=0.3)


def test_bayes_estimate_counts_identical_chains_once():
    chain = simulate_autoregressive(np.random.default_rng(0), 0.9, (1, 4000))
    result = br.bayes_estimate(chain.repeat(4, axis=0), SQUARED)
    assert result.mcse == pytest.approx(br.bayes_estimate(chain, SQUARED).mcse, rel=1e-3)  # a factor of n / (n - 1)


def test_bayes_estimate_warns_if_copies_are_worth_under_100_draws():
    with pytest.warns(br.ThinTailWarning, match="Copies of a few draws dominate"):
        br.bayes_estimate(resample_draws(np.random.default_rng(0), 0.06), SQUARED)


@pytest.mark.parametrize("arrange", [np.asarray, np.sort], ids=["scattered", "in runs"])
def test_bayes_estimate_rejects_too_few_particles_and_remedy_works(arrange):
    draws = arrange(resample_draws(np.random.default_rng(0), 0.01))
    with pytest.raises(ValueError, match=r"effective draws: too few.*br.Discrete\(values, counts / counts.sum\(\)\)"):
        br.bayes_estimate(draws, SQUARED)
    values, counts = np.unique(draws, return_counts=True)
    assert br.bayes_estimate(br.Discrete(values, counts / counts.sum()), SQUARED).action == pytest.approx(draws.mean())


DISCRETE_DRAWS = {
    "counts": lambda rng: rng.negative_binomial(1, 0.01, 4000),
    "indicator": lambda rng: np.pi * (rng.random(4000) < 0.3),
    "logarithms": lambda rng: np.log1p(rng.poisson(0.3, 4000)),
    "logistic of counts": lambda rng: special.expit(rng.poisson(3, 4000) / 3 - 1),
    "ratios": lambda rng: rng.poisson(20, 4000) / (1 + rng.poisson(20, 4000)) - 1,
    "log ratios": lambda rng: np.log((1 + rng.poisson(5, 4000)) / (1 + rng.poisson(5, 4000))),
    "prices": lambda rng: rng.choice([1.99, 4.5, 9.99, 12.49, 129.99], 4000),
    "float32 prices": lambda rng: rng.choice([1.99, 4.51, 9.99], 4000).astype(np.float32),
    "geometric grid": lambda rng: rng.choice(np.geomspace(1.1, 50, 6), 4000),
    "spike and slab": lambda rng: rng.normal(size=4000) * (rng.random(4000) < 0.1),
}


@pytest.mark.parametrize("simulate", DISCRETE_DRAWS.values(), ids=DISCRETE_DRAWS)
def test_bayes_estimate_does_not_take_discrete_values_for_copies(simulate):
    draws = simulate(np.random.default_rng(0))
    error_of_all_draws = estimate_mean_mcse(draws.astype(float)[None, None]).item()
    assert br.bayes_estimate(draws, SQUARED).mcse == pytest.approx(error_of_all_draws)
