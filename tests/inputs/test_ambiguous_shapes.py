"""The meaning of an input never depends on a coincidence of lengths or of integer labels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesrule as br
from reference_models.losses import compute_squared_loss
from tests.support import X, Y

SIGMAS = {0: 1, 1: 10, 2: 100}
BY_GROUP = pd.Series(SIGMAS)


@pytest.mark.parametrize("y", [[1.0, 2, 3], pd.Series([1.0, 2, 3])])
@pytest.mark.parametrize("sigma", [SIGMAS, BY_GROUP.rename_axis("group"), BY_GROUP.rename_axis("group").to_xarray()])
def test_sigma_by_group_is_not_read_by_row(y, sigma):
    np.testing.assert_allclose(br.NormalMeanModel(y, sigma, groups=[2, 0, 1]).posterior.std(), [1, 10, 100])


def test_sigma_series_raises_if_by_row_or_group_is_ambiguous():
    rows = pd.DataFrame({"y": [1.0, 2, 3], "g": [2, 0, 1]})
    for build in (
        lambda: br.NormalMeanModel([1.0, 2, 3], BY_GROUP, groups=[2, 0, 1]),
        lambda: br.NormalMeanModel(rows.y, BY_GROUP, groups=rows.g),
        lambda: br.NormalMeanModel(rows.y[:2], BY_GROUP, groups=[1, 0]),
        lambda: br.NormalMeanModel(rows.y, SIGMAS, groups=rows.g).update(rows.y, BY_GROUP, groups=[0, 0, 2]),
    ):
        with pytest.raises(ValueError, match=r"rows or groups.*to_dict\(\).*to_numpy\(\)"):
            build()
    by_row = br.NormalMeanModel(rows.y, BY_GROUP.to_numpy(), groups=rows.g)
    np.testing.assert_allclose(by_row.posterior.std(), [10, 100, 1])
    named = br.NormalMeanModel(rows.y, BY_GROUP.rename_axis("g"), groups=rows.g)
    np.testing.assert_allclose(named.posterior.std(), [1, 10, 100])


def test_sigma_column_is_by_row_if_index_includes_group_labels():
    rows = pd.DataFrame({"y": 0.0, "g": [1, 0, 0], "sd": [3, 4, 4]}, index=[7, 1, 0])
    for y, groups in ((rows.y, rows.g), (rows.y.to_numpy(), rows.g.to_numpy())):
        np.testing.assert_allclose(br.NormalMeanModel(y, rows.sd, groups=groups).posterior.std(), [8**0.5, 3])


def test_sigma_dict_raises_on_missing_group():
    with pytest.raises(ValueError, match="by group, but has none for 3"):
        br.NormalMeanModel(pd.Series([1.0, 2, 3]), SIGMAS, groups=[1, 2, 3])


def test_sigma_by_group_applies_to_new_groups():
    model = br.NormalMeanModel([1.0], {"a": 1, "b": 5}, groups=["a"])
    np.testing.assert_allclose(model.update([2.0], groups=["b"]).posterior.std(), [1, 5])
    with pytest.raises(ValueError, match="give sigma="):
        model.update([2.0], groups=["c"])


def test_update_raises_on_groups_of_another_type():
    with pytest.raises(ValueError, match="groups are text.*new ones are numbers"):
        br.NormalMeanModel([1.0], 1, groups=["007"]).update([2.0], groups=[7])
    flags = br.NormalMeanModel([1.0, 2], 1, groups=[False, True]).update([4.0], groups=[1.0])
    np.testing.assert_allclose(flags.posterior.mu, [1, 3])


def test_multiindex_levels_are_matched_by_name():
    cells = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["arm", "week"])
    successes, trials = pd.Series([1, 2, 3, 4], cells), pd.Series([10, 20, 30, 40], cells)
    for other in (trials.swaplevel(), trials.swaplevel().sort_index()):
        np.testing.assert_array_equal(br.BetaBinomialModel(successes, other).posterior.beta, [10, 19, 28, 37])
        assert br.LinearModel.from_formula("n ~ k - 1", {"k": successes, "n": other}, 1).posterior.mu == pytest.approx(
            10
        )


def test_prior_dict_is_matched_by_group():
    model = br.BetaBinomialModel({"b": 1, "a": 2}, 10, prior={"a": br.Beta(11, 32), "b": br.Beta(0.5, 1)})
    assert model.posterior.alpha.to_series().to_dict() == {"b": 1.5, "a": 13}
    assert model.posterior.beta.to_series().to_dict() == {"b": 10, "a": 40}
    prior = {"b": br.NormalInverseGamma(0, 1, 2, 3), "a": br.NormalInverseGamma(6, 2, 4, 5)}
    posterior = br.NormalMeanModel([3, 8], prior=prior, groups=["a", "b"]).posterior
    np.testing.assert_allclose([posterior.mu, posterior.alpha], [[4, 4], [4.5, 2.5]])
    with pytest.raises(TypeError, match="each name to a Beta"):
        br.BetaBinomialModel({"a": 1}, 10, prior={"a": br.Normal(0, 1)})


@pytest.mark.parametrize(
    "build",
    [
        lambda: br.BetaBinomialModel([1, 2], 5).update({1: 5, 0: 0}, 5),
        lambda: br.BetaBinomialModel([1, 2], 5, br.Beta({1: 5, 0: 1}, 1)),
        lambda: br.LinearModel(X, Y, 1, {1: br.Normal(9, 1), 0: br.Normal(0, 1)}),
        lambda: br.Normal([0, 5], 1).cdf(pd.Series([5, 0], [1, 0])),
    ],
)
def test_permuted_integer_labels_raise_against_unlabelled_axis(build):
    with pytest.raises(ValueError, match="by number or by position"):
        build()


def test_unlabelled_array_raises_beside_two_label_orders():
    y = pd.Series(Y)
    with pytest.raises(ValueError, match="sigma has no labels.*X.*y"):
        br.LinearModel(pd.DataFrame(X), y[::-1], sigma=[1, 2, 3, 4])


def test_square_design_is_oriented_by_dimension_names():
    design = xr.DataArray([[1.0, 2], [0, 1]], dims=("case", "feature"))
    y = xr.DataArray([5.0, 2], dims="case")
    model = br.LinearModel(design.T, y, 1)
    np.testing.assert_allclose(model.posterior.mu, [1, 2])
    np.testing.assert_allclose(model.predictive(design.rename(case="obs").T).mean(), y)
    with pytest.raises(ValueError, match="lengths disagree"):
        model.predictive(y.rename(case="obs"))


def test_update_adopts_column_names_of_first_named_chunk():
    frame = pd.DataFrame(X, columns=["one", "x"])
    model = br.LinearModel(np.empty((0, 2)), []).update(frame[:2], Y[:2]).update(frame[2:][["x", "one"]], Y[2:])
    np.testing.assert_allclose(model.posterior.mu, [1.3, 1.4])
    for rows in ([{"x": 1, "one": 1}, {"one": 1, "x": 2}], {"x": [1, 2], "one": 1}):
        np.testing.assert_allclose(model.predictive(rows).mean(), [2.7, 4.1])


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("levels", [[0.3], [0.025, 0.975], [0.1, 0.5, 0.9]])
def test_ppf_of_list_returns_table(size, levels):
    successes = np.arange(size) * 9
    distribution = br.BetaBinomialModel(successes, 20).posterior
    expected = stats.beta(1 + successes, 21 - successes).ppf(np.array(levels)[:, None])
    for q in (levels, np.array(levels)[:, None], xr.DataArray(levels, dims="quantile")):
        np.testing.assert_allclose(distribution.ppf(q).values, expected, strict=True)


def test_ppf_pairs_probabilities_by_label():
    distribution = br.BetaBinomialModel({"a": 1, "b": 8}, 10).posterior
    expected = [stats.beta(2, 10).ppf(0.1), stats.beta(9, 3).ppf(0.8)]
    by_label = pd.Series({"b": 0.8, "a": 0.1})
    for q in (by_label, by_label.to_dict(), by_label.to_xarray(), xr.DataArray([0.1, 0.8], dims="group")):
        np.testing.assert_allclose(distribution.ppf(q), expected)
    for q in (pd.Series([0.1, 0.8]), [[0.1, 0.8]]):
        with pytest.raises(ValueError, match=r"paired.*xr.DataArray\(q, dims=\['group'\]\)"):
            distribution.ppf(q)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_cdf_pairs_list_with_elements(size):
    means = np.arange(size)
    distribution, reference = br.Normal(means, 1), stats.norm(means)
    np.testing.assert_allclose(distribution.cdf(2.0 * means), reference.cdf(2 * means))
    points = np.linspace(0, 1, size + 1)
    with pytest.raises(ValueError, match=r"np.reshape\(x, \(-1, 1\)\)"):
        distribution.cdf(points)
    for count in (2, 3):
        points = np.linspace(0, 1, count)
        for table in (np.reshape(points, (-1, 1)), xr.DataArray(points, dims="point")):
            np.testing.assert_allclose(distribution.pdf(table), reference.pdf(points[:, None]))


def test_cdf_broadcasts_data_array_by_name():
    means = xr.DataArray([[0.0, 1], [2, 3]], dims=("row", "column"))
    points = xr.DataArray([0.0, 5], dims="row")
    np.testing.assert_allclose(br.Normal(means, 1).cdf(points), stats.norm.cdf((points - means).values))


@pytest.mark.parametrize("bounds", [[[0, 1], [0, 1]], np.array([[0, 1], [0, 1]]), {0: (0, 1), 1: (0, 1)}])
def test_bayes_estimate_raises_on_ambiguous_bounds(bounds):
    with pytest.raises(ValueError, match="bounds"):
        br.bayes_estimate(br.Normal([0.5, 0.5], 1), compute_squared_loss, bounds=bounds)
