"""Tables of results, regret, predictive groups, and names of elements in draws."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesrule as br

SQUARED = br.losses.Squared()
ARMS = br.BetaBinomialModel({"A": 12, "B": 15}, 100)


def build_group(**means):
    rng, coords = np.random.default_rng(0), {"item": ["x", "y"]}
    return xr.Dataset(
        {name: (("chain", "draw", "item"), rng.normal(mean, 1e-3, (2, 500, 2))) for name, mean in means.items()}, coords
    )


def test_result_tables_keep_labels():
    coin = br.experiments.Binomial(5)
    rule, theta = br.rules.mle(coin), [0.2, 0.5]
    estimate = br.bayes_estimate(ARMS, SQUARED).table
    assert estimate["action"].to_dict() == pytest.approx({"A": 13 / 102, "B": 16 / 102})
    assert estimate.index.name == "group"
    interval = br.bayes_estimate(ARMS, br.losses.IntervalScore(0.9)).table
    assert interval.loc[("B", "upper"), "action"] == pytest.approx(stats.beta.ppf(0.95, 16, 86))
    assert br.expected_loss(br.Normal(0, 2), SQUARED, 1).table.to_numpy().tolist() == [[5, 0]]
    assert br.risk(rule, coin, SQUARED, theta).table["value"].to_dict() == pytest.approx({0.2: 0.032, 0.5: 0.05})
    assert br.minimax(coin, SQUARED).table["upper"].item() == pytest.approx(1 / (4 * (1 + 5**0.5) ** 2))
    assert br.admissibility(rule, coin, SQUARED).table["verdict"].item() == "admissible"
    evsi = br.evsi(ARMS, lambda theta, arm: -theta.sel(group=arm), ["A", "B"], n=[0, 5], random_seed=0)
    assert list(evsi.table.index) == [0, 5]


@pytest.mark.parametrize("dim", ["action", "mcse"])
def test_table_accepts_dimension_named_as_column(dim):
    table = br.bayes_estimate(br.Normal(pd.Series({"a": 1, "b": 2}).rename_axis(dim), 1), SQUARED).table
    assert table["action"].to_dict() == {"a": 1, "b": 2}


def test_regret_is_difference_from_best_action():
    table = br.decide(br.Normal(3, 1), lambda theta, a: (theta - a) ** 2 - 896_161, [1, 3, 4]).table
    np.testing.assert_allclose(table["regret"], [4, 0, 1], rtol=0, atol=1e-9)
    assert table["regret_mcse"].eq(0).all()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_regret_mcse_is_error_of_paired_difference(is_weighted):
    rng = np.random.default_rng(0)
    draws, weights = rng.normal(size=(4, 4000, 2)), rng.choice([1, 3 if is_weighted else 1], (4, 4000))
    source = br.weighted(draws, np.log(weights)) if is_weighted else draws
    table = br.decide(source, lambda theta, a: 1000 * theta[:, 0] + a * (1 + theta[:, 1]), [0, 1]).table
    # The error is itself estimated, from about 500 blocks, to within 10%.
    assert table["regret_mcse"].tolist() == [0, pytest.approx(np.linalg.norm(weights) / weights.sum(), rel=0.15)]
    assert table["mcse"].min() > 500 * table["regret_mcse"].max()


def test_bayes_estimate_reads_posterior_predictive():
    with pm.Model() as model:
        pm.Poisson("sold", pm.Gamma("rate", 2, 1), observed=[30])
        trace = br.from_pymc(model).sample(500, sampler="exact", random_seed=0)
        predictive = pm.sample_posterior_predictive(trace, random_seed=0, progressbar=False)
    trace["posterior_predictive"] = predictive["posterior_predictive"]
    for source, name in (predictive, None), (predictive, "sold"), (trace, "sold"):
        result = br.bayes_estimate(source, SQUARED, name)
        assert result.action.item() == pytest.approx(predictive["posterior_predictive"]["sold"].mean().item())
        assert abs(result.action - 16) < 4 * result.mcse
    assert br.bayes_estimate(trace, SQUARED).action == pytest.approx(trace["posterior"]["rate"].mean().item())
    squared_residual = br.bayes_estimate(trace, SQUARED, ["sold", "rate"], lambda t: (t["sold"][:, 0] - t["rate"]) ** 2)
    assert (
        abs(squared_residual.action - 16) < 4 * squared_residual.mcse
    )  # the variance of a Poisson, if the draws are paired


def test_var_name_resolves_to_trace_group():
    trace = xr.DataTree.from_dict(
        {
            "posterior": build_group(mu=1),
            "posterior_predictive": build_group(mu=2, y=[3, 4], both=5),
            "predictions": build_group(new=6, both=7),
            "prior_predictive": build_group(y=8, early=9),
        }
    )
    for name, mean in {"mu": 1, "y[y]": 4, "new": 6}.items():
        np.testing.assert_allclose(br.bayes_estimate(trace, SQUARED, name).action, mean, atol=1e-3)
    for name, group, mean, message in (
        ("both", "predictions", 7, "in both"),
        ("early", "prior_predictive", 9, "not seen"),
    ):
        with pytest.raises(ValueError, match=f'{message}.*trace\\["{group}"\\]'):
            br.bayes_estimate(trace, SQUARED, name)
        np.testing.assert_allclose(br.bayes_estimate(trace[group], SQUARED, name).action, mean, atol=1e-3)
    with pytest.raises(ValueError, match="Found: 'mu'.*'new'"):
        br.bayes_estimate(trace, SQUARED, "nothing")


def test_check_rejects_predictive_group_as_posterior():
    trace = xr.DataTree.from_dict({"posterior_predictive": ARMS.exact_draws(random_seed=0)})
    with pytest.raises(ValueError, match="no posterior group"):
        br.check(trace, ARMS)


@pytest.mark.parametrize("column", ["theta[{}]", "theta.{}"])
def test_stan_element_names_are_one_based(column):
    frame = pd.DataFrame({column.format(number): number + np.linspace(-1, 1, 50) for number in (1, 2, 3)})
    assert br.bayes_estimate(frame, SQUARED, "theta[1]").action == pytest.approx(1)


@pytest.mark.parametrize(
    ("source", "var_name"), [(ARMS, None), (ARMS, ["theta"]), (ARMS, "theta[A]"), (ARMS.exact_draws(20), None)]
)
def test_transform_with_sel_error_has_working_remedy(source, var_name):
    with pytest.raises(ValueError, match="cannot call .sel") as raised:
        br.bayes_estimate(source, SQUARED, var_name, lambda t: t.sel(group="B") - t.sel(group="A"))
    *_, draw, estimate = (line.strip() for line in str(raised.value).splitlines() if line.startswith("    "))
    names = {"model": ARMS, "br": br, "loss": SQUARED}
    exec(draw.replace("exact_draws()", "exact_draws(random_seed=0)"), names)
    result = eval(estimate, names)
    assert abs(result.action - 3 / 102) < 4 * result.mcse


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("mean", "max_count", "margin"), [(6, 19, 9), (40, 70, 20)])
def test_tail_diagnostic_ignores_ties_and_kinks(mean, max_count, margin):
    counts = stats.poisson.ppf(np.linspace(0, 1, 4002)[1:-1], mean)
    counts[-1] = max_count  # about one run in twenty has such a count
    draws = np.random.default_rng(0).permutation(counts).reshape(4, -1)
    result = br.bayes_estimate(draws, br.losses.Asymmetric(margin, 1))
    assert result.action == stats.poisson.ppf(margin / (margin + 1), mean)


def test_var_name_selects_element_of_single_array():
    draws = ARMS.exact_draws(random_seed=0)["theta"]
    for source, name in (draws, "theta[B]"), (draws.rename(None), "p[B]"), (draws.values, "theta[1]"):
        assert br.bayes_estimate(source, SQUARED, name).action == pytest.approx(draws.sel(group="B").mean().item())
    with pytest.raises(ValueError, match="no element"):
        br.bayes_estimate(draws, SQUARED, "theta[Z]")


def test_bayes_estimate_rejects_prior_only_trace():
    with pytest.raises(ValueError, match="has not seen the data"):
        br.bayes_estimate(xr.DataTree.from_dict({"prior_predictive": build_group(y=1)}), SQUARED, "y")
