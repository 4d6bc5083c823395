"""Every call that takes draws uses their labels."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import bayesrule as br
from tests.support import get_plotted_medians

SQUARED = br.losses.Squared()
UNLABELLED_MODEL = br.NormalMeanModel.from_summary(mean=[10, 5, 7], n=1, sigma=1)
VALUES = UNLABELLED_MODEL.exact_draws(500, random_seed=0)["mu"].values.reshape(-1, 3)
MEANS = pd.Series(VALUES.mean(axis=0), [1, 2, 3])
STAN_FRAME = pd.DataFrame(VALUES, columns=["mu[1]", "mu[2]", "mu[3]"])
ONE_BASED_CONTAINERS = {
    "brackets": STAN_FRAME,
    "dots, reversed": STAN_FRAME.set_axis(["mu.1", "mu.2", "mu.3"], axis=1).iloc[:, ::-1],
    "polars": pl.from_pandas(STAN_FRAME),
    "dict": {"draw": np.arange(len(VALUES)), **STAN_FRAME.to_dict("list")},
    "tidy": STAN_FRAME.reset_index(names="draw").melt("draw"),
    "trace": az.from_dict({"posterior": {"mu": VALUES[None]}}, index_origin=1),
}
for_each_container = pytest.mark.parametrize("draws", ONE_BASED_CONTAINERS.values(), ids=ONE_BASED_CONTAINERS)


@for_each_container
def test_decide_selects_one_based_subscripts_by_label(draws):
    decision = br.decide(draws, lambda mu, arm: -mu.sel(mu_dim_0=arm), [1, 2])
    assert decision.action == 1
    np.testing.assert_allclose(decision.table["expected_loss"], -MEANS[[1, 2]])


@for_each_container
def test_result_tables_keep_one_based_subscripts(draws):
    columns = [
        br.bayes_estimate(draws, SQUARED).table["action"],
        br.bayes_estimate(draws, br.losses.Quadratic(np.eye(3))).table["action"],
        br.bayes_estimate(draws, SQUARED, transform=np.positive).table["action"],
        br.expected_loss(draws, lambda mu, action: mu - action, {3: 0, 2: 0, 1: 0}).table["value"],
        br.compare_groups(draws).table["mean"],
    ]
    for column in columns:
        assert list(column.index) == [1, 2, 3]
        np.testing.assert_allclose(column, MEANS, rtol=1e-6)  # the tolerance of the joint search
    assert br.bayes_estimate(draws, SQUARED, "mu[1]").action == pytest.approx(MEANS[1])


def test_bayes_estimate_matches_args_to_one_based_subscripts():
    def compute_loss(mu, action, offset):
        return (mu + offset - action) ** 2

    for offsets in ({3: 30, 1: 10, 2: 20}, [10, 20, 30]):
        estimate = br.bayes_estimate(STAN_FRAME, compute_loss, args=(offsets,))
        np.testing.assert_allclose(estimate.action, MEANS + np.array([10, 20, 30]), rtol=1e-6)
    with pytest.raises(ValueError, match="labels.*disagree"):
        br.bayes_estimate(STAN_FRAME, compute_loss, args=(pd.Series([10, 20, 30]),))


def test_bayes_estimate_keeps_zero_padded_subscripts():
    frame = STAN_FRAME.set_axis(["mu[007]", "mu[012]", "mu[100]"], axis=1)
    assert list(br.bayes_estimate(frame, SQUARED).table.index) == ["007", "012", "100"]
    assert br.bayes_estimate(frame, SQUARED, "mu[012]").action == pytest.approx(MEANS[2])


@for_each_container
def test_check_uses_labels_of_draws_if_model_has_none(draws):
    result = br.check(draws, br.NormalMeanModel.from_summary(mean=[11, 5, 7], n=1, sigma=1))
    assert list(result.table.index) == ["mu[1]", "mu[2]", "mu[3]"]
    assert result.findings[0].startswith("mu[1]")


def test_plots_use_labels_of_draws_if_model_has_none():
    for selection in ({"var_name": "mu[1]"}, {"coords": {"group": [1]}}):
        ax = br.plot_model(UNLABELLED_MODEL, STAN_FRAME, kind="intervals", **selection)
        # Neighbouring order statistics of 2,000 standard normal draws are about 0.001 apart at the median.
        np.testing.assert_allclose(get_plotted_medians(ax), np.median(VALUES[:, 0]), atol=0.01)
    assert br.plot_check(STAN_FRAME, UNLABELLED_MODEL, coords={"group": [3]}).lines[0].get_label() == "mu[3]"
    ax = br.plot_expected_loss(STAN_FRAME, SQUARED, coords={"mu_dim_0": [3]})
    assert ax.lines[0].get_label() == "mu[3]"


@pytest.mark.parametrize("multiindex", [True, "row", "column"])
@pytest.mark.parametrize(
    "model",
    [
        br.NormalMeanModel([1, 2, 3, 4, 6, 8, 5, 5, 7, 9], groups=list("aaaaabbbbb")),
        br.DirichletMultinomialModel([[1, 2, 5], [3, 4, 1]]),
    ],
    ids=["vectors", "matrix"],
)
def test_check_reads_arviz_frame_with_multiindex(model, multiindex):
    draws = model.exact_draws(random_seed=0)
    result = br.check(az.dataset_to_dataframe(draws, multiindex=multiindex), model)
    assert result.verdict == "pass"
    pd.testing.assert_frame_equal(result.table, br.check(draws, model).table)


FLAT = pd.Series({"a": 1, "b": 2})
TWO_LEVELS = pd.Series({("a", 1): 5, ("b", 1): 5})
THREE_LEVELS = pd.Series({("a", 1, 1): 5, ("b", 1, 1): 5})


@pytest.mark.parametrize(
    "call",
    [
        lambda: br.BetaBinomialModel(FLAT, TWO_LEVELS),
        lambda: br.BetaBinomialModel(TWO_LEVELS, 10 * FLAT),
        lambda: br.BetaBinomialModel(TWO_LEVELS, THREE_LEVELS),
        lambda: br.GammaPoissonModel(FLAT, TWO_LEVELS),
        lambda: br.NormalMeanModel(FLAT, sigma=TWO_LEVELS),
        lambda: br.DirichletMultinomialModel(pd.DataFrame({"x": TWO_LEVELS, "y": 1})).update(
            pd.DataFrame({"x": FLAT, "y": 1})
        ),
        lambda: br.check(
            xr.DataArray(np.full((2, 50), 0.5), {"group": FLAT.index}, ["group", "draw"]),
            br.BetaBinomialModel(TWO_LEVELS, 10),
        ),
    ],
    ids=range(7),
)
def test_match_labels_names_the_mismatch_if_level_counts_differ(call):
    with pytest.raises(ValueError, match="The labels of .* disagree"):
        call()


def test_check_matches_multiindex_levels_by_name():
    cells = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["arm", "week"])
    model = br.BetaBinomialModel(pd.Series([10, 30, 60, 90], cells), 100)
    values = model.exact_draws(random_seed=0)["theta"].values.reshape(4, -1, 2, 2)
    draws = xr.DataArray(values, dims=["chain", "draw", "arm", "week"])
    for levels in (["arm", "week"], ["week", "arm"]):
        assert br.check(draws.stack(group=levels), model).verdict == "pass"
