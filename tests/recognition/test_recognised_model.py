import pickle

import numpy as np
import pymc as pm
import pytest

import bayesrule as br

y = np.random.default_rng(0).normal(size=12)
g = np.arange(12) % 3


def build_hierarchy():
    with pm.Model(coords={"school": list("abc")}) as model:
        effect = pm.Deterministic("effect", pm.Normal("top", 0, 3) + 2 * pm.Normal("z", dims="school"), dims="school")
        pm.Deterministic("odds", pm.math.exp(effect), dims="school")
        pm.Normal("y", effect[g], 1, observed=pm.Data("scores", y))
    return model


def test_check_passes_mcmc_draws_of_pymc_model():
    pm_model = build_hierarchy()
    # Only one draw in twenty is effective here, and a pass needs over a thousand of those.
    trace = pm.sample(8000, chains=4, model=pm_model, random_seed=1, progressbar=False, quiet=True)
    br.check(trace, pm_model).assert_passed()
    exact, sampled = (
        br.bayes_estimate(source, br.losses.Absolute(), var_name="effect") for source in (pm_model, trace)
    )
    assert (abs(exact.action - sampled.action) < 4 * sampled.mcse).all()
    assert list(exact.action.school) == ["a", "b", "c"]
    sampled_trace = br.from_pymc(pm_model).sample(random_seed=1, progressbar=False)
    br.check(sampled_trace, pm_model).assert_passed()
    np.testing.assert_allclose(sampled_trace["posterior"]["odds"], np.exp(sampled_trace["posterior"]["effect"]))


def test_from_pymc_copies_data_and_does_not_modify_model():
    pm_model = build_hierarchy()
    names, before = list(pm_model.named_vars), br.from_pymc(pm_model)
    table = before.summary()
    pm.set_data({"scores": y + 10}, model=pm_model)
    assert list(pm_model.named_vars) == names
    assert br.from_pymc(pm_model).marginal("top").mean() > 5
    for equivalent in (before, br.from_pymc(before.to_pymc()), pickle.loads(pickle.dumps(before))):
        np.testing.assert_allclose(equivalent.summary(), table)
    assert [rv.name for rv in before.to_pymc().free_RVs] == ["top", "z"]


def test_bayes_estimate_uses_exact_draws_for_nonlinear_deterministic():
    with build_hierarchy() as pm_model:
        pm.Deterministic("square", pm_model["effect"] ** 2, dims="school")
    model = br.from_pymc(pm_model)
    effect, estimate = model.marginal("effect"), br.bayes_estimate(model, br.losses.Squared(), "square", random_seed=0)
    assert (abs(estimate.action - (effect.mean() ** 2 + effect.var())) < 5 * estimate.mcse).all()
    with pytest.raises(ValueError, match="no exact marginal"):
        model.marginal("square")
    with pytest.raises(ValueError, match="var_name"):
        br.bayes_estimate(model, br.losses.Squared())


def test_marginal_has_covariance_between_elements():
    members = np.eye(3)[g]
    expected = np.linalg.inv(np.linalg.inv(9 + 4 * np.eye(3)) + members.T @ members)
    np.testing.assert_allclose(br.from_pymc(build_hierarchy()).marginal("effect").cov(), expected)


def test_from_pymc_solves_many_rows_and_group_effects():
    rng, group = np.random.default_rng(0), np.arange(100_000) % 200
    data = rng.normal(size=100_000)
    with pm.Model() as pm_model:
        pm.Normal("y", pm.Normal("effect", pm.Normal("top"), 1, shape=200)[group], observed=data)
    # Given the top, each group's mean has variance 1 + 1/500 about it.
    precision = 1 + 200 / 1.002
    assert br.from_pymc(pm_model).marginal("top").mean() == pytest.approx(200 * data.mean() / 1.002 / precision)


def test_from_pymc_solves_independent_regressions_with_separate_noise():
    x = np.linspace(-1, 1, 12)
    with pm.Model() as pm_model:
        b, sigma = pm.Flat("b", shape=(2, 2)), pm.HalfFlat("sigma", shape=2)
        pm.Normal("y", b[:, :1] + b[:, 1:] * x, sigma[:, None], observed=[y, 3 * y[::-1]])
    design = np.c_[np.ones(12), x]
    # A flat prior on sigma leaves 12 - 2 - 1 degrees of freedom, and a t's variance divides by 2 fewer.
    second = np.linalg.lstsq(design, 3 * y[::-1])[1] / 7 * np.linalg.inv(design.T @ design)
    cov = br.from_pymc(pm_model).marginal("b").cov().values
    np.testing.assert_allclose(cov[1, :, 1], second, atol=1e-12)
    assert not cov[0, :, 1].any()
