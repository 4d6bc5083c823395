"""exp(theta) has no mean under a Student t. The error says so, and each of its remedies works."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrule as br
from bayesrule import losses

NEWSVENDOR = losses.Asymmetric(3, 1)
CAP, UNIT_COST, PRICE_BOUNDS = 100.0, 4.0, (5, 15)
CAP_REMEDY = r"infinite mean under a Student t.*np\.minimum\(np\.exp\(theta\), cap\)"


def fit_log_demand(row_count):
    rng = np.random.default_rng(0)
    price = rng.uniform(*PRICE_BOUNDS, row_count)
    data = {"log_price": np.log(price), "log_demand": 6 - 1.8 * np.log(price) + 0.3 * rng.normal(size=row_count)}
    return br.LinearModel.from_formula("log_demand ~ log_price", data)


def compute_capped_exp(theta):
    return np.minimum(np.exp(theta), CAP)


@pytest.mark.parametrize("row_count", [5, 30])
@pytest.mark.parametrize("prices", [None, [10.0], [7.0, 10.0]], ids=["scalar", "one row", "two rows"])
def test_bayes_estimate_explains_an_infinite_newsvendor_loss(prices, row_count):
    if prices is None:
        predictive = br.StudentT(row_count - 2, 2, 0.3)
    else:
        predictive = fit_log_demand(row_count).predictive(pd.DataFrame({"log_price": np.log(prices)}))
    with pytest.raises(ValueError, match=f"{CAP_REMEDY}.*leave out transform and apply it to the action"):
        br.bayes_estimate(predictive, NEWSVENDOR, transform=np.exp, random_seed=0)
    standard = stats.t(row_count - 2)
    expected = np.exp(np.asarray(predictive.mean() + predictive.std() / standard.std() * standard.ppf(0.75)))
    assert np.exp(np.asarray(br.bayes_estimate(predictive, NEWSVENDOR).action)) == pytest.approx(expected, rel=1e-9)
    capped = br.bayes_estimate(predictive, NEWSVENDOR, transform=compute_capped_exp, random_seed=0)
    assert (np.abs(np.asarray(capped.action) - expected) <= 4 * np.asarray(capped.mcse) + 1e-6 * expected).all()


def make_price_loss(to_demand, is_factored):
    def compute_loss(beta, price):
        demand = to_demand(beta[:, 0] + beta[:, 1] * np.log(price[0]))
        # Where demand overflows, the first form is -inf and the second is NaN.
        return (UNIT_COST - price[0]) * demand if is_factored else UNIT_COST * demand - price[0] * demand

    return losses.Joint(compute_loss, 1)


@pytest.mark.parametrize("row_count", [8, 30])
@pytest.mark.parametrize("is_factored", [True, False])
def test_bayes_estimate_explains_an_infinite_joint_profit(is_factored, row_count):
    model, options = fit_log_demand(row_count), {"var_name": "beta", "bounds": PRICE_BOUNDS, "random_seed": 0}
    with pytest.raises(ValueError, match=CAP_REMEDY) as raised:
        br.bayes_estimate(model, make_price_loss(np.exp, is_factored), **options)
    assert "bounds" not in str(raised.value)
    estimate = br.bayes_estimate(model, make_price_loss(compute_capped_exp, is_factored), **options)
    beta, standard, prices = model.marginal("beta"), stats.t(row_count - 2), np.linspace(*PRICE_BOUNDS, 501)
    design = np.column_stack([np.ones(len(prices)), np.log(prices)])
    scale = np.sqrt(np.vecdot(design @ np.asarray(beta.cov()), design)) / standard.std()
    normal_scores = np.linspace(-7, 7, 2001)
    log_demand = (design @ beta.mean().values)[:, None] + np.outer(scale, standard.ppf(stats.norm.cdf(normal_scores)))
    profit = (prices - UNIT_COST) * (np.exp(np.minimum(log_demand, np.log(CAP))) @ stats.norm.pdf(normal_scores))
    grid_step = prices[1] - prices[0]
    assert estimate.action.item() == pytest.approx(prices[profit.argmax()], abs=grid_step + 4 * estimate.mcse.item())


@pytest.mark.parametrize("integer", [False, True])
def test_bayes_estimate_explains_an_infinite_scalar_profit(integer):
    def estimate_price(to_demand):
        def compute_loss(theta, price):
            return (UNIT_COST - price) * to_demand(theta) * price**-1.8

        return br.bayes_estimate(br.StudentT(6, 2, 0.3), compute_loss, bounds=PRICE_BOUNDS, integer=integer).action

    with pytest.raises(ValueError, match=CAP_REMEDY) as raised:
        estimate_price(np.exp)
    assert "bounds" not in str(raised.value)
    assert estimate_price(compute_capped_exp) == pytest.approx(UNIT_COST * 1.8 / 0.8, rel=1e-6)
