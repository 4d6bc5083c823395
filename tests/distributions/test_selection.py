"""Selected elements keep their marginals and their dependence, and have the names that a summary shows."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesrule as br
from reference_models.published import build_schools_model

ABC = ["a", "b", "c"]
DATA = {"y": [0, 1, 3, 4, 4, 7, 6, 9, 9, 8], "x": np.arange(10), "z": [1, 0, 0, 2, 1, 3, 0, 1, 2, 5]}
TABLE = pd.DataFrame([[3, 5, 2], [8, 1, 1]], ["north", "south"], ABC)
ROBUST = br.Mixture({"old": br.Beta(11, 32), "vague": br.Beta(1, 1)}, [0.8, 0.2])
DISTRIBUTION_FACTORIES = {
    "Beta": lambda: br.BetaBinomialModel([1, 5, 3], 9).posterior,
    "Mixture": lambda: br.BetaBinomialModel([1, 5, 3], 9, ROBUST).posterior,
    "one shared rate": lambda: br.BetaBinomialModel(1, 3).predictive([10, 20, 30]),
    "one shared mixture": lambda: br.BetaBinomialModel(1, 3, ROBUST).predictive([10, 20, 30]),
    "MvNormal": lambda: br.LinearModel.from_formula("y ~ x + z", DATA, sigma=1).posterior,
    "NormalInverseGamma": lambda: br.LinearModel.from_formula("y ~ x + z", DATA).posterior,
    "separate sigmas": lambda: br.NormalMeanModel(np.arange(27) ** 2 % 11, groups=np.arange(27) % 3).posterior,
    "new rows": lambda: br.LinearModel.from_formula("y ~ x", DATA).predictive({"x": [20, 0, 30]}),
    "Dirichlet": lambda: br.Dirichlet([2, 3, 4]),
    "DirichletMultinomial": lambda: br.DirichletMultinomial(9, [2, 3, 4]),
    "Discrete": lambda: br.Discrete([[0, 1, 2], [1, 5, 3], [4, 2, 9]], [1, 2, 3]),
    "integrated": lambda: br.from_pymc(build_schools_model()).marginal("theta"),
}


@pytest.mark.parametrize("name", DISTRIBUTION_FACTORIES)
def test_sel_preserves_marginals_and_dependence(name):
    distribution = DISTRIBUTION_FACTORIES[name]()
    (dim,), summary = distribution.mean().dims, distribution.summary(0.8)
    labels = [summary.index[2], summary.index[0]]
    subset = pickle.loads(pickle.dumps(distribution.sel({dim: labels})))
    pd.testing.assert_frame_equal(subset.summary(0.8), summary.loc[labels], check_index_type=False, rtol=1e-7)
    for element in distribution.sel(**{dim: labels[0]}), subset.sel({dim: labels[0]}):
        assert (element.mean(), element.std(), *element.interval(0.8)) == pytest.approx(tuple(summary.iloc[2]))
        assert isinstance(element.rvs(random_seed=0), float)
    full_draws, subset_draws = distribution.rvs(10_000, 1).values[:, [2, 0]], subset.rvs(10_000, 2).values
    # Each rank correlation has a standard error of at most 0.01.
    assert stats.spearmanr(subset_draws).statistic == pytest.approx(
        stats.spearmanr(full_draws).statistic, abs=4 * 0.0142
    )


def test_summary_matches_scipy():
    table = br.Gamma({"a": 2, "b": 5}, 3).summary(0.9)
    reference = stats.gamma([2, 5], scale=1 / 3)
    assert list(table) == ["mean", "sd", "lower", "upper"]
    assert list(table.index) == ["a", "b"]
    np.testing.assert_allclose(table.T, [reference.mean(), reference.std(), *reference.interval(0.9)])
    assert br.Normal(0, 1).summary().shape == (1, 4)


def test_sel_on_dirichlet_groups_and_categories():
    model = br.DirichletMultinomialModel(TABLE)
    distribution = model.posterior
    assert distribution.sel(group="south") == br.Dirichlet({"a": 9, "b": 2, "c": 2})
    assert distribution.sel(group="south", category=["c", "a", "b"]) == br.Dirichlet({"c": 2, "a": 9, "b": 2})
    assert distribution.sel(group="north", category="b") == br.Beta(6, 7) == model.marginal("theta[north, b]")
    assert model.marginal("theta[north,b]") == br.Beta(6, 7)
    assert br.compare_groups(distribution.sel(category="b")).method == "quadrature"
    assert distribution.summary().loc[("south", "a"), "mean"] == pytest.approx(9 / 13)
    counts = model.predictive({"north": 5, "south": 7})
    assert counts.sel(group=["south", "north"]).rvs(random_seed=0).sum("category").values.tolist() == [7, 5]


def test_sel_on_elliptical_distribution_has_marginal_density():
    cov = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 4]])
    for distribution, reference in [
        (br.MvNormal([1, 2, 3], cov), stats.multivariate_normal([3, 1], cov[np.ix_([2, 0], [2, 0])])),
        (br.MvStudentT(4, [1, 2, 3], cov), stats.multivariate_t([3, 1], cov[np.ix_([2, 0], [2, 0])], 4)),
    ]:
        assert distribution.sel(dim_0=[2, 0]).logpdf([0.5, -1]) == pytest.approx(reference.logpdf([0.5, -1]))


@pytest.mark.parametrize(
    ("labels", "key", "indices"),
    [
        (ABC, slice("b", "c"), [1, 2]),
        (ABC, np.array(["c", "a"]), [2, 0]),
        (ABC, xr.DataArray("b"), 1),
        ([2, 0, 1], 0, 1),
        ([("x", 1), ("x", 2), ("y", 1)], ("y", 1), 2),
        ([("x", 1), ("x", 2), ("y", 1)], [("x", 2)], [1]),
        (pd.date_range("2024-01-30", periods=3), "2024-01-31", 1),
        (pd.CategoricalIndex(ABC), ("c", "b"), [2, 1]),
    ],
)
def test_sel_accepts_each_label_type(labels, key, indices):
    index = pd.MultiIndex.from_tuples(labels) if isinstance(labels[0], tuple) else pd.Index(labels)
    np.testing.assert_array_equal(br.Normal(pd.Series(range(3), index), 1).sel(dim_0=key).mean(), indices)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"arm": "a"}, "dimensions are: 'group'"),
        ({"group": "z"}, "no label 'z'. It has 'a', 'b', 'c'"),
        ({"group": 0}, "no label 0"),
        ({"group": ["a", "a"]}, "twice"),
        ({"group": []}, "Nothing"),
    ],
)
def test_sel_rejects_invalid_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        br.BetaBinomialModel(dict.fromkeys(ABC, 1), 2).posterior.sel(**labels)


def test_sel_rejects_duplicate_index_labels():
    with pytest.raises(ValueError, match="unique"):
        br.Normal(pd.Series([1, 2], ["a", "a"]), 1).sel(dim_0="a")


def test_summary_row_names_are_accepted_by_marginal_and_var_name():
    regression = br.LinearModel.from_formula("y ~ x + C(k)", DATA | {"k": ["u", "v, w"] * 5})
    with pm.Model(coords={"g": ["a]", "b[0]"]}) as pymc_model:
        pm.Gamma("rate[1]", [2, 3], 1, dims="g")
        pm.Normal("rate", 4, 1)
    for model in regression, br.from_pymc(pymc_model), br.from_pymc(build_schools_model(centred=False)):
        for name, row in model.summary().iterrows():
            assert model.marginal(name).interval() == pytest.approx((row["lower"], row["upper"]), rel=1e-7)
            assert br.bayes_estimate(model, br.losses.Squared(), name).action == pytest.approx(row["mean"])
    assert br.bayes_estimate(regression.posterior, br.losses.Squared(), "beta[x]").action == pytest.approx(
        regression.summary().loc["beta[x]", "mean"]
    )
    with pytest.raises(ValueError, match=r"no element 'beta\[z\]'. It has 'beta\[Intercept\]'"):
        regression.marginal("beta[z]")


def test_sel_matches_xarray_for_slices_and_masks():
    unlabelled, flags = br.Normal([0, 1, 2, 3], 1), br.Normal({False: 5, True: 0}, 1)
    for distribution, key in (
        (unlabelled, slice(0, 2)),
        (unlabelled, [True, False, False, True]),
        (flags, flags.mean() > 1),
    ):
        np.testing.assert_array_equal(distribution.sel(dim_0=key).mean(), distribution.mean().sel(dim_0=key))
    with pytest.raises(ValueError, match="or a mask"):
        flags.sel(dim_0=[True, False])
