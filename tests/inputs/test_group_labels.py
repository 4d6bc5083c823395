"""Groups, rows and columns keep their labels through every later call."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrule as br

CELLS = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["u", "v"])
MEANS = pd.Series([1.0, 2, 3, 4], CELLS)


def swap_levels(series):
    return series.swaplevel().sort_index()


@pytest.mark.parametrize("cell", [(0, 1), (2, 0)])
def test_update_keeps_level_names(cell):
    means = MEANS.copy()
    means[cell] = 2.0
    model = br.NormalMeanModel.from_summary(MEANS, 4, sigma=1).update([2.0], groups=[cell])
    np.testing.assert_allclose(model.posterior.cdf(swap_levels(means)), 0.5)


def test_tuple_groups_adopt_level_names_of_prior():
    model = br.NormalMeanModel(MEANS.to_numpy(), sigma=1, groups=list(CELLS), prior=br.Normal(MEANS, 1))
    np.testing.assert_allclose(model.posterior.cdf(swap_levels(MEANS)), 0.5)


def test_update_matches_sigma_by_level_name():
    model = br.NormalMeanModel.from_summary(MEANS, 1, sigma=1).update([0], sigma=swap_levels(MEANS), groups=[(0, 1)])
    assert model.posterior.std()[1] == pytest.approx((1 + 1 / 2**2) ** -0.5)


def test_rows_with_mixed_type_levels_are_matched_by_level_name():
    rows = MEANS.set_axis(pd.MultiIndex.from_product([["a", "b"], [0, 1]], names=["u", "v"]))
    model = br.NormalMeanModel(rows, sigma=swap_levels(rows), groups=list("pqrs"))
    np.testing.assert_allclose(model.posterior.std(), rows)
    fit = br.LinearModel.from_formula(
        "y ~ np.asarray(w) - 1", {"y": 2 * rows}, sigma=1, context={"w": swap_levels(rows)}
    )
    np.testing.assert_allclose(fit.posterior.mean(), 2)


def test_multiindex_groups_raise_and_remedy_works():
    with pytest.raises(ValueError, match="to_flat_index"):
        br.NormalMeanModel(MEANS, sigma=1, groups=CELLS)
    np.testing.assert_allclose(br.NormalMeanModel(MEANS, sigma=1, groups=CELLS.to_flat_index()).posterior.mean(), MEANS)


def test_update_raises_on_overlapping_bins():
    bins, edges = pd.cut([1, 2, 3, 4], 2, retbins=True)
    model = br.NormalMeanModel([1, 2, 3, 4], sigma=1, groups=bins)
    with pytest.raises(ValueError, match="same edges"):
        model.update([6], groups=pd.cut([1.5], 2))
    np.testing.assert_allclose(model.update([6], groups=pd.cut([1.5], edges)).posterior.mean(), [3, 3.5])


def test_update_needs_common_sigma_only_in_updated_groups():
    model = br.NormalMeanModel([1, 2, 3, 4], sigma=[1, 2, 3, 2], groups=list("abab"))
    assert model.update([1], groups=["b"]).posterior.std().sel(group="b") == pytest.approx(2 / np.sqrt(3))
    with pytest.raises(ValueError, match="differed between observations"):
        model.update([1], groups=["a"])


def test_predictive_reads_named_scalar_as_row_for_one_column():
    model = br.LinearModel(pd.DataFrame({"price": [1, 2]}), [2, 4], sigma=1)
    for row in ({"price": 3}, pd.Series({"price": 3})):
        assert isinstance(model.predictive(row).mean(), float)
        assert model.predictive(row).mean() == pytest.approx(6)
    for other in ({"cost": 3}, {"price": 3, "cost": 4}, pd.Series({"price": 3, "cost": 4})):
        with pytest.raises(ValueError, match="cost"):
            model.predictive(other)
    np.testing.assert_allclose(model.predictive(pd.Series({"May": 3, "June": 4})).mean(), [6, 8])


LARGE_ID = 1234567890123456789
IDS_WITH_NULL = [LARGE_ID, LARGE_ID, LARGE_ID + 1, LARGE_ID + 1, None]


@pytest.mark.filterwarnings("ignore:Dropped")
def test_missing_label_does_not_merge_large_identifiers():
    y = [1.0, 2, 11, 12, 5]
    for groups in IDS_WITH_NULL, pl.Series(IDS_WITH_NULL), pd.array(IDS_WITH_NULL, "Int64"):
        means = br.NormalMeanModel(y, 1, groups=groups, missing="drop").posterior.mean()
        assert means.to_series().to_dict() == pytest.approx({LARGE_ID: 1.5, LARGE_ID + 1: 11.5})
    fit = br.LinearModel.from_formula("y ~ C(g)", pl.DataFrame({"y": y, "g": IDS_WITH_NULL}), missing="drop")
    assert fit.posterior.mean().values == pytest.approx([1.5, 10])


@pytest.mark.filterwarnings("ignore:Dropped")
def test_large_identifiers_stored_as_floats_raise():
    data = pd.DataFrame({"y": [1.0, 2, 11, 12, 5, 7], "g": [*IDS_WITH_NULL, 7]})
    with pytest.raises(ValueError, match="stored as floats"):
        br.NormalMeanModel(data["y"], 1, groups=data["g"], missing="drop")
    with pytest.raises(ValueError, match="stored as floats"):
        br.LinearModel.from_formula("y ~ C(g)", data, missing="drop")
