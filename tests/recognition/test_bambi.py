import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import bayesrule as br

RNG = np.random.default_rng(2)
DATA = pd.DataFrame({"x": RNG.normal(10, 1, 72), "kind": list("uvw") * 24, "g": np.repeat(list("abcdefgh"), 9)})
DATA["y"] = DATA["x"] + np.repeat(RNG.normal(0, 2, 8), 9) + RNG.normal(size=72)
DATA["won"] = (RNG.logistic(DATA["x"] - 10) > 0).astype(int)


def test_from_pymc_matches_names_and_draws_of_bambi_trace():
    bambi_model = bmb.Model("y ~ x + kind + (1|g)", DATA)
    model = br.from_pymc(bambi_model)
    assert not bambi_model.built
    trace = bambi_model.fit(draws=2500, random_seed=1, progressbar=False, target_accept=0.9)
    assert set(model.var_names) == set(trace["posterior"].data_vars)
    assert model.integrated == ("sigma", "1|g_sigma")
    assert br.check(trace, bambi_model).verdict == "pass"
    exact = model.sample(draws=50, sampler="exact", random_seed=1)
    assert set(exact["posterior"].data_vars) == {*model.var_names, "Intercept_centered", "1|g_offset"}
    bambi_model.predict(exact)
    assert exact["posterior"]["mu"].mean() == pytest.approx(DATA["y"].mean(), abs=0.05)  # six standard errors


@pytest.mark.parametrize(("formula", "family"), [("y ~ x + kind", "gaussian"), ("won ~ x", "bernoulli")])
def test_from_pymc_reports_intercept_of_uncentred_predictors(formula, family):
    """Under flat priors, centring changes nothing but the name of the intercept."""
    flat = {"Intercept": bmb.Prior("Flat"), "common": bmb.Prior("Flat")}
    centred, uncentred = (
        br.from_pymc(bmb.Model(formula, DATA, family, flat, center_predictors=is_centred)).summary()
        for is_centred in (True, False)
    )
    assert ((centred - uncentred).abs().div(uncentred["sd"], axis=0) < 2e-6).all(axis=None)


@pytest.mark.parametrize("formula", ["y ~ x + (1|g)", "y ~ (1 + np.log(x) | g) + x", "y~(x||g)"])
def test_from_formula_suggests_bambi_for_group_terms(formula):
    with pytest.raises(ValueError, match=r"br.from_pymc\(bambi.Model\("):
        br.LinearModel.from_formula(formula, DATA)


def test_from_formula_reads_bar_inside_function_as_or():
    model = br.LinearModel.from_formula("y ~ I((x > 11) | (x < 9))", DATA)
    assert len(model.summary()) == 3


def test_from_pymc_solves_intercept_only_model():
    priors = {"Intercept": bmb.Prior("Flat")}
    marginal = br.from_pymc(bmb.Model("y ~ 1", DATA, priors=priors)).marginal("Intercept")
    assert marginal.mean() == pytest.approx(DATA["y"].mean(), abs=1e-6 * marginal.std())


def test_from_pymc_solves_cumulative_family():
    """The predictor has a negligible effect, so the thresholds are near the logits of the cumulative fractions."""
    data = DATA.assign(grade=pd.Categorical(DATA["kind"], ordered=True), x=DATA["x"] - DATA["x"].mean())
    marginal = br.from_pymc(bmb.Model("grade ~ x", data, family="cumulative")).marginal("threshold")
    assert (abs(marginal.mean() - np.log([0.5, 2])) < marginal.std()).all()


@pytest.mark.parametrize("column", ["x_offset", "y_offset", "Intercept_centered"])
def test_from_pymc_lists_each_coefficient_once_whatever_its_suffix(column):
    data = DATA.assign(z=np.sin(np.arange(len(DATA))))
    data[column] = data["z"]
    expected = br.from_pymc(bmb.Model("y ~ x + z", data)).summary()
    actual = br.from_pymc(bmb.Model(f"y ~ x + {column}", data)).summary()
    assert list(actual.index) == ["sigma", "Intercept", "x", column]
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_from_pymc_shows_aliased_and_centred_group_terms_by_their_names():
    aliased = bmb.Model("y ~ x + (1|g)", DATA)
    aliased.set_alias({"1|g": "farm", "sigma": "spread"})
    centred = bmb.Model("y ~ x + (1|g)", DATA, noncentered=False)
    assert br.from_pymc(aliased).var_names == ("spread", "Intercept", "x", "farm_spread", "farm")
    assert br.from_pymc(centred).var_names == ("sigma", "Intercept", "x", "1|g_sigma", "1|g")
